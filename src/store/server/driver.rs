//! What a server must do to be a store: keep rows of bytes, time leases, and write conditionally.
//!
//! A driver never looks into a row's bytes. Every call must cost the same however long a queue is,
//! unless it asks for the whole queue.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::time::Duration;

use anyhow::Result;
use tokio::sync::mpsc::UnboundedSender;

use crate::model::commit::Condition;
use crate::model::entry::Key;
use crate::model::name::Name;
use crate::model::queue::{Place, Ticket};
use crate::model::snapshot::{Coverage, Liveness};
use crate::model::stamp::Stamp;
use crate::model::token::Token;
use crate::store::interface::{Log, Outage, Renewal};
use crate::store::url::Url;

/// A connection to a server, for the call with one token. It is dropped after any failure, and
/// any of its calls may be cut short by a time limit.
pub trait Driver: Sized + Send + 'static {
    const SCHEMES: &'static [&'static str];
    /// The URL parameters that it takes besides those of every server.
    const PARAMETERS: &'static [&'static str];
    /// What it needs to connect, and what it remembers from one connection to the next.
    type Settings: Send;

    /// Refuses a URL that could never work, as a usage error. Its secrets have not been read yet.
    fn check(url: &Url) -> Result<()>;

    fn settings(url: &Url) -> Result<Self::Settings>;

    /// `attempt` counts the connections that have failed, to choose an endpoint by.
    async fn connect(settings: &mut Self::Settings, token: Token, attempt: usize, notices: Notices) -> Result<Self>;

    /// Reads as of one moment.
    async fn load(&mut self, query: &Query) -> Result<Loaded>;

    /// Writes all or nothing.
    async fn save(&mut self, changes: &Changes) -> Result<Saved>;

    /// Extends the caller's lease, unless it has ended or one of these rows is gone.
    async fn renew(&mut self, own: &[RowId]) -> Result<Renewal>;

    /// Sends a notice from now on when one of these rows is written or removed, or changes in a
    /// way that its [`Row::recheck_in`] does not foretell. It may send others too.
    async fn watch(&mut self, rows: &[RowId]) -> Result<Watching>;

    async fn read_log(&mut self, log: Log) -> Result<LogItems>;

    /// Puts one item in place of those that were read, unless another caller has done so since.
    async fn compact_log(&mut self, log: Log, read: &LogItems, summary: Vec<u8>) -> Result<()>;
}

/// A failure that another try may get past. Any other error ends the call at once.
pub fn outage(message: impl ToString) -> anyhow::Error {
    // This rides out an election, and still says "unreachable" within a few seconds.
    Outage { patience: Duration::from_millis(3500), message: message.to_string() }.into()
}

/// An outage, for a connection that could not be made or kept.
pub fn unreachable(error: impl Display) -> anyhow::Error {
    outage(format!("{error}; check that the server runs at that address, and whether it wants TLS"))
}

pub const LOGIN_FIX: &str = "check the user and the password (in the URL, MUTEX_PASSWORD or MUTEX_PASSWORD_FILE)";

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct RowId {
    pub name: Name,
    pub key: Key,
}

/// The names that share a ledger of revisions.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Shard(pub u16);

impl Shard {
    const BITS: u32 = 10;
    #[cfg(feature = "postgres")]
    pub const COUNT: u16 = 1 << Self::BITS;

    pub fn of(name: &Name) -> Self {
        Self((name.hash() >> (64 - Self::BITS)) as u16)
    }
}

/// Says when something was written. A driver gives it whatever meaning its conditions need.
pub type Version = i64;

pub enum Query {
    /// Of each name: its holders, its first `front` waiters, and with `before`, the waiter at that
    /// place and that many just ahead of it.
    Locks { names: Vec<Name>, front: usize, before: Option<(Place, usize)> },
    /// The holders and the first `front` waiters of every name. It needs no ledgers.
    Everything { front: usize },
    /// Just these, and their ledgers.
    Rows(Vec<RowId>),
}

#[derive(Clone)]
pub struct Loaded {
    /// Every name that has rows, with those in any order. A row may come twice.
    pub locks: BTreeMap<Name, LoadedLock>,
    /// Of the names asked for. A shard that has never been written is left out.
    pub ledgers: BTreeMap<Shard, Vec<u8>>,
    pub basis: Basis,
    /// On the server's wall clock, or on the caller's if the server tells no time.
    pub now: Stamp,
    /// Above the `next_ticket` of any load that a commit has followed.
    pub next_ticket: Ticket,
    /// For this long, the server may have holders that it has forgotten.
    pub settling: Option<Duration>,
    /// A few names with rows that may be dead, if some can be had at no extra round trip.
    pub neglected: Vec<Name>,
}

/// The state of the server that a decision was made on.
#[derive(Clone, Debug)]
pub struct Basis {
    /// Changes whenever the server may have lost writes.
    pub era: u64,
    pub version: Version,
    /// For a server with no one version that orders all its commits.
    pub versions: BTreeMap<Name, Vec<Version>>,
}

#[derive(Clone)]
pub struct LoadedLock {
    pub rows: Vec<Row>,
    /// Partial if `before` stopped short of the first waiter, and `front` did not reach that far.
    pub coverage: Coverage,
}

/// A holder's row stays until a commit removes it, so that its end gets into history. A driver
/// may drop a waiter's row once its lease has ended.
#[derive(Clone)]
pub struct Row {
    /// As it was written. For a row that 0.1.0 wrote, that is the entry in format 1.
    pub bytes: Vec<u8>,
    /// Attended while the lease of its token lasts. Then it is gone, or first vanished if the
    /// lease may have been ended before its time.
    pub liveness: Liveness,
    /// Whether its [`Timer`] is running.
    pub is_retained: bool,
    /// When one of those two may change with no notice.
    pub recheck_in: Option<Duration>,
}

pub struct Changes {
    /// `None` if nothing was read, and there are only appends.
    pub basis: Option<Basis>,
    pub writes: Vec<RowWrite>,
    /// None of these has been written since the basis. For [`Condition::NoNewHolder`] that includes rows of format 1.
    pub conditions: Vec<(Name, Condition)>,
    /// Nor have the ledgers of these names, and the era is the same.
    pub ledgers_read: Vec<Name>,
    pub ledgers: BTreeMap<Shard, Vec<u8>>,
    /// A failure to append must not fail the rest, if there is any.
    pub appends: Vec<(Log, Vec<u8>)>,
    pub lease: LeaseChange,
    pub leased: Leased,
}

/// The rows that the caller's lease covers.
#[derive(Clone, Copy, PartialEq)]
pub enum Leased {
    OnlyTheWritten,
    PerhapsOthers,
}

pub struct RowWrite {
    pub name: Name,
    /// The row must still be there, with these bytes. It may be of format 1, and then `after` is
    /// written as a new row.
    pub before: Option<(Key, Vec<u8>)>,
    /// If `before` is `None`, there must be no such row yet. If the keys differ, the row moves.
    pub after: Option<(Key, Vec<u8>, Timer)>,
}

/// Keeps a row retained, on the server's clock, whatever becomes of its lease.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Timer {
    None,
    Unchanged,
    For(Duration),
    Forever,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum LeaseChange {
    /// The commit does not depend on the caller's lease.
    None,
    /// The lease begins, or is extended if an earlier try began it.
    Begin,
    /// The commit fails if the lease has ended.
    Require,
    /// The lease ends with the commit.
    End,
}

pub enum Saved {
    /// With the logs that now have about 32 items or more.
    Yes { overgrown: Vec<Log> },
    /// A condition failed.
    Conflict,
}

pub enum Watching {
    /// All were being watched before they were last loaded.
    AsBefore,
    /// Some are new, and may have changed before the watch began.
    JustBegun,
    /// No notices will come. The caller should load them again after this long.
    Polling(Duration),
}

pub struct LogItems {
    pub items: Vec<Vec<u8>>,
    /// Tells the driver which ones these are.
    pub cursor: (Version, Version),
}

pub type Notices = UnboundedSender<Notice>;

#[derive(Debug, PartialEq)]
pub enum Notice {
    /// The row of this holder of this name has been removed.
    HolderRemoved(Name, Token),
    /// Anything else has happened to a row of this token.
    Changed(Token),
    /// Notices may have been missed, and no more will come on this connection.
    Disconnected,
}
