//! The [`Store`] of a directory.

use std::collections::{BTreeMap, BTreeSet};
use std::os::fd::{AsFd, BorrowedFd};
use std::time::Duration;

use anyhow::{Context, Result};

use super::bucket::{BucketId, KeptFiles};
use super::directory::Access;
use super::fifo::{self, Writer};
use super::location::Location;
use super::memory::{Growth, Memory, Topic};
use super::reading::{Found, Reader};
use super::site::Site;
use super::stored::Now;
use super::table::Item;
use super::transaction::Transaction;
use crate::model::commit::Commit;
use crate::model::entry::{Key, Retention};
use crate::model::name::Name;
use crate::model::snapshot::{Liveness, Record, Scope, Snapshot};
use crate::model::stamp::Stamp;
use crate::model::token::Token;
use crate::store::interface::{Decide, Lease, Log, Reach, Store, Upkeep, Wakeup, Watched};
use crate::store::logs;
use crate::sys::clock::{Instant, earliest};
use crate::sys::poll;

/// How often to look at a hold that no `mutex` process attends.
const POLL_INTERVAL: Duration = Duration::from_millis(200);
/// How often to look at a pause or a hold that has no process. If its files are deleted, nobody says so.
const DELETION_CHECK_INTERVAL: Duration = Duration::from_secs(10);

pub struct FileStore {
    location: Location,
    token: Token,
    site: Option<Site>,
    fifo: Option<fifo::Reader>,
    own: BTreeMap<Name, Key>,
    kept_files: KeptFiles,
    /// Intervals count from here, since a wait can be cut into short ones.
    last_transaction: Instant,
    /// Entries of other names that the last commit came across. If one is dead, its bucket is swept.
    sample: Vec<Item>,
    overgrown: Vec<Log>,
}

/// What to sleep on, to learn that an entry has ended with nobody there to say so.
struct Watch {
    fifo: Option<Writer>,
    at: Option<Instant>,
}

fn buckets_of<'a>(names: impl IntoIterator<Item = &'a Name>) -> BTreeSet<BucketId> {
    names.into_iter().map(BucketId::of).collect()
}

impl FileStore {
    pub fn new(location: Location, token: Token) -> Self {
        let (own, kept_files, sample, overgrown) = Default::default();
        Self {
            location,
            token,
            site: None,
            fifo: None,
            own,
            kept_files,
            last_transaction: Instant::now(),
            sample,
            overgrown,
        }
    }

    /// Reading creates nothing, and sees a missing store as empty.
    fn open(&mut self, access: Access) -> Result<()> {
        if self.site.as_ref().is_none_or(|site| site.directory.is_none()) {
            self.site = Some(self.in_context(Site::open(&self.location, access))?);
        }
        Ok(())
    }

    fn site(&self) -> &Site {
        self.site.as_ref().expect("the store has been opened")
    }

    fn in_context<T>(&self, result: Result<T>) -> Result<T> {
        result.with_context(|| format!("cannot use the store {}", self.location.path))
    }

    fn begin(&self, buckets: BTreeSet<BucketId>, access: Access) -> Result<Transaction<'_>> {
        let memory = Memory::of(&self.location);
        self.in_context(Transaction::begin(self.site(), &memory, self.token, buckets, access, &self.kept_files))
    }

    fn list_bucket(&self, id: BucketId, waiters: usize, memory: &Memory) -> Result<Snapshot> {
        let transaction =
            Transaction::begin(self.site(), memory, self.token, [id].into(), Access::Read, &self.kept_files);
        self.in_context(transaction.and_then(|mut transaction| transaction.list(id, waiters)))
    }

    fn note_own_entries(&mut self, commit: &Commit) {
        for write in &commit.writes {
            match (&write.before, &write.after) {
                (_, Some(after)) if after.token == self.token => _ = self.own.insert(write.name.clone(), after.key()),
                (Some(before), None) if before.token == self.token => _ = self.own.remove(&write.name),
                _ => {}
            }
        }
    }

    /// Adds those of these files that have its entries. A `pause` has no FIFO, and keeps none: it must see that they are gone.
    fn keep(&mut self, files: KeptFiles) {
        let in_use = buckets_of(self.own.keys().filter(|_| self.fifo.is_some()));
        self.kept_files.extend(files);
        self.kept_files.retain(|id, _| in_use.contains(id));
    }

    /// Lets go of a kept file if a copy with its entries has taken the name, since others now write to that.
    fn follow_copies(&mut self) {
        let copied: Vec<_> =
            self.kept_files.keys().copied().filter(|&id| self.is_copied(id).unwrap_or(false)).collect();
        self.kept_files.retain(|id, _| !copied.contains(id));
    }

    fn is_copied(&self, id: BucketId) -> Result<bool> {
        if self.site().directory()?.still_has(&id.file_name(), &self.kept_files[&id])? {
            return Ok(false);
        }
        let names: Vec<_> = self.own.keys().filter(|name| BucketId::of(name) == id).cloned().collect();
        let (memory, none) = (Memory::of(&self.location), KeptFiles::new());
        let mut named = Transaction::begin(self.site(), &memory, self.token, [id].into(), Access::Read, &none)?;
        Ok(named.read(&names, Scope::Own, &self.own)?.locks.iter().any(|lock| !lock.records.is_empty()))
    }

    fn watch(&self, name: &Name, record: &Record) -> Result<Watch> {
        let retention_ends = match record.retention() {
            Retention::Until(end) if record.is_retained => Some(Instant::after(end.since(Now::read().since_boot))),
            _ => None,
        };
        if record.liveness == Liveness::Gone {
            return Ok(Watch {
                fifo: None,
                at: earliest([retention_ends, Some(self.last_transaction + DELETION_CHECK_INTERVAL)]),
            });
        }
        let open = |file: String| Writer::open(self.site().directory()?, &file);
        let fifo = match open(fifo::file_name(record.token))? {
            None => open(fifo::format1_file_name(record.token, name))?,
            found => found,
        };
        let recheck = match (record.liveness, &fifo) {
            (Liveness::Attended, Some(_)) => None,
            // It has ended since it was read.
            (Liveness::Attended, None) => Some(Instant::now()),
            _ => Some(self.last_transaction + POLL_INTERVAL),
        };
        Ok(Watch { fifo, at: earliest([retention_ends, recheck]) })
    }

    fn append_as_of(&mut self, time: Stamp, log: Log, item: &[u8]) -> Result<()> {
        if self.in_context(Memory::of(&self.location).append(Topic::Log(log), time, item))? == Growth::Overgrown {
            self.overgrown.push(log);
        }
        Ok(())
    }

    /// The buckets in which the sample has a dead entry.
    fn neglected_buckets(&mut self) -> BTreeSet<BucketId> {
        let sample = std::mem::take(&mut self.sample);
        let directory = self.site.as_ref().and_then(|site| site.directory.as_ref());
        let bucket_if_dead = |item: &Item| {
            let reader = Reader { directory, token: self.token, now: Now::read() };
            let mut found = Found::decode(item, reader.now).ok()?;
            reader.probe(&mut found).ok()?;
            found.to_record().is_over(reader.now.since_boot).then(|| BucketId::of(&found.stored.name))
        };
        sample.iter().filter_map(bucket_if_dead).collect()
    }
}

impl Store for FileStore {
    fn read(&mut self, names: &[Name], scope: Scope) -> Result<Snapshot> {
        self.open(Access::Read)?;
        let mut transaction = self.begin(buckets_of(names), Access::Read)?;
        let snapshot = self.in_context(transaction.read(names, scope, &self.own))?;
        let damage = if let Scope::Front(_) = scope { self.in_context(transaction.damage())? } else { None };
        Ok(Snapshot { damage, ..snapshot })
    }

    fn list(&mut self, waiters: usize) -> Result<Snapshot> {
        self.open(Access::Read)?;
        let memory = Memory::of(&self.location);
        let parts = BucketId::all().map(|id| self.list_bucket(id, waiters, &memory)).collect::<Result<Vec<_>>>()?;
        let merge = |mut earlier: Snapshot, later: Snapshot| {
            earlier.locks.extend(later.locks);
            Snapshot { locks: earlier.locks, damage: earlier.damage.or(later.damage), ..later }
        };
        let all = parts.into_iter().reduce(merge).expect("there are buckets");
        Ok(Snapshot { damage: all.damage.or_else(|| self.site().held_elsewhere(&[])), ..all })
    }

    fn transact(&mut self, names: &[Name], scope: Scope, decide: Decide) -> Result<()> {
        self.open(Access::Write)?;
        self.last_transaction = Instant::now();
        self.follow_copies();
        let mut transaction = self.begin(buckets_of(names), Access::Write)?;
        let snapshot = self.in_context(transaction.read(names, scope, &self.own))?;
        transaction.unmark_ended_holds(&snapshot);
        self.in_context(transaction.ensure_waiter_is_current(&snapshot))?;
        // The decision's own error is not the store's, and is passed on as it is.
        let commit = decide(&snapshot)?;
        let files = transaction.files();
        if commit.is_empty() {
            drop(transaction);
            self.keep(files);
            return Ok(());
        }
        let sample = transaction.sample_of_others();
        self.in_context(transaction.commit(&commit))?.send(self.site().directory()?);
        self.sample = sample;
        self.note_own_entries(&commit);
        self.keep(files);
        // History comes last, so that a slow disk holds up nobody else. If it cannot be written, that fails nothing.
        for (log, item) in logs::items(&commit.history) {
            let _ = self.append_as_of(snapshot.wall_clock, log, &item);
        }
        Ok(())
    }

    fn wait(&mut self, watched: &Watched, fds: &[BorrowedFd], until: Option<Instant>) -> Result<Wakeup> {
        let watches = watched.all().map(|(name, record)| self.watch(name, record));
        let watches = self.in_context(watches.collect::<Result<Vec<_>>>())?;
        let due = earliest(watches.iter().map(|watch| watch.at));
        let others = watches.iter().filter_map(|watch| watch.fifo.as_ref().map(AsFd::as_fd));
        let all: Vec<_> = fds.iter().copied().chain(self.fifo.as_ref().map(AsFd::as_fd)).chain(others).collect();
        let ready = poll::wait(&all, earliest([due, until]))?;
        if !ready[fds.len()..].contains(&true) && !due.is_some_and(Instant::has_passed) {
            return Ok(Wakeup::Unchanged);
        }
        self.fifo.iter().for_each(fifo::Reader::drain);
        Ok(Wakeup::Changed)
    }

    fn reach(&self) -> Reach {
        Reach::OneHost
    }

    fn prepare(&mut self) -> Result<()> {
        self.open(Access::Write)?;
        self.fifo = Some(self.in_context(fifo::Reader::create(self.site().directory()?, self.token))?);
        Ok(())
    }

    fn proof_of_life(&self) -> Option<BorrowedFd<'_>> {
        self.fifo.as_ref().map(fifo::Reader::for_job)
    }

    fn take_over(&mut self, own: Vec<(Name, Key)>, _: Option<Lease>) {
        self.own = own.into_iter().collect();
    }

    fn own(&self) -> Vec<(Name, Key)> {
        self.own.clone().into_iter().collect()
    }

    fn close(&mut self) {
        let Some(site) = &self.site else { return };
        std::mem::take(&mut self.own).keys().for_each(|name| site.unmark(name));
        self.kept_files.clear();
        if let Some((_, directory)) = self.fifo.take().zip(site.directory.as_ref()) {
            let _ = directory.remove(&fifo::file_name(self.token));
        }
    }

    fn read_log(&mut self, log: Log) -> Result<Vec<Vec<u8>>> {
        let memory = Memory::of(&self.location);
        if let Log::Periods(_) = log {
            self.in_context(memory.check_writable(Topic::Log(log)))?;
        }
        self.in_context(memory.read(Topic::Log(log)))
    }

    fn append(&mut self, log: Log, item: Vec<u8>) -> Result<()> {
        self.append_as_of(Now::read().wall_clock, log, &item)
    }

    fn compact(&mut self, log: Log, summarize: &dyn Fn(Vec<Vec<u8>>) -> Result<Vec<u8>>) -> Result<()> {
        self.in_context(Memory::of(&self.location).replace(Topic::Log(log), summarize))
    }

    fn take_upkeep(&mut self) -> Upkeep {
        let mut neglected = Vec::new();
        for id in self.neglected_buckets() {
            let Ok(Snapshot { locks, now, .. }) = self.list_bucket(id, 1, &Memory::of(&self.location)) else {
                continue;
            };
            let has_dead = |records: &[Record]| records.iter().any(|record| record.is_over(now));
            neglected.extend(locks.into_iter().filter(|lock| has_dead(&lock.records)).map(|lock| lock.name));
        }
        if let Some(directory) = self.site.as_ref().and_then(|site| site.directory.as_ref())
            && self.token.bits() % 256 == 1
        {
            fifo::remove_abandoned(directory, &self.location.path);
        }
        Upkeep { neglected, overgrown: std::mem::take(&mut self.overgrown) }
    }
}
