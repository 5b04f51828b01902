//! Time since boot: it runs during suspend, and nobody can set it.

use std::ops::Add;
use std::sync::LazyLock;
use std::time::Duration;

use nix::time::{ClockId, clock_gettime};
use serde::{Deserialize, Serialize};

/// How many nanoseconds this process's time namespace is ahead of the machine.
static OFFSET: LazyLock<i128> = LazyLock::new(|| {
    // A kernel without time namespaces has no such file.
    let offsets = super::read_short("/proc/self/timens_offsets").unwrap_or_default();
    let offsets = String::from_utf8_lossy(&offsets);
    let fields = offsets.split_whitespace().skip_while(|&field| field != "boottime").skip(1);
    fields.zip([1_000_000_000, 1]).map(|(field, unit)| field.parse().unwrap_or(0) * unit).sum()
});

/// A moment that means the same to every process of this machine until it reboots.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Instant(Duration);

impl Instant {
    pub fn now() -> Self {
        Self::from_uptime(clock_gettime(ClockId::CLOCK_BOOTTIME).expect("Linux has a boot clock").into())
    }

    /// From the boot clock as this process's namespace shows it.
    pub fn from_uptime(uptime: Duration) -> Self {
        Self(Duration::from_nanos((uptime.as_nanos() as i128 - *OFFSET).max(0) as u64))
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

    /// What to set a timer to. Never zero, which would disarm it.
    pub(super) fn timer_value(self) -> Duration {
        self.remaining().clamp(Duration::from_nanos(1), Duration::from_secs(u32::MAX.into()))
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
