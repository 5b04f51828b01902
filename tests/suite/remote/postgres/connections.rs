//! Crowds on a server with few connections, and PgBouncer.

use super::super::site::SHORT_LEASE;
use super::{start, store_on};
use crate::harness::{Launch, Server, Signal, Store, eventually, tests, unused_address};

tests!(
    a_queue_of_150_goes_in_order_and_leaves_half_of_the_connections,
    holders_of_many_names_leave_half_of_the_connections,
    a_waiter_outlasts_a_server_with_no_connection_to_spare,
    no_transaction_is_open_during_a_job,
    connections_are_closed_in_good_order,
    everything_works_behind_pgbouncer,
    a_job_behind_pgbouncer_carries_on_through_a_restart,
    a_queue_longer_than_pgbouncers_limits_goes_in_order,
);

/// Counts without the `psql` that asks.
fn clients(server: &Server) -> usize {
    server.psql("SELECT count(*) - 1 FROM pg_stat_activity WHERE backend_type = 'client backend'").parse().unwrap()
}

/// Queues that many, calls `while_queued`, and lets them through.
fn assert_queue_goes_in_order(store: &Store, length: usize, while_queued: impl FnOnce()) {
    let holder = store.hold("a");
    let join = |number| {
        let mut waiter = store.mutex("run a -v --wait forever -c").arg(format!("echo {number} >>order")).start();
        waiter.wait_until_says(" queued");
        waiter
    };
    let waiters: Vec<_> = (0..length).map(join).collect();
    while_queued();
    holder.release();
    waiters.into_iter().for_each(|waiter| _ = waiter.finish().exits(0));
    let order: Vec<usize> = store.read("order").lines().map(|line| line.parse().unwrap()).collect();
    assert_eq!(order, Vec::from_iter(0..length));
}

fn a_queue_of_150_goes_in_order_and_leaves_half_of_the_connections() {
    let site = start("-c max_connections=100");
    let store = store_on(&site.server);
    assert_queue_goes_in_order(&store, 150, || {
        // The median, since those who poll are connected for a moment, and longer on a busy machine.
        let mut counts = [(); 21].map(|()| clients(&site.server));
        counts.sort_unstable();
        assert!(counts[10] <= 50, "{counts:?}");
        store.assert_entries("a", 1, 150);
    });
}

fn holders_of_many_names_leave_half_of_the_connections() {
    let site = start("-c max_connections=20");
    let store = store_on(&site.server);
    let mut holders: Vec<_> = (0..30).map(|number| store.hold(&format!("name{number}"))).collect();
    eventually("half of the connections are free", || clients(&site.server) <= 10);
    // The last ones have no connection of their own.
    let (forced, followed) = (holders.pop().unwrap(), holders.pop().unwrap());
    store.mutex("unlock --force name29").run().exits(0);
    forced.mutex.finish().exits(76);
    let waiter = store.queue("name28");
    followed.release();
    waiter.granted().release();
    holders.into_iter().for_each(|holder| holder.release());
}

fn a_waiter_outlasts_a_server_with_no_connection_to_spare() {
    let site = start("-c max_connections=1 -c superuser_reserved_connections=0 -c max_wal_senders=0");
    let mut other_user = site.server.psql_command().start();
    other_user.send_line("SELECT 1;");
    other_user.read_line();
    let store = store_on(&site.server);
    let patient = store.mutex("run a --wait forever -- echo ran").start();
    store.mutex("run b -- echo ran").run().exits(69).says("too many clients");
    other_user.close_stdin();
    patient.finish().exits(0).prints("ran\n");
}

fn no_transaction_is_open_during_a_job() {
    let site = start("");
    let store = site.store();
    let _entries = (store.hold("a"), store.queue("a"));
    let states = "SELECT state FROM pg_stat_activity WHERE application_name LIKE 'mutex %'";
    eventually("both are connected and idle", || site.server.psql(states) == "idle\nidle");
}

fn connections_are_closed_in_good_order() {
    let site = start("");
    let store = store_on(&site.server);
    let script = "set -e; mutex run a -- true; mutex lock a; mutex status; mutex unlock a; mutex history";
    store.sh(script).run().exits(0);
    eventually("all have left", || store.processes().is_empty() && clients(&site.server) == 0);
    assert_eq!(site.server.psql("SELECT sum(sessions_abandoned) FROM pg_stat_database"), "0");
}

fn everything_works_behind_pgbouncer() {
    let site = start("");
    let direct = site.store();
    for mode in ["transaction", "session"] {
        let pooler = site.server.pgbouncer(unused_address(), mode).started();
        let pooled = Store::at(format!("{}?lease={SHORT_LEASE}s&prefix={mode}", store_on(&pooler).address));
        let direct = Store::at(format!("{}&prefix={mode}", direct.address));
        let first = pooled.hold("a");
        let (second, third, cancelled) = (direct.queue("a"), pooled.queue("a"), pooled.queue("a"));
        pooled.assert_taken(&format!("a --wait {}", SHORT_LEASE + 1));
        pooled.mutex("cancel a --token").arg(pooled.waiters("a")[2]["token"].as_str().unwrap()).run().exits(0);
        cancelled.mutex.finish().exits(75);
        first.release();
        second.granted().release();
        let third = third.granted();
        direct.mutex("unlock --force a").run().exits(0);
        third.mutex.finish().exits(76);
        pooled.sh("mutex lock a && mutex renew --ttl 1h && mutex unlock && mutex status --check").run().exits(0);
        pooled.mutex("history a").run().exits(0).shows("forced");
        // Nothing may stay behind in the sessions that the pooler lends to others.
        assert_eq!(site.server.psql("SELECT count(*) FROM pg_locks WHERE locktype = 'advisory'"), "0");
    }
}

fn a_job_behind_pgbouncer_carries_on_through_a_restart() {
    let mut site = start("");
    let mut pooler = site.server.pgbouncer(unused_address(), "transaction").started();
    let store = Store::at(format!("{}?lease=14s", store_on(&pooler).address));
    let (holder, waiter) = (store.hold("a"), store.queue("a"));
    site.server.end_with(Signal::SIGINT);
    // The first in line looks often, so PgBouncer has a login fail.
    pooler.wait_until_logged("connect failed");
    site.server.start();
    store.assert_taken("a --wait 14");
    holder.release();
    waiter.granted().release();
}

fn a_queue_longer_than_pgbouncers_limits_goes_in_order() {
    let site = start("");
    // By default it takes 100 clients, and makes 20 connections.
    let pooler = site.server.pgbouncer(unused_address(), "transaction").started();
    assert_queue_goes_in_order(&store_on(&pooler), 150, || {});
}
