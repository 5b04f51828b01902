//! What a caller does each time it looks at its locks.
//!
//! [`assess`] says whether it may go. It then calls [`grant`], or [`wait`], or gives up.

use std::collections::BTreeSet;
use std::time::Duration;

use super::commit::{Commit, Condition};
use super::entry::{Authority, Ending, Entry, Grant, Key, Kind, Replace, State, Ttl, Withdrawal};
use super::name::Name;
use super::queue::{self, Mode, Place, Ticket};
use super::release;
use super::revision::Revision;
use super::snapshot::{Coverage, Liveness, Lock, Record, Scope, Snapshot};
use super::stamp::Stamp;
use super::token::Token;
use crate::sys::process_id::ProcessId;

/// A waiter with fewer than this ahead of it is near the front, and sees all of them.
pub const NEAR: usize = 4;

/// What a call asks for, whatever it holds the lock for.
#[derive(Clone, Debug, PartialEq)]
pub struct Terms {
    pub mode: Mode,
    pub priority: i32,
    /// How many of the names will do. `None` for all.
    pub any: Option<u16>,
    pub replace: Option<Replace>,
    pub ttl: Option<Duration>,
    pub min_hold: Option<Duration>,
    pub max_queue: Option<usize>,
    pub if_revision: Option<Revision>,
}

/// One call's bid for its locks.
#[derive(Clone, Debug)]
pub struct Claim {
    pub terms: Terms,
    /// Its entry as a waiter. The ticket is `Ticket::MAX` until it has one.
    pub entry: Entry,
    pub authority: Authority,
    /// Whether it knows that its entries are in the store.
    pub has_joined: bool,
    /// The waiters that it may pass, because they wait for a lock that it holds.
    pub passes: BTreeSet<(Name, Token)>,
}

#[derive(Debug)]
pub enum Verdict {
    /// These names admit it, and they are enough.
    Admitted(Vec<Name>),
    /// A grant was committed, but the reply was lost.
    Holding(Granted),
    Blocked(Obstacle),
    /// The server grants nothing just now. Every caller waits that out.
    Settling,
    /// The snapshot leaves out waiters that may matter.
    ReadMore,
    Conflict(Revision),
    Withdrawn(Withdrawal),
    /// Its place was lost, with its lease or with the store's files.
    Displaced,
}

#[derive(Clone, Debug)]
pub struct Granted {
    pub names: Vec<Name>,
    /// Of the first name.
    pub grant: Grant,
}

#[derive(Clone, Debug)]
pub struct Obstacle {
    /// The first name that does not admit the caller.
    pub name: Name,
    /// The caller cannot go before one of these changes.
    pub blockers: Vec<(Name, Record)>,
}

impl Claim {
    pub fn token(&self) -> Token {
        self.entry.token
    }

    pub fn place(&self) -> Place {
        self.entry.place()
    }

    /// How many of that many names it needs.
    pub fn needed(&self, names: usize) -> usize {
        self.terms.any.map_or(names, usize::from)
    }

    /// As little as is likely to do.
    pub fn scope(&self) -> Scope {
        let place = self.place();
        let joins_on_whole_queue = !self.has_joined && (self.terms.replace.is_some() || self.terms.max_queue.is_some());
        match self.terms.mode {
            _ if joins_on_whole_queue || !self.passes.is_empty() => Scope::ALL,
            // What keeps a crowd of shared waiters waiting is most often at the front.
            Mode::Shared => Scope::Turn { place, front: NEAR, ahead: NEAR },
            mode => Scope::Turn { place, front: 0, ahead: mode.limit().max(NEAR) },
        }
    }

    /// The waiters that it must let go first, nearest first.
    pub fn rivals<'a>(&'a self, lock: &'a Lock, now: Stamp) -> impl Iterator<Item = &'a Record> {
        let is_passed =
            |waiter: &Record| !self.passes.is_empty() && self.passes.contains(&(lock.name.clone(), waiter.token));
        lock.waiters_ahead(self.place()).rev().filter(move |waiter| waiter.counts(now) && !is_passed(waiter))
    }

    /// `None` if this lock admits it, as far as the snapshot shows, and leaving out those that `ignore` picks.
    fn blockers<'a>(&'a self, lock: &'a Lock, now: Stamp, ignore: impl Fn(&Record) -> bool) -> Option<Vec<&'a Record>> {
        let ahead = self.rivals(lock, now).chain(lock.occupants(now).into_iter().rev());
        queue::blockers(self.terms.mode.limit(), ahead.filter(|record| !ignore(record)), |record| record.limit())
    }

    /// Whether the entries that `pick` picks keep it out of this lock all by themselves.
    pub fn is_blocked_by(&self, lock: &Lock, now: Stamp, pick: impl Fn(&Record) -> bool) -> bool {
        self.blockers(lock, now, |record| !pick(record)).is_some()
    }

    /// Whether it could go if the entries that `ignore` picks were gone.
    pub fn could_go_without(&self, snapshot: &Snapshot, ignore: impl Fn(&Record) -> bool) -> bool {
        let admitting = snapshot.locks.iter().filter(|lock| self.blockers(lock, snapshot.now, &ignore).is_none());
        admitting.count() >= self.needed(snapshot.locks.len())
    }
}

/// Applies the queue's rule to each of the caller's locks.
pub fn assess(claim: &Claim, snapshot: &Snapshot) -> Verdict {
    if let Some(verdict) = read_own_entries(claim, snapshot) {
        return verdict;
    }
    if let Some(read) = conflict(claim.terms.if_revision, &snapshot.locks[0]) {
        return Verdict::Conflict(read);
    }
    if snapshot.settling.is_some() {
        return Verdict::Settling;
    }
    // With more names blocked than it can spare, those are enough to sleep on.
    let spare = snapshot.locks.len() - claim.needed(snapshot.locks.len());
    let (mut admitting, mut blocked, mut is_unsure) = (Vec::new(), Vec::new(), false);
    for lock in &snapshot.locks {
        match claim.blockers(lock, snapshot.now, |_| false) {
            Some(blockers) => blocked.push((&lock.name, blockers)),
            None if lock.coverage == Coverage::Partial => is_unsure = true,
            None => admitting.push(lock.name.clone()),
        }
        if blocked.len() > spare {
            let name = blocked[0].0.clone();
            let each = blocked.into_iter().flat_map(|(name, blockers)| blockers.into_iter().map(move |it| (name, it)));
            let blockers = each.map(|(name, blocker)| (name.clone(), blocker.clone())).collect();
            return Verdict::Blocked(Obstacle { name, blockers });
        }
    }
    if is_unsure { Verdict::ReadMore } else { Verdict::Admitted(admitting) }
}

/// What has become of the caller's entries, unless they are simply waiting.
fn read_own_entries(claim: &Claim, snapshot: &Snapshot) -> Option<Verdict> {
    let own: Vec<_> = snapshot.locks.iter().filter_map(|lock| Some((&lock.name, lock.find(claim.token())?))).collect();
    if let Some(grant) = own.first().and_then(|(_, record)| record.grant()) {
        let stands = own.iter().all(|(_, record)| {
            record.is_at_work(snapshot.now) && (record.kind == Kind::Detached || record.liveness == Liveness::Attended)
        });
        let names = own.iter().map(|&(name, _)| name.clone()).collect();
        return Some(if stands { Verdict::Holding(Granted { names, grant }) } else { Verdict::Displaced });
    }
    for (_, record) in &own {
        if let State::Withdrawn(withdrawal) = &record.state {
            return Some(Verdict::Withdrawn(withdrawal.clone()));
        }
    }
    let attended = own.iter().filter(|(_, record)| record.liveness == Liveness::Attended).count();
    ((claim.has_joined || !own.is_empty()) && attended < snapshot.locks.len()).then_some(Verdict::Displaced)
}

/// The revision that `--if-revision` gave, if the lock may have moved on from it.
pub fn conflict(if_revision: Option<Revision>, lock: &Lock) -> Option<Revision> {
    if_revision.filter(|&read| lock.revisions.last != Some(read))
}

/// The number that `mutex revision` prints.
pub fn read_revision(lock: &Lock, now: Stamp, commit: &mut Commit) -> Revision {
    // What is read during a write must never pass, and no later revision is lower.
    let writer = lock.holders(now).filter(|holder| holder.mode == Mode::Exclusive).find_map(|holder| holder.grant());
    if let Some(grant) = writer {
        return grant.revision.saturating_sub(1);
    }
    // It is recorded so that the name is remembered until the `--if-revision`.
    let revision = lock.revisions.last.unwrap_or(lock.revisions.next);
    commit.revisions.push((lock.name.clone(), revision));
    revision
}

/// Gives the caller a ticket, if it has none yet. A commit whose reply was lost may have stored one.
pub fn take_ticket(claim: &mut Claim, snapshot: &Snapshot) {
    if claim.entry.ticket != Ticket::MAX {
        return;
    }
    if let Some(own) = snapshot.locks.iter().find_map(|lock| lock.find(claim.token())) {
        (claim.entry.ticket, claim.entry.since) = (own.ticket, own.since);
    } else {
        let seen = snapshot.locks.iter().flat_map(|lock| &lock.records).map(|record| record.ticket.saturating_add(1));
        claim.entry.ticket = seen.fold(snapshot.next_ticket, Ticket::max).min(Ticket::MAX - 1);
        claim.entry.since = snapshot.now;
    }
}

/// Makes the caller a holder of `names`, and takes it out of its other queues.
pub fn grant(
    claim: &Claim,
    snapshot: &Snapshot,
    names: Vec<Name>,
    process: Option<ProcessId>,
    commit: &mut Commit,
) -> Granted {
    let (Terms { mode, ttl, min_hold, .. }, now) = (claim.terms.clone(), snapshot.now);
    let mut grants = Vec::new();
    for lock in &snapshot.locks {
        let waiter = lock.find(claim.token()).map(|own| &own.entry);
        if !names.contains(&lock.name) {
            waiter.inspect(|waiter| commit.remove(&lock.name, waiter));
            continue;
        }
        let kept = lock.revisions.last.filter(|_| mode != Mode::Exclusive);
        let revision = kept.unwrap_or(lock.revisions.next);
        if kept.is_none() || mode != Mode::Shared {
            commit.revisions.push((lock.name.clone(), revision));
        }
        let slot = choose_slot(claim, lock, now);
        let condition = if mode == Mode::Shared { Condition::NoNewHolderInSlot(slot) } else { Condition::NoNewHolder };
        commit.require(&lock.name, condition);
        commit.require(&lock.name, Condition::NoNewWaiterAheadOf(claim.place()));

        let ttl = ttl.map(|ttl| Ttl::starting(now, ttl));
        let grant = Grant { at: now, revision, slot, ttl, min_hold_ends: min_hold.map(|min_hold| now + min_hold) };
        let holder = Entry { state: State::Held(grant), process, within: Vec::new(), ..claim.entry.clone() };
        commit.write(&lock.name, waiter, Some(holder));
        grants.push(grant);
    }
    commit.leaves = claim.entry.kind == Kind::Detached;
    Granted { names, grant: grants[0] }
}

/// Shared waiters go all at once. Each leaves the lower slots to those ahead, so that their commits do not collide.
fn choose_slot(claim: &Claim, lock: &Lock, now: Stamp) -> u32 {
    let skipped = if claim.terms.mode == Mode::Shared { claim.rivals(lock, now).count() } else { 0 };
    let taken = lock.holders(now).filter_map(|holder| holder.grant()).map(|grant| grant.slot);
    queue::free_slots(taken).nth(skipped).expect("slot numbers do not run out")
}

/// The first lock that has as many waiters as `--max-queue` allows.
pub fn full_queue<'a>(claim: &Claim, snapshot: &'a Snapshot) -> Option<&'a Name> {
    let most = claim.terms.max_queue.filter(|_| snapshot.locks[0].find(claim.token()).is_none())?;
    let stays = |waiter: &&Record| !replaces(claim, waiter);
    snapshot.locks.iter().find(|lock| lock.waiters().filter(stays).count() >= most).map(|lock| &lock.name)
}

/// Puts the caller in its queues. If it is there already, shows that it is awake.
pub fn wait(claim: &Claim, snapshot: &Snapshot, commit: &mut Commit) {
    for lock in &snapshot.locks {
        match lock.find(claim.token()) {
            Some(own) if own.entry == claim.entry => {}
            Some(own) => commit.replace(&lock.name, own, claim.entry.clone()),
            None => {
                commit.add(&lock.name, claim.entry.clone());
                if claim.terms.max_queue.is_some() {
                    commit.require(&lock.name, Condition::NoNewWaiterAheadOf(Place::LAST));
                }
            }
        }
    }
}

fn replaces(claim: &Claim, other: &Record) -> bool {
    let consents = match other.key() {
        Key::Waiter(_) => claim.terms.replace.is_some() && other.replace.is_some() && other.is_waiting(),
        Key::Holder(..) => {
            let is_running_job =
                other.kind.grace().is_some() && matches!(other.state, State::Held(_) | State::Leftovers(..));
            claim.terms.replace == Some(Replace::All) && other.replace == Some(Replace::All) && is_running_job
        }
    };
    consents && other.ticket < claim.entry.ticket && claim.authority.covers(other)
}

/// Ends the calls that a newcomer with `--replace` takes the place of. Returns whether there were any.
///
/// Newcomers commit one after the other, so each sees all that came before it. Under a pause no
/// job is stopped, since nothing could take its place.
pub fn replace_earlier(claim: &Claim, snapshot: &Snapshot, commit: &mut Commit) -> bool {
    let is_paused = || snapshot.locks.iter().flat_map(|lock| lock.holders(snapshot.now)).any(|it| it.is_pause());
    let is_replaced = |other: &&Record| {
        other.liveness == Liveness::Attended && replaces(claim, other) && (other.is_waiting() || !is_paused())
    };
    let mut found = false;
    for lock in snapshot.locks.iter().filter(|lock| claim.terms.replace.is_some() && lock.find(claim.token()).is_none())
    {
        commit.require(&lock.name, Condition::NoNewWaiterAheadOf(Place::LAST));
        commit.require(&lock.name, Condition::NoNewHolder);
        let who = || claim.entry.who.abridged();
        for other in lock.records.iter().filter(is_replaced) {
            found = true;
            if other.is_waiting() {
                commit.replace(&lock.name, other, other.with_state(State::Withdrawn(Withdrawal::Replaced(who()))));
            } else {
                release::stop(&lock.name, other, Ending::Replaced(who()), commit);
            }
        }
    }
    found
}

/// Changes a snapshot to show the queues of these names as they will be once a call with `--replace` has joined.
pub fn preview_replacement(claim: &Claim, names: &[Name], snapshot: &mut Snapshot) {
    for lock in snapshot.locks.iter_mut().filter(|lock| names.contains(&lock.name)) {
        lock.records.retain(|other| !(other.is_waiting() && replaces(claim, other)));
        lock.records.push(Record { entry: claim.entry.clone(), liveness: Liveness::Attended, is_retained: false });
        lock.records.sort_by_key(|record| record.key());
    }
}

/// Adds a job to a hold that stands. Returns `None` if that hold is over.
pub fn attach_step(step: &Entry, under: Token, snapshot: &Snapshot, commit: &mut Commit) -> Option<Granted> {
    let stands = |hold: &&Record| matches!(hold.state, State::Held(_)) && hold.is_at_work(snapshot.now);
    let holds: Vec<_> =
        snapshot.locks.iter().filter_map(|lock| Some((lock, lock.find(under).filter(stands)?))).collect();
    for &(lock, hold) in holds.iter().filter(|(lock, _)| lock.find(step.token).is_none()) {
        let grant = Grant { at: snapshot.now, ttl: None, min_hold_ends: None, ..hold.grant()? };
        let entry = Entry {
            state: State::Held(grant),
            mode: hold.mode,
            ticket: hold.ticket,
            since: snapshot.now,
            ..step.clone()
        };
        commit.add(&lock.name, entry);
        // If the hold ends meanwhile, one of these fails, or else the next holder's commit does.
        commit.replace(&lock.name, hold, hold.entry.clone());
        commit.require(&lock.name, Condition::NoNewHolder);
        commit.revisions.push((lock.name.clone(), lock.revisions.last.unwrap_or(lock.revisions.next)));
    }
    let grant = holds.first()?.1.grant()?;
    Some(Granted { names: holds.iter().map(|(lock, _)| lock.name.clone()).collect(), grant })
}
