//! The one rule of who goes.
//!
//! Each entry has a limit, and goes when its position is within the smallest limit among
//! itself and those ahead of it. Every holder is ahead of every waiter.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use minicbor::{Decode, Encode};

use super::token::Token;

pub const MAX_SLOTS: u16 = 256;

/// How many may hold together. A pause has the limit zero.
pub type Limit = usize;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Encode, Decode)]
pub enum Mode {
    #[n(0)]
    Exclusive,
    /// Two or more.
    #[n(1)]
    Slots(#[n(0)] u16),
    #[n(2)]
    Shared,
}

impl Mode {
    pub fn limit(self) -> Limit {
        match self {
            Self::Exclusive => 1,
            Self::Slots(slots) => slots.max(1).into(),
            Self::Shared => Limit::MAX,
        }
    }

    /// Whether a hold in this mode promises all that one in `wanted` would.
    pub fn covers(self, wanted: Self) -> bool {
        self.limit() <= wanted.limit()
    }
}

/// Counts arrivals. A call has the same ticket in all its queues, so two calls never wait for each other.
pub type Ticket = u64;

/// Where a waiter stands. The smaller place goes first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Place {
    priority: Reverse<i32>,
    pub ticket: Ticket,
    pub token: Token,
}

impl Place {
    /// Behind everybody.
    pub const LAST: Self = Self::new(i32::MIN, Ticket::MAX, Token([u8::MAX; 16]));
    pub const BYTES: usize = 28;

    pub const fn new(priority: i32, ticket: Ticket, token: Token) -> Self {
        Self { priority: Reverse(priority), ticket, token }
    }

    /// Bytes that sort as places do.
    pub fn to_bytes(self) -> [u8; Self::BYTES] {
        let mut bytes = [0; Self::BYTES];
        bytes[..4].copy_from_slice(&i32::MAX.abs_diff(self.priority.0).to_be_bytes());
        bytes[4..12].copy_from_slice(&self.ticket.to_be_bytes());
        bytes[12..].copy_from_slice(&self.token.0);
        bytes
    }
}

/// All that the rule needs to know of a set of entries.
#[derive(Clone, Copy)]
pub struct Ahead {
    count: usize,
    limit: Limit,
}

impl Ahead {
    pub const NOBODY: Self = Self { count: 0, limit: Limit::MAX };

    pub fn of(limits: impl IntoIterator<Item = Limit>) -> Self {
        limits.into_iter().fold(Self::NOBODY, Self::and)
    }

    #[must_use]
    pub fn and(self, limit: Limit) -> Self {
        Self { count: self.count + 1, limit: self.limit.min(limit) }
    }

    /// The rule.
    pub fn admits(self, limit: Limit) -> bool {
        self.count < self.limit.min(limit)
    }

    /// Whether nobody can go behind these, in any mode.
    pub fn is_full(self) -> bool {
        !self.admits(Limit::MAX)
    }
}

/// `None` if an entry with this limit may go. Otherwise the fewest of those ahead that keep it
/// waiting all by themselves, so that it can sleep until one of them changes.
///
/// `ahead` is nearest first, and is read no further than needed.
pub fn blockers<T>(limit: Limit, ahead: impl Iterator<Item = T>, limit_of: impl Fn(&T) -> Limit) -> Option<Vec<T>> {
    let mut seen = Ahead::NOBODY;
    let mut nearest = Vec::new();
    let (mut smallest, mut strictest) = (limit, 0);
    for entry in ahead {
        let its = limit_of(&entry);
        seen = seen.and(its);
        if its < smallest {
            (smallest, strictest) = (its, nearest.len());
        }
        nearest.push(entry);
        if !seen.admits(limit) {
            // The entry with the smallest limit must be among them, wherever it stands.
            let needed = smallest.max(1);
            nearest.swap(strictest, strictest.min(needed - 1));
            nearest.truncate(needed);
            return Some(nearest);
        }
    }
    None
}

/// The slot numbers, from 1, that are not taken.
pub fn free_slots(taken: impl Iterator<Item = u32>) -> impl Iterator<Item = u32> {
    let taken: BTreeSet<_> = taken.collect();
    (1..).filter(move |slot| !taken.contains(slot))
}
