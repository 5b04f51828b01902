//! The store while some of its buckets are locked: one snapshot, and at most one commit.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Display;
use std::time::Duration;

use anyhow::{Context, Result, ensure};

use super::bucket::{Bucket, BucketId, KeptFiles};
use super::directory::{Access, FILES_DELETED, explain_io};
use super::memory::{Memory, Topic};
use super::reading::{Reader, Reading};
use super::site::Site;
use super::stored::{self, Now, Stored};
use super::table::Item;
use super::writing::{self, Wakeups};
use super::{fifo, hold_marks};
use crate::model::commit::Commit;
use crate::model::entry::Key;
use crate::model::name::Name;
use crate::model::queue::Mode;
use crate::model::revision::Revisions;
use crate::model::snapshot::{Record, Scope, Snapshot};
use crate::model::token::Token;
use crate::store::interface::{Outage, Restart};
use crate::sys::signal::Masked;

pub struct Transaction<'a> {
    site: &'a Site,
    token: Token,
    buckets: BTreeMap<BucketId, Bucket>,
    readings: Vec<Reading>,
    now: Now,
    /// Suspended with a bucket locked, this process would hold up everyone else.
    _unstoppable: Masked,
}

fn held_unseen(what: impl Display) -> String {
    format!(
        "{what} is held, but the holder's files were deleted or damaged; it will be free when that job or script ends"
    )
}

impl<'a> Transaction<'a> {
    pub fn begin(
        site: &'a Site,
        memory: &Memory,
        token: Token,
        ids: BTreeSet<BucketId>,
        access: Access,
        kept: &KeptFiles,
    ) -> Result<Self> {
        let _unstoppable = Masked::against_suspension()?;
        let open = |id| {
            let restore_pauses = || {
                let copies = memory.read(Topic::Pauses(id)).unwrap_or_default();
                copies.last().map_or_else(Vec::new, |copy| Item::decode_all(copy))
            };
            Ok((id, Bucket::open(site.directory.as_ref(), id, access, kept, restore_pauses)?))
        };
        // They are locked in one order by all callers, so that none waits for another in a circle.
        let buckets = ids.into_iter().map(open).collect::<Result<_>>()?;
        Ok(Self { site, token, buckets, readings: Vec::new(), now: Now::read(), _unstoppable })
    }

    pub fn files(&self) -> KeptFiles {
        self.buckets.iter().filter_map(|(&id, bucket)| Some((id, bucket.table.file.as_ref()?.0.clone()))).collect()
    }

    fn bucket(&mut self, name: &Name) -> Result<&mut Bucket> {
        self.buckets.get_mut(&BucketId::of(name)).context("a record is in the wrong bucket")
    }

    fn empty_snapshot(&self) -> Snapshot {
        let Now { since_boot: now, wall_clock } = self.now;
        Snapshot { locks: Vec::new(), now, wall_clock, next_ticket: now.0.unsigned_abs(), settling: None, damage: None }
    }

    fn read_into(&mut self, snapshot: &mut Snapshot, name: &Name, scope: Scope, own: Option<Key>) -> Result<()> {
        let reader = Reader { directory: self.site.directory.as_ref(), token: self.token, now: self.now };
        let bucket = self.bucket(name)?;
        let reading = reader.read(bucket, name, scope, own)?;
        let revisions = match scope {
            // Nothing is granted on this scope, so the ledger need not be read.
            Scope::Own => Revisions { last: None, next: 0 },
            _ => bucket.ledger()?.of(name, reader.now.wall_clock),
        };
        snapshot.locks.push(reading.to_lock(revisions));
        self.readings.push(reading);
        Ok(())
    }

    pub fn read(&mut self, names: &[Name], scope: Scope, own: &BTreeMap<Name, Key>) -> Result<Snapshot> {
        let mut snapshot = self.empty_snapshot();
        for name in names {
            self.read_into(&mut snapshot, name, scope, own.get(name).copied())?;
        }
        Ok(snapshot)
    }

    fn own_records<'s>(&self, snapshot: &'s Snapshot) -> impl Iterator<Item = (&'s Name, &'s Record)> {
        snapshot.locks.iter().filter_map(|lock| Some((&lock.name, lock.find(self.token)?)))
    }

    /// An unlocked entry can stay for its `--min-hold`. If the files were then deleted, its mark would keep others out.
    pub fn unmark_ended_holds(&self, snapshot: &Snapshot) {
        let ended = self.own_records(snapshot).filter(|(_, own)| own.grant().is_some() && !own.is_working());
        ended.for_each(|(name, _)| self.site.unmark(name));
    }

    /// A holder or a cancelled waiter goes on in deleted files. Any other waiter starts over.
    pub fn ensure_waiter_is_current(&self, snapshot: &Snapshot) -> Result<()> {
        let mut own = self.own_records(snapshot).peekable();
        if own.peek().is_some() && own.all(|(_, own)| own.is_waiting()) { self.ensure_current() } else { Ok(()) }
    }

    /// Nobody may wait or be granted in files that other callers no longer find.
    fn ensure_current(&self) -> Result<()> {
        ensure!(self.site.is_current()?, Restart("its directory was deleted or moved just now; run this call again"));
        for (id, bucket) in &self.buckets {
            ensure!(self.site.directory()?.still_has(&id.file_name(), bucket.file()?)?, FILES_DELETED);
        }
        Ok(())
    }

    /// Why a hold may be missing from what [`Self::read`] gave.
    pub fn damage(&self) -> Result<Option<String>> {
        let names: Vec<_> = self.readings.iter().map(|reading| &reading.name).collect();
        Ok(self.unrecorded(self.readings.iter())?.or_else(|| self.site.held_elsewhere(&names)))
    }

    fn unrecorded<'r>(&self, readings: impl Iterator<Item = &'r Reading>) -> Result<Option<String>> {
        let Some(directory) = &self.site.directory else { return Ok(None) };
        for reading in readings {
            if hold_marks::has_unknown(directory, hold_marks::range_of(&reading.name), reading.marks().collect())? {
                return Ok(Some(held_unseen(&reading.name)));
            }
        }
        Ok(None)
    }

    /// Every lock of a transaction on one bucket. A name with a record that cannot be read is left out, as damage.
    pub fn list(&mut self, id: BucketId, waiters: usize) -> Result<Snapshot> {
        let mut snapshot = self.empty_snapshot();
        for item in self.buckets.get_mut(&id).context("the bucket is not open")?.first_items()? {
            let name = Stored::read(&item, self.now).map(|(stored, _)| stored.name);
            if let Err(error) = name.and_then(|name| self.read_into(&mut snapshot, &name, Scope::Front(waiters), None))
            {
                snapshot.damage = Some(format!("{error:#}"));
            }
        }
        let known = self.readings.iter().flat_map(Reading::marks).collect();
        if let Some(directory) = self.site.directory.as_ref().filter(|_| snapshot.damage.is_none())
            && hold_marks::has_unknown(directory, hold_marks::range_of_bucket(id), known)?
        {
            snapshot.damage = Some(held_unseen("a lock"));
        }
        Ok(snapshot)
    }

    /// An item or two of other names from each bucket, picked at random among those that were read anyway.
    pub fn sample_of_others(&self) -> Vec<Item> {
        let hashes: Vec<_> = self.readings.iter().map(|reading| reading.name.hash()).collect();
        let sample = |bucket: &Bucket| {
            let others: Vec<_> =
                bucket.table.known_items().filter(|it| !hashes.contains(&stored::name_hash(it))).collect();
            let first = self.token.bits() as usize % others.len().max(1);
            others.into_iter().skip(first).take(2).cloned().collect::<Vec<_>>()
        };
        self.buckets.values().flat_map(sample).collect()
    }

    /// Unlocks the buckets, and returns who is to be woken.
    pub fn commit(mut self, commit: &Commit) -> Result<Wakeups> {
        let new_entries = commit.writes.iter().filter(|write| write.before.as_ref().is_none_or(|it| it.is_waiting()));
        let own_grants = new_entries.filter_map(|write| {
            let after = write.after.as_ref().filter(|it| it.token == self.token && it.is_working())?;
            Some((&write.name, after.mode))
        });
        let granted: Vec<_> = own_grants.collect();
        let written = if granted.is_empty() { Ok(()) } else { self.claim(&granted) }.and_then(|()| self.write(commit));
        if written.is_err() || commit.leaves {
            granted.iter().for_each(|(name, _)| self.site.unmark(name));
        }
        written
    }

    /// A grant first takes its marks, and then looks for others'. Of two that race, at least one sees the other.
    fn claim(&self, granted: &[(&Name, Mode)]) -> Result<()> {
        granted.iter().try_for_each(|(name, _)| self.site.mark(name, self.token))?;
        self.ensure_current()?;
        let may_hide_a_rival = |reading: &&Reading| match granted.iter().find(|(name, _)| **name == reading.name) {
            // Beside a shared holder that is on record, no exclusive one can be hiding.
            Some((_, Mode::Shared)) => !reading.is_shared(),
            found => found.is_some(),
        };
        let names: Vec<_> = granted.iter().map(|&(name, _)| name).collect();
        let damage = self.unrecorded(self.readings.iter().filter(may_hide_a_rival))?;
        let damage = damage.or_else(|| self.site.held_elsewhere(&names));
        // A holder that is dying looks like this for a moment, so it is worth a second look.
        damage.map_or(Ok(()), |message| Err(Outage { patience: Duration::from_millis(250), message }.into()))
    }

    fn write(&mut self, commit: &Commit) -> Result<Wakeups> {
        let (site, token, now) = (self.site, self.token, self.now);
        let (directory, mut wakeups) = (site.directory()?, Wakeups::default());
        for (name, revision) in &commit.revisions {
            self.bucket(name)?.record_revision(name, *revision)?;
        }
        let mut paused = BTreeSet::new();
        for write in &commit.writes {
            let reading = self.readings.iter().find(|reading| reading.name == write.name);
            let before = reading.zip(write.before.as_ref()).and_then(|(reading, before)| reading.find(before.key()));
            let bucket = self.buckets.get_mut(&BucketId::of(&write.name)).context("the bucket is not open")?;
            writing::apply(bucket, write, before, now)?;
            match before {
                Some(other) if other.stored.entry.token != token => {
                    writing::tell_owner(directory, other, &mut wakeups)?
                }
                // Whoever comes next must not find a mark without its entry.
                Some(own) if own.stored.entry.grant().is_some() && (write.after.is_none() || commit.leaves) => {
                    site.unmark(&write.name);
                }
                _ => {}
            }
            if write.before.iter().chain(&write.after).any(|entry| entry.is_pause()) {
                paused.insert(BucketId::of(&write.name));
            }
        }
        for write in &commit.writes {
            writing::tell_watchers(directory, self.bucket(&write.name)?, write, token, now, &mut wakeups)?;
        }
        for (id, bucket) in &mut self.buckets {
            if paused.contains(id) {
                let copy: Vec<_> =
                    bucket.first_items()?.into_iter().filter(stored::is_pause).flat_map(|it| it.encode()).collect();
                Memory::of(&site.location).replace(Topic::Pauses(*id), &|_| Ok(copy.clone()))?;
            }
            bucket.save()?;
            if paused.contains(id) {
                bucket.file()?.sync_data().map_err(explain_io)?;
            }
            for (name, token) in &bucket.format1_waiters {
                wakeups.add(directory, fifo::format1_file_name(*token, name))?;
            }
        }
        Ok(wakeups)
    }
}
