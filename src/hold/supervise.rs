//! Holding on until the work is over. This one loop keeps the `--ttl` and the lease, and obeys `unlock`, `renew` and `--force`.

use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Mutex;
use std::thread::{self, Scope};
use std::time::Duration;

use super::entries::Entries;
use super::event::{Event, emit};
use super::link::Handover;
use super::renewer::{self, Mailbox, Update};
use crate::model::entry::{Ending, Kind};
use crate::model::history::Outcome;
use crate::model::lease::{self, Health, Milestone, OnLost};
use crate::model::release::{News, WorkState};
use crate::process::owner;
use crate::process::tree::Termination;
use crate::sys::clock::{Instant, earliest};
use crate::sys::process_id::ProcessId;
use crate::sys::{self, poll};

/// What a hold lasts for: a job, or a script.
pub trait Work {
    /// Deals with whatever has happened.
    fn advance(&mut self) -> Progress;

    /// [`Self::advance`] is due when one of these is ready, or at that time.
    fn wakers(&self) -> (Vec<BorrowedFd<'_>>, Option<Instant>);

    fn on_lost(&self) -> OnLost;

    /// The hold is ending for this reason. Work that can be stopped is told to.
    fn end(&mut self, ending: &Ending);

    /// The lease is lost, and the work is not to be stopped. It may be told so more than once.
    fn lost(&mut self);

    /// Set once it has been told to stop.
    fn termination(&mut self) -> Option<&mut Termination>;

    /// Every name has been unlocked.
    fn released(&mut self);

    /// Keeps the process that would take over up to date.
    fn hand_over(&self, handover: &Handover);
}

pub enum Progress {
    Running,
    /// The job or the owner has ended, and this process of theirs has not.
    Leftover(ProcessId),
    Over(Outcome),
}

/// Returns how the hold ended, once the work is over. No failure of the store makes it return sooner.
///
/// Work that is over within `quiet_start` never pays for a thread, or for watching the store.
pub fn supervise(
    entries: &mut Entries,
    kind: Kind,
    hold: Handover,
    work: &mut dyn Work,
    quiet_start: Duration,
) -> Outcome {
    let renewer = RenewerThread::Due(Instant::after(quiet_start));
    let mut supervisor =
        Supervisor { hold, kind, work, renewer, work_state: WorkState::default(), health: Health::Good };
    if let Some(outcome) = supervisor.run_until_renewer_is_due() {
        return outcome;
    }
    let entries = Mutex::new(entries);
    thread::scope(|scope| {
        // The scope ends only after the supervisor, whose end of the mailbox tells the renewer to return.
        let mut supervisor = supervisor;
        loop {
            supervisor.start_renewer(scope, &entries);
            if let Some(outcome) = supervisor.run_until_renewer_is_due() {
                return outcome;
            }
        }
    })
}

struct Supervisor<'a> {
    hold: Handover,
    kind: Kind,
    work: &'a mut dyn Work,
    renewer: RenewerThread,
    work_state: WorkState,
    health: Health,
}

enum RenewerThread {
    Due(Instant),
    Running(Mailbox<WorkState, Update>),
}

impl Supervisor<'_> {
    /// Returns the outcome if the work is over first.
    fn run_until_renewer_is_due(&mut self) -> Option<Outcome> {
        loop {
            self.read_updates();
            let next_limit = self.keep_limits();
            match self.work.advance() {
                Progress::Running => {}
                Progress::Leftover(process) => self.show_leftover(process),
                Progress::Over(outcome) => {
                    return Some(self.work_state.stopping.take().map_or(outcome, Outcome::Stopped));
                }
            }
            if matches!(self.renewer, RenewerThread::Due(at) if at.has_passed()) {
                return None;
            }
            self.sleep(next_limit);
        }
    }

    fn start_renewer<'scope>(&mut self, scope: &'scope Scope<'scope, '_>, entries: &'scope Mutex<&mut Entries>) {
        let (held, kind) = (self.hold.names(), self.kind);
        let started = renewer::mailboxes().and_then(|(ours, theirs)| {
            let run =
                move || renewer::run(&mut entries.lock().expect("only this thread locks it"), held, kind, &theirs);
            ours.send(self.work_state.clone());
            sys::thread::builder().spawn_scoped(scope, run).map(|_| ours)
        });
        self.renewer = started
            .map_or_else(|_| RenewerThread::Due(Instant::after(Duration::from_millis(100))), RenewerThread::Running);
    }

    fn show(&mut self, work_state: WorkState) {
        match &mut self.renewer {
            RenewerThread::Running(mailbox) => mailbox.send(work_state.clone()),
            RenewerThread::Due(at) => *at = Instant::now(),
        }
        self.work_state = work_state;
    }

    fn show_leftover(&mut self, process: ProcessId) {
        // One that was only just forked may have started its program since.
        let program = owner::program_of(process.pid);
        if self.work_state.leftover.as_ref().is_none_or(|(shown, its)| shown.pid != process.pid || *its != program) {
            self.show(WorkState { leftover: Some((process, program)), ..self.work_state.clone() });
        }
    }

    fn read_updates(&mut self) {
        let RenewerThread::Running(mailbox) = &self.renewer else { return };
        for update in mailbox.take().unwrap_or_default() {
            match update {
                Update::Renewed(lease) => (self.hold.lease, self.health) = (Some(lease), Health::Good),
                Update::News(news) => self.obey(news),
                Update::Lost => {
                    self.health = Health::Gone(self.hold.lease.map_or(Duration::ZERO, |lease| lease.renewed.elapsed()))
                }
            }
            self.work.hand_over(&self.hold);
        }
    }

    fn obey(&mut self, news: News) {
        self.hold.held.retain(|(name, _)| !news.released.contains(name));
        if self.hold.held.is_empty() && !news.released.is_empty() {
            (self.hold.expiry, self.hold.lease) = (None, None);
            self.work.released();
        } else if !news.held.is_empty() && news.ttl != self.hold.stored_ttl {
            self.hold.stored_ttl = news.ttl;
            self.hold.expiry = news.ttl.map(|ttl| (Instant::after(ttl.length), ttl.length));
        }
        if let Some(ending) = news.stop {
            self.end(ending);
        }
    }

    /// The first reason stands.
    fn end(&mut self, ending: Ending) {
        if self.work_state.stopping.is_none() {
            emit(Event::Stopping(&ending));
            self.work.end(&ending);
            self.show(WorkState { stopping: Some(ending), ..self.work_state.clone() });
        }
    }

    /// Ends the hold if its `--ttl` or its lease calls for that. Returns when to ask again.
    fn keep_limits(&mut self) -> Option<Instant> {
        if let Some((_, ttl)) = self.hold.expiry.take_if(|(ends, _)| ends.has_passed()) {
            self.end(Ending::Expired(ttl));
        }
        earliest([self.keep_lease(), self.hold.expiry.map(|(ends, _)| ends)])
    }

    fn keep_lease(&mut self) -> Option<Instant> {
        let lease = self.hold.lease?;
        if self.health == Health::Good && lease.at(Milestone::Stale).has_passed() {
            self.health = Health::Late(lease.renewed.elapsed());
        }
        let limits = lease::limits(lease.length, self.health, self.work.on_lost());
        let lost_at = limits.lost.map(|after| lease.renewed + after);
        let is_lost = lost_at.is_some_and(Instant::has_passed);
        match self.work.on_lost() {
            OnLost::Stop if is_lost => self.end(Ending::Lost),
            OnLost::Continue if is_lost => self.work.lost(),
            _ => {}
        }
        // A renewal that succeeds after all moves this on, and gives the work its whole grace.
        if let (OnLost::Stop, Some(termination)) = (self.work.on_lost(), self.work.termination()) {
            termination.deadline = Some(lease.renewed + limits.kill);
        }
        (!is_lost).then(|| lost_at.unwrap_or(lease.at(Milestone::Stale)))
    }

    fn sleep(&self, next_limit: Option<Instant>) {
        let (mut fds, due) = self.work.wakers();
        let renewer_due = match &self.renewer {
            RenewerThread::Due(at) => Some(*at),
            RenewerThread::Running(mailbox) => {
                fds.push(mailbox.as_fd());
                None
            }
        };
        if poll::wait(&fds, earliest([due, next_limit, renewer_due])).is_err() {
            thread::sleep(Duration::from_millis(10));
        }
    }
}
