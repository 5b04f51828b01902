//! What is due when, counted from the sending of the last renewal that succeeded.

use std::time::Duration;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Milestone {
    /// Early enough that an outage of a third of the lease, and one request lost in it, end before `Stop`.
    Renew,
    /// No job is started on a lease this old.
    Stale,
    /// The work is told to stop.
    Stop,
    /// The work is killed.
    Kill,
    /// The server may grant the lock to another.
    End,
}

impl Milestone {
    pub fn after(self, lease: Duration) -> Duration {
        lease.mul_f64(match self {
            Self::Renew => 0.2,
            Self::Stale => 0.5,
            Self::Stop => 0.75,
            Self::Kill => 0.9,
            Self::End => 1.0,
        })
    }
}

/// The pause between renewals that fail, and the grace of work whose hold is known to be gone.
pub fn retry_interval(lease: Duration) -> Duration {
    lease / 20
}
