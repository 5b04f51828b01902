//! Revisions as fencing tokens, and optimistic locking with them.

use super::count_with;
use crate::harness::{Launch, Signal, Store, on_every_store};

on_every_store!(
    each_exclusive_hold_gets_a_higher_revision,
    a_revision_grows_past_a_holder_that_was_killed,
    an_unchanged_revision_passes_once,
    readers_and_other_names_cause_no_conflict,
    a_hold_under_way_at_the_read_is_a_conflict,
    a_hold_that_begins_during_the_wait_is_a_conflict,
    a_waiter_that_gave_up_causes_no_conflict,
    on_conflict_chooses_what_happens,
    a_refused_attempt_changes_nothing,
    eight_optimistic_writers_lose_no_update,
);

fn revision(store: &Store) -> u64 {
    store.mutex("revision a").run().exits(0).says_nothing().line().parse().unwrap()
}

fn each_exclusive_hold_gets_a_higher_revision(store: &Store) {
    let mut seen = vec![revision(store)];
    let mut holder = store.hold("a");
    for waiter in ["a", "a b", "a"].map(|names| store.queue(names)) {
        seen.push(holder.revision);
        holder.release();
        holder = waiter.granted();
    }
    seen.push(holder.revision);
    holder.release();
    seen.push(store.mutex("lock a --json").run().exits(0).json()["revision"].as_u64().unwrap());
    seen.push(1 << 53);
    assert!(seen.is_sorted_by(|earlier, later| earlier < later), "{seen:?}");
}

fn a_revision_grows_past_a_holder_that_was_killed(store: &Store) {
    let before = revision(store);
    let holder = store.hold("a");
    holder.mutex.signal_group(Signal::SIGKILL);
    store.wait_until_free("a");
    store.mutex(&format!("run a --if-revision {before} -- true")).run().exits(65);
    assert!(store.hold("a").revision > holder.revision);
}

fn an_unchanged_revision_passes_once(store: &Store) {
    for _ in ["a new name", "a used name"] {
        let mut commit = store.mutex(&format!("run a --if-revision {} -- echo ran", revision(store)));
        commit.run().exits(0).prints("ran\n");
        commit.run().exits(65).prints("").says("revision");
    }
}

fn readers_and_other_names_cause_no_conflict(store: &Store) {
    store.assert_free("a");
    let reader = store.hold("a --shared");
    let read = revision(store);
    reader.release();
    store.assert_free("a --shared");
    store.assert_free("a --slots 2");
    store.assert_free("b");
    store.assert_free(&format!("a --if-revision {read}"));
}

fn a_hold_under_way_at_the_read_is_a_conflict(store: &Store) {
    let holder = store.hold("a");
    let mut commit = store.mutex(&format!("run a --if-revision {} -- echo ran", revision(store)));
    commit.run().exits(65).prints("");
    holder.release();
    commit.run().exits(65).prints("");
}

fn a_hold_that_begins_during_the_wait_is_a_conflict(store: &Store) {
    let reader = store.hold("a --shared");
    let commit = format!("a --if-revision {}", revision(store));
    let (first, second) = (store.queue(&commit), store.queue(&commit));
    let behind = store.queue("a");
    reader.release();
    first.granted().release();
    second.mutex.finish().exits(65).prints("");
    behind.granted().release();
}

fn a_waiter_that_gave_up_causes_no_conflict(store: &Store) {
    let reader = store.hold("a --shared");
    let read = revision(store);
    store.assert_taken("a");
    store.queue("a").give_up();
    reader.release();
    store.assert_free(&format!("a --if-revision {read}"));
}

fn on_conflict_chooses_what_happens(store: &Store) {
    let stale = format!("a --if-revision {}", revision(store));
    store.assert_free("a");
    let run = |options| store.mutex(&format!("run {stale} {options} -- echo ran")).run();
    run("--on-conflict fail").exits(65).prints("");
    run("--on-locked succeed").exits(65).prints("");
    run("--background").exits(65).prints("");
    run("--on-conflict skip").exits(0).prints("");
    run("--on-conflict overwrite").exits(0).prints("ran\n");

    let lock = |options| store.mutex(&format!("lock {stale} {options}")).run();
    lock("").exits(65).prints("");
    lock("--on-conflict skip -q").exits(0).prints("").says("mutex: ");
    lock("--on-conflict overwrite").exits(0).line();
}

fn a_refused_attempt_changes_nothing(store: &Store) {
    let stale = revision(store);
    store.assert_free("a");
    let current = revision(store);
    store.mutex(&format!("run a --if-revision {stale} --min-hold 1h -- true")).run().exits(65);
    assert_eq!(revision(store), current);
    store.assert_free(&format!("a --if-revision {current}"));
}

fn eight_optimistic_writers_lose_no_update(store: &Store) {
    let writer = r#"for _ in 1 2 3; do
        until
            revision=$(mutex revision a)
            read -r n <count
            mutex run a -w forever --if-revision "$revision" -c "echo $((n + 1)) >new; mv new count"
        do [ $? = 65 ] || exit 1; done
    done"#;
    assert_eq!(count_with(store, vec![writer.to_owned(); 8]), 24);
}
