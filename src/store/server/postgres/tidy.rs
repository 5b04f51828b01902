//! Recording what a load has come upon: a new era, and leases that have run out.

use std::time::Duration;

use super::keys::IS_WAITER;
use super::micros;
use super::statement::{NOW, Parameters, Statement, TIMELINE, is_of_this_era};
use crate::store::server::driver::Shard;

/// Makes the shards' rows, or brings them into this era, which then grants nothing for one lease.
/// A new store is spared that wait only on a server that has never been promoted: on another,
/// the tables themselves may be what was lost.
pub fn begin_era(schema: &str, lease: Duration) -> Statement {
    let mut parameters = Parameters::default();
    let (table, lease) = (parameters.bind(format!("{schema}.shards")), parameters.bind(micros(lease)));
    let (last, is_of_this_era) = (Shard::COUNT - 1, is_of_this_era());
    parameters.of(format!(
        "WITH server AS (SELECT {TIMELINE} AS timeline, {NOW} AS now)
         INSERT INTO {schema}.shards
         SELECT shard, timeline, {table}::regclass, CASE timeline WHEN '00000001' THEN 0 ELSE now + {lease} END, now, now
         FROM server, generate_series(0, {last}) AS shard
         ON CONFLICT (shard) DO UPDATE SET
             timeline = excluded.timeline, table_oid = excluded.table_oid, settled_at = excluded.version + {lease},
             version = greatest(shards.version + 1, excluded.version),
             ledger_version = greatest(shards.version + 1, excluded.version)
         WHERE NOT ({is_of_this_era})"
    ))
}

/// Drops the waiters whose leases have run out, and marks the holders as vanished for half a lease.
/// A step of the server's clock ends leases early, and that is time enough for a holder to learn
/// of it at its next renewal, and to stop its work.
pub fn end_leases(schema: &str, lease: Duration) -> Statement {
    let mut parameters = Parameters::default();
    let vanishing = parameters.bind(micros(lease / 2));
    parameters.of(format!(
        "WITH lapsed AS (
             SELECT id, {IS_WAITER} AS is_waiter FROM {schema}.entries
             WHERE lease_ends <= (SELECT {NOW}) AND (lease_ends > 0 OR {IS_WAITER}) FOR UPDATE SKIP LOCKED),
         dropped AS (DELETE FROM {schema}.entries WHERE id IN (SELECT id FROM lapsed WHERE is_waiter)),
         vanished AS (
             UPDATE {schema}.entries SET lease_ends = 0, vanished_until = {NOW} + {vanishing}
             WHERE id IN (SELECT id FROM lapsed WHERE NOT is_waiter))
         SELECT set_config('synchronous_commit', 'off', true)"
    ))
}
