//! Trying again through an outage.

use std::time::Duration;

use anyhow::Result;

use super::event::{Event, emit};
use super::request::Wait;
use crate::store::Outage;
use crate::sys::clock::{Instant, backoff};

/// When a caller's `--wait` ends. `None` is never.
#[derive(Clone, Copy)]
pub struct Deadline(pub Option<Instant>);

impl Deadline {
    pub fn of(wait: Wait, began: Instant) -> Self {
        Self(match wait {
            Wait::No => Some(began),
            Wait::For(time) => Some(began + time),
            Wait::Forever => None,
        })
    }

    pub fn has_passed(self) -> bool {
        self.0.is_some_and(Instant::has_passed)
    }
}

/// One run of failures.
pub struct Retry {
    began: Instant,
    is_announced: bool,
}

impl Retry {
    pub fn new() -> Self {
        Self { began: Instant::now(), is_announced: false }
    }

    /// How long to pause before the next try. It gives the error back unless that is an outage whose
    /// patience, or the caller's, has not run out.
    pub fn pause_after(&mut self, error: anyhow::Error, deadline: Deadline) -> Result<Duration> {
        let Some(outage) = error.downcast_ref::<Outage>() else { return Err(error) };
        let is_long = self.began.elapsed() >= outage.patience;
        if is_long && deadline.has_passed() {
            return Err(error);
        }
        if is_long && !std::mem::replace(&mut self.is_announced, true) {
            emit(Event::WaitingOutOutage(&error));
        }
        emit(Event::Retrying(&error));
        Ok(backoff(self.began, Duration::from_millis(200)).max(Duration::from_millis(5)))
    }
}

/// The pause of a caller that has nothing else to wake for.
pub fn sleep(pause: Duration) -> Result<()> {
    std::thread::sleep(pause);
    Ok(())
}

/// For a caller with no wait of its own.
pub fn retry<T>(attempt: impl FnMut() -> Result<T>) -> Result<T> {
    retry_until(Deadline(Some(Instant::now())), sleep, attempt)
}

/// `sleep` may fail, to end the wait early.
pub fn retry_until<T>(
    deadline: Deadline,
    mut sleep: impl FnMut(Duration) -> Result<()>,
    mut attempt: impl FnMut() -> Result<T>,
) -> Result<T> {
    let mut retry = Retry::new();
    loop {
        match attempt() {
            Err(error) => sleep(retry.pause_after(error, deadline)?)?,
            done => return done,
        }
    }
}
