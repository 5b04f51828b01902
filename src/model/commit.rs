//! What a decision asks a store to write, all or nothing.

use super::entry::Entry;
use super::history::Event;
use super::name::Name;
use super::queue::Place;
use super::revision::Revision;

#[derive(Debug, Default)]
pub struct Commit {
    pub writes: Vec<Write>,
    pub revisions: Vec<(Name, Revision)>,
    /// What the decision rests on, besides the entries that it replaces. Each also means that the
    /// name's revision has not been written. A store that locks before it reads can ignore them.
    pub conditions: Vec<(Name, Condition)>,
    pub history: Vec<Event>,
    /// Whether the caller is done with the store, so that its lease can end.
    pub leaves: bool,
}

/// Adds, replaces or removes one entry. It wakes the entry's process and those who watch it.
#[derive(Debug)]
pub struct Write {
    pub name: Name,
    /// The entry must still be this.
    pub before: Option<Entry>,
    pub after: Option<Entry>,
}

/// Something that has not been written since the snapshot. A removal breaks none of these.
#[derive(Clone, Copy, Debug, PartialEq)]
#[expect(clippy::enum_variant_names, reason = "each reads as what it requires")]
pub enum Condition {
    NoNewHolder,
    /// Enough for a shared grant, since every other grant writes the revision.
    NoNewHolderInSlot(u32),
    NoNewWaiterAheadOf(Place),
}

impl Commit {
    pub fn add(&mut self, name: &Name, entry: Entry) {
        self.write(name, None, Some(entry));
    }

    pub fn replace(&mut self, name: &Name, before: &Entry, after: Entry) {
        self.write(name, Some(before), Some(after));
    }

    pub fn remove(&mut self, name: &Name, before: &Entry) {
        self.write(name, Some(before), None);
    }

    /// A later write to the same entry takes the place of an earlier one.
    pub fn write(&mut self, name: &Name, before: Option<&Entry>, after: Option<Entry>) {
        let is_same = |write: &&mut Write| write.name == *name && before.is_some() && write.before.as_ref() == before;
        match self.writes.iter_mut().find(is_same) {
            Some(earlier) => earlier.after = after,
            None => self.writes.push(Write { name: name.clone(), before: before.cloned(), after }),
        }
    }

    pub fn require(&mut self, name: &Name, condition: Condition) {
        self.conditions.push((name.clone(), condition));
    }

    pub fn is_empty(&self) -> bool {
        self.writes.is_empty() && self.revisions.is_empty() && self.history.is_empty()
    }
}
