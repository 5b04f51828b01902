//! A bucket: the file that holds the entries and revisions of the names that hash to it.
//!
//! Page 0 lists the record pages in order of arrival, and page 1 is the ledger.
//! Every change rewrites one or two pages, however long the queues are.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::fs::File;
use std::os::unix::fs::MetadataExt;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use nix::errno::Errno;
use nix::fcntl::OFlag;

use super::directory::{Directory, explain, has_one_name};
use super::life;
use super::page::{self, CONTENT_BYTES, PAGE_BYTES, Record, failure};
use crate::name::Name;
use crate::store::ledger::{Ledger, Revision};
use crate::sys::lock::Flock;
use crate::sys::process::Here;

pub const BUCKET_BITS: u32 = 5;
const INDEX: PageId = 0;
const LEDGER: PageId = 1;
const FIRST_RECORDS: PageId = 2;
/// As many as the index has room for.
const MAX_PAGES: usize = 2000;
/// As many as the ledger's page has room for.
const REMEMBERED_NAMES: usize = 200;
/// Callers keep a bucket locked for microseconds.
const STALL: Duration = Duration::from_secs(4);

pub type PageId = u16;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct BucketId(pub u8);

impl BucketId {
    pub fn of(name: &Name) -> Self {
        Self((name.hash() >> (64 - BUCKET_BITS)) as u8)
    }

    pub fn all() -> impl Iterator<Item = Self> {
        (0..1 << BUCKET_BITS).map(Self)
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum Access {
    Read,
    Write,
}

/// Locked until dropped.
pub struct Bucket<'a> {
    pub directory: &'a Directory,
    pub access: Access,
    /// `None` if it is only read and does not exist.
    file: Option<File>,
    pages: Vec<PageId>,
    pages_by_name: BTreeMap<Name, Vec<PageId>>,
    ledger: Option<Ledger>,
}

impl<'a> Bucket<'a> {
    pub fn open(directory: &'a Directory, id: BucketId, access: Access) -> Result<Self> {
        let name = format!("mutex-{:02}.bucket", id.0);
        let mut bucket = Self {
            directory,
            access,
            file: open_locked(directory, &name, access).context(name)?,
            pages: Vec::new(),
            pages_by_name: BTreeMap::new(),
            ledger: None,
        };
        bucket.pages = bucket.read(INDEX)?;
        bucket.pages.retain(|&page| page >= FIRST_RECORDS);
        Ok(bucket)
    }

    /// Another caller may be working on a new file of the same name.
    pub fn check_linked(&self) -> Result<()> {
        match self.file()?.metadata()?.nlink() {
            0 => Err(life::damage("its files were deleted just now; try again").into()),
            _ => Ok(()),
        }
    }

    fn file(&self) -> Result<&File> {
        self.file.as_ref().context("the bucket is not open for writing")
    }

    fn read<T: serde::de::DeserializeOwned + Default>(&self, page: PageId) -> Result<T> {
        self.file.as_ref().map_or(Ok(T::default()), |file| page::read(file, page))
    }

    pub fn ledger(&mut self) -> Result<&mut Ledger> {
        let ledger = match self.ledger.take() {
            Some(ledger) => ledger,
            // A crash of the machine can lose the last writes.
            None => self.read::<Ledger>(LEDGER)?.in_era(Here::get()?.boot),
        };
        Ok(self.ledger.insert(ledger))
    }

    pub fn record_revision(&mut self, name: &Name, revision: Revision) -> Result<()> {
        self.ledger()?.record(name, revision, REMEMBERED_NAMES);
        self.ledger.iter().try_for_each(|ledger| page::write(self.file()?, LEDGER, ledger))
    }

    /// Oldest first.
    pub fn pages(&self) -> &[PageId] {
        &self.pages
    }

    pub fn records(&self, page: PageId) -> Result<Vec<Record>> {
        self.read(page)
    }

    /// Every name that has a record. From here on, `pages_of` knows where.
    pub fn names(&mut self) -> Result<Vec<Name>> {
        for &page in &self.pages {
            for record in self.records(page)? {
                let pages = self.pages_by_name.entry(record.name).or_default();
                pages.extend(Some(page).filter(|page| pages.last() != Some(page)));
            }
        }
        Ok(self.pages_by_name.keys().cloned().collect())
    }

    /// Those that may have records of this name, oldest first.
    pub fn pages_of(&self, name: &Name) -> Vec<PageId> {
        self.pages_by_name.get(name).unwrap_or(&self.pages).clone()
    }

    pub fn edit(&mut self, page: PageId, change: impl FnOnce(&mut Vec<Record>)) -> Result<()> {
        let mut records = self.records(page)?;
        change(&mut records);
        if !records.is_empty() {
            return page::write(self.file()?, page, &records);
        }
        self.pages.retain(|&listed| listed != page);
        page::write(self.file()?, INDEX, &self.pages)?;
        // One page of records stays, so that a quiet bucket is never resized.
        let needed = (u64::from(*self.pages.iter().max().unwrap_or(&FIRST_RECORDS)) + 1) * PAGE_BYTES as u64;
        if u64::from(page) * PAGE_BYTES as u64 >= needed {
            self.file()?.set_len(needed).map_err(failure)?;
        }
        Ok(())
    }

    pub fn append(&mut self, record: Record) -> Result<PageId> {
        if let Some(&last) = self.pages.last() {
            let mut records = self.records(last)?;
            if records.iter().chain([&record]).map(Record::room).sum::<usize>() <= CONTENT_BYTES {
                records.push(record);
                return page::write(self.file()?, last, &records).map(|()| last);
            }
        }
        ensure!(self.pages.len() < MAX_PAGES, "too many callers are queued in it; let some of them finish");
        let used: BTreeSet<_> = self.pages.iter().collect();
        let page = (FIRST_RECORDS..PageId::MAX).find(|page| !used.contains(page)).context("no page is free")?;
        page::write(self.file()?, page, &vec![record])?;
        self.pages.push(page);
        page::write(self.file()?, INDEX, &self.pages).map(|()| page)
    }
}

fn open_locked(directory: &Directory, name: &str, access: Access) -> Result<Option<File>> {
    const PLANTED: &str = "this is not a plain file of the store's own; remove it";
    let (flags, flock) = match access {
        Access::Read => (OFlag::O_RDONLY, Flock::Shared),
        Access::Write => (OFlag::O_RDWR, Flock::Exclusive),
    };
    // O_CREAT alone fails on another user's file in a sticky directory.
    let opened = match directory.open_file(name, flags) {
        Err(Errno::ENOENT) if access == Access::Read => return Ok(None),
        Err(Errno::ENOENT) => match directory.create_file(name) {
            Err(Errno::EEXIST) => directory.open_file(name, flags),
            Err(Errno::ENOENT) => anyhow::bail!("the store's directory was deleted; run this call again"),
            created => created,
        },
        opened => opened,
    };
    let file = opened.map_err(|error| match error {
        Errno::ELOOP | Errno::EISDIR | Errno::ENXIO => anyhow::anyhow!(PLANTED),
        Errno::ENOENT => life::damage("it was deleted just now; try again").into(),
        _ => explain(error),
    })?;
    let mut seen = file.metadata()?;
    ensure!(seen.is_file() && has_one_name(&seen), PLANTED);
    while !(flock.try_take(&file).map_err(failure)? || flock.take_within(&file, STALL).map_err(failure)?) {
        // A crowd is no stall, as long as it moves.
        let before = std::mem::replace(&mut seen, file.metadata()?);
        if seen.modified()? == before.modified()? {
            return Err(Stall.into());
        }
    }
    Ok(Some(file))
}

#[derive(Debug)]
pub struct Stall;

impl fmt::Display for Stall {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(
            "another process keeps this file locked; continue it if it is stopped, or end it (lslocks shows which)",
        )
    }
}

impl std::error::Error for Stall {}
