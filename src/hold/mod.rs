//! Taking, keeping and ending holds: once, for every command and store.
//!
//! A `run` or a `lock` is two processes, so that neither's death frees the lock too early or too late:
//!
//! - The [`front`] is the one that the caller started. It forks the supervisor, reports signals to
//!   it, and exits as it is told. If the supervisor dies, the front takes over.
//! - The supervisor gets its turn ([`acquire`]), starts the job, and holds on until the work is over
//!   ([`supervise`]). If the front dies, the supervisor stops the job. It is out of the caller's
//!   process group, and has a name of its own, so that one signal rarely takes both.
//!
//! [`run`] and [`lock`] tell those two stories from start to end. [`control`] changes holds from outside.

#![forbid(unsafe_code)]

mod acquire;
pub mod control;
mod entries;
pub mod event;
mod flocks;
mod front;
pub mod inspect;
mod job_work;
mod link;
pub mod lock;
mod look;
mod nesting;
pub mod outcome;
mod renewer;
pub mod request;
mod retry;
pub mod run;
mod script_work;
mod select;
mod supervise;
mod waiting;
