//! A store that is removed or moved gives no second holder, and all is well when the old hold ends.

use std::fs::{self, File, Permissions};
use std::os::unix::fs::PermissionsExt;

use nix::fcntl::{FcntlArg, fcntl};

use super::damage::assert_refused;
use super::support::Terminal;
use crate::harness::{Launch, Signal, Store, eventually, needs_root, tests};

tests!(
    a_job_keeps_its_lock,
    a_job_may_delete_its_own_store,
    a_script_keeps_its_lock,
    an_unlock_counts_though_the_store_is_deleted_before_the_holder_has_read_it,
    a_cancel_counts_though_the_store_is_deleted_before_the_waiter_has_read_it,
    a_renewal_counts_though_the_store_is_deleted_before_the_holder_has_read_it,
    calls_follow_a_copy_that_takes_the_place_of_their_file,
    a_pause_that_is_deleted_while_it_waits_is_no_success,
    a_waiter_goes_on_when_the_pause_ahead_of_it_is_deleted,
    the_loss_is_seen_after_the_new_store_has_been_used,
    the_loss_is_seen_by_another_user,
    a_second_loss_is_seen_too,
    a_copy_from_before_the_hold_does_not_pass_for_the_store,
    slots_are_not_exceeded,
    a_waiter_in_a_deleted_store_joins_the_new_one,
    a_hold_in_a_neighbouring_store_blocks_nothing,
    locks_on_the_parent_directory_do_not_block_an_intact_store,
);

const LOSSES: [&str; 4] = ["remove", "remove; mkdir store", "mv store old", "mv store old; cp -a old store"];
const DELETIONS: [&str; 2] = ["rm -r store", "rm store/*.bucket"];

/// A plain `rm -r` fails if a holder or a waiter makes a file meanwhile.
const REMOVE: &str = "remove() { mv store gone; until rm -rf gone 2>/dev/null; do :; done; }";

fn lose(store: &Store, loss: &str) {
    store.sh(&format!("{REMOVE}; {loss}")).run().exits(0);
}

#[track_caller]
fn assert_kept_until(store: &Store, loss: &str, end_the_hold: impl FnOnce()) {
    // The first refusal must not wipe out the evidence.
    for call in ["run db -- echo ran", "lock db --detach --ttl 1h", "run db --shared --wait 0.1 -- echo ran"] {
        assert_refused(store.mutex(call).run(), loss);
    }
    let mut waiter = store.mutex("run db --wait forever -- test -e ended").start();
    assert_refused(store.mutex("run db --wait 0.3 -- echo ran").run(), loss);
    assert!(waiter.is_running(), "after {loss}: {}", waiter.finish());
    fs::write(store.path("ended"), "").unwrap();
    end_the_hold();
    waiter.finish().exits(0);
    store.assert_free("db");
    store.mutex("status --check").run().exits(0);
}

fn a_job_keeps_its_lock() {
    for loss in LOSSES {
        let store = Store::local();
        let holder = store.hold("db");
        lose(&store, loss);
        let revision = holder.revision;
        assert_kept_until(&store, loss, || holder.release());
        assert!(store.hold("db").revision > revision, "{loss}");
    }
}

fn a_job_may_delete_its_own_store() {
    let store = Store::local();
    store.mutex("run db -c").arg(format!("{REMOVE}; remove")).run().exits(0).says_nothing();
    store.assert_free("db");
}

fn a_script_keeps_its_lock() {
    for loss in LOSSES {
        let store = Store::local();
        let mut script = store.sh("mutex lock db; read -r _").start();
        script.read_line();
        lose(&store, loss);
        assert_kept_until(&store, loss, || script.close_stdin());
    }
}

/// Stops the `mutex` processes that run now, so that they read nothing until `act` is done.
fn while_suspended(store: &Store, act: impl FnOnce()) {
    eventually("the mutex processes are stopped with no bucket locked", || {
        store.signal_processes(Signal::SIGCONT);
        store.suspend_mutex_processes();
        store.files(".bucket").iter().all(|path| File::open(path).unwrap().try_lock().is_ok())
    });
    act();
    store.signal_processes(Signal::SIGCONT);
}

fn an_unlock_counts_though_the_store_is_deleted_before_the_holder_has_read_it() {
    for loss in DELETIONS {
        let script = format!("echo ready; read -r _; mutex unlock db; {loss}; echo lost; read -r _");
        for call in [
            format!("mutex lock db >/dev/null; {script}"),
            format!("mutex run db -c '{script}'"),
            format!("mutex run db --min-hold 1h -c '{script}'"),
        ] {
            let store = Store::local();
            let mut holder = store.sh(&call).start();
            holder.read_line();
            while_suspended(&store, || {
                holder.send_line("");
                assert_eq!(holder.read_line(), "lost");
            });
            store.wait_until_free("db");
            assert!(holder.is_running(), "{call}");
        }
    }
}

fn a_cancel_counts_though_the_store_is_deleted_before_the_waiter_has_read_it() {
    for loss in DELETIONS {
        let store = Store::local();
        store.detach("db --ttl 1h");
        let waiter = store.mutex("run db --wait forever -- echo ran").start();
        store.wait_for_waiters("db", 1);
        while_suspended(&store, || _ = store.sh(&format!("mutex cancel db && {loss}")).run().exits(0));
        waiter.finish().exits(75).prints("");
    }
}

fn a_renewal_counts_though_the_store_is_deleted_before_the_holder_has_read_it() {
    for loss in DELETIONS {
        let store = Store::local();
        let script = format!("echo ready; read -r _; mutex renew db --ttl 0.1; {loss}; echo lost; read -r _");
        let mut holder = store.mutex("run db --ttl 1h -c").arg(script).start();
        holder.read_line();
        while_suspended(&store, || {
            holder.send_line("");
            assert_eq!(holder.read_line(), "lost");
        });
        holder.finish().exits(124);
    }
}

fn calls_follow_a_copy_that_takes_the_place_of_their_file() {
    let store = Store::local();
    let mut holder = store.mutex("run db -c").arg("echo ready; exec sleep 600").start();
    holder.read_line();
    let waiter = store.mutex("run db --wait forever -- echo ran").start();
    store.wait_for_waiters("db", 1);
    lose(&store, "for file in store/*.bucket; do flock $file cp $file copy; mv copy $file; done");
    store.mutex("cancel db").run().exits(0);
    waiter.finish().exits(75).prints("");
    store.mutex("unlock db --force").run().exits(0);
    holder.finish().exits(76);
}

fn a_pause_that_is_deleted_while_it_waits_is_no_success() {
    let store = Store::local();
    let holder = store.hold("db");
    let pause = store.mutex("pause db --wait forever").start();
    eventually("it is paused", || store.mutex("status db").run().stdout.contains("paused"));
    lose(&store, "remove");
    holder.release();
    assert!(matches!(pause.finish().status.code(), Some(69 | 76)));
}

fn a_waiter_goes_on_when_the_pause_ahead_of_it_is_deleted() {
    let store = Store::local();
    store.mutex("pause db").run().exits(0);
    // On a terminal it wakes every second, to draw its line.
    let mut waiter = Terminal::start(&store, &["mutex", "run", "db", "--wait", "forever", "--", "echo", "it ran"]);
    store.wait_for_waiters("db", 1);
    lose(&store, "remove");
    waiter.expect("it ran");
}

fn the_loss_is_seen_after_the_new_store_has_been_used() {
    let store = Store::local();
    let holder = store.hold("db");
    lose(&store, "remove");
    // Enough names to touch every file of the store. They may be refused too.
    store.sh("for n in 1 2 3 4; do mutex run $(seq -f $n-%g 64) -- true; done").run();
    assert_kept_until(&store, "remove", || holder.release());
}

fn the_loss_is_seen_by_another_user() {
    needs_root();
    let store = Store::for_all_users();
    let holder = store.hold("db");
    lose(&store, "remove");
    assert_refused(store.as_user("nobody", "./mutex run db -- echo ran").run(), "remove");
    holder.release();
    store.as_user("nobody", "./mutex run db -- true").run().exits(0);
}

fn a_second_loss_is_seen_too() {
    let store = Store::local();
    let holder = store.hold("db");
    lose(&store, "remove; mutex run other -- true; remove");
    assert_kept_until(&store, "two losses", || holder.release());
}

fn slots_are_not_exceeded() {
    let store = Store::local();
    let [first, second] = ["gpu --slots 2"; 2].map(|words| store.hold(words));
    lose(&store, "remove");
    assert_refused(store.mutex("run gpu --slots 2 -- echo ran").run(), "remove");
    first.release();
    assert_refused(store.mutex("run gpu -- echo ran").run(), "remove");
    second.release();
    store.assert_free("gpu");
}

fn a_waiter_in_a_deleted_store_joins_the_new_one() {
    let store = Store::local();
    let holder = store.hold("db");
    let waiter = store.queue("db");
    lose(&store, "remove");
    holder.release();
    let holder = waiter.granted();
    assert_eq!(store.holders("db")[0]["token"], holder.token);
    store.assert_taken("db");
    holder.release();
}

fn a_hold_in_a_neighbouring_store_blocks_nothing() {
    let store = Store::local();
    let _holder = store.hold("db");
    store.assert_free("db --store ./neighbour");
}

/// Anyone who can read a directory can lock all of it.
fn locks_on_the_parent_directory_do_not_block_an_intact_store() {
    let store = Store::local();
    fs::create_dir(&store.address).unwrap();
    fs::set_permissions(&store.address, Permissions::from_mode(0o700)).unwrap();
    store.assert_free("db");

    let parent = File::open(store.scratch()).unwrap();
    parent.lock().unwrap();
    let all = libc::flock { l_type: libc::F_RDLCK as i16, l_whence: 0, l_start: 0, l_len: 0, l_pid: 0 };
    fcntl(&parent, FcntlArg::F_OFD_SETLK(&all)).unwrap();
    store.assert_free("db");
    store.assert_free(&(0..64).map(|number| format!("unused-{number} ")).collect::<String>());
    store.mutex("status --check").run().exits(0);
}

fn a_copy_from_before_the_hold_does_not_pass_for_the_store() {
    let store = Store::local();
    store.assert_free("db");
    store.sh("cp -a store backup").run().exits(0);
    let holder = store.hold("db");
    let loss = "remove; cp -a backup store";
    lose(&store, loss);
    assert_kept_until(&store, loss, || holder.release());
}
