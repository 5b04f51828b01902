//! Joining the queues and waiting for the turn.

use std::os::fd::{AsFd, BorrowedFd};
use std::time::Duration;

use anyhow::{Result, ensure};
use nix::unistd::geteuid;

use super::guard::Ward;
use super::kin::Kin;
use super::turn::{Caller, Obstacle, Turn};
use super::{Claimant, Hold, Request, Timer, explain};
use crate::queue::Mode;
use crate::report::waiting::Progress;
use crate::store::entry::{Grant, Kind, Who, new_token};
use crate::store::{self, Deadline, Scope, Watch};
use crate::sys::clock::{Instant, earliest};
use crate::sys::{poll, user};
use crate::{name, report};

/// How long even a caller with no `--wait` gives a holder that is on its way out.
const LINGER: Duration = Duration::from_secs(1);

pub struct Granted {
    pub hold: Hold,
    /// Of the first name.
    pub grant: Grant,
    pub waited: Duration,
}

/// Each with its reason.
pub enum Refusal {
    LockedOut(String),
    Conflict(String),
}

pub fn acquire(request: &Request, claimant: &mut dyn Claimant) -> Result<Result<Granted, Refusal>> {
    let began = Instant::now();
    let uid = geteuid().as_raw();
    let user = request.address.is_remote().then(|| user::name(uid));
    let who = Who { program: claimant.program(), uid, user, host: user::host(), note: request.note.clone() };
    let (mut progress, deadline) = (Progress::new(began, request.logs_wait), Deadline::after(request.wait));
    let mut overtime = false;
    loop {
        // A fresh token, so that no late request of an earlier try can touch this one.
        let hold = Hold::new(&request.address, &request.names, new_token()?)?;
        let caller =
            Caller { request, claimant, who: who.clone(), token: hold.token, joined: false, has_claimed: false };
        let mut attempt = Attempt { hold, caller, progress: &mut progress, deadline, placed: false };
        match attempt.run().map_err(|error| attempt.fail(error))? {
            Some(Ok(grant)) => {
                let mut hold = attempt.hold;
                hold.timer = grant.term.map(Timer::start);
                let min_hold =
                    request.min_hold.filter(|_| request.address.is_remote() && claimant.kind() != Kind::Detached);
                hold.min_hold_ends = min_hold.map(|min_hold| Instant::now() + min_hold);
                progress.granted(&request.names);
                report::step(format_args!("holding {} with token {}", name::list(&request.names), hold.token));
                return Ok(Ok(Granted { hold, grant, waited: began.elapsed() }));
            }
            Some(Err(refusal)) => return Ok(Err(refusal)),
            None if attempt.may_stay() => {
                deadline.persist(|| attempt.hold.cancel()).map_err(|error| attempt.fail(error))?
            }
            None => {}
        }
        ensure!(
            !std::mem::replace(&mut overtime, deadline.has_passed()),
            "the store {} keeps losing this call's place in the queue; check its health",
            request.address
        );
        report::step("lost the place in the queue, and joining it again");
    }
}

/// One stay in the queues, under one token.
struct Attempt<'a> {
    hold: Hold,
    caller: Caller<'a>,
    progress: &'a mut Progress,
    deadline: Deadline,
    placed: bool,
}

impl Attempt<'_> {
    /// Whether a grant that this call never heard of would outlast it.
    fn may_stay(&self) -> bool {
        let has_stay = self.caller.request.min_hold.is_some() || self.caller.claimant.kind() == Kind::Detached;
        has_stay && self.caller.has_claimed
    }

    fn fail(&mut self, error: anyhow::Error) -> anyhow::Error {
        if !self.may_stay() || self.hold.cancel().is_ok() {
            return error;
        }
        anyhow::anyhow!(
            "{error:#}; in case the lock was granted, run mutex unlock --force --token {} later",
            self.hold.token
        )
    }

    /// `None` if the place was lost.
    fn run(&mut self) -> Result<Option<Result<Grant, Refusal>>> {
        let mut may_linger = true;
        let reason = loop {
            let deadline = self.deadline;
            self.hold.resume_at(deadline.0.filter(|_| !deadline.has_passed()));
            match deadline.persist(|| self.look(!deadline.has_passed()))? {
                // A grant that was slow in coming may have lapsed on the way.
                Turn::Go(_) if self.hold.store.lease().is_some_and(|lease| lease.stale().has_passed()) => {}
                Turn::Go(grant) => return Ok(Some(Ok(grant))),
                Turn::Displaced => return Ok(None),
                Turn::Conflict(reason) => return Ok(Some(Err(Refusal::Conflict(reason)))),
                Turn::Withdrawn => break "this call was withdrawn from the queue by mutex unlock".to_owned(),
                Turn::LockedOut(_, true) if std::mem::take(&mut may_linger) => {
                    self.deadline = Deadline::after(Some(LINGER))
                }
                Turn::LockedOut(obstacle, _) => {
                    let standing = explain::standing_behind(&mut self.hold, &obstacle);
                    break explain::lock_out(&standing, self.caller.request, self.caller.claimant);
                }
                Turn::QueueFull(name) => {
                    break format!("{}; that is all that --max-queue allows", explain::standing(&mut self.hold, &name));
                }
                Turn::Wait(obstacle) => {
                    if self.caller.joined
                        && !self.placed
                        && let Some(reason) = self.take_place(&obstacle)?
                    {
                        break reason;
                    }
                    self.prepare(&obstacle)?;
                    self.sleep(&obstacle)?;
                    if self.caller.claimant.owner().is_some_and(poll::is_ready) {
                        break "the owner ended while this call waited for it".to_owned();
                    }
                }
            }
        };
        Ok(Some(Err(Refusal::LockedOut(reason))))
    }

    fn look(&mut self, may_wait: bool) -> Result<Turn> {
        let Hold { store, names, flocks, .. } = &mut self.hold;
        if self.caller.joined && store.lease().is_some_and(|lease| lease.due().has_passed()) && !store.renew()? {
            return Ok(Turn::Displaced);
        }
        let (turn, wrote) = store.change(names, self.caller.scope(), |snapshot, commit| {
            Ok((self.caller.decide(snapshot, commit, flocks, may_wait)?, !commit.entries.is_empty()))
        })?;
        self.caller.joined |= wrote;
        Ok(turn)
    }

    /// Runs once the entries are in the store. Returns why waiting is useless, if it is.
    fn take_place(&mut self, obstacle: &Obstacle) -> Result<Option<String>> {
        self.placed = true;
        if self.hold.address.is_remote() {
            self.hold.post_guard(Ward::Waiter)?;
        }
        // With no `--wait` this is no place to count on, so even a background caller stays to hear the outcome.
        let is_watched = self.caller.request.wait == Some(Duration::ZERO) || self.caller.claimant.queued();
        if !is_watched {
            self.progress.silence();
        }
        let reason = if is_watched && !matches!(obstacle, Obstacle::Settling(..)) { self.check_kin()? } else { None };
        report::step(format_args!("queued for {}", name::list(&self.hold.names)));
        Ok(reason)
    }

    /// The next in line makes its job and its guard now, so that they do not delay the hand-off.
    fn prepare(&mut self, obstacle: &Obstacle) -> Result<()> {
        let is_next =
            matches!(obstacle, Obstacle::Queue(_, blockers) if blockers.iter().all(|blocker| blocker.grant.is_some()));
        // Any number of shared waiters can be next.
        if is_next
            && self.caller.request.mode != Mode::Shared
            && let Some(job) = self.caller.claimant.job()?
        {
            // With a lease, the job's guard would renew it for a suspended waiter.
            if !self.hold.address.is_remote() {
                self.hold.post_guard(job.ward())?;
            }
        }
        Ok(())
    }

    /// Looks for holds above this call, which may be waiting for it in turn.
    fn check_kin(&mut self) -> Result<Option<String>> {
        let kin = Kin::default();
        let Hold { store, names, token, .. } = &mut self.hold;
        let (snapshot, deadlock) = self.deadline.persist(|| {
            let snapshot = store.read(names, Scope::HOLDERS)?;
            let deadlock = kin.deadlock(&mut **store, &snapshot, *token)?;
            Ok((snapshot, deadlock))
        })?;
        let owner = self.caller.claimant.owner();
        if let Some(lock) = snapshot.locks.iter().find(|lock| kin.own_script_holds(lock, owner)) {
            report::note(format_args!("this call's own script holds {}; waiting for it to unlock", lock.name));
        }
        Ok(deadlock.as_ref().map(explain::nested))
    }

    /// Until the store must be looked at again.
    fn sleep(&mut self, obstacle: &Obstacle) -> Result<()> {
        let (blockers, ends) = match obstacle {
            Obstacle::Queue(_, blockers) => (&blockers[..], self.deadline.0),
            Obstacle::File(_) => (&[][..], self.deadline.0),
            Obstacle::Settling(_, left) => (&[][..], Some(Instant::now() + *left)),
        };
        match obstacle {
            Obstacle::File(_) => self.hold.flocks.await_busy()?,
            // A look that failed late may have taken them.
            _ => self.hold.flocks.release(&self.hold.names),
        }
        loop {
            if self.progress.due().is_some_and(Instant::has_passed) {
                let standing = explain::standing_behind(&mut self.hold, obstacle);
                self.progress.show(&standing);
                // That read may have hidden a change from the store's next wait.
                return Ok(());
            }
            let Hold { store, flocks, .. } = &mut self.hold;
            let fds: Vec<BorrowedFd> =
                flocks.awaited().into_iter().chain(self.caller.claimant.owner().map(AsFd::as_fd)).collect();
            let until = earliest([ends, store.lease().filter(|_| self.caller.joined).map(|lease| lease.due())]);
            let changed = match store.wait(
                Watch::Others(obstacle.name(), blockers),
                &fds,
                earliest([until, self.progress.due()]),
            ) {
                Err(error) if error.is::<store::Outage>() => {
                    poll::wait(&fds, Some(Instant::now() + Duration::from_millis(50))).map(|_| true)?
                }
                changed => changed?,
            };
            if changed || fds.iter().any(poll::is_ready) || ends.is_some_and(Instant::has_passed) {
                return Ok(());
            }
            if until.is_some_and(Instant::has_passed) && !store.renew().unwrap_or(false) {
                return Ok(());
            }
        }
    }
}
