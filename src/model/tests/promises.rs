//! What must hold of every commit and every state, in the manual's words rather than the model's.

use std::collections::{BTreeMap, BTreeSet};

use super::memory::Version;
use super::world::{Stage, World};
use crate::model::acquire::{self, Claim, Verdict};
use crate::model::commit::{Commit, Write};
use crate::model::entry::{Ending, Entry, Kind, Replace, State, Withdrawal};
use crate::model::name::Name;
use crate::model::queue::{Limit, Mode};
use crate::model::snapshot::{Liveness, Lock, Scope};
use crate::model::token::Token;

/// An entry goes when its position is within the smallest limit among itself and those ahead.
pub fn may_go(own: Limit, ahead: &[Limit]) -> bool {
    ahead.iter().chain([&own]).all(|&limit| ahead.len() < limit)
}

/// A step is part of the hold that it runs under.
fn hold_of(entry: &Entry) -> Token {
    if let Kind::Step { under, .. } = entry.kind { under } else { entry.token }
}

pub fn check_state(world: &World) {
    let all = world.store.everything();
    for lock in &all.locks {
        let granted = lock.holders(all.now).filter_map(|it| Some((hold_of(it), (it.grant()?.slot, it.limit()))));
        let holds: BTreeMap<_, _> = granted.collect();
        let slots: BTreeSet<_> = holds.values().map(|&(slot, _)| slot).collect();
        assert!(holds.values().all(|&(_, limit)| holds.len() <= limit), "a limit is exceeded: {lock:#?}");
        assert!(slots.len() == holds.len(), "a slot is shared: {lock:#?}");
        assert!(holds.values().all(|&(slot, limit)| (1..=limit).contains(&(slot as usize))), "a bad slot: {lock:#?}");
    }
    for caller in &world.callers {
        let (claim, token) = (&caller.claim, caller.claim.token());
        match &caller.stage {
            // Nobody but its own caller may take a job's entry away.
            Stage::Holding(names) if claim.entry.kind.grace().is_some() => {
                for lock in all.locks.iter().filter(|lock| names.contains(&lock.name)) {
                    assert!(lock.holders(all.now).any(|it| it.token == token), "a job runs unlocked: {lock:#?}");
                }
            }
            Stage::Waiting(_) if !world.is_awake(caller) => {
                let verdict = acquire::assess(claim, &world.store.read(&caller.names, Scope::ALL, token));
                assert!(matches!(verdict, Verdict::Blocked(_)), "a waiter sleeps through {verdict:?}");
            }
            _ => {}
        }
    }
}

/// Checks a commit that the store has accepted and is about to write, and notes its grants.
pub fn check_commit(world: &mut World, commit: &Commit, basis: Version, author: Option<&Claim>) {
    let Some(claim) = author else { return };
    let mut granted = 0;
    for write in &commit.writes {
        let Some(after) = &write.after else { continue };
        let lock = world.store.lock(&write.name, Scope::ALL, Token::NONE);
        if after.token != claim.token() {
            check_consent(world, claim, write, after);
            continue;
        }
        if write.before.is_none() && claim.terms.replace.is_some() {
            check_newest_wins(claim, &lock, commit);
        }
        if after.grant().is_some() && write.before.as_ref().and_then(Entry::grant).is_none() {
            if hold_of(after) == after.token {
                check_turn(world, claim, &lock, basis);
                check_revision(world, &write.name, after);
            }
            world.grants.push((write.name.clone(), after.clone()));
            granted += 1;
        }
    }
    assert!(granted == 0 || claim.terms.any.is_none_or(|any| any == granted), "--any got {granted} names");
}

fn check_turn(world: &mut World, claim: &Claim, lock: &Lock, basis: Version) {
    let now = world.store.now;
    // Shared grants that were decided at the same time may land in either order.
    let earlier =
        lock.holders(now).filter(|it| it.is_pause() || !world.store.is_written_since(&lock.name, it.key(), basis));
    let holds: BTreeMap<_, _> = earlier.map(|holder| (hold_of(holder), holder.limit())).collect();
    let mut ahead: Vec<_> = holds.into_values().collect();
    let rank = |entry: &Entry| (-entry.priority, entry.ticket, entry.token);
    for waiter in lock.waiters().filter(|waiter| rank(waiter) < rank(&claim.entry)) {
        if waiter.state == State::Asleep {
            world.seen.insert("a sleeper is passed");
        } else if claim.passes.contains(&(lock.name.clone(), waiter.token)) {
            world.seen.insert("a holder passes a waiter");
        } else {
            ahead.push(waiter.limit());
        }
    }
    assert!(may_go(claim.entry.limit(), &ahead), "{:?} goes out of turn: {lock:#?}", claim.entry);
}

fn check_revision(world: &World, name: &Name, holder: &Entry) {
    let revision = |entry: &Entry| entry.grant().map(|grant| grant.revision);
    let highest = world.grants.iter().filter(|(its, _)| its == name).filter_map(|(_, entry)| revision(entry)).max();
    let has_grown =
        if holder.mode == Mode::Exclusive { revision(holder) > highest } else { revision(holder) >= highest };
    assert!(has_grown, "{holder:?} follows the revision {highest:?}");
}

fn check_consent(world: &mut World, claim: &Claim, write: &Write, after: &Entry) {
    let consents = match after.state {
        _ if write.before.as_ref() == Some(after) => return,
        State::Withdrawn(Withdrawal::Replaced(_)) => {
            world.seen.insert("a waiter is replaced");
            claim.terms.replace.is_some() && after.replace.is_some()
        }
        State::Stopping(_, Ending::Replaced(_)) => {
            world.seen.insert("a job is replaced");
            claim.terms.replace == Some(Replace::All) && after.replace == Some(Replace::All)
        }
        _ => return,
    };
    let uid = claim.entry.who.user.uid;
    assert!(consents && (uid == 0 || uid == after.who.user.uid), "{:?} replaces {after:?}", claim.entry);
}

/// When a caller with `--replace` joins, all that it may replace are told to go.
fn check_newest_wins(claim: &Claim, lock: &Lock, commit: &Commit) {
    let all = Some(Replace::All);
    for other in lock.records.iter().filter(|it| it.liveness == Liveness::Attended && claim.authority.covers(it)) {
        let is_job = matches!((other.kind, &other.state), (Kind::Run(_), State::Held(_)));
        let must_go = other.is_waiting() && other.replace.is_some()
            || is_job && other.replace == all && claim.terms.replace == all;
        let is_told = commit.writes.iter().any(|it| it.name == lock.name && it.before.as_ref() == Some(&other.entry));
        assert!(is_told || !must_go, "{other:?} outlives {:?}", claim.entry);
    }
}
