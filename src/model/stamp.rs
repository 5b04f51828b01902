//! Moments as they are stored.

use std::ops::{Add, Sub};
use std::time::Duration;

use minicbor::{Decode, Encode};

/// Microseconds on some clock: a store's own in an entry, and the wall clock in history.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Encode, Decode)]
#[cbor(transparent)]
pub struct Stamp(#[n(0)] pub i64);

impl Stamp {
    /// That long after the clock's zero.
    pub fn at(time: Duration) -> Self {
        Self(0) + time
    }

    /// Zero if `earlier` is not.
    pub fn since(self, earlier: Self) -> Duration {
        Duration::from_micros(self.0.saturating_sub(earlier.0).max(0) as u64)
    }

    /// The same moment on another clock, given what both clocks showed at one time.
    pub fn convert(self, this_clock: Self, other_clock: Self) -> Self {
        other_clock + self.since(this_clock) - this_clock.since(self)
    }
}

fn micros(duration: Duration) -> i64 {
    duration.as_micros().try_into().unwrap_or(i64::MAX)
}

impl Add<Duration> for Stamp {
    type Output = Self;

    fn add(self, duration: Duration) -> Self {
        Self(self.0.saturating_add(micros(duration)))
    }
}

impl Sub<Duration> for Stamp {
    type Output = Self;

    fn sub(self, duration: Duration) -> Self {
        Self(self.0.saturating_sub(micros(duration)))
    }
}
