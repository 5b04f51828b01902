//! `mutex run`: hold the lock for as long as a job.

use std::ffi::OsString;
use std::time::Duration;

use anyhow::{Context, Result};

use super::Fallback;
use crate::exit::Exit;
use crate::hold::kin::Kin;
use crate::hold::{self, Claimant, Ending, Granted, Hold, Refusal, Request};
use crate::job::Launch;
use crate::owner::Command;
use crate::store::entry::{Grant, Kind, Token};
use crate::store::{self, Deadline, Scope};
use crate::sys::daemon::{self, Foreground};
use crate::{duration, name, report};

/// Tells `unlock` and `renew` inside a job which store its hold is in.
pub const STORE_VARIABLE: &str = "MUTEX_RUN_STORE";

pub struct Run {
    pub request: Request,
    pub fallback: Fallback,
    pub command: Vec<OsString>,
    pub grace: Duration,
    pub background: bool,
    pub reentrant: bool,
}

struct Pending {
    command: Vec<OsString>,
    grace: Duration,
    launch: Option<Launch>,
    background: bool,
    foreground: Option<Foreground>,
}

impl Pending {
    fn launch(&mut self) -> Result<Launch> {
        self.launch.take().map_or_else(|| Launch::new(&self.command, self.grace), Ok)
    }

    fn dismiss_caller(&mut self) {
        if let Some(foreground) = self.foreground.take() {
            foreground.dismiss();
        }
    }
}

impl Claimant for Pending {
    fn kind(&self) -> Kind {
        Kind::Run { grace: self.grace }
    }

    fn program(&self) -> String {
        Command::new(&self.command).program()
    }

    fn job(&mut self) -> Result<Option<&Launch>> {
        self.launch.take_if(|launch| !launch.is_usable());
        let launch = self.launch()?;
        Ok(Some(self.launch.insert(launch)))
    }

    fn queued(&mut self) -> bool {
        self.dismiss_caller();
        !self.background
    }
}

/// What the job is told of its first name.
type Terms = (Token, Grant);

impl Run {
    pub fn execute(mut self) -> Result<Exit> {
        let foreground = self.background.then(daemon::detach).transpose()?;
        let command = std::mem::take(&mut self.command);
        let mut pending = Pending { command, grace: self.grace, launch: None, background: self.background, foreground };
        let names = self.request.names.clone();
        let (mut hold, (token, grant)) = match self.obtain(&mut pending)? {
            Ok(obtained) => obtained,
            Err(refusal) => {
                let (exit, reason) = self.fallback.resolve(refusal)?;
                // A skipped run is no news, and cron would mail it.
                if exit == Exit::SUCCESS {
                    report::step(reason)
                } else {
                    report::note(reason)
                }
                return Ok(exit);
            }
        };
        let launch = pending.launch()?;
        let pid = launch.process.pid;
        hold.guard(launch.ward())?;
        let mut job = launch.start(&[
            ("MUTEX_NAME", names[0].as_str().to_owned()),
            ("MUTEX_TOKEN", token.to_string()),
            ("MUTEX_REVISION", grant.revision.to_string()),
            ("MUTEX_SLOT", grant.slot.to_string()),
            (STORE_VARIABLE, self.request.address.text().to_owned()),
        ])?;
        pending.dismiss_caller();
        report::step(format_args!("started the job as pid {pid}"));
        let ending = hold.keep(&mut job, false);
        hold.release();

        let Some(ending) = ending else { return job.exit().context("the job's status was lost") };
        let names = name::list(&names);
        let (exit, cause) = match ending {
            Ending::Expired(ttl) => (Exit::EXPIRED, format!("the --ttl of {} on {names} ran out", duration::show(ttl))),
            Ending::Forced => (Exit::LOST, format!("{names} was forced away by mutex unlock --force")),
            Ending::Lost => {
                (Exit::LOST, format!("{names} was lost: its lease could not be renewed on {}", self.request.address))
            }
        };
        Err(exit.because(format!("{cause}, so the job was stopped")))
    }

    fn obtain(&mut self, pending: &mut Pending) -> Result<Result<(Hold, Terms), Refusal>> {
        let borrowed = match self.reentrant {
            true => match self.borrow_holds()? {
                Ok(borrowed) => borrowed,
                Err(refusal) => return Ok(Err(refusal)),
            },
            false => None,
        };
        if let Some(terms) = borrowed.filter(|_| self.request.names.is_empty()) {
            let mut hold = Hold::new(&self.request.address, &[], Token::nil())?;
            if let Some(ttl) = self.request.ttl {
                hold.limit(ttl);
            }
            return Ok(Ok((hold, terms)));
        }
        Ok(hold::acquire(&self.request, pending)?.map(|Granted { hold, grant, .. }| {
            let terms = borrowed.unwrap_or((hold.token, grant));
            (hold, terms)
        }))
    }

    /// Drops the names that a hold above this call covers. Returns the first name's terms if it is one.
    fn borrow_holds(&mut self) -> Result<Result<Option<Terms>, Refusal>> {
        let request = &mut self.request;
        let mut store = store::open(&request.address, Token::nil())?;
        let snapshot = Deadline::after(request.wait).persist(|| store.read(&request.names, Scope::HOLDERS))?;
        if let Some(reason) = hold::conflict(request, &snapshot.locks[0]) {
            return Ok(Err(Refusal::Conflict(reason)));
        }
        let kin = Kin::default();
        let covers: Vec<_> = snapshot.locks.iter().map(|lock| kin.cover(lock, request.mode)).collect();
        request.names = snapshot
            .locks
            .iter()
            .zip(&covers)
            .filter(|(_, cover)| cover.is_none())
            .map(|(lock, _)| lock.name.clone())
            .collect();
        Ok(Ok(covers[0].and_then(|holder| Some((holder.token, holder.grant?)))))
    }
}
