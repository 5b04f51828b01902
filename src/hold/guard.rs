//! The second process of a hold, which takes over when the first is killed.
//!
//! It shares the first one's descriptors, so the entries never look dead in
//! between. Where there is a lease it also renews it, in case the first is stopped.

use std::io::Read;
use std::os::fd::{AsFd, AsRawFd, OwnedFd, RawFd};
use std::rc::Rc;
use std::time::Duration;

use anyhow::{Context, Result};
use rustix::process::{Signal, pidfd_send_signal};
use serde::{Deserialize, Serialize};

use super::{Hold, Timer};
use crate::job::Watched;
use crate::name::Name;
use crate::store::Lease;
use crate::store::address::Address;
use crate::store::entry::Token;
use crate::sys::process::{self, ProcessId};
use crate::sys::spawn::{Cue, Understudy};
use crate::sys::{daemon, poll};

/// The argument that makes this program a guard.
pub const ARGUMENT: &str = "--guard";

/// What a guard keeps the hold for.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub enum Ward {
    /// Nothing: it only gives up the place in the queue.
    Waiter,
    /// A job, which has a grace, or an owner, which is never stopped.
    Holder { process: ProcessId, pidfd: RawFd, grace: Option<Duration> },
}

#[derive(Serialize, Deserialize)]
struct Handover {
    address: Address,
    token: Token,
    names: Vec<Name>,
    ward: Ward,
    timer: Option<Timer>,
    lease: Option<Lease>,
    lifelines: Vec<RawFd>,
    flocks: Vec<(Name, RawFd)>,
}

pub(super) struct Guard {
    understudy: Understudy,
    /// The guard before, which there is no need to wait for yet.
    _retired: Option<Understudy>,
    handover: Rc<[u8]>,
    pub ward: Ward,
}

impl Guard {
    /// Keeps the old guard if it knows all there is to know. Otherwise it goes once the new one stands.
    pub fn post(hold: &Hold, ward: Ward, old: Option<Self>) -> Result<Self> {
        let facts = Handover {
            address: hold.address.clone(),
            token: hold.token,
            names: hold.names.clone(),
            ward,
            timer: hold.timer,
            lease: hold.store.lease(),
            lifelines: hold.store.lifelines(&hold.names),
            flocks: hold.flocks.descriptors(&hold.names),
        };
        let handover = Rc::from(postcard::to_stdvec(&facts)?);
        let old = match old {
            Some(old) if old.handover == handover && old.understudy.is_ready() => return Ok(old),
            outdated => outdated,
        };
        let parent = process::pidfd(std::process::id() as i32)?.context("cannot watch this process")?;
        let own = parent.as_raw_fd();
        let subject = match ward {
            Ward::Waiter => None,
            Ward::Holder { pidfd, .. } => Some(pidfd),
        };
        let cue = Cue {
            arguments: &["mutex", ARGUMENT, &own.to_string()],
            // Not an argument, since it can hold a password.
            input: Rc::clone(&handover),
            parent,
            // Short holds are over before this costs anything.
            after: facts.lease.filter(|_| subject.is_some()).map(|lease| lease.length / 8),
            descriptors: facts.flocks.iter().map(|flock| flock.1).chain(facts.lifelines).chain([own]).collect(),
            subject,
        };
        let understudy = Understudy::new(cue).context("cannot start a process to guard the lock")?;
        let _retired = old.map(|old| old.understudy.dismissed());
        Ok(Self { understudy, _retired, handover, ward })
    }

    pub fn pid(&self) -> i32 {
        self.understudy.pid()
    }
}

/// The whole life of a guard that has stepped in.
pub fn take_over(parent: RawFd) -> Result<()> {
    // The exec named it after /proc/self/exe.
    nix::sys::prctl::set_name(c"mutex")?;
    let mut bytes = Vec::new();
    std::io::stdin().read_to_end(&mut bytes)?;
    let handover: Handover = postcard::from_bytes(&bytes)?;
    let parent = daemon::inherit(parent)?;
    let mut hold = Hold::new(&handover.address, &handover.names, handover.token)?;
    let lifelines = handover.lifelines.into_iter().map(daemon::inherit).collect::<Result<_>>()?;
    for (name, fd) in handover.flocks {
        hold.flocks.adopt(name, daemon::inherit(fd)?);
    }
    hold.timer = handover.timer;
    hold.store.adopt(&handover.names, lifelines, handover.lease)?;
    stand_by(&mut hold, &parent, handover.ward);
    if let Ward::Holder { process, grace, .. } = handover.ward {
        // Without a pidfd there is no telling when to leave, so the store's other proofs must do.
        let mut hold = std::mem::ManuallyDrop::new(hold);
        if let Some(mut subject) = Watched::new(process, grace)? {
            hold.keep(&mut subject, true);
        }
        std::mem::ManuallyDrop::into_inner(hold).release();
    }
    Ok(())
}

/// While the parent lives it may be stopped: keep its lease, and wake it when it has work.
fn stand_by(hold: &mut Hold, parent: &OwnedFd, ward: Ward) {
    let has_ended = || matches!(ward, Ward::Holder { process, .. } if process.has_ended());
    while !poll::is_ready(parent) {
        let renewed = hold.store.renew().unwrap_or(false);
        let calm = renewed && !has_ended() && hold.is_undisturbed().unwrap_or(false);
        if !calm {
            let _ = pidfd_send_signal(parent, Signal::CONT);
        }
        let next = hold
            .store
            .lease()
            .map(|lease| if renewed { lease.due() } else { crate::sys::clock::Instant::now() + lease.retry_after() });
        let _ = poll::wait(&[parent.as_fd()], next);
    }
}

impl Hold {
    fn is_undisturbed(&mut self) -> Result<bool> {
        let term = self.timer.map(|timer| timer.term);
        let snapshot = self.store.read(&self.names, crate::store::Scope::Own)?;
        Ok(snapshot
            .locks
            .iter()
            .all(|lock| lock.find(self.token).is_some_and(|own| own.order.is_none() && own.term() == term)))
    }
}
