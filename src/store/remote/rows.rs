//! Between what a server keeps, which is bytes, and the snapshots and commits of a store.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use anyhow::{Context, Result};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::name::Name;
use crate::store::entry::{Care, Entry, Stamp, Token};
use crate::store::ledger::Ledger;
use crate::store::{Commit, FORMAT, Snapshot, unknown_format};

const SHELF_BITS: u32 = 10;
const REMEMBERED_NAMES: usize = 16;

/// The names that share a ledger.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Shelf(pub u16);

impl Shelf {
    pub fn of(name: &Name) -> Self {
        Self((name.hash() >> (64 - SHELF_BITS)) as u16)
    }

    pub fn all_of(names: &[Name]) -> BTreeSet<Self> {
        names.iter().map(Self::of).collect()
    }
}

/// A count of the server's that grows with each commit. Zero is "never written".
pub type Version = i64;

/// An entry as a server has it. It is attended, or it stays, or both.
pub struct Row {
    pub name: Name,
    pub token: Token,
    /// The commit that made it, which is the same for all names of a caller.
    pub ticket: Version,
    pub version: Version,
    pub attended: bool,
    /// The server's handle on the timer of its stay.
    pub stay: Option<i64>,
    pub lapses_in: Option<Duration>,
    pub bytes: Vec<u8>,
}

pub struct Loaded {
    pub rows: Vec<Row>,
    /// Of every name asked for.
    pub ledgers: BTreeMap<Shelf, (Version, Vec<u8>)>,
    pub version: Version,
    pub era: u64,
    pub now: Stamp,
    pub settling: Option<Duration>,
}

pub struct Changes<'a> {
    pub names: Vec<Name>,
    pub writes: Vec<Write<'a>>,
    pub ledgers: BTreeMap<Shelf, Vec<u8>>,
    pub exact: bool,
}

pub struct Write<'a> {
    pub name: Name,
    pub token: Token,
    /// `None` for the caller's own new entry.
    pub before: Option<&'a Row>,
    /// Without attendant or stay, the row goes.
    pub stay: Stay,
    pub bytes: Vec<u8>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Stay {
    None,
    Unchanged,
    For(Duration),
}

impl Changes<'_> {
    pub fn joins(&self) -> bool {
        self.writes.iter().any(|write| write.before.is_none())
    }

    /// Whether they hold only if the ledgers that were loaded are unchanged.
    pub fn rest_on_ledgers(&self) -> bool {
        self.exact || !self.ledgers.is_empty()
    }
}

pub fn encode(value: &impl Serialize) -> Result<Vec<u8>> {
    Ok(postcard::to_extend(value, vec![FORMAT])?)
}

pub fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Result<T> {
    match bytes.split_first() {
        Some((&version, _)) if version != FORMAT => Err(unknown_format(version)),
        _ => postcard::from_bytes(bytes.get(1..).unwrap_or_default())
            .ok()
            .context("it has data under this prefix that mutex did not write; use another ?prefix="),
    }
}

impl Loaded {
    fn ledger(&self, shelf: Shelf) -> Result<Ledger> {
        let stored = self.ledgers.get(&shelf).filter(|(version, _)| *version != 0);
        Ok(stored.map_or(Ok(Ledger::default()), |(_, bytes)| decode(bytes))?.in_era(self.era))
    }

    pub fn snapshot(&self, names: Option<&[Name]>) -> Result<Snapshot> {
        let mut queues = BTreeMap::<&Name, Vec<&Row>>::new();
        self.rows.iter().for_each(|row| queues.entry(&row.name).or_default().push(row));
        let names = names.map_or_else(|| queues.keys().copied().collect(), Vec::from_iter);
        let locks = names.into_iter().map(|name| {
            let mut rows = queues.remove(name).unwrap_or_default();
            rows.sort_by_key(|row| row.ticket);
            let entries = rows.into_iter().map(Row::entry).collect::<Result<_>>()?;
            Ok(self.ledger(Shelf::of(name))?.describe(name, entries, self.now))
        });
        Ok(Snapshot { locks: locks.collect::<Result<_>>()?, now: self.now, settling: self.settling, damage: None })
    }

    /// Takes out a holder that has left, if it is certain that nothing stays of it.
    pub fn drop_holder(&mut self, token: Token, name: &Name) -> bool {
        let ends = |row: &Row| row.stay.is_none() && row.entry().is_ok_and(|entry| entry.grant.is_some());
        self.rows.extract_if(.., |row| row.token == token && row.name == *name && ends(row)).count() > 0
    }

    /// `None` if there is nothing to write.
    pub fn changes(&self, snapshot: &Snapshot, commit: Commit) -> Result<Option<Changes<'_>>> {
        let mut ledgers = BTreeMap::new();
        for (name, revision) in &commit.revisions {
            let shelf = Shelf::of(name);
            let mut ledger = ledgers.get(&shelf).map_or_else(|| self.ledger(shelf), |bytes: &Vec<u8>| decode(bytes))?;
            ledger.record(name, *revision, REMEMBERED_NAMES);
            ledgers.insert(shelf, encode(&ledger)?);
        }
        let writes = commit.entries.into_iter().map(|(name, entry)| {
            let before = self.rows.iter().find(|row| row.token == entry.token && row.name == name);
            let stay = match entry.stays_until {
                None => Stay::None,
                end if end == before.map(Row::entry).transpose()?.and_then(|old| old.stays_until) => Stay::Unchanged,
                Some(end) => Stay::For(end.since(self.now)),
            };
            Ok(Write { name, token: entry.token, before, stay, bytes: encode(&entry)? })
        });
        let writes: Vec<_> = writes.collect::<Result<_>>()?;
        let names = snapshot.locks.iter().map(|lock| lock.name.clone()).collect();
        Ok((!writes.is_empty() || !ledgers.is_empty()).then_some(Changes {
            names,
            writes,
            ledgers,
            exact: commit.exact,
        }))
    }
}

impl Row {
    fn entry(&self) -> Result<Entry> {
        let entry: Entry = decode(&self.bytes)?;
        let care = if self.attended { Care::Attended } else { Care::Alone };
        Ok(Entry { care, stays_until: self.stay.and(entry.stays_until), ..entry })
    }
}
