//! One call's entries in a store, from before it joins until it has left.

use anyhow::{Context, Result, ensure};
use nix::unistd::geteuid;

use super::event::{Event, emit};
use super::flocks::Flocks;
use super::retry::retry;
use crate::model::entry::{Authority, Entry, Kind, State, User, Who};
use crate::model::history::{self, Outcome};
use crate::model::lease::Milestone;
use crate::model::name::Name;
use crate::model::queue::{Mode, Ticket};
use crate::model::release::{self, Departure};
use crate::model::snapshot::{Lock, Scope};
use crate::model::stamp::Stamp;
use crate::model::token::Token;
use crate::store::address::Address;
use crate::store::{self, Reach, Renewal, Restart, Store, logs};
use crate::sys::{clock, os, user};

/// The front makes this, and each process that it forks has a copy that keeps the entries alive.
pub struct Entries {
    pub token: Token,
    /// The names that it has, or may have, entries for.
    pub names: Vec<Name>,
    pub store: Box<dyn Store>,
    pub flocks: Flocks,
}

pub fn new_token() -> Result<Token> {
    Ok(Token::from_random(os::random::bytes().context("cannot get random bytes for a token")?))
}

/// The caller, as others will see it.
pub fn own_user(store: &dyn Store) -> User {
    let uid = geteuid().as_raw();
    User { uid, name: (store.reach() != Reach::OneHost).then(|| user::name(uid)), host: user::host() }
}

pub fn own_authority(store: &dyn Store) -> Authority {
    let user = geteuid();
    if user.is_root() || store.reach() != Reach::OneHost {
        Authority::Anyones
    } else {
        Authority::OwnUser(user.as_raw())
    }
}

/// An exclusive waiter with no ticket yet.
pub fn plain_entry(token: Token, kind: Kind, who: Who) -> Entry {
    Entry {
        token,
        state: State::Waiting,
        kind,
        mode: Mode::Exclusive,
        priority: 0,
        ticket: Ticket::MAX,
        since: Stamp::default(),
        process: None,
        who,
        replace: None,
        any: None,
        within: Vec::new(),
    }
}

impl Entries {
    /// Each try has a token of its own, so that no late request of an earlier one can touch it.
    pub fn prepare(address: &Address, names: &[Name], mode: Mode) -> Result<Self> {
        let token = new_token()?;
        let flocks = Flocks::open(names, mode)?;
        let mut store = store::open(address, token)?;
        store.prepare()?;
        Ok(Self { token, names: names.to_vec(), store, flocks })
    }

    /// False where there is no lease.
    pub fn is_lease_past(&self, milestone: Milestone) -> bool {
        self.store.lease().is_some_and(|lease| lease.at(milestone).has_passed())
    }

    /// Call just before the work starts. If the lease has grown old since the grant, and cannot be renewed, the call starts over.
    pub fn refresh_lease(&mut self) -> Result<()> {
        if self.is_lease_past(Milestone::Stale) {
            let is_renewed = self.store.renew().is_ok_and(|renewal| renewal == Renewal::Extended);
            ensure!(is_renewed, Restart("the store is too slow to keep this call's lease; check its health"));
        }
        Ok(())
    }

    /// Takes the entries out, and adds these events to history. Even if it fails, nothing keeps them alive any more.
    pub fn leave(&mut self, departure: &Departure, events: &[history::Event]) -> Result<()> {
        // The next in line must find the files unlocked.
        self.flocks.keep_only(&[]);
        let is_lost = self.is_lease_past(Milestone::Stop);
        let left = match self.store.own().is_empty() {
            true => Ok(_ = logs::record(&mut *self.store, events)),
            false if is_lost => self.remove(departure, events),
            false => retry(|| self.remove(departure, events)),
        };
        self.store.close();
        left
    }

    fn remove(&mut self, departure: &Departure, events: &[history::Event]) -> Result<()> {
        // The steps under a hold that ends badly must be told.
        let scope = if let Departure::Finished(Outcome::Stopped(_)) = departure { Scope::HOLDERS } else { Scope::Own };
        self.store.change(&self.names, scope, |snapshot, commit| {
            release::leave(self.token, snapshot, departure, commit);
            commit.history.extend_from_slice(events);
            Ok(())
        })
    }

    /// Whether `unlock` has ended the hold on every name.
    pub fn is_unlocked(&mut self) -> bool {
        let is_released = |lock: &Lock| lock.find(self.token).is_some_and(|own| !own.is_working());
        self.store.read(&self.names, Scope::Own).is_ok_and(|snapshot| snapshot.locks.iter().all(is_released))
    }

    /// Ends a hold whose work is over.
    pub fn release(&mut self, outcome: Outcome) {
        let is_lost = outcome == Outcome::Stopped(crate::model::entry::Ending::Lost);
        match self.leave(&Departure::Finished(outcome), &[]) {
            Ok(()) => {
                emit(Event::Released(&self.names));
                run_upkeep(&mut *self.store);
            }
            // The store has gone, with the entries, so there is nothing left to release.
            Err(error) if is_lost || error.is::<Restart>() => {}
            Err(error) => emit(Event::NotReleased(&self.names, &error)),
        }
    }
}

/// Does the store's housework, so that nothing piles up. What fails is left for a later call.
pub fn run_upkeep(store: &mut dyn Store) {
    let upkeep = store.take_upkeep();
    let _ = clear_dead(store, &upkeep.neglected);
    for log in upkeep.overgrown.into_iter().chain(store.take_upkeep().overgrown) {
        let _ = logs::compact(store, log, Stamp::at(clock::wall_clock()));
    }
}

/// Removes the dead entries of these names, which also brings their history up to date.
pub fn clear_dead(store: &mut dyn Store, names: &[Name]) -> Result<()> {
    const NAMES_AT_ONCE: usize = 16;
    names.chunks(NAMES_AT_ONCE).try_for_each(|names| {
        store.change(names, Scope::Front(1), |snapshot, commit| {
            release::clear_dead(snapshot, commit);
            Ok(())
        })
    })
}
