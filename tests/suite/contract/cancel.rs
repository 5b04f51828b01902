//! `cancel` withdraws waiters and `unlock` ends holds. Neither does the other's work.

use super::UNKNOWN_TOKEN;
use crate::harness::{Launch, Signal, Store, is_alive, on_every_store, suspend};

on_every_store!(
    cancel_withdraws_the_waiters_of_its_names_and_says_whom,
    cancel_with_a_token_withdraws_that_waiter_alone,
    cancel_withdraws_every_kind_of_waiter,
    cancel_takes_a_waiter_out_of_all_its_queues,
    cancel_withdraws_a_suspended_waiter,
    cancel_never_touches_a_hold,
    cancel_of_a_waiter_that_was_granted_is_77,
    cancel_at_the_moment_of_the_grant_has_one_outcome,
    unlock_with_the_token_of_a_waiter_points_to_cancel,
    unlock_with_the_token_of_a_running_job_points_to_force,
    unlock_with_the_token_works_inside_the_job,
);

fn first_waiters_token(store: &Store) -> String {
    serde_json::from_value(store.waiters("a")[0]["token"].take()).unwrap()
}

fn cancel_withdraws_the_waiters_of_its_names_and_says_whom(store: &Store) {
    let holder = store.hold("a b c");
    let withdrawn = ["a", "a --shared", "b"].map(|words| store.queue(words));
    let spared = store.queue("c");
    let cancel = store.mutex("cancel a b").run().exits(0).prints("");
    withdrawn.iter().fold(cancel, |cancel, waiter| cancel.says(&waiter.mutex.pid().to_string()));
    store.assert_entries("a", 1, 0);
    for waiter in withdrawn {
        waiter.mutex.finish().exits(75).prints("");
    }
    holder.release();
    spared.granted().release();
}

fn cancel_with_a_token_withdraws_that_waiter_alone(store: &Store) {
    let holder = store.hold("a");
    let (first, second) = (store.queue("a"), store.queue("a"));
    store.mutex("cancel a --token").arg(UNKNOWN_TOKEN).run().exits(77);
    store.mutex("cancel a --token").arg(first_waiters_token(store)).run().exits(0);
    first.mutex.finish().exits(75).prints("");
    store.assert_entries("a", 1, 1);
    holder.release();
    second.granted().release();
}

fn cancel_withdraws_every_kind_of_waiter(store: &Store) {
    let holder = store.hold("a");
    let mut locks =
        ["", "--detach --ttl 1h"].map(|words| store.mutex(&format!("lock a -v -w forever {words}")).start());
    for lock in &mut locks {
        lock.wait_until_says(" queued");
    }
    let mut background = store.mutex("run a --background --wait forever -- echo ran").start();
    assert!(background.wait().success());
    store.mutex("cancel a").run().exits(0);
    for lock in locks {
        lock.finish().exits(75).prints("");
    }
    background.finish().prints("");
    holder.release();
    store.assert_free("a");
}

fn cancel_takes_a_waiter_out_of_all_its_queues(store: &Store) {
    let _holder = store.hold("a");
    let (both, behind) = (store.queue("a b"), store.queue("b"));
    store.mutex("cancel a").run().exits(0);
    both.mutex.finish().exits(75);
    behind.granted().release();
}

fn cancel_withdraws_a_suspended_waiter(store: &Store) {
    let holder = store.hold("a");
    let waiter = store.queue("a");
    suspend(waiter.mutex.pid());
    store.mutex("cancel a").run().exits(0);
    holder.release();
    store.assert_free("a");
    waiter.mutex.signal(Signal::SIGCONT);
    waiter.mutex.finish().exits(75).prints("");
}

fn cancel_never_touches_a_hold(store: &Store) {
    let holder = store.hold("job");
    let tokens = [store.mutex("lock owned").run().exits(0).line(), store.detach("detached")];
    store.assert_free("resting --min-hold 1h");
    store.mutex("cancel job owned detached resting unused").run().exits(0);
    for token in tokens {
        store.mutex("cancel owned detached --token").arg(token).run().exits(77);
    }
    for name in ["job", "owned", "detached", "resting"] {
        store.assert_taken(name);
    }
    holder.release();
}

fn cancel_of_a_waiter_that_was_granted_is_77(store: &Store) {
    let holder = store.hold("a");
    let waiter = store.queue("a");
    let token = first_waiters_token(store);
    holder.release();
    let holder = waiter.granted();
    store.mutex("cancel a --token").arg(token).run().exits(77).says("mutex: ");
    store.assert_taken("a");
    holder.release();
}

fn cancel_at_the_moment_of_the_grant_has_one_outcome(store: &Store) {
    for _ in 0..20 {
        let mut holder = store.hold("a");
        let waiter = store.queue("a");
        let cancel = store.mutex("cancel a --token").arg(first_waiters_token(store)).start();
        std::thread::sleep(std::time::Duration::from_micros(fastrand::u64(..5000)));
        holder.mutex.close_stdin();
        let cancel = cancel.finish();
        if cancel.status.success() {
            waiter.mutex.finish().exits(75).prints("");
        } else {
            cancel.exits(77);
            waiter.granted().release();
        }
        holder.release();
    }
}

fn unlock_with_the_token_of_a_waiter_points_to_cancel(store: &Store) {
    let holder = store.hold("a");
    let waiter = store.queue("a");
    for words in ["unlock --token", "unlock a --token"] {
        store.mutex(words).arg(first_waiters_token(store)).run().exits(77).says("cancel");
    }
    holder.release();
    waiter.granted().release();
}

fn unlock_with_the_token_of_a_running_job_points_to_force(store: &Store) {
    let holder = store.hold("a");
    for words in ["unlock --token", "unlock a --token", "run b -- mutex unlock --token"] {
        store.mutex(words).arg(&holder.token).run().exits(77).says("--force");
    }
    store.assert_taken("a");
    assert!(is_alive(holder.job));
    holder.release();
}

fn unlock_with_the_token_works_inside_the_job(store: &Store) {
    let job = r#"mutex unlock --token "$MUTEX_TOKEN" && mutex status --check a"#;
    store.mutex("run a -c").arg(job).run().exits(0).says_nothing();
}
