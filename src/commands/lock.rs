//! `mutex lock`: hold the lock for the calling script, or for a time.

use anyhow::{Context, Result};
use nix::sys::signal::SigSet;
use serde::Serialize;

use super::Fallback;
use crate::exit::Exit;
use crate::hold::{self, Claimant, Granted, Request};
use crate::job::Watched;
use crate::store::entry::{Kind, Token};
use crate::sys::daemon;
use crate::{owner, report};

pub struct Lock {
    pub request: Request,
    pub fallback: Fallback,
    pub ownership: Ownership,
    pub json: bool,
}

pub enum Ownership {
    Caller,
    Pid(i32),
    Detached,
}

struct Script {
    program: String,
    /// `None` if detached.
    owner: Option<Watched>,
}

impl Script {
    fn find(ownership: &Ownership) -> Result<Self> {
        let found = match *ownership {
            Ownership::Caller => owner::find()?,
            Ownership::Pid(pid) => owner::named(pid)?,
            Ownership::Detached => {
                return Ok(Self {
                    program: owner::find().map_or_else(|_| "mutex".into(), |caller| caller.program),
                    owner: None,
                });
            }
        };
        let gone = || {
            Exit::USAGE.because(format!(
                "there is no process {} to be the owner; give --owner a running one",
                found.process.pid
            ))
        };
        Ok(Self { owner: Some(Watched::new(found.process, None)?.ok_or_else(gone)?), program: found.program })
    }
}

impl Claimant for Script {
    fn kind(&self) -> Kind {
        if self.owner.is_some() { Kind::Lock } else { Kind::Detached }
    }

    fn program(&self) -> String {
        self.program.clone()
    }

    fn owner(&self) -> Option<&Watched> {
        self.owner.as_ref()
    }
}

#[derive(Serialize)]
struct Receipt {
    token: Token,
    revision: u64,
    slot: u32,
    waited_seconds: f64,
}

impl Lock {
    pub fn execute(self) -> Result<Exit> {
        let mut script = Script::find(&self.ownership)?;
        let Granted { mut hold, grant, waited } = match hold::acquire(&self.request, &mut script)? {
            Ok(granted) => granted,
            Err(refusal) => {
                let (exit, reason) = self.fallback.resolve(refusal)?;
                // A script that goes on must learn that it has no lock.
                if exit == Exit::SUCCESS {
                    report::say(format_args!("the lock was not taken: {reason}"))
                } else {
                    report::note(reason)
                }
                return Ok(exit);
            }
        };
        // From here the hold ends with its owner, not with a signal to this process.
        SigSet::all().thread_block()?;
        let receipt = Receipt {
            token: hold.token,
            revision: grant.revision,
            slot: grant.slot,
            waited_seconds: waited.as_millis() as f64 / 1000.0,
        };
        let text = if self.json { report::json(&receipt)? } else { format!("{}\n", receipt.token) };
        if let Err(error) = report::print(&text) {
            crate::store::retry(|| hold.cancel())?;
            return Err(error).context("gave the lock up again, since nobody could learn its token");
        }
        if let Some(mut owner) = script.owner {
            hold.rest();
            let foreground = daemon::detach()?;
            std::env::set_current_dir("/")?;
            hold.guard(owner.ward())?;
            daemon::let_go()?;
            foreground.dismiss();
            hold.keep(&mut owner, false);
        }
        hold.release();
        Ok(Exit::SUCCESS)
    }
}
