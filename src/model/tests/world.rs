//! Callers that use the model as `mutex` does. Each decides on what it read, and commits later.

use std::collections::BTreeSet;
use std::rc::Rc;
use std::time::Duration;

use fastrand::Rng;

use super::memory::{Memory, Version};
use super::{promises, who};
use crate::model::acquire::{self, Claim, Terms, Verdict};
use crate::model::commit::Commit;
use crate::model::deadlock;
use crate::model::entry::{Authority, Entry, Kind, State};
use crate::model::history::Outcome;
use crate::model::name::Name;
use crate::model::queue::{Mode, Ticket};
use crate::model::release::{self, Departure};
use crate::model::snapshot::{Record, Scope, Snapshot};
use crate::model::token::Token;

pub const RUN: Kind = Kind::Run(Duration::ZERO);

pub fn names(count: usize) -> Vec<Name> {
    (0..count).map(|number| Name::unchecked(format!("lock-{number}"))).collect()
}

pub fn any_mode(rng: &mut Rng) -> Mode {
    [Mode::Exclusive, Mode::Slots(rng.u16(2..5)), Mode::Shared][rng.usize(..3)]
}

pub fn terms(mode: Mode) -> Terms {
    Terms { mode, priority: 0, any: None, replace: None, ttl: None, min_hold: None, max_queue: None, if_revision: None }
}

pub fn claim(rng: &mut Rng, kind: Kind, terms: Terms) -> Claim {
    let uid = rng.u32(..3);
    let entry = Entry {
        token: Token(rng.u128(..).to_be_bytes()),
        state: State::Waiting,
        kind,
        mode: terms.mode,
        priority: terms.priority,
        ticket: Ticket::MAX,
        since: Default::default(),
        process: None,
        who: who(uid),
        replace: terms.replace,
        any: terms.any,
        within: Vec::new(),
    };
    let authority = if uid == 0 { Authority::Anyones } else { Authority::OwnUser(uid) };
    Claim { terms, entry, authority, has_joined: false, passes: BTreeSet::new() }
}

#[derive(Clone)]
pub struct Caller {
    pub claim: Claim,
    pub names: Vec<Name>,
    pub stage: Stage,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Stage {
    Arriving,
    /// Asleep until one of these blockers, or one of its own entries, changes.
    Waiting(Vec<(Name, Record)>),
    /// Its work is running under these names.
    Holding(Vec<Name>),
    Gone,
}

/// A commit on its way to the store.
#[derive(Clone)]
struct Proposal {
    commit: Rc<Commit>,
    basis: Version,
    /// Whose it is, and what that caller becomes if it is written.
    author: Option<(usize, Caller)>,
}

#[derive(Clone)]
pub struct World {
    pub store: Memory,
    pub callers: Vec<Caller>,
    proposals: Vec<Proposal>,
    /// Every entry that has been granted, in order.
    pub grants: Vec<(Name, Entry)>,
    /// The rarer things that have happened, so that a test can show that it reached them.
    pub seen: BTreeSet<&'static str>,
}

impl World {
    pub fn new(names: &[Name]) -> Self {
        let store = Memory::new(names);
        Self { store, callers: Vec::new(), proposals: Vec::new(), grants: Vec::new(), seen: BTreeSet::new() }
    }

    pub fn arrive(&mut self, claim: Claim, names: Vec<Name>) -> usize {
        self.store.attended.insert(claim.token());
        self.callers.push(Caller { claim, names, stage: Stage::Arriving });
        self.callers.len() - 1
    }

    pub fn die(&mut self, index: usize) {
        self.store.attended.remove(&self.callers[index].claim.token());
        self.callers[index].stage = Stage::Gone;
    }

    /// The callers that pass the test and have no commit under way.
    pub fn those(&self, test: impl Fn(&Caller) -> bool) -> Vec<usize> {
        let is_busy = |index| self.proposals.iter().any(|it| it.author.as_ref().is_some_and(|it| it.0 == index));
        (0..self.callers.len()).filter(|&index| test(&self.callers[index]) && !is_busy(index)).collect()
    }

    /// Whether it has a reason to look at its locks. A call inside a hold looks from time to time.
    pub fn is_awake(&self, caller: &Caller) -> bool {
        let Stage::Waiting(blockers) = &caller.stage else {
            return caller.stage == Stage::Arriving && !caller.names.is_empty();
        };
        let own = self.store.read(&caller.names, Scope::Own, caller.claim.token());
        !caller.claim.entry.within.is_empty()
            || blockers.iter().any(|(name, blocker)| !self.store.is_unchanged(name, blocker))
            || own.locks.iter().any(|lock| lock.records.first().is_none_or(|own| own.entry != caller.claim.entry))
    }

    /// Reads and decides, as a caller that does not hold yet.
    pub fn look(&mut self, index: usize) {
        let mut next = self.callers[index].clone();
        let Caller { claim, names, stage } = &mut next;
        if !claim.entry.within.is_empty() {
            claim.passes = deadlock::passes(&claim.entry.within, &self.store.everything());
        }
        let (snapshot, verdict) = self.assess(claim, names);
        let mut commit = Commit::default();
        release::clear_dead(&snapshot, &mut commit);
        *stage = match verdict {
            Verdict::Admitted(mut admitting) => {
                admitting.truncate(claim.needed(names.len()));
                acquire::replace_earlier(claim, &snapshot, &mut commit);
                Stage::Holding(acquire::grant(claim, &snapshot, admitting, None, &mut commit).names)
            }
            Verdict::Blocked(obstacle) if acquire::full_queue(claim, &snapshot).is_none() => {
                acquire::replace_earlier(claim, &snapshot, &mut commit);
                acquire::wait(claim, &snapshot, &mut commit);
                claim.has_joined = true;
                Stage::Waiting(obstacle.blockers)
            }
            Verdict::Blocked(_) | Verdict::Withdrawn(_) => {
                release::leave(claim.token(), &snapshot, &Departure::Unused, &mut commit);
                Stage::Gone
            }
            other => panic!("a live caller is told {other:?}"),
        };
        self.propose(commit, Some((index, next)));
    }

    /// Reads as little as the caller would, and checks that reading everything gives the same answer.
    fn assess(&mut self, claim: &mut Claim, names: &[Name]) -> (Snapshot, Verdict) {
        let part = self.store.read(names, claim.scope(), claim.token());
        let whole = self.store.read(names, Scope::ALL, claim.token());
        acquire::take_ticket(claim, &part);
        match (acquire::assess(claim, &part), acquire::assess(claim, &whole)) {
            (Verdict::ReadMore, verdict) => {
                self.seen.insert("a read that is too short");
                (whole, verdict)
            }
            (verdict @ Verdict::Blocked(_), Verdict::Blocked(_)) => (part, verdict),
            (verdict, informed) => {
                assert_eq!(format!("{verdict:?}"), format!("{informed:?}"), "a short read changes the verdict");
                (part, verdict)
            }
        }
    }

    /// Ends a caller's work or its wait, and decides on its removal.
    pub fn leave(&mut self, index: usize) {
        let caller = &self.callers[index];
        let snapshot = self.store.read(&caller.names, Scope::Own, caller.claim.token());
        let departure = match caller.stage {
            Stage::Holding(_) => Departure::Finished(Outcome::Exited(0)),
            _ => Departure::Unused,
        };
        let mut commit = Commit::default();
        release::leave(caller.claim.token(), &snapshot, &departure, &mut commit);
        self.propose(commit, Some((index, Caller { stage: Stage::Gone, ..caller.clone() })));
    }

    /// Sends a commit that was decided on the store as it is now.
    pub fn propose(&mut self, commit: Commit, author: Option<(usize, Caller)>) {
        self.proposals.push(Proposal { commit: Rc::new(commit), basis: self.store.version, author });
    }

    /// Lets any one commit reach the store. Returns false if none is under way.
    pub fn land(&mut self, rng: &mut Rng) -> bool {
        let Some(index) = rng.choice(0..self.proposals.len()) else { return false };
        let Proposal { commit, basis, author } = self.proposals.swap_remove(index);
        if !self.store.accepts(&commit, basis) {
            self.seen.insert("a conflict");
            return true;
        }
        promises::check_commit(self, &commit, basis, author.as_ref().map(|(_, caller)| &caller.claim));
        self.store.apply(&commit);
        if let Some((index, next)) = author.filter(|(index, _)| self.callers[*index].stage != Stage::Gone) {
            self.callers[index] = next;
            if commit.leaves {
                self.die(index);
            }
        }
        true
    }

    pub fn land_all(&mut self, rng: &mut Rng) {
        while self.land(rng) {}
    }

    /// Lets every caller that is awake and not `suspended` look, until nothing changes any more.
    pub fn settle(&mut self, rng: &mut Rng, suspended: &BTreeSet<usize>) {
        self.land_all(rng);
        loop {
            let before = self.store.version;
            let awake = self.those(|caller| self.is_awake(caller));
            awake.into_iter().filter(|index| !suspended.contains(index)).for_each(|index| self.look(index));
            self.land_all(rng);
            promises::check_state(self);
            if self.store.version == before {
                return;
            }
        }
    }
}

impl Caller {
    pub fn is_holding(&self) -> bool {
        matches!(self.stage, Stage::Holding(_))
    }

    pub fn is_waiting(&self) -> bool {
        matches!(self.stage, Stage::Waiting(_))
    }
}
