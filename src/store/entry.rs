//! One caller's place in the queue of one name.
//!
//! These types are stored as postcard encodes them, so the order of their
//! fields and variants is part of the format.

use std::ops::Add;
use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize};

use super::ledger::Revision;
use crate::queue::Mode;
use crate::sys::process::ProcessId;

pub type Token = uuid::Uuid;

/// Asks the kernel directly. In a static binary, uuid's own source opens two devices first.
pub fn new_token() -> anyhow::Result<Token> {
    let mut bytes = [0; 16];
    rustix::rand::getrandom(&mut bytes, rustix::rand::GetRandomFlags::empty())?;
    Ok(uuid::Builder::from_random_bytes(bytes).into_uuid())
}

/// Microseconds on a store's clock. Only differences within one store mean anything.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Stamp(pub u64);

impl Stamp {
    pub fn wall_clock() -> Self {
        Self(0) + SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default()
    }

    /// Zero if `earlier` is not.
    pub fn since(self, earlier: Self) -> Duration {
        Duration::from_micros(self.0.saturating_sub(earlier.0))
    }
}

impl Add<Duration> for Stamp {
    type Output = Self;

    fn add(self, duration: Duration) -> Self {
        Self(self.0.saturating_add(duration.as_micros() as u64))
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Entry {
    pub token: Token,
    pub mode: Mode,
    pub kind: Kind,
    /// When it joined, or when it was granted.
    pub since: Stamp,
    pub grant: Option<Grant>,
    pub order: Option<Order>,
    /// Until then it counts even with nobody attending: `--detach` and
    /// `--min-hold`. The store clears this when the time is up.
    pub stays_until: Option<Stamp>,
    /// The job, or the owner of a `lock`, or else the `mutex` that waits.
    pub process: Option<ProcessId>,
    pub who: Who,
    /// Found out by the store on each read.
    #[serde(skip)]
    pub care: Care,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Kind {
    Run { grace: Duration },
    Lock,
    Detached,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Grant {
    pub revision: Revision,
    pub slot: u32,
    pub term: Option<Term>,
    pub min_hold_ends: Option<Stamp>,
}

/// A `--ttl`, as last set.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Term {
    pub ttl: Duration,
    pub ends: Stamp,
}

impl Term {
    pub fn starting(now: Stamp, ttl: Duration) -> Self {
        Self { ttl, ends: now + ttl }
    }
}

/// What the process that attends an entry is asked to do.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Order {
    /// Leave. The entry stops counting at once.
    Release,
    /// Stop the job and then leave. The entry counts until then.
    Stop,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Who {
    pub program: String,
    pub uid: u32,
    /// Looked up only for a remote store; locally, readers look up `uid`.
    pub user: Option<String>,
    pub host: String,
    pub note: Option<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Care {
    /// A `mutex` process looks after the entry.
    #[default]
    Attended,
    /// None does, but the job or the owner lives.
    Orphaned,
    Alone,
}

impl Entry {
    /// Whether it has a place in the queue.
    pub fn counts(&self) -> bool {
        self.stays_until.is_some() || (self.care != Care::Alone && self.order != Some(Order::Release))
    }

    /// Whether nobody needs it any more, not even to read its order.
    pub fn is_over(&self) -> bool {
        !self.counts() && self.care != Care::Attended
    }

    /// Whether its holder is done, so that at most a `--min-hold` is left of it.
    pub fn is_done(&self) -> bool {
        self.order == Some(Order::Release) || (self.care == Care::Alone && self.kind != Kind::Detached)
    }

    /// Whether the owner that it holds for, or the `mutex` that waited, ran here and is gone, so that its attendant is about to leave.
    pub fn is_abandoned(&self) -> bool {
        let lasts_for_process = (self.kind == Kind::Lock) == self.grant.is_some();
        lasts_for_process && !self.is_done() && self.process.is_some_and(|process| process.has_ended())
    }

    pub fn term(&self) -> Option<Term> {
        self.grant?.term
    }

    pub fn slot(&self) -> Option<u32> {
        self.grant.map(|grant| grant.slot)
    }

    /// The stay that the grant calls for.
    pub fn planned_stay(&self, now: Stamp) -> Option<Stamp> {
        let detached = self.term().filter(|_| self.kind == Kind::Detached && self.order.is_none());
        // On etcd `now` is each caller's own, and a slow clock must not stretch the hold.
        let min_hold = self.grant?.min_hold_ends.map(|end| end.min(now + end.since(self.since)));
        detached.map(|term| term.ends).max(min_hold).filter(|&end| end > now)
    }

    /// After a release or a new term. Only a detached hold's stay follows those.
    pub fn replan_stay(&mut self, now: Stamp) {
        if self.kind == Kind::Detached {
            self.stays_until = self.planned_stay(now);
        }
    }
}
