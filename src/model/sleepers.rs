//! Passing a waiter that does not take its turn, such as one suspended with Ctrl-Z.
//!
//! A caller that sees a waiter idle for long enough *calls* it. One that is awake answers at
//! once, by going or by writing its entry back. One that does not is marked asleep, and passed
//! until it wakes. Only order rests on these times: a grant is always a commit.

use std::time::Duration;

use super::acquire::{Claim, NEAR};
use super::commit::Commit;
use super::entry::State;
use super::name::Name;
use super::queue::{self, Ahead};
use super::snapshot::{Coverage, Lock, Record, Scope, Snapshot};
use super::stamp::Stamp;
use super::token::Token;

/// How long a waiter may be idle before it is called.
pub const IDLE_LIMIT: Duration = Duration::from_secs(4);
/// How long it then has to answer.
pub const ANSWER_LIMIT: Duration = Duration::from_secs(1);
/// The waiters that one commit calls.
pub const CALLED_AT_ONCE: Scope = Scope::Front(32);

/// A hand-off that takes longer than this is worth a look at how long ago it began.
pub const SLOW_HAND_OFF: Duration = Duration::from_millis(250);

/// A waiter ahead that has room, and has not gone. Times are on any one clock.
#[derive(Clone, Copy)]
pub struct Idle {
    token: Token,
    /// Since when, as far as is known.
    since: Duration,
    knowledge: Knowledge,
}

#[derive(Clone, Copy, PartialEq)]
enum Knowledge {
    /// It was idle when this caller first looked, and may have been for long.
    FirstSight,
    Dated,
    /// It has been called. If it is still there it has answered, so something else keeps it, such as another lock.
    Called,
}

impl Idle {
    /// `before` is the one that the caller saw at its last look.
    pub fn seen(token: Token, before: Option<Self>, now: Duration) -> Self {
        before.filter(|idle| idle.token == token).unwrap_or(Self {
            token,
            since: now,
            knowledge: Knowledge::FirstSight,
        })
    }

    /// Whether to find out when its turn began, which costs a read of history.
    pub fn needs_date(self, may_wait: bool, now: Duration) -> bool {
        self.knowledge == Knowledge::FirstSight && (!may_wait || now >= self.since + SLOW_HAND_OFF)
    }

    pub fn date(&mut self, turn_began: Duration) {
        (self.since, self.knowledge) = (self.since.min(turn_began), Knowledge::Dated);
    }

    /// Whether to call it. A caller that cannot wait does so only once.
    pub fn is_overdue(self, may_wait: bool, now: Duration) -> bool {
        now >= self.since + IDLE_LIMIT && (may_wait || self.knowledge != Knowledge::Called)
    }

    pub fn note_call(&mut self, now: Duration) {
        (self.since, self.knowledge) = (now, Knowledge::Called);
    }

    /// Those near the front keep asking, and the whole of a long queue need not.
    pub fn next_look(self, is_near: bool) -> Option<Duration> {
        match self.knowledge {
            Knowledge::FirstSight => Some(self.since + SLOW_HAND_OFF),
            Knowledge::Called if !is_near => None,
            Knowledge::Dated | Knowledge::Called => Some(self.since + IDLE_LIMIT),
        }
    }
}

/// The first waiter ahead of the caller, if it has room to go and has not gone.
///
/// A caller that is far back does not see the front. If nobody holds the lock, it suspects the first waiter that it does see.
pub fn first_idle<'a>(claim: &'a Claim, lock: &'a Lock, now: Stamp) -> Option<&'a Record> {
    idle(claim, lock, now)
        .first()
        .copied()
        .filter(|_| lock.coverage == Coverage::Complete || lock.occupants(now).is_empty())
}

fn idle<'a>(claim: &'a Claim, lock: &'a Lock, now: Stamp) -> Vec<&'a Record> {
    let mut ahead = Ahead::of(lock.occupants(now).iter().map(|holder| holder.limit()));
    let mut rivals: Vec<_> = claim.rivals(lock, now).collect();
    rivals.reverse();
    rivals.retain(|waiter| {
        let has_room = ahead.admits(waiter.limit());
        ahead = ahead.and(waiter.limit());
        has_room
    });
    rivals
}

/// Calls the idle waiters, and returns them as called.
pub fn call(claim: &Claim, snapshot: &Snapshot, commit: &mut Commit) -> Vec<(Token, State)> {
    let (lock, now) = (&snapshot.locks[0], snapshot.now);
    let mut targets = idle(claim, lock, now);
    // Sleepers come in crowds, as under a suspended `make -j`.
    if !targets.is_empty() && lock.waiters().any(|waiter| waiter.state == State::Asleep) {
        targets = claim.rivals(lock, now).collect();
    }
    let call_one = |waiter: &Record| {
        if waiter.state != State::Waiting {
            return (waiter.token, waiter.state.clone());
        }
        commit.replace(&lock.name, waiter, waiter.with_state(State::Called(claim.token())));
        (waiter.token, State::Called(claim.token()))
    };
    targets.into_iter().map(call_one).collect()
}

/// A suspended caller whose turn has come calls itself, which has those behind it look.
pub fn call_self(claim: &Claim, snapshot: &Snapshot, commit: &mut Commit) {
    for lock in &snapshot.locks {
        if let Some(own) = lock.find(claim.token()).filter(|own| own.state == State::Waiting) {
            commit.replace(&lock.name, own, own.with_state(State::Called(own.token)));
        }
    }
}

pub fn unanswered<'a>(called: &'a [(Token, State)], lock: &'a Lock) -> impl Iterator<Item = &'a Record> {
    lock.waiters().filter(|waiter| called.iter().any(|(token, state)| *token == waiter.token && *state == waiter.state))
}

pub fn mark_asleep(called: &[(Token, State)], lock: &Lock, commit: &mut Commit) {
    unanswered(called, lock).for_each(|waiter| commit.replace(&lock.name, waiter, waiter.with_state(State::Asleep)));
}

/// What a waiter watches besides its blockers, so that it can notice a sleeper ahead of it.
#[derive(Debug)]
pub enum ExtraWatch {
    /// It is first in line.
    Nothing,
    /// It is far back. When this waiter goes, it is near the front.
    Far(Name, Box<Record>),
    /// It is near the front. When one of these holders ends, somebody ahead of it should go.
    Near(Name, Vec<Record>),
    /// A waiter ahead of it should be going now.
    Idle,
}

pub fn extra_watch(claim: &Claim, lock: &Lock, now: Stamp) -> ExtraWatch {
    let name = lock.name.clone();
    if first_idle(claim, lock, now).is_some() {
        return ExtraWatch::Idle;
    }
    let rivals: Vec<_> = claim.rivals(lock, now).take(NEAR).collect();
    match rivals.last() {
        None => ExtraWatch::Nothing,
        Some(&furthest) if lock.coverage == Coverage::Partial => ExtraWatch::Far(name, Box::new(furthest.clone())),
        Some(_) => {
            let first = claim.rivals(lock, now).last().map_or(1, |first| first.limit());
            let holders = queue::blockers(first, lock.occupants(now).into_iter().rev(), |holder| holder.limit());
            ExtraWatch::Near(name, holders.into_iter().flatten().cloned().collect())
        }
    }
}
