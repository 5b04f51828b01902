//! The local store: a directory of bucket files, with a FIFO for each entry.

mod bucket;
mod directory;
mod life;
pub(super) mod page;
mod session;
mod view;

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd, RawFd};

use anyhow::{Context, Result};
use nix::sys::signal::Signal;

use super::address::Place;
use super::entry::{Stamp, Token};
use super::{Decide, Lease, Scope, Snapshot, Store, Watch};
use crate::name::Name;
use crate::sys::clock::{Instant, earliest};
use crate::sys::process::Here;
use crate::sys::signal::Masked;
use crate::sys::{lock, poll};
use bucket::{Access, Bucket, BucketId};
use directory::Directory;
use session::{Own, Session};

pub struct FileStore {
    place: Place,
    token: Token,
    directory: Option<Directory>,
    own: BTreeMap<Name, Own>,
    /// Whether the last try met a bucket that stays locked.
    is_stalled: bool,
}

impl FileStore {
    pub fn new(place: Place, token: Token) -> Result<Self> {
        Here::get()?;
        Ok(Self { place, token, directory: None, own: BTreeMap::new(), is_stalled: false })
    }

    /// Runs `work` with the buckets locked. Reading creates nothing, and sees a missing store as empty.
    fn enter<T>(&mut self, ids: Vec<BucketId>, access: Access, work: impl FnOnce(Session) -> Result<T>) -> Result<T> {
        let entered = (|| {
            if self.directory.is_none() {
                self.directory = Directory::open(&self.place, access)?;
            }
            // Suspended in here, this process would hold up everyone else.
            let _unstoppable = Masked::block(Signal::SIGTSTP | Signal::SIGTTIN | Signal::SIGTTOU)?;
            let mut buckets = BTreeMap::new();
            if let Some(directory) = &self.directory {
                // One order for all callers, so that none waits for another in a circle.
                for id in BTreeSet::from_iter(ids) {
                    buckets.insert(id, Bucket::open(directory, id, access)?);
                }
            }
            work(Session { buckets, token: self.token, own: &mut self.own, now: now() })
        })();
        self.is_stalled = entered.as_ref().is_err_and(|error| error.is::<bucket::Stall>());
        entered.with_context(|| format!("cannot use the store {}", self.place.path))
    }
}

fn now() -> Stamp {
    Stamp(0) + Instant::now().since_boot()
}

fn buckets_of(names: &[Name]) -> Vec<BucketId> {
    names.iter().map(BucketId::of).collect()
}

impl Store for FileStore {
    fn read(&mut self, names: &[Name], scope: Scope) -> Result<Snapshot> {
        self.enter(buckets_of(names), Access::Read, |mut session| Ok(session.snapshot(names, scope)?.0))
    }

    fn list(&mut self, waiters: usize) -> Result<Snapshot> {
        let (mut locks, mut damage) = (Vec::new(), None);
        for id in BucketId::all() {
            self.enter(vec![id], Access::Read, |mut session| {
                let Some(bucket) = session.buckets.get_mut(&id) else { return Ok(()) };
                let names = bucket.names()?;
                let unnamed = if names.is_empty() { life::unrecorded_in_empty(bucket.directory, id)? } else { None };
                let (part, _) = session.snapshot(&names, Scope::Front(waiters))?;
                locks.extend(part.locks);
                damage = damage.take().or(part.damage).or(unnamed);
                Ok(())
            })?;
        }
        Ok(Snapshot { locks, now: now(), settling: None, damage })
    }

    fn transact(&mut self, names: &[Name], scope: Scope, decide: Decide) -> Result<()> {
        // The decision's own error is not the store's, and is passed on as it is.
        self.enter(buckets_of(names), Access::Write, |mut session| {
            let (snapshot, pages) = session.snapshot(names, scope)?;
            let commit = match decide(&snapshot) {
                Ok(commit) => commit,
                Err(refusal) => return Ok(Err(refusal)),
            };
            session.claim(&snapshot, &commit)?;
            session.apply(commit, &pages).map(Ok)
        })?
    }

    fn wait(&mut self, watch: Watch, fds: &[BorrowedFd], until: Option<Instant>) -> Result<bool> {
        let (mut others, mut timer) = (Vec::new(), None);
        if let (Watch::Others(name, entries), Some(directory)) = (watch, &self.directory) {
            for entry in entries {
                let Some(end) = life::end_of(directory, name, entry)? else { return Ok(true) };
                others.extend(end.fd);
                timer = earliest([timer, end.at.map(|at| Instant::now() + at.since(now()))]);
            }
        }
        for (name, own) in &mut self.own {
            if let (Some(successor), Some(directory)) = (own.successor.take(), &self.directory) {
                life::ring(directory, name, successor)?;
            }
        }
        let bells = self.own.values().map(|own| own.fifo.as_fd());
        let all: Vec<_> = bells.chain(others.iter().map(AsFd::as_fd)).chain(fds.iter().copied()).collect();
        let ready = poll::wait(&all, earliest([timer, until]))?;
        self.own.values().zip(&ready).filter(|(_, rung)| **rung).for_each(|(own, _)| life::silence(&own.fifo));
        Ok(ready[..all.len() - fds.len()].contains(&true) || timer.is_some_and(Instant::has_passed))
    }

    fn leave(&mut self, names: &[Name]) -> Result<()> {
        let names: Vec<_> = names.iter().filter(|&name| self.own.contains_key(name)).cloned().collect();
        let buckets = if self.is_stalled { Vec::new() } else { buckets_of(&names) };
        let removed = self.enter(buckets, Access::Write, |mut session| {
            names.iter().try_for_each(|name| session.view(name).map_or(Ok(()), |mut view| view.leave()))
        });
        // Even without that, closing the FIFOs ends the entries. It comes
        // second so that whoever it wakes finds the buckets free.
        if let Some(directory) = &self.directory {
            for name in &names {
                life::unmark(directory, name)?;
                self.own.remove(name);
                life::remove_fifo(directory, name, self.token);
            }
        }
        removed
    }

    fn resume_on_orders(&mut self) -> Result<()> {
        Ok(self.own.values().try_for_each(|own| lock::resume_on_input(&own.fifo))?)
    }

    fn lifelines(&self, names: &[Name]) -> Vec<RawFd> {
        let fifos = names.iter().filter_map(|name| self.own.get(name)).map(|own| own.fifo.as_raw_fd());
        self.directory.iter().map(|directory| directory.as_fd().as_raw_fd()).chain(fifos).collect()
    }

    fn adopt(&mut self, names: &[Name], lifelines: Vec<OwnedFd>, _: Option<Lease>) -> Result<()> {
        let mut lifelines = lifelines.into_iter().map(File::from);
        self.directory = lifelines.next().map(Directory::from);
        self.own = names.iter().cloned().zip(lifelines.map(|fifo| Own { fifo, page: None, successor: None })).collect();
        Ok(())
    }
}
