//! Names that are files, beside flock(1).

use std::fs;
use std::os::unix::fs::symlink;

use crate::contract::rerun;
use crate::harness::{Holder, Launch, Process, Signal, Store, needs_root, signal, tests};

tests!(
    mutex_keeps_flock_out,
    flock_keeps_mutex_out_and_shows_as_an_unknown_holder,
    a_shared_flock_admits_only_readers,
    waiters_follow_flock_in_order,
    a_wait_for_flock_can_be_interrupted,
    a_call_that_flock_keeps_out_takes_none_of_its_names,
    every_spelling_is_the_same_lock,
    hard_links_to_one_file_exclude_each_other,
    two_stores_meet_at_the_file,
    the_file_is_created_but_never_written_or_removed,
    looking_creates_no_file,
    a_directory_or_a_fifo_can_be_the_lock,
    a_script_can_lock_its_own_file,
    read_access_is_enough,
    a_path_that_cannot_be_made_is_an_error,
    the_flock_does_not_leak_to_what_the_job_leaves_running,
    the_flock_outlives_every_mutex_process_until_the_job_ends,
    unlock_lets_go_of_the_flock_before_it_returns,
    a_path_cannot_be_held_without_a_local_process,
    a_descriptor_of_a_deleted_file_is_refused,
    a_path_is_free_the_moment_its_script_ends,
    force_cannot_end_the_hold_of_flock,
    the_flock_lasts_while_leftovers_or_the_command_of_a_killed_script_run,
);

fn hold_with_flock(store: &Store, options: &str) -> Process {
    let mut flock = store.words(&format!("flock {options} file cat")).start();
    flock.send_line("held");
    flock.read_line();
    flock
}

fn flock_gets(store: &Store, words: &str) -> bool {
    let outcome = store.words(&format!("flock -n -E 75 {words} true")).run();
    outcome.status.success() || {
        outcome.exits(75);
        false
    }
}

fn mutex_keeps_flock_out() {
    for (options, readers_pass) in [("", false), ("--shared", true), ("--slots 2", true)] {
        let store = Store::local();
        let holder = store.hold(&format!("./file {options}"));
        assert!(!flock_gets(&store, "file"), "{options}");
        assert_eq!(flock_gets(&store, "-s file"), readers_pass, "{options}");
        holder.release();
        assert!(flock_gets(&store, "file"), "{options}");
    }
}

fn flock_keeps_mutex_out_and_shows_as_an_unknown_holder() {
    let store = Store::local();
    let _flock = hold_with_flock(&store, "");
    store.mutex("run ./file -- true").run().exits(75).says("flock");
    store.assert_taken("./file --shared");
    store.assert_taken("./file --wait 0.2");
    store.sh("mutex lock ./file; exit $?").run().exits(75).prints("");
    store.mutex("status --check ./file").run().exits(75);
    let holders = store.holders("./file");
    assert_eq!(holders.len(), 1);
    assert!(holders[0]["token"].is_null());
}

fn a_shared_flock_admits_only_readers() {
    let store = Store::local();
    let _flock = hold_with_flock(&store, "-s");
    store.assert_taken("./file");
    store.assert_free("./file --shared");
}

fn waiters_follow_flock_in_order() {
    let store = Store::local();
    let mut flock = hold_with_flock(&store, "");
    let waiters = [store.queue("./file"), store.queue("./file")];
    flock.close_stdin();
    for waiter in waiters {
        let holder = waiter.granted();
        assert!(!flock_gets(&store, "file"));
        holder.release();
    }
}

fn a_wait_for_flock_can_be_interrupted() {
    let store = Store::local();
    let _flock = hold_with_flock(&store, "");
    let waiter = store.queue("./file");
    waiter.mutex.signal(Signal::SIGTERM);
    waiter.mutex.finish().dies_of(Signal::SIGTERM).prints("");
    assert!(store.waiters("./file").is_empty());
}

fn a_call_that_flock_keeps_out_takes_none_of_its_names() {
    let store = Store::local();
    let _flock = hold_with_flock(&store, "");
    store.assert_taken("db ./another ./file");
    store.assert_free("db ./another");
}

fn every_spelling_is_the_same_lock() {
    let store = Store::local();
    let holder = store.hold("./file");
    fs::create_dir(store.path("sub")).unwrap();
    symlink("file", store.path("symlink")).unwrap();
    let absolute = store.path("file").display().to_string();
    for spelling in [&absolute, ".//file", "./sub/../file", "./symlink"] {
        store.assert_taken(spelling);
        assert_eq!(store.holders(spelling)[0]["token"], holder.token, "{spelling}");
    }
    store.mutex("run ../file -- true").current_dir(store.path("sub")).run().exits(75);
    store.assert_free("file");
    holder.release();
    store.mutex("run ./file ./symlink -- true").run().exits(64).says("twice");
    store.assert_free("--name ./file --name ./symlink");
}

fn hard_links_to_one_file_exclude_each_other() {
    let store = Store::local();
    let holder = store.hold("./file");
    fs::hard_link(store.path("file"), store.path("link")).unwrap();
    store.assert_taken("./link");
    holder.release();
    store.assert_free("./file ./link");
}

fn two_stores_meet_at_the_file() {
    let store = Store::local();
    let _holder = store.hold("./file");
    store.assert_taken("./file --store ./another-store");
}

fn the_file_is_created_but_never_written_or_removed() {
    let store = Store::local();
    store.assert_free("./new");
    assert_eq!(store.read("new"), "");

    fs::write(store.path("old"), "precious").unwrap();
    let modified = || fs::metadata(store.path("old")).unwrap().modified().unwrap();
    let before = modified();
    store.assert_free("./old");
    assert_eq!((store.read("old").as_str(), modified()), ("precious", before));
}

fn looking_creates_no_file() {
    let store = Store::local();
    store.mutex("status --check ./file").run().exits(0);
    assert!(!store.path("file").exists());
}

fn a_directory_or_a_fifo_can_be_the_lock() {
    let store = Store::local();
    store.sh("mkdir directory; mkfifo fifo").run().exits(0);
    let holder = store.hold("./directory/ ./fifo");
    assert!(!flock_gets(&store, "directory"));
    store.assert_taken("./directory");
    store.assert_taken("./fifo");
    holder.release();
}

fn a_script_can_lock_its_own_file() {
    let store = Store::local();
    store.install_script("job", "#!/bin/sh\necho ran");
    store.mutex("run ./job -- ./job").run().exits(0).prints("ran\n");
}

fn read_access_is_enough() {
    needs_root();
    let store = Store::for_all_users();
    store.install_script("file", "");
    let holder = Holder::start(&mut store.as_user("nobody", "./mutex run ./file"));
    assert!(!flock_gets(&store, "file"));
    holder.release();
}

fn a_path_that_cannot_be_made_is_an_error() {
    let store = Store::local();
    let outcome = store.mutex("run ./missing/file -E succeed -- echo ran").run();
    outcome.exits(64).says("missing/file").prints("");
}

fn the_flock_does_not_leak_to_what_the_job_leaves_running() {
    let store = Store::local();
    store.mutex("run ./file -c").arg("sleep 600 >&- 2>&- &").run().exits(0);
    assert!(flock_gets(&store, "file"));
}

fn the_flock_outlives_every_mutex_process_until_the_job_ends() {
    let store = Store::local();
    let mut holder = store.hold("./file");
    store.kill_mutex_processes();
    assert!(!flock_gets(&store, "file"));
    holder.mutex.close_stdin();
    store.words("flock file true").run().exits(0);
}

fn unlock_lets_go_of_the_flock_before_it_returns() {
    let script = "flock -n file echo early; mutex unlock ./file; flock -n file echo free";
    let store = Store::local();
    store.mutex("run ./file -c").arg(script).run().prints("free\n");
    store.sh(&format!("mutex lock ./file >/dev/null; {script}")).run().prints("free\n");
}

fn a_descriptor_of_a_deleted_file_is_refused() {
    let store = Store::local();
    store.sh("exec 8>gone; rm gone; mutex run /dev/fd/8 -- echo ran").run().exits(64).prints("").says("/dev/fd/8");
    assert!(!store.path("gone (deleted)").exists());
}

fn a_path_cannot_be_held_without_a_local_process() {
    let store = Store::local();
    for (words, cause) in [
        ("lock ./file --detach --ttl 1h", "--detach"),
        ("run ./file --min-hold 1h -- true", "--min-hold"),
        #[cfg(feature = "redis")]
        ("run ./file --store redis+unix:///dev/null -- true", "path"),
    ] {
        store.mutex(words).run().exits(64).says(cause);
    }
    assert!(!store.path("file").exists());
}

fn a_path_is_free_the_moment_its_script_ends() {
    for round in ["sh job", "sh job && mutex status --check ./file"] {
        rerun(&Store::local(), "./file", round);
    }
}

fn force_cannot_end_the_hold_of_flock() {
    let store = Store::local();
    let _flock = hold_with_flock(&store, "");
    store.mutex("unlock ./file --force").run().exits(75).says("flock");
    store.assert_taken("./file");
}

fn the_flock_lasts_while_leftovers_or_the_command_of_a_killed_script_run() {
    let store = Store::local();
    for script in [
        "mutex run ./file -c 'sleep 600 >/dev/null 2>&1 & echo $!; exit 3'",
        "mutex lock ./file >/dev/null; sh -c 'echo $$; kill -9 $PPID; exec sleep 600 >/dev/null 2>&1'; :",
    ] {
        let worker = store.sh(script).run().line().parse().unwrap();
        store.assert_taken("./file --wait 0.2");
        assert!(!flock_gets(&store, "file"), "{script}");
        signal(worker, Signal::SIGKILL);
        store.assert_free("./file --wait forever");
    }
}
