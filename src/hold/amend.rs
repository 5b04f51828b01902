//! Changing a hold from another process: finding it, rewriting it, and seeing it end.

use std::cell::LazyCell;
use std::time::Duration;

use anyhow::Result;
use nix::unistd::geteuid;

use super::foreign_holder;
use super::kin::Kin;
use crate::name::{MAX_NAMES, Name};
use crate::report::holder::{FOREIGN, Holder};
use crate::store::address::Address;
use crate::store::entry::{Care, Entry, Stamp, Token};
use crate::store::{self, Lock, Scope, Snapshot, Store, Watch};
use crate::sys::clock::Instant;
use crate::{exit::Exit, owner};

/// Which holds a caller means.
pub struct Selection {
    pub address: Address,
    /// The enclosing run's store, where to look if there is nothing in the first.
    pub fallback: Option<Address>,
    /// Empty for all that the token, or the caller, has.
    pub names: Vec<Name>,
    pub token: Option<Token>,
}

#[derive(Clone)]
pub struct Target {
    pub name: Name,
    pub entry: Entry,
}

pub struct Amender<'a> {
    selection: &'a Selection,
    pub address: Address,
    store: Box<dyn Store>,
    scope: Scope,
    pub seen: Snapshot,
}

const NO_OWNER_HINT: &str = "a lock ends with the script that took it, so one that must outlive a CI step or a \
                             subshell needs --detach --ttl D, and then unlock --token";

impl<'a> Amender<'a> {
    /// Opens the store in which `find` finds something, and returns that too.
    pub fn find(selection: &'a Selection, find: fn(&Self) -> Result<Vec<Target>>) -> Result<(Self, Vec<Target>)> {
        let search = |address: Address| {
            let mut store = store::open(&address, Token::nil())?;
            // A token may be a waiter's.
            let waiters = if selection.token.is_some() { usize::MAX } else { 0 };
            let seen = store.survey(&selection.names, waiters)?;
            let amender = Self { selection, address, store, scope: Scope::Front(waiters), seen };
            find(&amender).map(|found| (amender, found))
        };
        let has_found =
            |result: &Result<(Self, Vec<Target>)>| result.as_ref().is_ok_and(|(_, found)| !found.is_empty());
        let first = search(selection.address.clone());
        let fallback = selection.fallback.clone().filter(|_| !has_found(&first));
        fallback.map(|address| address.with_secrets().and_then(search)).filter(has_found).unwrap_or(first)
    }

    fn targets(&self, mut wanted: impl FnMut(&Lock, &Entry) -> bool) -> Vec<Target> {
        let all = self.seen.locks.iter().flat_map(|lock| lock.queue().map(move |entry| (lock, entry)));
        all.filter(|(lock, entry)| wanted(lock, entry))
            .map(|(lock, entry)| Target { name: lock.name.clone(), entry: entry.clone() })
            .collect()
    }

    /// Every holder, or only the token's entries.
    pub fn anyones(&self) -> Result<Vec<Target>> {
        let targets =
            self.targets(|_, entry| self.selection.token.map_or(entry.grant.is_some(), |token| token == entry.token));
        let user = geteuid();
        let is_barred =
            |target: &&Target| !self.address.is_remote() && !user.is_root() && target.entry.who.uid != user.as_raw();
        match targets.iter().find(is_barred) {
            Some(Target { name, entry }) => Err(Exit::NOT_HOLDER.because(format!(
                "{name} is held by {}; only that user or root may use --token or --force on it",
                Holder::new(entry, self.seen.now)
            ))),
            None => Ok(targets),
        }
    }

    /// The token's entries, or else the owner's, or else the enclosing run's. None that is done.
    pub fn callers(&self) -> Result<Vec<Target>> {
        if self.selection.token.is_some() {
            return Ok(self.anyones()?.into_iter().filter(|target| !target.entry.is_done()).collect());
        }
        let (kin, reach) = (Kin::default(), LazyCell::new(owner::reach));
        let rank = |entry: &Entry| match kin.script_above(entry).filter(|&distance| distance <= 1 || distance <= *reach)
        {
            Some(distance) => Some((0, distance)),
            None => Some((1, kin.enclosing_run(entry)?)),
        };
        let best = |lock: &Lock| lock.holders().filter_map(rank).min();
        let overall = self.seen.locks.iter().filter_map(best).min().filter(|_| self.selection.names.is_empty());
        Ok(self.targets(|lock, entry| rank(entry).is_some_and(|rank| Some(rank) == overall.or_else(|| best(lock)))))
    }

    /// All the entries of the holds that these belong to.
    pub fn whole(&mut self, part: &[Target]) -> Result<Vec<Target>> {
        self.seen = self.store.survey(&[], 0)?;
        Ok(self.targets(|_, entry| !entry.is_done() && part.iter().any(|target| target.entry.token == entry.token)))
    }

    /// Fails, with the reason, unless `found` has something for each name asked for.
    pub fn insist(&self, found: &[Target]) -> Result<()> {
        let is_missing = |lock: &&Lock| {
            self.selection.names.contains(&lock.name) && !found.iter().any(|target| target.name == lock.name)
        };
        let reason = match (self.seen.locks.iter().find(is_missing), self.selection.token) {
            (None, _) if !found.is_empty() => return Ok(()),
            _ if self.seen.damage.is_some() => return self.seen.check_intact(),
            (Some(lock), _) if foreign_holder(lock) => {
                format!("{} is held by {FOREIGN}, not by this script", lock.name)
            }
            (None, Some(token)) => format!(
                "nothing is held with the token {token} in {}; the hold was released or its --ttl ran out, or it is in another store",
                self.address
            ),
            (None, None) => format!("this script holds no lock; {NO_OWNER_HINT}"),
            (Some(lock), token) => {
                match (lock.holders().next().map(|holder| Holder::new(holder, self.seen.now)), token) {
                    (Some(holder), _) if holder.entry.is_done() => {
                        format!(
                            "{} is kept by the --min-hold of {holder}; only unlock --force cuts that short",
                            lock.name
                        )
                    }
                    (Some(holder), Some(_)) => {
                        format!("{} is not held with that token, whose hold is over; it is held by {holder}", lock.name)
                    }
                    (Some(holder), None) => format!(
                        "{} is held by {holder}, not by this script; give that hold's --token, or end it with unlock --force",
                        lock.name
                    ),
                    (None, Some(_)) => {
                        format!("{} is not held; that token's hold was released, or its --ttl ran out", lock.name)
                    }
                    (None, None) => {
                        format!("{} is not held; its --ttl ran out, or its owner ended: {NO_OWNER_HINT}", lock.name)
                    }
                }
            }
        };
        Err(Exit::NOT_HOLDER.because(reason))
    }

    /// Applies `edit` to each target as it stands now. Returns those that it took, as they were first seen.
    pub fn rewrite(&mut self, targets: &[Target], edit: impl Fn(&mut Entry, Stamp) -> bool) -> Result<Vec<Target>> {
        let mut taken = Vec::new();
        // No larger than the largest commit that a single call makes.
        for targets in targets.chunks(MAX_NAMES) {
            let mut names: Vec<_> = targets.iter().map(|target| target.name.clone()).collect();
            names.dedup();
            // Those that an order may have reached with no reply, and that are then not found again.
            let mut perhaps_ended = vec![false; targets.len()];
            let edited = store::retry(|| {
                let mut ending = vec![false; targets.len()];
                let edited = self.store.change(&names, self.scope, |snapshot, commit| {
                    let edit_one = |(target, ending): (&Target, &mut bool)| {
                        let lock = snapshot.locks.iter().find(|lock| lock.name == target.name)?;
                        let mut entry = lock.find(target.entry.token)?.clone();
                        edit(&mut entry, snapshot.now).then_some(())?;
                        *ending |= entry.order.is_some();
                        commit.entries.push((target.name.clone(), entry));
                        Some(())
                    };
                    Ok(targets.iter().zip(&mut ending).map(edit_one).collect::<Vec<_>>())
                });
                perhaps_ended
                    .iter_mut()
                    .zip(ending)
                    .for_each(|(perhaps, ending)| *perhaps |= ending && edited.is_err());
                edited
            })?;
            let outcomes = targets.iter().zip(edited).zip(perhaps_ended);
            taken.extend(
                outcomes
                    .filter(|((_, edited), ended)| edited.is_some() || *ended)
                    .map(|((target, _), _)| target.clone()),
            );
        }
        Ok(taken)
    }

    /// Fails if one of these names has a holder that no order can reach.
    pub fn check_reachable(&mut self, names: &[Name]) -> Result<()> {
        store::retry(|| self.store.read(names, Scope::HOLDERS)?.check_intact())
    }

    /// Waits until the target is out of everyone's way. Returns it if it is not by the deadline.
    pub fn await_end(&mut self, target: &Target, limit: Duration) -> Result<Option<Entry>> {
        let deadline = Instant::now() + limit;
        let Target { name, entry } = target;
        loop {
            let snapshot = self.store.survey(std::slice::from_ref(name), 0)?;
            // An attendant that was told to leave still has the path's flock.
            let in_the_way = |left: &&Entry| left.counts() || name.as_path().is_some();
            let Some(left) = snapshot.locks[0].find(entry.token).filter(in_the_way) else { return Ok(None) };
            if deadline.has_passed() || left.care == Care::Orphaned {
                return Ok(Some(left.clone()));
            }
            store::retry(|| self.store.wait(Watch::Others(name, std::slice::from_ref(left)), &[], Some(deadline)))?;
        }
    }
}
