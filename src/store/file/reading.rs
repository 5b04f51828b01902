//! One lock out of an open bucket, read no further than the caller's scope.

use std::ops::ControlFlow::{Break, Continue};

use anyhow::{Context, Result};

use super::bucket::Bucket;
use super::directory::Directory;
use super::fifo::Writer;
use super::liveness;
use super::stored::{self, Now, Stored};
use super::table::{Direction, Item};
use crate::model::entry::Key;
use crate::model::name::Name;
use crate::model::queue::Mode;
use crate::model::revision::Revisions;
use crate::model::snapshot::{Coverage, Liveness, Lock, Record, Scope};
use crate::model::token::Token;
use crate::sys::os::{proc, process};

/// An entry, with what the store needs to find its FIFO and its mark.
pub struct Found {
    pub stored: Stored,
    pub liveness: Liveness,
    is_retained: bool,
}

impl Found {
    /// It is taken to be attended until it has been probed.
    pub fn decode(item: &Item, now: Now) -> Result<Self> {
        let (stored, is_retained) = Stored::read(item, now)?;
        Ok(Self { stored, liveness: Liveness::Attended, is_retained })
    }

    pub fn to_record(&self) -> Record {
        Record { entry: self.stored.entry.clone(), liveness: self.liveness, is_retained: self.is_retained }
    }
}

pub struct Reading {
    pub name: Name,
    found: Vec<Found>,
    coverage: Coverage,
}

impl Reading {
    pub fn to_lock(&self, revisions: Revisions) -> Lock {
        let records = self.found.iter().map(Found::to_record).collect();
        Lock { name: self.name.clone(), records, coverage: self.coverage, revisions }
    }

    pub fn marks(&self) -> impl Iterator<Item = u64> {
        self.found.iter().filter_map(|it| liveness::mark_of(&it.stored))
    }

    pub fn find(&self, key: Key) -> Option<&Found> {
        self.found.iter().find(|it| it.stored.entry.key() == key)
    }

    /// Whether its last holder, which has been probed, is a live shared one.
    pub fn is_shared(&self) -> bool {
        let last = self.found.iter().rfind(|it| it.stored.entry.is_working());
        last.is_some_and(|it| it.stored.entry.mode == Mode::Shared && it.liveness == Liveness::Attended)
    }
}

pub struct Reader<'a> {
    pub directory: Option<&'a Directory>,
    pub token: Token,
    pub now: Now,
}

impl Reader<'_> {
    pub fn read(&self, bucket: &mut Bucket, name: &Name, scope: Scope, own: Option<Key>) -> Result<Reading> {
        let mut reading = Reading { name: name.clone(), found: Vec::new(), coverage: Coverage::Complete };
        match scope {
            Scope::Own => {
                if let Some(key) = own.map(|key| stored::item_key(name, key))
                    && let Some(item) = bucket.table.first_from(&key)?.filter(|item| item.key == key)
                {
                    reading.found.extend(self.decode(&item, name)?);
                }
            }
            Scope::Front(waiters) => {
                self.read_front(bucket, &mut reading, waiters)?;
                self.probe_holders(&mut reading, usize::MAX)?;
                self.name_survivors(&mut reading)?;
            }
            Scope::Turn { place, front, ahead } => {
                self.read_front(bucket, &mut reading, front)?;
                self.probe_holders(&mut reading, ahead)?;
                self.read_ahead(bucket, &mut reading, Key::Waiter(place), ahead)?;
            }
        }
        Ok(reading)
    }

    /// `None` for another name with the same hash.
    fn decode(&self, item: &Item, name: &Name) -> Result<Option<Found>> {
        let found = Found::decode(item, self.now).with_context(|| format!("the lock {name}"))?;
        Ok((found.stored.name == *name).then_some(found))
    }

    /// Returns whether it is attended.
    pub fn probe(&self, found: &mut Found) -> Result<bool> {
        found.liveness = match self.directory {
            _ if found.stored.entry.token == self.token => Liveness::Attended,
            Some(directory) => liveness::probe(directory, &found.stored)?,
            None => Liveness::Gone,
        };
        Ok(found.liveness == Liveness::Attended)
    }

    /// The holders, and on until that many live waiters have been seen.
    fn read_front(&self, bucket: &mut Bucket, reading: &mut Reading, mut waiters: usize) -> Result<()> {
        let hash = reading.name.hash();
        bucket.table.scan(&stored::first_key(hash), Direction::Forward, |item| {
            if stored::name_hash(item) != hash || (stored::is_waiter(item) && waiters == 0) {
                return Ok(Break(()));
            }
            if let Some(mut found) = self.decode(item, &reading.name)? {
                waiters -= usize::from(stored::is_waiter(item) && self.probe(&mut found)?);
                reading.found.push(found);
            }
            Ok(Continue(()))
        })
    }

    /// Of a crowd of shared holders, only as many as can be the caller's blockers. A dead one among the rest does no harm.
    fn probe_holders(&self, reading: &mut Reading, mut enough: usize) -> Result<()> {
        for found in reading.found.iter_mut().rev().filter(|it| matches!(it.stored.entry.key(), Key::Holder(..))) {
            if enough > 0 || found.stored.entry.mode != Mode::Shared {
                let is_at_work = self.probe(found)? && found.stored.entry.is_working();
                enough = enough.saturating_sub(is_at_work.into());
            }
        }
        Ok(())
    }

    /// The entry at this key, and that many live waiters before it.
    fn read_ahead(&self, bucket: &mut Bucket, reading: &mut Reading, own: Key, mut waiters: usize) -> Result<()> {
        let (hash, front) = (reading.name.hash(), reading.found.len());
        let last_read = reading.found.last().map(|it| stored::item_key(&reading.name, it.stored.entry.key()));
        bucket.table.scan(&stored::item_key(&reading.name, own), Direction::Backward, |item| {
            if stored::name_hash(item) != hash || !stored::is_waiter(item) || Some(item.key) <= last_read {
                return Ok(Break(()));
            }
            if waiters == 0 {
                reading.coverage = Coverage::Partial;
                return Ok(Break(()));
            }
            if let Some(mut found) = self.decode(item, &reading.name)? {
                waiters -= usize::from(self.probe(&mut found)? && found.stored.entry.token != self.token);
                reading.found.push(found);
            }
            Ok(Continue(()))
        })?;
        reading.found[front..].reverse();
        Ok(())
    }

    /// Where the job has ended and every `mutex` process was killed, finds a process that keeps the hold, to show it.
    fn name_survivors(&self, reading: &mut Reading) -> Result<()> {
        for found in reading.found.iter_mut().filter(|it| it.liveness == Liveness::Orphaned) {
            if let Some(directory) =
                self.directory.filter(|_| found.stored.entry.process.is_some_and(process::has_ended_here))
                && let Some(fifo) = Writer::open(directory, &liveness::fifo_name(&found.stored))?
                && let Some(survivor) = proc::user_of(&fifo.metadata, proc::Info::is_mutex)
            {
                found.stored.entry.process = Some(process::identify_read(&survivor)?);
            }
        }
        Ok(())
    }
}
