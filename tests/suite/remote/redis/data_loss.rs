//! A Redis that is new, or has lost some or all of its data.

use std::time::{Duration, Instant};

use super::redis;
use crate::harness::clock::zone_at_noon;
use crate::harness::{Launch, tests};
use crate::remote::site::SHORT_LEASE;

tests!(
    a_new_server_is_waited_out_even_without_a_wait,
    flushed_scripts_and_dropped_clients_disturb_nothing,
    flushed_data_stops_the_job_and_revisions_still_grow,
    a_snapshot_from_before_the_grant_stops_the_job,
    flushed_data_lets_no_jobs_overlap,
    an_append_only_file_keeps_holds_and_periods_through_a_crash,
);

fn a_new_server_is_waited_out_even_without_a_wait() {
    let start = Instant::now();
    let site = redis("");
    site.store().assert_free("a --wait 0");
    assert!(start.elapsed() >= Duration::from_secs(SHORT_LEASE));
}

fn flushed_scripts_and_dropped_clients_disturb_nothing() {
    let site = redis("");
    let store = site.store();
    let holder = store.hold("a");
    let waiter = store.queue("a");
    site.server.redis_cli("script flush");
    site.server.redis_cli("client kill type normal");
    store.assert_taken(&format!("a --wait {}", SHORT_LEASE + 1));
    site.server.redis_cli("script flush");
    holder.release();
    waiter.granted().release();
    store.assert_free("a");
}

fn flushed_data_stops_the_job_and_revisions_still_grow() {
    let site = redis("");
    let store = site.store();
    let holder = store.hold("a");
    let waiter = store.queue("a");
    site.server.redis_cli("flushall");
    holder.mutex.finish().exits(76);
    assert!(waiter.granted().revision > holder.revision);
}

fn a_snapshot_from_before_the_grant_stops_the_job() {
    let mut site = redis("");
    let store = site.store();
    let first = store.hold("a");
    let waiter = store.queue("a");
    site.server.redis_cli("save");
    first.release();
    let holder = waiter.granted();
    site.server.kill();
    site.server.start();
    holder.mutex.finish().exits(76);
}

fn flushed_data_lets_no_jobs_overlap() {
    let site = redis("");
    let store = site.store();
    let holder = store.hold_stubbornly("a --grace 1h");
    site.server.redis_cli("flushall");
    store.succeed(&store, "a").runs_alone();
    holder.finish().exits(76);
}

fn an_append_only_file_keeps_holds_and_periods_through_a_crash() {
    let mut site = redis("--appendonly yes --appendfsync always");
    let store = site.store();
    store.mutex("run daily --once-per 1d -- echo ran").env("TZ", zone_at_noon()).run().exits(0).prints("ran\n");
    let token = store.detach("a");
    site.server.kill();
    site.server.start();
    store.mutex("run daily --once-per 1d -- echo ran").env("TZ", zone_at_noon()).run().exits(0).prints("");
    store.assert_taken("a");
    store.mutex("unlock --token").arg(token).run().exits(0);
}
