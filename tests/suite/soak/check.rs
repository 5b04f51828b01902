//! Holds the journal against the contract.

use std::collections::BTreeMap;
use std::fmt;
use std::ops::Range;
use std::time::{SystemTime, UNIX_EPOCH};

use super::excuse::{Excuses, JOB_FAILURE};
use super::fault::Harm;
use super::journal::{Call, Events, Work};
use super::plan::{PERIOD, Style};

/// The gravest first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Breach {
    Overlap,
    QueueJump,
    BadSlot,
    RevisionWentBack,
    MissedConflict,
    RanWhilePaused,
    RanTwiceInAPeriod,
    WrongEnd,
}

pub struct Finding<'a> {
    pub breach: Breach,
    calls: Vec<&'a Call>,
}

impl Finding<'_> {
    /// The part of the journal that its calls span.
    pub fn lines(&self) -> Range<usize> {
        let spans = self.calls.iter().map(|call| call.lines.call.clone());
        spans.reduce(|one, other| one.start.min(other.start)..one.end.max(other.end)).unwrap()
    }
}

impl fmt::Display for Finding<'_> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        writeln!(f, "== {:?}", self.breach)?;
        self.calls.iter().try_for_each(|call| writeln!(f, "{call}"))
    }
}

/// A job whose records were all written under its lock, if the lock works.
#[derive(Clone, Copy)]
struct Hold<'a> {
    call: &'a Call,
    work: &'a Work,
    /// From here on, if at all, it had its place in the queue for certain.
    placed: Option<usize>,
}

impl<'a> Hold<'a> {
    fn breaches(&self, breach: Breach, others: &[Self]) -> Finding<'a> {
        let calls = [self].into_iter().chain(others).map(|hold| hold.call).collect();
        Finding { breach, calls }
    }

    /// Whether it may hold together with `others`.
    fn fits_with(&self, others: &[Self]) -> bool {
        let mut all = others.iter().chain([self]);
        all.all(|hold| others.len() < hold.call.plan.limit)
    }

    /// A job is told the revision and the slot of its first name only.
    fn was_told_of(&self, name: &str) -> bool {
        self.call.held_names().next() == Some(name)
    }
}

pub fn findings(events: &Events) -> Vec<Finding<'_>> {
    let (calls, excuses) = (&events.calls, Excuses::new(events));
    let mut by_name: BTreeMap<&str, Vec<Hold>> = BTreeMap::new();
    for call in calls.iter().filter(|call| excuses.for_overrun(call).is_none()) {
        if let Some(work) = &call.lines.work {
            // A nested call joins its queues one after the other.
            let keeps_place = call.plan.style != Style::RunNested && !excuses.may_lose_its_place(call);
            let placed = call.lines.queued.filter(|_| keeps_place);
            call.held_names().for_each(|name| by_name.entry(name).or_default().push(Hold { call, work, placed }));
        }
    }
    let pauses: Vec<_> =
        calls.iter().filter(|call| !call.lines.paused.is_empty() && !excuses.may_end_early(call)).collect();

    let mut findings = Vec::new();
    for (name, mut holds) in by_name {
        holds.sort_by_key(|hold| hold.work.start);
        findings.extend(check_company(name, &holds));
        findings.extend(check_revisions(name, &holds));
        findings.extend(check_pauses(name, &holds, &pauses));
        findings.extend(check_periods(name, &holds, &excuses));
    }
    let odd = calls.iter().filter(|call| !ended_rightly(call, &excuses));
    findings.extend(odd.map(|call| Finding { breach: Breach::WrongEnd, calls: vec![call] }));
    findings.sort_by_key(|finding| finding.breach);
    findings
}

/// Looks at who else was there as each job started.
fn check_company<'a>(name: &str, holds: &[Hold<'a>]) -> Vec<Finding<'a>> {
    let mut arrivals = holds.to_vec();
    arrivals.sort_by_key(|hold| hold.call.lines.call.start);
    let mut arrivals = arrivals.into_iter().peekable();
    let mut present = Vec::new();
    let mut findings = Vec::new();
    for hold in holds {
        let now = hold.work.start;
        while let Some(arrival) = arrivals.next_if(|next| next.call.lines.call.start < now) {
            present.push(arrival);
        }
        present.retain(|other| other.work.last() > now);
        let those = |test: &dyn Fn(&Hold) -> bool| -> Vec<Hold> { present.iter().copied().filter(test).collect() };

        let is_working = |other: &Hold| other.work.start < now;
        let goes_first = |other: &Hold| {
            other.placed.is_some_and(|at| at < hold.call.lines.call.start)
                && other.call.plan.priority >= hold.call.plan.priority
                && hold.call.plan.style != Style::RunNested
        };
        let working = those(&is_working);
        let ahead = those(&goes_first);
        let slot = hold.work.grant.slot;
        let same_slot = those(&|other| is_working(other) && other.was_told_of(name) && other.work.grant.slot == slot);
        let has_own_slot = same_slot.is_empty() && (1..=hold.call.plan.limit).contains(&slot);

        if !hold.fits_with(&working) {
            findings.push(hold.breaches(Breach::Overlap, &working));
        } else if !hold.fits_with(&ahead) {
            findings.push(hold.breaches(Breach::QueueJump, &ahead));
        } else if hold.was_told_of(name) && !has_own_slot {
            findings.push(hold.breaches(Breach::BadSlot, &same_slot));
        }
    }
    findings
}

fn check_revisions<'a>(name: &str, holds: &[Hold<'a>]) -> Vec<Finding<'a>> {
    let mut findings = Vec::new();
    let (mut last_exclusive, mut last_told) = (None::<Hold>, None::<Hold>);
    for &hold in holds {
        if let (Some(read), Some(writer)) = (hold.call.lines.read, last_exclusive)
            && writer.work.last() > read
        {
            findings.push(hold.breaches(Breach::MissedConflict, &[writer]));
        }
        if hold.call.plan.limit > 1 {
            continue;
        }
        last_exclusive = Some(hold);
        if hold.was_told_of(name)
            && let Some(earlier) = last_told.replace(hold)
            && earlier.work.grant.revision >= hold.work.grant.revision
        {
            findings.push(hold.breaches(Breach::RevisionWentBack, &[earlier]));
        }
    }
    findings
}

/// No call that came during a pause starts its job during it.
fn check_pauses<'a>(name: &str, holds: &[Hold<'a>], pauses: &[&'a Call]) -> Vec<Finding<'a>> {
    let mut findings = Vec::new();
    for &pause in pauses.iter().filter(|pause| pause.plan.names.iter().any(|its| its == name)) {
        let paused = &pause.lines.paused;
        let later = &holds[holds.partition_point(|hold| hold.work.start < paused.start)..];
        let during = later.iter().take_while(|hold| hold.work.start < paused.end);
        let newcomers = during.filter(|hold| hold.call.lines.call.start > paused.start);
        findings
            .extend(newcomers.map(|hold| Finding { breach: Breach::RanWhilePaused, calls: vec![hold.call, pause] }));
    }
    findings
}

/// No `--once-per` job runs after one that was called in the same period has succeeded.
fn check_periods<'a>(name: &str, holds: &[Hold<'a>], excuses: &Excuses) -> Vec<Finding<'a>> {
    let period_at = |time: SystemTime| time.duration_since(UNIX_EPOCH).unwrap().as_secs() / PERIOD;
    let (mut findings, mut successes) = (Vec::new(), BTreeMap::<u64, Hold>::new());
    for &hold in holds.iter().filter(|hold| hold.call.plan.once_per && hold.was_told_of(name)) {
        let (call, period) = (hold.call, period_at(hold.call.began));
        // Only a call that lies within one period is known to belong to it.
        if period_at(call.began + call.elapsed) != period {
            continue;
        }
        if let Some(&earlier) = successes.get(&period)
            && !excuses.saw_mishap(&(earlier.call.lines.call.start..call.lines.call.end))
        {
            findings.push(hold.breaches(Breach::RanTwiceInAPeriod, &[earlier]));
        }
        if call.status.is_some_and(|status| status.success()) && call.fault.is_none() {
            successes.insert(period, hold);
        }
    }
    findings
}

/// Whether the call returned, with a status that has a reason and fits what its job did.
fn ended_rightly(call: &Call, excuses: &Excuses) -> bool {
    let Some(status) = call.status.filter(|_| !call.output.contains("panicked")) else {
        return false;
    };
    let work = call.lines.work.as_ref();
    match status.code() {
        _ if matches!(call.harm(), Some(Harm::Kill | Harm::Orphan | Harm::Signal)) => true,
        None => excuses.may_be_stopped(call),
        Some(0) => {
            let untold = call.plan.style == Style::RunInBackground;
            let may_fail_untold = untold && !excuses.failures(call).is_empty();
            let is_skipped = call.plan.once_per && work.is_none();
            work.is_some_and(|work| work.end.is_some()) || !call.plan.style.holds() || may_fail_untold || is_skipped
        }
        // If its child is suspended when `mutex` returns, the kernel hangs up on their orphaned process group.
        Some(JOB_FAILURE) if call.harm() == Some(Harm::Sleep) && call.plan.style == Style::RunFailing => true,
        // Its child must be left to finish, unless something else had cause to stop it.
        Some(JOB_FAILURE) if work.is_none_or(|work| work.end.is_none()) => {
            excuses.failures(call).iter().any(|code| [76, 124].contains(code))
        }
        Some(65 | 75) if work.is_some() => false,
        Some(code) => excuses.failures(call).contains(&code),
    }
}
