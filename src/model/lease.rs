//! What is due when, counted from the sending of the last renewal that succeeded.

use std::time::Duration;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Milestone {
    /// Early enough that an outage of a third of the lease, and one request lost in it, end before `Stop`.
    Renew,
    /// For a waiter far back in its queue, which has no work to stop. Renewals are most of what a long queue costs a server.
    RenewFarBack,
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
            Self::RenewFarBack => 0.45,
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

/// What a holder knows of its lease. Times count from the last renewal that succeeded.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Health {
    Good,
    /// Renewal was found to be late then.
    Late(Duration),
    /// The server was found to have let go then, so the next holder may be starting.
    Gone(Duration),
}

/// What becomes of work whose lease is lost.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum OnLost {
    Stop,
    Continue,
}

/// When a lease counts as lost, and when work that has been told to stop is killed. Both count from the last renewal.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Limits {
    /// `None` while the lease is good.
    pub lost: Option<Duration>,
    pub kill: Duration,
}

pub fn limits(lease: Duration, health: Health, on_lost: OnLost) -> Limits {
    let kill = Milestone::Kill.after(lease);
    match (health, on_lost) {
        (Health::Good, _) => Limits { lost: None, kill },
        // Work that runs on either way has no use for an early warning.
        (Health::Late(_), OnLost::Continue) => Limits { lost: Some(Milestone::End.after(lease)), kill },
        // A process that was frozen gets one chance to renew, as long as the work can still be killed in time.
        (Health::Late(since), OnLost::Stop) => {
            Limits { lost: Some((since + retry_interval(lease)).clamp(Milestone::Stop.after(lease), kill)), kill }
        }
        (Health::Gone(since), _) => Limits { lost: Some(since), kill: kill.min(since + retry_interval(lease)) },
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn work_that_must_stop_is_killed_before_the_lease_ends_however_late_that_is_noticed() {
        let lease = Duration::from_secs(10);
        for noticed in (0..300).map(|tenths| Duration::from_millis(tenths * 100)) {
            for health in [Health::Late(noticed), Health::Gone(noticed)] {
                let Limits { lost, kill } = limits(lease, health, OnLost::Stop);
                assert!(kill < lease && lost.is_some_and(|lost| lost <= kill.max(noticed)), "{health:?}");
            }
        }
    }
}
