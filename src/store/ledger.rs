//! The revisions of recently used names, in bounded space.

use serde::{Deserialize, Serialize};

use super::entry::Stamp;
use super::{Entry, Lock};
use crate::name::Name;

pub type Revision = u64;

/// JSON readers lose digits from here on. The clock gets here in the year 2255.
const LIMIT: Revision = 1 << 53;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Ledger {
    /// Changes whenever the store may have lost its last writes.
    era: u64,
    /// Of every name filed here, forgotten ones too.
    highest: Revision,
    /// By name hash, oldest first.
    recent: Vec<([u8; 8], Revision)>,
}

impl Ledger {
    /// Forgets what another era left, since a later revision may have been lost.
    pub fn in_era(self, era: u64) -> Self {
        let highest = if self.highest < LIMIT - 1 { self.highest } else { 0 };
        Self { era, highest, recent: if self.era == era { self.recent } else { Vec::new() } }
    }

    /// Following the wall clock keeps revisions growing even if this ledger is wiped.
    pub fn describe(&self, name: &Name, entries: Vec<Entry>, wall_clock: Stamp) -> Lock {
        let key = name.hash().to_le_bytes();
        let revision = self.recent.iter().find(|known| known.0 == key).map(|known| known.1);
        Lock { name: name.clone(), entries, revision, next_revision: wall_clock.0.max(self.highest + 1) }
    }

    pub fn record(&mut self, name: &Name, revision: Revision, capacity: usize) {
        let key = name.hash().to_le_bytes();
        self.recent.retain(|known| known.0 != key);
        self.recent.push((key, revision));
        self.recent.drain(..self.recent.len().saturating_sub(capacity));
        self.highest = self.highest.max(revision);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_forgotten_name_goes_on_above_its_old_revision_even_if_the_clock_went_back() {
        let (old, new) = (Name::stored("old"), Name::stored("new"));
        let mut ledger = Ledger::default();
        ledger.record(&old, 500, 1);
        assert_eq!(ledger.describe(&old, vec![], Stamp(7)).revision, Some(500));
        ledger.record(&new, 20, 1);
        let lock = ledger.describe(&old, vec![], Stamp(7));
        assert_eq!((lock.revision, lock.next_revision), (None, 501));
        let lock = ledger.in_era(1).describe(&new, vec![], Stamp(7));
        assert_eq!((lock.revision, lock.next_revision), (None, 501));
    }
}
