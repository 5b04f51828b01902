//! Servers that one run has to itself, and what goes wrong with them.

// A build with only some of the stores uses only some of this.
#![cfg_attr(not(all(feature = "etcd", feature = "redis")), allow(dead_code))]

#[cfg(feature = "etcd")]
pub mod etcd;
#[cfg(feature = "server")]
mod harms;
#[cfg(feature = "postgres")]
pub mod postgres;
#[cfg(feature = "redis")]
pub mod sentinel;

use fastrand::Rng;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Trouble {
    ServerFreeze,
    /// As after a crash.
    Restart,
    /// The callers cannot reach a server.
    Partition,
    /// A member of a cluster cannot be reached by the others.
    PeerPartition,
    PlannedFailover,
    /// The primary dies, and comes back as a replica.
    Failover,
    /// The primary freezes until it has been replaced, and then wakes.
    ReplacedWhileFrozen,
    ReplicaRestart,
}

pub trait Servers {
    fn url(&self) -> String;

    fn troubles(&self) -> &'static [Trouble];

    /// Returns when every server runs, and is in its place, again.
    fn suffer(&mut self, rng: &mut Rng, trouble: Trouble);
}
