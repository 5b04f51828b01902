//! Getting a turn: look at the locks, and go, wait or give up. The decisions are `model::acquire`'s.

use std::time::Duration;

use anyhow::{Result, anyhow};

use super::entries::{self, Entries};
use super::event::{Event, emit};
use super::inspect::is_leaving;
use super::link::{Link, Seniority, ToFront};
use super::look::{Acquired, Look, look};
use super::nesting::Nesting;
use super::outcome::{Cause, Refusal, WaitDisplay};
use super::request::{Request, Wait};
use super::retry::{Deadline, Retry, retry_until};
use super::waiting::{Blockage, Claimant, Waiting};
use crate::model::acquire::{Claim, preview_replacement};
use crate::model::entry::{Entry, Key, Kind};
use crate::model::history;
use crate::model::lease::Milestone;
use crate::model::queue::Ticket;
use crate::model::release::Departure;
use crate::model::snapshot::Scope;
use crate::sys::clock::{Instant, backoff};

/// How long even a caller with no `--wait` gives a holder that is on its way out.
const LINGER: Duration = Duration::from_secs(1);

/// What the supervisor brings to its wait.
pub struct Arrival<'a> {
    pub request: &'a Request,
    /// The caller's entry as a waiter.
    pub entry: Entry,
    pub began: Instant,
    pub seniority: Option<Seniority>,
    pub display: &'a mut dyn WaitDisplay,
}

/// Unless it is granted, the caller has left its queues when this returns.
pub fn acquire(entries: &mut Entries, link: &Link, arrival: Arrival, claimant: &mut dyn Claimant) -> Result<Acquired> {
    let Arrival { request, entry, began, seniority, display } = arrival;
    let terms = request.terms.clone();
    let entry = Entry {
        mode: terms.mode,
        priority: terms.priority,
        replace: terms.replace,
        any: terms.any,
        ticket: seniority.map_or(Ticket::MAX, |it| it.ticket),
        since: seniority.map_or(entry.since, |it| it.since),
        ..entry
    };
    let authority = entries::own_authority(&*entries.store);
    let claim = Claim { terms, entry, authority, has_joined: false, passes: Default::default() };
    let waiting = Waiting::new(entries, link, claimant, claim, Deadline::of(request.wait, began));
    let mut acquirer = Acquirer { waiting, request, nesting: Nested::Unknown, lingering_since: None };
    let acquired = acquirer.run(display);
    let may_outlast_call = acquirer.waiting.claim.entry.kind == Kind::Detached || request.terms.min_hold.is_some();

    if let Ok(Acquired::Granted(granted)) = &acquired {
        entries.names.clone_from(&granted.names);
        display.finish(&granted.names, began.elapsed());
        emit(Event::Holding(&granted.names, entries.token));
        return acquired;
    }
    display.finish(&[], began.elapsed());
    let is_locked_out =
        matches!(acquired, Ok(Acquired::Refused(ref it)) if !matches!(it, Refusal::Conflict(..) | Refusal::OwnerEnded));
    let events: Vec<_> =
        entries.names.iter().filter(|_| is_locked_out).cloned().map(history::Event::LockedOut).collect();
    let may_be_granted = entries.store.own().iter().any(|(_, key)| matches!(key, Key::Holder(..)));
    match (entries.leave(&Departure::Unused, &events), acquired) {
        (Err(_), Err(error)) if may_outlast_call && may_be_granted => Err(anyhow!(
            "{error:#}; in case the lock was granted, run mutex unlock --force --token {} later",
            entries.token
        )),
        (left, acquired) => {
            if left.is_ok() {
                entries::run_upkeep(&mut *entries.store);
            }
            acquired
        }
    }
}

/// Whether the caller runs inside other holds.
enum Nested {
    Unknown,
    No,
    Yes(Nesting),
}

struct Acquirer<'a> {
    waiting: Waiting<'a>,
    request: &'a Request,
    nesting: Nested,
    lingering_since: Option<Instant>,
}

impl Acquirer<'_> {
    fn run(&mut self, display: &mut dyn WaitDisplay) -> Result<Acquired> {
        // Its first look ends other calls, so it must know beforehand whether it could ever go.
        while self.request.terms.replace.is_some() {
            match self.consider_nesting()? {
                Next::Proceed => break,
                Next::LookAgain => {}
                Next::Refuse(refusal) => return Ok(Acquired::Refused(refusal)),
            }
        }
        let mut scope = None;
        loop {
            let had_joined = self.waiting.claim.has_joined;
            let blockage = match self.look_through_outages(scope.take())? {
                Look::Done(Acquired::Granted(_)) if self.is_lease_stale() => continue,
                Look::Done(acquired) => return Ok(acquired),
                Look::QueueFull(name) => {
                    return Ok(Acquired::Refused(Refusal::QueueFull(self.waiting.standing(&name, Cause::Queue))));
                }
                Look::ReadMore => {
                    scope = Some(Scope::ALL);
                    continue;
                }
                Look::Again => None,
                Look::Blocked(blockage) => Some(blockage),
            };
            let nesting = match &blockage {
                Some(blockage) if blockage.cause == Cause::Queue => self.consider_nesting()?,
                _ => Next::Proceed,
            };
            if self.waiting.claim.has_joined && !had_joined && !matches!(nesting, Next::Refuse(_)) {
                self.announce_place(blockage.as_deref());
            }
            let step = match (nesting, blockage) {
                (Next::Proceed, Some(blockage)) => self.wait_or_give_up(&blockage, display)?,
                (step, _) => step,
            };
            if let Next::Refuse(refusal) = step {
                return Ok(Acquired::Refused(refusal));
            }
        }
    }

    /// A grant that was slow in coming may have lapsed on the way.
    fn is_lease_stale(&self) -> bool {
        self.waiting.claim.entry.kind != Kind::Detached && self.waiting.entries.is_lease_past(Milestone::Stale)
    }

    fn look_through_outages(&mut self, scope: Option<Scope>) -> Result<Look> {
        let mut retry = Retry::new();
        loop {
            self.waiting.link.check()?;
            if self.waiting.claimant.callers().iter().any(|caller| caller.has_ended()) {
                return Ok(Look::Done(Acquired::Refused(Refusal::OwnerEnded)));
            }
            match look(&mut self.waiting, scope) {
                Err(error) => self.waiting.link.sleep(retry.pause_after(error, self.waiting.deadline)?)?,
                look => return look,
            }
        }
    }

    fn announce_place(&mut self, blockage: Option<&Blockage>) {
        let Waiting { entries, link, claimant, claim, .. } = &mut self.waiting;
        // It would stay behind in the caller's group.
        claimant.discard_process();
        link.leave_group();
        link.send_and_wake(&ToFront::Queued(Seniority { ticket: claim.entry.ticket, since: claim.entry.since }));
        // With no `--wait` this is no place to count on, so even a background caller stays to hear the outcome.
        if self.request.wait != Wait::No {
            claimant.queued();
        }
        if let (Nested::Yes(nesting), Some(Blockage { snapshot, .. })) = (&self.nesting, blockage)
            && let Some(lock) = snapshot.locks.iter().find(|lock| nesting.own_script_holds(claim, lock, snapshot.now))
        {
            emit(Event::WaitingForOwnScript(&lock.name));
        }
        emit(Event::Queued(&entries.names));
    }

    /// For a caller that holds other locks, finds whom it may pass, and whether its wait could ever end.
    fn consider_nesting(&mut self) -> Result<Next> {
        let Waiting { entries, link, claimant, claim, deadline, .. } = &mut self.waiting;
        if let Nested::Unknown = self.nesting {
            let nesting = Some(Nesting::of(link.front)).filter(|it| claimant.is_awaited() && it.may_hold_a_lock());
            self.nesting = nesting.map_or(Nested::No, Nested::Yes);
        }
        let Nested::Yes(nesting) = &self.nesting else { return Ok(Next::Proceed) };
        let mut all = retry_until(*deadline, |pause| link.sleep(pause), || entries.store.list(usize::MAX))?;
        let before = claim.clone();
        nesting.place_within(claim, &entries.names, &all);
        // The others must see which holds this wait delays.
        if claim.passes != before.passes || (claim.has_joined && claim.entry.within != before.entry.within) {
            return Ok(Next::LookAgain);
        }
        if claim.entry.within.is_empty() {
            self.nesting = Nested::No;
            return Ok(Next::Proceed);
        }
        if claim.terms.replace.is_some() && claim.entry.ticket == Ticket::MAX {
            preview_replacement(claim, &entries.names, &mut all);
        }
        Ok(nesting.deadlock(claim, &entries.names, &all).map_or(Next::Proceed, Next::Refuse))
    }

    fn wait_or_give_up(&mut self, blockage: &Blockage, display: &mut dyn WaitDisplay) -> Result<Next> {
        if self.waiting.pass_sleepers(blockage)? {
            return Ok(Next::LookAgain);
        }
        if blockage.may_wait {
            self.waiting.sleep(blockage, display)?;
            return Ok(Next::LookAgain);
        }
        let (claim, Blockage { snapshot, obstacle, cause, .. }) = (&self.waiting.claim, blockage);
        // A supervisor takes a moment to follow its owner, and to drop a path's flock.
        let is_clearing = match cause {
            Cause::Flock => {
                snapshot.lock(&obstacle.name).is_some_and(|it| it.records.iter().any(|it| it.grant().is_some()))
            }
            _ => claim.could_go_without(snapshot, |record| !record.is_retained && is_leaving(record)),
        };
        let since = *self.lingering_since.get_or_insert_with(Instant::now);
        if is_clearing && since.elapsed() < LINGER {
            self.waiting.link.sleep(backoff(since, Duration::from_millis(50)))?;
            return Ok(Next::LookAgain);
        }
        let is_own = |nesting: &Nesting| {
            snapshot.lock(&obstacle.name).is_some_and(|it| nesting.own_script_holds(claim, it, snapshot.now))
        };
        let refusal = match &self.nesting {
            Nested::Yes(nesting) if is_own(nesting) => Refusal::LockedOutByOwnScript,
            _ => Refusal::LockedOut,
        };
        Ok(Next::Refuse(refusal(self.waiting.standing(&obstacle.name, *cause))))
    }
}

/// What to do after a look that was blocked.
enum Next {
    Proceed,
    LookAgain,
    Refuse(Refusal),
}
