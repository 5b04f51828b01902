//! Another process keeps the store's files locked, by flock(1) or by stopping in the middle of an edit.

use std::fs::File;
use std::io::Write;
use std::os::unix::fs::OpenOptionsExt;
use std::thread;
use std::time::Duration;

use super::damage::{bucket, give_unknown_format};
use crate::contract::signal_once::Listener;
use crate::harness::{Launch, Process, Signal, Store, tests};

tests!(
    a_caller_with_a_wait_waits_and_any_other_is_told_which_process,
    a_holder_is_not_blamed_for_a_flock_that_a_shell_has_inherited,
    a_holder_that_cannot_read_its_file_does_not_keep_it_locked,
    a_wait_for_the_files_ends_on_time_and_on_a_signal,
    signals_are_not_held_up,
    the_ttl_is_not_held_up,
    a_job_that_ends_meanwhile_frees_its_lock,
    ctrl_z_never_leaves_a_file_locked,
);

/// Locks the bucket of a store in which only `db` has been used, until stdin is closed.
fn lock_bucket(store: &Store) -> Process {
    let mut flock = store.words("flock --no-fork").arg(bucket(store)).arg("cat").start();
    flock.send_line("locked");
    flock.read_line();
    flock
}

/// Sends every caller to read its entry again, so that it meets the locked file.
fn wake_callers(store: &Store) {
    for fifo in store.files(".fifo") {
        File::options().write(true).custom_flags(libc::O_NONBLOCK).open(fifo).unwrap().write_all(&[0]).unwrap();
    }
}

fn a_caller_with_a_wait_waits_and_any_other_is_told_which_process() {
    let store = Store::local();
    store.assert_free("db");
    let mut flock = lock_bucket(&store);
    let mut patient = store.mutex("run db --wait forever -- echo ran").start();
    let calls = ["run db -E succeed -- echo ran", "lock db", "status db"].map(|words| store.mutex(words).start());
    for call in calls {
        call.finish().exits(69).prints("").says(&flock.pid().to_string());
    }
    store.mutex("revision db").run().exits(69).says(&flock.pid().to_string());
    assert!(patient.is_running());
    flock.close_stdin();
    patient.finish().exits(0).prints("ran\n");
}

fn a_holder_is_not_blamed_for_a_flock_that_a_shell_has_inherited() {
    let store = Store::local();
    let _holder = store.hold("db");
    let mut shell = store.sh("exec 9<$(echo store/*.bucket); flock 9; echo locked; read -r _").start();
    shell.read_line();
    store.mutex("status db").run().exits(69).says(&format!("(pid {})", shell.pid()));
}

fn a_holder_that_cannot_read_its_file_does_not_keep_it_locked() {
    let store = Store::local();
    let mut holder = store.mutex("run db -v -c").arg("echo ready; cat").start();
    holder.read_line();
    give_unknown_format(&bucket(&store));
    wake_callers(&store);
    holder.wait_until_says("version");
    store.mutex("status db").run().exits(69).says("version");
}

fn a_wait_for_the_files_ends_on_time_and_on_a_signal() {
    let store = Store::local();
    store.assert_free("db");
    let flock = lock_bucket(&store);
    let patient = store.mutex("run db --wait forever -- echo ran").start();
    store.mutex("run db --wait 0.5 -- echo ran").run().exits(69).prints("").says(&flock.pid().to_string());
    patient.signal(Signal::SIGTERM);
    patient.finish().dies_of(Signal::SIGTERM).prints("");
}

fn signals_are_not_held_up() {
    let store = Store::local();
    // The job would be stopped first if each signal had to wait until `mutex` gave up on the file.
    let mut job = Listener::start(&mut store.mutex("run db --ttl 20"));
    let flock = lock_bucket(&store);
    for _ in 0..40 {
        wake_callers(&store);
        job.0.signal(Signal::SIGUSR1);
        assert_eq!(job.0.read_line(), "SIGUSR1");
    }
    drop(flock);
    job.finish();
}

fn the_ttl_is_not_held_up() {
    let store = Store::local();
    let holder = store.hold_stubbornly("db --ttl 1 --grace 0.1");
    let flock = lock_bucket(&store);
    wake_callers(&store);
    // The job is dead before `mutex` would have given up on the file.
    store.words("flock --wait 3.5 witness true").run().exits(0);
    drop(flock);
    holder.finish().exits(124);
    store.assert_free("db");
}

fn a_job_that_ends_meanwhile_frees_its_lock() {
    let store = Store::local();
    let mut holder = store.mutex("run db -c").arg("sleep 600 >/dev/null 2>&1 & echo; read -r _; exit 0").start();
    holder.read_line();
    let flock = lock_bucket(&store);
    holder.close_stdin();
    holder.finish().exits(0);
    drop(flock);
    // The process in the background still has the job's descriptors.
    store.assert_free("db --wait 20");
}

fn ctrl_z_never_leaves_a_file_locked() {
    let store = Store::local();
    // With many names, a call spends much of its time in the store's files.
    let names: String = (0..64).map(|number| format!("name-{number} ")).collect();
    let script = format!(
        "while :; do
            mutex run {names} --shared -- true
            mutex unlock --token $(mutex lock {names} --shared --detach --ttl 1h)
            mutex status {names} >/dev/null
        done"
    );
    let callers = store.sh(&script).start();
    for _ in 0..50 {
        thread::sleep(Duration::from_micros(fastrand::u64(..20_000)));
        callers.signal_group(Signal::SIGTSTP);
        store.mutex(&format!("run {names} -E succeed -- true")).run().exits(0);
        callers.signal_group(Signal::SIGCONT);
    }
}
