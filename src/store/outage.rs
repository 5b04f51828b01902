//! Failures that may pass, and trying again through them.

use std::fmt;
use std::time::Duration;

use anyhow::Result;

use crate::report;
use crate::sys::clock::Instant;

#[derive(Clone, Debug)]
pub struct Outage {
    /// How long even a caller with no `--wait` tries again.
    pub patience: Duration,
    pub message: String,
}

impl fmt::Display for Outage {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for Outage {}

/// When a caller's `--wait` ends. `None` is never.
#[derive(Clone, Copy)]
pub struct Deadline(pub Option<Instant>);

impl Deadline {
    pub fn after(wait: Option<Duration>) -> Self {
        Self(wait.map(|wait| Instant::now() + wait))
    }

    pub fn has_passed(self) -> bool {
        self.0.is_some_and(Instant::has_passed)
    }

    /// Tries again through an outage, until its patience and this deadline are both over.
    pub fn persist<T>(self, mut attempt: impl FnMut() -> Result<T>) -> Result<T> {
        let began = Instant::now();
        let mut announced = false;
        loop {
            let error = match attempt() {
                Err(error) => error,
                done => return done,
            };
            let Some(outage) = error.downcast_ref::<Outage>() else { return Err(error) };
            let is_long = began.elapsed() >= outage.patience;
            if is_long && self.has_passed() {
                return Err(error);
            }
            if is_long && !std::mem::replace(&mut announced, true) {
                report::note(format_args!("{error:#} (trying again within --wait)"));
            }
            report::step(format_args!("retrying: {error:#}"));
            std::thread::sleep((began.elapsed() / 4).clamp(Duration::from_millis(5), Duration::from_millis(200)));
        }
    }
}

/// `persist`, for a caller with no wait of its own.
pub fn retry<T>(attempt: impl FnMut() -> Result<T>) -> Result<T> {
    Deadline::after(Some(Duration::ZERO)).persist(attempt)
}
