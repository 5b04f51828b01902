//! The real 0.1.0 beside this build. `MUTEX_TEST_RELEASED` is the path of its binary.

use std::process::Command;
use std::{env, path};

use crate::harness::{Holder, Launch, Outcome, Store, Waiter, needs, on_every_released_store};

on_every_released_store!(
    an_old_job_is_neither_overlapped_nor_stopped,
    an_old_script_keeps_its_lock_until_it_ends,
    old_readers_and_slots_are_counted,
    an_old_detached_hold_stands_and_is_unlocked_by_its_token,
    an_old_detached_hold_and_an_old_min_hold_end_on_time,
    old_revisions_are_kept,
    old_waiters_get_their_turn_or_69,
    the_old_build_never_grants_over_newer_state,
);

fn released() -> path::PathBuf {
    let binary = env::var_os("MUTEX_TEST_RELEASED");
    needs("MUTEX_TEST_RELEASED, the path of mutex 0.1.0", binary.is_some());
    path::absolute(binary.unwrap()).unwrap()
}

fn old(store: &Store, words: &str) -> Command {
    let mut command = store.command(released());
    command.args(words.split_whitespace());
    command
}

/// Uses enough names to write to every part of the store.
fn use_everywhere(store: &Store) {
    store.sh("set -e; for n in 1 2 3 4; do mutex run $(seq -f $n-%g 64) -- true; done").run().exits(0);
}

fn an_old_job_is_neither_overlapped_nor_stopped(store: &Store) {
    let holder = Holder::start(&mut old(store, "run a"));
    use_everywhere(store);
    store.mutex("run a -- true").run().exits(75).says(&holder.job.to_string());
    assert_eq!(store.holders("a")[0]["token"], holder.token);
    let waiter = store.queue("a");
    store.assert_taken(&format!("a {}", store.past_the_lease()));
    store.assert_entries("a", 1, 1);

    let revision = holder.revision;
    holder.release();
    let next = waiter.granted();
    assert!(next.revision > revision);
    next.release();
    store.mutex("status --check").run().exits(0);
}

fn an_old_script_keeps_its_lock_until_it_ends(store: &Store) {
    let mut script = store.sh(r#""$1" lock a; read -r _"#).arg(released()).start();
    let token = script.read_line();
    use_everywhere(store);
    assert_eq!(store.holders("a")[0]["token"], token);
    let waiter = store.queue("a");
    store.assert_taken(&format!("a {}", store.past_the_lease()));
    script.close_stdin();
    waiter.granted().release();
}

fn old_readers_and_slots_are_counted(store: &Store) {
    let [reader, slot] = ["run a --shared", "run gpu --slots 2"].map(|words| Holder::start(&mut old(store, words)));
    store.assert_free("a --shared");
    store.assert_taken("a");
    let second = store.hold("gpu --slots 2");
    assert_eq!((slot.slot, second.slot), (1, 2));
    store.assert_taken("gpu --slots 2");
    for holder in [reader, slot, second] {
        holder.release();
    }
    store.assert_free("a gpu");
}

fn an_old_detached_hold_stands_and_is_unlocked_by_its_token(store: &Store) {
    let token = old(store, "lock a b --detach --ttl 1h").run().exits(0).line();
    use_everywhere(store);
    store.assert_taken("b");
    let waiter = store.queue("a");
    store.mutex("renew --ttl 2h --token").arg(&token).run().exits(0);
    store.assert_entries("a", 1, 1);
    store.mutex("unlock --token").arg(&token).run().exits(0);
    waiter.granted().release();
    store.assert_free("b");
}

fn an_old_detached_hold_and_an_old_min_hold_end_on_time(store: &Store) {
    for words in ["run long --min-hold 1h -- true", "lock a --detach --ttl 2", "run b --min-hold 2 -- true"] {
        old(store, words).run().exits(0);
    }
    store.assert_free("a b --wait forever");
    store.assert_taken("long");
    store.mutex("unlock --force long").run().exits(0);
    store.assert_free("long");
}

fn old_revisions_are_kept(store: &Store) {
    old(store, "run a -- true").run().exits(0);
    let revision = old(store, "revision a").run().exits(0).line();
    assert_eq!(store.mutex("revision a").run().exits(0).line(), revision);
    use_everywhere(store);
    assert!(store.hold(&format!("a --if-revision {revision}")).revision > revision.parse().unwrap());
}

fn old_waiters_get_their_turn_or_69(store: &Store) {
    let job = "mkdir inside && sleep 0.1 && rmdir inside";
    let holder = Holder::start(&mut old(store, "run a"));
    let mut waiters = [old(store, ""), old(store, ""), store.mutex("")].map(|mut mutex| {
        let mut waiter = mutex.args(["run", "a", "-v", "--wait", "forever", "-c", job]).start();
        waiter.wait_until_says(" queued");
        waiter
    });
    holder.release();
    let statuses = waiters.each_mut().map(|waiter| waiter.wait().code());
    assert!(matches!(statuses, [Some(0 | 69), Some(0 | 69), Some(0)]), "{statuses:?}");
    store.assert_free("a");
}

#[track_caller]
fn assert_refused(outcome: Outcome) {
    assert!(matches!(outcome.status.code(), Some(69 | 75)), "{outcome}");
    outcome.prints("");
}

fn the_old_build_never_grants_over_newer_state(store: &Store) {
    // One of the names is known to the old build, and the others are not.
    old(store, "run job -- true").run().exits(0);
    let holder = store.hold("job");
    store.mutex("lock owned").run().exits(0);
    store.detach("detached");
    store.assert_free("resting --min-hold 1h");
    let _waiter = Waiter::start(&mut store.mutex("run job awaited --wait forever"));
    for name in ["job", "owned", "detached", "resting", "awaited"] {
        assert_refused(old(store, &format!("run {name} -- echo ran")).run());
        assert_refused(old(store, &format!("lock {name} --shared --detach --ttl 1h")).run());
        store.assert_taken(name);
    }
    holder.release();
}
