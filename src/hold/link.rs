//! What the supervisor tells the front, and its end of their channel. The front only reports signals.

use std::cell::{Cell, OnceCell};
use std::fmt;
use std::os::fd::{AsFd, BorrowedFd};
use std::time::Duration;

use anyhow::{Context, Result};
use minicbor::{Decode, Encode};

use super::entries::Entries;
use crate::exit::Exit;
use crate::model::entry::{Key, Ttl};
use crate::model::name::Name;
use crate::model::queue::Ticket;
use crate::model::stamp::Stamp;
use crate::process::group::CallersGroup;
use crate::process::signals::Report;
use crate::store::Lease;
use crate::sys::channel::{Channel, Received};
use crate::sys::clock::Instant;
use crate::sys::os::proc::StatFile;
use crate::sys::os::signal_queue::SignalQueue;
use crate::sys::process::parent_pid;
use crate::sys::process_id::ProcessId;
use crate::sys::{poll, signal};

/// For this long the supervisor puts off what can wait, so as not to compete with work that is starting.
pub const HEAD_START: Duration = Duration::from_millis(2);
/// How long the front may take to start a witness. It takes longer only if it has been stopped.
const SUMMONING_TIME: Duration = Duration::from_millis(500);

#[derive(Encode, Decode)]
pub enum ToFront {
    #[n(0)]
    Queued(#[n(0)] Seniority),
    /// Asks for a `Report::Ready`.
    #[n(1)]
    SummonWitness,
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
    JobEnded(#[n(0)] Exit),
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

/// When a call joined its queue, which it keeps if it has to start over.
#[derive(Clone, Copy, Encode, Decode)]
pub struct Seniority {
    #[n(0)]
    pub ticket: Ticket,
    #[n(1)]
    pub since: Stamp,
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
    channel: Channel<ToFront, Report>,
    /// The front's pid.
    pub front: i32,
    front_stat: OnceCell<StatFile>,
    pub callers: CallersGroup,
    /// The supervisor's own signals.
    pub signals: SignalQueue,
    placement: Cell<Placement>,
    witness: Cell<Witness>,
}

/// Where the supervisor is, or will be once its job starts.
#[derive(Clone, Copy, PartialEq)]
pub enum Placement {
    /// In the caller's group, with no job yet.
    InGroup,
    /// Still there, in place of the witness, until the job's head start ends at this time. So a short job needs no witness.
    StandingIn(Instant),
    /// In a session of its own, with the witness in place.
    Apart,
}

#[derive(Clone, Copy, PartialEq)]
enum Witness {
    Missing,
    /// With when to stop waiting for it.
    Summoned(Instant),
    Ready,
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
    pub fn new(
        channel: Channel<ToFront, Report>,
        front: i32,
        callers: CallersGroup,
        placement: Placement,
    ) -> Result<Self> {
        let (signals, witness) = (SignalQueue::new()?, Witness::Missing.into());
        Ok(Self { channel, front, front_stat: OnceCell::new(), callers, signals, placement: placement.into(), witness })
    }

    pub fn placement(&self) -> Placement {
        self.placement.get()
    }

    /// For what the front need not know until something else wakes it.
    pub fn send_quietly(&self, message: &ToFront) {
        self.channel.offer(message);
    }

    pub fn send_and_wake(&self, message: &ToFront) {
        self.send_quietly(message);
        self.signal_front(libc::SIGCHLD);
    }

    /// Sends the last message, which even a suspended front must act on.
    pub fn finish(&self, message: &ToFront) {
        if !self.channel.offer(message) {
            self.signal_front(libc::SIGCONT);
            self.channel.send(message);
        }
        self.signal_front(libc::SIGCONT);
    }

    fn signal_front(&self, number: i32) {
        if parent_pid() == self.front {
            signal::send(self.front, number);
        }
    }

    /// Never waits.
    pub fn receive(&self) -> Received<Report> {
        let received = self.channel.receive();
        if let Received::Message(Report::Ready) | Received::Closed = received {
            self.witness.set(Witness::Ready);
        }
        received
    }

    /// Fails with [`Abandoned`] if nobody wants the lock any more. Before the job starts, signals need no passing on.
    pub fn check(&self) -> Result<()> {
        self.has_front_had_signal().map(drop)
    }

    /// Since it was last asked. Fails as [`Self::check`] does.
    pub fn has_front_had_signal(&self) -> Result<bool> {
        let mut has_had = false;
        loop {
            match self.receive() {
                Received::Message(report) => has_had |= matches!(report, Report::Reached(..)),
                Received::Nothing => return Ok(has_had),
                Received::Closed => return Err(Abandoned.into()),
            }
        }
    }

    /// Ends early if the call is abandoned.
    pub fn sleep(&self, time: Duration) -> Result<()> {
        poll::wait(&[self.as_fd()], Some(Instant::after(time)))?;
        self.check()
    }

    /// Does nothing the second time.
    pub fn summon_witness(&self) {
        if self.witness.get() == Witness::Missing {
            self.witness.set(Witness::Summoned(Instant::after(SUMMONING_TIME)));
            self.send_and_wake(&ToFront::SummonWitness);
        }
    }

    /// While a witness is on its way: when to give up on it.
    fn witness_deadline(&self) -> Option<Instant> {
        if let Witness::Summoned(until) = self.witness.get() { Some(until).filter(|it| !it.has_passed()) } else { None }
    }

    /// For a waiter, which must outlive a KILL to the caller's group to leave its queue.
    pub fn leave_group(&self) {
        self.placement.set(Placement::Apart);
        self.callers.leave_group();
    }

    /// The last step before this job starts.
    pub fn make_way_for(&self, job: i32) -> Result<()> {
        self.check()?;
        if self.placement() == Placement::InGroup {
            self.placement.set(Placement::StandingIn(Instant::after(HEAD_START)));
            return Ok(());
        }
        self.callers.leave_session(Some(job)).context("cannot put the job in the caller's process group")?;
        self.summon_witness();
        while let Some(until) = self.witness_deadline() {
            self.sleep(until.remaining())?;
        }
        Ok(())
    }

    /// While the supervisor stands in for the witness: when to call [`Self::end_stand_in_if_due`].
    pub fn stand_in_due(&self) -> Option<Instant> {
        let Placement::StandingIn(until) = self.placement() else { return None };
        Some(self.witness_deadline().unwrap_or(until))
    }

    /// After the job's head start the supervisor has a witness started, and then leaves the caller's group.
    pub fn end_stand_in_if_due(&self) {
        if matches!(self.placement(), Placement::StandingIn(until) if until.has_passed()) {
            self.summon_witness();
            if self.witness_deadline().is_none() {
                let _ = self.leave_session();
            }
        }
    }

    /// For a `lock`, and for a supervisor that has stood in for the witness.
    pub fn leave_session(&self) -> nix::Result<()> {
        self.placement.set(Placement::Apart);
        self.callers.leave_session(None)
    }

    /// As by Ctrl-Z. The front reports the CONT that ends it.
    pub fn is_front_suspended(&self) -> bool {
        let open = || StatFile::open(self.front).map(|stat| self.front_stat.get_or_init(|| stat));
        self.front_stat.get().or_else(open).is_some_and(StatFile::is_stopped)
    }
}

impl AsFd for Link {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.channel.as_fd()
    }
}
