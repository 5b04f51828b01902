//! Containers that share a store, and nothing else: a pid there means nothing here.

use std::process::Command;

use crate::contract::signal_once::Listener;
use crate::harness::{Holder, Launch, Signal, Store, Waiter, needs_namespaces, signal, tests};

tests!(
    a_hold_lasts_until_its_namespace_is_killed,
    a_container_waits_for_the_host,
    a_job_whose_mutex_processes_were_killed_holds_against_other_namespaces,
    the_same_pid_in_another_namespace_is_not_the_owner,
    force_stops_a_job_in_another_namespace,
    a_detached_hold_outlives_its_container,
    as_process_one_mutex_still_reports_the_signal_that_killed_the_job,
    lock_with_no_process_above_it_is_a_usage_error,
    a_container_with_a_boot_id_of_its_own_erases_no_hold,
    as_process_one_a_waiter_still_ends_on_term,
    as_process_one_mutex_passes_term_on_once,
    as_process_one_mutex_reaps_orphans,
    as_process_one_mutex_keeps_the_ttl_and_leaves_no_hold,
);

/// `line` as process 1 of a PID namespace that ends when the returned command is killed.
fn contained(store: &Store, line: &str) -> Command {
    store.words(&format!("unshare --pid --kill-child --mount-proc {line}"))
}

/// garrytan/gbrain#2840
fn a_hold_lasts_until_its_namespace_is_killed() {
    needs_namespaces();
    let store = Store::local();
    let holder = Holder::start(&mut contained(&store, "mutex run db"));
    store.assert_taken("db");
    contained(&store, "mutex run db -- true").run().exits(75);
    let waiter = Waiter::start(&mut contained(&store, "mutex run db --wait forever"));
    holder.mutex.signal(Signal::SIGKILL);
    waiter.granted().release();
    store.assert_free("db");
}

fn a_container_waits_for_the_host() {
    needs_namespaces();
    let store = Store::local();
    let holder = store.hold("db");
    contained(&store, "mutex run db -- true").run().exits(75);
    let waiter = Waiter::start(&mut contained(&store, "mutex run db --wait forever"));
    holder.release();
    waiter.granted().release();
}

fn a_job_whose_mutex_processes_were_killed_holds_against_other_namespaces() {
    needs_namespaces();
    let store = Store::local();
    let mut holder = store.hold("db");
    store.kill_mutex_processes();
    contained(&store, "mutex run db -- true").run().exits(75);
    holder.mutex.close_stdin();
    contained(&store, "mutex run db --wait 30 -- true").run().exits(0);
}

fn the_same_pid_in_another_namespace_is_not_the_owner() {
    needs_namespaces();
    let store = Store::local();
    store.install_script("holds", "mutex lock db; read -r _");
    store.install_script("unlocks", "mutex unlock db; exit $?");
    let mut owner = contained(&store, "sh holds").start();
    owner.read_line();
    contained(&store, "sh unlocks").run().exits(77);
    store.assert_taken("db");
    owner.signal(Signal::SIGKILL);
    store.wait_until_free("db");
}

fn force_stops_a_job_in_another_namespace() {
    needs_namespaces();
    let store = Store::local();
    let holder = Holder::start(&mut contained(&store, "mutex run db"));
    contained(&store, "mutex unlock db --force").run().exits(0);
    holder.mutex.finish().exits(76);
    store.assert_free("db");
}

fn a_detached_hold_outlives_its_container() {
    needs_namespaces();
    let store = Store::local();
    let lock = contained(&store, "mutex lock db --detach --ttl 1h").run();
    let token = lock.exits(0).line();
    store.assert_taken("db");
    contained(&store, "mutex unlock --token").arg(token).run().exits(0);
    store.assert_free("db");
}

fn as_process_one_mutex_still_reports_the_signal_that_killed_the_job() {
    needs_namespaces();
    // Process 1 cannot die of its own signal.
    let store = Store::local();
    contained(&store, "mutex run db -c").arg("kill -TERM $$").run().exits(143);
    store.assert_free("db");
}

fn lock_with_no_process_above_it_is_a_usage_error() {
    needs_namespaces();
    let store = Store::local();
    let outcome = contained(&store, "mutex lock db").run();
    outcome.exits(64).says("run").says("--detach").prints("");
}

fn a_container_with_a_boot_id_of_its_own_erases_no_hold() {
    needs_namespaces();
    let store = Store::local();
    // As LXC and systemd-nspawn do.
    let in_container = |words: &str| {
        let own_id =
            "cat /proc/sys/kernel/random/uuid >boot_id; mount -n --bind boot_id /proc/sys/kernel/random/boot_id";
        store.with_private_mounts(&format!("{own_id}; mutex {words}")).run()
    };
    let token = store.detach("host");
    store.assert_free("resting --min-hold 1h");
    in_container("lock container --detach --ttl 1h").exits(0);
    for name in ["host", "resting", "container"] {
        in_container(&format!("run {name} -- echo ran")).exits(75).prints("");
        store.assert_taken(name);
    }
    in_container(&format!("unlock --token {token}")).exits(0);
    store.assert_free("host");
}

fn as_process_one_a_waiter_still_ends_on_term() {
    needs_namespaces();
    let store = Store::local();
    let _holder = store.hold("db");
    let container = Store::at(&store.address);
    let waiter = Waiter::start(&mut contained(&container, "mutex run db --wait forever"));
    signal(container.process_named("mutex"), Signal::SIGTERM);
    waiter.mutex.finish().exits(143).prints("");
    store.assert_entries("db", 1, 0);
}

fn as_process_one_mutex_passes_term_on_once() {
    needs_namespaces();
    let store = Store::local();
    let mut job = Listener::start(&mut contained(&store, "mutex run db"));
    signal(store.process_named("mutex"), Signal::SIGTERM);
    job.gets_once(Signal::SIGTERM);
    job.finish();
}

fn as_process_one_mutex_reaps_orphans() {
    needs_namespaces();
    let job = "orphan=$(sh -c 'sleep 0.1 >/dev/null & echo $!'); while [ -e /proc/$orphan ]; do sleep 0.05; done";
    let store = Store::local();
    contained(&store, "mutex run db -c").arg(job).run().exits(0);
}

fn as_process_one_mutex_keeps_the_ttl_and_leaves_no_hold() {
    needs_namespaces();
    let store = Store::local();
    contained(&store, "mutex run db --ttl 0.2 -c").arg("sleep 600; :").run().exits(124);
    // The kernel kills what is left in a namespace when its process 1 exits.
    contained(&store, "mutex run db -c").arg("sleep 600 & exit 3").run().exits(3);
    store.assert_free("db");
}
