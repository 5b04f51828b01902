//! Holding on until the job or the owner is done: the lease, the `--ttl`, and orders.

use std::os::fd::BorrowedFd;
use std::time::Duration;

use anyhow::Result;

use super::{Hold, Timer};
use crate::name::Name;
use crate::report;
use crate::store::entry::{Care, Entry, Order, Term};
use crate::store::{Commit, Lease, Scope, Snapshot, Watch};
use crate::sys::clock::{Instant, earliest};
use crate::sys::{poll, signal};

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

/// What the store says of a hold.
#[derive(Default)]
struct News {
    released: Vec<Name>,
    ending: Option<Ending>,
    renewed: Option<Option<Term>>,
}

impl Hold {
    /// Returns when the subject is over. No failure of the store makes it return sooner.
    pub fn keep(&mut self, subject: &mut dyn Subject, mut unread: bool) -> Option<Ending> {
        let (mut ending, mut lost) = (None, false);
        let mut retry_at: Option<Instant> = None;
        while !subject.advance(self.guard_pid()) {
            let expired = self.timer.filter(|timer| ending.is_none() && timer.ends.has_passed());
            let mut cause = None;
            if !lost && retry_at.is_none_or(Instant::has_passed) {
                retry_at = None;
                match self.tend(unread || expired.is_some()) {
                    Ok(_) if self.names.is_empty() && !subject.is_child() => break,
                    Ok(news) => (cause, unread) = (news, false),
                    Err(error) => retry_at = Some(self.after_failure(&error)),
                }
            }
            // Judged after the renewal, which a process that was stopped gets one chance at.
            let lease = self.store.lease().filter(|_| !lost);
            if lease.is_some_and(|lease| lease.doubtful().has_passed()) {
                cause = Some(Ending::Lost);
            }
            let expired =
                self.timer.filter(|timer| timer.ends.has_passed()).map(|timer| Ending::Expired(timer.term.ttl));
            lost |= cause == Some(Ending::Lost);
            if let Some(cause) = cause
                .or(expired.filter(|_| retry_at.is_some()))
                .filter(|&cause| ending.is_none() || cause == Ending::Lost)
            {
                subject.stop(lease.filter(|_| lost).map(Lease::last_safe), self.guard_pid());
                ending.get_or_insert(cause);
                report::step(format_args!("stopping: {cause:?}"));
                continue;
            }

            let (fds, subject_due) = subject.wakers();
            let urgent = earliest([subject_due, self.timer.filter(|_| ending.is_none()).map(|timer| timer.ends)]);
            // Being stopped must not stretch a time limit.
            let _resume = urgent.map(signal::resume_at);
            let until = earliest([urgent, lease.map(Lease::doubtful), retry_at.or(lease.map(Lease::due))]);
            let watched = match retry_at {
                None if !lost => self.store.wait(Watch::Own, &fds, until),
                _ => poll::wait(&fds, until).map(|_| false).map_err(Into::into),
            };
            unread |= watched.unwrap_or_else(|error| {
                retry_at = Some(self.after_failure(&error));
                true
            });
        }
        ending
    }

    fn guard_pid(&self) -> Option<i32> {
        self.guard.as_ref().map(|guard| guard.pid())
    }

    fn after_failure(&self, error: &anyhow::Error) -> Instant {
        report::step(format_args!("retrying: {error:#}"));
        Instant::now() + self.store.lease().map_or(Duration::from_secs(1), Lease::retry_after)
    }

    /// Renews the lease if that is due, and acts on the entries if asked to read them.
    fn tend(&mut self, read: bool) -> Result<Option<Ending>> {
        if self.store.lease().is_some_and(|lease| lease.due().has_passed()) && !self.store.renew()? {
            return Ok(Some(Ending::Lost));
        }
        if !read {
            return Ok(None);
        }
        let news = self.news()?;
        if let Some(term) = news.renewed {
            self.timer = term.map(Timer::start);
        }
        if news.renewed.is_some() || !news.released.is_empty() {
            let kept: Vec<_> = self.names.iter().filter(|name| !news.released.contains(name)).cloned().collect();
            let before = std::mem::replace(&mut self.names, kept);
            // The new guard must know of the change before any descriptor closes.
            let ward = self.guard.as_ref().map(|guard| guard.ward);
            if let Err(error) =
                ward.map_or(Ok(()), |ward| self.guard(ward)).and_then(|()| self.leave_once(&news.released))
            {
                self.names = before;
                return Err(error);
            }
        }
        if self.names.is_empty() && !news.released.is_empty() {
            self.timer = None;
        }
        Ok(news.ending)
    }

    fn leave_once(&mut self, names: &[Name]) -> Result<()> {
        self.flocks.release(names);
        if names.is_empty() { Ok(()) } else { self.store.leave(names) }
    }

    fn news(&mut self) -> Result<News> {
        let (token, timer, leased) = (self.token, self.timer, self.store.lease().is_some());
        self.store.change(&self.names, Scope::Own, |snapshot: &Snapshot, commit: &mut Commit| {
            let mut news = News::default();
            let mut held = Vec::new();
            for lock in &snapshot.locks {
                match lock.find(token).filter(|entry| entry.care == Care::Attended) {
                    Some(entry) if entry.order == Some(Order::Release) => news.released.push(lock.name.clone()),
                    Some(entry) => held.push((&lock.name, entry)),
                    None if leased => news.ending = Some(Ending::Lost),
                    // Locally the kernel keeps a hold whose record is gone.
                    None => {}
                }
            }
            news.renewed =
                held.iter().map(|(_, entry)| entry.term()).find(|&term| term != timer.map(|timer| timer.term));
            let all_released = !snapshot.locks.is_empty() && news.released.len() == snapshot.locks.len();
            if held.iter().any(|(_, entry)| entry.order == Some(Order::Stop)) {
                news.ending.get_or_insert(Ending::Forced);
            } else if let Some(timer) =
                timer.filter(|timer| news.renewed.is_none() && !all_released && timer.ends.has_passed())
            {
                // Committed, so that a `renew` either came first or is refused.
                let stopping = |entry: &Entry| Entry { order: Some(Order::Stop), ..entry.clone() };
                commit.entries.extend(held.iter().map(|&(name, entry)| (name.clone(), stopping(entry))));
                news.ending.get_or_insert(Ending::Expired(timer.term.ttl));
            }
            Ok(news)
        })
    }
}
