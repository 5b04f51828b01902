//! `run --once-per`.

use std::process::Command;

use serde_json::json;

use crate::harness::clock::{now, zone_at_noon, zone_with_midnight_at};
use crate::harness::{Holder, Launch, Signal, Store, Waiter, column, eventually, on_every_store, signal};

on_every_store!(
    a_failure_is_tried_again_and_a_success_is_not,
    a_kill_a_stop_or_a_dead_host_does_not_use_the_period_up,
    only_a_once_per_run_of_the_same_first_name_counts,
    a_caller_that_finds_the_job_running_is_locked_out,
    a_waiter_checks_again_at_its_grant,
    of_twenty_callers_at_once_exactly_one_runs,
    the_day_begins_at_the_caller_s_midnight,
    a_run_belongs_to_the_period_in_which_it_was_called,
    a_job_that_unlocks_early_still_uses_the_period_up,
    a_background_run_uses_the_period_up,
    a_job_that_is_cut_short_has_not_succeeded_whatever_its_status,
);

fn daily(store: &Store, words: &str) -> Command {
    let mut run = store.mutex(&format!("run --once-per 1d {words}"));
    run.env("TZ", zone_at_noon());
    run
}

#[track_caller]
fn assert_runs(store: &Store, words: &str) {
    daily(store, &format!("{words} -- echo ran")).run().exits(0).prints("ran\n");
}

#[track_caller]
fn assert_skips(store: &Store, words: &str) {
    daily(store, &format!("{words} -- echo ran")).run().exits(0).prints("").says_nothing();
}

/// fcron#37, bit-team/backintime#196
fn a_failure_is_tried_again_and_a_success_is_not(store: &Store) {
    daily(store, "report -- false").run().exits(1);
    daily(store, "report -- no-such-program").run().exits(127);
    assert_runs(store, "report");
    assert_skips(store, "report");
    assert_skips(store, "report");
    assert_eq!(store.history("report")["skipped"], 2);

    store.assert_free("report");
    assert_eq!(store.history("report")["skipped"], 0);
    assert_eq!(column(&store.past_holds("report -n 2"), "skipped"), json!([2, 0]));
    assert_skips(store, "report");
}

fn a_kill_a_stop_or_a_dead_host_does_not_use_the_period_up(store: &Store) {
    let killed = Holder::start(&mut daily(store, "report"));
    signal(killed.job, Signal::SIGKILL);
    killed.mutex.finish().dies_of(Signal::SIGKILL);
    let job = "trap 'exit 0' TERM; mutex renew --ttl 0.1; sleep 600 & wait";
    daily(store, "report -c").arg(job).run().exits(124);
    let _dead = Holder::start(&mut daily(store, "report"));
    store.kill_processes();
    assert_runs(store, "report --wait forever");
}

fn only_a_once_per_run_of_the_same_first_name_counts(store: &Store) {
    store.assert_free("a");
    assert_runs(store, "a b");
    assert_skips(store, "a");
    assert_skips(store, "a c");
    assert_runs(store, "b a");
}

fn a_caller_that_finds_the_job_running_is_locked_out(store: &Store) {
    let holder = Holder::start(&mut daily(store, "report"));
    daily(store, "report -- echo ran").run().exits(75).prints("");
    holder.release();

    // With the period used up there is nothing to wait for.
    let _other = store.hold("report");
    assert_skips(store, "report --wait forever");
}

fn a_waiter_checks_again_at_its_grant(store: &Store) {
    let failing = Holder::start(&mut daily(store, "report"));
    let [second, third] = [(); 2].map(|()| Waiter::start(&mut daily(store, "report --wait forever")));
    let plain = store.queue("report");
    signal(failing.job, Signal::SIGKILL);
    second.granted().release();
    third.mutex.finish().exits(0).prints("");
    plain.granted().release();
    let holds = store.past_holds("report");
    assert_eq!(column(&holds, "outcome"), json!(["succeeded", "succeeded", "killed"]));
    assert_eq!(column(&holds, "skipped"), json!([1, 0, 0]));
}

fn of_twenty_callers_at_once_exactly_one_runs(store: &Store) {
    for (name, option) in [("patient", "--wait forever"), ("hasty", "--on-locked succeed")] {
        let callers = [(); 20].map(|()| daily(store, &format!("{name} {option} -- echo ran")).start());
        assert_eq!(callers.map(|caller| caller.finish().exits(0).stdout).concat(), "ran\n", "{option}");
    }
}

fn the_day_begins_at_the_caller_s_midnight(store: &Store) {
    assert_runs(store, "report");
    let midnight = now() + 1;
    eventually("it is midnight", || now() >= midnight);
    assert_skips(store, "report");
    for expected in ["ran\n", ""] {
        let mut run = daily(store, "report -- echo ran");
        run.env("TZ", zone_with_midnight_at(midnight)).run().exits(0).prints(expected);
    }
}

fn a_run_belongs_to_the_period_in_which_it_was_called(store: &Store) {
    let late = Holder::start(&mut daily(store, "report"));
    let midnight = now() + 1;
    eventually("it is midnight", || now() >= midnight);
    late.release();
    daily(store, "report -- echo ran").env("TZ", zone_with_midnight_at(midnight)).run().exits(0).prints("ran\n");
}

fn a_job_that_unlocks_early_still_uses_the_period_up(store: &Store) {
    daily(store, "report -- mutex unlock").run().exits(0);
    assert_skips(store, "report");
}

fn a_background_run_uses_the_period_up(store: &Store) {
    assert_runs(store, "report --background");
    assert_skips(store, "report --background --wait forever");
}

fn a_job_that_is_cut_short_has_not_succeeded_whatever_its_status(store: &Store) {
    let mut run = daily(store, "report -c").arg("trap 'exit 0' TERM; echo; while :; do sleep 0.05; done").start();
    run.read_line();
    run.signal(Signal::SIGKILL);
    run.finish();
    assert_eq!(column(&store.past_holds("report"), "outcome"), json!(["killed"]));
    assert_runs(store, "report");
}
