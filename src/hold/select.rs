//! Finding the entries that `unlock`, `renew`, `cancel` or `run --token` means, or why there are none.

use std::cell::LazyCell;

use anyhow::{Result, anyhow};

use super::entries::own_authority;
use super::inspect;
use super::nesting::Nesting;
use super::outcome::{Denial, FoundEntry, NotHeld};
use super::request::{Request, Selection};
use crate::model::entry::State;
use crate::model::history::{Origin, PastHold};
use crate::model::name::Name;
use crate::model::snapshot::{Lock, Record, Snapshot};
use crate::model::token::{Token, TokenPrefix};
use crate::process::owner;
use crate::store::address::Address;
use crate::store::{self, Store};
use crate::sys::process::own_pid;

/// A store as it was read for a selection.
pub struct Selected {
    pub selection: Selection,
    pub store: Box<dyn Store>,
    pub snapshot: Snapshot,
    pub nesting: Nesting,
}

impl Selected {
    pub fn read(selection: &Selection, waiters: usize) -> Result<Self> {
        let mut store = store::open(&selection.address, Token::NONE)?;
        let snapshot = inspect::read(&mut *store, &selection.names, waiters)?;
        Ok(Self { selection: selection.clone(), store, snapshot, nesting: Nesting::of(own_pid()) })
    }

    /// Reads the selection's store, or the enclosing run's if `find` finds something only there.
    pub fn find(selection: &Selection, find: fn(&Self) -> Result<Vec<FoundEntry>>) -> Result<(Self, Vec<FoundEntry>)> {
        let search = |address: &Address| {
            let selected = Self::read(&Selection { address: address.clone(), ..selection.clone() }, 0)?;
            find(&selected).map(|found| (selected, found))
        };
        let has_found =
            |result: &Result<(Self, Vec<FoundEntry>)>| result.as_ref().is_ok_and(|(_, found)| !found.is_empty());
        let first = search(&selection.address);
        selection.fallback.as_ref().filter(|_| !has_found(&first)).map(search).filter(has_found).unwrap_or(first)
    }

    pub fn found_entry(&self, lock: &Lock, record: &Record) -> FoundEntry {
        FoundEntry { name: lock.name.clone(), record: record.clone(), snapshot: self.snapshot.times_only() }
    }

    pub fn all(&self, mut wanted: impl FnMut(&Lock, &Record) -> bool) -> Vec<FoundEntry> {
        let all = self.snapshot.locks.iter().flat_map(|lock| lock.records.iter().map(move |record| (lock, record)));
        all.filter(|(lock, record)| wanted(lock, record)).map(|(lock, record)| self.found_entry(lock, record)).collect()
    }

    /// Those that `wanted` picks, among the token's if one was given. The caller must have authority over all.
    pub fn permitted(&self, wanted: impl Fn(&Record) -> bool) -> Result<Vec<FoundEntry>> {
        let prefix = self.selection.token.as_ref();
        let found = self.all(|_, record| wanted(record) && prefix.is_none_or(|prefix| prefix.matches(record.token)));
        if let Some(prefix) = prefix.filter(|_| found.iter().any(|it| it.record.token != found[0].record.token)) {
            return Err(Denial::AmbiguousToken(prefix.clone()).into());
        }
        let authority = own_authority(&*self.store);
        match found.iter().find(|it| !authority.covers(&it.record)) {
            Some(barred) => Err(Denial::OtherUsers(Box::new(barred.clone())).into()),
            None => Ok(found),
        }
    }

    /// Every hold, or only the token's with the steps under it.
    pub fn anyones_holds(&self) -> Result<Vec<FoundEntry>> {
        let now = self.snapshot.now;
        let mut holds = self.permitted(|record| record.grant().is_some() && record.counts(now))?;
        if let Some(token) = holds.first().map(|hold| hold.record.token).filter(|_| self.selection.token.is_some()) {
            holds.extend(self.all(|_, record| record.kind.under() == Some(token) && record.counts(now)));
        }
        Ok(holds)
    }

    /// The token's hold, or else the owner's holds, or else the enclosing run's.
    pub fn callers_holds(&self) -> Result<Vec<FoundEntry>> {
        let now = self.snapshot.now;
        if self.selection.token.is_some() {
            return self.permitted(|record| record.is_at_work(now));
        }
        let reach = LazyCell::new(owner::reach);
        let rank = |record: &Record| match self.nesting.script_above(record).filter(|&it| it <= 1 || it <= *reach) {
            _ if !record.is_at_work(now) => None,
            Some(distance) => Some((0, distance)),
            None => Some((1, self.nesting.enclosing_run(record)?)),
        };
        let best = |lock: &Lock| lock.records.iter().filter_map(rank).min();
        let overall = self.snapshot.locks.iter().filter_map(best).min().filter(|_| self.selection.names.is_empty());
        Ok(self.all(|lock, record| rank(record).is_some_and(|rank| Some(rank) == overall.or_else(|| best(lock)))))
    }

    /// The names that were asked for and are not among `found`. If none was asked for and nothing found, that is one `None`.
    pub fn missing(&self, found: &[FoundEntry]) -> Vec<Option<Name>> {
        let names = &self.selection.names;
        let missing = names.iter().filter(|&name| found.iter().all(|it| it.name != *name)).cloned().map(Some);
        missing.chain((names.is_empty() && found.is_empty()).then_some(None)).collect()
    }

    /// Fails if the token is a waiter's, or the store is damaged. Otherwise says why the caller holds nothing there.
    pub fn explain(&mut self, name: Option<Name>) -> Result<NotHeld> {
        let names = name.as_slice();
        let inspect::Survey { snapshot, foreign } =
            inspect::survey(&mut *self.store, names, if self.selection.token.is_some() { usize::MAX } else { 0 })?;
        self.snapshot = snapshot;
        if let Some(damage) = &self.snapshot.damage {
            return Err(anyhow!("cannot use the store {}: {damage}", self.selection.address));
        }
        self.refuse_waiters_token()?;
        let reach = LazyCell::new(owner::reach);
        let is_callers = |hold: &PastHold| match (
            &self.selection.token,
            hold.process.and_then(|it| self.nesting.ancestors.distance(it)),
        ) {
            (Some(prefix), _) => prefix.matches(hold.token),
            (None, Some(distance)) => hold.origin != Some(Origin::Lock) || distance <= *reach,
            (None, None) => self.nesting.inherited == Some(hold.token),
        };
        let histories = inspect::history(&mut *self.store, names).unwrap_or_default();
        let holds = histories.into_iter().flat_map(|it| it.holds.into_iter().map(move |hold| (it.name.clone(), hold)));
        let lock = name.as_ref().and_then(|name| self.snapshot.lock(name));
        Ok(NotHeld {
            store: self.selection.address.to_string(),
            token: self.selection.token.clone(),
            past: holds.filter(|(_, hold)| is_callers(hold)).max_by_key(|(_, hold)| hold.ended()),
            holder: lock.and_then(|lock| {
                Some(self.found_entry(lock, lock.holders(self.snapshot.now).find(|it| !it.is_pause())?))
            }),
            has_foreign_flock: name.as_ref().is_some_and(|name| foreign.contains(name)),
            name,
        })
    }

    pub fn refuse_waiters_token(&self) -> Result<()> {
        let is_waiters = |record: &Record| {
            record.is_waiting() && self.selection.token.as_ref().is_some_and(|it| it.matches(record.token))
        };
        self.all(|_, record| is_waiters(record))
            .pop()
            .map_or(Ok(()), |it| Err(Denial::StillWaiting(Box::new(it)).into()))
    }

    /// The error for a hold that the caller does not have.
    pub fn deny(&mut self, name: Option<Name>) -> anyhow::Error {
        self.explain(name).map_or_else(|error| error, |why| Denial::NotHeld(Box::new(why)).into())
    }

    /// The hold that `run --token` is to run under, and its names. Those that the request gives must be among them.
    pub fn hold_for_step(request: &Request, token: &TokenPrefix) -> Result<(Token, Vec<Name>)> {
        let selection = Selection {
            address: request.address.clone(),
            fallback: None,
            names: Vec::new(),
            token: Some(token.clone()),
        };
        let mut selected = Self::read(&selection, 0)?;
        let mut holds = selected.callers_holds()?;
        holds.retain(|hold| matches!(hold.record.state, State::Held(_)) && hold.record.kind.under().is_none());
        selected.selection.names.clone_from(&request.names);
        if let Some(missing) = selected.missing(&holds).pop() {
            return Err(selected.deny(missing));
        }
        let mut others: Vec<_> =
            holds.iter().map(|hold| hold.name.clone()).filter(|name| !request.names.contains(name)).collect();
        others.sort();
        Ok((holds[0].record.token, [request.names.clone(), others].concat()))
    }

    /// The error for a hold that has ended between [`Self::hold_for_step`] and the step's start.
    pub fn hold_is_over(request: &Request, token: Token) -> anyhow::Error {
        let token = TokenPrefix::parse(&token.to_string()).ok();
        let selection = Selection { address: request.address.clone(), fallback: None, names: Vec::new(), token };
        Self::read(&selection, 0).map_or_else(|error| error, |mut selected| selected.deny(None))
    }
}
