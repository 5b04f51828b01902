//! How rows and ledgers lie in etcd's keys.
//!
//! ```text
//! PREFIX/SHELF/ledger
//! PREFIX/SHELF/TOKEN/attended/NAME   under the caller's lease
//! PREFIX/SHELF/TOKEN/stays/NAME      under a lease that nobody renews
//! ```
//!
//! One range covers all that a decision on a name rests on, and another all of
//! one caller's entries there. A row is one or both of its two keys.

use std::collections::BTreeMap;

use super::messages::{KeyValue, Range};
use crate::name::Name;
use crate::store::entry::Token;
use crate::store::remote::rows::{Row, Shelf, Version};

pub const ATTENDED: &str = "attended";
pub const STAYS: &str = "stays";

#[derive(Clone)]
pub struct Keys {
    pub prefix: String,
}

impl Keys {
    fn folder(&self, shelf: Shelf) -> String {
        format!("{}/{:03x}", self.prefix, shelf.0)
    }

    pub fn everything(&self) -> Range {
        Range::under(&self.prefix)
    }

    pub fn shelf(&self, shelf: Shelf) -> Range {
        Range::under(&self.folder(shelf))
    }

    pub fn ledger(&self, shelf: Shelf) -> String {
        format!("{}/ledger", self.folder(shelf))
    }

    pub fn caller(&self, shelf: Shelf, token: Token) -> Range {
        Range::under(&format!("{}/{token}", self.folder(shelf)))
    }

    pub fn row(&self, name: &Name, token: Token, part: &str) -> String {
        format!("{}/{token}/{part}/{}", self.folder(Shelf::of(name)), name.as_str())
    }

    /// `None` for a ledger, and for the keys of others, such as those of a longer prefix.
    pub fn parse<'a>(&self, key: &'a [u8]) -> Option<(Token, &'a str, Name)> {
        let key = str::from_utf8(key).ok()?;
        let mut parts = key.strip_prefix(&self.prefix)?.splitn(5, '/').skip(2);
        let (token, part, name) = (parts.next()?.parse().ok()?, parts.next()?, Name::stored(parts.next()?));
        (key == self.row(&name, token, part)).then_some((token, part, name))
    }

    fn half_row(&self, pair: &KeyValue) -> Option<Row> {
        let (token, part, name) = self.parse(&pair.key)?;
        let (bytes, ticket) = pair.value.split_last_chunk()?;
        Some(Row {
            name,
            token,
            ticket: Some(Version::from_be_bytes(*ticket)).filter(|&ticket| ticket != 0).unwrap_or(pair.create_revision),
            version: pair.mod_revision,
            attended: part == ATTENDED,
            stay: (part == STAYS).then_some(pair.lease),
            lapses_in: None,
            bytes: bytes.to_vec(),
        })
    }

    /// Joins the two keys of each row, which every commit writes alike.
    pub fn rows(&self, pairs: &[KeyValue]) -> Vec<Row> {
        let mut rows = BTreeMap::<_, Row>::new();
        for half in pairs.iter().filter_map(|pair| self.half_row(pair)) {
            let (attended, stay) = (half.attended, half.stay);
            let row = rows.entry((half.token, half.name.clone())).or_insert(half);
            (row.attended, row.stay) = (row.attended || attended, row.stay.or(stay));
        }
        rows.into_values().collect()
    }
}

/// A key that is made after its row must carry the row's ticket. Zero means the key's own creation.
pub fn value(bytes: &[u8], ticket: Version) -> Vec<u8> {
    [bytes, &ticket.to_be_bytes()].concat()
}
