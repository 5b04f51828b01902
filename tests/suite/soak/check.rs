//! Holds the journal against the contract.

use std::collections::BTreeMap;
use std::fmt;

use super::excuse::Excuses;
use super::fault::Harm;
use super::journal::{Call, Work};
use super::plan::Style;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Breach {
    Overlap,
    QueueJump,
    BadSlot,
    RevisionWentBack,
    MissedConflict,
    WrongEnd,
}

pub struct Finding<'a> {
    pub breach: Breach,
    calls: Vec<&'a Call>,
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
        self.call.plan.names[0] == name
    }
}

pub fn findings(calls: &[Call]) -> Vec<Finding<'_>> {
    let excuses = Excuses::new(calls);
    let mut by_name: BTreeMap<&str, Vec<Hold>> = BTreeMap::new();
    for call in calls.iter().filter(|call| !excuses.may_overrun(call)) {
        if let Some(work) = &call.lines.work {
            let placed = call.lines.queued.filter(|_| !excuses.may_lose_its_place(call));
            for name in &call.plan.names {
                by_name.entry(name).or_default().push(Hold { call, work, placed });
            }
        }
    }

    let mut findings = Vec::new();
    for (name, mut holds) in by_name {
        holds.sort_by_key(|hold| hold.work.start);
        findings.extend(check_company(name, &holds));
        findings.extend(check_revisions(name, &holds));
    }
    let odd = calls.iter().filter(|call| !ended_rightly(call, &excuses));
    findings.extend(odd.map(|call| Finding { breach: Breach::WrongEnd, calls: vec![call] }));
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
        let came_first = |other: &Hold| other.placed.is_some_and(|at| at < hold.call.lines.call.start);
        let working = those(&is_working);
        let ahead = those(&|other| is_working(other) || came_first(other));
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

/// Whether the call returned, with a status that has a reason and fits what its job did.
fn ended_rightly(call: &Call, excuses: &Excuses) -> bool {
    let Some(status) = call.status.filter(|_| !call.output.contains("panicked")) else {
        return false;
    };
    let work = call.lines.work.as_ref();
    match status.code() {
        _ if matches!(call.harm(), Some(Harm::Kill | Harm::Signal)) => true,
        None => false,
        Some(0) => {
            let untold = call.plan.style == Style::RunInBackground;
            let may_fail_untold = untold && !excuses.failures(call).is_empty();
            work.is_some_and(|work| work.end.is_some()) || !call.plan.style.holds() || may_fail_untold
        }
        Some(65 | 75) if work.is_some() => false,
        Some(code) => excuses.failures(call).contains(&code),
    }
}
