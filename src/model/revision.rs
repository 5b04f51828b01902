//! Revisions that only grow, remembered in bounded space.

use minicbor::{Decode, Encode};

use super::name::Name;
use super::stamp::Stamp;

pub type Revision = u64;

/// JSON readers lose digits from here on. The clock gets here in the year 2255.
pub const REVISION_LIMIT: Revision = 1 << 53;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Revisions {
    /// `None` if the name is new, or was last used too long ago.
    pub last: Option<Revision>,
    /// Above every revision that the name has had.
    pub next: Revision,
}

/// The revisions of the names that a store files together.
#[derive(Clone, Debug, Default, PartialEq, Encode, Decode)]
#[cbor(map)]
pub struct Ledger {
    /// Changes whenever the store may have lost its last writes.
    #[n(0)]
    pub era: u64,
    /// Of every name filed here, forgotten ones too.
    #[n(1)]
    pub highest: Revision,
    /// By the name's hash, oldest first.
    #[n(2)]
    pub recent: Vec<(u64, Revision)>,
}

impl Ledger {
    /// Forgets what another era left, since a later revision may have been lost.
    #[must_use]
    pub fn in_era(self, era: u64) -> Self {
        Self { era, highest: self.highest, recent: if self.era == era { self.recent } else { Vec::new() } }
    }

    /// Following the wall clock keeps revisions growing even if this ledger is wiped.
    pub fn of(&self, name: &Name, wall_clock: Stamp) -> Revisions {
        let hash = name.hash();
        let last = self.recent.iter().find(|known| known.0 == hash).map(|known| known.1);
        Revisions { last, next: (wall_clock.0.max(0) as Revision).max(self.plausible_highest() + 1) }
    }

    pub fn record(&mut self, name: &Name, revision: Revision, capacity: usize) {
        let hash = name.hash();
        self.recent.retain(|known| known.0 != hash);
        self.recent.push((hash, revision));
        self.recent.drain(..self.recent.len().saturating_sub(capacity));
        self.highest = self.plausible_highest().max(revision);
    }

    /// A planted number must not use up all revisions.
    fn plausible_highest(&self) -> Revision {
        if self.highest < REVISION_LIMIT - 1 { self.highest } else { 0 }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_forgotten_name_goes_on_above_its_old_revision_even_if_the_clock_went_back() {
        let (old, new) = (Name::unchecked("old"), Name::unchecked("new"));
        let mut ledger = Ledger::default();
        ledger.record(&old, 500, 1);
        assert_eq!(ledger.of(&old, Stamp(7)).last, Some(500));
        ledger.record(&new, 20, 1);
        assert_eq!(ledger.of(&old, Stamp(7)), Revisions { last: None, next: 501 });
        assert_eq!(ledger.in_era(1).of(&new, Stamp(7)), Revisions { last: None, next: 501 });
    }
}
