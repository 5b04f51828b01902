//! What a caller does each time it looks at its queues: go, wait or give up.

use std::time::Duration;

use anyhow::Result;

use super::flocks::Flocks;
use super::{Claimant, Request};
use crate::name::Name;
use crate::queue::{self, Mode};
use crate::store::entry::{Care, Entry, Grant, Stamp, Term, Token, Who};
use crate::store::{Commit, Lock, Scope, Snapshot};
use crate::sys::process::ProcessId;

pub enum Turn {
    /// With the grant of the first name.
    Go(Grant),
    Wait(Obstacle),
    /// With whether what is in the way is about to go.
    LockedOut(Obstacle, bool),
    QueueFull(Name),
    Conflict(String),
    Withdrawn,
    /// The caller's place was lost, with its lease or with the store's files.
    Displaced,
}

pub enum Obstacle {
    /// These entries of this name.
    Queue(Name, Vec<Entry>),
    /// Another program's flock on this path.
    File(Name),
    Settling(Name, Duration),
}

impl Obstacle {
    pub fn name(&self) -> &Name {
        let (Self::Queue(name, _) | Self::File(name) | Self::Settling(name, _)) = self;
        name
    }
}

pub struct Caller<'a> {
    pub request: &'a Request,
    pub claimant: &'a mut dyn Claimant,
    pub who: Who,
    pub token: Token,
    pub joined: bool,
    /// Whether it has tried to commit a grant.
    pub has_claimed: bool,
}

/// Why `--if-revision` fails, if it does.
pub fn conflict(request: &Request, lock: &Lock) -> Option<String> {
    let read = request.if_revision.filter(|&read| lock.revision != Some(read))?;
    Some(format!("{} may have changed since revision {read}; read its revision again and redo the work", lock.name))
}

impl Caller<'_> {
    pub fn scope(&self) -> Scope {
        match self.request.max_queue {
            Some(_) if !self.joined => Scope::ALL,
            _ => Scope::Turn(self.request.mode),
        }
    }

    pub fn decide(
        &mut self,
        snapshot: &Snapshot,
        commit: &mut Commit,
        flocks: &mut Flocks,
        may_wait: bool,
    ) -> Result<Turn> {
        let Snapshot { locks, now, settling, .. } = snapshot;
        let own: Vec<_> = locks.iter().filter_map(|lock| lock.find(self.token)).collect();
        if own.iter().any(|entry| entry.order.is_some()) {
            return Ok(Turn::Withdrawn);
        }
        // A commit whose reply was lost may have made entries, or granted them.
        self.joined |= !own.is_empty();
        if self.joined && (own.len() < locks.len() || own.iter().any(|entry| entry.care != Care::Attended)) {
            return Ok(Turn::Displaced);
        }
        if let Some(grant) = own.first().and_then(|entry| entry.grant) {
            return Ok(Turn::Go(grant));
        }
        if let Some(conflict) = conflict(self.request, &locks[0]) {
            return Ok(Turn::Conflict(conflict));
        }
        let obstacle =
            match settling.map(|left| Obstacle::Settling(locks[0].name.clone(), left)).or_else(|| self.blockers(locks))
            {
                Some(obstacle) => obstacle,
                None => match flocks.take_all(&self.request.names, self.request.mode)? {
                    Some(busy) => Obstacle::File(busy),
                    None => return self.grant(snapshot, commit).map(Turn::Go),
                },
            };
        match (&obstacle, self.request.max_queue) {
            (Obstacle::Queue(..) | Obstacle::File(_), _) if !may_wait => {
                let is_clearing = self.is_clearing(locks, &obstacle);
                return Ok(Turn::LockedOut(obstacle, is_clearing));
            }
            _ if self.joined => return Ok(Turn::Wait(obstacle)),
            // Nobody can tell yet who will hold and who will wait.
            (Obstacle::Settling(..), Some(_)) => return Ok(Turn::Wait(obstacle)),
            (_, Some(most)) => {
                if let Some(full) = locks.iter().find(|lock| lock.waiters().count() >= most) {
                    return Ok(Turn::QueueFull(full.name.clone()));
                }
                commit.exact = true;
            }
            (_, None) => {}
        }
        let entry = self.entry(*now, false)?;
        commit.entries.extend(locks.iter().map(|lock| (lock.name.clone(), entry.clone())));
        Ok(Turn::Wait(obstacle))
    }

    /// One name's blockers are enough to sleep on: all names must clear.
    fn blockers(&self, locks: &[Lock]) -> Option<Obstacle> {
        locks.iter().find_map(|lock| {
            let blockers = queue::blockers(self.request.mode, lock.ahead_of(self.token).rev(), |entry| entry.mode)?;
            Some(Obstacle::Queue(lock.name.clone(), blockers.into_iter().cloned().collect()))
        })
    }

    /// A keeper takes a moment to follow its owner, and to drop a path's flock.
    fn is_clearing(&self, locks: &[Lock], obstacle: &Obstacle) -> bool {
        let clears = |lock: &Lock| {
            let lasting =
                lock.ahead_of(self.token).rev().filter(|entry| entry.stays_until.is_some() || !entry.is_abandoned());
            queue::blockers(self.request.mode, lasting, |entry| entry.mode).is_none()
        };
        match obstacle {
            Obstacle::File(name) => {
                locks.iter().any(|lock| lock.name == *name && lock.entries.iter().any(Entry::is_done))
            }
            _ => locks.iter().all(clears),
        }
    }

    fn entry(&mut self, now: Stamp, granting: bool) -> Result<Entry> {
        let process = match self.claimant.owner() {
            Some(owner) => Some(owner.process),
            None if granting => self.claimant.job()?.map(|job| job.process),
            None => Some(ProcessId::of(std::process::id() as i32)?),
        };
        Ok(Entry {
            token: self.token,
            mode: self.request.mode,
            kind: self.claimant.kind(),
            since: now,
            grant: None,
            order: None,
            stays_until: None,
            process,
            who: self.who.clone(),
            care: Care::Attended,
        })
    }

    fn grant(&mut self, snapshot: &Snapshot, commit: &mut Commit) -> Result<Grant> {
        let (now, exclusive) = (snapshot.now, self.request.mode == Mode::Exclusive);
        let waiter = self.entry(now, true)?;
        self.has_claimed = true;
        // Once at the head of its queues, an exclusive waiter can be overtaken by nothing.
        commit.exact = !(self.joined && exclusive);
        for lock in &snapshot.locks {
            let kept = lock.revision.filter(|_| !exclusive);
            let revision = kept.unwrap_or(lock.next_revision);
            if kept.is_none() {
                commit.revisions.push((lock.name.clone(), revision));
            }
            let grant = Grant {
                revision,
                slot: queue::free_slot(lock.holders().filter_map(Entry::slot)),
                term: self.request.ttl.map(|ttl| Term::starting(now, ttl)),
                min_hold_ends: self.request.min_hold.map(|min_hold| now + min_hold),
            };
            let mut holder = Entry { grant: Some(grant), ..waiter.clone() };
            holder.stays_until = holder.planned_stay(now);
            commit.entries.push((lock.name.clone(), holder));
        }
        Ok(commit.entries[0].1.grant.expect("just granted"))
    }
}
