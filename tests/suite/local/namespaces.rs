//! Containers that share a store, and nothing else: a pid there means nothing here.

use std::process::Command;

use crate::harness::{Holder, Launch, Signal, Store, Waiter, needs_namespaces, signal, tests};

tests!(
    a_hold_lasts_until_its_namespace_is_killed,
    a_container_waits_for_the_host,
    a_job_whose_mutex_was_killed_holds_against_other_namespaces,
    the_same_pid_in_another_namespace_is_not_the_owner,
    force_stops_a_job_in_another_namespace,
    a_detached_hold_outlives_its_container,
    as_process_one_mutex_still_reports_the_signal_that_killed_the_job,
    lock_with_no_process_above_it_is_a_usage_error,
    a_reboot_ends_a_detached_hold,
    as_process_one_a_waiter_still_ends_on_term,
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

fn a_job_whose_mutex_was_killed_holds_against_other_namespaces() {
    needs_namespaces();
    let store = Store::local();
    let mut holder = store.hold("db");
    holder.mutex.signal(Signal::SIGKILL);
    holder.mutex.wait();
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

fn a_reboot_ends_a_detached_hold() {
    needs_namespaces();
    let store = Store::local();
    store.mutex("lock db --detach --ttl 1h").run().exits(0);
    let script = "
        cat /proc/sys/kernel/random/uuid >boot_id
        mount -n --bind boot_id /proc/sys/kernel/random/boot_id
        mutex run db -- echo ran";
    store.with_private_mounts(script).run().exits(0).prints("ran\n");
}

fn as_process_one_a_waiter_still_ends_on_term() {
    needs_namespaces();
    let store = Store::local();
    let _holder = store.hold("db");
    let container = Store::at(&store.address);
    let waiter = Waiter::start(&mut contained(&container, "mutex run db --wait forever"));
    let inside = container.processes().into_iter().find(|&pid| pid != waiter.mutex.pid());
    signal(inside.unwrap(), Signal::SIGTERM);
    waiter.mutex.finish().exits(143).prints("");
    store.assert_entries("db", 1, 0);
}
