//! One call's part in one lock, and its states.
//!
//! ```text
//! Waiting ⇄ Called → Asleep          a waiter that does not answer is passed until it wakes
//!    │  └──────────→ Withdrawn       by cancel or --replace
//!    ▼
//! Held → Leftovers → Stopping        work is running in all three
//!    └──────┴──────────┴→ Lingering  the work is over, and --min-hold is not
//!                       → Released   or the entry is simply removed
//! ```
//!
//! The numbers are the tags of the stored format. A later release may add fields with new
//! numbers, but never reuse one.

use std::time::Duration;

use minicbor::{Decode, Encode};

use super::queue::{Limit, Mode, Place, Ticket};
use super::revision::Revision;
use super::stamp::Stamp;
use super::token::Token;
use crate::sys::process_id::ProcessId;

#[derive(Clone, Debug, PartialEq, Encode, Decode)]
#[cbor(map)]
pub struct Entry {
    #[n(0)]
    pub token: Token,
    #[n(1)]
    pub state: State,
    #[n(2)]
    pub kind: Kind,
    #[n(3)]
    pub mode: Mode,
    #[n(4)]
    pub priority: i32,
    #[n(5)]
    pub ticket: Ticket,
    /// When the call came.
    #[n(6)]
    pub since: Stamp,
    /// The job, the owner of a `lock`, a process that either left running, or the `mutex` that waits.
    #[n(7)]
    pub process: Option<ProcessId>,
    #[n(8)]
    pub who: Who,
    /// Set if the call agreed to be replaced, by asking to replace others.
    #[n(9)]
    pub replace: Option<Replace>,
    /// Set if the call wants only this many of its names.
    #[n(10)]
    pub any: Option<u16>,
    /// The holds that this waiter runs inside of.
    #[n(11)]
    pub within: Vec<Enclosing>,
}

#[derive(Clone, Debug, PartialEq, Encode, Decode)]
pub enum State {
    #[n(0)]
    Waiting,
    /// Its turn has come, and the caller with this token has asked it to show that it is awake.
    #[n(1)]
    Called(#[n(0)] Token),
    /// It did not answer. Others pass it until it does.
    #[n(2)]
    Asleep,
    /// Out of the queue, and kept only until its process has read why.
    #[n(3)]
    Withdrawn(#[n(0)] Withdrawal),
    #[n(4)]
    Held(#[n(0)] Grant),
    /// The job failed or the script was killed, and this program of theirs is still running.
    #[n(5)]
    Leftovers(#[n(0)] Grant, #[n(1)] String),
    /// The work must stop. The lock is held until it has.
    #[n(6)]
    Stopping(#[n(0)] Grant, #[n(1)] Ending),
    /// The work is over, and only its `--min-hold` keeps the lock.
    #[n(7)]
    Lingering(#[n(0)] Grant),
    /// No longer a holder, and kept only until its process has noticed.
    #[n(8)]
    Released(#[n(0)] Grant),
    /// Not a caller but a `mutex pause`, which admits nobody until that time, or until `resume`.
    #[n(9)]
    Paused(#[n(0)] Option<Stamp>),
}

#[derive(Clone, Copy, Debug, PartialEq, Encode, Decode)]
pub enum Kind {
    /// Lasts for a job, which has this long between TERM and KILL.
    #[n(0)]
    Run(#[n(0)] Duration),
    /// Lasts for an owner.
    #[n(1)]
    Lock,
    /// Lasts for a time, with no process.
    #[n(2)]
    Detached,
    /// The job of a `run --token`. It shares the slot of the hold that it runs under.
    #[n(3)]
    Step {
        #[n(0)]
        grace: Duration,
        #[n(1)]
        under: Token,
    },
}

impl Kind {
    /// `None` if there is no job to stop.
    pub fn grace(self) -> Option<Duration> {
        match self {
            Self::Run(grace) | Self::Step { grace, .. } => Some(grace),
            Self::Lock | Self::Detached => None,
        }
    }

    /// For a step, the hold that it runs under.
    pub fn under(self) -> Option<Token> {
        if let Self::Step { under, .. } = self { Some(under) } else { None }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Encode, Decode)]
#[cbor(map)]
pub struct Grant {
    #[n(0)]
    pub at: Stamp,
    #[n(1)]
    pub revision: Revision,
    #[n(2)]
    pub slot: u32,
    #[n(3)]
    pub ttl: Option<Ttl>,
    #[n(4)]
    pub min_hold_ends: Option<Stamp>,
}

/// A `--ttl`, as last set.
#[derive(Clone, Copy, Debug, PartialEq, Encode, Decode)]
pub struct Ttl {
    #[n(0)]
    pub length: Duration,
    #[n(1)]
    pub ends: Stamp,
}

impl Ttl {
    pub fn starting(now: Stamp, length: Duration) -> Self {
        Self { length, ends: now + length }
    }
}

/// Why a hold ends before its work does.
#[derive(Clone, Debug, PartialEq, Encode, Decode)]
pub enum Ending {
    /// Its `--ttl`, of this length, ran out.
    #[n(0)]
    Expired(#[n(0)] Duration),
    #[n(1)]
    Forced(#[n(0)] User),
    #[n(2)]
    Replaced(#[n(0)] Who),
    /// Its lease ended, or all its processes died.
    #[n(3)]
    Lost,
}

#[derive(Clone, Debug, PartialEq, Encode, Decode)]
pub enum Withdrawal {
    #[n(0)]
    Cancelled(#[n(0)] User),
    #[n(1)]
    Replaced(#[n(0)] Who),
}

#[derive(Clone, Copy, Debug, PartialEq, Encode, Decode)]
#[cbor(index_only)]
pub enum Replace {
    #[n(0)]
    Waiters,
    #[n(1)]
    All,
}

/// A hold of a job or script that a call was started by.
#[derive(Clone, Copy, Debug, PartialEq, Encode, Decode)]
pub struct Enclosing {
    #[n(0)]
    pub token: Token,
    #[n(1)]
    pub position: Position,
}

#[derive(Clone, Copy, Debug, PartialEq, Encode, Decode)]
#[cbor(index_only)]
pub enum Position {
    /// The holder waits for the call, so the hold cannot end before it.
    #[n(0)]
    Foreground,
    #[n(1)]
    Background,
}

#[derive(Clone, Debug, PartialEq, Encode, Decode)]
#[cbor(map)]
pub struct Who {
    /// The command's or the script's file name, never its arguments.
    #[n(0)]
    pub program: String,
    #[n(1)]
    pub user: User,
    #[n(2)]
    pub note: Option<String>,
}

impl Who {
    /// With the note cut, to be kept beside something else.
    #[must_use]
    pub fn abridged(&self) -> Self {
        const NOTE_BYTES: usize = 200;
        let note = self.note.as_ref().map(|note| note[..note.floor_char_boundary(NOTE_BYTES)].to_owned());
        Self { note, ..self.clone() }
    }
}

#[derive(Clone, Debug, PartialEq, Encode, Decode)]
#[cbor(map)]
pub struct User {
    #[n(0)]
    pub uid: u32,
    /// Stored only on a server. Locally readers look up `uid`, which spares every caller that cost.
    #[n(1)]
    pub name: Option<String>,
    #[n(2)]
    pub host: String,
}

/// Whose entries a caller may end.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Authority {
    /// Root's, and everybody's on a server, where user ids mean nothing.
    Anyones,
    OwnUser(u32),
}

impl Authority {
    pub fn covers(self, entry: &Entry) -> bool {
        self == Self::Anyones || self == Self::OwnUser(entry.who.user.uid)
    }
}

/// How long an entry lasts with no process behind it. The store times this.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Retention {
    None,
    Until(Stamp),
    Forever,
}

/// Where a store files an entry within its lock. The holders sort before the waiters.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Key {
    /// With the slot, which is zero for a pause.
    Holder(u32, Token),
    Waiter(Place),
}

impl Key {
    pub fn token(self) -> Token {
        match self {
            Self::Holder(_, token) => token,
            Self::Waiter(place) => place.token,
        }
    }
}

impl Entry {
    pub fn place(&self) -> Place {
        Place::new(self.priority, self.ticket, self.token)
    }

    /// The token of the hold that it is part of.
    pub fn hold(&self) -> Token {
        self.kind.under().unwrap_or(self.token)
    }

    pub fn key(&self) -> Key {
        match (&self.state, self.grant()) {
            (State::Paused(_), _) => Key::Holder(0, self.token),
            (_, Some(grant)) => Key::Holder(grant.slot, self.token),
            (_, None) => Key::Waiter(self.place()),
        }
    }

    /// The grant that it has, or had.
    pub fn grant(&self) -> Option<Grant> {
        match self.state {
            State::Held(grant)
            | State::Leftovers(grant, _)
            | State::Stopping(grant, _)
            | State::Lingering(grant)
            | State::Released(grant) => Some(grant),
            State::Waiting | State::Called(_) | State::Asleep | State::Withdrawn(_) | State::Paused(_) => None,
        }
    }

    /// Whether it stands for work that may be running.
    pub fn is_working(&self) -> bool {
        matches!(self.state, State::Held(_) | State::Leftovers(..) | State::Stopping(..))
    }

    /// Whether it wants a turn, even if it is asleep just now.
    pub fn is_waiting(&self) -> bool {
        matches!(self.state, State::Waiting | State::Called(_) | State::Asleep)
    }

    pub fn is_pause(&self) -> bool {
        matches!(self.state, State::Paused(_))
    }

    pub fn limit(&self) -> Limit {
        if self.is_pause() { 0 } else { self.mode.limit() }
    }

    pub fn retention(&self) -> Retention {
        let until = match (&self.state, self.grant()) {
            (State::Paused(None), _) => return Retention::Forever,
            (State::Paused(until), _) => *until,
            (State::Released(_), _) | (_, None) => None,
            (State::Held(_), Some(grant)) if self.kind == Kind::Detached => {
                grant.ttl.map(|ttl| ttl.ends).max(grant.min_hold_ends)
            }
            (_, Some(grant)) => grant.min_hold_ends,
        };
        until.map_or(Retention::None, Retention::Until)
    }

    /// Moves all its times to another clock.
    pub fn convert_stamps(&mut self, convert: impl Fn(Stamp) -> Stamp) {
        let stamps: Vec<_> = match &mut self.state {
            State::Held(grant)
            | State::Leftovers(grant, _)
            | State::Stopping(grant, _)
            | State::Lingering(grant)
            | State::Released(grant) => {
                let ttl_end = grant.ttl.as_mut().map(|ttl| &mut ttl.ends);
                [Some(&mut grant.at), ttl_end, grant.min_hold_ends.as_mut()].into_iter().flatten().collect()
            }
            State::Paused(until) => until.iter_mut().collect(),
            State::Waiting | State::Called(_) | State::Asleep | State::Withdrawn(_) => Vec::new(),
        };
        stamps.into_iter().chain([&mut self.since]).for_each(|stamp| *stamp = convert(*stamp));
    }

    #[must_use]
    pub fn with_state(&self, state: State) -> Self {
        Self { state, ..self.clone() }
    }
}
