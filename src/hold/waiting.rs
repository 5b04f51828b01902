//! Between two looks: sleeping on the few entries that matter, and passing waiters that are asleep.

use std::os::fd::{AsFd, BorrowedFd};
use std::time::Duration;

use anyhow::Result;

use super::entries::Entries;
use super::event::{Event, emit};
use super::link::Link;
use super::outcome::{Cause, Standing, WaitDisplay};
use super::retry::Deadline;
use crate::model::acquire::{Claim, Obstacle};
use crate::model::entry::Kind;
use crate::model::lease::Milestone;
use crate::model::name::Name;
use crate::model::queue::Mode;
use crate::model::sleepers::{self, ANSWER_LIMIT, CALLED_AT_ONCE, ExtraWatch, IDLE_LIMIT, Idle, SLOW_HAND_OFF};
use crate::model::snapshot::{Coverage, Record, Scope, Snapshot};
use crate::model::token::Token;
use crate::store::{Outage, Renewal, Wakeup, Watched, logs};
use crate::sys::clock::{Instant, backoff, earliest};
use crate::sys::os::process::Handle;
use crate::sys::poll;
use crate::sys::process_id::ProcessId;

/// A waiter looks this often even if nothing wakes it, in case a wake-up died with its sender.
const BACKSTOP: Duration = Duration::from_secs(30);
/// For waits that nothing would end in time: those of nested calls, and for one of several flocks.
const RECHECK: Duration = Duration::from_secs(1);
/// A waiter near the front prepares its job this long after a hand-off, so as not to compete with it.
const PREPARATION_DELAY: Duration = Duration::from_millis(2);

/// Whom a hold is for.
pub trait Claimant {
    /// The process for the holder's entry to name. A job inherits these descriptors.
    fn holder_process(&mut self, inherited: &[BorrowedFd]) -> Result<Option<ProcessId>>;

    /// Ends a process that [`Self::holder_process`] has made for a grant that failed.
    fn discard_process(&mut self) {}

    /// The end of any of these ends the wait.
    fn callers(&self) -> Vec<&Handle> {
        Vec::new()
    }

    /// Told when it has a place in the queue.
    fn queued(&mut self) {}

    /// Whether its caller waits for it.
    fn is_awaited(&self) -> bool {
        true
    }
}

/// Why a look did not end in a grant.
pub struct Blockage {
    pub obstacle: Obstacle,
    pub cause: Cause,
    pub may_wait: bool,
    pub snapshot: Snapshot,
}

pub struct Waiting<'a> {
    pub entries: &'a mut Entries,
    pub link: &'a Link,
    pub claimant: &'a mut dyn Claimant,
    pub claim: Claim,
    pub deadline: Deadline,
    /// The holders at the last look.
    last_holders: Option<Vec<Token>>,
    idle: Option<Idle>,
    /// Whether it was near the front at the last look.
    is_near: bool,
    is_prepared: bool,
}

impl<'a> Waiting<'a> {
    pub fn new(
        entries: &'a mut Entries,
        link: &'a Link,
        claimant: &'a mut dyn Claimant,
        claim: Claim,
        deadline: Deadline,
    ) -> Self {
        Self {
            entries,
            link,
            claimant,
            claim,
            deadline,
            last_holders: None,
            idle: None,
            is_near: true,
            is_prepared: false,
        }
    }

    pub fn renew_if_due(&mut self) -> Result<Renewal> {
        match self.renewal_due() {
            Some(due) if due.has_passed() => self.entries.store.renew(),
            _ => Ok(Renewal::Extended),
        }
    }

    fn renewal_due(&self) -> Option<Instant> {
        let milestone = if self.is_near { Milestone::Renew } else { Milestone::RenewFarBack };
        self.entries.store.lease().filter(|_| self.claim.has_joined).map(|lease| lease.at(milestone))
    }

    /// Only for a message, so a store that fails just now only makes it vaguer.
    pub fn standing(&mut self, name: &Name, cause: Cause) -> Standing {
        let snapshot = self.entries.store.read(std::slice::from_ref(name), Scope::Front(Standing::COUNTED_PLACES));
        Standing { name: name.clone(), place: self.claim.place(), cause, snapshot: snapshot.ok().map(Box::new) }
    }

    /// Returns when the locks need another look.
    pub fn sleep(&mut self, blockage: &Blockage, display: &mut dyn WaitDisplay) -> Result<()> {
        let Blockage { obstacle, cause, snapshot, .. } = blockage;
        let mut watched = Watched { near: obstacle.blockers.clone(), distant: None };
        let holders_before = self.last_holders.clone();
        let (mut look_at, is_near) = self.add_extra_watch(blockage, &mut watched);
        self.is_near = is_near;
        let is_unsure = !self.claim.entry.within.is_empty()
            || (*cause == Cause::Flock && self.claim.terms.any.is_some())
            || self.claimant.callers().iter().any(|caller| caller.fd().is_none());
        let settled = snapshot.settling.map(Instant::after);
        let deadline = self.deadline.0.filter(|_| *cause != Cause::Settling);
        look_at =
            earliest([look_at, settled, deadline, Some(Instant::after(if is_unsure { RECHECK } else { BACKSTOP }))]);
        // A thread cannot be called off, and with `--any` the caller may go without this file.
        if *cause == Cause::Flock && self.claim.terms.any.is_none() {
            self.entries.flocks.await_file(&obstacle.name)?;
        }
        // Any number of shared waiters can be near the front.
        let will_go_soon = is_near && self.claim.terms.mode != Mode::Shared;
        let lacks_job = matches!(self.claim.entry.kind, Kind::Run(_)) && !self.is_prepared;
        let prepare_at = (will_go_soon && lacks_job).then(|| Instant::after(PREPARATION_DELAY));
        loop {
            let show_at = display.due().filter(|_| self.claimant.is_awaited());
            if show_at.is_some_and(Instant::has_passed) {
                display.show(&self.standing(&obstacle.name, *cause));
                continue;
            }
            let until = earliest([look_at, prepare_at, show_at, self.renewal_due()]);
            let Entries { store, flocks, .. } = &mut *self.entries;
            let callers = self.claimant.callers().into_iter().filter_map(Handle::fd);
            let awaited: Vec<_> = flocks.awaited().into_iter().chain(callers).collect();
            let fds = [awaited.as_slice(), &[self.link.as_fd()]].concat();
            match store.wait(&watched, &fds, until) {
                Ok(Wakeup::Changed) => return Ok(()),
                // In a queue that moves, the waiter just ahead goes before then, and one look does for both.
                Ok(Wakeup::Distant) => {
                    watched.distant = None;
                    look_at = earliest([look_at, Some(Instant::after(SLOW_HAND_OFF))]);
                }
                Ok(Wakeup::Unchanged) if look_at.is_some_and(Instant::has_passed) => return Ok(()),
                Ok(Wakeup::Unchanged) if awaited.iter().any(poll::is_ready) => return Ok(()),
                // It may have been continued, and so be able to go.
                Ok(Wakeup::Unchanged) if self.link.has_front_had_signal()? => return Ok(()),
                Ok(Wakeup::Unchanged) => {}
                Err(error) if error.is::<Outage>() => return self.link.sleep(Duration::from_millis(50)),
                Err(error) => return Err(error),
            }
            if prepare_at.is_some_and(Instant::has_passed) {
                let inherited: Vec<_> = store.proof_of_life().into_iter().chain(flocks.descriptors()).collect();
                // If it fails now, it is tried again at the grant.
                let _ = self.claimant.holder_process(&inherited);
                self.is_prepared = true;
                // The fork has made every page copy-on-write. One more look takes those faults now, and not
                // in the hand-off. It comes too soon to tell whether the queue moves.
                self.last_holders = holders_before;
                return Ok(());
            }
            if !matches!(self.renew_if_due(), Ok(Renewal::Extended)) {
                return Ok(());
            }
        }
    }

    /// Arranges to notice if a waiter ahead does not take its turn. Returns when to look for that, and whether the caller is near the front.
    fn add_extra_watch(&mut self, blockage: &Blockage, watched: &mut Watched) -> (Option<Instant>, bool) {
        let Blockage { obstacle, snapshot, .. } = blockage;
        let Some(lock) = snapshot.lock(&obstacle.name) else { return (None, false) };
        let holders: Vec<_> = lock.holders(snapshot.now).map(|holder| holder.token).collect();
        let is_moving = self.last_holders.replace(holders.clone()).is_some_and(|last| last != holders);
        match sleepers::extra_watch(&self.claim, lock, snapshot.now) {
            ExtraWatch::Nothing => (None, true),
            ExtraWatch::Far(name, waiter) => {
                watched.distant = Some((name, *waiter));
                (None, false)
            }
            // In a queue that moves, a look now and then costs less than one at each hand-off.
            ExtraWatch::Near(..) if is_moving => (Some(Instant::after(IDLE_LIMIT - SLOW_HAND_OFF)), true),
            ExtraWatch::Near(name, holders) => {
                watched.near.extend(holders.into_iter().map(|holder| (name.clone(), holder)));
                (None, true)
            }
            ExtraWatch::Idle => {
                let is_near = lock.coverage == Coverage::Complete;
                (self.idle.and_then(|idle| idle.next_look(is_near)).map(Instant::from_boot), is_near)
            }
        }
    }

    /// If a waiter ahead has been idle for too long, calls it. Returns whether the locks need another look.
    pub fn pass_sleepers(&mut self, blockage: &Blockage) -> Result<bool> {
        let Blockage { obstacle, snapshot, cause, may_wait } = blockage;
        let lock = snapshot.lock(&obstacle.name).filter(|_| *cause == Cause::Queue);
        let Some(waiter) = lock.and_then(|lock| sleepers::first_idle(&self.claim, lock, snapshot.now)).cloned() else {
            self.idle = None;
            return Ok(false);
        };
        let now = || Instant::now().since_boot();
        let mut idle = Idle::seen(waiter.token, self.idle, now());
        if idle.needs_date(*may_wait, now()) {
            idle.date(now().saturating_sub(self.time_since_turn(&obstacle.name, &waiter, snapshot)));
        }
        let is_overdue = idle.is_overdue(*may_wait, now());
        if is_overdue {
            idle.note_call(now());
            match self.call_and_pass(&obstacle.name) {
                Err(error) if !error.is::<Outage>() => return Err(error),
                _ => {}
            }
        }
        self.idle = Some(idle);
        Ok(is_overdue)
    }

    /// A waiter's turn began when the last hold ended, or when it came. If history is missing, this is too long, but the waiter is still asked.
    fn time_since_turn(&mut self, name: &Name, waiter: &Record, snapshot: &Snapshot) -> Duration {
        let histories = logs::read_history(&mut *self.entries.store, std::slice::from_ref(name)).unwrap_or_default();
        let last_end = histories.first().and_then(|history| history.holds.last()).map(|hold| hold.ended());
        let since_end = last_end.map_or(Duration::MAX, |end| snapshot.wall_clock.since(end));
        since_end.min(snapshot.now.since(waiter.since))
    }

    fn call_and_pass(&mut self, name: &Name) -> Result<()> {
        let names = std::slice::from_ref(name);
        let called = self
            .entries
            .store
            .change(names, CALLED_AT_ONCE, |snapshot, commit| Ok(sleepers::call(&self.claim, snapshot, commit)))?;
        let began = Instant::now();
        while began.elapsed() < ANSWER_LIMIT {
            self.link.sleep(backoff(began, ANSWER_LIMIT / 8).max(Duration::from_millis(2)))?;
            self.renew_if_due()?;
            if sleepers::unanswered(&called, &self.entries.store.read(names, CALLED_AT_ONCE)?.locks[0]).next().is_none()
            {
                return Ok(());
            }
        }
        emit(Event::PassingSleeper(name));
        self.entries.store.change(names, CALLED_AT_ONCE, |snapshot, commit| {
            sleepers::mark_asleep(&called, &snapshot.locks[0], commit);
            Ok(())
        })
    }
}
