//! What a store reads, and what that says of each entry: whether it counts, and whether it is over.

use std::collections::BTreeSet;
use std::ops::Deref;
use std::time::Duration;

use super::entry::{Entry, Kind, State};
use super::name::Name;
use super::queue::{Place, Ticket};
use super::revision::Revisions;
use super::stamp::Stamp;
use super::token::Token;

/// The part of each lock that a caller needs, so that a long queue costs it nothing.
/// A store may give more.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Scope {
    /// The caller's own entries.
    Own,
    /// The holders, the first `front` waiters, the `ahead` waiters just before this place, and the one at it.
    Turn { place: Place, front: usize, ahead: usize },
    /// The holders and this many waiters.
    Front(usize),
}

impl Scope {
    pub const HOLDERS: Self = Self::Front(0);
    pub const ALL: Self = Self::Front(usize::MAX);
}

#[derive(Clone, Debug)]
pub struct Snapshot {
    /// In the order asked for.
    pub locks: Vec<Lock>,
    /// On the clock that the entries' stamps follow.
    pub now: Stamp,
    /// The same moment on the wall clock.
    pub wall_clock: Stamp,
    /// Above the ticket of every call that has joined.
    pub next_ticket: Ticket,
    /// For this long, the server may have holders that it has forgotten.
    pub settling: Option<Duration>,
    /// Set, with the cause, if the store knows of a hold that it cannot show.
    pub damage: Option<String>,
}

impl Snapshot {
    pub fn lock(&self, name: &Name) -> Option<&Lock> {
        self.locks.iter().find(|lock| lock.name == *name)
    }

    /// With its clocks and none of its locks.
    #[must_use]
    pub fn times_only(&self) -> Self {
        let Self { now, wall_clock, next_ticket, settling, .. } = *self;
        Self { locks: Vec::new(), now, wall_clock, next_ticket, settling, damage: None }
    }
}

#[derive(Clone, Debug)]
pub struct Lock {
    pub name: Name,
    /// In the order of their keys: holders, and then waiters.
    pub records: Vec<Record>,
    pub coverage: Coverage,
    pub revisions: Revisions,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Coverage {
    Complete,
    /// A [`Scope::Turn`] left out some of the waiters ahead of the caller.
    Partial,
}

/// An entry, with what the store found out about it.
#[derive(Clone, Debug, PartialEq)]
pub struct Record {
    pub entry: Entry,
    pub liveness: Liveness,
    /// Whether its retention is still running.
    pub is_retained: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Liveness {
    /// A `mutex` process answers for it.
    Attended,
    /// None does, but its work is still running.
    Orphaned,
    /// Its lease has ended, perhaps early. For about this long, its work may still be stopping.
    Vanished(Duration),
    Gone,
}

impl Deref for Record {
    type Target = Entry;

    fn deref(&self) -> &Entry {
        &self.entry
    }
}

impl Record {
    /// Whether the work that it stands for has any claim to the lock left.
    pub fn is_at_work(&self, now: Stamp) -> bool {
        let ttl = self.grant().and_then(|grant| grant.ttl);
        match (self.kind, self.liveness) {
            _ if !self.is_working() => false,
            // Callers' clocks may differ, so the store's timer decides, unless it is timing a longer --min-hold.
            (Kind::Detached, _) => {
                let min_hold_ends = self.grant().and_then(|grant| grant.min_hold_ends);
                self.is_retained && ttl.is_none_or(|ttl| min_hold_ends <= Some(ttl.ends) || now < ttl.ends)
            }
            (_, Liveness::Gone) => false,
            // An owner needs no stopping, so its --ttl works with no process to enforce it.
            (Kind::Lock, Liveness::Orphaned) => ttl.is_none_or(|ttl| now < ttl.ends),
            _ => true,
        }
    }

    /// Whether its work has ended with nobody there to write that down.
    pub fn has_died(&self, now: Stamp) -> bool {
        self.is_working() && !self.is_at_work(now)
    }

    /// Whether it takes up room in its lock.
    pub fn counts(&self, now: Stamp) -> bool {
        match self.state {
            State::Waiting | State::Called(_) => self.liveness == Liveness::Attended,
            State::Asleep | State::Withdrawn(_) | State::Released(_) => false,
            _ => self.is_retained || self.is_at_work(now),
        }
    }

    /// Whether a process will still read it.
    pub fn has_reader(&self) -> bool {
        self.liveness == Liveness::Attended
            && (self.kind != Kind::Detached || self.grant().is_none())
            && !self.is_pause()
    }

    /// Whether nobody needs it any more.
    pub fn is_over(&self, now: Stamp) -> bool {
        !self.counts(now) && !self.has_reader()
    }
}

impl Lock {
    pub fn find(&self, token: Token) -> Option<&Record> {
        self.records.iter().find(|record| record.token == token)
    }

    /// All that has been granted and still counts, with steps and any pause.
    pub fn holders(&self, now: Stamp) -> impl DoubleEndedIterator<Item = &Record> {
        self.records.iter().filter(move |record| !record.is_waiting() && record.counts(now))
    }

    /// One holder for each slot in use, since a step shares the slot of its hold.
    pub fn occupants(&self, now: Stamp) -> Vec<&Record> {
        let mut slots = BTreeSet::new();
        self.holders(now).filter(|holder| slots.insert(holder.grant().map(|grant| grant.slot))).collect()
    }

    /// Those who want a turn, in order. Some may be asleep.
    pub fn waiters(&self) -> impl DoubleEndedIterator<Item = &Record> {
        self.records.iter().filter(|record| record.is_waiting() && record.liveness == Liveness::Attended)
    }

    /// The waiters that go before this place.
    pub fn waiters_ahead(&self, place: Place) -> impl DoubleEndedIterator<Item = &Record> {
        self.waiters().filter(move |waiter| waiter.place() < place && waiter.token != place.token)
    }

    pub fn is_in_use(&self, now: Stamp) -> bool {
        self.holders(now).next().is_some() || self.waiters().next().is_some()
    }
}
