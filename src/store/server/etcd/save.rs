//! Writing a commit as one conditional transaction.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use anyhow::Result;
use futures_util::future::{join_all, try_join_all};

use super::client::Client;
use super::grpc::{OVER_QUOTA, says};
use super::keys::{HolderKeys, Keys, Part};
use super::messages::{Compare, Operation, Range, Under};
use super::{format1, logs};
use crate::model::commit::Condition;
use crate::model::entry::Key;
use crate::model::name::Name;
use crate::model::token::Token;
use crate::store::format1::VERSION as FORMAT_1;
use crate::store::server::driver::{Changes, LeaseChange, RowWrite, Saved, Shard, Timer, Version};

/// Follows from the token, so that a repeated grant makes no second lease, and every process of the call knows it.
pub fn lease_id(token: Token) -> i64 {
    (token.bits() >> 1).cast_signed() | 1
}

/// The caller's lease must have been granted, if the changes begin it.
///
/// A lease that ends with the commit is not revoked. The commit takes all its keys away, and it
/// expires by itself, which keeps a write to disk out of the next holder's way.
pub async fn save(client: &Client, keys: &Keys, caller: Token, changes: &Changes) -> Result<Saved> {
    let timers = grant_timers(client, changes).await?;
    let version = changes.basis.as_ref().map_or(0, |basis| basis.version);
    let (conditions, operations) = (Vec::new(), Vec::new());
    let mut plan = Plan { keys, caller, lease: changes.lease, version, timers: &timers, conditions, operations };
    plan.require(changes);
    changes.writes.iter().for_each(|write| plan.write(write));
    let Plan { conditions, mut operations, .. } = plan;
    let holders = changes.writes.iter().filter(|write| matches!(write.after, Some((Key::Holder(..), ..))));
    let written: BTreeSet<_> =
        holders.map(|write| (keys.holders_written(Shard::of(&write.name)), Vec::new())).collect();
    let ledgers = changes.ledgers.iter().map(|(&shard, bytes)| (keys.ledger(shard), bytes.clone()));
    operations.extend(ledgers.chain(written).map(|(key, bytes)| Operation::put(key, bytes, Under::NoLease)));

    let mut with_appends = operations.clone();
    for (log, item) in &changes.appends {
        with_appends.extend(logs::append(keys, *log, item.clone())?);
    }
    let only_deletes = !operations.is_empty() && operations.iter().all(Operation::is_delete);
    let previous = match client.commit(conditions.clone(), with_appends).await {
        // A full server may still let a holder go, without its history.
        Err(error) if says(&error, OVER_QUOTA) && only_deletes => client.commit(conditions, operations).await?,
        previous => previous?,
    };

    let is_timer = |key: &[u8]| keys.parse_holder(key).is_some_and(|(.., part)| part == Part::Retained);
    let spare: BTreeSet<_> = match &previous {
        Some(pairs) => {
            pairs.iter().filter(|pair| pair.lease != 0 && is_timer(&pair.key)).map(|pair| pair.lease).collect()
        }
        None => timers.into_values().collect(),
    };
    // A timer may be for days. One that is missed here has no key, and ends by itself.
    join_all(spare.into_iter().map(|id| client.revoke_if_unused(id))).await;

    let Some(previous) = previous else { return Ok(Saved::Conflict) };
    let appended = changes.appends.iter().map(|(log, _)| *log);
    Ok(Saved::Yes { overgrown: appended.filter(|&log| logs::is_overgrown(keys, log, &previous)).collect() })
}

/// A lease for each length of time that a row is to be retained for.
async fn grant_timers(client: &Client, changes: &Changes) -> Result<BTreeMap<Duration, i64>> {
    let lengths = changes.writes.iter().filter_map(|write| match write.after {
        Some((.., Timer::For(length))) if !length.is_zero() => Some(length),
        _ => None,
    });
    let lengths: BTreeSet<_> = lengths.collect();
    let ids = try_join_all(lengths.iter().map(|&length| client.grant(0, length))).await?;
    Ok(lengths.into_iter().zip(ids).collect())
}

/// A transaction in the making.
struct Plan<'a> {
    keys: &'a Keys,
    caller: Token,
    lease: LeaseChange,
    /// Of the basis.
    version: Version,
    timers: &'a BTreeMap<Duration, i64>,
    conditions: Vec<Compare>,
    operations: Vec<Operation>,
}

impl Plan<'_> {
    fn require(&mut self, changes: &Changes) {
        let keys = self.keys;
        let rows = changes.conditions.iter().map(|(name, condition)| match *condition {
            Condition::NoNewHolder => Range::key(keys.holders_written(Shard::of(name))),
            Condition::NoNewHolderInSlot(slot) => keys.holders_in_slot(name, slot),
            Condition::NoNewWaiterAheadOf(place) => keys.waiters_ahead(name, place),
        });
        // A shard's folder has its ledger, and the rows of 0.1.0.
        let shards: BTreeSet<_> =
            changes.ledgers_read.iter().map(Shard::of).chain(changes.ledgers.keys().copied()).collect();
        let ranges = rows.chain(shards.into_iter().map(|shard| Range::under(&keys.shard(shard))));
        self.conditions.extend(ranges.map(|range| Compare::not_written_after(range, self.version)));
    }

    fn write(&mut self, RowWrite { name, before, after }: &RowWrite) {
        let mut rewritten = None;
        match before {
            Some((key, bytes)) if bytes.first() == Some(&FORMAT_1) => {
                let (conditions, operations) = format1::remove(self.keys, name, key.token(), self.version);
                self.conditions.extend(conditions);
                self.operations.extend(operations);
            }
            Some((key, bytes)) => {
                self.conditions.push(Compare::has_value(self.row_key(name, *key), bytes.clone()));
                rewritten = after.as_ref().filter(|(new_key, ..)| new_key == key);
                if rewritten.is_none() {
                    self.remove(name, *key);
                }
            }
            None => {}
        }
        match (rewritten, after) {
            (Some((key, bytes, timer)), _) => self.rewrite(name, *key, bytes, *timer),
            (None, Some((key, bytes, timer))) => self.add(name, *key, bytes, *timer),
            (None, None) => {}
        }
    }

    fn row_key(&self, name: &Name, key: Key) -> String {
        match key {
            Key::Holder(slot, token) => self.keys.holder(name, slot, token).key(Part::Row),
            Key::Waiter(place) => self.keys.waiter(name, place),
        }
    }

    /// What the commit does to the lease of this token.
    fn lease_of(&self, token: Token) -> LeaseChange {
        if token == self.caller { self.lease } else { LeaseChange::None }
    }

    fn put(&mut self, key: String, value: &[u8], under: Under) {
        self.operations.push(Operation::put(key, value.to_vec(), under));
    }

    fn delete(&mut self, key: String) {
        self.operations.push(Operation::delete(Range::key(key)));
    }

    fn add(&mut self, name: &Name, key: Key, bytes: &[u8], timer: Timer) {
        self.conditions.push(Compare::absent(self.row_key(name, key)));
        let lease = Under::Lease(lease_id(key.token()));
        match key {
            Key::Waiter(place) => {
                self.put(self.keys.waiter(name, place), bytes, lease);
                self.put(self.keys.reversed_waiter(name, place), bytes, lease);
            }
            Key::Holder(slot, token) => {
                let holder = self.keys.holder(name, slot, token);
                self.put(holder.key(Part::Row), bytes, Under::NoLease);
                match self.lease_of(token) {
                    LeaseChange::Begin | LeaseChange::Require => self.put(holder.key(Part::Alive), &[], lease),
                    LeaseChange::End | LeaseChange::None => self.put(holder.key(Part::Ended), &[], Under::NoLease),
                }
                if timer != Timer::None {
                    self.set_timer(&holder, timer);
                }
            }
        }
    }

    fn rewrite(&mut self, name: &Name, key: Key, bytes: &[u8], timer: Timer) {
        match key {
            Key::Waiter(place) => {
                self.put(self.keys.waiter(name, place), bytes, Under::SameLease);
                self.put(self.keys.reversed_waiter(name, place), bytes, Under::SameLease);
            }
            Key::Holder(slot, token) => {
                let holder = self.keys.holder(name, slot, token);
                self.put(holder.key(Part::Row), bytes, Under::NoLease);
                match self.lease_of(token) {
                    LeaseChange::None => {}
                    LeaseChange::Begin | LeaseChange::Require => {
                        self.conditions.push(Compare::not_empty(Range::key(holder.key(Part::Alive))));
                    }
                    LeaseChange::End => {
                        self.delete(holder.key(Part::Alive));
                        self.delete(holder.key(Part::Stopping));
                        self.put(holder.key(Part::Ended), &[], Under::NoLease);
                    }
                }
                self.set_timer(&holder, timer);
            }
        }
    }

    fn remove(&mut self, name: &Name, key: Key) {
        match key {
            Key::Waiter(place) => {
                self.delete(self.keys.waiter(name, place));
                self.delete(self.keys.reversed_waiter(name, place));
            }
            Key::Holder(slot, token) => {
                self.operations.push(Operation::delete(self.keys.holder(name, slot, token).all()).returning_previous());
            }
        }
    }

    fn set_timer(&mut self, holder: &HolderKeys, timer: Timer) {
        let key = holder.key(Part::Retained);
        let operation = match timer {
            Timer::Unchanged => return,
            Timer::None | Timer::For(Duration::ZERO) => Operation::delete(Range::key(key)),
            Timer::For(length) => Operation::put(key, Vec::new(), Under::Lease(self.timers[&length])),
            Timer::Forever => Operation::put(key, Vec::new(), Under::NoLease),
        };
        self.operations.push(operation.returning_previous());
    }
}
