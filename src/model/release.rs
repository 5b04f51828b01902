//! How holds end, change and are paused, and how dead entries are cleared away.
//!
//! Whichever commit ends a hold's work also writes its history, so each hold is recorded once.

use std::time::Duration;

use super::commit::{Commit, Condition};
use super::entry::{Ending, Entry, Grant, Kind, State, Ttl, User, Withdrawal};
use super::history::{Event, History, Outcome, PastHold};
use super::name::Name;
use super::snapshot::{Liveness, Lock, Record, Snapshot};
use super::token::Token;
use crate::sys::process_id::ProcessId;

/// Keeps a commit small. What is left over waits for the next one.
const MOST_CLEARED: usize = 24;

/// Removes the entries that are over, and records the holds that ended with nobody there to say so.
pub fn clear_dead(snapshot: &Snapshot, commit: &mut Commit) {
    let now = snapshot.now;
    let mut cleared = 0;
    for lock in &snapshot.locks {
        for record in &lock.records {
            let has_died = record.has_died(now);
            if cleared == MOST_CLEARED || !(has_died || record.is_over(now)) {
                continue;
            }
            cleared += usize::from(!record.is_waiting());
            let after =
                record.grant().filter(|_| record.is_retained).map(|grant| record.with_state(State::Lingering(grant)));
            commit.write(&lock.name, Some(record), after);
            if has_died || record.is_pause() {
                record_end(snapshot, lock, record, Outcome::Stopped(cause_of_death(record)), commit);
            }
        }
    }
}

fn cause_of_death(record: &Record) -> Ending {
    let ttl = record.grant().and_then(|grant| grant.ttl);
    match (&record.state, ttl) {
        (State::Stopping(_, ending), _) => ending.clone(),
        (State::Paused(until), _) => Ending::Expired(until.unwrap_or(record.since).since(record.since)),
        (_, Some(ttl)) if record.kind == Kind::Detached || record.liveness == Liveness::Orphaned => {
            Ending::Expired(ttl.length)
        }
        _ => Ending::Lost,
    }
}

/// Writes the history of a hold. Unless it ended well, the steps that run under it must stop.
fn record_end(snapshot: &Snapshot, lock: &Lock, record: &Record, outcome: Outcome, commit: &mut Commit) {
    if let Outcome::Stopped(ending) = &outcome {
        for step in steps_under(lock, record.token).filter(|step| step.is_at_work(snapshot.now)) {
            stop(&lock.name, step, ending.clone(), commit);
        }
    }
    commit.history.push(Event::Hold(lock.name.clone(), PastHold::of(record, outcome, snapshot)));
}

fn steps_under(lock: &Lock, token: Token) -> impl Iterator<Item = &Record> {
    lock.records.iter().filter(move |record| record.kind.under() == Some(token))
}

/// Tells a holder to stop its job. The first reason stands.
pub fn stop(name: &Name, holder: &Record, ending: Ending, commit: &mut Commit) {
    if let State::Held(grant) | State::Leftovers(grant, _) = holder.state {
        commit.replace(name, holder, holder.with_state(State::Stopping(grant, ending)));
    }
}

/// What is left of a hold whose work is over, if its `--min-hold` is not.
fn lingering(holder: &Record, snapshot: &Snapshot) -> Option<Entry> {
    let grant = holder.grant().filter(|_| holder.is_retained)?;
    let ends = grant.min_hold_ends.filter(|&ends| ends > snapshot.now)?;
    // On etcd `now` is each caller's own, and a slow clock must not stretch the hold.
    let ends = ends.min(snapshot.now + ends.since(grant.at));
    Some(holder.with_state(State::Lingering(Grant { min_hold_ends: Some(ends), ..grant })))
}

/// How a caller leaves its locks.
#[derive(Clone, Debug)]
pub enum Departure {
    /// Its work is over. A `--min-hold` stays behind.
    Finished(Outcome),
    /// It has done no work, so nothing stays of it, in the store or in history.
    Unused,
}

/// Takes the caller's own entries out.
pub fn leave(token: Token, snapshot: &Snapshot, departure: &Departure, commit: &mut Commit) {
    commit.leaves = true;
    for lock in &snapshot.locks {
        let Some(own) = lock.find(token) else { continue };
        match departure {
            Departure::Finished(outcome) => {
                commit.write(&lock.name, Some(own), lingering(own, snapshot));
                if own.is_working() {
                    record_end(snapshot, lock, own, outcome.clone(), commit);
                }
            }
            Departure::Unused => commit.remove(&lock.name, own),
        }
    }
}

/// `mutex unlock`. The holder's process finds the entry released, and removes it.
pub fn unlock(snapshot: &Snapshot, lock: &Lock, holder: &Record, commit: &mut Commit) {
    let Some(grant) = holder.grant() else { return };
    let released = || holder.has_reader().then(|| holder.with_state(State::Released(grant)));
    commit.write(&lock.name, Some(holder), lingering(holder, snapshot).or_else(released));
    let outcome = match &holder.state {
        State::Stopping(_, ending) => Outcome::Stopped(ending.clone()),
        _ => Outcome::Released,
    };
    record_end(snapshot, lock, holder, outcome, commit);
}

/// `mutex unlock --force`. A job is stopped first, and anything else ends at once, `--min-hold` and all.
pub fn force(snapshot: &Snapshot, lock: &Lock, holder: &Record, by: &User, commit: &mut Commit) {
    let Some(grant) = holder.grant().map(|grant| Grant { min_hold_ends: None, ..grant }) else { return };
    let ending = match &holder.state {
        State::Stopping(_, ending) => ending.clone(),
        _ => Ending::Forced(by.clone()),
    };
    if holder.kind.grace().is_some() && holder.is_at_work(snapshot.now) {
        return commit.replace(&lock.name, holder, holder.with_state(State::Stopping(grant, ending)));
    }
    commit.write(&lock.name, Some(holder), holder.has_reader().then(|| holder.with_state(State::Released(grant))));
    if holder.is_working() {
        record_end(snapshot, lock, holder, Outcome::Stopped(ending), commit);
    }
}

/// `mutex renew`. Returns false if it comes too late.
pub fn renew(snapshot: &Snapshot, lock: &Lock, holder: &Record, ttl: Option<Duration>, commit: &mut Commit) -> bool {
    let renewed = |grant: &Grant| Grant { ttl: ttl.map(|ttl| Ttl::starting(snapshot.now, ttl)), ..*grant };
    let state = match &holder.state {
        _ if !holder.is_at_work(snapshot.now) => return false,
        State::Held(grant) => State::Held(renewed(grant)),
        State::Leftovers(grant, program) => State::Leftovers(renewed(grant), program.clone()),
        _ => return false,
    };
    commit.replace(&lock.name, holder, holder.with_state(state));
    // A detached hold may expire, and pass on, before this is written.
    commit.require(&lock.name, Condition::NoNewHolder);
    // Its steps time it too, and a write wakes them.
    for step in steps_under(lock, holder.token) {
        let state = match &step.state {
            // A limit from an earlier renewal inside the step gives way to this one.
            State::Held(grant) if grant.ttl.is_some() => State::Held(renewed(grant)),
            state => state.clone(),
        };
        commit.replace(&lock.name, step, step.with_state(state));
    }
    true
}

/// `mutex cancel`.
pub fn cancel(name: &Name, waiter: &Record, by: &User, commit: &mut Commit) {
    commit.replace(name, waiter, waiter.with_state(State::Withdrawn(Withdrawal::Cancelled(by.clone()))));
}

/// `mutex pause`. It takes the place of an earlier pause, but never ends sooner than that would have.
/// Returns the names whose earlier pause outlasts `ttl`.
pub fn pause(snapshot: &Snapshot, pause: &Entry, ttl: Option<Duration>, commit: &mut Commit) -> Vec<Name> {
    let asked_end = ttl.map(|ttl| snapshot.now + ttl);
    let mut longer = Vec::new();
    for lock in snapshot.locks.iter().filter(|lock| lock.find(pause.token).is_none()) {
        let (mut end, mut who) = (asked_end, pause.who.clone());
        for earlier in lock.holders(snapshot.now) {
            let State::Paused(earlier_end) = earlier.state else { continue };
            // A pause with no end lasts until it is resumed.
            end = end.zip(earlier_end).map(|(one, other)| one.max(other));
            who.note = who.note.or_else(|| earlier.who.note.clone());
        }
        if end != asked_end {
            longer.push(lock.name.clone());
        }
        resume(snapshot, lock, &pause.who.user, commit);
        commit.add(&lock.name, Entry { since: snapshot.now, ticket: 0, who, ..pause.with_state(State::Paused(end)) });
        // Writing the revision fails every grant that was decided before the pause.
        commit.revisions.push((lock.name.clone(), lock.revisions.last.unwrap_or(lock.revisions.next)));
        commit.require(&lock.name, Condition::NoNewHolderInSlot(0));
    }
    longer
}

/// `mutex resume`. Returns whether the lock was paused.
pub fn resume(snapshot: &Snapshot, lock: &Lock, by: &User, commit: &mut Commit) -> bool {
    let pauses: Vec<_> = lock.holders(snapshot.now).filter(|holder| holder.is_pause()).collect();
    for pause in &pauses {
        commit.remove(&lock.name, pause);
        record_end(snapshot, lock, pause, Outcome::Resumed(by.clone()), commit);
    }
    !pauses.is_empty()
}

/// What a holder learns from its own entries.
#[derive(Debug, Default, PartialEq)]
pub struct News {
    /// The names that it still holds, as far as the store shows.
    pub held: Vec<Name>,
    /// The names that somebody has unlocked for it.
    pub released: Vec<Name>,
    /// The names whose entries are missing, or no longer its own.
    pub missing: Vec<Name>,
    pub stop: Option<Ending>,
    /// The `--ttl` that the store has for it.
    pub ttl: Option<Ttl>,
}

impl News {
    /// An unlocked entry may be cleared before its holder has read it. History tells that from a loss.
    pub fn explain_missing(&mut self, token: Token, histories: &[History]) {
        let was_unlocked = |hold: &PastHold| {
            hold.token == token && matches!(hold.outcome, Outcome::Released | Outcome::Stopped(Ending::Forced(_)))
        };
        for history in histories.iter().filter(|history| history.holds.iter().any(was_unlocked)) {
            self.released.extend(self.missing.extract_if(.., |name| *name == history.name));
        }
    }
}

/// Reads a holder's own entries, and removes those that have been released.
pub fn read_news(token: Token, snapshot: &Snapshot, commit: &mut Commit) -> News {
    let mut news = News::default();
    for lock in &snapshot.locks {
        let name = lock.name.clone();
        // A server that went back to older data may show a holder as a waiter.
        let own = lock.find(token).filter(|own| own.liveness == Liveness::Attended && own.grant().is_some());
        match own {
            None => news.missing.push(name),
            Some(own) if !own.is_working() => {
                if !own.is_retained {
                    commit.remove(&name, own);
                }
                news.released.push(name);
            }
            Some(own) => {
                if let State::Stopping(_, ending) = &own.state {
                    news.stop.get_or_insert(ending.clone());
                }
                news.ttl = own.grant().and_then(|grant| grant.ttl);
                news.held.push(name);
            }
        }
    }
    news
}

/// What a holder tells the others of its work.
#[derive(Clone, Default, PartialEq)]
pub struct WorkState {
    pub stopping: Option<Ending>,
    /// The process that keeps the lock now that the job or the owner has ended, with its program.
    pub leftover: Option<(ProcessId, String)>,
}

impl WorkState {
    pub fn write(&self, name: &Name, own: &Record, commit: &mut Commit) {
        let state = match (&own.state, &self.stopping, &self.leftover) {
            (State::Held(grant) | State::Leftovers(grant, _), Some(ending), _) => {
                State::Stopping(*grant, ending.clone())
            }
            (State::Held(grant) | State::Leftovers(grant, _), None, Some((_, program))) => {
                State::Leftovers(*grant, program.clone())
            }
            (state, ..) => state.clone(),
        };
        let mut entry = own.with_state(state);
        entry.process = self.leftover.as_ref().map(|(process, _)| *process).or(entry.process);
        if own.is_working() && entry != own.entry {
            commit.replace(name, own, entry);
        }
    }
}
