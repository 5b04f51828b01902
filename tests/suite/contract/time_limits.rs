//! The longest hold and the shortest: `--ttl`, `renew` and `--min-hold`.

use std::time::{Duration, Instant};

use crate::harness::{Launch, Signal, Store, eventually, on_every_store};

on_every_store!(
    the_ttl_stops_the_job_and_its_descendants,
    a_job_that_ignores_term_is_killed_after_the_grace,
    a_job_may_clean_up_during_the_grace,
    the_ttl_counts_from_the_grant,
    the_ttl_ends_a_lock_and_spares_its_owner,
    the_ttl_ends_a_detached_hold,
    renew_extends_every_kind_of_hold,
    renew_counts_from_now_and_may_shorten,
    min_hold_lets_one_of_two_quick_jobs_run,
    min_hold_lasts_however_the_hold_ends,
    min_hold_outlasts_a_killed_mutex,
    a_waiter_goes_when_the_min_hold_is_over,
    a_job_that_outlasts_its_min_hold_frees_at_once,
    the_ttl_is_kept_when_mutex_is_killed_or_suspended,
    renew_can_lift_the_limit_of_a_hold_that_has_a_process,
);

fn the_ttl_stops_the_job_and_its_descendants(store: &Store) {
    // The sleep has stdout open, so `run` returns only once it is gone.
    let outcome = store.mutex("run a --ttl 0.3 -E succeed -c").arg("sleep 600; :").run();
    outcome.exits(124).says("--ttl");
    store.assert_free("a");
}

fn a_job_that_ignores_term_is_killed_after_the_grace(store: &Store) {
    let start = Instant::now();
    let holder = store.hold_stubbornly("a --ttl 1 --grace 1");
    store.succeed(store, "a --wait forever").runs_alone();
    assert!(start.elapsed() >= Duration::from_secs(2));
    holder.finish().exits(124);
}

fn a_job_may_clean_up_during_the_grace(store: &Store) {
    let job = "trap 'echo cleaning; read -r _; exit 0' TERM
        mutex renew --ttl 0.1; while :; do sleep 0.05; done";
    let mut holder = store.mutex("run a --grace 1h -c").arg(job).start();
    assert_eq!(holder.read_line(), "cleaning");
    store.assert_taken("a");
    eventually("status shows the stop", || store.holders("a")[0]["state"] == "stopping");
    holder.close_stdin();
    holder.finish().exits(124);
}

fn the_ttl_counts_from_the_grant(store: &Store) {
    let holder = store.hold("a");
    let waiter = store.queue("a --ttl 1");
    store.assert_taken("a --wait 1.1");
    let before_grant = Instant::now();
    holder.release();
    waiter.granted().mutex.finish().exits(124);
    assert!(before_grant.elapsed() >= Duration::from_secs(1));
}

fn the_ttl_ends_a_lock_and_spares_its_owner(store: &Store) {
    let mut script = store.sh("mutex lock a --ttl 0.3; read -r _; exit 7").start();
    script.read_line();
    store.assert_free("a --wait forever");
    script.close_stdin();
    script.finish().exits(7);
}

fn the_ttl_ends_a_detached_hold(store: &Store) {
    let start = Instant::now();
    store.detach("a --ttl 1");
    store.assert_free("a --wait forever");
    assert!(start.elapsed() >= Duration::from_secs(1));
}

fn renew_extends_every_kind_of_hold(store: &Store) {
    let job = "mutex renew --ttl 1h; echo; read -r _; :";
    let mut run = store.mutex("run run --ttl 2 -c").arg(job).start();
    run.read_line();
    store.mutex("lock owned --ttl 2").run().exits(0);
    store.mutex("renew owned --ttl 1h").run().exits(0).prints("").says_nothing();
    let token = store.detach("detached --ttl 2");
    store.mutex("renew --ttl 1h --token").arg(token).run().exits(0);

    store.assert_taken("detached --wait 3");
    store.assert_taken("owned");
    store.assert_taken("run");
    run.close_stdin();
    run.finish().exits(0);
}

fn renew_counts_from_now_and_may_shorten(store: &Store) {
    let holder = store.hold("run --ttl 1h");
    let owned = store.mutex("lock owned").run().exits(0).line();
    let detached = store.detach("detached");
    let waiter = store.queue("run owned detached");
    for token in [&holder.token, &owned, &detached] {
        store.mutex("renew --ttl 0.2 --token").arg(token).run().exits(0);
    }
    waiter.granted().release();
    holder.mutex.finish().exits(124);
}

fn min_hold_lets_one_of_two_quick_jobs_run(store: &Store) {
    store.assert_free("a --min-hold 1h");
    store.kill_processes();
    store.assert_taken("a --min-hold 1h --wait 2");
    assert_eq!(store.holders("a")[0]["state"], "lingering");
    store.mutex("unlock a").run().exits(77).says("--force");
    store.mutex("unlock --force a").run().exits(0);
    store.assert_free("a");
}

fn min_hold_lasts_however_the_hold_ends(store: &Store) {
    let run = |name| store.mutex(&format!("run {name} --min-hold 1h -c"));
    run("failed").arg("exit 7").run().exits(7);
    run("killed").arg("kill -9 $$").run().dies_of(Signal::SIGKILL);
    run("unlocked").arg("mutex unlock").run().exits(0);
    store.sh("mutex lock orphaned --min-hold 1h; exit").run().exits(0);
    let token = store.detach("detached --min-hold 30m");
    store.mutex("unlock --token").arg(&token).run().exits(0);
    let token = store.detach("renewed --min-hold 30m");
    store.mutex("renew --ttl 0.01 --token").arg(&token).run();
    for name in ["failed", "killed", "unlocked", "orphaned", "detached", "renewed"] {
        store.assert_taken(&format!("{name} --wait 0.1"));
    }
}

fn min_hold_outlasts_a_killed_mutex(store: &Store) {
    let _holder = store.hold("a --min-hold 1h");
    store.kill_processes();
    store.assert_taken("a --wait 0.2");
}

fn a_waiter_goes_when_the_min_hold_is_over(store: &Store) {
    let start = Instant::now();
    let holder = store.hold("a --min-hold 1.5");
    let waiter = store.queue("a");
    holder.release();
    waiter.granted().release();
    assert!(start.elapsed() >= Duration::from_millis(1500));
}

fn a_job_that_outlasts_its_min_hold_frees_at_once(store: &Store) {
    let holder = store.hold("a --min-hold 0.2");
    store.assert_taken("a --wait 0.4");
    holder.release();
    store.assert_free("a");
}

fn the_ttl_is_kept_when_mutex_is_killed_or_suspended(store: &Store) {
    for signal in [Signal::SIGKILL, Signal::SIGSTOP] {
        let holder = store.hold_stubbornly("a --ttl 1 --grace 0.1");
        holder.signal(signal);
        store.succeed(store, "a --wait forever").runs_alone();
    }
}

fn renew_can_lift_the_limit_of_a_hold_that_has_a_process(store: &Store) {
    let holder = store.hold("run --ttl 1h");
    store.mutex("renew --ttl forever --token").arg(&holder.token).run().exits(0);
    assert!(store.holders("run")[0]["expires"].is_null());
    store.mutex("renew --ttl forever --token").arg(store.detach("detached")).run().exits(64);
}
