//! The rows of 0.1.0, which stay where its jobs go on renewing them.
//!
//! ```text
//! PREFIX/SHARD/TOKEN/attended/NAME   under the caller's lease
//! PREFIX/SHARD/TOKEN/stays/NAME      under a lease that times its retention
//! ```
//!
//! A row is one or both of these keys. Their value is the entry and then eight bytes of a ticket.

use std::collections::BTreeMap;

use super::keys::Keys;
use super::messages::{Compare, KeyValue, Operation, Range};
use crate::model::name::Name;
use crate::model::snapshot::Liveness;
use crate::model::token::Token;
use crate::store::server::driver::{Row, Shard, Version};

const ATTENDED: &str = "attended";
const STAYS: &str = "stays";
const TICKET_BYTES: usize = 8;

fn folder(keys: &Keys, name: &Name, token: Token) -> String {
    format!("{}/{token}", keys.shard(Shard::of(name)))
}

fn key(keys: &Keys, name: &Name, token: Token, part: &str) -> String {
    format!("{}/{part}/{}", folder(keys, name, token), name.as_str())
}

fn parse<'a>(keys: &Keys, found: &'a [u8]) -> Option<(Name, Token, &'a str)> {
    let found = str::from_utf8(found).ok()?;
    let mut parts = found.strip_prefix(&keys.prefix)?.splitn(5, '/').skip(2);
    let (token, part, name) = (parts.next()?.parse().ok()?, parts.next()?, Name::unchecked(parts.next()?));
    (found == key(keys, &name, token, part)).then_some((name, token, part))
}

pub fn rows(keys: &Keys, pairs: &[KeyValue]) -> Vec<(Name, Row)> {
    let mut rows = BTreeMap::new();
    for pair in pairs {
        let Some((name, token, part)) = parse(keys, &pair.key) else { continue };
        let bytes = pair.value[..pair.value.len().saturating_sub(TICKET_BYTES)].to_vec();
        let row = Row { bytes, liveness: Liveness::Gone, is_retained: false, recheck_in: None };
        let row = rows.entry((name, token)).or_insert(row);
        match part {
            ATTENDED => row.liveness = Liveness::Attended,
            _ => row.is_retained = true,
        }
    }
    rows.into_iter().map(|((name, _), row)| (name, row)).collect()
}

/// Removes a row that is as it was at this version.
pub fn remove(keys: &Keys, name: &Name, token: Token, version: Version) -> ([Compare; 2], [Operation; 2]) {
    let all = Range::under(&folder(keys, name, token));
    let conditions = [Compare::not_empty(all.clone()), Compare::not_written_after(all, version)];
    (conditions, [ATTENDED, STAYS].map(|part| Operation::delete(Range::key(key(keys, name, token, part)))))
}
