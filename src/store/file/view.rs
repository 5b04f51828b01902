//! One name's queue within a locked bucket, read no further than a caller needs.

use std::fs::File;

use anyhow::Result;

use super::bucket::{Access, Bucket, PageId};
use super::life;
use super::page::Record;
use crate::name::Name;
use crate::queue::{self, Ahead, Mode};
use crate::store::Scope;
use crate::store::entry::{Care, Entry, Order, Stamp, Token};
use crate::sys::process::Here;

/// How many living entries each caller checks as it joins, so that the dead of unused names go too.
const SWEEP: usize = 2;

pub struct Located {
    pub page: PageId,
    pub entry: Entry,
}

pub struct View<'b, 'a> {
    pub bucket: &'b mut Bucket<'a>,
    name: &'b Name,
    token: Token,
    /// Whether the caller has joined, and on which page if that is known.
    joined: Option<Option<PageId>>,
    now: Stamp,
}

/// The entry as of `now`. It is taken to be attended until it has been probed.
fn current(record: Record, now: Stamp) -> Entry {
    let same_clock = Here::get().is_ok_and(|here| here.boot == record.boot);
    Entry { stays_until: record.entry.stays_until.filter(|&end| same_clock && end > now), ..record.entry }
}

impl<'b, 'a> View<'b, 'a> {
    pub fn new(bucket: &'b mut Bucket<'a>, name: &'b Name, own: (Token, Option<Option<PageId>>), now: Stamp) -> Self {
        Self { bucket, name, token: own.0, joined: own.1, now }
    }

    fn on(&self, page: PageId) -> Result<Vec<Located>> {
        let records = self.bucket.records(page)?.into_iter().filter(|record| record.name == *self.name);
        Ok(records.map(|record| Located { page, entry: current(record, self.now) }).collect())
    }

    fn own(&self) -> Result<Option<Located>> {
        let Some(hint) = self.joined else { return Ok(None) };
        for &page in self.bucket.pages().iter().filter(|&&page| hint.is_none_or(|hint| hint == page)) {
            if let Some(own) = self.on(page)?.into_iter().find(|it| it.entry.token == self.token) {
                return Ok(Some(own));
            }
        }
        Ok(None)
    }

    pub fn select(&mut self, scope: Scope) -> Result<Vec<Located>> {
        match scope {
            Scope::Own => Ok(self.own()?.into_iter().collect()),
            Scope::Turn(mode) => self.turn(mode),
            Scope::Front(waiters) => self.front(waiters, true),
        }
    }

    /// Only blockers are probed: a dead entry that blocks nobody does no harm.
    fn turn(&mut self, mode: Mode) -> Result<Vec<Located>> {
        let own = self.own()?;
        while let Some(mut blockers) = self.blockers(mode, own.as_ref())? {
            let mut all_live = true;
            for blocker in &mut blockers {
                all_live &= self.probe(self.name, blocker)? && blocker.entry.counts();
            }
            if all_live || self.bucket.access == Access::Read {
                return Ok(blockers.into_iter().rev().chain(own).collect());
            }
        }
        self.front(0, false)
    }

    fn blockers(&self, mode: Mode, own: Option<&Located>) -> Result<Option<Vec<Located>>> {
        let mut failure = None;
        let pages = self.bucket.pages().iter().rev().skip_while(|&&page| own.is_some_and(|own| own.page != page));
        let mut back = pages
            .map_while(|&page| self.on(page).map_err(|error| failure = Some(error)).ok())
            .flat_map(|page| page.into_iter().rev());
        if own.is_some() {
            back.find(|it| it.entry.token == self.token);
        }
        let blockers = queue::blockers(mode, back.filter(|it| it.entry.counts()), |it| it.entry.mode);
        failure.map_or(Ok(blockers), Err)
    }

    /// Everyone who may go, and on until that many waiters have been seen.
    fn front(&mut self, mut waiters: usize, probe: bool) -> Result<Vec<Located>> {
        let (mut front, mut ahead) = (Vec::new(), Ahead::NOBODY);
        for page in self.bucket.pages_of(self.name) {
            for mut it in self.on(page)? {
                if probe && !self.probe(self.name, &mut it)? {
                    continue;
                }
                if it.entry.counts() {
                    ahead.add(it.entry.mode);
                    waiters = waiters.saturating_sub(it.entry.grant.is_none().into());
                }
                front.push(it);
                if ahead.is_full() && waiters == 0 {
                    return Ok(front);
                }
            }
        }
        Ok(front)
    }

    /// Finds out who cares for an entry. If it is over, clears it away and returns false.
    fn probe(&mut self, name: &Name, it: &mut Located) -> Result<bool> {
        it.entry.care = life::care_of(self.bucket.directory, name, &it.entry, self.now)?;
        // A keeper or a guard is a moment behind, and the next command must not see that.
        if it.entry.care == Care::Attended && it.entry.is_abandoned() {
            it.entry.order = Some(Order::Release);
            if self.bucket.access == Access::Write && name == self.name {
                self.write(it)?;
            }
        }
        if it.entry.is_over() && self.bucket.access == Access::Write {
            life::remove_fifo(self.bucket.directory, name, it.entry.token);
            self.remove(name, it)?;
        }
        Ok(!it.entry.is_over())
    }

    fn remove(&mut self, name: &Name, it: &Located) -> Result<()> {
        self.bucket.edit(it.page, |records| {
            records.retain(|record| record.name != *name || record.entry.token != it.entry.token)
        })
    }

    pub fn write(&mut self, it: &Located) -> Result<()> {
        let (name, boot) = (self.name, Here::get()?.boot);
        self.bucket.edit(it.page, |records| {
            for record in
                records.iter_mut().filter(|record| record.name == *name && record.entry.token == it.entry.token)
            {
                (record.boot, record.entry) = (boot, it.entry.clone());
            }
        })
    }

    /// Changes another caller's entry. Its attendant and its watchers are rung
    /// first, and look once the bucket is free, so a crash loses no wake-up.
    pub fn amend(&mut self, it: &Located) -> Result<()> {
        life::ring(self.bucket.directory, self.name, it.entry.token)?;
        // Nobody watches anything in front of an exclusive entry.
        self.visit_behind(it, |waiter| {
            Ok(life::ring(self.bucket.directory, self.name, waiter.token)? && waiter.mode == Mode::Exclusive)
        })?;
        if !it.entry.is_over() {
            return self.write(it);
        }
        life::remove_fifo(self.bucket.directory, self.name, it.entry.token);
        self.remove(self.name, it)
    }

    /// The waiters behind an entry, in order, until `visit` has had enough.
    fn visit_behind(&self, it: &Located, mut visit: impl FnMut(&Entry) -> Result<bool>) -> Result<()> {
        let mut behind = false;
        for &page in self.bucket.pages().iter().skip_while(|&&page| page != it.page) {
            for Located { entry, .. } in self.on(page)? {
                if behind && entry.grant.is_none() && entry.counts() && visit(&entry)? {
                    return Ok(());
                }
                behind |= entry.token == it.entry.token;
            }
        }
        Ok(())
    }

    pub fn successor(&self, it: &Located) -> Result<Option<Token>> {
        let mut next = None;
        self.visit_behind(it, |waiter| Ok(next.replace(waiter.token).is_none()))?;
        Ok(next)
    }

    /// The record comes first, so that a FIFO is never left without one to find it by.
    pub fn join(&mut self, entry: Entry) -> Result<(PageId, File)> {
        self.sweep()?;
        let page =
            self.bucket.append(Record { name: self.name.clone(), boot: Here::get()?.boot, entry: entry.clone() })?;
        match life::create_fifo(self.bucket.directory, self.name, self.token) {
            Ok(fifo) => Ok((page, fifo)),
            Err(error) => self.remove(self.name, &Located { page, entry }).and(Err(error)),
        }
    }

    /// Clears away dead entries from a random place on, until it meets a few living ones.
    fn sweep(&mut self) -> Result<()> {
        let (high, low) = self.token.as_u64_pair();
        let mut pages = self.bucket.pages().to_vec();
        let first = (high >> 32) as usize % pages.len().max(1);
        pages.rotate_left(first);
        let mut living = 0;
        for page in pages {
            let mut records = self.bucket.records(page)?;
            if records.is_empty() {
                self.bucket.edit(page, |_| ())?;
            }
            let first = low as usize % records.len().max(1);
            records.rotate_left(first);
            for record in records {
                let name = record.name.clone();
                living += usize::from(self.probe(&name, &mut Located { page, entry: current(record, self.now) })?);
                if living == SWEEP {
                    return Ok(());
                }
            }
        }
        Ok(())
    }

    pub fn leave(&mut self) -> Result<()> {
        life::unmark(self.bucket.directory, self.name)?;
        if let Some(own) = self.own()?.filter(|own| own.entry.stays_until.is_none()) {
            self.remove(self.name, &own)?;
        }
        Ok(())
    }
}
