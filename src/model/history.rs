//! What ran and how it ended.
//!
//! Callers append [`Event`]s to one of [`LOGS`] logs, without reading it. A reader folds a log
//! into a [`History`] for each name. When a log has grown, a caller replaces it with its
//! [`summary`], which bounds its size.

use std::collections::BTreeMap;
use std::time::Duration;

use minicbor::{Decode, Encode};

use super::entry::{Ending, Entry, Kind, Replace, User, Who};
use super::name::Name;
use super::snapshot::Snapshot;
use super::stamp::Stamp;
use super::token::Token;
use crate::sys::process_id::ProcessId;

/// How many logs the names are spread over, by their hash.
pub const LOGS: u8 = 64;
pub const HOLDS_KEPT: usize = 20;
/// Of 1,000 names, a log gets 16 on average, and this many less than once in a billion.
const NAMES_PER_LOG: usize = 48;
/// With what is appended between two summaries, all logs stay under 16 MB.
const BYTES_PER_LOG: usize = 200 * 1024;
/// What texts are cut to in a log that is over its size.
const SHORT_TEXT_BYTES: usize = 24;

pub fn log_of(name: &Name) -> u8 {
    (name.hash() % u64::from(LOGS)) as u8
}

#[derive(Clone, Debug, PartialEq, Encode, Decode)]
#[expect(clippy::large_enum_variant, reason = "most events are holds")]
pub enum Event {
    #[n(0)]
    Hold(#[n(0)] Name, #[n(1)] PastHold),
    #[n(1)]
    LockedOut(#[n(0)] Name),
    /// A `--once-per` run that had nothing to do.
    #[n(2)]
    Skipped(#[n(0)] Name),
    /// Stands for all earlier events of a name.
    #[n(3)]
    Summary(#[n(0)] History),
}

impl Event {
    pub fn name(&self) -> &Name {
        match self {
            Self::Hold(name, _) | Self::LockedOut(name) | Self::Skipped(name) => name,
            Self::Summary(history) => &history.name,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Encode, Decode)]
pub enum Outcome {
    /// The job's own exit status.
    #[n(0)]
    Exited(#[n(0)] u8),
    /// The job died of this signal.
    #[n(1)]
    Killed(#[n(0)] i32),
    #[n(2)]
    Stopped(#[n(0)] Ending),
    /// By `unlock`.
    #[n(3)]
    Released,
    /// The end of a pause.
    #[n(4)]
    Resumed(#[n(0)] User),
    /// A `lock` that was never unlocked.
    #[n(5)]
    OwnerEnded,
}

/// What kind of call a hold came from, where that is not a plain `run`.
#[derive(Clone, Copy, Debug, PartialEq, Encode, Decode)]
#[cbor(index_only)]
pub enum Origin {
    #[n(0)]
    Lock,
    #[n(1)]
    Step,
    #[n(2)]
    Pause,
}

#[derive(Clone, Debug, PartialEq, Encode, Decode)]
#[cbor(map)]
pub struct PastHold {
    #[n(0)]
    pub token: Token,
    #[n(1)]
    pub who: Who,
    /// On the wall clock.
    #[n(2)]
    pub started: Stamp,
    #[n(3)]
    pub waited: Duration,
    #[n(4)]
    pub held: Duration,
    #[n(5)]
    pub outcome: Outcome,
    /// The calls between the end of the hold before and the end of this one.
    #[n(6)]
    pub counts: Counts,
    #[n(7)]
    pub origin: Option<Origin>,
    /// The owner or the job, so that a second `unlock` of theirs can be told from a stranger's.
    #[n(8)]
    pub process: Option<ProcessId>,
    #[n(9)]
    pub priority: Option<i32>,
    #[n(10)]
    pub any: Option<u16>,
    #[n(11)]
    pub replace: Option<Replace>,
}

impl PastHold {
    /// For an entry that ends now, or that expired a while ago.
    pub fn of(entry: &Entry, outcome: Outcome, snapshot: &Snapshot) -> Self {
        let started = entry.grant().map_or(entry.since, |grant| grant.at);
        let ended = match (&outcome, entry.grant().and_then(|grant| grant.ttl)) {
            (Outcome::Stopped(Ending::Expired(length)), _) if entry.is_pause() => started + *length,
            (Outcome::Stopped(Ending::Expired(_)), Some(ttl)) if entry.kind.grace().is_none() => ttl.ends,
            _ => snapshot.now,
        };
        Self {
            token: entry.token,
            who: entry.who.abridged(),
            started: started.convert(snapshot.now, snapshot.wall_clock),
            waited: started.since(entry.since),
            held: ended.since(started),
            outcome,
            counts: Counts::default(),
            origin: match entry.kind {
                _ if entry.is_pause() => Some(Origin::Pause),
                Kind::Run(_) => None,
                Kind::Lock | Kind::Detached => Some(Origin::Lock),
                Kind::Step { .. } => Some(Origin::Step),
            },
            process: entry.process,
            priority: Some(entry.priority).filter(|&priority| priority != 0),
            any: entry.any,
            replace: entry.replace,
        }
    }

    pub fn ended(&self) -> Stamp {
        self.started + self.held
    }

    fn shorten(&mut self) {
        let cut = |text: &mut String| text.truncate(text.floor_char_boundary(SHORT_TEXT_BYTES));
        let replacer = match &mut self.outcome {
            Outcome::Stopped(Ending::Replaced(who)) => Some(who),
            _ => None,
        };
        for who in replacer.into_iter().chain([&mut self.who]) {
            who.note.iter_mut().chain([&mut who.program, &mut who.user.host]).for_each(cut);
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Encode, Decode)]
pub struct Counts {
    #[n(0)]
    pub locked_out: u64,
    #[n(1)]
    pub skipped: u64,
}

impl Counts {
    fn add(&mut self, more: Self) {
        self.locked_out = self.locked_out.saturating_add(more.locked_out);
        self.skipped = self.skipped.saturating_add(more.skipped);
    }
}

#[derive(Clone, Debug, PartialEq, Encode, Decode)]
#[cbor(map)]
pub struct History {
    #[n(0)]
    pub name: Name,
    /// In the order in which they ended.
    #[n(1)]
    pub holds: Vec<PastHold>,
    /// The calls since the last hold ended.
    #[n(2)]
    pub counts: Counts,
    /// When a `run` last ended with 0, even if that hold has been forgotten.
    #[n(3)]
    pub last_success: Option<Stamp>,
}

impl History {
    pub fn empty(name: Name) -> Self {
        Self { name, holds: Vec::new(), counts: Counts::default(), last_success: None }
    }

    fn apply(&mut self, event: Event) {
        match event {
            Event::Hold(_, hold) => self.push(hold),
            Event::LockedOut(_) => self.counts.add(Counts { locked_out: 1, skipped: 0 }),
            Event::Skipped(_) => self.counts.add(Counts { locked_out: 0, skipped: 1 }),
            Event::Summary(summary) => {
                summary.holds.into_iter().for_each(|hold| self.push(hold));
                self.counts.add(summary.counts);
                self.last_success = summary.last_success.or(self.last_success);
            }
        }
    }

    fn push(&mut self, mut hold: PastHold) {
        hold.counts.add(std::mem::take(&mut self.counts));
        if hold.outcome == Outcome::Exited(0) {
            self.last_success = Some(hold.ended());
        }
        self.holds.push(hold);
    }
}

/// The history of each name in a log, least recently used first.
pub fn fold(events: impl IntoIterator<Item = Event>) -> Vec<History> {
    let mut by_name = BTreeMap::new();
    for (index, event) in events.into_iter().enumerate() {
        let (last_use, history) =
            by_name.entry(event.name().clone()).or_insert_with_key(|name| (0, History::empty(name.clone())));
        *last_use = index;
        history.apply(event);
    }
    let mut histories: Vec<_> = by_name.into_values().collect();
    histories.sort_by_key(|(last_use, _)| *last_use);
    histories.into_iter().map(|(_, history)| history).collect()
}

/// The events to keep in place of a log: the last holds of its most recently used names.
pub fn summary(events: Vec<Event>) -> Vec<Event> {
    let mut histories = fold(events);
    histories.drain(..histories.len().saturating_sub(NAMES_PER_LOG));
    for history in &mut histories {
        history.holds.drain(..history.holds.len().saturating_sub(HOLDS_KEPT));
    }
    let size = |history: &History| minicbor::to_vec(history).map_or(0, |bytes| bytes.len());
    if histories.iter().map(size).sum::<usize>() > BYTES_PER_LOG {
        histories.iter_mut().flat_map(|history| &mut history.holds).for_each(PastHold::shorten);
        let mut room = BYTES_PER_LOG;
        let fitting =
            histories.iter().rev().map_while(|history| room.checked_sub(size(history)).map(|left| room = left));
        let kept = fitting.count();
        histories.drain(..histories.len() - kept);
    }
    histories.into_iter().map(Event::Summary).collect()
}
