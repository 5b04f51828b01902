//! Every decision, as a pure function: no store, no clock, no process.
//!
//! A lock is a name with some [`entry::Entry`]s: its holders, and its waiters in order.
//! A store reads them into a [`snapshot::Snapshot`], a function here turns that into a
//! [`commit::Commit`], and the store writes it as one step. Each caller decides for itself.
//!
//! Start with [`queue`], which has the one rule of who goes, and [`acquire`], which applies it.

#![forbid(unsafe_code)]

pub mod acquire;
pub mod commit;
pub mod deadlock;
pub mod duration;
pub mod entry;
pub mod history;
pub mod lease;
pub mod name;
pub mod pattern;
pub mod period;
pub mod queue;
pub mod release;
pub mod revision;
pub mod signals;
pub mod sleepers;
pub mod snapshot;
pub mod stamp;
#[cfg(test)]
pub mod tests;
pub mod token;
