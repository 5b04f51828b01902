//! Between a server's rows of bytes and the model's snapshots and commits.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::{Context, Result, ensure};

use super::driver::{Basis, Changes, LeaseChange, Leased, Loaded, Row, RowWrite, Shard, Timer};
use crate::model::commit::{Commit, Condition, Write};
use crate::model::entry::{Entry, Key, Kind, Retention};
use crate::model::name::Name;
use crate::model::queue::Ticket;
use crate::model::revision::Ledger;
use crate::model::snapshot::{Coverage, Liveness, Lock, Record, Snapshot};
use crate::model::stamp::Stamp;
use crate::model::token::Token;
use crate::store::{codec, format1, logs};
use crate::sys::clock::Instant;

const NAMES_PER_LEDGER: usize = 16;
/// A holder under 0.1.0 sends no notices that this build hears.
const FORMAT_1_RECHECK: Duration = Duration::from_millis(200);

/// What was loaded, decoded.
#[derive(Clone)]
pub struct View {
    locks: BTreeMap<Name, (Coverage, BTreeMap<Key, Stored>)>,
    ledgers: BTreeMap<Shard, Ledger>,
    /// The shards whose ledger is in this build's format. 0.1.0 refuses all their names.
    migrated: Vec<Shard>,
    basis: Basis,
    now: Stamp,
    loaded_at: Instant,
    next_ticket: Ticket,
    pub settling: Option<Duration>,
    /// Why a name was left out of a listing.
    damage: Option<String>,
}

#[derive(Clone)]
struct Stored {
    record: Record,
    bytes: Vec<u8>,
    recheck_at: Option<Instant>,
}

fn is_format_1(bytes: &[u8]) -> bool {
    bytes.first() == Some(&format1::VERSION)
}

impl Stored {
    /// `None` for a waiter of 0.1.0.
    fn decode(row: Row) -> Result<Option<Self>> {
        let (entry, recheck_in) = if is_format_1(&row.bytes) {
            (format1::decode::<format1::Entry>(&row.bytes[1..])?.into_holder(), Some(FORMAT_1_RECHECK))
        } else {
            (Some(codec::decode(&row.bytes)?), row.recheck_in)
        };
        let recheck_at = recheck_in.map(|time| Instant::now() + time);
        let record = |entry| Record { entry, liveness: row.liveness, is_retained: row.is_retained };
        Ok(entry.map(|entry| Self { record: record(entry), recheck_at, bytes: row.bytes }))
    }
}

/// What to do about a name with a row that cannot be read.
#[derive(Clone, Copy, PartialEq)]
pub enum Unreadable {
    Refuse,
    LeaveOut,
}

impl View {
    pub fn decode(loaded: Loaded, unreadable: Unreadable) -> Result<Self> {
        let (mut locks, mut damage) = (BTreeMap::new(), None);
        for (name, lock) in loaded.locks {
            let rows = lock.rows.into_iter().filter_map(|row| Stored::decode(row).transpose());
            let rows = rows.map(|row| row.map(|row| (row.record.key(), row))).collect::<Result<_>>();
            match rows.with_context(|| format!("the lock {name}")) {
                Ok(rows) => _ = locks.insert(name, (lock.coverage, rows)),
                Err(error) if unreadable == Unreadable::LeaveOut => damage = Some(format!("{error:#}")),
                Err(error) => return Err(error),
            }
        }
        let (mut ledgers, mut migrated) = (BTreeMap::new(), Vec::new());
        for (shard, bytes) in loaded.ledgers {
            let ledger: Ledger = if is_format_1(&bytes) {
                format1::decode::<format1::Ledger>(&bytes[1..])?.into()
            } else {
                migrated.push(shard);
                codec::decode(&bytes)?
            };
            ledgers.insert(shard, ledger.in_era(loaded.basis.era));
        }
        let Loaded { basis, now, next_ticket, settling, .. } = loaded;
        Ok(Self { locks, ledgers, migrated, basis, now, loaded_at: Instant::now(), next_ticket, settling, damage })
    }

    fn ledger(&self, shard: Shard) -> Ledger {
        self.ledgers.get(&shard).cloned().unwrap_or_else(|| Ledger::default().in_era(self.basis.era))
    }

    /// Of these names, or of all that were loaded.
    pub fn snapshot(&self, names: Option<&[Name]>) -> Snapshot {
        let now = self.now + self.loaded_at.elapsed();
        let lock = |name: &Name| {
            let found = self.locks.get(name);
            Lock {
                name: name.clone(),
                records: found.iter().flat_map(|(_, rows)| rows.values()).map(|row| row.record.clone()).collect(),
                coverage: found.map_or(Coverage::Complete, |(coverage, _)| *coverage),
                revisions: self.ledger(Shard::of(name)).of(name, now),
            }
        };
        Snapshot {
            locks: names
                .map_or_else(|| self.locks.keys().map(lock).collect(), |names| names.iter().map(lock).collect()),
            now,
            wall_clock: now,
            next_ticket: self.next_ticket,
            settling: self.settling,
            damage: self.damage.clone(),
        }
    }

    fn find(&self, name: &Name, key: Key) -> Option<&Stored> {
        self.locks.get(name)?.1.get(&key)
    }

    pub fn has(&self, name: &Name, key: Key) -> bool {
        self.find(name, key).is_some()
    }

    pub fn recheck_at(&self, name: &Name, key: Key) -> Option<Instant> {
        self.find(name, key)?.recheck_at
    }

    pub fn remove_holder(&mut self, name: &Name, token: Token) {
        if let Some((_, rows)) = self.locks.get_mut(name) {
            rows.retain(|key, _| !matches!(key, Key::Holder(_, holder) if *holder == token));
        }
    }

    pub fn changes(&self, commit: &Commit, now: Stamp, lease: LeaseChange, leased: Leased) -> Result<Changes> {
        let mut ledgers = BTreeMap::new();
        let mut conditions = commit.conditions.clone();
        for (name, revision) in &commit.revisions {
            let ledger = ledgers.entry(Shard::of(name)).or_insert_with_key(|&shard| self.ledger(shard));
            ledger.record(name, *revision, NAMES_PER_LEDGER);
        }
        // The first entry in a shard brings its ledger to this format, which shuts 0.1.0 out.
        for write in commit.writes.iter().filter(|write| write.after.is_some()) {
            if !self.migrated.contains(&Shard::of(&write.name)) {
                ledgers.entry(Shard::of(&write.name)).or_insert_with_key(|&shard| self.ledger(shard));
                conditions.push((write.name.clone(), Condition::NoNewHolder));
            }
        }
        let mut ledgers_read: Vec<_> =
            conditions.iter().map(|it| it.0.clone()).chain(commit.revisions.iter().map(|it| it.0.clone())).collect();
        ledgers_read.sort();
        ledgers_read.dedup();
        Ok(Changes {
            basis: Some(self.basis.clone()),
            writes: commit.writes.iter().map(|write| self.row_write(write, now)).collect::<Result<_>>()?,
            conditions,
            ledgers_read,
            ledgers: ledgers.iter().map(|(&shard, ledger)| (shard, codec::encode(ledger))).collect(),
            appends: logs::items(&commit.history),
            lease,
            leased,
        })
    }

    fn row_write(&self, write: &Write, now: Stamp) -> Result<RowWrite> {
        let before = write.before.as_ref().and_then(|before| self.find(&write.name, before.key()));
        let old = before.filter(|before| is_format_1(&before.bytes)).map(|old| &old.record);
        // Its `mutex` cannot follow the row into this format, so only a `lock` that ends here may be touched.
        let goes_on = write.after.as_ref().is_some_and(Entry::is_working);
        ensure!(
            old.is_none_or(|old| old.kind == Kind::Detached
                || old.liveness != Liveness::Attended
                || (old.kind == Kind::Lock && !goes_on)),
            "{} is held under mutex 0.1.0, which this mutex cannot reach; it is free when that job or script ends",
            write.name
        );
        let timer = |after: &Entry| match after.retention() {
            Retention::None => Timer::None,
            same if old.is_none() && before.is_some_and(|before| before.record.retention() == same) => Timer::Unchanged,
            Retention::Until(end) => Timer::For(end.since(now)),
            Retention::Forever => Timer::Forever,
        };
        Ok(RowWrite {
            name: write.name.clone(),
            before: before.map(|before| (before.record.key(), before.bytes.clone())),
            after: write.after.as_ref().map(|after| (after.key(), codec::encode(after), timer(after))),
        })
    }

    /// Brings the rows up to date with a commit that succeeded. The rest may be out of date,
    /// which fails any later commit that rests on it.
    pub fn apply(&mut self, commit: Commit, changes: Changes) {
        self.migrated.extend(changes.ledgers.keys());
        for (write, written) in commit.writes.into_iter().zip(changes.writes) {
            let (_, rows) = self.locks.entry(write.name).or_insert_with(|| (Coverage::Complete, BTreeMap::new()));
            let before = written.before.and_then(|(key, _)| rows.remove(&key));
            if let Some((entry, (key, bytes, timer))) = write.after.zip(written.after) {
                let liveness = before.as_ref().map_or(Liveness::Attended, |before| before.record.liveness);
                let was_retained = before.as_ref().is_some_and(|before| before.record.is_retained);
                let is_retained = if timer == Timer::Unchanged { was_retained } else { timer != Timer::None };
                let recheck_at = before.and_then(|before| before.recheck_at);
                rows.insert(key, Stored { record: Record { entry, liveness, is_retained }, bytes, recheck_at });
            }
        }
    }
}
