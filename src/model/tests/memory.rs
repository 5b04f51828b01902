//! A store in memory. It reads no more than a scope asks for, and checks no more than a commit requires.

use std::collections::{BTreeMap, BTreeSet};

use crate::model::commit::{Commit, Condition, Write};
use crate::model::entry::{Entry, Key, Retention};
use crate::model::history::Event;
use crate::model::name::Name;
use crate::model::revision::Ledger;
use crate::model::snapshot::{Coverage, Liveness, Lock, Record, Scope, Snapshot};
use crate::model::stamp::Stamp;
use crate::model::token::Token;

/// Counts commits.
pub type Version = u64;

#[derive(Clone, Default)]
pub struct Memory {
    locks: BTreeMap<Name, Stored>,
    pub version: Version,
    pub now: Stamp,
    /// The calls whose processes are alive.
    pub attended: BTreeSet<Token>,
    pub history: Vec<Event>,
}

/// Each part with the commit that last wrote it.
#[derive(Clone, Default)]
struct Stored {
    entries: BTreeMap<Key, (Entry, Version)>,
    ledger: (Ledger, Version),
}

impl Memory {
    pub fn new(names: &[Name]) -> Self {
        Self { locks: names.iter().map(|name| (name.clone(), Stored::default())).collect(), ..Self::default() }
    }

    pub fn read(&self, names: &[Name], scope: Scope, reader: Token) -> Snapshot {
        Snapshot {
            locks: names.iter().map(|name| self.lock(name, scope, reader)).collect(),
            now: self.now,
            wall_clock: self.now,
            next_ticket: self.version + 1,
            settling: None,
            damage: None,
        }
    }

    pub fn everything(&self) -> Snapshot {
        self.read(&self.locks.keys().cloned().collect::<Vec<_>>(), Scope::ALL, Token::NONE)
    }

    pub fn lock(&self, name: &Name, scope: Scope, reader: Token) -> Lock {
        let stored = &self.locks[name];
        let holders = stored.entries.keys().filter(|key| matches!(key, Key::Holder(..))).count();
        let (front, near) = match scope {
            Scope::Own => (0, 0..0),
            Scope::Front(front) => (holders.saturating_add(front), 0..0),
            Scope::Turn { place, front, ahead } => {
                let before = stored.entries.range(..Key::Waiter(place)).count();
                let through = stored.entries.range(..=Key::Waiter(place)).count();
                (holders + front, before.saturating_sub(ahead)..through)
            }
        };
        let is_read = |index: usize, key: &Key| {
            index < front || near.contains(&index) || scope == Scope::Own && key.token() == reader
        };
        let read = stored.entries.iter().enumerate().filter(|(index, (key, _))| is_read(*index, key));
        Lock {
            name: name.clone(),
            records: read.map(|(_, (_, (entry, _)))| self.record(entry)).collect(),
            coverage: if near.start > front { Coverage::Partial } else { Coverage::Complete },
            revisions: stored.ledger.0.of(name, self.now),
        }
    }

    fn record(&self, entry: &Entry) -> Record {
        Record {
            entry: entry.clone(),
            liveness: if self.attended.contains(&entry.token) { Liveness::Attended } else { Liveness::Gone },
            is_retained: match entry.retention() {
                Retention::None => false,
                Retention::Until(end) => self.now < end,
                Retention::Forever => true,
            },
        }
    }

    pub fn is_unchanged(&self, name: &Name, record: &Record) -> bool {
        self.locks[name].entries.get(&record.key()).is_some_and(|(entry, _)| self.record(entry) == *record)
    }

    pub fn is_written_since(&self, name: &Name, key: Key, basis: Version) -> bool {
        self.locks[name].entries[&key].1 > basis
    }

    /// Whether a commit that was decided at `basis` may still be written.
    pub fn accepts(&self, commit: &Commit, basis: Version) -> bool {
        let mut ledgers = commit.conditions.iter().map(|it| &it.0).chain(commit.revisions.iter().map(|it| &it.0));
        ledgers.all(|name| self.locks[name].ledger.1 <= basis)
            && commit.conditions.iter().all(|(name, condition)| self.meets(name, *condition, basis))
            && commit.writes.iter().all(|write| self.fits(write))
    }

    fn meets(&self, name: &Name, condition: Condition, basis: Version) -> bool {
        let mut written = self.locks[name].entries.iter().filter(|(_, (_, version))| *version > basis);
        !written.any(|(&key, _)| match (condition, key) {
            (Condition::NoNewHolder, Key::Holder(..)) => true,
            (Condition::NoNewHolderInSlot(wanted), Key::Holder(slot, _)) => slot == wanted,
            (Condition::NoNewWaiterAheadOf(own), Key::Waiter(place)) => place < own,
            _ => false,
        })
    }

    fn fits(&self, write: &Write) -> bool {
        let stored = |entry: &Entry| self.locks[&write.name].entries.get(&entry.key()).map(|(entry, _)| entry);
        match &write.before {
            Some(before) => stored(before) == Some(before),
            None => write.after.as_ref().and_then(stored).is_none(),
        }
    }

    pub fn apply(&mut self, commit: &Commit) {
        if commit.is_empty() {
            return;
        }
        self.version += 1;
        for Write { name, before, after } in &commit.writes {
            let entries = &mut self.locks.get_mut(name).unwrap().entries;
            if let Some(before) = before {
                assert!(entries.remove(&before.key()).is_some(), "a commit writes one entry twice: {commit:#?}");
            }
            entries.extend(after.clone().map(|after| (after.key(), (after, self.version))));
        }
        for (name, revision) in &commit.revisions {
            let (ledger, version) = &mut self.locks.get_mut(name).unwrap().ledger;
            ledger.record(name, *revision, 1);
            *version = self.version;
        }
        self.history.extend(commit.history.iter().cloned());
    }
}
