//! The next waiter makes its job's process before the grant. That must not show.

use crate::harness::{Launch, Signal, Store, Waiter, eventually, is_alive, on_every_store, signal};

on_every_store!(
    the_job_runs_whatever_happened_to_the_waiters_children,
    a_stop_of_the_group_that_only_mutex_is_continued_from_leaves_no_stuck_lock,
    an_orphan_from_before_the_job_is_not_stopped_with_it,
    a_dead_waiter_does_not_make_a_background_call_look_queued,
);

/// The job's process and the guard.
fn children(waiter: &Waiter) -> Vec<u32> {
    let process = procfs::process::Process::new(waiter.mutex.pid() as i32).unwrap();
    let listed = || process.task_main_thread().unwrap().children().unwrap();
    eventually("the waiter has both children", || listed().len() == 2);
    listed()
}

fn the_job_runs_whatever_happened_to_the_waiters_children(store: &Store) {
    let holder = store.hold("a");
    let waiter = store.queue("a");
    for child in children(&waiter) {
        signal(child, Signal::SIGKILL);
        eventually("the child is dead", || !is_alive(child));
    }
    holder.release();
    let holder = waiter.granted();
    // Only a new guard can stop the job after this.
    holder.mutex.signal(Signal::SIGKILL);
    store.mutex("unlock a --force").run().exits(0);
    assert!(!is_alive(holder.job));
}

fn a_stop_of_the_group_that_only_mutex_is_continued_from_leaves_no_stuck_lock(store: &Store) {
    let holder = store.hold("a");
    let waiter = store.queue("a");
    children(&waiter);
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
    let mut waiter = store.queue("a");
    children(&waiter).into_iter().for_each(|child| signal(child, Signal::SIGKILL));
    waiter.mutex.signal(Signal::SIGKILL);
    waiter.mutex.wait();
    store.mutex("run a --background -- echo ran").run().exits(75).prints("");
}
