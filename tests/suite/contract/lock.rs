//! `lock` holds until `unlock`, its `--ttl` or the end of its owner.

use std::fs;

use super::rerun;
use crate::harness::{Launch, Process, Signal, Store, eventually, on_every_store, signal};

on_every_store!(
    a_script_holds_until_it_unlocks,
    the_end_of_the_script_frees_the_lock,
    killing_the_script_frees_the_lock,
    a_waiting_lock_leaves_when_its_owner_ends,
    each_background_subshell_is_its_own_owner,
    the_owner_can_be_named,
    killing_one_process_of_mutex_does_not_end_the_hold,
    a_second_call_by_the_same_owner_queues_and_says_why,
    a_detached_hold_needs_no_process,
    a_detached_lock_waits_its_turn,
    lock_takes_every_mode,
    lock_keeps_nothing_of_the_caller_open,
    a_script_is_never_locked_out_by_its_last_run,
);

/// A script that holds `a`, and goes on with `rest` when its stdin is closed.
fn owner(store: &Store, rest: &str) -> Process {
    let mut script = store.sh(&format!("mutex lock a || exit; read -r _; {rest}")).start();
    script.read_line();
    script
}

fn a_script_holds_until_it_unlocks(store: &Store) {
    let mut script = owner(store, "mutex unlock a; echo $?; exec sleep 600");
    store.assert_taken("a");
    script.close_stdin();
    assert_eq!(script.read_line(), "0");
    store.assert_free("a");
    eventually("only the script is left", || store.processes() == [script.pid()]);
}

fn the_end_of_the_script_frees_the_lock(store: &Store) {
    let mut script = owner(store, "exit 1");
    let waiter = store.queue("a");
    script.close_stdin();
    waiter.granted().release();
    eventually("no process is left", || store.processes().is_empty());
}

fn killing_the_script_frees_the_lock(store: &Store) {
    let script = owner(store, "");
    let waiter = store.queue("a");
    script.signal(Signal::SIGKILL);
    waiter.granted().release();
}

fn a_waiting_lock_leaves_when_its_owner_ends(store: &Store) {
    let _holder = store.hold("a");
    let mut script = store.sh("mutex lock a -v --wait forever; :").start();
    script.wait_until_says(" queued");
    script.signal(Signal::SIGKILL);
    script.finish().prints("");
    store.assert_entries("a", 1, 0);
}

fn each_background_subshell_is_its_own_owner(store: &Store) {
    let script = "for _ in 1 2 3; do
        (token=$(mutex lock a -q --wait forever) && mkdir inside && rmdir inside && echo done) &
    done; wait";
    store.sh(script).run().prints("done\ndone\ndone\n").says_nothing();
}

fn the_owner_can_be_named(store: &Store) {
    let owner = store.command("cat").start();
    store.sh(&format!("mutex lock a --owner {}; :", owner.pid())).run().exits(0).line();
    assert_eq!(store.holders("a")[0]["pid"], owner.pid());
    store.assert_taken("a");
    drop(owner);
    store.wait_until_free("a");
}

fn killing_one_process_of_mutex_does_not_end_the_hold(store: &Store) {
    for which in [<[u32]>::first, <[u32]>::last] {
        let mut script = store.sh("mutex lock a >/dev/null; echo; read -r _").start();
        script.read_line();
        let mut keepers = store.processes();
        keepers.retain(|&pid| pid != script.pid());
        signal(*which(&keepers).unwrap(), Signal::SIGKILL);
        store.assert_taken("a");
        drop(script);
        store.wait_until_free("a");
        eventually("no process is left", || store.processes().is_empty());
    }
}

fn a_second_call_by_the_same_owner_queues_and_says_why(store: &Store) {
    let mut script = store.sh("mutex lock a; mutex lock a --wait forever; exit").start();
    let first = script.read_line();
    script.wait_until_says("own script");
    store.assert_entries("a", 1, 1);
    store.mutex("unlock --token").arg(&first).run().exits(0);
    assert_ne!(script.read_line(), first);
    script.finish().exits(0);
}

fn a_detached_hold_needs_no_process(store: &Store) {
    let token = store.sh("mutex lock a --detach --ttl 1h; :").run().exits(0).line();
    store.kill_processes();
    store.assert_taken("a");
    store.sh(&format!("mutex unlock --token {token}; exit")).run().exits(0).prints("");
    store.assert_free("a");
    eventually("no process is left", || store.processes().is_empty());
}

fn a_detached_lock_waits_its_turn(store: &Store) {
    let holder = store.hold("a");
    let mut step = store.mutex("lock a -v --detach --ttl 1h --wait forever").start();
    step.wait_until_says(" queued");
    let behind = store.queue("a");
    holder.release();
    let token = step.finish().exits(0).line();
    store.assert_entries("a", 1, 1);
    store.mutex("unlock a --token").arg(token).run().exits(0);
    behind.granted().release();
}

fn lock_takes_every_mode(store: &Store) {
    store.mutex("lock a b --shared").run().exits(0);
    store.assert_free("a b --shared");
    store.assert_taken("b");
    for slot in [1, 2] {
        assert_eq!(store.mutex("lock gpu --slots 2 --json").run().exits(0).json()["slot"], slot);
    }
    store.mutex("lock gpu --slots 2").run().exits(75);
}

fn lock_keeps_nothing_of_the_caller_open(store: &Store) {
    // `cat` ends only once every copy of its pipe is closed.
    let script = format!("mutex lock a --owner {} 7>&1 | cat", std::process::id());
    store.sh(&script).run().exits(0).line();
    store.assert_taken("a");
    let stays = |pid| fs::read_link(format!("/proc/{pid}/cwd")).is_ok_and(|cwd| cwd == store.scratch());
    eventually("no process is in the caller's directory", || !store.processes().into_iter().any(stays));
}

fn a_script_is_never_locked_out_by_its_last_run(store: &Store) {
    rerun(store, "a", "sh job");
}
