//! What the supervisor tells the front, and its end of their channel. The front only reports signals.

use std::cell::Cell;
use std::fmt;
use std::os::fd::{AsFd, BorrowedFd};
use std::time::Duration;

use anyhow::Result;
use minicbor::{Decode, Encode};

use super::entries::Entries;
use crate::exit::Exit;
use crate::model::entry::{Key, Ttl};
use crate::model::name::Name;
use crate::model::queue::Ticket;
use crate::process::group::CallersGroup;
use crate::process::job::Children;
use crate::process::signals::Report;
use crate::store::Lease;
use crate::sys::channel::{Channel, Received};
use crate::sys::clock::Instant;
use crate::sys::os::proc::{self, Activity};
use crate::sys::os::signal_queue::SignalQueue;
use crate::sys::process_id::ProcessId;
use crate::sys::{poll, signal};

#[derive(Encode, Decode)]
pub enum ToFront {
    #[n(0)]
    Queued(#[n(0)] Ticket),
    /// The job is about to start. Asks for a `Report::Ready`.
    #[n(1)]
    JobPrepared,
    /// From here on, signals are the job's.
    #[n(2)]
    Started(#[n(0)] ProcessId, #[n(1)] Handover),
    #[n(3)]
    Handover(#[n(0)] Handover),
    #[n(4)]
    JobStopped,
    #[n(5)]
    JobContinued,
    #[n(6)]
    JobEnded(#[n(0)] Exit, #[n(1)] Children),
    /// Asks for a `Report::CompleteUntil`.
    #[n(7)]
    ReportSignals,
    /// The call must begin again, with a new token and a new supervisor.
    #[n(8)]
    StartOver,
    /// Exit now. The supervisor stays, to hold for a script or for what a job left running.
    #[n(9)]
    Return(#[n(0)] Exit),
    /// Exit once the supervisor has.
    #[n(10)]
    Exit(#[n(0)] Exit),
}

/// All that another process needs to carry on with a hold.
#[derive(Clone, Default, Encode, Decode)]
pub struct Handover {
    /// The names that are held, each with its slot.
    #[n(0)]
    pub held: Vec<(Name, u32)>,
    #[n(1)]
    pub lease: Option<Lease>,
    /// The `--ttl` as the store has it, to notice a `renew` by.
    #[n(2)]
    pub stored_ttl: Option<Ttl>,
    /// When the `--ttl` ends on this host's clock, and its length.
    #[n(3)]
    pub expiry: Option<(Instant, Duration)>,
}

impl Handover {
    /// For a hold that has just been granted. `limit` is its `--ttl`, which counts from now, whatever the store's clock says.
    pub fn new(entries: &Entries, stored_ttl: Option<Ttl>, limit: Option<Duration>) -> Self {
        let slot = |(name, key)| if let Key::Holder(slot, _) = key { Some((name, slot)) } else { None };
        Self {
            held: entries.store.own().into_iter().filter_map(slot).collect(),
            lease: entries.store.lease(),
            stored_ttl,
            expiry: limit.map(|limit| (Instant::after(limit), limit)),
        }
    }

    /// Lets another process of the call carry on with these entries.
    pub fn apply_to(&self, entries: &mut Entries) {
        let own = self.held.iter().map(|(name, slot)| (name.clone(), Key::Holder(*slot, entries.token)));
        entries.store.take_over(own.collect(), self.lease);
        entries.names = self.names();
    }

    pub fn names(&self) -> Vec<Name> {
        self.held.iter().map(|(name, _)| name.clone()).collect()
    }
}

pub struct Link {
    pub channel: Channel<ToFront, Report>,
    /// The front's pid.
    pub front: i32,
    pub callers: CallersGroup,
    /// The supervisor's own signals.
    pub signals: SignalQueue,
    pub is_front_ready: Cell<bool>,
}

/// The front has died, or has been told to, before the work began.
#[derive(Debug)]
pub struct Abandoned;

impl fmt::Display for Abandoned {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("the call was ended while it waited")
    }
}

impl std::error::Error for Abandoned {}

impl Link {
    /// Fails with [`Abandoned`] if nobody wants the lock any more. Before the job starts, signals need no passing on.
    pub fn check(&self) -> Result<()> {
        loop {
            match self.channel.receive() {
                Received::Message(Report::Ready) => self.is_front_ready.set(true),
                Received::Message(_) => {}
                Received::Nothing => return Ok(()),
                Received::Closed => return Err(Abandoned.into()),
            }
        }
    }

    /// Ends early if the call is abandoned.
    pub fn sleep(&self, time: Duration) -> Result<()> {
        poll::wait(&[self.as_fd()], Some(Instant::after(time)))?;
        self.check()
    }

    /// Waits for the answer to [`ToFront::JobPrepared`], unless the front takes so long that it must have been stopped.
    pub fn await_front(&self) -> Result<()> {
        let until = Instant::after(Duration::from_millis(500));
        self.check()?;
        while !self.is_front_ready.get() && !until.has_passed() {
            self.sleep(until.remaining())?;
        }
        Ok(())
    }

    /// As by Ctrl-Z. The front reports the CONT that ends it.
    pub fn is_front_suspended(&self) -> bool {
        proc::info(self.front).is_some_and(|front| front.activity == Activity::Stopped)
    }

    /// Sends the last message, which even a suspended front must act on.
    pub fn finish(&self, message: &ToFront) {
        if nix::unistd::getppid().as_raw() == self.front {
            signal::send(self.front, libc::SIGCONT);
        }
        self.channel.send(message);
    }
}

impl AsFd for Link {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.channel.as_fd()
    }
}
