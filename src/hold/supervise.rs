//! Holding on until the work is over. This one loop keeps the `--ttl` and the lease, and obeys `unlock`, `renew` and `--force`.

use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Mutex;
use std::thread::{self, Scope};
use std::time::Duration;

use super::entries::Entries;
use super::event::{Event, emit};
use super::link::Handover;
use super::renewer::{self, Mailbox, Showing, Update};
use crate::model::entry::{Ending, Key, Kind, Ttl};
use crate::model::history::Outcome;
use crate::model::lease::Milestone;
use crate::model::name::Name;
use crate::model::release::News;
use crate::process::owner;
use crate::sys::clock::{Instant, earliest};
use crate::sys::poll;
use crate::sys::process_id::ProcessId;

/// What a hold lasts for: a job, or a script.
pub trait Work {
    /// Deals with whatever has happened.
    fn advance(&mut self) -> Progress;

    /// [`Self::advance`] is due when one of these is ready, or at that time.
    fn wakers(&self) -> (Vec<BorrowedFd<'_>>, Option<Instant>);

    /// Whether it is to be stopped when its lease is about to end. If not, renewal goes on to the last.
    fn stops_when_lost(&self) -> bool;

    /// The hold is ending for this reason. Work that can be stopped is told to.
    fn end(&mut self, ending: &Ending);

    /// The lease is lost, and the work is not to be stopped. It may be told so more than once.
    fn lost(&mut self);

    /// Work that has been told to stop is killed by then, whatever its grace.
    fn kill_by(&mut self, deadline: Instant);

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

impl Handover {
    /// For a hold that has just been granted. `limit` is its `--ttl`, which counts from now, whatever the store's clock says.
    pub fn new(entries: &Entries, stored_ttl: Option<Ttl>, limit: Option<Duration>) -> Self {
        let slot = |(name, key)| if let Key::Holder(slot, _) = key { Some((name, slot)) } else { None };
        Self {
            held: entries.store.own().into_iter().filter_map(slot).collect(),
            lease: entries.store.lease(),
            stored_ttl,
            expiry: limit.map(|limit| (Instant::after(limit), limit)),
        }
    }

    /// Lets another process of the call carry on with these entries.
    pub fn apply_to(&self, entries: &mut Entries) {
        let own = self.held.iter().map(|(name, slot)| (name.clone(), Key::Holder(*slot, entries.token)));
        entries.store.take_over(own.collect(), self.lease);
        entries.names = self.names();
    }

    fn names(&self) -> Vec<Name> {
        self.held.iter().map(|(name, _)| name.clone()).collect()
    }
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
    let entries = Mutex::new(entries);
    let renewer = Renewer::Due(Instant::after(quiet_start));
    // The scope ends only after the supervisor, whose end of the mailbox tells the renewer to return.
    thread::scope(|scope| {
        let mut supervisor =
            Supervisor { hold, kind, work, renewer, showing: Showing::default(), lease: LeaseHealth::Good };
        loop {
            supervisor.read_updates();
            let next_limit = supervisor.keep_limits();
            match supervisor.work.advance() {
                Progress::Running => {}
                Progress::Leftover(process) => supervisor.show_leftover(process),
                Progress::Over(outcome) => return supervisor.showing.stopping.take().map_or(outcome, Outcome::Stopped),
            }
            supervisor.start_renewer_if_due(scope, &entries);
            supervisor.sleep(next_limit);
        }
    })
}

struct Supervisor<'a> {
    hold: Handover,
    kind: Kind,
    work: &'a mut dyn Work,
    renewer: Renewer,
    showing: Showing,
    lease: LeaseHealth,
}

enum Renewer {
    Due(Instant),
    Running(Mailbox<Showing, Update>),
}

#[derive(Clone, Copy, PartialEq)]
enum LeaseHealth {
    Good,
    /// Renewal was found to be late at this time.
    Late(Instant),
    /// At this time the server was found to have let go, so the next holder may be starting.
    Lost(Instant),
}

impl Supervisor<'_> {
    fn start_renewer_if_due<'scope>(&mut self, scope: &'scope Scope<'scope, '_>, entries: &'scope Mutex<&mut Entries>) {
        if !matches!(self.renewer, Renewer::Due(at) if at.has_passed() || self.showing != Showing::default()) {
            return;
        }
        let (held, kind) = (self.hold.names(), self.kind);
        let started = renewer::mailboxes().and_then(|(ours, theirs)| {
            let run =
                move || renewer::run(&mut entries.lock().expect("only this thread locks it"), held, kind, &theirs);
            ours.send(self.showing.clone());
            thread::Builder::new().spawn_scoped(scope, run).map(|_| ours)
        });
        self.renewer =
            started.map_or_else(|_| Renewer::Due(Instant::after(Duration::from_millis(100))), Renewer::Running);
    }

    fn show(&mut self, showing: Showing) {
        if let Renewer::Running(mailbox) = &self.renewer {
            mailbox.send(showing.clone());
        }
        self.showing = showing;
    }

    fn show_leftover(&mut self, process: ProcessId) {
        if self.showing.leftover.as_ref().is_none_or(|(shown, _)| shown.pid != process.pid) {
            self.show(Showing { leftover: Some((process, owner::program_of(process.pid))), ..self.showing.clone() });
        }
    }

    fn read_updates(&mut self) {
        let Renewer::Running(mailbox) = &self.renewer else { return };
        for update in mailbox.take().unwrap_or_default() {
            match update {
                Update::Renewed(lease) => (self.hold.lease, self.lease) = (Some(lease), LeaseHealth::Good),
                Update::News(news) => self.obey(news),
                Update::Lost => self.lease = LeaseHealth::Lost(Instant::now()),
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
        if self.showing.stopping.is_none() {
            emit(Event::Stopping(&ending));
            self.work.end(&ending);
            self.show(Showing { stopping: Some(ending), ..self.showing.clone() });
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
        if self.lease == LeaseHealth::Good && lease.at(Milestone::Stale).has_passed() {
            self.lease = LeaseHealth::Late(Instant::now());
        }
        let (lost_at, kill_by) = match self.lease {
            LeaseHealth::Good => (lease.at(Milestone::Stale), lease.at(Milestone::Kill)),
            LeaseHealth::Late(_) if !self.work.stops_when_lost() => {
                (lease.at(Milestone::End), lease.at(Milestone::Kill))
            }
            // A process that was frozen gets one chance to renew, unless the lease is over.
            LeaseHealth::Late(since) => {
                let chance_ends = (since + lease.retry_interval()).min(lease.at(Milestone::Kill));
                (lease.at(Milestone::Stop).max(chance_ends), lease.at(Milestone::Kill))
            }
            LeaseHealth::Lost(since) => (since, lease.at(Milestone::Kill).min(since + lease.retry_interval())),
        };
        let is_lost = self.lease != LeaseHealth::Good && lost_at.has_passed();
        match (is_lost, self.work.stops_when_lost()) {
            (true, true) => self.end(Ending::Lost),
            (true, false) => self.work.lost(),
            (false, _) => {}
        }
        // A renewal that succeeds after all moves this on, and gives the work its whole grace.
        if self.work.stops_when_lost() {
            self.work.kill_by(kill_by);
        }
        (!is_lost).then_some(lost_at)
    }

    fn sleep(&self, next_limit: Option<Instant>) {
        let (mut fds, due) = self.work.wakers();
        let renewer_due = match &self.renewer {
            Renewer::Due(at) => Some(*at),
            Renewer::Running(mailbox) => {
                fds.push(mailbox.as_fd());
                None
            }
        };
        if poll::wait(&fds, earliest([due, next_limit, renewer_due])).is_err() {
            thread::sleep(Duration::from_millis(10));
        }
    }
}
