//! `mutex lock`, from start to end.
//!
//! Its front must exit for the script to go on. So the supervisor then forks a *standby*, which
//! takes over if the supervisor is killed.

use std::os::fd::{AsFd, BorrowedFd, RawFd};
use std::time::Duration;

use anyhow::{Context, Result};

use super::acquire::{Arrival, acquire};
use super::entries::{self, Entries};
use super::front::{self, Call, Conclude};
use super::link::{HEAD_START, Handover, Link, Seniority, ToFront};
use super::look::Acquired;
use super::outcome::{Conclusion, WaitDisplay};
use super::request::{Ownership, Request};
use super::retry::Deadline;
use super::script_work::{LostLine, ScriptWork};
use super::supervise::supervise;
use super::waiting::Claimant;
use crate::exit::Exit;
use crate::model::entry::{Entry, Grant, Kind, Who};
use crate::model::history::Outcome;
use crate::model::name::Name;
use crate::model::release::Departure;
use crate::model::token::Token;
use crate::process::ancestors;
use crate::process::job::Job;
use crate::process::owner::{self, Owner};
use crate::process::signals::FrontSignals;
use crate::store::Reach;
use crate::sys::channel::{self, Channel, Received};
use crate::sys::clock::Instant;
use crate::sys::os::proc;
use crate::sys::os::process::{Handle, identify};
use crate::sys::os::role::{self, Role};
use crate::sys::process::{self, Fork};
use crate::sys::process_id::ProcessId;
use crate::sys::{poll, signal};

/// What the caller of a `lock` is told.
pub struct Receipt<'a> {
    pub token: Token,
    pub names: &'a [Name],
    pub grant: Grant,
    pub waited: Duration,
}

/// Where a `lock` prints.
pub struct Output<'a> {
    pub display: &'a mut dyn WaitDisplay,
    pub print_receipt: &'a dyn Fn(&Receipt) -> Result<()>,
    pub lost_line: LostLine<'a>,
}

pub fn lock<'a>(request: &'a Request, ownership: Ownership, output: Output<'a>, conclude: Conclude) -> Result<Exit> {
    // The list is quicker to make now, while it is short.
    let inherited = proc::own_descriptors();
    let script = match ownership {
        Ownership::Caller => Script::owned_by(owner::find()?),
        Ownership::Pid(pid) => Script::owned_by(owner::named(pid)?),
        Ownership::Detached => {
            let (owner, shells_between) = owner::find_with_shells();
            Script { owner, shells_between, kind: Kind::Detached }
        }
    };
    front::run(&mut LockCall { request, script, inherited, output, began: Instant::now() }, conclude)
}

struct Script {
    /// For a detached hold this is only the caller, whose end ends the wait.
    owner: Option<Owner>,
    /// So does the end of one of these, such as the `sh -c` of a cancelled CI step.
    shells_between: Vec<Handle>,
    kind: Kind,
}

impl Script {
    fn owned_by(owner: Owner) -> Self {
        Self { owner: Some(owner), shells_between: Vec::new(), kind: Kind::Lock }
    }

    fn holder(&self) -> Option<&Owner> {
        self.owner.as_ref().filter(|_| self.kind == Kind::Lock)
    }
}

impl Claimant for Script {
    fn holder_process(&mut self, _: &[BorrowedFd]) -> Result<Option<ProcessId>> {
        Ok(self.holder().map(|owner| owner.handle.id))
    }

    fn callers(&self) -> Vec<&Handle> {
        self.owner.iter().map(|owner| &owner.handle).chain(&self.shells_between).collect()
    }
}

struct LockCall<'a> {
    request: &'a Request,
    script: Script,
    inherited: Vec<RawFd>,
    output: Output<'a>,
    began: Instant,
}

impl Call for LockCall<'_> {
    fn deadline(&self) -> Deadline {
        Deadline::of(self.request.wait, self.began)
    }

    fn prepare(&self) -> Result<Entries> {
        Entries::prepare(&self.request.address, &self.request.names, self.request.terms.mode)
    }

    fn supervise(&mut self, entries: &mut Entries, link: &Link, seniority: Option<Seniority>) -> Result<Conclusion> {
        let program = self.script.owner.as_ref().map_or("mutex", |owner| &owner.program).to_owned();
        let who = Who { program, user: entries::own_user(&*entries.store), note: self.request.note.clone() };
        let process = Some(self.script.holder().map_or_else(|| identify(link.front), |owner| Ok(owner.handle.id))?);
        let entry = Entry { process, ..entries::plain_entry(entries.token, self.script.kind, who) };
        let arrival =
            Arrival { request: self.request, entry, began: self.began, seniority, display: self.output.display };
        let granted = match acquire(entries, link, arrival, &mut self.script)? {
            Acquired::Granted(granted) => granted,
            Acquired::Refused(refusal) => return Ok(Conclusion::Refused(refusal)),
        };
        let receipt =
            Receipt { token: entries.token, names: &granted.names, grant: granted.grant, waited: self.began.elapsed() };
        let announce = || {
            link.check()?;
            link.leave_session()?;
            (self.output.print_receipt)(&receipt).context("gave the lock up again, since nobody could learn its token")
        };
        if let Err(error) = announce() {
            entries.leave(&Departure::Unused, &[])?;
            return Err(error);
        }
        let Some(owner) = self.script.holder() else {
            entries.store.close();
            entries::run_upkeep(&mut *entries.store);
            return Ok(Conclusion::Finished(Exit::SUCCESS));
        };
        let _mark = ancestors::mark_as_holder(owner.handle.id.pid);
        let _ = process::let_go_of_caller(&self.inherited);
        link.finish(&ToFront::Return(Exit::SUCCESS));
        let hold = Handover::new(entries, granted.grant.ttl, self.request.terms.ttl);
        // The script goes first, and one that unlocks at once needs no standby. The owner's pid
        // vouches for a local hold meanwhile, but not for a path's flock.
        if entries.store.reach() == Reach::OneHost && entries.flocks.descriptors().next().is_none() {
            std::thread::sleep(HEAD_START);
            if entries.is_unlocked() {
                entries.release(Outcome::Released);
                return Ok(Conclusion::Finished(Exit::SUCCESS));
            }
        }
        self.keep(entries, owner, hold);
        Ok(Conclusion::Finished(Exit::SUCCESS))
    }

    fn take_over(&mut self, _: &mut Entries, _: &mut FrontSignals, _: Job, _: Handover) -> Result<Conclusion> {
        unreachable!("a lock starts no job")
    }
}

impl LockCall<'_> {
    /// Returns in the supervisor, and also in a standby that has had to take over.
    fn keep(&self, entries: &mut Entries, owner: &Owner, mut hold: Handover) {
        entries.store.disconnect();
        let (standby, channel) = match channel::pair().map_err(Into::into).and_then(|ends| Ok((process::fork()?, ends)))
        {
            Ok((Fork::Parent(pid), (ours, _))) => (Some(pid), Some(ours)),
            Ok((Fork::Child, (ours, theirs))) => {
                drop(ours);
                hold = stand_by(&theirs, hold);
                hold.apply_to(entries);
                (None, None)
            }
            // One process is enough unless it is killed.
            Err::<_, anyhow::Error>(_) => (None, None),
        };
        let mut work =
            ScriptWork::new(owner, entries.names.clone(), self.request.on_lost, self.output.lost_line, channel);
        let outcome = supervise(entries, Kind::Lock, hold, &mut work, Duration::ZERO);
        standby.inspect(|&pid| signal::send(pid, libc::SIGKILL));
        entries.release(outcome);
        standby.and_then(process::reap);
    }
}

/// Returns the last that was heard of the hold, once the supervisor has died.
fn stand_by(supervisor: &Channel<(), Handover>, mut hold: Handover) -> Handover {
    role::rename(Role::Standby);
    loop {
        match supervisor.receive() {
            Received::Message(handover) => hold = handover,
            Received::Nothing => _ = poll::wait(&[supervisor.as_fd()], None),
            Received::Closed => return hold,
        }
    }
}
