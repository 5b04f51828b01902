//! Restarts, crashes, standbys, promotions and restores.

use std::time::{Duration, Instant};

use super::super::site::SHORT_LEASE;
use super::{start, store_on};
use crate::harness::clock::zone_at_noon;
use crate::harness::{Launch, Server, Signal, Store, eventually, tests, unused_address};

tests!(
    a_restart_keeps_jobs_holds_revisions_and_history,
    a_crash_loses_no_grant_and_no_success,
    a_job_carries_on_when_its_backend_is_ended,
    a_standby_is_refused_and_skipped,
    a_job_whose_hold_reached_the_standby_carries_on_after_its_promotion,
    a_promoted_standby_grants_nothing_until_forgotten_holders_have_stopped,
    restored_tables_grant_nothing_for_a_lease,
    a_lease_that_the_clock_ends_early_gives_no_second_holder,
);

/// It takes both addresses.
fn store_on_pair(first: &Server, second: &Server, lease: u64) -> Store {
    Store::at(format!("postgres://{},{}/postgres?lease={lease}s", first.address, second.address))
}

fn wait_until_replayed(primary: &Server, standby: &Server) {
    // A commit that waits for the disk takes all earlier ones along.
    primary.psql("CREATE TEMPORARY TABLE flush (); CHECKPOINT");
    let position = primary.psql("SELECT pg_current_wal_flush_lsn()");
    let has_replayed = format!("SELECT pg_last_wal_replay_lsn() >= '{position}'");
    eventually("the standby has caught up", || standby.psql(&has_replayed) == "t");
}

fn a_restart_keeps_jobs_holds_revisions_and_history() {
    let mut site = start("");
    let store = store_on(&site.server);
    store.assert_free("past");
    let revision = store.mutex("revision past").run().exits(0).line();
    let token = store.detach("detached");
    let holder = store.hold("a");
    let waiter = store.queue("a");
    site.server.end_with(Signal::SIGINT);
    site.server.start();

    store.assert_entries("a", 1, 1);
    store.mutex("history past").run().exits(0).shows("succeeded");
    store.assert_free(&format!("past --if-revision {revision}"));
    store.mutex("unlock --token").arg(token).run().exits(0);
    holder.release();
    waiter.granted().release();
}

fn a_crash_loses_no_grant_and_no_success() {
    // Left to itself, this server would keep its commits in memory for ten seconds.
    let mut site = start("-c fsync=on -c synchronous_commit=off -c wal_writer_delay=10s");
    let store = store_on(&site.server);
    let mut crash = || {
        site.server.kill();
        site.server.start();
    };
    let holder = store.hold("a");
    crash();
    store.assert_taken("a");
    store.detach("detached");
    crash();
    store.assert_taken("detached");
    store.mutex("run daily --once-per 1d -- echo ran").env("TZ", zone_at_noon()).run().exits(0).prints("ran\n");
    crash();
    store
        .mutex("run daily --once-per 1d --wait forever -- echo ran")
        .env("TZ", zone_at_noon())
        .run()
        .exits(0)
        .prints("");
    holder.release();
}

fn a_job_carries_on_when_its_backend_is_ended() {
    let site = start("");
    let store = site.store();
    let holder = store.hold("a");
    let waiter = store.queue("a");
    let end = "SELECT count(pg_terminate_backend(pid)) FROM pg_stat_activity WHERE application_name LIKE 'mutex %'";
    assert_ne!(site.server.psql(end), "0");
    store.assert_taken(&format!("a --wait {}", 2 * SHORT_LEASE));
    holder.release();
    waiter.granted().release();
}

fn a_standby_is_refused_and_skipped() {
    let site = start("");
    let standby = site.server.standby(unused_address()).started();
    let assert_refused = || store_on(&standby).mutex("run a -- echo ran").run().exits(69).prints("").says("standby");
    assert_refused();
    let primary = store_on(&site.server);
    let _holder = primary.hold("a");
    wait_until_replayed(&site.server, &standby);
    assert_refused();
    let hosts = format!("{},{},{}", unused_address(), standby.address, site.server.address);
    Store::at(format!("postgres://{hosts}/postgres")).assert_taken("a");
}

fn a_job_whose_hold_reached_the_standby_carries_on_after_its_promotion() {
    let mut site = start("");
    let standby = site.server.standby(unused_address()).started();
    let store = store_on_pair(&site.server, &standby, 10);
    let holder = store.hold("a");
    let waiter = store.queue("a");
    // A clean shutdown sends the standby all that it lacks.
    site.server.end_with(Signal::SIGINT);
    standby.psql("SELECT pg_promote()");
    store.assert_taken("a --wait 12");
    let revision = holder.revision;
    holder.release();
    let next = waiter.granted();
    assert!(next.revision > revision);
    next.release();
}

fn a_promoted_standby_grants_nothing_until_forgotten_holders_have_stopped() {
    // The standby may even lack the tables.
    for earlier_call in ["status", "--version"] {
        let mut site = start("");
        let store = site.store();
        store.mutex(earlier_call).run().exits(0);
        let mut standby = site.server.standby(unused_address());
        let holder = store.hold_stubbornly("a --grace 1h");
        site.server.kill();
        standby.start();
        standby.psql("SELECT pg_promote()");
        let promoted = Instant::now();
        store_on_pair(&site.server, &standby, SHORT_LEASE).succeed(&store, "a").runs_alone();
        assert!(promoted.elapsed() >= Duration::from_secs(SHORT_LEASE));
        holder.finish().exits(76);
    }
}

fn restored_tables_grant_nothing_for_a_lease() {
    let site = start("");
    let store = site.store();
    store.assert_free("a");
    let copy = |table| {
        format!(
            "CREATE TABLE backup.{table} (LIKE mutex.{table} INCLUDING ALL); INSERT INTO backup.{table} TABLE mutex.{table};"
        )
    };
    site.server.psql(&format!("CREATE SCHEMA backup; {}", ["entries", "shards", "logs"].map(copy).concat()));
    let holder = store.hold_stubbornly("a --grace 1h");
    site.server.psql("DROP SCHEMA mutex CASCADE; ALTER SCHEMA backup RENAME TO mutex");
    store.succeed(&store, "a").runs_alone();
    holder.finish().exits(76);
}

fn a_lease_that_the_clock_ends_early_gives_no_second_holder() {
    let site = start("");
    let store = store_on(&site.server);
    let holder = store.hold_stubbornly("a --grace 1h");
    // To the store, this is the same as a clock that has stepped an hour forward.
    site.server.psql("UPDATE mutex.entries SET lease_ends = lease_ends - 3600e6");
    store.succeed(&store, "a --wait forever").runs_alone();
    holder.finish().exits(76);
}
