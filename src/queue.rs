//! Who goes next. Pure: no store, no clock, no process.
//!
//! There is one rule. Each entry has a limit, and goes when its position is
//! within the smallest limit among itself and those ahead of it.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

pub const MAX_SLOTS: u16 = 256;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Mode {
    Exclusive,
    /// Two or more.
    Slots(u16),
    Shared,
}

impl Mode {
    fn limit(self) -> usize {
        match self {
            Self::Exclusive => 1,
            Self::Slots(slots) => slots.max(1).into(),
            Self::Shared => usize::MAX,
        }
    }

    /// Whether a hold in this mode promises all that one in `wanted` would.
    pub fn covers(self, wanted: Self) -> bool {
        self.limit() <= wanted.limit()
    }
}

/// All that the rule needs to know of a set of entries.
#[derive(Clone, Copy)]
pub struct Ahead {
    count: usize,
    limit: usize,
}

impl Ahead {
    pub const NOBODY: Self = Self { count: 0, limit: usize::MAX };

    pub fn add(&mut self, mode: Mode) {
        self.count += 1;
        self.limit = self.limit.min(mode.limit());
    }

    /// The rule.
    pub fn admits(self, mode: Mode) -> bool {
        self.count < self.limit.min(mode.limit())
    }

    /// Whether nobody can go behind these, in any mode.
    pub fn is_full(self) -> bool {
        !self.admits(Mode::Shared)
    }
}

/// `None` if an entry may go. Otherwise the fewest of those ahead that keep it
/// waiting all by themselves, so that it can sleep until one of them ends.
///
/// `ahead` and the result are nearest first. `ahead` is read no further than
/// needed, and never past an exclusive entry, so a long queue costs nothing.
pub fn blockers<T>(mode: Mode, ahead: impl Iterator<Item = T>, mode_of: impl Fn(&T) -> Mode) -> Option<Vec<T>> {
    let mut seen = Ahead::NOBODY;
    let mut nearest = Vec::new();
    let (mut limit, mut strictest) = (mode.limit(), None);
    for entry in ahead {
        let its = mode_of(&entry);
        seen.add(its);
        if its.limit() < limit {
            (limit, strictest) = (its.limit(), Some(nearest.len()));
        }
        if nearest.len() < MAX_SLOTS.into() || strictest == Some(nearest.len()) {
            nearest.push(entry);
        }
        if !seen.admits(mode) {
            if let Some(far) = strictest.filter(|&index| index >= limit) {
                nearest.swap(limit - 1, far);
            }
            nearest.truncate(limit);
            return Some(nearest);
        }
    }
    None
}

/// The lowest slot number, from 1, that is not taken.
pub fn free_slot(taken: impl Iterator<Item = u32>) -> u32 {
    let taken: BTreeSet<_> = taken.collect();
    (1..).zip(&taken).find(|(slot, taken)| slot != *taken).map_or(taken.len() as u32 + 1, |(slot, _)| slot)
}

/// The callers that cannot end before `lasting` do: those, and whoever waits
/// for them, directly or through a caller that queues on several names.
pub fn stuck_behind<T: Ord + Copy>(mut lasting: BTreeSet<T>, queues: &[Vec<(T, Mode)>]) -> BTreeSet<T> {
    loop {
        let before = lasting.len();
        for queue in queues {
            let mut ahead = Ahead::NOBODY;
            for &(caller, mode) in queue {
                if lasting.contains(&caller) || !ahead.admits(mode) {
                    lasting.insert(caller);
                    ahead.add(mode);
                }
            }
        }
        if lasting.len() == before {
            return lasting;
        }
    }
}

#[cfg(test)]
mod tests;
