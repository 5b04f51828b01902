//! `--priority`.

use serde_json::json;

use crate::harness::{Launch, Store, column, on_every_store};

on_every_store!(
    higher_goes_first_and_then_first_come,
    it_never_displaces_a_holder,
    it_passes_a_waiter_without_having_to_wait,
    it_counts_in_every_queue_of_a_call,
    it_shows_in_status_and_history,
);

/// jenkinsci/lockable-resources-plugin#201
fn higher_goes_first_and_then_first_come(store: &Store) {
    let holder = store.hold("build");
    let priorities = [-1, 0, 0, 0, 0, 0, 5, 2_000_000_000, 5];
    let queue = |(note, priority)| store.queue(&format!("build --note {note} --priority {priority}"));
    let mut waiters: Vec<_> = priorities.into_iter().enumerate().map(queue).map(Some).collect();
    waiters.push(Some(store.queue("build --note 9")));
    let order = [7, 6, 8, 1, 2, 3, 4, 5, 9, 0];
    assert_eq!(column(&store.waiters("build"), "note"), json!(order.map(|note| note.to_string())));
    holder.release();
    order.into_iter().for_each(|index| waiters[index].take().unwrap().granted().release());
}

fn it_never_displaces_a_holder(store: &Store) {
    let holder = store.hold("build --priority -5");
    store.assert_taken("build --priority 100 --wait 0.1");
    holder.release();
}

fn it_passes_a_waiter_without_having_to_wait(store: &Store) {
    let reader = store.hold("db --shared");
    let writer = store.queue("db");
    store.assert_taken("db --shared");
    store.assert_free("db --shared --priority 1");
    reader.release();
    writer.granted().release();
}

fn it_counts_in_every_queue_of_a_call(store: &Store) {
    let holder = store.hold("a b");
    let plain = ["a", "b"].map(|name| store.queue(name));
    let urgent = store.queue("b a --priority 1");
    holder.release();
    urgent.granted().release();
    plain.into_iter().for_each(|waiter| waiter.granted().release());
}

fn it_shows_in_status_and_history(store: &Store) {
    let holder = store.hold("build");
    let waiter = store.queue("build --priority 47");
    assert_eq!(store.waiters("build")[0]["priority"], 47);
    store.mutex("status build").run().exits(0).shows("priority 47");
    holder.release();
    waiter.granted().release();
    assert_eq!(store.past_holds("build")[0]["priority"], 47);
}
