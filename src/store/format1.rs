//! Reading what 0.1.0 stored, which is postcard's encoding of these types, field by field.
//!
//! Its holds and revisions carry over. Its waiters do not: they exit 69 when they next look.

use std::time::Duration;

use anyhow::{Context, Result};
use serde::Deserialize;

use crate::model::entry::{self, Ending, State, Ttl, User};
use crate::model::queue;
use crate::model::revision;
use crate::model::stamp::Stamp;
use crate::model::token::Token;
use crate::sys::process_id::ProcessId;

pub const VERSION: u8 = 1;

pub fn decode<'a, T: Deserialize<'a>>(bytes: &'a [u8]) -> Result<T> {
    postcard::from_bytes(bytes).ok().context("it has a record of format version 1 that this mutex does not understand")
}

#[derive(Deserialize)]
pub struct Ledger {
    era: u64,
    highest: u64,
    recent: Vec<([u8; 8], u64)>,
}

impl From<Ledger> for revision::Ledger {
    fn from(Ledger { era, highest, recent }: Ledger) -> Self {
        Self { era, highest, recent: recent.into_iter().map(|(hash, it)| (u64::from_le_bytes(hash), it)).collect() }
    }
}

#[derive(Deserialize)]
pub struct Entry {
    token: uuid::Uuid,
    mode: Mode,
    kind: Kind,
    since: u64,
    grant: Option<Grant>,
    order: Option<Order>,
    stays_until: Option<u64>,
    /// The pid, when it had that pid, and its namespace.
    process: Option<(i32, Duration, u64)>,
    who: Who,
}

#[derive(Deserialize)]
enum Mode {
    Exclusive,
    Slots(u16),
    Shared,
}

#[derive(Deserialize)]
enum Kind {
    Run(Duration),
    Lock,
    Detached,
}

#[derive(Deserialize)]
struct Grant {
    revision: u64,
    slot: u32,
    term: Option<(Duration, u64)>,
    min_hold_ends: Option<u64>,
}

#[derive(Deserialize)]
enum Order {
    Release,
    Stop,
}

#[derive(Deserialize)]
struct Who {
    program: String,
    uid: u32,
    user: Option<String>,
    host: String,
    note: Option<String>,
}

impl Entry {
    pub fn token(&self) -> Token {
        Token(self.token.into_bytes())
    }

    /// `None` for a waiter.
    pub fn into_holder(self) -> Option<entry::Entry> {
        let token = self.token();
        let (old, stamp) = (self.grant?, |micros: u64| Stamp::at(Duration::from_micros(micros)));
        let grant = entry::Grant {
            at: stamp(self.since),
            revision: old.revision,
            slot: old.slot,
            ttl: old.term.map(|(length, ends)| Ttl { length, ends: stamp(ends) }),
            min_hold_ends: self.stays_until.and(old.min_hold_ends).map(stamp),
        };
        let Who { program, uid, user, host, note } = self.who;
        Some(entry::Entry {
            token,
            state: match (self.order, grant.min_hold_ends) {
                (None, _) => State::Held(grant),
                (Some(Order::Stop), _) => State::Stopping(grant, Ending::Lost),
                (Some(Order::Release), Some(_)) => State::Lingering(grant),
                (Some(Order::Release), None) => State::Released(grant),
            },
            kind: match self.kind {
                Kind::Run(grace) => entry::Kind::Run(grace),
                Kind::Lock => entry::Kind::Lock,
                Kind::Detached => entry::Kind::Detached,
            },
            mode: match self.mode {
                Mode::Exclusive => queue::Mode::Exclusive,
                Mode::Slots(slots) => queue::Mode::Slots(slots),
                Mode::Shared => queue::Mode::Shared,
            },
            priority: 0,
            ticket: 0,
            since: grant.at,
            process: self.process.map(|(pid, seen, namespace)| ProcessId { pid, seen, namespace, serial: None }),
            who: entry::Who { program, user: User { uid, name: user, host }, note },
            replace: None,
            any: None,
            within: Vec::new(),
        })
    }
}
