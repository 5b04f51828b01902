//! Where entries are kept. A store keeps them in order, knows which are still
//! attended, and wakes those who wait. It decides nothing.

pub mod address;
pub mod entry;
mod file;
#[cfg(test)]
mod fuzz;
pub mod ledger;
mod outage;
#[cfg(feature = "remote")]
mod remote;
mod secrets;

use std::fmt;
use std::os::fd::{BorrowedFd, OwnedFd, RawFd};
use std::time::Duration;

use anyhow::Result;

use crate::name::Name;
use crate::queue::Mode;
use crate::sys::clock::Instant;
use address::Address;
use entry::{Entry, Stamp, Token};
use ledger::Revision;

pub use outage::{Deadline, Outage, retry};

/// Of everything stored. A store in any other format is refused.
const FORMAT: u8 = 1;

/// Opens a store for the caller whose entries carry `token`. Touches nothing yet.
pub fn open(address: &Address, token: Token) -> Result<Box<dyn Store>> {
    match address {
        Address::Directory(place) => Ok(Box::new(file::FileStore::new(place.clone(), token)?)),
        #[cfg(feature = "remote")]
        Address::Server(url) => remote::open(url, token),
        #[cfg(not(feature = "remote"))]
        Address::Server(_) => anyhow::bail!("this mutex was built without Redis and etcd; install the default build"),
    }
}

pub trait Store {
    /// The named locks, in that order.
    fn read(&mut self, names: &[Name], scope: Scope) -> Result<Snapshot>;

    /// Every lock in use, with at least this many of its waiters.
    fn list(&mut self, waiters: usize) -> Result<Snapshot>;

    /// Reads, asks `decide`, and commits its answer as one step. May ask again.
    fn transact(&mut self, names: &[Name], scope: Scope, decide: Decide) -> Result<()>;

    /// Sleeps until a descriptor is ready, `until` comes, or what is watched
    /// may have changed since it was last read. Returns whether it may have.
    fn wait(&mut self, watch: Watch, fds: &[BorrowedFd], until: Option<Instant>) -> Result<bool>;

    /// Stops attending the caller's entries, which ends them unless they have a stay.
    fn leave(&mut self, names: &[Name]) -> Result<()>;

    /// The caller's lease, if the store has leases and the caller has entries.
    fn lease(&self) -> Option<Lease> {
        None
    }

    /// Extends that lease. False if it is already over.
    fn renew(&mut self) -> Result<bool> {
        Ok(true)
    }

    /// Has this process continued, if it is stopped, when one of its entries is amended.
    /// Where there is a lease, its guard does that.
    fn resume_on_orders(&mut self) -> Result<()> {
        Ok(())
    }

    /// The descriptors whose being open keeps these entries attended.
    fn lifelines(&self, _names: &[Name]) -> Vec<RawFd> {
        Vec::new()
    }

    /// Attends entries that another process made, given its lifelines and its lease.
    fn adopt(&mut self, names: &[Name], lifelines: Vec<OwnedFd>, lease: Option<Lease>) -> Result<()>;

    /// Drops whatever would not survive a fork. The next call makes it again.
    fn rest(&mut self) {}
}

pub type Decide<'a> = &'a mut dyn FnMut(&Snapshot) -> Result<Commit>;

impl dyn Store + '_ {
    /// The named locks, or all if none is named, through any short outage.
    pub fn survey(&mut self, names: &[Name], waiters: usize) -> Result<Snapshot> {
        retry(|| if names.is_empty() { self.list(waiters) } else { self.read(names, Scope::Front(waiters)) })
    }

    /// `transact`, for a decision that also has a result.
    pub fn change<T>(
        &mut self,
        names: &[Name],
        scope: Scope,
        mut decide: impl FnMut(&Snapshot, &mut Commit) -> Result<T>,
    ) -> Result<T> {
        let mut result = None;
        self.transact(names, scope, &mut |snapshot| {
            let mut commit = Commit::default();
            result = Some(decide(snapshot, &mut commit)?);
            Ok(commit)
        })?;
        Ok(result.expect("a transaction decides at least once"))
    }
}

/// The part of each queue that a caller needs. A store may give more.
#[derive(Clone, Copy)]
pub enum Scope {
    /// The caller's entry.
    Own,
    /// That, and its blockers; or, if it has none, everyone who may go.
    Turn(Mode),
    /// The holders and this many waiters.
    Front(usize),
}

impl Scope {
    pub const HOLDERS: Self = Self::Front(0);
    pub const ALL: Self = Self::Front(usize::MAX);
}

pub struct Snapshot {
    pub locks: Vec<Lock>,
    pub now: Stamp,
    /// For this long, the server may have holders that it has forgotten.
    pub settling: Option<Duration>,
    /// Set if the store knows of a holder that it has no entry for. It grants nothing of that name.
    pub damage: Option<Outage>,
}

impl Snapshot {
    /// For a caller that must see every holder.
    pub fn check_intact(&self) -> Result<()> {
        self.damage.clone().map_or(Ok(()), |damage| Err(damage.into()))
    }
}

pub struct Lock {
    pub name: Name,
    /// In order of arrival.
    pub entries: Vec<Entry>,
    /// `None` if the name is new, or was last used too long ago.
    pub revision: Option<Revision>,
    /// Above every revision that the name has had.
    pub next_revision: Revision,
}

impl Lock {
    /// The holders and waiters.
    pub fn queue(&self) -> impl DoubleEndedIterator<Item = &Entry> {
        self.entries.iter().filter(|entry| entry.counts())
    }

    pub fn holders(&self) -> impl Iterator<Item = &Entry> {
        self.queue().filter(|entry| entry.grant.is_some())
    }

    pub fn waiters(&self) -> impl Iterator<Item = &Entry> {
        self.queue().filter(|entry| entry.grant.is_none())
    }

    pub fn find(&self, token: Token) -> Option<&Entry> {
        self.entries.iter().find(|entry| entry.token == token)
    }

    /// The queue in front of that entry, or all of it for a newcomer.
    pub fn ahead_of(&self, token: Token) -> impl DoubleEndedIterator<Item = &Entry> {
        let end = self.entries.iter().position(|entry| entry.token == token).unwrap_or(self.entries.len());
        self.entries[..end].iter().filter(|entry| entry.counts())
    }
}

#[derive(Default)]
pub struct Commit {
    /// Each replaces the entry with its token, or joins the end of the queue.
    /// One that `is_over` is removed.
    pub entries: Vec<(Name, Entry)>,
    pub revisions: Vec<(Name, Revision)>,
    /// The decision also rests on nobody else having joined or been granted
    /// since the snapshot. Without this, only what is replaced must be unchanged.
    pub exact: bool,
}

#[derive(Clone, Copy)]
pub enum Watch<'a> {
    /// The entries that the caller holds.
    Own,
    /// Some entries of one name, and the caller's if it has any.
    Others(&'a Name, &'a [Entry]),
}

#[derive(Clone, Copy, serde::Serialize, serde::Deserialize)]
pub struct Lease {
    pub length: Duration,
    /// When the last renewal that succeeded was sent.
    pub renewed: Instant,
}

impl Lease {
    fn at(self, share: f64) -> Instant {
        self.renewed + self.length.mul_f64(share)
    }

    /// Early enough that an outage of a third of the lease, and one request
    /// lost in it, end before `doubtful`.
    pub fn due(self) -> Instant {
        self.at(0.2)
    }

    /// No job is started on a lease this old.
    pub fn stale(self) -> Instant {
        self.at(0.5)
    }

    /// When the job is told to stop.
    pub fn doubtful(self) -> Instant {
        self.at(0.75)
    }

    /// When the job is killed.
    pub fn last_safe(self) -> Instant {
        self.at(0.9)
    }

    pub fn retry_after(self) -> Duration {
        self.length / 20
    }
}

fn unknown_format(version: impl fmt::Display) -> anyhow::Error {
    anyhow::anyhow!("it has format version {version}, and this mutex knows only version {FORMAT}; upgrade mutex")
}
