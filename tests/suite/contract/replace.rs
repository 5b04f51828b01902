//! `--replace`: the newest wins.

use serde_json::json;

use crate::harness::{Holder, Launch, Store, Waiter, column, eventually, is_alive, on_every_store, user_name};

on_every_store!(
    only_the_newest_waiter_runs_next,
    a_replaced_waiter_is_locked_out_as_it_asked,
    the_running_job_is_stopped_and_gone_before_the_new_one_starts,
    only_calls_that_gave_replace_are_ended,
    a_script_s_lock_is_never_replaced,
    it_waits_for_ever_unless_told_otherwise,
    a_waiter_that_is_replaced_under_one_name_leaves_all_its_queues,
    of_ten_calls_at_once_one_runs_to_its_end,
    a_job_under_a_pause_is_left_to_finish,
    a_nested_call_that_could_never_go_replaces_nobody,
    a_nested_call_is_not_kept_out_by_a_waiter_that_it_replaces,
    a_call_that_would_close_a_cycle_replaces_nobody,
);

/// unboxed/bops#858
fn only_the_newest_waiter_runs_next(store: &Store) {
    let running = store.hold("deploy --replace waiters");
    let first = store.queue("deploy --replace waiters --note v1");
    let second = store.queue("deploy --replace waiters --note v2");
    first.mutex.finish().exits(75).prints("").says("replaced").says("v2").says(&user_name());
    let third = store.queue("deploy --replace waiters --note v3");
    second.mutex.finish().exits(75).prints("").says("v3");
    assert_eq!(column(&store.waiters("deploy"), "note"), json!(["v3"]));
    running.release();
    third.granted().release();
    assert_eq!(column(&store.past_holds("deploy"), "locked_out"), json!([0, 2]));
}

fn a_replaced_waiter_is_locked_out_as_it_asked(store: &Store) {
    let _running = store.hold("deploy");
    let lenient = store.queue("deploy --replace waiters --on-locked succeed");
    let mut script = store.sh("mutex lock deploy -v --replace waiters; exit").start();
    script.wait_until_says(" queued");
    lenient.mutex.finish().exits(0).prints("");
    let _newest = store.queue("deploy --replace all");
    script.finish().exits(75).prints("").says("replaced");
}

/// aptible/supercronic#94
fn the_running_job_is_stopped_and_gone_before_the_new_one_starts(store: &Store) {
    let old = store.hold_stubbornly("sync --replace all --grace 0.2");
    store.succeed(store, "sync --replace all --note newer").runs_alone();
    old.finish().exits(76).says("replaced").says("newer");
    let holds = store.past_holds("sync");
    assert_eq!(column(&holds, "outcome"), json!(["succeeded", "forced"]));
    assert!(holds[1]["ended_by"].to_string().contains(&user_name()), "{holds:#?}");
}

fn only_calls_that_gave_replace_are_ended(store: &Store) {
    for (running, newcomer) in [("", "all"), ("--replace waiters", "all"), ("--replace all", "waiters")] {
        let migration = store.hold(&format!("db {running}"));
        let patient = store.queue("db");
        let deploy = store.queue(&format!("db --replace {newcomer}"));
        let plain = store.queue("db");
        store.assert_entries("db", 1, 3);
        assert_eq!(store.holders("db")[0]["state"], "held");
        assert!(is_alive(migration.job));
        migration.release();
        [patient, deploy, plain].into_iter().for_each(|waiter| waiter.granted().release());
    }
}

fn a_script_s_lock_is_never_replaced(store: &Store) {
    let token = store.detach("db --replace waiters");
    store.assert_taken("db --replace all --wait 0.1");
    store.mutex(&format!("unlock --token {token}")).run().exits(0);
}

fn it_waits_for_ever_unless_told_otherwise(store: &Store) {
    let holder = store.hold("deploy");
    store.assert_taken("deploy --replace waiters --wait 0.05");
    let waiter = Waiter::start(&mut store.mutex("run deploy --replace waiters"));
    holder.release();
    waiter.granted().release();
}

fn a_waiter_that_is_replaced_under_one_name_leaves_all_its_queues(store: &Store) {
    let _holder = store.hold("a");
    let both = store.queue("a b --replace waiters");
    Holder::start(&mut store.mutex("run b --replace waiters")).release();
    both.mutex.finish().exits(75).prints("");
    store.assert_entries("a", 1, 0);
}

fn of_ten_calls_at_once_one_runs_to_its_end(store: &Store) {
    let job = "exec 9>witness; flock --nonblock 9 || exit 9; read -r _; echo done";
    let mut calls: Vec<_> = (0..10).map(|_| store.mutex("run deploy --replace all -c").arg(job).start()).collect();
    eventually("nine are replaced", || calls.iter_mut().map(|call| usize::from(call.is_running())).sum::<usize>() <= 1);
    calls.iter_mut().for_each(|call| call.close_stdin());
    let ends: Vec<_> = calls.into_iter().map(|call| call.finish()).collect();
    let (replaced, others): (Vec<_>, Vec<_>) =
        ends.into_iter().partition(|it| matches!(it.status.code(), Some(75 | 76)));
    assert_eq!(replaced.len(), 9);
    others.into_iter().for_each(|last| drop(last.exits(0).prints("done\n")));
}

fn a_job_under_a_pause_is_left_to_finish(store: &Store) {
    let running = store.hold("deploy --replace all");
    store.mutex("pause deploy").run().exits(0);
    let [older, newer] = [(); 2].map(|()| store.queue("deploy --replace all"));
    older.mutex.finish().exits(75).says("replaced");
    assert_eq!(column(&store.holders("deploy"), "state"), json!(["paused", "held"]));
    running.release();
    store.mutex("resume deploy").run().exits(0);
    newer.granted().release();
}

fn a_nested_call_that_could_never_go_replaces_nobody(store: &Store) {
    let job = "echo; read -r _; mutex run deploy --replace all -- echo ran; echo $?; read -r _ || :";
    let mut outer = store.mutex("run deploy --replace all -c").arg(job).start();
    outer.read_line();
    let waiter = store.queue("deploy --replace waiters");
    outer.send_line("");
    assert_eq!(outer.read_line(), "75");
    assert_eq!(column(&store.holders("deploy"), "state"), json!(["held"]));
    outer.close_stdin();
    outer.finish().exits(0).says("enclos");
    waiter.granted().release();
}

fn a_nested_call_is_not_kept_out_by_a_waiter_that_it_replaces(store: &Store) {
    let job = "echo; read -r _; mutex run pool --slots 2 --replace waiters -- echo ran";
    let mut outer = store.mutex("run pool --slots 2 -c").arg(job).start();
    outer.read_line();
    let waiter = store.queue("pool --replace waiters");
    outer.close_stdin();
    outer.finish().exits(0).prints("\nran\n");
    waiter.mutex.finish().exits(75).says("replaced");
}

fn a_call_that_would_close_a_cycle_replaces_nobody(store: &Store) {
    let mut closer = store.mutex("run x -c").arg("echo; read -r _; mutex run y --replace waiters -- echo ran").start();
    closer.read_line();
    // With --replace, it has said which hold it is inside of by the time it is queued.
    let other = store.queue("y -- mutex run x --replace waiters");
    let bystander = store.queue("y --replace waiters");
    closer.close_stdin();
    closer.finish().exits(75).says("deadlock");
    other.granted().release();
    bystander.granted().release();
}
