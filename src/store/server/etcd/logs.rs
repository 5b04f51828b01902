//! Logs, as a key for each item.
//!
//! ```text
//! PREFIX/logs/LOG/summary       what the last compaction left
//! PREFIX/logs/LOG/item-RANDOM   in the order of their revisions
//! PREFIX/logs/LOG/count         written with each item, so that its version counts them
//! ```

use anyhow::Result;

use super::client::{BATCH, Client};
use super::keys::Keys;
use super::messages::{Compare, KeyValue, Operation, Range, Under};
use crate::store::interface::Log;
use crate::store::server::driver::LogItems;

const OVERGROWN: i64 = 32;
/// As many deletions as fit into one transaction.
const MOST_DELETED: usize = BATCH * (BATCH - 2);

fn summary_key(keys: &Keys, log: Log) -> String {
    format!("{}/summary", keys.log(log))
}

fn count_key(keys: &Keys, log: Log) -> String {
    format!("{}/count", keys.log(log))
}

fn items(keys: &Keys, log: Log) -> Range {
    Range::between(format!("{}/item-", keys.log(log)), format!("{}/item.", keys.log(log)))
}

pub fn append(keys: &Keys, log: Log, item: Vec<u8>) -> Result<[Operation; 2]> {
    let random = u64::from_ne_bytes(crate::sys::os::random::bytes()?);
    Ok([
        Operation::put(format!("{}/item-{random:016x}", keys.log(log)), item, Under::NoLease),
        Operation::put(count_key(keys, log), Vec::new(), Under::NoLease).returning_previous(),
    ])
}

/// `previous` is what the commit with the append returned.
pub fn is_overgrown(keys: &Keys, log: Log, previous: &[KeyValue]) -> bool {
    let count = count_key(keys, log);
    previous.iter().any(|pair| pair.key == count.as_bytes() && pair.version + 1 >= OVERGROWN)
}

/// The cursor is the revision of the summary, and that of the read.
pub async fn read(client: &Client, keys: &Keys, log: Log) -> Result<LogItems> {
    let found = client.get(Range::under(&keys.log(log))).await?;
    let (summary_key, item_keys) = (summary_key(keys, log), items(keys, log));
    let (summary, mut items): (Vec<_>, Vec<_>) =
        found.pairs.into_iter().partition(|pair| pair.key == summary_key.as_bytes());
    items.retain(|pair| item_keys.contains(&pair.key));
    items.sort_by_key(|pair| pair.create_revision);
    let cursor = (summary.first().map_or(0, |summary| summary.mod_revision), found.header.revision);
    Ok(LogItems { items: summary.into_iter().chain(items).map(|pair| pair.value).collect(), cursor })
}

pub async fn compact(client: &Client, keys: &Keys, log: Log, read: &LogItems, summary: Vec<u8>) -> Result<()> {
    let (summary_revision, read_revision) = read.cursor;
    let mut conditions = vec![Compare::written_at(summary_key(keys, log), summary_revision)];
    let mut operations = vec![
        Operation::put(summary_key(keys, log), summary, Under::NoLease),
        Operation::delete(Range::key(count_key(keys, log))),
    ];
    if read.items.len() > MOST_DELETED {
        // They can only go all at once, so this works only if none has been added since.
        conditions.push(Compare::not_written_after(items(keys, log), read_revision));
        operations.push(Operation::delete(items(keys, log)));
    } else {
        let listed = client.get(Range { keys_only: true, ..items(keys, log) }).await?.pairs;
        let summarized = listed.into_iter().filter(|pair| pair.create_revision <= read_revision);
        operations.extend(summarized.map(|pair| Operation::delete(Range { key: pair.key, ..Range::default() })));
    }
    client.commit(conditions, operations).await.map(drop)
}
