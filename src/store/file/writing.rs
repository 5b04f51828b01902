//! Applying one write to an open bucket, and finding who must hear of it.

use std::collections::BTreeMap;
use std::ops::ControlFlow::{Break, Continue};

use anyhow::Result;

use super::bucket::Bucket;
use super::directory::Directory;
use super::fifo::{self, Writer};
use super::liveness;
use super::reading::Found;
use super::stored::{self, Now, Stored};
use super::table::Direction;
use crate::model::acquire::NEAR;
use crate::model::commit::Write;
use crate::model::entry::{Key, State};
use crate::model::queue::Ahead;
use crate::model::snapshot::Liveness;
use crate::model::token::Token;

/// The FIFOs to write to once the buckets are unlocked, so that those who wake find them free.
#[derive(Default)]
pub struct Wakeups(BTreeMap<String, Option<Writer>>);

impl Wakeups {
    /// Only so many are kept open. The rest are opened again.
    const OPEN: usize = 8;

    /// Returns whether the FIFO has a reader.
    pub fn add(&mut self, directory: &Directory, name: String) -> Result<bool> {
        let Some(fifo) = Writer::open(directory, &name)? else { return Ok(false) };
        let kept = (self.0.len() < Self::OPEN).then_some(fifo);
        self.0.insert(name, kept);
        Ok(true)
    }

    pub fn send(self, directory: &Directory) {
        for (name, fifo) in self.0 {
            fifo.or_else(|| Writer::open(directory, &name).ok()?).into_iter().for_each(Writer::wake);
        }
    }
}

/// `before` is what was read of the entry that the write replaces.
pub fn apply(bucket: &mut Bucket, write: &Write, before: Option<&Found>, now: Now) -> Result<()> {
    if let Some(before) = &write.before {
        bucket.table.set(stored::item_key(&write.name, before.key()), None)?;
    }
    if let Some(after) = &write.after {
        let format1_slot = before.and_then(|before| before.stored.format1_slot);
        let item = Stored { format1_slot, ..Stored::new(&write.name, after.clone(), now) }.to_item();
        bucket.table.set(item.key, Some(item.value))?;
    }
    Ok(())
}

/// Wakes the process of an entry that another has changed, or clears its FIFO away if it is dead.
pub fn tell_owner(directory: &Directory, before: &Found, wakeups: &mut Wakeups) -> Result<()> {
    let name = liveness::fifo_name(&before.stored);
    if !wakeups.add(directory, name.clone())? && before.liveness == Liveness::Gone {
        let _ = directory.remove(&name);
    }
    Ok(())
}

/// Wakes the waiters that may be watching the place of this write: those behind it, as far as any could go together.
pub fn tell_watchers(
    directory: &Directory,
    bucket: &mut Bucket,
    write: &Write,
    writer: Token,
    now: Now,
    wakeups: &mut Wakeups,
) -> Result<()> {
    let key = match (&write.before, &write.after) {
        // A waiter that takes its turn is as much in everybody's way as before.
        (Some(before), Some(after)) if before.state == State::Waiting && after.is_working() => {
            return Ok(());
        }
        (Some(entry), _) | (None, Some(entry)) => entry.key(),
        (None, None) => return Ok(()),
    };
    // Every holder is ahead of every waiter.
    let from =
        stored::item_key(&write.name, if let Key::Holder(..) = key { Key::Holder(u32::MAX, writer) } else { key });
    // Those near the front watch a holder's FIFO too, in case the first is asleep. That closes only when the holder leaves by itself.
    let mut also = if matches!(key, Key::Holder(_, holder) if holder != writer) { NEAR } else { 0 };
    let (hash, mut woken) = (write.name.hash(), Ahead::NOBODY);
    bucket.table.scan(&from, Direction::Forward, |item| {
        if stored::name_hash(item) != hash {
            return Ok(Break(()));
        }
        if let Ok((Stored { entry, .. }, _)) = Stored::read(item, now)
            && ![writer, key.token()].contains(&entry.token)
            && wakeups.add(directory, fifo::file_name(entry.token))?
        {
            match entry.state {
                State::Waiting | State::Called(_) if also > 0 => also -= 1,
                State::Waiting | State::Called(_) => woken = woken.and(entry.limit()),
                // It is about to leave, which wakes those behind it.
                State::Withdrawn(_) => return Ok(Break(())),
                _ => {}
            }
        }
        Ok(if woken.is_full() { Break(()) } else { Continue(()) })
    })
}
