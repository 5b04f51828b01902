//! The subcommands, each with its checked settings.

pub mod lock;
pub mod renew;
pub mod revision;
pub mod run;
pub mod status;
pub mod unlock;

use std::os::fd::RawFd;

use anyhow::Result;

use crate::exit::Exit;
use crate::hold::{Refusal, guard};
use crate::report;

pub enum Action {
    Run(run::Run),
    Lock(lock::Lock),
    Unlock(unlock::Unlock),
    Renew(renew::Renew),
    Status(status::Status),
    Revision(revision::Revision),
    /// Help, the manual or completions.
    Print(String),
    /// With its parent's pidfd.
    Guard(RawFd),
}

pub fn execute(action: Action) -> Result<Exit> {
    match action {
        Action::Run(run) => return run.execute(),
        Action::Lock(lock) => return lock.execute(),
        Action::Status(status) => return status.execute(),
        Action::Unlock(unlock) => unlock.execute(),
        Action::Renew(renew) => renew.execute(),
        Action::Revision(revision) => revision.execute(),
        Action::Print(text) => report::page(&text),
        Action::Guard(parent) => guard::take_over(parent),
    }?;
    Ok(Exit::SUCCESS)
}

/// How `run` and `lock` end when they do not get the lock.
#[derive(Clone, Copy)]
pub struct Fallback {
    pub on_locked: Exit,
    pub on_conflict: Exit,
}

impl Fallback {
    /// The exit status and the reason.
    fn resolve(self, refusal: Refusal) -> Result<(Exit, String)> {
        match refusal {
            Refusal::LockedOut(reason) => Ok((self.on_locked, reason)),
            Refusal::Conflict(reason) if self.on_conflict == Exit::SUCCESS => Ok((Exit::SUCCESS, reason)),
            Refusal::Conflict(reason) => Err(self.on_conflict.because(reason)),
        }
    }
}
