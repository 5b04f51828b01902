//! Time since boot, which runs during suspend and which nobody can set, and the wall clock.

use std::ops::Add;
use std::time::{Duration, SystemTime};

use minicbor::{Decode, Encode};

use super::os;

/// A moment that means the same to every process of this machine until it reboots.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Encode, Decode)]
#[cbor(transparent)]
pub struct Instant(#[n(0)] Duration);

impl Instant {
    pub fn now() -> Self {
        Self(os::boot::uptime())
    }

    pub fn after(duration: Duration) -> Self {
        Self::now() + duration
    }

    pub fn from_boot(time: Duration) -> Self {
        Self(time)
    }

    pub fn since_boot(self) -> Duration {
        self.0
    }

    pub fn elapsed(self) -> Duration {
        Self::now().0.saturating_sub(self.0)
    }

    pub fn remaining(self) -> Duration {
        self.0.saturating_sub(Self::now().0)
    }

    pub fn has_passed(self) -> bool {
        self <= Self::now()
    }
}

impl Add<Duration> for Instant {
    type Output = Self;

    fn add(self, duration: Duration) -> Self {
        Self(self.0.saturating_add(duration))
    }
}

/// The first of some deadlines, where `None` is never.
pub fn earliest(deadlines: impl IntoIterator<Item = Option<Instant>>) -> Option<Instant> {
    deadlines.into_iter().flatten().min()
}

/// The time since 1970.
pub fn wall_clock() -> Duration {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default()
}

/// How long to sleep before trying again at something that began then: briefly at first, and `longest` in the end.
pub fn backoff(began: Instant, longest: Duration) -> Duration {
    (began.elapsed() / 4).clamp(Duration::from_micros(20), longest)
}
