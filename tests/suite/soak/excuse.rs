//! Where the contract, or a limit that it states, promises a call less than usual.

use std::ops::Range;
use std::time::Duration;

use super::fault::Harm;
use super::journal::{Call, Events, overlap};
use super::plan::{PAUSE_TTL, Style};
use super::servers::Trouble;
use crate::harness::LEASE;

/// What `job.sh` exits with when `unlock`, `renew` or a nested `run` fails.
const INNER_FAILURE: i32 = 3;
/// What it exits with on purpose.
pub const JOB_FAILURE: i32 = 4;

/// The limits under which work may go on after its hold.
#[derive(Clone, Copy, Debug)]
pub enum Limit {
    /// `--ttl` and `--force` end a `lock` while its script runs on.
    ExpiredLock,
    ForcedLock,
    /// Deleting stored state can end a hold that has no process.
    DeletedHold,
    /// Nothing is left to show a hold whose `mutex` processes and whose store are both gone.
    OrphanedAndDeleted,
    /// On a server, a hold whose `mutex` processes are all dead lasts only for its lease.
    OrphanedOnServer,
    FrozenHost,
    /// A primary that has been replaced, and is still reached, can grant twice.
    TwoPrimaries,
}

fn has_passed_a_waiter(call: &Call) -> bool {
    call.output.contains("passing a waiter")
}

/// The events that reach beyond their own call.
pub struct Excuses<'a> {
    events: &'a Events,
    /// Calls that end or keep out others, in the order in which they began.
    intruders: Vec<&'a Call>,
    /// The most lines that any of them spans.
    longest_intrusion: usize,
    /// Damage to the local store, and faults of the server.
    mishaps: Vec<Range<usize>>,
    /// From each of those until the calls that were under way have returned.
    healing: Vec<Range<usize>>,
}

impl<'a> Excuses<'a> {
    pub fn new(events: &'a Events) -> Self {
        let calls = &events.calls;
        let intrudes = |call: &&Call| {
            matches!(call.plan.style, Style::Force | Style::Cancel | Style::Pause)
                || call.plan.replace.is_some()
                || call.harm().is_some()
                || has_passed_a_waiter(call)
        };
        let mut intruders: Vec<_> = calls.iter().filter(intrudes).collect();
        intruders.sort_by_key(|call| call.lines.call.start);
        let mishaps: Vec<_> = events.mishaps().map(|(lines, _)| lines).collect();
        let healing = |mishap: &Range<usize>| {
            let spans = calls.iter().map(|call| &call.lines.call);
            let ends = spans.filter(|span| overlap(span, mishap)).map(|span| span.end);
            mishap.start..ends.fold(mishap.end, usize::max)
        };
        let longest_intrusion = intruders.iter().map(|call| call.lines.call.len()).max().unwrap_or(0);
        Self { events, intruders, longest_intrusion, healing: mishaps.iter().map(healing).collect(), mishaps }
    }

    /// Whether such another call, for one of its names, was under way at the same time.
    fn met(&self, call: &Call, is_such: impl Fn(&Call) -> bool) -> bool {
        let span = &call.lines.call;
        let first =
            self.intruders.partition_point(|other| other.lines.call.start + self.longest_intrusion < span.start);
        self.intruders[first..].iter().take_while(|other| other.lines.call.start < span.end).any(|other| {
            other.id != call.id
                && overlap(&other.lines.call, span)
                && is_such(other)
                && other.plan.shares_a_name_with(&call.plan)
        })
    }

    pub fn saw_mishap(&self, lines: &Range<usize>) -> bool {
        self.mishaps.iter().any(|mishap| overlap(mishap, lines))
    }

    /// Whether the server was too slow for it, as on an overloaded machine. That excuses no overlap.
    fn met_slow_server(&self, call: &Call) -> bool {
        !self.events.is_local && ["does not answer", "too busy"].iter().any(|words| call.output.contains(words))
    }

    fn met_outage(&self, call: &Call) -> bool {
        self.saw_mishap(&call.lines.call) || self.met_slow_server(call)
    }

    /// The longest that it can have held its lock.
    fn longest_hold(call: &Call) -> Duration {
        let waited = call.lines.work.as_ref().map_or(0.0, |work| work.grant.waited_seconds);
        call.elapsed.saturating_sub(Duration::from_secs_f64(waited))
    }

    fn may_have_expired(call: &Call) -> bool {
        call.plan.ttl.is_some_and(|ttl| Self::longest_hold(call) >= ttl)
    }

    /// Why the job may have worked on after its hold. `None` if it may not.
    pub fn for_overrun(&self, call: &Call) -> Option<Limit> {
        let (style, last) = (call.plan.style, call.lines.work.as_ref()?.last());
        let is_script = style.uses_lock() && style != Style::Step;
        let forces = |other: &Call| other.plan.style == Style::Force && other.lines.call.start < last;
        let (is_local, is_orphan) = (self.events.is_local, call.harm() == Some(Harm::Orphan));
        let mut splits = self.events.outages.iter().filter(|outage| outage.trouble == Trouble::ReplacedWhileFrozen);
        let limits = [
            (is_script && Self::may_have_expired(call), Limit::ExpiredLock),
            (is_script && self.met(call, forces), Limit::ForcedLock),
            (is_local && style == Style::Detached && self.saw_mishap(&call.lines.call), Limit::DeletedHold),
            (is_local && is_orphan && self.saw_mishap(&call.lines.call), Limit::OrphanedAndDeleted),
            (!is_local && is_orphan && call.elapsed > LEASE / 2, Limit::OrphanedOnServer),
            (call.harm() == Some(Harm::Freeze), Limit::FrozenHost),
            (splits.any(|split| overlap(&split.lines, &call.lines.call)), Limit::TwoPrimaries),
        ];
        limits.into_iter().find_map(|(applies, limit)| applies.then_some(limit))
    }

    /// Whether the waiter may have been passed as asleep, or have had to queue again.
    pub fn may_lose_its_place(&self, call: &Call) -> bool {
        // A waiter has a second to show that it is awake, which an overloaded server can use up.
        let may_have_answered_late = !self.events.is_local && self.met(call, has_passed_a_waiter);
        matches!(call.harm(), Some(Harm::Sleep | Harm::Freeze)) || self.met_outage(call) || may_have_answered_late
    }

    /// Whether the pause may have ended before its own `resume`.
    pub fn may_end_early(&self, pause: &Call) -> bool {
        pause.elapsed >= PAUSE_TTL
            || self.saw_mishap(&pause.lines.call)
            || self.met(pause, |other| other.plan.style == Style::Pause)
    }

    /// Whether a script may have been stopped, as its lease was lost.
    pub fn may_be_stopped(&self, call: &Call) -> bool {
        let was_away = call.harm() == Some(Harm::Freeze) || self.met_outage(call);
        call.plan.style.uses_lock() && !self.events.is_local && was_away
    }

    /// The exit statuses, other than 0, that the call has a reason for.
    pub fn failures(&self, call: &Call) -> Vec<i32> {
        let plan = &call.plan;
        let met = |style| self.met(call, |other| other.plan.style == style);
        let unhealed = self.healing.iter().any(|span| overlap(span, &call.lines.call));
        let is_unstoppable = |other: &Call| matches!(other.harm(), Some(Harm::Orphan | Harm::Freeze | Harm::Kill));
        let replaces_all = |other: &Call| other.plan.replace == Some("all");
        let reasons: [(bool, &[i32]); 12] = [
            (plan.style == Style::RunFailing, &[JOB_FAILURE]),
            (plan.impatience.is_some(), &[75]),
            (plan.optimistic, &[65]),
            (Self::may_have_expired(call), &[124, INNER_FAILURE]),
            (met(Style::Force), &[76, INNER_FAILURE]),
            (met(Style::Cancel), &[75]),
            (plan.replace.is_some() && self.met(call, |other| other.plan.replace.is_some()), &[75]),
            (replaces_all(call) && self.met(call, replaces_all), &[76]),
            (plan.style == Style::Cancel, &[77]),
            (plan.style == Style::Force && self.met(call, is_unstoppable), &[75]),
            (unhealed || self.met_slow_server(call), &[69, 75, 76, INNER_FAILURE]),
            (call.harm() == Some(Harm::Freeze), &[69, 75, 76, INNER_FAILURE]),
        ];
        let given = reasons.into_iter().filter(|(applies, _)| *applies);
        given.flat_map(|(_, codes)| codes).copied().collect()
    }
}
