//! A query as an operation of `lua/load.lua`, and its reply.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use super::era::Millis;
use super::script::{Operation, key_bytes, row_id};
use crate::model::entry::Key;
use crate::model::name::Name;
use crate::model::queue::Ticket;
use crate::model::snapshot::{Coverage, Liveness};
use crate::model::stamp::Stamp;
use crate::store::server::driver::{Basis, Loaded, LoadedLock, Query, Row, Shard, Version};

/// The time, the version, the milliseconds of settling, the locks, the ledgers, and the neglected names.
pub type Reply = (i64, Version, u64, Vec<RawLock>, Vec<Option<Vec<u8>>>, Vec<String>);
/// The name, its rows, and whether they are partial.
type RawLock = (String, Vec<RawRow>, bool);
/// The bytes, and the milliseconds that are left of the lease and of the timer.
type RawRow = (Vec<u8>, u64, u64);

fn shards(query: &Query) -> BTreeSet<Shard> {
    match query {
        Query::Locks { names, .. } => names.iter().map(Shard::of).collect(),
        Query::Everything { .. } => BTreeSet::new(),
        Query::Rows(rows) => rows.iter().map(|row| Shard::of(&row.name)).collect(),
    }
}

pub fn operation(query: &Query) -> Operation {
    let mut operation;
    match query {
        Query::Locks { names, front, before } => {
            let (place, ahead) =
                before.map(|(place, ahead)| (key_bytes(Key::Waiter(place)), ahead)).unwrap_or_default();
            operation = Operation::new("load_locks");
            operation.arg(front).arg(place).arg(ahead).list(names.iter().map(Name::as_str))
        }
        Query::Everything { front } => {
            operation = Operation::new("load_everything");
            operation.arg(front)
        }
        Query::Rows(rows) => {
            operation = Operation::new("load_rows");
            operation.list(rows.iter().map(|row| row_id(&row.name, row.key)))
        }
    }
    .list(shards(query).iter().map(|shard| shard.0));
    operation
}

pub fn loaded(query: &Query, reply: Reply, era: Millis, lease: Duration) -> Loaded {
    let (micros, version, settling, raw_locks, ledgers, neglected) = reply;
    let mut locks = BTreeMap::new();
    for (name, rows, is_partial) in raw_locks.into_iter().filter(|(_, rows, _)| !rows.is_empty()) {
        let coverage = if is_partial { Coverage::Partial } else { Coverage::Complete };
        let lock = locks.entry(Name::unchecked(name)).or_insert(LoadedLock { rows: Vec::new(), coverage });
        lock.rows.extend(rows.into_iter().map(row));
    }
    Loaded {
        locks,
        ledgers: shards(query).into_iter().zip(ledgers).filter_map(|(shard, bytes)| Some((shard, bytes?))).collect(),
        basis: Basis { era, version, versions: BTreeMap::new() },
        now: Stamp(micros),
        next_ticket: version as Ticket + 1,
        // A longer wait is cut short when the old primary steps down, so callers should look again.
        settling: (settling > 0).then(|| Duration::from_millis(settling).min(lease)),
        neglected: neglected.into_iter().map(Name::unchecked).collect(),
    }
}

fn row((bytes, lease_left, timer_left): RawRow) -> Row {
    Row {
        bytes,
        liveness: if lease_left > 0 { Liveness::Attended } else { Liveness::Gone },
        is_retained: timer_left > 0,
        recheck_in: [lease_left, timer_left].into_iter().filter(|&left| left > 0).min().map(Duration::from_millis),
    }
}
