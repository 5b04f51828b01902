//! Holders never exceed the limit, whatever happens to a `mutex` process.

use super::{INCREMENT, count_with};
use crate::harness::{Launch, Signal, Store, on_every_store, signal_all};

on_every_store!(
    a_lock_is_taken_exactly_while_its_job_runs,
    eight_workers_count_to_200_through_run,
    eight_workers_count_to_200_through_lock,
    callers_that_do_not_wait_never_overlap,
    a_bare_environment_is_locked_out_too,
    killing_any_helper_process_admits_nobody,
    a_suspended_mutex_keeps_the_hold,
    a_killed_process_group_frees_the_lock,
    sixteen_waiters_on_an_expiring_hold_go_one_at_a_time,
    simultaneous_callers_fill_a_free_lock_exactly,
    a_suspended_mutex_frees_the_lock_when_its_job_ends,
);

fn a_lock_is_taken_exactly_while_its_job_runs(store: &Store) {
    let holder = store.hold("a");
    store.assert_taken("a");
    store.mutex("lock a").run().exits(75).prints("");
    store.assert_free("b");
    holder.release();
    store.assert_free("a");
}

fn eight_workers_count_to_200_through_run(store: &Store) {
    let worker = format!("for _ in $(seq 25); do mutex run a -w forever -c '{INCREMENT}'; done");
    assert_eq!(count_with(store, vec![worker; 8]), 200);
}

fn eight_workers_count_to_200_through_lock(store: &Store) {
    let worker = format!(
        "for _ in $(seq 25); do
            mutex lock a -w forever
            {INCREMENT} || exit
            mutex unlock a
        done"
    );
    assert_eq!(count_with(store, vec![worker; 8]), 200);
}

fn callers_that_do_not_wait_never_overlap(store: &Store) {
    let worker = format!("for _ in $(seq 10); do mutex run a -E succeed -c '{INCREMENT} && echo >>ran'; done");
    let count = count_with(store, vec![worker; 8]);
    assert_eq!(store.read("ran").len(), count as usize);
    store.assert_free("a");
}

fn a_bare_environment_is_locked_out_too(store: &Store) {
    let _holder = store.hold("a");
    let bare = r#"env -i "$(command -v mutex)" run a --store "$MUTEX_STORE" -- /bin/echo ran"#;
    store.sh(bare).run().exits(75).prints("");
}

fn killing_any_helper_process_admits_nobody(store: &Store) {
    let holder = store.hold("a");
    let mut helpers = store.processes();
    helpers.retain(|&pid| pid != holder.job && pid != holder.mutex.pid());
    for helper in helpers {
        signal_all(&[helper], Signal::SIGKILL);
        store.assert_taken("a");
    }
    holder.release();
    store.assert_free("a");
}

fn a_suspended_mutex_keeps_the_hold(store: &Store) {
    let holder = store.hold("a");
    holder.mutex.signal(Signal::SIGSTOP);
    store.assert_taken("a");
    holder.mutex.signal(Signal::SIGCONT);
    holder.release();
}

fn a_killed_process_group_frees_the_lock(store: &Store) {
    let holder = store.hold_stubbornly("a");
    let next = store.succeed(store, "a --wait forever").queued();
    holder.signal_group(Signal::SIGKILL);
    next.runs_alone();
}

fn sixteen_waiters_on_an_expiring_hold_go_one_at_a_time(store: &Store) {
    let token = store.detach("a");
    let mut scripts = vec![format!("mutex run a --wait forever -c '{INCREMENT}'"); 16];
    scripts.push(format!(
        r#"until [ "$(mutex status a --json | grep -o '"token"' | wc -l)" = 17 ]; do sleep 0.1; done
        mutex renew --token {token} --ttl 0.2"#
    ));
    assert_eq!(count_with(store, scripts), 16);
}

fn simultaneous_callers_fill_a_free_lock_exactly(store: &Store) {
    for (name, mode, places) in [("a", "", 1), ("b c", "", 1), ("d", "--slots 3", 3), ("e", "--shared", 12)] {
        let mut call = store.mutex(&format!("run {name} {mode} --min-hold 1h -E succeed -- echo"));
        let calls = [(); 12].map(|()| call.start());
        let ran: usize = calls.map(|call| call.finish().exits(0).stdout.len()).iter().sum();
        assert_eq!(ran, places, "{name} {mode}");
    }
}

fn a_suspended_mutex_frees_the_lock_when_its_job_ends(store: &Store) {
    let mut holder = store.hold("a");
    let waiter = store.queue("a");
    holder.mutex.signal(Signal::SIGSTOP);
    holder.mutex.close_stdin();
    waiter.granted().release();
}
