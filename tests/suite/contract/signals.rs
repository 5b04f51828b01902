//! A signal sent to `mutex` alone is meant for the job.

use std::time::{Duration, Instant};

use crate::harness::{Launch, Process, Signal, Store, eventually, is_stopped, on_every_store, tests};

on_every_store!(
    a_signal_reaches_the_job_once_and_the_hold_stands,
    the_trap_of_a_terminated_job_runs_under_the_lock,
    a_job_that_exits_when_told_to_stop_takes_its_descendants_along,
    a_signal_that_kills_the_job_frees_the_lock,
);

tests!(a_stop_signal_while_mutex_starts_stops_the_job_too);

/// A job that has run `setup`, and then idles in a way that lets its traps run.
fn idle_job(store: &Store, setup: &str) -> Process {
    let job = format!("{setup}\necho ready; while :; do sleep 0.05; done");
    let mut mutex = store.mutex("run a -c").arg(job).start();
    assert_eq!(mutex.read_line(), "ready");
    mutex
}

fn a_signal_reaches_the_job_once_and_the_hold_stands(store: &Store) {
    let traps = r#"for s in HUP INT QUIT USR1 TERM; do trap "echo SIG$s" $s; done; trap exit USR2"#;
    let mut mutex = idle_job(store, traps);
    let mut expected = "ready\n".to_owned();
    for signal in [Signal::SIGHUP, Signal::SIGINT, Signal::SIGQUIT, Signal::SIGUSR1, Signal::SIGTERM] {
        mutex.signal(signal);
        expected += &format!("{signal}\n");
        mutex.read_line();
        store.assert_taken("a");
    }
    mutex.signal(Signal::SIGUSR2);
    mutex.finish().exits(0).prints(&expected);
}

fn the_trap_of_a_terminated_job_runs_under_the_lock(store: &Store) {
    let mut mutex = idle_job(store, "trap 'echo cleaning; read -r _; exit 3' TERM");
    mutex.signal(Signal::SIGTERM);
    assert_eq!(mutex.read_line(), "cleaning");
    store.assert_taken("a");
    mutex.close_stdin();
    mutex.finish().exits(3);
    store.assert_free("a");
}

fn a_job_that_exits_when_told_to_stop_takes_its_descendants_along(store: &Store) {
    for signal in [Signal::SIGTERM, Signal::SIGINT] {
        let setup = "exec 9>witness; flock 9; (sleep 600; :) & trap 'exit 0' TERM INT";
        let mutex = idle_job(store, setup);
        let next = store.succeed(store, "a --wait forever").queued();
        mutex.signal(signal);
        next.runs_alone();
        mutex.finish().exits(0);
    }
}

fn a_signal_that_kills_the_job_frees_the_lock(store: &Store) {
    for signal in [Signal::SIGHUP, Signal::SIGTERM, Signal::SIGUSR1] {
        let holder = store.hold("a");
        holder.mutex.signal(signal);
        holder.mutex.finish().dies_of(signal);
        store.assert_entries("a", 0, 0);
    }
}

fn a_stop_signal_while_mutex_starts_stops_the_job_too() {
    for micros in (0..3000).step_by(250) {
        let store = Store::local();
        let (began, mutex) = (Instant::now(), store.mutex("run a -- sleep 600").start());
        std::thread::sleep(Duration::from_micros(micros));
        mutex.signal_group(Signal::SIGTSTP);
        eventually("mutex stops", || is_stopped(mutex.pid()));
        // After a second without a job, it stops alone.
        let was_in_time = began.elapsed() < Duration::from_secs(1);
        eventually("the job stops, if it has been started", || {
            let all = store.processes();
            !was_in_time || all.len() == 1 || all.into_iter().filter(|&pid| is_stopped(pid)).count() == 2
        });
    }
}
