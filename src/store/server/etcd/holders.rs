//! What a holder's keys say of it, and the wait for one that has vanished.
//!
//! A lease can end early: somebody revokes it, or a stalled leader takes it for expired. That
//! looks just like the death of its host. So whoever first sees a holder without its lease starts
//! a timer of one more lease, and the row counts until that ends. A renewal succeeds only if it
//! finds [`Part::Alive`], so by then the holder has stopped its work, even if it is cut off.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::time::Duration;

use anyhow::Result;
use futures_util::future::try_join_all;

use super::client::{BATCH, Client};
use super::grpc::says;
use super::keys::{HolderKeys, Keys, Part};
use super::messages::{Compare, KeyValue, Operation, Range, Txn, Under};
use crate::model::name::Name;
use crate::model::snapshot::Liveness;
use crate::store::server::driver::{Row, Version};

pub struct Holder {
    pub name: Name,
    keys: HolderKeys,
    bytes: Vec<u8>,
    lease: LeaseState,
    is_retained: bool,
}

#[derive(Clone, Copy, PartialEq)]
enum LeaseState {
    Alive,
    /// It has vanished, and nobody has started the timer yet.
    Missing,
    /// It has vanished, and the lease with this id is the timer.
    Stopping(i64),
    Ended,
}

impl Holder {
    pub fn is_alive(&self) -> bool {
        self.lease == LeaseState::Alive
    }

    /// Whether it stays as it is until some caller loads its name.
    pub fn is_neglected(&self) -> bool {
        self.lease == LeaseState::Missing || (self.lease == LeaseState::Ended && !self.is_retained)
    }
}

/// Joins the keys of each holder.
pub fn group(keys: &Keys, pairs: Vec<KeyValue>) -> Vec<Holder> {
    let mut grouped = BTreeMap::<_, Vec<_>>::new();
    for pair in pairs {
        if let Some((name, holder, part)) = keys.parse_holder(&pair.key) {
            grouped.entry((name, holder)).or_default().push((part, pair));
        }
    }
    let holders = grouped.into_iter().filter_map(|((name, keys), parts)| {
        let find = |wanted| parts.iter().find(|(part, _)| *part == wanted).map(|(_, pair)| pair);
        let lease = match (find(Part::Alive), find(Part::Stopping), find(Part::Ended)) {
            (Some(_), ..) => LeaseState::Alive,
            (None, Some(timer), _) => LeaseState::Stopping(timer.lease),
            (None, None, Some(_)) => LeaseState::Ended,
            (None, None, None) => LeaseState::Missing,
        };
        let (bytes, is_retained) = (find(Part::Row)?.value.clone(), find(Part::Retained).is_some());
        Some(Holder { name, keys, bytes, lease, is_retained })
    });
    holders.collect()
}

/// The rows of holders that were read at this version. It starts the timers that are missing.
pub async fn rows(
    client: &Client,
    holders: Vec<Holder>,
    version: Version,
    lease: Duration,
) -> Result<Vec<(Name, Row)>> {
    match start_timers(client, &holders, version, lease).await {
        // A user who may only read leaves that to the next caller.
        Err(error) if says(&error, "permission denied") => {}
        started => started?,
    }
    let mut times_left = BTreeMap::new();
    let mut rows = Vec::new();
    for holder in holders {
        let liveness = match holder.lease {
            LeaseState::Alive => Liveness::Attended,
            LeaseState::Missing => Liveness::Vanished(lease),
            LeaseState::Stopping(timer) => Liveness::Vanished(match times_left.entry(timer) {
                Entry::Occupied(known) => *known.get(),
                Entry::Vacant(unknown) => *unknown.insert(client.time_left(timer).await?),
            }),
            LeaseState::Ended => Liveness::Gone,
        };
        let recheck_in = if let Liveness::Vanished(left) = liveness { Some(left) } else { None };
        rows.push((holder.name, Row { bytes: holder.bytes, liveness, is_retained: holder.is_retained, recheck_in }));
    }
    Ok(rows)
}

async fn start_timers(client: &Client, holders: &[Holder], version: Version, lease: Duration) -> Result<()> {
    let missing: Vec<_> = holders.iter().filter(|holder| holder.lease == LeaseState::Missing).collect();
    if missing.is_empty() {
        return Ok(());
    }
    let timer = client.grant(0, lease).await?;
    let start = |Holder { keys, .. }: &&Holder| {
        // Several callers may see it at once, and only the first must start its timer.
        let conditions =
            vec![Compare::not_empty(Range::key(keys.key(Part::Row))), Compare::not_written_after(keys.all(), version)];
        let operations = vec![
            Operation::put(keys.key(Part::Ended), Vec::new(), Under::NoLease),
            Operation::put(keys.key(Part::Stopping), Vec::new(), Under::Lease(timer)),
        ];
        Operation::nested(Txn::new(conditions, operations))
    };
    let commits = missing.chunks(BATCH).map(|batch| client.commit(Vec::new(), batch.iter().map(start).collect()));
    try_join_all(commits).await.map(drop)
}
