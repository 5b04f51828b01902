//! Changes as an operation of `lua/save.lua`, and its reply.

use std::collections::BTreeSet;

use super::script::{FOREVER, Operation, id, millis, row_id};
use crate::model::commit::Condition;
use crate::model::entry::Key;
use crate::model::name::Name;
use crate::store::format1;
use crate::store::server::driver::{Changes, LeaseChange, RowWrite, Saved, Shard, Timer};

/// `None` for a conflict. Otherwise whether each append has left its log overgrown.
pub type Reply = Option<Vec<bool>>;

pub fn operation(changes: &Changes) -> Operation {
    let (era, version) = changes.basis.as_ref().map_or((0, 0), |basis| (basis.era, basis.version));
    let shards_read: BTreeSet<_> = changes.ledgers_read.iter().map(|name| Shard::of(name).0).collect();
    let lease = match changes.lease {
        LeaseChange::None => "none",
        LeaseChange::Begin => "begin",
        LeaseChange::Require => "require",
        LeaseChange::End => "end",
    };
    let mut operation = Operation::new("save");
    operation
        .arg((era, version, lease))
        .list(changes.conditions.iter().map(|(name, it)| condition(name, *it)))
        .list(shards_read.into_iter())
        .list(changes.writes.iter().map(write))
        .list(changes.ledgers.iter().map(|(shard, bytes)| (shard.0, bytes)))
        .list(changes.appends.iter().map(|(log, item)| (log.to_string(), item)));
    operation
}

pub fn saved(changes: &Changes, reply: Reply) -> Saved {
    let Some(is_overgrown) = reply else { return Saved::Conflict };
    let logs = changes.appends.iter().zip(is_overgrown);
    Saved::Yes { overgrown: logs.filter_map(|((log, _), is_overgrown)| is_overgrown.then_some(*log)).collect() }
}

/// Whether they begin what must last with no process to renew it: a detached hold, a `--min-hold` or a pause.
pub fn starts_timer(changes: &Changes) -> bool {
    changes.writes.iter().any(|write| {
        let is_new_holder = !matches!(write.before, Some((Key::Holder(..), _)));
        is_new_holder && matches!(write.after, Some((.., Timer::For(_) | Timer::Forever)))
    })
}

/// Whether they give such a hold a new end, as `mutex renew` does.
pub fn extends_timer(changes: &Changes) -> bool {
    let sets_timer = |write: &RowWrite| write.before.is_some() && matches!(write.after, Some((.., Timer::For(_))));
    changes.lease == LeaseChange::None && changes.writes.iter().any(sets_timer)
}

/// The bounds of a range of row ids, and a name if its rows of format 1 count too.
fn condition(name: &Name, condition: Condition) -> (Vec<u8>, Vec<u8>, &str) {
    let in_slot = |slot: u32| [&b"h"[..], &slot.to_be_bytes()].concat();
    let (from, to, format_1) = match condition {
        Condition::NoNewHolder => (b"h".to_vec(), b"i".to_vec(), name.as_str()),
        Condition::NoNewHolderInSlot(slot) => (in_slot(slot), in_slot(slot + 1), ""),
        Condition::NoNewWaiterAheadOf(place) => (b"w".to_vec(), [&b"w"[..], &place.to_bytes()].concat(), ""),
    };
    ([b"[".to_vec(), id(name, &from)].concat(), [b"(".to_vec(), id(name, &to)].concat(), format_1)
}

/// The row's id and bytes before, the same after, and its timer.
fn write(write: &RowWrite) -> (Vec<u8>, &[u8], Vec<u8>, &[u8], i64) {
    let (from, before) = match &write.before {
        Some((key, bytes)) if bytes.first() == Some(&format1::VERSION) => {
            (id(&write.name, key.token().to_string().as_bytes()), &bytes[..])
        }
        Some((key, bytes)) => (row_id(&write.name, *key), &bytes[..]),
        None => Default::default(),
    };
    let Some((key, after, timer)) = &write.after else { return (from, before, Vec::new(), &[], 0) };
    let timer = match timer {
        Timer::None => 0,
        Timer::Unchanged => -1,
        Timer::For(time) => millis(*time),
        Timer::Forever => FOREVER,
    };
    (from, before, row_id(&write.name, *key), after, timer)
}
