//! An entry in words.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use serde::Serialize;

use super::{as_word, command, time};
use crate::model::duration;
use crate::model::entry::{Ending, Kind, Replace, State, User};
use crate::model::name::Name;
use crate::model::snapshot::{Liveness, Record, Snapshot};
use crate::model::stamp::Stamp;
use crate::sys;

pub const FOREIGN: &str = "an unknown holder (another program has flock on the file)";

/// Looks each user up once, since a long queue has few.
pub fn user_name(user: &User) -> String {
    static KNOWN: Mutex<BTreeMap<u32, String>> = Mutex::new(BTreeMap::new());
    user.name.clone().unwrap_or_else(|| {
        let mut known = KNOWN.lock().unwrap_or_else(PoisonError::into_inner);
        known.entry(user.uid).or_insert_with(|| sys::user::name(user.uid)).clone()
    })
}

/// Such as "root@web1".
pub fn user(user: &User) -> String {
    format!("{}@{}", user_name(user), user.host)
}

/// The options of a call that changed its place in the queue.
#[derive(Default, Serialize)]
pub struct QueueOptions {
    #[serde(skip_serializing_if = "Option::is_none")]
    priority: Option<i32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    any: Option<u16>,
    #[serde(skip_serializing_if = "Option::is_none")]
    replace: Option<&'static str>,
}

impl QueueOptions {
    pub fn new(priority: i32, any: Option<u16>, replace: Option<Replace>) -> Self {
        let replace = replace.map(|replace| match replace {
            Replace::Waiters => "waiters",
            Replace::All => "all",
        });
        Self { priority: (priority != 0).then_some(priority), any, replace }
    }

    /// As they were typed.
    pub fn words(&self) -> Vec<String> {
        let options = [
            self.priority.map(|priority| format!("--priority {priority}")),
            self.any.map(|any| format!("--any {any}")),
            self.replace.map(|replace| format!("--replace {replace}")),
        ];
        options.into_iter().flatten().collect()
    }
}

/// An entry's state as users see it.
#[derive(Clone, Copy, PartialEq)]
pub enum Phase {
    Waiting,
    Asleep,
    Held,
    Leftovers,
    Stopping,
    Lingering,
    Paused,
}

impl Phase {
    pub fn word(self) -> &'static str {
        match self {
            Self::Waiting => "waiting",
            Self::Asleep => "asleep",
            Self::Held => "held",
            Self::Leftovers => "leftovers",
            Self::Stopping => "stopping",
            Self::Lingering => "lingering",
            Self::Paused => "paused",
        }
    }
}

/// A holder, a waiter or a pause.
pub struct Holder<'a> {
    pub record: &'a Record,
    now: Stamp,
    wall_clock: Stamp,
}

impl<'a> Holder<'a> {
    pub fn new(record: &'a Record, snapshot: &Snapshot) -> Self {
        Self { record, now: snapshot.now, wall_clock: snapshot.wall_clock }
    }

    pub fn phase(&self) -> Phase {
        match self.record.state {
            State::Waiting | State::Called(_) | State::Withdrawn(_) => Phase::Waiting,
            State::Asleep => Phase::Asleep,
            State::Paused(_) => Phase::Paused,
            State::Lingering(_) => Phase::Lingering,
            // Its work has died, and nobody has written that down yet.
            _ if self.record.is_retained && !self.record.is_at_work(self.now) => Phase::Lingering,
            State::Held(_) | State::Released(_) => Phase::Held,
            State::Leftovers(..) => Phase::Leftovers,
            State::Stopping(..) => Phase::Stopping,
        }
    }

    pub fn pid(&self) -> Option<i32> {
        let has_process = !matches!(self.phase(), Phase::Lingering | Phase::Paused);
        self.record.process.filter(|_| has_process).map(|process| process.pid)
    }

    /// The command that ends this hold or pause.
    pub fn remedy(&self, name: &Name) -> String {
        let has_unstoppable_job = self.record.liveness == Liveness::Orphaned && self.record.kind.grace().is_some();
        match self.pid() {
            Some(pid) if has_unstoppable_job => format!("kill {pid}"),
            _ if self.record.is_pause() => command(format_args!("resume {}", as_word(name))),
            _ => command(format_args!("unlock --force {}", as_word(name))),
        }
    }

    /// The grant, or else the call.
    pub fn since(&self) -> Stamp {
        self.record.grant().map_or(self.record.since, |grant| grant.at)
    }

    pub fn age(&self) -> Duration {
        self.now.since(self.since())
    }

    /// The latest that the hold or the pause can end, if it has a limit.
    pub fn expires(&self) -> Option<Stamp> {
        match (&self.record.state, self.record.grant()) {
            (State::Paused(until), _) => *until,
            (_, Some(grant)) if self.phase() == Phase::Lingering => grant.min_hold_ends,
            (_, grant) => grant.and_then(|grant| Some(grant.ttl?.ends).max(grant.min_hold_ends)),
        }
    }

    pub fn on_wall_clock(&self, stamp: Stamp) -> Stamp {
        stamp.convert(self.now, self.wall_clock)
    }

    fn until(&self, stamp: Stamp) -> String {
        let left = stamp.since(self.now);
        let time = time::rfc3339(self.on_wall_clock(stamp));
        let shown = if left.as_secs() < 12 * 3600 { &time[11..19] } else { &time[..19] };
        format!("{shown} UTC (in {})", duration::show(left))
    }

    /// Whatever is unusual about the entry, in words to act on.
    pub fn remarks(&self) -> Vec<String> {
        let expires = self.expires().map(|end| self.until(end));
        match self.phase() {
            Phase::Waiting => Vec::new(),
            Phase::Asleep => vec!["suspended, so others pass it until it wakes".into()],
            Phase::Paused => vec![format!("until {}", expires.as_deref().unwrap_or("it is resumed"))],
            Phase::Lingering => {
                let what = if self.record.kind.grace().is_some() { "job ended" } else { "released" };
                let until = expires.map(|end| format!(" until {end}")).unwrap_or_default();
                vec![format!("{what}, held{until} by --min-hold")]
            }
            Phase::Held | Phase::Leftovers | Phase::Stopping => {
                [self.state_remark(), self.liveness_remark(), self.kind_remark()]
                    .into_iter()
                    .chain(self.limit_remarks())
                    .flatten()
                    .collect()
            }
        }
    }

    fn state_remark(&self) -> Option<String> {
        let work = if self.record.kind.grace().is_some() { "the job" } else { "the script" };
        match &self.record.state {
            State::Leftovers(_, program) => {
                let pid = self.pid().map(|pid| format!(" (pid {pid})")).unwrap_or_default();
                Some(format!("{work} has ended but left {program}{pid} running, which keeps the lock"))
            }
            State::Stopping(_, ending) if self.record.liveness == Liveness::Orphaned => {
                Some(format!("{work} ought to stop ({})", cause(ending)))
            }
            State::Stopping(_, ending) => Some(format!("{work} is being stopped ({})", cause(ending))),
            _ => None,
        }
    }

    fn liveness_remark(&self) -> Option<String> {
        match self.record.liveness {
            _ if self.record.kind == Kind::Detached => None,
            Liveness::Attended | Liveness::Gone => None,
            Liveness::Orphaned => Some("no mutex process answers for it, so it is held until its work ends".into()),
            Liveness::Vanished(left) => {
                Some(format!("its lease has ended, and its work has {} more to stop", duration::show(left)))
            }
        }
    }

    fn kind_remark(&self) -> Option<String> {
        match self.record.kind {
            Kind::Detached => Some("detached".into()),
            Kind::Step { under, .. } => Some(format!("a step under the hold {}", under.short())),
            Kind::Run(_) | Kind::Lock => None,
        }
    }

    fn limit_remarks(&self) -> [Option<String>; 2] {
        let grant = self.record.grant();
        let ttl = grant.and_then(|grant| grant.ttl).filter(|_| self.phase() != Phase::Stopping);
        [
            ttl.map(|ttl| format!("expires at {}", self.until(ttl.ends))),
            grant.and_then(|grant| grant.min_hold_ends).map(|end| format!("held at least until {}", self.until(end))),
        ]
    }
}

/// Why a hold was ended before its work.
pub fn cause(ending: &Ending) -> String {
    match ending {
        Ending::Expired(length) => format!("its --ttl of {} ran out", duration::show(*length)),
        Ending::Forced(by) => format!("forced by {}", user(by)),
        Ending::Replaced(by) => format!("replaced by {} of {}", by.program, user(&by.user)),
        Ending::Lost => "its lease or its mutex processes were lost".into(),
    }
}

impl fmt::Display for Holder<'_> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let who = &self.record.who;
        let facts = [
            // The pid of leftovers is theirs and not the program's, and the remarks give it.
            self.pid().filter(|_| self.phase() != Phase::Leftovers).map(|pid| format!("pid {pid}")),
            Some(format!("user {}", user_name(&who.user))),
            Some(format!("host {}", who.user.host)),
            who.note.as_ref().map(|note| format!("note \"{note}\"")),
        ];
        let facts: Vec<_> = facts.into_iter().flatten().collect();
        let what = if self.record.is_pause() { "a pause" } else { &who.program };
        write!(f, "{what} ({}) for {}", facts.join(", "), duration::show(self.age()))?;
        self.remarks().iter().try_for_each(|remark| write!(f, ", {remark}"))
    }
}
