//! Reading rows and ledgers, all in one request.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use anyhow::Result;

use super::client::Client;
use super::keys::Keys;
use super::messages::{Found, KeyValue, Range};
use super::{format1, holders};
use crate::model::entry::Key;
use crate::model::name::Name;
use crate::model::snapshot::{Coverage, Liveness};
use crate::model::stamp::Stamp;
use crate::store::server::driver::{Basis, Loaded, LoadedLock, Query, Row, Shard};
use crate::sys::clock;

/// A sample covers a sixteenth of all names, so that few samples pay for the deleted keys of a busy one.
const SAMPLED_HASHES: u64 = 1 << 60;
const SAMPLED_KEYS: usize = 24;

/// What a range is read for.
enum Purpose {
    /// A ledger, and the rows of 0.1.0.
    Shards,
    Holders,
    /// Waiters, from the first on.
    Front,
    /// The waiters of this name, from a place towards the front.
    Ahead(Name),
    /// Holders of any name, to find dead ones among.
    Sample,
}

fn plan(keys: &Keys, query: &Query, shards: &BTreeSet<Shard>) -> Vec<(Purpose, Range)> {
    let mut reads: Vec<_> = shards.iter().map(|&shard| (Purpose::Shards, Range::under(&keys.shard(shard)))).collect();
    match query {
        Query::Locks { names, front, before } => {
            for name in names {
                reads.push((Purpose::Holders, keys.holders(name)));
                reads.extend((*front > 0).then(|| (Purpose::Front, keys.queue(name).first(*front))));
                reads.extend(before.map(|(place, ahead)| {
                    (Purpose::Ahead(name.clone()), keys.waiters_from(name, place).first(ahead.saturating_add(1)))
                }));
            }
        }
        Query::Everything { front } => {
            reads.extend([(Purpose::Shards, keys.all_shards()), (Purpose::Holders, keys.all_holders())]);
            reads.extend((*front > 0).then(|| (Purpose::Front, keys.all_queues())));
        }
        Query::Rows(rows) => reads.extend(rows.iter().map(|row| match row.key {
            Key::Holder(slot, token) => (Purpose::Holders, keys.holder(&row.name, slot, token).all()),
            Key::Waiter(place) => (Purpose::Front, Range::key(keys.waiter(&row.name, place))),
        })),
    }
    reads
}

/// Every name is about as likely as any other to be in it.
fn sample(keys: &Keys, random: u64) -> Range {
    let end = u128::from(random) + u128::from(random / 16);
    let clamp = |hash: u128| u64::try_from(hash).unwrap_or(u64::MAX);
    let range = keys.holders_by_hash(clamp(end.saturating_sub(SAMPLED_HASHES.into())), clamp(end));
    Range { keys_only: true, ..range.first(SAMPLED_KEYS) }
}

fn neglected(keys: &Keys, mut sample: Found) -> Vec<Name> {
    // The limit may have cut off some keys of the last holder.
    let holder_of = |pair: &KeyValue| keys.parse_holder(&pair.key).map(|(_, holder, _)| holder);
    if let Some(last) = sample.pairs.last().filter(|_| sample.more).map(holder_of) {
        sample.pairs.retain(|pair| holder_of(pair) != last);
    }
    let dead = holders::group(keys, sample.pairs).into_iter().filter(holders::Holder::is_neglected);
    dead.map(|holder| holder.name).collect::<BTreeSet<_>>().into_iter().collect()
}

/// With a random number in `sample_at`, it also looks for names that nobody clears.
pub async fn load(
    client: &Client,
    keys: &Keys,
    query: &Query,
    lease: Duration,
    sample_at: Option<u64>,
) -> Result<Loaded> {
    let names: Option<BTreeSet<_>> = match query {
        Query::Locks { names, .. } => Some(names.iter().collect()),
        Query::Rows(rows) => Some(rows.iter().map(|row| &row.name).collect()),
        Query::Everything { .. } => None,
    };
    let shards = names.iter().flatten().map(|name| Shard::of(name)).collect();
    let mut reads = plan(keys, query, &shards);
    reads.extend(sample_at.map(|random| (Purpose::Sample, sample(keys, random))));
    let (purposes, ranges): (Vec<_>, Vec<_>) = reads.into_iter().unzip();
    let (header, found) = client.read(&ranges).await?;

    let (mut shard_pairs, mut holder_pairs, mut waiter_pairs) = (Vec::new(), Vec::new(), Vec::<KeyValue>::new());
    let (mut partial, mut neglected_names) = (Vec::new(), Vec::new());
    for (purpose, found) in purposes.into_iter().zip(found) {
        match purpose {
            Purpose::Shards => shard_pairs.extend(found.pairs),
            Purpose::Holders => holder_pairs.extend(found.pairs),
            Purpose::Front => waiter_pairs.extend(found.pairs),
            Purpose::Ahead(name) => {
                // The front of this queue was read just before. There is no gap if the two share a waiter.
                let is_known = |furthest: &KeyValue| {
                    let mut front = waiter_pairs.iter().rev().take_while(|pair| keys.queue(&name).contains(&pair.key));
                    front.any(|pair| pair.value == furthest.value)
                };
                if found.more && !found.pairs.last().is_some_and(is_known) {
                    partial.push(name);
                }
                waiter_pairs.extend(found.pairs);
            }
            Purpose::Sample => neglected_names = neglected(keys, found),
        }
    }

    let mut rows = holders::rows(client, holders::group(keys, holder_pairs), header.revision, lease).await?;
    rows.extend(waiter_pairs.into_iter().filter_map(|pair| {
        let row = Row { bytes: pair.value, liveness: Liveness::Attended, is_retained: false, recheck_in: None };
        Some((keys.parse_waiter(&pair.key)?, row))
    }));
    let is_wanted = |name: &Name| names.as_ref().is_none_or(|names| names.contains(name));
    rows.extend(format1::rows(keys, &shard_pairs).into_iter().filter(|(name, _)| is_wanted(name)));
    let mut locks = BTreeMap::new();
    for (name, row) in rows {
        let coverage = if partial.contains(&name) { Coverage::Partial } else { Coverage::Complete };
        locks.entry(name).or_insert(LoadedLock { rows: Vec::new(), coverage }).rows.push(row);
    }
    let ledgers = shards.into_iter().filter_map(|shard| {
        let key = keys.ledger(shard);
        shard_pairs.iter().find(|pair| pair.key == key.as_bytes()).map(|pair| (shard, pair.value.clone()))
    });
    Ok(Loaded {
        locks,
        ledgers: ledgers.collect(),
        // A restore from a backup changes the cluster's id only if it is given a new cluster token.
        basis: Basis { era: header.cluster_id, version: header.revision, versions: BTreeMap::new() },
        // etcd tells no time. Whatever must be timed safely is a lease.
        now: Stamp::at(clock::wall_clock()),
        next_ticket: header.revision.cast_unsigned() + 1,
        settling: None,
        neglected: neglected_names,
    })
}
