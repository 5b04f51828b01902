//! Taking, keeping and giving up locks: once, for `run` and `lock` and every store.

mod acquire;
pub mod amend;
mod explain;
mod flocks;
pub mod guard;
mod keep;
pub mod kin;
mod turn;

use std::time::Duration;

use anyhow::Result;
use serde::{Deserialize, Serialize};

use crate::job::{Launch, Watched};
use crate::name::{self, Name};
use crate::queue::Mode;
use crate::report;
use crate::store::address::Address;
use crate::store::entry::{Entry, Kind, Term, Token};
use crate::store::ledger::Revision;
use crate::store::{self, Scope, Store};
use crate::sys::clock::Instant;
use crate::sys::signal::Resume;
use flocks::Flocks;
use guard::{Guard, Ward};

pub use acquire::{Granted, Refusal, acquire};
pub use flocks::foreign_holder;
pub use keep::{Ending, Subject};
pub use turn::conflict;

/// What a caller asks for.
pub struct Request {
    pub address: Address,
    pub names: Vec<Name>,
    pub mode: Mode,
    /// `None` is forever.
    pub wait: Option<Duration>,
    pub ttl: Option<Duration>,
    pub min_hold: Option<Duration>,
    pub max_queue: Option<usize>,
    pub if_revision: Option<Revision>,
    pub note: Option<String>,
    /// Whether a long wait is reported even with no terminal.
    pub logs_wait: bool,
}

/// Whom a hold is for.
pub trait Claimant {
    fn kind(&self) -> Kind;

    fn program(&self) -> String;

    fn owner(&self) -> Option<&Watched> {
        None
    }

    /// The job, if there is one. The first call gives it a process.
    fn job(&mut self) -> Result<Option<&Launch>> {
        Ok(None)
    }

    /// Told when it has a place in the queue. Returns whether its caller waits with it.
    fn queued(&mut self) -> bool {
        true
    }
}

/// A `--ttl`, and when it ends on this machine's clock.
#[derive(Clone, Copy, Serialize, Deserialize)]
struct Timer {
    term: Term,
    ends: Instant,
}

impl Timer {
    /// Counts from now rather than to `term.ends`, which another host's clock may have set.
    fn start(term: Term) -> Self {
        Self { term, ends: Instant::now() + term.ttl }
    }
}

/// One caller's entries, from joining the queues to leaving them. Dropping it leaves.
pub struct Hold {
    pub token: Token,
    address: Address,
    names: Vec<Name>,
    store: Box<dyn Store>,
    flocks: Flocks,
    timer: Option<Timer>,
    /// When a `--min-hold` is over that the server may time less exactly.
    min_hold_ends: Option<Instant>,
    guard: Option<Guard>,
    /// Being stopped must not stretch a time limit.
    resume: Option<(Instant, Resume)>,
}

impl Hold {
    /// With no entries yet.
    pub fn new(address: &Address, names: &[Name], token: Token) -> Result<Self> {
        let store = store::open(address, token)?;
        Ok(Self {
            token,
            address: address.clone(),
            names: names.to_vec(),
            store,
            flocks: Flocks::default(),
            timer: None,
            min_hold_ends: None,
            guard: None,
            resume: None,
        })
    }

    /// Sets a `--ttl` that no store knows of, for a job under someone else's hold.
    pub fn limit(&mut self, ttl: Duration) {
        self.timer = Some(Timer::start(Term::starting(store::entry::Stamp(0), ttl)));
    }

    fn resume_at(&mut self, moment: Option<Instant>) {
        if self.resume.as_ref().map(|resume| resume.0) != moment {
            self.resume = moment.and_then(|moment| Some((moment, Resume::at(moment).ok()?)));
        }
    }

    /// Sees to it that the hold still ends on time if this process is killed or stopped.
    pub fn guard(&mut self, ward: Ward) -> Result<()> {
        self.resume_at(self.timer.map(|timer| timer.ends));
        self.store.resume_on_orders()?;
        self.post_guard(ward)
    }

    fn post_guard(&mut self, ward: Ward) -> Result<()> {
        let old = self.guard.take();
        if !self.names.is_empty() {
            self.guard = Some(Guard::post(self, ward, old)?);
        }
        Ok(())
    }

    /// Call before a fork, whose child then carries on with this hold.
    pub fn rest(&mut self) {
        (self.guard, self.resume) = (None, None);
        self.store.rest();
    }

    /// Gives up what `--detach` or `--min-hold` would keep of the hold.
    pub fn cancel(&mut self) -> Result<()> {
        self.store.change(&self.names, Scope::Own, |snapshot, commit| {
            let own = snapshot.locks.iter().filter_map(|lock| Some((&lock.name, lock.find(self.token)?)));
            let staying = own.filter(|(_, entry)| entry.stays_until.is_some());
            commit
                .entries
                .extend(staying.map(|(name, entry)| (name.clone(), Entry { stays_until: None, ..entry.clone() })));
            Ok(())
        })
    }

    /// Leaves, trying again through an outage unless the lease is as good as over.
    pub fn release(mut self) {
        let is_lost = self.store.lease().is_some_and(|lease| lease.doubtful().has_passed());
        if !is_lost && self.min_hold_ends.is_some_and(Instant::has_passed) {
            let _ = self.cancel();
        }
        let names = std::mem::take(&mut self.names);
        match if is_lost { self.leave(&names) } else { store::retry(|| self.leave(&names)) } {
            Ok(()) => report::step(format_args!("released {}", name::list(&names))),
            Err(_) if is_lost => {}
            Err(error) => {
                report::say(format_args!("{error:#}; the hold on {} ends without this process", name::list(&names)))
            }
        }
    }

    fn leave(&mut self, names: &[Name]) -> Result<()> {
        if !names.is_empty() {
            // The next in line must find the files unlocked.
            self.flocks.release(names);
            self.store.leave(names)?;
        }
        Ok(())
    }
}

impl Drop for Hold {
    fn drop(&mut self) {
        let names = std::mem::take(&mut self.names);
        let _ = self.leave(&names);
    }
}
