//! `run --token`: a job under a `lock` that an earlier step took.

use serde_json::json;

use super::UNKNOWN_TOKEN;
use crate::harness::{Holder, Launch, Signal, Store, column, on_every_store};

on_every_store!(
    a_step_runs_under_the_hold_which_stands_after_it,
    a_step_is_told_of_the_hold,
    steps_pass_the_waiters_and_share_the_hold_s_slot,
    a_step_under_a_hold_that_is_over_runs_nothing,
    an_expiry_stops_the_step_before_anyone_else_goes,
    a_force_stops_the_step_before_anyone_else_goes,
    a_step_under_a_lost_hold_is_stopped_before_anyone_else_goes,
    after_an_unlock_the_lock_lasts_until_the_step_ends,
    a_renewal_reaches_a_running_step,
    a_renewal_inside_a_step_extends_its_hold,
    killing_a_step_or_its_own_ttl_leaves_the_hold,
    a_step_shows_in_history_beside_its_hold,
    a_call_inside_a_step_for_the_same_lock_is_locked_out_at_once,
);

fn a_step_runs_under_the_hold_which_stands_after_it(store: &Store) {
    let token = store.detach("a b");
    store.assert_free(&format!("--token {token}"));
    store.mutex(&format!("run --token {} -c", &token[..8])).arg("exit 7").run().exits(7);
    for name in ["a", "b"] {
        assert_eq!(column(&store.holders(name), "token"), json!([token]));
    }
    store.mutex(&format!("unlock --token {token}")).run().exits(0);
    store.assert_free("a b");
}

fn a_step_is_told_of_the_hold(store: &Store) {
    let _first = store.hold("a --slots 2");
    let hold = store.mutex("lock a --slots 2 --detach --ttl 1h --json").run().exits(0).json();
    let mut step = store.mutex(&format!("run --token {}", hold["token"].as_str().unwrap()));
    let told = step.args(["-c", "echo $MUTEX_NAME $MUTEX_REVISION $MUTEX_SLOT"]).run().exits(0).line();
    assert_eq!(told, format!("a {} 2", hold["revision"]));
}

fn steps_pass_the_waiters_and_share_the_hold_s_slot(store: &Store) {
    let token = store.detach("pool --slots 2");
    let steps = [(); 2].map(|()| store.hold(&format!("--token {token}")));
    store.assert_free("pool --slots 2");
    let waiter = store.queue("pool");
    store.assert_free(&format!("--token {token}"));
    steps.into_iter().for_each(Holder::release);
    waiter.give_up();
}

fn a_step_under_a_hold_that_is_over_runs_nothing(store: &Store) {
    let step = |token: &str| store.mutex(&format!("run --token {token} -- echo ran")).run().exits(77).prints("");
    step(UNKNOWN_TOKEN);

    let released = store.detach("a --min-hold 1h");
    store.mutex(&format!("unlock --token {released}")).run().exits(0);
    step(&released);

    let forced = store.detach("b");
    store.mutex("unlock b --force").run().exits(0);
    step(&forced).says("forced");

    let expired = store.mutex("lock c --detach --ttl 0.05").run().exits(0).line();
    store.wait_until_free("c");
    step(&expired).says("expired");

    let _holder = store.hold("d");
    let _waiter = store.queue("d");
    step(store.waiters("d")[0]["token"].as_str().unwrap());
}

fn an_expiry_stops_the_step_before_anyone_else_goes(store: &Store) {
    for waiting in ["--wait forever", "--wait forever --shared"] {
        let token = store.detach("a");
        let step = store.hold_stubbornly(&format!("--token {token} --grace 0.3"));
        let next = store.succeed(store, &format!("a {waiting}")).queued();
        store.mutex(&format!("renew --token {token} --ttl 0.05")).run().exits(0);
        next.runs_alone();
        step.finish().exits(124);
    }

    // With nobody else asking, the step must notice by itself.
    let token = store.detach("a");
    let step = store.hold(&format!("--token {token}"));
    store.mutex(&format!("renew --token {token} --ttl 0.05")).run().exits(0);
    step.mutex.finish().exits(124);
}

fn a_force_stops_the_step_before_anyone_else_goes(store: &Store) {
    for whom in ["a", "--token TOKEN"] {
        let token = store.detach("a");
        let step = store.hold_stubbornly(&format!("--token {token} --grace 0.3"));
        let next = store.succeed(store, "a --wait forever").queued();
        store.mutex(&format!("unlock --force {}", whom.replace("TOKEN", &token))).run().exits(0);
        next.runs_alone();
        step.finish().exits(76).says("forced");
    }
}

fn a_step_under_a_lost_hold_is_stopped_before_anyone_else_goes(store: &Store) {
    let other_host = Store::at(&store.address);
    let mut script = other_host.sh("mutex lock a; read -r _").start();
    let step = store.hold_stubbornly(&format!("--token {} --grace 0.3", script.read_line()));
    let next = store.succeed(store, "a --wait forever").queued();
    other_host.kill_processes();
    next.runs_alone();
    step.finish().exits(76);
}

fn after_an_unlock_the_lock_lasts_until_the_step_ends(store: &Store) {
    let token = store.detach("a");
    let step = store.hold(&format!("--token {token}"));
    store.mutex(&format!("unlock --token {token}")).run().exits(0);
    store.assert_taken("a");
    let waiter = store.queue("a");
    step.release();
    waiter.granted().release();
}

fn a_renewal_reaches_a_running_step(store: &Store) {
    let token = store.mutex("lock a --detach --ttl 3").run().exits(0).line();
    let job = format!("mutex renew --token {token} --ttl 1h && sleep 3.2 && echo survived");
    store.mutex(&format!("run --token {token} -c")).arg(job).run().exits(0).prints("survived\n");
    store.assert_taken("a");
}

fn a_renewal_inside_a_step_extends_its_hold(store: &Store) {
    let token = store.mutex("lock a --detach --ttl 3").run().exits(0).line();
    let step = |job: &str| store.mutex(&format!("run --token {token} -c")).arg(job).run();
    step("mutex renew --ttl 1h && sleep 3.2 && echo survived").exits(0).prints("survived\n");
    store.assert_taken("a");
    step("mutex renew --ttl forever").exits(64).says("detached");
    step(&format!("mutex renew --ttl 2 && mutex renew --token {token} --ttl 1h && sleep 2.2")).exits(0);
}

fn killing_a_step_or_its_own_ttl_leaves_the_hold(store: &Store) {
    let token = store.detach("a");
    store.mutex(&format!("run --token {token} --ttl 0.05 -- sleep 600")).run().exits(124);
    let step = store.hold(&format!("--token {token}"));
    step.mutex.signal(Signal::SIGKILL);
    step.mutex.finish();
    store.assert_taken("a");
    store.assert_free(&format!("--token {token}"));
}

fn a_step_shows_in_history_beside_its_hold(store: &Store) {
    let token = store.detach("a");
    store.mutex(&format!("run --token {token} -- false")).run().exits(1);
    store.mutex(&format!("unlock --token {token}")).run().exits(0);
    assert_eq!(column(&store.past_holds("a"), "outcome"), json!(["released", "failed"]));
}

/// Entries are filed by their random tokens, so a step may come before or after its hold.
fn a_call_inside_a_step_for_the_same_lock_is_locked_out_at_once(store: &Store) {
    for _ in 0..8 {
        let token = store.detach("a");
        let other_step = store.hold(&format!("--token {token}"));
        let nested = format!("run --token {token} -- mutex run a --wait forever -- echo ran");
        store.mutex(&nested).run().exits(75).prints("").says("enclos");
        other_step.release();
        store.mutex(&format!("unlock --token {token}")).run().exits(0);
    }
}
