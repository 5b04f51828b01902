//! Asking the kernel whether anything is alive behind an entry.

use anyhow::Result;

use super::directory::Directory;
use super::fifo::{self, Writer};
use super::hold_marks;
use super::stored::Stored;
use crate::model::entry::Kind;
use crate::model::snapshot::Liveness;
use crate::sys::os::process::Handle;

pub fn fifo_name(stored: &Stored) -> String {
    match stored.format1_slot {
        Some(_) => fifo::format1_file_name(stored.entry.token, &stored.name),
        None => fifo::file_name(stored.entry.token),
    }
}

/// `None` for an entry that is no holder.
pub fn mark_of(stored: &Stored) -> Option<u64> {
    stored.entry.grant().map(|_| hold_marks::byte_of(&stored.name, stored.entry.token, stored.format1_slot))
}

/// The FIFO has the first word. For work that may be running, the mark and the pid can each vouch too.
pub fn probe(directory: &Directory, stored: &Stored) -> Result<Liveness> {
    let entry = &stored.entry;
    if entry.is_pause() || (entry.kind == Kind::Detached && entry.grant().is_some()) {
        return Ok(Liveness::Gone);
    }
    let fifo = Writer::open(directory, &fifo_name(stored))?;
    if fifo.as_ref().is_some_and(|fifo| stored.format1_slot.is_some() || fifo.is_attended()) {
        return Ok(Liveness::Attended);
    }
    let is_marked = || mark_of(stored).map_or(Ok(false), |byte| hold_marks::is_marked(directory, byte..byte + 1));
    let lives =
        entry.is_working() && (fifo.is_some() || entry.process.and_then(Handle::open).is_some() || is_marked()?);
    Ok(if lives { Liveness::Orphaned } else { Liveness::Gone })
}
