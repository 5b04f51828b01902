//! The holds that a call runs inside of: those of enclosing runs, and of scripts above it.

use super::outcome::Refusal;
use crate::model::acquire::Claim;
use crate::model::deadlock;
use crate::model::entry::{Enclosing, Entry, Kind, State};
use crate::model::name::Name;
use crate::model::queue::Mode;
use crate::model::snapshot::{Lock, Record, Snapshot};
use crate::model::stamp::Stamp;
use crate::model::token::Token;
use crate::process::ancestors::{Ancestors, Distance};

/// An entry has room for this many.
const MOST_ENCLOSING: usize = 16;

pub struct Nesting {
    pub ancestors: Ancestors,
    /// It reaches where ancestry cannot, such as into a PID namespace. Ancestry in turn survives `sudo` and `env -i`.
    pub inherited: Option<Token>,
}

impl Nesting {
    pub fn of(call: i32) -> Self {
        let inherited = std::env::var("MUTEX_TOKEN").ok().and_then(|token| token.parse().ok());
        Self { ancestors: Ancestors::of(call), inherited }
    }

    /// Asks no store, so that a call that holds nothing pays for nothing.
    pub fn may_hold_a_lock(&self) -> bool {
        self.inherited.is_some() || self.ancestors.may_hold_a_lock()
    }

    fn distance(&self, holder: &Entry) -> Option<Distance> {
        self.ancestors.distance(holder.process.filter(|_| holder.is_working())?)
    }

    pub fn enclosing_run(&self, holder: &Entry) -> Option<Distance> {
        holder.kind.grace().filter(|_| holder.is_working())?;
        self.distance(holder).or((self.inherited == Some(holder.token)).then_some(Distance::MAX))
    }

    pub fn script_above(&self, holder: &Entry) -> Option<Distance> {
        (holder.kind == Kind::Lock).then(|| self.distance(holder))?
    }

    fn above(&self, holder: &Entry) -> Option<Distance> {
        self.enclosing_run(holder).or_else(|| self.script_above(holder))
    }

    /// A hold above this call that gives at least `mode`, and is not on its way out.
    pub fn cover<'a>(&self, lock: &'a Lock, mode: Mode, now: Stamp) -> Option<&'a Record> {
        let stands = |holder: &Record| matches!(holder.state, State::Held(_) | State::Leftovers(..));
        lock.holders(now).find(|holder| stands(holder) && holder.mode.covers(mode) && self.above(holder).is_some())
    }

    /// For a `lock`, only a hold of the same owner counts, and not one of a script further up.
    pub fn own_script_holds(&self, claim: &Claim, lock: &Lock, now: Stamp) -> bool {
        let owner = claim.entry.process.filter(|_| claim.entry.kind == Kind::Lock);
        let has_same_owner = |holder: &Entry| owner.zip(holder.process).is_none_or(|(own, its)| own.pid == its.pid);
        lock.holders(now).any(|holder| has_same_owner(holder) && self.script_above(holder).is_some())
    }

    /// Tells the claim which holds it is inside of, and whom it may pass. `all` has every lock in use.
    pub fn place_within(&self, claim: &mut Claim, names: &[Name], all: &Snapshot) {
        let mut within: Vec<Enclosing> = Vec::new();
        for holder in all.locks.iter().flat_map(|lock| lock.holders(all.now)) {
            let Some(distance) = self.above(holder) else { continue };
            let position = self.ancestors.position(if distance == Distance::MAX { 0 } else { distance });
            for token in [holder.hold(), holder.token] {
                within.extend(within.iter().all(|it| it.token != token).then_some(Enclosing { token, position }));
            }
        }
        within.truncate(MOST_ENCLOSING);
        claim.passes = deadlock::passes(&within, all);
        claim.passes.retain(|(name, _)| names.contains(name));
        claim.entry.within = within;
    }

    /// Why waiting would never end, if it would not.
    pub fn deadlock(&self, claim: &Claim, names: &[Name], all: &Snapshot) -> Option<Refusal> {
        let enclosing = all.locks.iter().flat_map(|lock| lock.holders(all.now));
        let runs: Vec<_> = enclosing.filter(|holder| self.enclosing_run(holder).is_some()).collect();
        if let Some(held) = deadlock::behind_own_run(claim, names, &runs, all) {
            return Some(Refusal::Nested(held.clone()));
        }
        let links = deadlock::cycle(claim.token(), all)?;
        Some(Refusal::Cycle(links, Box::new(all.clone())))
    }
}
