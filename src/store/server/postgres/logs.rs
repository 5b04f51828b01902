//! The logs. An item's position is one above the last that its writer saw, so some are shared.

use anyhow::Result;
use tokio_postgres::Row;

use super::statement::{Parameters, Statement};
use crate::store::interface::Log;
use crate::store::server::driver::LogItems;

const FIRST_PERIOD_LOG: i64 = 1000;
/// A log is compacted each time that it has gained this many positions.
const OVERGROWN: i64 = 32;

fn number(log: Log) -> i64 {
    match log {
        Log::History(number) => number.into(),
        Log::Periods(number) => FIRST_PERIOD_LOG + i64::from(number),
    }
}

/// The part of a commit that appends. It returns the item's position.
pub fn append(schema: &str, log: Log, item: &[u8], parameters: &mut Parameters) -> String {
    let (log, item, one) = (parameters.bind(number(log)), parameters.bind(item.to_vec()), parameters.bind(1));
    let next =
        format!("SELECT position + {one} FROM {schema}.logs WHERE log = {log} ORDER BY position DESC LIMIT {one}");
    format!(
        "INSERT INTO {schema}.logs SELECT {log}, coalesce(({next}), {one}), {item} FROM guard WHERE passes RETURNING position"
    )
}

pub fn is_due_for_compaction(position: i64) -> bool {
    position % OVERGROWN == 0
}

pub fn read(schema: &str, log: Log) -> Statement {
    let mut parameters = Parameters::default();
    let log = parameters.bind(number(log));
    parameters.of(format!("SELECT position, item FROM {schema}.logs WHERE log = {log} ORDER BY position"))
}

/// The cursor is the last position, and the sum of all, which tells whether they are still the same items.
pub fn items(rows: &[Row]) -> Result<LogItems> {
    let items = rows.iter().map(|row| row.try_get("item")).collect::<Result<_, _>>()?;
    let positions = rows.iter().map(|row| row.try_get("position")).collect::<Result<Vec<i64>, _>>()?;
    Ok(LogItems { items, cursor: (positions.last().copied().unwrap_or(0), positions.iter().sum()) })
}

pub fn compact(schema: &str, log: Log, read: &LogItems, summary: Vec<u8>) -> Statement {
    let mut parameters = Parameters::default();
    let [log, last, sum] = [number(log), read.cursor.0, read.cursor.1].map(|number| parameters.bind(number));
    let summary = parameters.bind(summary);
    parameters.of(format!(
        "WITH items AS (SELECT position FROM {schema}.logs WHERE log = {log} AND position <= {last} ORDER BY position FOR UPDATE),
         unchanged AS (SELECT FROM items HAVING sum(position) = {sum}),
         removed AS (DELETE FROM {schema}.logs WHERE log = {log} AND position <= {last} AND EXISTS (SELECT FROM unchanged)),
         added AS (INSERT INTO {schema}.logs SELECT {log}, {last}, {summary} FROM unchanged)
         SELECT set_config('synchronous_commit', 'off', true)"
    ))
}
