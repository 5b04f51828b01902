//! What a job leaves running when it fails is not killed, and keeps the lock until it ends.

use crate::harness::{Launch, Signal, Store, eventually, is_alive, on_every_store, signal};

on_every_store!(
    the_leftovers_of_a_failed_job_keep_the_lock,
    a_job_that_fails_under_set_e_leaves_its_worker_the_lock,
    a_job_that_fails_on_a_term_of_its_own_leaves_its_worker_the_lock,
    the_lock_waits_for_the_last_of_the_leftovers,
    what_a_leftover_starts_counts_too,
    leftovers_that_end_within_a_second_are_waited_for,
    a_daemon_is_no_leftover,
    what_runs_under_nohup_is_no_leftover,
    nohup_around_mutex_does_not_excuse_the_leftovers,
    a_job_that_ignores_hangups_itself_does_not_excuse_its_leftovers,
    the_ttl_stops_leftovers,
    force_stops_leftovers,
    leftovers_outlast_the_callers_process_group,
);

/// Starts a worker and prints its pid. With no pipe open, it does not keep `run()` from returning.
const START_WORKER: &str = "sleep 600 >/dev/null 2>&1 & echo $!";

/// Runs `job` under `mutex run WORDS`. It must print a pid and exit with 3.
#[track_caller]
fn fail(store: &Store, words: &str, job: &str) -> u32 {
    store.mutex(&format!("run {words} -c")).arg(job).run().exits(3).line().parse().unwrap()
}

#[track_caller]
fn assert_held_until_the_end_of(store: &Store, worker: u32) {
    store.assert_taken("a");
    let waiter = store.queue("a");
    store.assert_entries("a", 1, 1);
    assert!(is_alive(worker));
    signal(worker, Signal::SIGKILL);
    waiter.granted().release();
}

fn the_leftovers_of_a_failed_job_keep_the_lock(store: &Store) {
    let outcome = store.mutex("run a -c").arg(format!("{START_WORKER}; exit 3")).run().exits(3).says("mutex: ");
    let worker = outcome.line();
    assert_eq!(store.holders("a")[0]["state"], "leftovers");
    store.mutex("status").run().exits(0).shows(&worker);
    let late = store.mutex(&format!("run a {} -- true", store.past_the_lease())).run();
    late.exits(75).says(&worker).says("--force");
    assert_held_until_the_end_of(store, worker.parse().unwrap());
    eventually("no process is left", || store.processes().is_empty());
}

fn a_job_that_fails_under_set_e_leaves_its_worker_the_lock(store: &Store) {
    let worker = fail(store, "a", &format!("set -e; {START_WORKER}; (exit 3); wait"));
    assert_held_until_the_end_of(store, worker);
}

fn a_job_that_fails_on_a_term_of_its_own_leaves_its_worker_the_lock(store: &Store) {
    let job = format!("trap 'exit 1' TERM; echo $$; {START_WORKER}; wait");
    let mut holder = store.mutex("run a -c").arg(job).start();
    let [job, worker] = [(); 2].map(|()| holder.read_line().parse().unwrap());
    signal(job, Signal::SIGTERM);
    holder.finish().exits(1);
    assert_held_until_the_end_of(store, worker);
}

fn the_lock_waits_for_the_last_of_the_leftovers(store: &Store) {
    let outcome = store.mutex("run a -c").arg(format!("{START_WORKER}; {START_WORKER}; exit 3")).run().exits(3);
    let workers: Vec<u32> = outcome.stdout.lines().map(|pid| pid.parse().unwrap()).collect();
    signal(workers[0], Signal::SIGKILL);
    eventually("status shows the other", || store.holders("a")[0]["pid"] == workers[1]);
    assert_held_until_the_end_of(store, workers[1]);
}

fn what_a_leftover_starts_counts_too(store: &Store) {
    let job = "mkfifo go; (read -r _ <go; sleep 600 & echo $! >worker) >/dev/null 2>&1 & echo $!; exit 3";
    let first = fail(store, "a", job);
    std::fs::write(store.path("go"), "\n").unwrap();
    eventually("the first leftover ends", || !is_alive(first));
    assert_held_until_the_end_of(store, store.read("worker").trim().parse().unwrap());
}

fn leftovers_that_end_within_a_second_are_waited_for(store: &Store) {
    let job = "(sleep 0.1; echo finished >log) >/dev/null 2>&1 & exit 3";
    store.mutex("run a -c").arg(job).run().exits(3).says_nothing();
    assert_eq!(store.read("log"), "finished\n");
    store.assert_free("a");
}

fn a_daemon_is_no_leftover(store: &Store) {
    // The second may not have left the session yet when the job ends.
    for start in [format!("setsid sh -c '{START_WORKER}'"), format!("setsid {START_WORKER}")] {
        let daemon = fail(store, "a", &format!("{start}; exit 3"));
        store.assert_free("a");
        assert!(is_alive(daemon));
    }
}

fn what_runs_under_nohup_is_no_leftover(store: &Store) {
    for command in ["sleep 600", "sh -c 'sleep 600; :'"] {
        let server = fail(store, "a", &format!("nohup {command} >/dev/null 2>&1 & echo $!; exit 3"));
        store.assert_free("a");
        assert!(is_alive(server));
    }
}

fn nohup_around_mutex_does_not_excuse_the_leftovers(store: &Store) {
    let outcome = store.words("nohup mutex run a -c").arg(format!("{START_WORKER}; exit 3")).run().exits(3);
    assert_held_until_the_end_of(store, outcome.line().parse().unwrap());
}

fn a_job_that_ignores_hangups_itself_does_not_excuse_its_leftovers(store: &Store) {
    for job in [format!("trap '' HUP; {START_WORKER}; exit 3"), format!("exec nohup sh -c '{START_WORKER}; exit 3'")] {
        assert_held_until_the_end_of(store, fail(store, "a", &job));
    }
}

fn the_ttl_stops_leftovers(store: &Store) {
    let worker = fail(store, "a --ttl 4 --grace 0.1", &format!("trap '' TERM; {START_WORKER}; exit 3"));
    store.assert_free("a --wait forever");
    assert!(!is_alive(worker));
}

fn force_stops_leftovers(store: &Store) {
    let worker = fail(store, "a --grace 0.1", &format!("trap '' TERM; {START_WORKER}; exit 3"));
    store.mutex("unlock --force a").run().exits(0);
    assert!(!is_alive(worker));
    store.assert_free("a");
}

/// A CI runner kills the group of a step that has failed, and a worker under `timeout` is not in it.
fn leftovers_outlast_the_callers_process_group(store: &Store) {
    let script = format!("mutex run a -c 'timeout 600 {START_WORKER}; exit 3'; echo returned; read -r _");
    let mut step = store.sh(&script).start();
    let timeout = step.read_line().parse().unwrap();
    assert_eq!(step.read_line(), "returned");
    step.signal_group(Signal::SIGKILL);
    store.assert_taken("a --wait 0.2");
    signal(timeout, Signal::SIGTERM);
    store.assert_free("a --wait forever");
}
