//! Only the holder releases, unless someone insists with `--force`.

use super::UNKNOWN_TOKEN;
use crate::harness::{Launch, Signal, Store, is_alive, on_every_store};

on_every_store!(
    a_stranger_can_neither_unlock_nor_renew,
    a_hold_that_is_over_cannot_be_unlocked_or_renewed,
    an_expired_holder_never_frees_its_successor,
    unlock_without_a_name_frees_all_that_the_caller_holds,
    unlock_frees_only_the_names_given,
    the_job_finds_the_store_of_its_run,
    force_stops_the_job_and_its_descendants_first,
    force_kills_a_job_that_ignores_term,
    force_ends_every_holder_and_spares_the_waiters,
    force_with_a_token_ends_only_that_hold,
    force_never_stops_the_owner_of_a_lock,
    force_succeeds_on_a_free_lock,
    force_waits_for_a_job_whose_mutex_was_killed,
    a_hold_stands_if_force_cannot_stop_its_job,
    forcing_one_name_of_a_run_frees_them_all,
    a_job_reaches_both_its_own_store_and_that_of_its_run,
);

fn a_stranger_can_neither_unlock_nor_renew(store: &Store) {
    let _run = store.hold("run");
    let mut script = store.sh("mutex lock owned; read -r _").start();
    script.read_line();
    store.detach("detached");
    let other_token = store.detach("other");
    for name in ["run", "owned", "detached"] {
        for verb in ["unlock", "renew --ttl 0.01"] {
            for proof in ["", &format!("--token {UNKNOWN_TOKEN}"), &format!("--token {other_token}")] {
                store.mutex(&format!("{verb} {name} {proof}")).run().exits(77).says("mutex: ");
            }
        }
    }
    store.mutex("unlock").run().exits(77);
    for name in ["run", "owned", "detached", "other"] {
        store.assert_taken(name);
    }
}

fn a_hold_that_is_over_cannot_be_unlocked_or_renewed(store: &Store) {
    let token = store.detach("a");
    store.mutex("unlock --token").arg(&token).run().exits(0).says_nothing();
    store.mutex("renew a --ttl 1h --token").arg(&token).run().exits(77);
    store.sh("mutex unlock a; exit").run().exits(77).says("--detach");
    store.assert_free("a");
}

fn an_expired_holder_never_frees_its_successor(store: &Store) {
    let script = r#"token=$(mutex lock a --ttl 0.2); echo; read -r _
        mutex unlock a; echo $?
        mutex unlock a --token "$token"; echo $?
        mutex renew a --ttl 1h; echo $?"#;
    let mut expired = store.sh(script).start();
    expired.read_line();
    let successor = store.hold("a --wait forever");
    expired.close_stdin();
    expired.finish().prints("\n77\n77\n77\n");
    store.assert_taken("a");
    successor.release();
}

fn unlock_without_a_name_frees_all_that_the_caller_holds(store: &Store) {
    let _stranger = store.hold("c --shared");
    let script = "mutex lock a b && mutex lock c --shared && mutex unlock && mutex status --check a b";
    store.sh(script).run().exits(0);
    store.assert_entries("c", 1, 0);
}

fn unlock_frees_only_the_names_given(store: &Store) {
    store.mutex("lock a b").run().exits(0);
    let token = store.detach("c d");
    let waiter = store.queue("a c");
    store.mutex("unlock a").run().exits(0);
    store.mutex("unlock c --token").arg(&token).run().exits(0);
    waiter.granted().release();
    store.assert_taken("b");
    store.assert_taken("d");
}

fn the_job_finds_the_store_of_its_run(store: &Store) {
    let mut run = store.mutex("run a --store");
    run.args([&store.address, "-c", "printenv MUTEX_RUN_STORE && mutex renew --ttl 1h && mutex unlock"]);
    run.env_remove("MUTEX_STORE").run().exits(0);
}

fn force_stops_the_job_and_its_descendants_first(store: &Store) {
    let mut holder = store.mutex("run a -c").arg("sleep 600 & echo $$; echo $!; wait").start();
    let (job, sleeper) = (holder.read_line(), holder.read_line());
    store.mutex("unlock --force a").run().exits(0).prints("").says(&job);
    assert!(!is_alive(job.parse().unwrap()) && !is_alive(sleeper.parse().unwrap()));
    store.assert_free("a");
    holder.finish().exits(76).says("force");
}

fn force_kills_a_job_that_ignores_term(store: &Store) {
    let holder = store.hold_stubbornly("a --grace 0.5");
    let next = store.succeed(store, "a --wait forever").queued();
    store.mutex("unlock --force a").run().exits(0);
    next.runs_alone();
    holder.finish().exits(76);
}

fn force_ends_every_holder_and_spares_the_waiters(store: &Store) {
    let readers = ["a --shared", "a --shared", "b"].map(|words| store.hold(words));
    store.detach("a --shared");
    let writer = store.queue("a b");
    store.mutex("unlock --force a b").run().exits(0);
    for reader in readers {
        reader.mutex.finish().exits(76);
    }
    writer.granted().release();
}

fn force_with_a_token_ends_only_that_hold(store: &Store) {
    let [forced, spared] = ["a --shared"; 2].map(|words| store.hold(words));
    store.mutex("unlock --force --token").arg(&forced.token).run().exits(0);
    forced.mutex.finish().exits(76);
    store.assert_entries("a", 1, 0);
    spared.release();
}

fn force_never_stops_the_owner_of_a_lock(store: &Store) {
    let mut script = store.sh("mutex lock a; read -r _; mutex unlock a; exit").start();
    script.read_line();
    store.mutex("unlock --force a").run().exits(0).says(&script.pid().to_string());
    store.assert_free("a");
    script.close_stdin();
    script.finish().exits(77);
}

fn force_succeeds_on_a_free_lock(store: &Store) {
    store.mutex("unlock --force a").run().exits(0).prints("");
}

fn force_waits_for_a_job_whose_mutex_was_killed(store: &Store) {
    let mut holder = store.hold_stubbornly("a --grace 1");
    holder.signal(Signal::SIGKILL);
    holder.wait();
    store.mutex("unlock --force a").run().exits(0);
    store.words("flock --nonblock witness true").run().exits(0);
    store.assert_free("a");
}

fn a_hold_stands_if_force_cannot_stop_its_job(store: &Store) {
    let holder = store.hold("a --grace 0.1");
    holder.mutex.signal(Signal::SIGSTOP);
    let force = store.mutex("unlock --force a").run();
    if is_alive(holder.job) {
        force.exits(75).says(&holder.job.to_string());
        store.assert_taken("a");
    } else {
        force.exits(0);
    }
    holder.mutex.signal(Signal::SIGCONT);
    holder.mutex.finish().exits(76);
}

fn forcing_one_name_of_a_run_frees_them_all(store: &Store) {
    let holder = store.hold("a b");
    store.mutex("unlock --force b").run().exits(0);
    holder.mutex.finish().exits(76);
    store.assert_free("a b");
}

fn a_job_reaches_both_its_own_store_and_that_of_its_run(store: &Store) {
    let script = format!(
        "set -e
        mutex lock b; mutex status --check b || echo taken
        mutex unlock b; mutex status --check b
        mutex unlock; mutex status --check a --store '{}'",
        store.address
    );
    let own = Store::local();
    own.install_script("job", &script);
    own.mutex(&format!("run a --store {} -- sh job", store.address)).run().exits(0).shows("taken");
}
