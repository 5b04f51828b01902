//! SQL text with its parameters.

use tokio_postgres::types::{ToSql, Type};

use super::keys::Range;

/// The server's time, in microseconds.
pub const NOW: &str = "(date_part('epoch', clock_timestamp()) * 1e6::float8)::bigint";
/// On a standby this fails.
pub const TIMELINE: &str = "left(pg_walfile_name(pg_current_wal_lsn()), 8)";

/// What holds of a row of `shards` until a promotion or a restore.
pub fn is_of_this_era() -> String {
    format!("shards.timeline = {TIMELINE} AND shards.table_oid = shards.tableoid")
}

/// A value with a type of its own on the server, which spares the round trip that would ask for it.
pub trait Parameter: ToSql + Sync {
    const TYPE: Type;
}

macro_rules! parameters {
    ($($rust:ty => $sql:ident),+ $(,)?) => {$(
        impl Parameter for $rust {
            const TYPE: Type = Type::$sql;
        }
    )+};
}

parameters! {
    i64 => INT8,
    String => TEXT,
    Vec<u8> => BYTEA,
    Vec<Vec<u8>> => BYTEA_ARRAY,
}

#[derive(Default)]
pub struct Parameters(Vec<(Box<dyn ToSql + Sync>, Type)>);

impl Parameters {
    /// Returns the placeholder. Numbers are bound too, since the server would have to look up a cast for a literal.
    pub fn bind<T: Parameter + 'static>(&mut self, value: T) -> String {
        self.0.push((Box::new(value), T::TYPE));
        format!("${}", self.0.len())
    }

    /// The test for an `id` in this range.
    pub fn within(&mut self, range: Range) -> String {
        format!("id >= {} AND id < {}", self.bind(range.start), self.bind(range.end))
    }

    pub fn of(self, sql: String) -> Statement {
        Statement { sql, parameters: self }
    }
}

pub struct Statement {
    pub sql: String,
    parameters: Parameters,
}

impl Statement {
    pub fn parameters(&self) -> Vec<(&(dyn ToSql + Sync), Type)> {
        self.parameters.0.iter().map(|(value, kind)| (value.as_ref(), kind.clone())).collect()
    }
}
