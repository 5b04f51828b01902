//! How the kernel vouches for an entry, across users and namespaces.
//!
//! The process that attends an entry keeps its FIFO open. To a writer, no
//! reader means no attendant, and a byte written means "read your entry again".
//! A holder also marks one byte of the directory, which no deletion can undo.

use std::fs::File;
use std::io::{Read, Write};
use std::ops::Range;
use std::os::fd::OwnedFd;
use std::os::unix::fs::FileTypeExt;
use std::time::Duration;

use anyhow::Result;
use nix::errno::Errno;
use nix::fcntl::OFlag;
use nix::unistd::{UnlinkatFlags, unlinkat};

use super::bucket::{BUCKET_BITS, BucketId};
use super::directory::{Directory, explain, has_one_name};
use crate::name::Name;
use crate::store::Outage;
use crate::store::entry::{Care, Entry, Kind, Stamp, Token};
use crate::sys::lock;

/// A mark's offset is the top of its name's hash, and then its slot.
const OFFSET_BITS: u32 = 62;
const SLOT_BITS: u32 = 16;

fn fifo_name(name: &Name, token: Token) -> String {
    format!("mutex-{token}-{:016x}.fifo", name.hash())
}

pub fn create_fifo(directory: &Directory, name: &Name, token: Token) -> Result<File> {
    directory.create_fifo(&fifo_name(name, token)).map_err(explain)
}

pub fn remove_fifo(directory: &Directory, name: &Name, token: Token) {
    let _ = unlinkat(directory, fifo_name(name, token).as_str(), UnlinkatFlags::NoRemoveDir);
}

/// The writing end of an entry's FIFO, if it has an attendant.
fn bell(directory: &Directory, name: &Name, token: Token) -> Result<Option<File>> {
    match directory.open_file(&fifo_name(name, token), OFlag::O_WRONLY) {
        Ok(file) => {
            let found = file.metadata()?;
            Ok((found.file_type().is_fifo() && has_one_name(&found)).then_some(file))
        }
        // Past ENXIO these mean damage, and a holder still has its mark.
        Err(Errno::ENXIO | Errno::ENOENT | Errno::ELOOP | Errno::EISDIR | Errno::EACCES) => Ok(None),
        Err(error) => Err(explain(error)),
    }
}

/// Returns whether anyone was there to hear it.
pub fn ring(directory: &Directory, name: &Name, token: Token) -> Result<bool> {
    // A full FIFO has been rung already.
    Ok(bell(directory, name, token)?.map(|mut fifo| fifo.write(&[0])).is_some())
}

pub fn silence(mut fifo: &File) {
    let _ = fifo.read(&mut [0; 512]);
}

/// A second proof of life, for when every `mutex` process of a hold was killed.
fn survivor(entry: &Entry, now: Stamp) -> Result<Option<OwnedFd>> {
    let expired = lapse(entry).is_some_and(|end| end <= now);
    match entry.process.filter(|_| entry.grant.is_some() && !expired) {
        Some(process) => Ok(process.open()?),
        None => Ok(None),
    }
}

/// An owner needs no stopping, so its `--ttl` works with no attendant too.
fn lapse(entry: &Entry) -> Option<Stamp> {
    entry.term().filter(|_| entry.kind == Kind::Lock).map(|term| term.ends)
}

pub fn care_of(directory: &Directory, name: &Name, entry: &Entry, now: Stamp) -> Result<Care> {
    if bell(directory, name, entry.token)?.is_some() {
        return Ok(Care::Attended);
    }
    Ok(if survivor(entry, now)?.is_some() { Care::Orphaned } else { Care::Alone })
}

/// What shows that an entry has changed by itself.
pub struct End {
    pub fd: Option<OwnedFd>,
    pub at: Option<Stamp>,
}

/// `None` if it has already.
pub fn end_of(directory: &Directory, name: &Name, entry: &Entry) -> Result<Option<End>> {
    Ok(match entry.care {
        _ if entry.is_done() && entry.stays_until.is_some() || entry.care == Care::Alone => {
            Some(End { fd: None, at: entry.stays_until })
        }
        Care::Attended => bell(directory, name, entry.token)?.map(|fifo| End { fd: Some(fifo.into()), at: None }),
        _ => survivor(entry, super::now())?.map(|pidfd| End { fd: Some(pidfd), at: lapse(entry) }),
    })
}

fn marks_of(name: &Name) -> Range<i64> {
    let start = (name.hash() >> (64 - OFFSET_BITS + SLOT_BITS) << SLOT_BITS) as i64;
    start..start + (1 << SLOT_BITS)
}

pub fn mark(directory: &Directory, name: &Name, slot: u32) -> Result<()> {
    let byte = marks_of(name).start + i64::from(slot);
    lock::mark(directory, byte..byte + 1).map_err(explain)
}

pub fn unmark(directory: &Directory, name: &Name) -> Result<()> {
    lock::unmark(directory, marks_of(name)).map_err(explain)
}

/// The damage, if the name has a holder that is not among `known`.
pub fn unrecorded<'a>(
    directory: &Directory,
    name: &Name,
    known: impl Iterator<Item = &'a Entry>,
) -> Result<Option<Outage>> {
    let marks = marks_of(name);
    let mut bytes: Vec<_> = known.filter_map(Entry::slot).map(|slot| marks.start + i64::from(slot as u16)).collect();
    bytes.sort_unstable();
    let mut from = marks.start;
    for known in bytes.into_iter().chain([marks.end]) {
        if lock::is_marked(directory, from..known).map_err(explain)? {
            return Ok(Some(held_unseen(name)));
        }
        from = known + 1;
    }
    Ok(None)
}

/// The same for a bucket with no records, whose names are unknown.
pub fn unrecorded_in_empty(directory: &Directory, id: BucketId) -> Result<Option<Outage>> {
    let start = |id: i64| id << (OFFSET_BITS - BUCKET_BITS);
    let is_held = lock::is_marked(directory, start(id.0.into())..start(i64::from(id.0) + 1)).map_err(explain)?;
    Ok(is_held.then(|| held_unseen("a lock")))
}

fn held_unseen(what: impl std::fmt::Display) -> Outage {
    damage(format!(
        "{what} is held, but the holder's files were deleted or damaged; it will be free when that job or script ends"
    ))
}

/// A dying holder looks like damage for a moment, so it is worth a second look.
pub fn damage(message: impl Into<String>) -> Outage {
    Outage { patience: Duration::from_millis(250), message: message.into() }
}
