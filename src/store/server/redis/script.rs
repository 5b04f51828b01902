//! The script in `lua/`, and the arguments that its operations have in common.

use std::time::Duration;

use redis::{Cmd, Script, ToRedisArgs};

use super::era::Millis;
use super::settings::Settings;
use crate::model::entry::Key;
use crate::model::name::Name;
use crate::model::token::Token;
use crate::store::server::driver::Notice;

const SOURCE: &str = concat!(
    include_str!("lua/base.lua"),
    include_str!("lua/format1.lua"),
    include_str!("lua/logs.lua"),
    include_str!("lua/rows.lua"),
    include_str!("lua/load.lua"),
    include_str!("lua/save.lua"),
    "return main()\n",
);
const KEYS: [&str; 9] = ["meta", "entries", "order", "leases", "due", "logs", "index", "rows", "ends"];

/// Lua's numbers are exact well beyond this.
pub const FOREVER: i64 = 1 << 50;

/// One operation of the script, with its own arguments.
pub struct Operation {
    name: &'static str,
    arguments: Vec<Vec<u8>>,
}

impl Operation {
    pub fn new(name: &'static str) -> Self {
        Self { name, arguments: Vec::new() }
    }

    pub fn arg(&mut self, value: impl ToRedisArgs) -> &mut Self {
        value.write_redis_args(&mut self.arguments);
        self
    }

    /// As the script reads a list: its length, then its items.
    pub fn list<T: ToRedisArgs>(&mut self, items: impl ExactSizeIterator<Item = T>) -> &mut Self {
        self.arg(items.len());
        items.for_each(|item| _ = self.arg(item));
        self
    }
}

/// How a command gives the server the script.
#[derive(Clone, Copy)]
pub enum Form {
    Hash,
    Source,
}

/// Who is calling, as the script needs to know.
#[derive(Clone)]
pub struct Caller {
    stem: String,
    token: Token,
    lease: Duration,
    /// Begins the messages that this connection causes, so that it is not woken by its own writes.
    sender: [u8; 8],
    hash: String,
}

impl Caller {
    pub fn new(settings: &Settings, token: Token) -> anyhow::Result<Self> {
        let sender = u64::from_ne_bytes(crate::sys::os::random::bytes()?);
        let hash = Script::new(SOURCE).get_hash().to_owned();
        Ok(Self { stem: settings.stem.clone(), token, lease: settings.lease, sender: sender.to_be_bytes(), hash })
    }

    pub fn key(&self, name: &str) -> String {
        [&self.stem, name].concat()
    }

    /// Tells of writes to the rows of this token.
    pub fn rows_channel(&self, token: Token) -> String {
        self.channel("rows:", token)
    }

    /// The caller's rows' channel, and one by which the script can tell that it is still connected.
    pub fn own_channels(&self) -> [String; 2] {
        [self.rows_channel(self.token), self.channel("caller:", self.token)]
    }

    fn channel(&self, purpose: &str, token: Token) -> String {
        format!("{}{purpose}{:032x}", self.stem, u128::from_be_bytes(token.0))
    }

    /// What a message means, if anything.
    pub fn notice(&self, message: &[u8]) -> Option<Notice> {
        let (_, rest) = message.split_first_chunk().filter(|(sender, _)| **sender != self.sender)?;
        Some(match rest.split_first_chunk()? {
            (&token, []) => Notice::Changed(Token(token)),
            (&token, name) => Notice::HolderRemoved(Name::unchecked(String::from_utf8_lossy(name)), Token(token)),
        })
    }

    pub fn command(&self, form: Form, era: Millis, operation: &Operation) -> Cmd {
        let mut command = Cmd::new();
        match form {
            Form::Hash => command.arg("EVALSHA").arg(&self.hash),
            Form::Source => command.arg("EVAL").arg(SOURCE),
        };
        command.arg(KEYS.len()).arg(&KEYS.map(|key| self.key(key))[..]);
        command.arg(operation.name).arg(era).arg(&self.stem).arg(&self.sender[..]).arg(&self.token.0[..]);
        command.arg(millis(self.lease)).arg(&operation.arguments);
        command
    }
}

pub fn millis(duration: Duration) -> i64 {
    duration.as_micros().div_ceil(1000).min(FOREVER as u128) as i64
}

/// A row's id within its name. These sort as keys do.
pub fn key_bytes(key: Key) -> Vec<u8> {
    match key {
        Key::Holder(slot, token) => [&b"h"[..], &slot.to_be_bytes(), &token.0].concat(),
        Key::Waiter(place) => [&b"w"[..], &place.to_bytes()].concat(),
    }
}

/// A name has no NUL in it, so the rows of one name sort together.
pub fn id(name: &Name, rest: &[u8]) -> Vec<u8> {
    [name.as_str().as_bytes(), b"\0", rest].concat()
}

pub fn row_id(name: &Name, key: Key) -> Vec<u8> {
    id(name, &key_bytes(key))
}
