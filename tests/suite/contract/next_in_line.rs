//! The next waiter makes its job's process before the grant. That must not show.

use crate::harness::{
    Launch, Signal, Store, Waiter, eventually, is_alive, is_stopped, kill_at_once, on_every_store, signal_all,
};

on_every_store!(
    the_job_runs_whatever_happened_to_its_process_before_the_grant,
    a_stop_of_the_group_that_only_mutex_is_continued_from_leaves_no_stuck_lock,
    an_orphan_from_before_the_job_is_not_stopped_with_it,
    a_dead_waiter_does_not_make_a_background_call_look_queued,
    a_waiter_whose_supervisor_is_killed_runs_alone_or_not_at_all,
);

/// Joins the queue of `a`, and returns once the job's process is made.
fn queue(store: &Store) -> (Waiter, Store) {
    let host = Store::at(&store.address);
    let waiter = host.queue("a");
    host.process_named("lock-job");
    (waiter, host)
}

fn the_job_runs_whatever_happened_to_its_process_before_the_grant(store: &Store) {
    for signal in [Signal::SIGKILL, Signal::SIGTERM, Signal::SIGSTOP] {
        let holder = store.hold("a");
        let (waiter, host) = queue(store);
        let job = host.process_named("lock-job");
        signal_all(&[job], signal);
        eventually("the signal has acted", || !is_alive(job) || is_stopped(job));
        holder.release();
        waiter.granted().release();
    }
}

fn a_stop_of_the_group_that_only_mutex_is_continued_from_leaves_no_stuck_lock(store: &Store) {
    let holder = store.hold("a");
    let (waiter, _host) = queue(store);
    waiter.mutex.signal_group(Signal::SIGSTOP);
    holder.release();
    waiter.mutex.signal(Signal::SIGCONT);
    waiter.granted().release();
    store.assert_free("a");
}

fn an_orphan_from_before_the_job_is_not_stopped_with_it(store: &Store) {
    let holder = store.hold("a");
    let script = "mkfifo go
        (sleep 600 >/dev/null 2>&1 & echo $! $(exec sh -c 'echo $PPID'); read -r _ <go) &
        exec mutex run a -v --wait forever --ttl 0.1 -- sleep 600";
    let mut waiter = store.sh(script).start();
    let pids: Vec<u32> = waiter.read_line().split(' ').map(|pid| pid.parse().unwrap()).collect();
    waiter.wait_until_says(" queued");
    std::fs::write(store.path("go"), "\n").unwrap();
    eventually("the orphan's parent has ended", || !is_alive(pids[1]));
    holder.release();
    waiter.finish().exits(124);
    assert!(is_alive(pids[0]));
}

fn a_dead_waiter_does_not_make_a_background_call_look_queued(store: &Store) {
    let _holder = store.hold("a");
    let (_waiter, host) = queue(store);
    host.kill_processes();
    store.mutex("run a --background -- echo ran").run().exits(75).prints("");
}

fn a_waiter_whose_supervisor_is_killed_runs_alone_or_not_at_all(store: &Store) {
    let holder = store.hold("a");
    let host = Store::at(&store.address);
    let mut waiter = host.mutex("run a -v --wait forever -- test -e").arg(store.path("released")).start();
    waiter.wait_until_says(" queued");
    kill_at_once(&[host.process_named("lock-supervisor")]);
    store.assert_taken("a --wait 0.2");
    std::fs::write(store.path("released"), "").unwrap();
    holder.release();
    let outcome = waiter.finish();
    assert_ne!(outcome.status.code(), Some(1), "{outcome}");
    store.assert_free("a --wait forever");
}
