//! `pause` and `resume`.

use crate::harness::{Launch, Store, eventually, on_every_store, user_name};

on_every_store!(
    holders_finish_and_waiters_keep_their_places,
    callers_are_told_who_paused_it_and_why,
    it_admits_no_mode_and_no_priority,
    it_needs_no_process_and_force_does_not_lift_it,
    it_ends_with_its_ttl_and_wakes_the_waiters,
    a_second_pause_takes_the_place_of_the_first,
    a_second_pause_never_ends_the_first_sooner,
    with_wait_it_returns_once_the_holders_are_gone,
    with_wait_it_is_75_and_stays_paused_if_a_holder_stays,
    with_wait_it_is_76_if_the_pause_ends_first,
    each_name_is_paused_and_resumed_by_itself,
    a_holder_can_still_renew_nest_and_unlock,
    it_shows_in_status_and_history,
);

#[track_caller]
fn succeeds(store: &Store, words: &str) {
    store.mutex(words).run().exits(0);
}

/// task-spooler#69
fn holders_finish_and_waiters_keep_their_places(store: &Store) {
    let holder = store.hold("jobs");
    let first = store.queue("jobs");
    succeeds(store, "pause jobs");
    let second = store.queue("jobs");
    holder.release();
    store.assert_taken("jobs --wait 0.2");
    assert_eq!(store.waiters("jobs").len(), 2);
    succeeds(store, "resume jobs");
    first.granted().release();
    second.granted().release();
}

fn callers_are_told_who_paused_it_and_why(store: &Store) {
    store.mutex("pause db --note").arg("disk swap").run().exits(0);
    for call in ["run db -- true", "run db --wait 0.05 -- true", "lock db --detach --ttl 1h"] {
        store.mutex(call).run().exits(75).says("paused").says("disk swap").says(&user_name()).says("mutex resume");
    }
}

fn it_admits_no_mode_and_no_priority(store: &Store) {
    let reader = store.hold("db --shared");
    succeeds(store, "pause db");
    store.assert_taken("db --shared");
    reader.release();
    for words in ["", "--shared", "--slots 4", "--priority 9", "--replace all --wait 0.05", "other"] {
        store.assert_taken(&format!("db {words}"));
    }
}

fn it_needs_no_process_and_force_does_not_lift_it(store: &Store) {
    succeeds(store, "pause idle");
    eventually("no process is left", || store.processes().is_empty());
    let holder = store.hold("db");
    succeeds(store, "pause db");
    store.mutex("unlock db idle --force").run().exits(0).says("resume");
    holder.mutex.finish().exits(76);
    store.assert_taken("db");
    store.assert_taken(&format!("idle {}", store.past_the_lease()));
}

fn it_ends_with_its_ttl_and_wakes_the_waiters(store: &Store) {
    let holder = store.hold("db");
    let waiter = store.queue("db");
    succeeds(store, "pause db --ttl 0.5");
    holder.release();
    waiter.granted().release();
}

fn a_second_pause_takes_the_place_of_the_first(store: &Store) {
    succeeds(store, "pause db --note first");
    succeeds(store, "pause db --note second");
    store.mutex("run db -- true").run().exits(75).says("second").never_shows("first");
    succeeds(store, "resume db");
    store.assert_free("db");
}

fn a_second_pause_never_ends_the_first_sooner(store: &Store) {
    succeeds(store, "pause open-ended --note first");
    succeeds(store, "pause timed --ttl 1h --note first");
    for name in ["open-ended", "timed"] {
        store.mutex(&format!("pause {name} --ttl 0.05")).run().exits(0).says("already paused for longer");
        store.mutex(&format!("run {name} --wait 0.3 -- true")).run().exits(75).says("first");
    }
    store.mutex("pause timed --ttl 2h").run().exits(0).says_nothing();
}

fn with_wait_it_returns_once_the_holders_are_gone(store: &Store) {
    let [first, last] = [store.hold("a --shared"), store.hold("a b --shared")];
    let _waiter = store.queue("a");
    let mut pause = store.mutex("pause a b --wait forever").start();
    eventually("it is paused", || store.mutex("run b --shared -- true").run().status.code() == Some(75));
    first.release();
    store.assert_taken("a --wait 0.1");
    assert!(pause.is_running());
    last.release();
    pause.finish().exits(0);
    store.assert_taken("b");
}

fn with_wait_it_is_75_and_stays_paused_if_a_holder_stays(store: &Store) {
    let holder = store.hold("db --note slowpoke");
    store.mutex("pause db --wait 0.1").run().exits(75).says("slowpoke");
    holder.release();
    store.assert_taken("db");
}

fn with_wait_it_is_76_if_the_pause_ends_first(store: &Store) {
    let holder = store.hold("db");
    store.mutex("pause db --ttl 0.2 --wait forever").run().exits(76).says("'db' is no longer paused");
    let pause = store.mutex("pause db idle --wait forever").start();
    eventually("it is paused", || !store.holders("idle").is_empty());
    succeeds(store, "resume idle");
    pause.finish().exits(76).says("'idle' is no longer paused");
    holder.release();
}

fn each_name_is_paused_and_resumed_by_itself(store: &Store) {
    succeeds(store, "pause a b");
    succeeds(store, "resume a");
    store.assert_free("a");
    store.assert_taken("b");
    store.mutex("resume a b").run().exits(0).says("not paused");
    store.assert_free("a b");
}

fn a_holder_can_still_renew_nest_and_unlock(store: &Store) {
    let script = "set -e
        t=$(mutex lock db)
        mutex pause db
        mutex renew --ttl 1h
        mutex run db --reentrant -- echo nested
        mutex run --token $t -- echo step
        mutex unlock";
    store.sh(script).run().exits(0).prints("nested\nstep\n");
    store.assert_taken("db");
}

fn it_shows_in_status_and_history(store: &Store) {
    succeeds(store, "pause db --note maintenance");
    for form in ["status", "status --json"] {
        store.mutex(form).run().exits(0).shows("paused").shows("maintenance");
    }
    store.mutex("status --check db").run().exits(75);
    succeeds(store, "resume db");
    store.mutex("history db").run().exits(0).shows("pause").shows("maintenance");
    store.mutex("history db --succeeded-within 1h").run().exits(1);
}
