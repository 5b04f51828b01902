//! A bucket: the file with the entries and revisions of the names that hash to it, locked while it is in use.

use std::collections::BTreeMap;
use std::fs::{File, Metadata};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use nix::fcntl::OFlag;
use serde::Deserialize;

use super::directory::{Access, Directory, Writers, explain_io};
use super::page::{self, Page, PageId};
use super::stored::{self, Now, Stored};
use super::table::{self, Item, Table};
use crate::model::name::Name;
use crate::model::revision::{Ledger, Revision};
use crate::model::token::Token;
use crate::store::interface::Outage;
use crate::store::{codec, format1};
use crate::sys::flock::{Flock, Locked};
use crate::sys::os::boot::BootId;
use crate::sys::os::{file_system, proc};

pub const BUCKET_BITS: u32 = 5;
const LEDGER: PageId = 1;
/// As many as the ledger's page has room for.
const REMEMBERED_NAMES: usize = 200;
/// Callers keep a bucket locked for microseconds.
const STALL: Duration = Duration::from_secs(2);

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct BucketId(pub u8);

impl BucketId {
    pub fn of(name: &Name) -> Self {
        Self((name.hash() >> (64 - BUCKET_BITS)) as u8)
    }

    pub fn all() -> impl Iterator<Item = Self> {
        (0..1 << BUCKET_BITS).map(Self)
    }

    pub fn file_name(self) -> String {
        format!("mutex-{:02}.bucket", self.0)
    }
}

/// The files in which a call has entries. It keeps them open, so that it reads an `unlock` or a
/// `cancel` even if they are deleted just afterwards.
///
/// A deleted file's flock excludes no new caller, so nobody is granted in one (`Transaction::ensure_current`).
/// The call's other processes share these flocks, so only one of them may use the store at a time.
pub type KeptFiles = BTreeMap<BucketId, Arc<File>>;

pub struct Bucket {
    pub table: Table,
    ledger: Option<Ledger>,
    has_new_revisions: bool,
    /// Callers of 0.1.0 that were waiting in it. They must be woken to learn that the format has changed.
    pub format1_waiters: Vec<(Name, Token)>,
}

impl Bucket {
    /// A bucket that is new or damaged starts with the items that `restore` gives.
    pub fn open(
        directory: Option<&Directory>,
        id: BucketId,
        access: Access,
        kept: &KeptFiles,
        restore: impl FnOnce() -> Vec<Item>,
    ) -> Result<Self> {
        let file = directory.map(|directory| open_locked(directory, id, access, kept)).transpose()?.flatten();
        let index = file.as_ref().map_or(Ok(Page::Blank), |file| page::read(file, table::INDEX))?;
        let mut format1_waiters = Vec::new();
        let table = match (file, index) {
            (Some(file), Page::Current(index)) => Table::open(file, &index),
            (Some(file), Page::Format1(index)) => migrate(file, &index, &mut format1_waiters)?,
            (file, _) => Table::replacing(file, Vec::new(), restore()),
        };
        Ok(Self { table, ledger: None, has_new_revisions: false, format1_waiters })
    }

    pub fn ledger(&mut self) -> Result<&mut Ledger> {
        if self.ledger.is_none() {
            let ledger: Ledger =
                match self.table.file.as_ref().map_or(Ok(Page::Blank), |file| page::read(file, LEDGER))? {
                    Page::Current(content) => codec::decode(&content)?,
                    Page::Format1(content) => format1::decode::<format1::Ledger>(&content)?.into(),
                    Page::Blank => Ledger::default(),
                };
            // A crash of the machine can lose the last writes.
            let era = BootId::get().reliable().unwrap_or(ledger.era);
            self.ledger = Some(ledger.in_era(era));
        }
        Ok(self.ledger.get_or_insert_default())
    }

    pub fn record_revision(&mut self, name: &Name, revision: Revision) -> Result<()> {
        self.ledger()?.record(name, revision, REMEMBERED_NAMES);
        self.has_new_revisions = true;
        Ok(())
    }

    /// The first item of each name. That is its pause, if it has one.
    pub fn first_items(&mut self) -> Result<Vec<Item>> {
        let (mut items, mut from) = (Vec::new(), Some(0));
        while let Some(item) = from.map(|hash| self.table.first_from(&stored::first_key(hash))).transpose()?.flatten() {
            from = stored::name_hash(&item).checked_add(1);
            items.push(item);
        }
        Ok(items)
    }

    pub fn file(&self) -> Result<&Locked> {
        self.table.file.as_ref().context("the bucket is not open for writing")
    }

    /// Revisions go first. A crash in between may waste one, but never gives one twice.
    pub fn save(&mut self) -> Result<()> {
        if let Some(ledger) = self.ledger.as_ref().filter(|_| self.has_new_revisions) {
            page::write(self.file()?, LEDGER, &codec::encode(ledger))?;
        }
        self.table.save()
    }
}

fn open_locked(directory: &Directory, id: BucketId, access: Access, kept: &KeptFiles) -> Result<Option<Locked>> {
    let name = id.file_name();
    let (flags, writers, flock) = match access {
        Access::Read => (OFlag::O_RDONLY, None, Flock::Shared),
        Access::Write => (OFlag::O_RDWR, Some(Writers::Everyone), Flock::Exclusive),
    };
    let opened = match kept.get(&id) {
        Some(file) => Some((file.clone(), file.metadata()?)),
        None => directory.open_plain(&name, flags, writers)?.map(|(file, seen)| (file.into(), seen)),
    };
    let Some((file, mut seen)) = opened else { return Ok(None) };
    while !flock.take_within(&file, STALL).map_err(explain_io)? {
        // A crowd is no stall, as long as it moves.
        let before = std::mem::replace(&mut seen, file.metadata()?);
        if seen.modified()? == before.modified()? {
            return Err(stall(&name, &seen).into());
        }
    }
    Ok(Some(Locked(file)))
}

fn stall(file_name: &str, file: &Metadata) -> Outage {
    let culprit = match file_system::flock_holders(file).into_iter().flatten().find(|&pid| pid > 0) {
        Some(pid) => match proc::info(pid).or_else(|| proc::flock_holder_of(file)) {
            Some(process) => format!("{} (pid {})", process.name, process.pid),
            None => format!("pid {pid}"),
        },
        None => "another process (lslocks shows which)".into(),
    };
    let message = format!("{culprit} keeps {file_name} locked; continue it if it is stopped, or end it");
    Outage { patience: Duration::ZERO, message }
}

/// Reads a bucket that 0.1.0 wrote. Saving it changes its format, after which 0.1.0 refuses it.
fn migrate(file: Locked, index: &[u8], waiters: &mut Vec<(Name, Token)>) -> Result<Table> {
    #[derive(Deserialize)]
    struct Record {
        name: String,
        boot: u64,
        entry: format1::Entry,
    }
    let pages: Vec<PageId> = format1::decode(index)?;
    let mut items = Vec::new();
    for &id in &pages {
        let Page::Format1(content) = page::read(&file, id)? else { continue };
        for Record { name, boot, entry } in format1::decode::<Vec<Record>>(&content)? {
            let (name, token) = (Name::unchecked(name), entry.token());
            match entry.into_holder() {
                Some(holder) => {
                    let format1_slot = holder.grant().map(|grant| grant.slot);
                    let stored = Stored { boot: Some(boot), format1_slot, ..Stored::new(&name, holder, Now::read()) };
                    items.push(stored.to_item());
                }
                None => waiters.push((name, token)),
            }
        }
    }
    Ok(Table::replacing(Some(file), pages, items))
}
