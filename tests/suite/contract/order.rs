//! First come, first served, and whoever gives up leaves the queue.

use std::time::{Duration, Instant};

use crate::harness::{Launch, Process, Signal, Store, on_every_store, suspend};

on_every_store!(
    waiters_go_in_the_order_they_came,
    a_newcomer_does_not_pass_a_suspended_waiter_at_once,
    an_interrupted_waiter_leaves_and_never_runs,
    a_killed_waiter_leaves,
    a_waiter_in_the_middle_leaves_without_letting_the_next_pass,
    a_waiter_that_times_out_leaves,
    a_timed_wait_ends_with_the_grant,
    a_full_queue_locks_out_at_once,
    a_queue_limit_does_not_touch_a_free_lock,
    simultaneous_callers_do_not_overfill_a_queue,
    a_lock_out_behind_a_suspended_waiter_gives_its_token,
    a_suspended_waiter_leaves_when_its_wait_ends,
);

fn waiters_go_in_the_order_they_came(store: &Store) {
    let mut holder = store.hold("a");
    let modes = ["", "--shared", "", "--slots 1", "", "--shared", "", ""];
    for waiter in modes.map(|mode| store.queue(&format!("a {mode}"))) {
        holder.release();
        holder = waiter.granted();
        assert_eq!(store.holders("a").len(), 1);
    }
    holder.release();
}

fn a_newcomer_does_not_pass_a_suspended_waiter_at_once(store: &Store) {
    let holder = store.hold("a");
    let first = store.queue("a");
    suspend(first.mutex.pid());
    holder.release();
    store.assert_taken("a");
    let second = store.queue("a");
    first.mutex.signal(Signal::SIGCONT);
    first.granted().release();
    second.granted().release();
}

fn an_interrupted_waiter_leaves_and_never_runs(store: &Store) {
    for signal in [Signal::SIGINT, Signal::SIGTERM, Signal::SIGHUP] {
        let holder = store.hold("a");
        let (first, second) = (store.queue("a"), store.queue("a"));
        first.mutex.signal(signal);
        first.mutex.finish().dies_of(signal).prints("");
        store.assert_entries("a", 1, 1);
        holder.release();
        second.granted().release();
    }
}

fn a_killed_waiter_leaves(store: &Store) {
    let holder = store.hold("a");
    let (first, second) = (store.queue("a"), store.queue("a"));
    first.mutex.signal(Signal::SIGKILL);
    store.wait_for_waiters("a", 1);
    holder.release();
    second.granted().release();
    first.mutex.finish().prints("");
}

fn a_waiter_in_the_middle_leaves_without_letting_the_next_pass(store: &Store) {
    let holder = store.hold("a");
    let [first, middle, last] = ["a"; 3].map(|name| store.queue(name));
    middle.give_up();
    first.give_up();
    store.assert_entries("a", 1, 1);
    holder.release();
    last.granted().release();
}

fn a_waiter_that_times_out_leaves(store: &Store) {
    let _holder = store.hold("a");
    for call in ["run a --wait 0.3 -- echo ran", "lock a -w 300ms"] {
        let start = Instant::now();
        store.mutex(call).run().exits(75).prints("");
        assert!(start.elapsed() >= Duration::from_millis(300));
        store.assert_entries("a", 1, 0);
    }
}

fn a_timed_wait_ends_with_the_grant(store: &Store) {
    let holder = store.hold("a");
    let waiter = store.queue("a --wait 1h30m");
    holder.release();
    waiter.granted().release();
}

fn a_full_queue_locks_out_at_once(store: &Store) {
    let holder = store.hold("a --max-queue 1");
    let pending = store.queue("a --max-queue 1");
    let late = "a --max-queue 1 --wait forever";
    store.mutex(&format!("run {late} -- echo ran")).run().exits(75).prints("").says("queue");
    store.mutex(&format!("lock {late}")).run().exits(75).prints("");
    store.mutex(&format!("run {late} -E succeed -- echo ran")).run().exits(0).prints("");
    store.assert_entries("a", 1, 1);
    store.queue("a --max-queue 2").give_up();

    holder.release();
    let _holder = pending.granted();
    store.queue("a --max-queue 1").give_up();
}

fn a_queue_limit_does_not_touch_a_free_lock(store: &Store) {
    store.assert_free("a --max-queue 1");
    let _readers = ["a --shared --max-queue 1"; 3].map(|words| store.hold(words));
    store.assert_entries("a", 3, 0);
}

fn simultaneous_callers_do_not_overfill_a_queue(store: &Store) {
    let _holder = store.hold("a");
    let mut call = store.mutex("run a --background --wait forever --max-queue 2 -- true");
    let mut calls = [(); 12].map(|()| call.start());
    assert_eq!(calls.iter_mut().map(Process::wait).filter(|status| status.success()).count(), 2);
    store.assert_entries("a", 1, 2);
}

fn a_lock_out_behind_a_suspended_waiter_gives_its_token(store: &Store) {
    let holder = store.hold("a");
    let waiter = store.queue("a");
    let token = store.waiters("a")[0]["token"].take();
    suspend(waiter.mutex.pid());
    holder.release();
    store.mutex("run a -- true").run().exits(75).says(&token.as_str().unwrap()[..8]);
}

fn a_suspended_waiter_leaves_when_its_wait_ends(store: &Store) {
    let _holder = store.hold("a");
    let waiter = store.queue("a --wait 2");
    waiter.mutex.signal(Signal::SIGSTOP);
    waiter.mutex.finish().exits(75).prints("");
    store.assert_entries("a", 1, 0);
}
