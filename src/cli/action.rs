//! What a command line asks for, once it has been checked.

use std::time::Duration;

use crate::exit::Exit;
use crate::hold::outcome::Refusal;
use crate::hold::request::{JobSpec, Ownership, Request, Selection, Wait};
use crate::model::name::Name;
use crate::report::status::Source;
use crate::store::address::Address;

pub enum Action {
    Run(Run),
    Lock(Lock),
    Unlock(Unlock),
    Renew(Renew),
    Cancel(Selection),
    Pause(Pause),
    Resume(Resume),
    Status(Status),
    History(History),
    Revision(Revision),
    /// Help, the manual or completions.
    Print(String),
}

/// The exit statuses of a `run` or `lock` that does not get its lock.
#[derive(Clone, Copy)]
pub struct Fallback {
    pub on_locked: Exit,
    pub on_conflict: Exit,
}

impl Fallback {
    pub fn exit_for(self, refusal: &Refusal) -> Exit {
        match refusal {
            Refusal::Conflict(..) => self.on_conflict,
            // A deadlock is a fault of the scripts, which no option may hide.
            Refusal::Cycle(..) => Exit::LOCKED_OUT,
            _ => self.on_locked,
        }
    }
}

pub struct Run {
    pub request: Request,
    pub job: JobSpec,
    pub fallback: Fallback,
}

pub struct Lock {
    pub request: Request,
    pub ownership: Ownership,
    pub fallback: Fallback,
    pub receipt: Receipt,
}

/// What `lock` prints.
#[derive(Clone, Copy, PartialEq)]
pub enum Receipt {
    Token,
    Json,
}

pub struct Unlock {
    pub selection: Selection,
    pub whose: Whose,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Whose {
    Callers,
    /// With `--force`.
    Anyones,
}

pub struct Renew {
    pub selection: Selection,
    /// `None` lifts the limit.
    pub ttl: Option<Duration>,
}

pub struct Pause {
    pub address: Address,
    pub names: Vec<Name>,
    pub note: Option<String>,
    pub ttl: Option<Duration>,
    /// For the holders to finish. `None` if `--wait` was not given.
    pub wait: Option<Wait>,
}

pub struct Resume {
    pub address: Address,
    pub names: Vec<Name>,
}

pub struct Status {
    pub address: Address,
    pub source: Source,
    /// Names or patterns. Empty for every lock in use.
    pub names: Vec<Name>,
    pub form: StatusForm,
}

#[derive(Clone, Copy, PartialEq)]
pub enum StatusForm {
    Table,
    Json,
    Check,
    /// One name a line, for completions.
    Names,
    Prometheus,
}

pub struct History {
    pub address: Address,
    pub source: Source,
    /// Names or patterns. Empty for every lock that has a history.
    pub names: Vec<Name>,
    /// How many holds to list of each.
    pub limit: usize,
    pub form: HistoryForm,
}

#[derive(Clone, Copy, PartialEq)]
pub enum HistoryForm {
    Table,
    Json,
    SucceededWithin(Duration),
}

pub struct Revision {
    pub address: Address,
    pub name: Name,
}
