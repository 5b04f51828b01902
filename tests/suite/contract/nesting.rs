//! A call inside a hold: locked out instead of deadlocked, or let in by `--reentrant`.

use crate::harness::{Launch, Store, on_every_store};

on_every_store!(
    a_nested_call_that_could_never_go_is_locked_out_at_once,
    a_nested_reader_behind_a_waiting_writer_is_locked_out_at_once,
    a_nested_call_that_can_go_does,
    a_nested_call_waits_for_a_slot_that_another_will_free,
    a_reentrant_call_runs_under_the_enclosing_run,
    a_reentrant_call_runs_under_the_lock_of_a_script_above,
    a_reentrant_call_passes_the_waiters,
    a_reentrant_call_outside_any_hold_is_an_ordinary_one,
    a_reentrant_call_gains_no_more_than_the_hold_above,
    a_reentrant_call_gains_nothing_from_an_ended_hold,
    a_nested_call_passes_a_waiter_for_the_enclosing_lock,
    a_reentrant_call_keeps_its_own_ttl,
    unlock_in_a_reentrant_call_frees_only_what_that_call_took,
    a_nested_call_kept_out_by_a_stranger_is_told_of_no_deadlock,
);

fn a_nested_call_that_could_never_go_is_locked_out_at_once(store: &Store) {
    for (outer, inner) in [
        ("a", "run a -w forever -- echo ran"),
        ("a", "lock a -w forever"),
        ("a", "run b a -w forever -- echo ran"),
        ("a", "run b -- mutex run a -w forever -- echo ran"),
        ("a --shared", "run a -w forever -- echo ran"),
        ("a --slots 2", "run a --slots 2 -- mutex run a --slots 2 -w forever -- echo ran"),
    ] {
        let nested = format!("run {outer} -- mutex {inner}");
        store.mutex(&nested).run().exits(75).prints("").says("enclos");
    }
}

fn a_nested_reader_behind_a_waiting_writer_is_locked_out_at_once(store: &Store) {
    let job = "echo; read -r _; mutex run a --shared --wait forever -- echo ran";
    let mut reader = store.mutex("run a --shared -c").arg(job).start();
    reader.read_line();
    let writer = store.queue("a");
    reader.close_stdin();
    reader.finish().exits(75).never_shows("ran\n");
    writer.granted().release();
}

fn a_nested_call_that_can_go_does(store: &Store) {
    store.assert_free("a -- mutex run b");
    store.assert_free("a --shared -- mutex run a --shared");
    store.assert_free("a --slots 2 -- mutex run a --slots 2");
    let elsewhere = Store::local();
    store.assert_free(&format!("a -- mutex run a --store {}", elsewhere.address));
}

fn a_nested_call_waits_for_a_slot_that_another_will_free(store: &Store) {
    let other = store.hold("a --slots 2");
    let nested = store.queue("a --slots 2 -- mutex run a --slots 2 --wait forever");
    other.release();
    nested.granted().release();
}

fn a_reentrant_call_runs_under_the_enclosing_run(store: &Store) {
    let job = r#"
        [ "$(mutex run a --reentrant -- printenv MUTEX_TOKEN)" = "$MUTEX_TOKEN" ] && echo same hold
        mutex run b -- mutex run a --reentrant --shared -- echo deeper
        mutex run a --reentrant -c 'exit 7'; echo $?
        mutex status --check a; echo $?"#;
    store.mutex("run a -c").arg(job).run().prints("same hold\ndeeper\n7\n75\n");
}

fn a_reentrant_call_runs_under_the_lock_of_a_script_above(store: &Store) {
    let script = "mutex lock a >/dev/null
        sh -c 'mutex run a --reentrant -- echo inside; :'
        mutex unlock a";
    store.sh(script).run().exits(0).prints("inside\n");
}

fn a_reentrant_call_passes_the_waiters(store: &Store) {
    let job = "echo; read -r _; mutex run a --reentrant -- echo inside";
    let mut holder = store.mutex("run a -c").arg(job).start();
    holder.read_line();
    let _waiter = store.queue("a");
    holder.close_stdin();
    holder.finish().exits(0).prints("\ninside\n");
}

fn a_reentrant_call_outside_any_hold_is_an_ordinary_one(store: &Store) {
    let holder = store.hold("a --reentrant");
    store.assert_taken("a --reentrant");
    holder.release();
    store.assert_free("a");
}

fn a_reentrant_call_gains_no_more_than_the_hold_above(store: &Store) {
    store.assert_taken("a --shared -- mutex run a --reentrant --wait forever");
    store.assert_taken("a --slots 2 -- mutex run a --reentrant --wait forever");
    let _holder = store.hold("b");
    store.assert_taken("a -- mutex run a b --reentrant");
}

fn a_reentrant_call_gains_nothing_from_an_ended_hold(store: &Store) {
    let job = "mutex unlock; echo; read -r _; mutex run a --reentrant -- echo ran";
    let mut early = store.mutex("run a -c").arg(job).start();
    early.read_line();
    let _successor = store.hold("a");
    early.close_stdin();
    early.finish().exits(75).prints("\n");
}

fn a_nested_call_passes_a_waiter_for_the_enclosing_lock(store: &Store) {
    let mut outer = store.mutex("run a -c").arg("echo; read -r _; mutex run b --wait forever -- echo ran").start();
    outer.read_line();
    let both = store.queue("a b");
    outer.close_stdin();
    outer.finish().exits(0).prints("\nran\n");
    both.granted().release();
}

fn a_reentrant_call_keeps_its_own_ttl(store: &Store) {
    let job = "mutex run a --reentrant --ttl 0.1 -- sleep 600; echo $?";
    store.mutex("run a -c").arg(job).run().exits(0).prints("124\n");
}

fn unlock_in_a_reentrant_call_frees_only_what_that_call_took(store: &Store) {
    let job = "mutex unlock && mutex status --check b && echo freed; mutex status --check a";
    store.mutex("run a -- mutex run a b --reentrant -c").arg(job).run().exits(75).prints("freed\n");
}

fn a_nested_call_kept_out_by_a_stranger_is_told_of_no_deadlock(store: &Store) {
    let _stranger = store.hold("a --slots 2");
    let nested = store.mutex("run a --slots 2 -- mutex run a --slots 2 -- echo ran").run();
    nested.exits(75).prints("").says("--wait").never_shows("deadlock");
}
