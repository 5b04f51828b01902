//! How rows, ledgers and logs lie in etcd's keys.
//!
//! ```text
//! PREFIX/holders/HASH/NAME/SLOT/TOKEN/PART   see `Part`
//! PREFIX/queue/HASH/NAME/PLACE               a waiter's row, under its lease
//! PREFIX/reversed/HASH/NAME/INVERTED-PLACE   the same row again
//! PREFIX/written/SHARD                       written with each holder's row of the shard
//! PREFIX/logs/LOG/...                        see `logs`
//! PREFIX/SHARD/ledger                        where 0.1.0 has it, beside its rows
//! ```
//!
//! etcd fetches a whole range before it sorts it, so only ascending reads are cheap. That is why
//! each queue is kept in both directions: one for its front, and one for those just ahead of a waiter.
//! It also walks the deleted keys of a range, until it compacts, so a grant checks `written` instead of the holders.

use std::fmt::Write;

use percent_encoding::{AsciiSet, CONTROLS, percent_decode_str, utf8_percent_encode};

use super::messages::Range;
use crate::model::name::Name;
use crate::model::queue::Place;
use crate::model::token::Token;
use crate::store::interface::Log;
use crate::store::server::driver::Shard;

const HOLDERS: &str = "holders";
const QUEUE: &str = "queue";
const REVERSED: &str = "reversed";
const ESCAPED: &AsciiSet = &CONTROLS.add(b'/').add(b'%');

#[derive(Clone)]
pub struct Keys {
    pub prefix: String,
}

/// The keys of one holder. Only the row has a value.
#[derive(Clone, Copy, PartialEq)]
pub enum Part {
    /// Under no lease, so that a hold never just disappears.
    Row,
    /// Under the holder's lease.
    Alive,
    /// Says that the holder's lease is known to be over, or that it never had one.
    Ended,
    /// Under a lease that times how long the work of a vanished holder may take to stop.
    Stopping,
    /// Under a lease that times the row's retention, or under none if that is for ever.
    Retained,
}

impl Part {
    const ALL: [Self; 5] = [Self::Row, Self::Alive, Self::Ended, Self::Stopping, Self::Retained];

    fn name(self) -> &'static str {
        match self {
            Self::Row => "row",
            Self::Alive => "alive",
            Self::Ended => "ended",
            Self::Stopping => "stopping",
            Self::Retained => "retained",
        }
    }
}

/// What the keys of one holder begin with.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct HolderKeys(String);

impl HolderKeys {
    pub fn key(&self, part: Part) -> String {
        format!("{}/{}", self.0, part.name())
    }

    pub fn all(&self) -> Range {
        Range::under(&self.0)
    }
}

impl Keys {
    fn folder(&self, kind: &str, name: &Name) -> String {
        format!("{}/{kind}/{:016x}/{}", self.prefix, name.hash(), utf8_percent_encode(name.as_str(), ESCAPED))
    }

    /// The name, and what follows it. `None` for the keys of others, such as those of a longer prefix.
    fn parse<'a>(&self, kind: &str, key: &'a [u8]) -> Option<(Name, &'a str)> {
        let key = str::from_utf8(key).ok()?;
        let escaped = key.strip_prefix(&self.prefix)?.split('/').nth(3)?;
        let name = Name::unchecked(percent_decode_str(escaped).decode_utf8().ok()?);
        let rest = key.strip_prefix(&self.folder(kind, &name))?.strip_prefix('/')?;
        Some((name, rest))
    }

    pub fn holder(&self, name: &Name, slot: u32, token: Token) -> HolderKeys {
        HolderKeys(format!("{}/{slot}/{token}", self.folder(HOLDERS, name)))
    }

    pub fn parse_holder(&self, key: &[u8]) -> Option<(Name, HolderKeys, Part)> {
        let (name, rest) = self.parse(HOLDERS, key)?;
        let (holder, part) = rest.rsplit_once('/')?;
        let part = Part::ALL.into_iter().find(|known| known.name() == part)?;
        let keys = HolderKeys(format!("{}/{holder}", self.folder(HOLDERS, &name)));
        Some((name, keys, part))
    }

    pub fn holders(&self, name: &Name) -> Range {
        Range::under(&self.folder(HOLDERS, name))
    }

    pub fn holders_in_slot(&self, name: &Name, slot: u32) -> Range {
        Range::under(&format!("{}/{slot}", self.folder(HOLDERS, name)))
    }

    pub fn all_holders(&self) -> Range {
        Range::under(&format!("{}/{HOLDERS}", self.prefix))
    }

    /// Of the names whose hashes are from `start` up to `end`.
    pub fn holders_by_hash(&self, start: u64, end: u64) -> Range {
        let at = |hash: u64| format!("{}/{HOLDERS}/{hash:016x}", self.prefix);
        Range::between(at(start), at(end))
    }

    pub fn waiter(&self, name: &Name, place: Place) -> String {
        format!("{}/{}", self.folder(QUEUE, name), hex(place.to_bytes()))
    }

    pub fn reversed_waiter(&self, name: &Name, place: Place) -> String {
        format!("{}/{}", self.folder(REVERSED, name), hex(place.to_bytes().map(|byte| !byte)))
    }

    /// The name, for a key of either direction.
    pub fn parse_waiter(&self, key: &[u8]) -> Option<Name> {
        self.parse(QUEUE, key).or_else(|| self.parse(REVERSED, key)).map(|(name, _)| name)
    }

    pub fn queue(&self, name: &Name) -> Range {
        Range::under(&self.folder(QUEUE, name))
    }

    pub fn all_queues(&self) -> Range {
        Range::under(&format!("{}/{QUEUE}", self.prefix))
    }

    pub fn waiters_ahead(&self, name: &Name, place: Place) -> Range {
        Range { end: self.waiter(name, place).into(), ..self.queue(name) }
    }

    /// The waiter at this place and then those ahead of it, nearest first.
    pub fn waiters_from(&self, name: &Name, place: Place) -> Range {
        Range { key: self.reversed_waiter(name, place).into(), ..Range::under(&self.folder(REVERSED, name)) }
    }

    pub fn shard(&self, shard: Shard) -> String {
        format!("{}/{:03x}", self.prefix, shard.0)
    }

    /// Their folders sort before all the others.
    pub fn all_shards(&self) -> Range {
        Range::between(format!("{}/0", self.prefix), format!("{}/4", self.prefix))
    }

    pub fn ledger(&self, shard: Shard) -> String {
        format!("{}/ledger", self.shard(shard))
    }

    pub fn holders_written(&self, shard: Shard) -> String {
        format!("{}/written/{:03x}", self.prefix, shard.0)
    }

    pub fn log(&self, log: Log) -> String {
        format!("{}/logs/{log}", self.prefix)
    }
}

fn hex(bytes: [u8; Place::BYTES]) -> String {
    bytes.iter().fold(String::new(), |mut text, byte| {
        let _ = write!(text, "{byte:02x}");
        text
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_name_or_prefix_reaches_into_the_keys_of_another() {
        let keys = Keys { prefix: "a/b".into() };
        let (short, long) = (Name::unchecked("x"), Name::unchecked("x/1/%2F é"));
        let key = keys.holder(&long, 10, Token::NONE).key(Part::Row).into_bytes();
        assert!(keys.parse_holder(&key).is_some_and(|(name, _, part)| name == long && part == Part::Row));
        assert!(keys.holders_in_slot(&long, 10).contains(&key));
        assert!(!keys.holders_in_slot(&long, 1).contains(&key) && !keys.holders(&short).contains(&key));

        let nested = Keys { prefix: "a/b/holders".into() };
        assert!(keys.parse_holder(nested.holder(&short, 1, Token::NONE).key(Part::Row).as_bytes()).is_none());
    }
}
