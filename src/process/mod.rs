//! The processes that a lock is held for: a job and its tree, or a script and its commands.
//! Nothing here knows of locks or stores.

#![forbid(unsafe_code)]

pub mod ancestors;
pub mod group;
pub mod job;
pub mod owner;
pub mod script;
pub mod signals;
pub mod tree;
