//! A waiter that has not started within 5 seconds of its turn is passed, until it wakes.

use std::thread;
use std::time::{Duration, Instant};

use crate::harness::{Launch, Signal, Store, Waiter, eventually, on_every_store, suspend};

on_every_store!(
    a_sleeper_is_passed_and_is_first_in_line_when_it_wakes,
    a_caller_with_no_wait_passes_a_sleeper,
    a_waiter_whose_every_process_is_frozen_is_passed,
    a_suspended_lock_is_passed,
    a_sleeper_blocks_none_of_its_names,
    the_five_seconds_count_from_the_turn,
);

const PATIENCE: Duration = Duration::from_secs(5);

/// A suspended waiter for `names` whose turn has just come.
fn sleeper(store: &Store, names: &str) -> Waiter {
    let holder = store.hold("a");
    let waiter = store.queue(names);
    suspend(waiter.mutex.pid());
    holder.release();
    waiter
}

fn a_sleeper_is_passed_and_is_first_in_line_when_it_wakes(store: &Store) {
    let start = Instant::now();
    let sleeper = sleeper(store, "a");
    let (second, third) = (store.queue("a"), store.queue("a"));
    let passer = second.granted();
    assert!(start.elapsed() >= PATIENCE);
    assert_eq!(store.waiters("a")[0]["state"], "asleep");

    sleeper.mutex.signal(Signal::SIGCONT);
    eventually("the sleeper waits again", || store.waiters("a")[0]["state"] == "waiting");
    store.assert_entries("a", 1, 2);
    let revision = passer.revision;
    passer.release();
    let woken = sleeper.granted();
    assert!(woken.revision > revision);
    store.assert_entries("a", 1, 1);
    woken.release();
    third.granted().release();
}

fn a_caller_with_no_wait_passes_a_sleeper(store: &Store) {
    let sleeper = sleeper(store, "a");
    // No other call is made meanwhile, so none can have noticed the sleeper for this one.
    thread::sleep(PATIENCE + Duration::from_secs(3));
    store.assert_free("a");
    store.mutex("lock a").run().exits(0);
    store.mutex("unlock a").run().exits(0);
    sleeper.mutex.signal(Signal::SIGCONT);
    sleeper.granted().release();
}

/// As under `docker pause`, where nothing of the waiter can say that it sleeps.
fn a_waiter_whose_every_process_is_frozen_is_passed(store: &Store) {
    let holder = store.hold("a");
    let host = Store::at(&store.address);
    let frozen = host.succeed(store, "a --wait forever").queued();
    host.suspend_mutex_processes();
    holder.release();
    eventually("a caller with no --wait passes", || store.mutex("run a -- true").run().status.success());

    let passer = store.hold_stubbornly("a");
    host.signal_processes(Signal::SIGCONT);
    eventually("it waits again", || store.waiters("a").iter().any(|waiter| waiter["state"] == "waiting"));
    store.assert_entries("a", 1, 1);
    drop(passer);
    frozen.runs_alone();
}

fn a_suspended_lock_is_passed(store: &Store) {
    let holder = store.hold("a");
    let mut lock = store.mutex("lock a -v --wait forever").start();
    lock.wait_until_says(" queued");
    suspend(lock.pid());
    holder.release();
    store.assert_free("a --wait forever");
    lock.signal(Signal::SIGCONT);
    let token = lock.finish().exits(0).line();
    assert_eq!(store.holders("a")[0]["token"], token);
}

fn a_sleeper_blocks_none_of_its_names(store: &Store) {
    let sleeper = sleeper(store, "a b");
    let passer = store.hold("b --wait forever");
    store.assert_free("a --wait forever");
    sleeper.mutex.signal(Signal::SIGCONT);
    eventually("the sleeper waits again", || store.waiters("b")[0]["state"] == "waiting");
    store.assert_entries("a", 0, 1);
    passer.release();
    sleeper.granted().release();
}

fn the_five_seconds_count_from_the_turn(store: &Store) {
    let holder = store.hold("a");
    let (first, second) = (store.queue("a"), store.queue("a"));
    suspend(first.mutex.pid());
    store.assert_taken(&format!("a --wait {}", PATIENCE.as_secs() + 2));
    holder.release();
    store.assert_taken("a");
    store.assert_entries("a", 0, 2);
    first.mutex.signal(Signal::SIGCONT);
    first.granted().release();
    second.granted().release();
}
