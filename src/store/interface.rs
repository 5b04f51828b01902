//! What every store does.

use std::fmt;
use std::os::fd::BorrowedFd;
use std::time::Duration;

use anyhow::Result;

use crate::model::commit::Commit;
use crate::model::entry::Key;
use crate::model::lease::{self, Milestone};
use crate::model::name::Name;
use crate::model::snapshot::{Record, Scope, Snapshot};
use crate::sys::clock::Instant;

pub trait Store: Send {
    /// The named locks, in that order.
    fn read(&mut self, names: &[Name], scope: Scope) -> Result<Snapshot>;

    /// Every lock that has entries, with at least this many of its waiters.
    fn list(&mut self, waiters: usize) -> Result<Snapshot>;

    /// Reads, asks `decide`, and commits its answer as one step. It may ask again.
    fn transact(&mut self, names: &[Name], scope: Scope, decide: Decide) -> Result<()>;

    /// Sleeps until a descriptor is ready, `until` comes, or one of the caller's entries or of
    /// `watched` may have changed since it was read.
    fn wait(&mut self, watched: &Watched, fds: &[BorrowedFd], until: Option<Instant>) -> Result<Wakeup>;

    fn reach(&self) -> Reach;

    /// The caller's lease, if the store has leases and the caller has entries.
    fn lease(&self) -> Option<Lease> {
        None
    }

    fn renew(&mut self) -> Result<Renewal> {
        Ok(Renewal::Extended)
    }

    /// Call before making an entry with a process behind it, and before forking. Each process
    /// forked afterwards keeps the caller's entries alive, and can [`Self::take_over`].
    fn prepare(&mut self) -> Result<()> {
        Ok(())
    }

    /// A descriptor that keeps the caller's entries alive for as long as any process has it.
    fn proof_of_life(&self) -> Option<BorrowedFd<'_>> {
        None
    }

    /// Carries on with entries that another process of this call made.
    fn take_over(&mut self, own: Vec<(Name, Key)>, lease: Option<Lease>);

    /// The caller's entries, for [`Self::take_over`].
    fn own(&self) -> Vec<(Name, Key)>;

    /// Drops whatever would not survive a fork. The next call makes it again.
    fn disconnect(&mut self) {}

    /// Undoes [`Self::prepare`], whether or not the caller's entries could be removed.
    fn close(&mut self) {}

    /// The items of a log, oldest first.
    fn read_log(&mut self, log: Log) -> Result<Vec<Vec<u8>>>;

    fn append(&mut self, log: Log, item: Vec<u8>) -> Result<()>;

    /// Replaces the items of a log with the one that `summarize` makes of them. What others
    /// append meanwhile is kept. It may do nothing if another caller is at it too.
    fn compact(&mut self, log: Log, summarize: &dyn Fn(Vec<Vec<u8>>) -> Result<Vec<u8>>) -> Result<()>;

    /// What the store has noticed in passing, for a caller that is no longer in a hurry.
    fn take_upkeep(&mut self) -> Upkeep;
}

pub type Decide<'a> = &'a mut dyn FnMut(&Snapshot) -> Result<Commit>;

impl dyn Store + '_ {
    /// [`Store::transact`], for a decision that also has a result.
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

/// Who shares a store, which says what its user ids and paths mean.
#[derive(Clone, Copy, PartialEq)]
pub enum Reach {
    OneHost,
    /// With the length of a lease.
    ManyHosts(Duration),
}

#[derive(Clone, Copy, PartialEq)]
pub enum Wakeup {
    /// [`Watched::distant`] has changed, and nothing else. A store need not tell this from `Changed`.
    Distant,
    /// The entries need reading again.
    Changed,
    /// A descriptor is ready, or the time has come.
    Unchanged,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Renewal {
    Extended,
    /// The lease had ended, or the caller's entries are gone.
    Over,
}

/// A list that callers add to without reading it. Each has a number below `history::LOGS`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Log {
    History(u8),
    /// The successes of `--once-per`. A store keeps these through a reboot, or refuses to read them.
    Periods(u8),
}

impl fmt::Display for Log {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::History(number) => write!(f, "history-{number:02}"),
            Self::Periods(number) => write!(f, "periods-{number:02}"),
        }
    }
}

/// The entries of others that a caller sleeps on.
#[derive(Default)]
pub struct Watched {
    pub near: Vec<(Name, Record)>,
    /// A waiter some places ahead, whose change lets nobody go yet.
    pub distant: Option<(Name, Record)>,
}

impl Watched {
    pub fn all(&self) -> impl Iterator<Item = &(Name, Record)> + Clone {
        self.near.iter().chain(&self.distant)
    }
}

#[derive(Default)]
pub struct Upkeep {
    /// Locks that may have dead entries, though nobody is asking for them.
    pub neglected: Vec<Name>,
    /// Logs that are due for [`Store::compact`].
    pub overgrown: Vec<Log>,
}

#[derive(Clone, Copy, minicbor::Encode, minicbor::Decode)]
pub struct Lease {
    #[n(0)]
    pub length: Duration,
    /// When the last renewal that succeeded was sent.
    #[n(1)]
    pub renewed: Instant,
}

impl Lease {
    pub fn at(self, milestone: Milestone) -> Instant {
        self.renewed + milestone.after(self.length)
    }

    pub fn retry_interval(self) -> Duration {
        lease::retry_interval(self.length)
    }
}

/// A failure that may pass.
#[derive(Clone, Debug)]
pub struct Outage {
    /// How long even a caller with no `--wait` tries again.
    pub patience: Duration,
    pub message: String,
}

impl fmt::Display for Outage {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for Outage {}

/// Something that was opened before the fork has been replaced since, so the call must begin again.
#[derive(Debug)]
pub struct Restart(pub &'static str);

impl fmt::Display for Restart {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self.0)
    }
}

impl std::error::Error for Restart {}
