//! Shared holds, slots and several names, all under the one queue rule.

use super::{INCREMENT, count_with};
use crate::harness::{Launch, Store, on_every_store};

on_every_store!(
    readers_hold_together_and_exclude_a_writer,
    a_writer_excludes_every_mode,
    a_reader_does_not_pass_a_waiting_writer,
    readers_behind_a_writer_go_once_it_gives_up,
    a_writer_gets_through_a_stream_of_readers,
    slots_admit_their_number_and_are_told_apart,
    any_freed_slot_goes_to_the_next_waiter,
    busy_slots_are_never_given_twice,
    the_smallest_limit_ahead_or_own_decides,
    several_names_are_taken_all_or_none,
    a_waiter_for_several_names_queues_on_each,
    opposite_orders_of_names_do_not_deadlock,
    the_job_is_told_about_the_first_name_given,
    a_call_takes_64_names,
    a_writer_waits_for_more_readers_than_one_request_can_name,
);

fn readers_hold_together_and_exclude_a_writer(store: &Store) {
    let [first, second, third] = ["a --shared", "a -s", "-s a"].map(|words| store.hold(words));
    store.assert_taken("a");
    let writer = store.queue("a");
    third.release();
    first.release();
    store.assert_entries("a", 1, 1);
    second.release();
    writer.granted().release();
}

fn a_writer_excludes_every_mode(store: &Store) {
    let _writer = store.hold("a");
    store.assert_taken("a --shared");
    store.assert_taken("a --slots 256");
}

fn a_reader_does_not_pass_a_waiting_writer(store: &Store) {
    let reader = store.hold("a --shared");
    let writer = store.queue("a");
    store.assert_taken("a --shared");
    let late_readers = ["a --shared"; 3].map(|words| store.queue(words));
    reader.release();
    let writer = writer.granted();
    store.assert_entries("a", 1, 3);
    writer.release();
    let _readers = late_readers.map(|reader| reader.granted());
    store.assert_entries("a", 3, 0);
}

fn readers_behind_a_writer_go_once_it_gives_up(store: &Store) {
    let _reader = store.hold("a --shared");
    let writer = store.queue("a");
    let late_readers = ["a --shared"; 2].map(|words| store.queue(words));
    writer.give_up();
    let _readers = late_readers.map(|reader| reader.granted());
    store.assert_entries("a", 3, 0);
}

fn a_writer_gets_through_a_stream_of_readers(store: &Store) {
    let reader = "until [ -e written ]; do mutex run a -s -w forever -c 'echo; sleep 0.2'; done";
    let mut readers = [reader; 4].map(|script| store.sh(script).start());
    for reader in &mut readers {
        reader.read_line();
    }
    store.mutex("run a --wait forever -- touch written").run().exits(0);
    for reader in readers {
        reader.finish().exits(0);
    }
}

fn slots_admit_their_number_and_are_told_apart(store: &Store) {
    let holders = ["gpu --slots 4"; 4].map(|words| store.hold(words));
    let mut slots = holders.each_ref().map(|holder| holder.slot);
    slots.sort_unstable();
    assert_eq!(slots, [1, 2, 3, 4]);
    store.assert_taken("gpu --slots 4");
}

fn any_freed_slot_goes_to_the_next_waiter(store: &Store) {
    let mut holders = Vec::from(["gpu --slots 3"; 3].map(|words| store.hold(words)));
    let waiters = ["gpu --slots 3"; 3].map(|words| store.queue(words));
    for (waiter, leaver) in waiters.into_iter().zip([1, 2, 0]) {
        let leaver = holders.remove(leaver);
        let freed = leaver.slot;
        leaver.release();
        holders.push(waiter.granted());
        assert_eq!(holders[2].slot, freed);
        assert_eq!(store.holders("gpu").len(), 3);
    }
}

fn busy_slots_are_never_given_twice(store: &Store) {
    let job = "[ $MUTEX_SLOT -le 3 ] && mkdir $MUTEX_SLOT && sleep 0.01 && rmdir $MUTEX_SLOT";
    let worker = format!("for _ in $(seq 8); do mutex run gpu --slots 3 -w forever -c '{job}' || exit; done");
    for worker in [&worker; 8].map(|script| store.sh(script).start()) {
        worker.finish().exits(0);
    }
}

fn the_smallest_limit_ahead_or_own_decides(store: &Store) {
    let _three = store.hold("a --slots 3");
    let _reader = store.hold("a --shared");
    store.assert_taken("a --slots 2");
    let _five = store.hold("a --slots 5");
    store.assert_taken("a --slots 5");
    store.assert_taken("a --shared");
}

fn several_names_are_taken_all_or_none(store: &Store) {
    let holder = store.hold("b");
    store.mutex("run a b c -- echo ran").run().exits(75).prints("").says("'b'");
    store.mutex("status --check a c").run().exits(0);
    holder.release();

    let holder = store.hold("a b c");
    for name in ["a", "b", "c"] {
        store.assert_taken(name);
    }
    holder.release();
    store.assert_free("c b a");
}

fn a_waiter_for_several_names_queues_on_each(store: &Store) {
    let (a, c) = (store.hold("a"), store.hold("c"));
    let waiter = store.queue("a b c");
    store.assert_entries("b", 0, 1);
    store.assert_taken("b");
    a.release();
    store.assert_entries("a", 0, 1);
    c.release();
    waiter.granted().release();
    store.mutex("status --check a b c").run().exits(0);
}

fn opposite_orders_of_names_do_not_deadlock(store: &Store) {
    let caller = |names| format!("mutex run {names} --wait forever -c '{INCREMENT}'");
    let callers = ["a b c", "c b a"].into_iter().cycle().take(30).map(caller);
    assert_eq!(count_with(store, callers), 30);
}

fn the_job_is_told_about_the_first_name_given(store: &Store) {
    let _other = store.hold("z --slots 2");
    let job = "echo $MUTEX_NAME $MUTEX_SLOT";
    store.mutex("run z a --slots 2 -c").arg(job).run().exits(0).prints("z 2\n");
    store.mutex("run a z --slots 2 -c").arg(job).run().exits(0).prints("a 1\n");
}

fn a_call_takes_64_names(store: &Store) {
    let names = (1..=64).map(|n| format!("name-{n} ")).collect::<String>();
    let holder = store.hold(&names);
    let waiter = store.queue(&names);
    store.assert_taken("name-64");
    holder.release();
    waiter.granted().release();
    store.mutex("status --check").run().exits(0);
}

fn a_writer_waits_for_more_readers_than_one_request_can_name(store: &Store) {
    // etcd takes 128 operations in a transaction.
    store.sh("set -e; for _ in $(seq 130); do mutex lock a --slots 256 --detach --ttl 1h; done").run().exits(0);
    assert_eq!(store.holders("a")[129]["slot"], 130);
    let writer = store.queue("a");
    store.mutex("unlock --force a").run().exits(0);
    writer.granted().release();
}
