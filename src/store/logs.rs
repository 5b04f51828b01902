//! History and `--once-per` successes, as items of a store's logs.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use minicbor::{Decode, Encode};

use super::codec;
use super::interface::{Log, Store};
use crate::model::history::{self, Event, History};
use crate::model::name::Name;
use crate::model::period::{self, Success};
use crate::model::stamp::Stamp;

/// One item for each log that these events belong in.
pub fn items(events: &[Event]) -> Vec<(Log, Vec<u8>)> {
    let mut by_log = BTreeMap::<_, Vec<_>>::new();
    events.iter().for_each(|event| by_log.entry(history::log_of(event.name())).or_default().push(event));
    by_log.into_iter().map(|(log, events)| (Log::History(log), codec::encode(&events))).collect()
}

pub fn record(store: &mut dyn Store, events: &[Event]) -> Result<()> {
    items(events).into_iter().try_for_each(|(log, item)| store.append(log, item))
}

/// The history of each of these names in that order, or of all names if none is given.
pub fn read_history(store: &mut dyn Store, names: &[Name]) -> Result<Vec<History>> {
    let logs: BTreeSet<_> =
        if names.is_empty() { (0..history::LOGS).collect() } else { names.iter().map(history::log_of).collect() };
    let mut found = BTreeMap::new();
    for log in logs {
        let events = decode_all(&store.read_log(Log::History(log))?)?;
        found.extend(history::fold(events).into_iter().map(|history| (history.name.clone(), history)));
    }
    if names.is_empty() {
        return Ok(found.into_values().collect());
    }
    Ok(names.iter().map(|name| found.remove(name).unwrap_or_else(|| History::empty(name.clone()))).collect())
}

/// The successes of this name, among those of others.
pub fn read_successes(store: &mut dyn Store, name: &Name) -> Result<Vec<Success>> {
    decode_all(&store.read_log(Log::Periods(history::log_of(name)))?)
}

pub fn record_success(store: &mut dyn Store, name: &Name, success: Success) -> Result<()> {
    store.append(Log::Periods(history::log_of(name)), codec::encode(&vec![success]))
}

pub fn compact(store: &mut dyn Store, log: Log, wall_clock: Stamp) -> Result<()> {
    store.compact(log, &|items| match log {
        Log::History(_) => summarize(&items, history::summary),
        Log::Periods(_) => summarize(&items, |successes| period::summary(successes, wall_clock)),
    })
}

fn summarize<T>(items: &[Vec<u8>], summary: impl FnOnce(Vec<T>) -> Vec<T>) -> Result<Vec<u8>>
where
    T: Encode<()> + for<'a> Decode<'a, ()>,
{
    Ok(codec::encode(&summary(decode_all(items)?)))
}

fn decode_all<T: for<'a> Decode<'a, ()>>(items: &[Vec<u8>]) -> Result<Vec<T>> {
    let lists = items.iter().map(|item| codec::decode::<Vec<T>>(item)).collect::<Result<Vec<_>>>()?;
    Ok(lists.into_iter().flatten().collect())
}
