//! `--any N`: some of these names, whichever are free first.

use serde_json::json;

use crate::harness::{Launch, Store, on_every_store, tests};

on_every_store!(
    the_job_gets_free_names_and_is_told_which,
    a_call_without_any_is_told_all_its_names,
    lock_prints_the_names_and_unlock_frees_them,
    with_too_few_free_it_takes_none,
    a_waiter_takes_whichever_is_freed_and_leaves_the_other_queues,
    callers_with_overlapping_lists_keep_their_order,
    a_caller_for_two_is_not_starved_by_callers_for_one,
    a_paused_name_is_left_out,
    a_crowd_shares_a_pool_without_overlap,
);

tests!(a_path_that_flock_holds_is_left_out);

const TELL: &str = r#"echo "$MUTEX_NAME"; echo "$MUTEX_NAMES""#;

/// jenkinsci/lockable-resources-plugin#26, #129
fn the_job_gets_free_names_and_is_told_which(store: &Store) {
    let _busy = [store.hold("gpu0"), store.hold("gpu2")];
    store.mutex("run gpu0 gpu1 gpu2 gpu3 gpu4 --any 2 -c").arg(TELL).run().exits(0).prints("gpu1\ngpu1\ngpu3\n");
    assert_eq!(["gpu1", "gpu3", "gpu4"].map(|name| store.past_holds(name).len()), [1, 1, 0]);
}

fn a_call_without_any_is_told_all_its_names(store: &Store) {
    store.mutex("run b a -c").arg(TELL).run().exits(0).prints("b\nb\na\n");
}

fn lock_prints_the_names_and_unlock_frees_them(store: &Store) {
    let _busy = store.hold("a");
    let receipt = store.mutex("lock a b c d --any 2 --detach --ttl 1h --json").run().exits(0).json();
    assert_eq!(receipt["names"], json!(["b", "c"]));
    store.assert_taken("a b c --any 1");
    store.assert_free("d");
    store.mutex("unlock --token").arg(receipt["token"].as_str().unwrap()).run().exits(0);
    store.sh("mutex lock a b c --any 1 && mutex unlock && mutex run b c -- true").run().exits(0);
}

fn with_too_few_free_it_takes_none(store: &Store) {
    let _busy = store.hold("a c");
    store.assert_taken("a b c --any 2");
    store.assert_free("b");
}

fn a_waiter_takes_whichever_is_freed_and_leaves_the_other_queues(store: &Store) {
    for freed in [0, 1] {
        let names = ["a", "b"];
        let mut holders = Vec::from(names.map(|name| store.hold(name)));
        let waiter = store.queue("a b --any 1");
        holders.remove(freed).release();
        let holder = waiter.granted();
        assert_eq!(store.holders(names[freed])[0]["token"], holder.token);
        store.assert_entries(names[1 - freed], 1, 0);
        holders.pop().unwrap().release();
        holder.release();
    }
}

fn callers_with_overlapping_lists_keep_their_order(store: &Store) {
    let [_a, b, _c] = ["a", "b", "c"].map(|name| store.hold(name));
    let waiters = ["a b --any 1", "c b --any 1", "b", "b a c --any 1"].map(|words| store.queue(words));
    b.release();
    waiters.into_iter().for_each(|waiter| waiter.granted().release());
}

fn a_caller_for_two_is_not_starved_by_callers_for_one(store: &Store) {
    let [a, b, _c] = ["a", "b", "c"].map(|name| store.hold(name));
    let two = store.queue("a b c --any 2");
    let one = store.queue("a b c --any 1");
    a.release();
    store.assert_taken("a b c --any 1");
    b.release();
    two.granted().release();
    one.granted().release();
}

fn a_paused_name_is_left_out(store: &Store) {
    store.mutex("pause a").run().exits(0);
    store.mutex("run a b --any 1 -- printenv MUTEX_NAMES").run().exits(0).prints("b\n");
}

fn a_path_that_flock_holds_is_left_out() {
    let store = Store::local();
    let mut run = store.command("flock");
    let told = run.args("a mutex run ./a ./b --any 1 -- printenv MUTEX_NAME".split(' ')).run().exits(0).line();
    assert!(told.ends_with("/b"), "{told}");
}

fn a_crowd_shares_a_pool_without_overlap(store: &Store) {
    let job = "mkdir $MUTEX_NAMES && sleep 0.01 && rmdir $MUTEX_NAMES";
    let start = |n: usize| store.mutex(&format!("run a b c d --any {} --wait forever -c", n % 3 + 1)).arg(job).start();
    for caller in (0..24).map(start).collect::<Vec<_>>() {
        caller.finish().exits(0);
    }
}
