//! Holding on until the job or the owner is done: the lease, the `--ttl`, and orders.

use std::os::fd::BorrowedFd;
use std::time::Duration;

use anyhow::Result;

use super::{Hold, Timer};
use crate::name::Name;
use crate::report;
use crate::store::entry::{Care, Entry, Order, Term};
use crate::store::{Lease, Scope, Watch};
use crate::sys::clock::{Instant, earliest};
use crate::sys::poll;

/// What a hold lasts for.
pub trait Subject {
    /// Deals with whatever has happened, and says whether it is over. `guard` is no part of it.
    fn advance(&mut self, guard: Option<i32>) -> bool;

    /// Begins to end it. It must be over by `latest`, which later calls may bring forward.
    fn stop(&mut self, latest: Option<Instant>, guard: Option<i32>);

    /// Whether it needs this process even once nothing is held.
    fn is_child(&self) -> bool {
        false
    }

    /// `advance` is due when one of these is ready, or at that time.
    fn wakers(&self) -> (Vec<BorrowedFd<'_>>, Option<Instant>);
}

/// Why a hold ended before its subject did.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Ending {
    Expired(Duration),
    Forced,
    Lost,
}

impl Hold {
    /// Returns when the subject is over. No failure of the store makes it return sooner.
    /// With `unread`, it begins by reading the entries.
    pub fn keep(&mut self, subject: &mut dyn Subject, unread: bool) -> Option<Ending> {
        let mut vigil = Vigil { hold: self, subject, unread, contact: Contact::Good, ending: None };
        while !vigil.subject.advance(vigil.guard()) {
            if vigil.judge() {
                continue;
            }
            if vigil.hold.names.is_empty() && !vigil.subject.is_child() {
                break;
            }
            vigil.sleep();
        }
        vigil.ending
    }
}

/// With the store.
#[derive(Clone, Copy, PartialEq)]
enum Contact {
    Good,
    RetryAt(Instant),
    /// The hold is lost, so there is nothing more to ask.
    Over,
}

struct Vigil<'a> {
    hold: &'a mut Hold,
    subject: &'a mut dyn Subject,
    unread: bool,
    contact: Contact,
    ending: Option<Ending>,
}

/// What the store says of a hold.
#[derive(Default)]
struct News {
    released: Vec<Name>,
    ending: Option<Ending>,
    /// A term other than the one known.
    renewed: Option<Option<Term>>,
}

impl Vigil<'_> {
    fn guard(&self) -> Option<i32> {
        self.hold.guard.as_ref().map(|guard| guard.pid())
    }

    fn timer(&self) -> Option<Timer> {
        self.hold.timer.filter(|_| self.ending.is_none())
    }

    /// Returns whether it has told the subject to stop.
    fn judge(&mut self) -> bool {
        let expired = self.timer().filter(|timer| timer.ends.has_passed()).map(|timer| Ending::Expired(timer.term.ttl));
        let cause = match self.contact {
            Contact::Over => return false,
            Contact::RetryAt(moment) if !moment.has_passed() => expired,
            _ => {
                self.contact = Contact::Good;
                self.tend(expired.is_some()).map_err(|error| self.fail(&error)).unwrap_or(expired)
            }
        };
        let (cause, latest) = match (cause, self.hold.store.lease()) {
            // The server has let go, so the next holder may be starting already.
            (Some(Ending::Lost), Some(lease)) => {
                (Ending::Lost, Some(lease.last_safe().min(Instant::now() + lease.retry_after())))
            }
            // Judged after the renewal, which a process that was stopped gets one chance at.
            (_, Some(lease)) if lease.doubtful().has_passed() => (Ending::Lost, Some(lease.last_safe())),
            (Some(cause), _) if self.ending.is_none() => (cause, None),
            _ => return false,
        };
        self.subject.stop(latest, self.guard());
        self.ending.get_or_insert(cause);
        if cause == Ending::Lost {
            self.contact = Contact::Over;
        }
        report::step(format_args!("stopping: {cause:?}"));
        true
    }

    fn sleep(&mut self) {
        let (fds, subject_due) = self.subject.wakers();
        let urgent = earliest([subject_due, self.timer().map(|timer| timer.ends)]);
        self.hold.resume_at(urgent);
        let lease = self.hold.store.lease();
        let unwatched = |until| poll::wait(&fds, until).map(|_| false).map_err(Into::into);
        let changed = match self.contact {
            Contact::Good => self.hold.store.wait(Watch::Own, &fds, earliest([urgent, lease.map(Lease::due)])),
            Contact::RetryAt(moment) => unwatched(earliest([urgent, Some(moment), lease.map(Lease::doubtful)])),
            Contact::Over => unwatched(urgent),
        };
        self.unread |= changed.map_err(|error| self.fail(&error)).unwrap_or(true);
    }

    fn fail(&mut self, error: &anyhow::Error) {
        report::step(format_args!("retrying: {error:#}"));
        let pause = self.hold.store.lease().map_or(Duration::from_secs(1), Lease::retry_after);
        if self.contact != Contact::Over {
            self.contact = Contact::RetryAt(Instant::now() + pause);
        }
    }

    /// Renews the lease if that is due, and acts on the entries if they need reading.
    fn tend(&mut self, expired: bool) -> Result<Option<Ending>> {
        let hold = &mut *self.hold;
        if hold.store.lease().is_some_and(|lease| lease.due().has_passed()) && !hold.store.renew()? {
            return Ok(Some(Ending::Lost));
        }
        if !self.unread && !expired {
            return Ok(None);
        }
        let News { released, ending, renewed } = hold.news(expired)?;
        self.unread = false;
        hold.names.retain(|name| !released.contains(name));
        if let Some(term) = renewed.or((hold.names.is_empty() && !released.is_empty()).then_some(None)) {
            hold.timer = term.map(Timer::start);
        }
        // The old guard goes before any of its descriptors closes, even if no new one can be had.
        if let Some(guard) = hold.guard.as_ref().filter(|_| renewed.is_some() || !released.is_empty()) {
            let _ = hold.guard(guard.ward);
        }
        // A released entry counts for nothing, so a failure here leaves nobody waiting.
        let _ = hold.leave(&released);
        Ok(ending)
    }
}

impl Hold {
    fn news(&mut self, expired: bool) -> Result<News> {
        let (token, known, leased) = (self.token, self.timer.map(|timer| timer.term), self.store.lease().is_some());
        self.store.change(&self.names, Scope::Own, |snapshot, commit| {
            let mut news = News::default();
            let mut held = Vec::new();
            for lock in &snapshot.locks {
                // A server that went back to older data may show this holder as a waiter.
                match lock.find(token).filter(|entry| entry.care == Care::Attended && entry.grant.is_some()) {
                    Some(entry) if entry.order == Some(Order::Release) => news.released.push(lock.name.clone()),
                    Some(entry) => held.push((&lock.name, entry)),
                    None if leased => news.ending = Some(Ending::Lost),
                    // Locally the kernel keeps a hold whose record is gone.
                    None => {}
                }
            }
            news.renewed = held.iter().map(|(_, entry)| entry.term()).find(|&term| term != known);
            let all_released = !snapshot.locks.is_empty() && news.released.len() == snapshot.locks.len();
            if held.iter().any(|(_, entry)| entry.order == Some(Order::Stop)) {
                news.ending.get_or_insert(Ending::Forced);
            } else if let Some(term) = known.filter(|_| expired && news.renewed.is_none() && !all_released) {
                // Committed, so that a `renew` either came first or is refused.
                let stopping = |entry: &Entry| Entry { order: Some(Order::Stop), ..entry.clone() };
                commit.entries.extend(held.iter().map(|&(name, entry)| (name.clone(), stopping(entry))));
                news.ending.get_or_insert(Ending::Expired(term.ttl));
            }
            Ok(news)
        })
    }
}
