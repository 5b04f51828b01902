//! `mutex status --prometheus`, in the text format that node_exporter's textfile collector reads.

use std::collections::BTreeMap;

use super::holder::Holder;
use super::status::Status;
use super::{history, printable, time};
use crate::model::history::History;
use crate::model::name::Name;
use crate::model::snapshot::{Lock, Record};
use crate::model::stamp::Stamp;

/// What is known of one name.
#[derive(Default)]
struct Measures {
    holders: usize,
    waiters: usize,
    is_paused: bool,
    oldest_hold: f64,
    oldest_wait: f64,
    last_success: Option<f64>,
    last_outcome: Option<&'static str>,
}

/// Has every name of either.
pub fn metrics(status: &Status, histories: &[History]) -> String {
    let mut names: BTreeMap<_, _> =
        status.snapshot.locks.iter().map(|lock| (&lock.name, measure(lock, status))).collect();
    for history in histories {
        let measures = names.entry(&history.name).or_default();
        measures.last_success = history.last_success.map(|at| time::seconds(at.since(Stamp(0))));
        measures.last_outcome = history::last_hold(history).map(|hold| history::outcome_word(&hold.outcome));
    }
    let plain = |value: f64| Some((String::new(), value));
    [
        gauge("holders", "Calls that hold the lock.", &names, |it| plain(it.holders as f64)),
        gauge("waiters", "Calls that wait for the lock.", &names, |it| plain(it.waiters as f64)),
        gauge("paused", "1 if the lock is paused, else 0.", &names, |it| plain(it.is_paused.into())),
        gauge("oldest_hold_age_seconds", "Age of the oldest hold, or 0.", &names, |it| plain(it.oldest_hold)),
        gauge("oldest_wait_age_seconds", "Age of the oldest wait, or 0.", &names, |it| plain(it.oldest_wait)),
        gauge("last_success_timestamp_seconds", "When a run last succeeded.", &names, |it| plain(it.last_success?)),
        gauge("last_outcome", "1 for the outcome of the last hold.", &names, |it| {
            Some((format!(",outcome=\"{}\"", it.last_outcome?), 1.0))
        }),
    ]
    .concat()
}

fn measure(lock: &Lock, status: &Status) -> Measures {
    let (pauses, holders): (Vec<_>, Vec<_>) =
        lock.occupants(status.snapshot.now).into_iter().partition(|it| it.is_pause());
    let waiters: Vec<_> = lock.waiters().collect();
    let oldest = |records: &mut dyn Iterator<Item = &Record>| {
        records.map(|record| Holder::new(record, status.snapshot).age()).max().map_or(0.0, time::seconds)
    };
    Measures {
        holders: holders.len() + usize::from(status.foreign.contains(&lock.name)),
        waiters: waiters.len(),
        is_paused: !pauses.is_empty(),
        oldest_hold: oldest(&mut lock.holders(status.snapshot.now).filter(|holder| !holder.is_pause())),
        oldest_wait: oldest(&mut lock.waiters()),
        ..Measures::default()
    }
}

/// `sample` gives any further labels, and the value.
fn gauge(
    metric: &str,
    help: &str,
    names: &BTreeMap<&Name, Measures>,
    sample: impl Fn(&Measures) -> Option<(String, f64)>,
) -> String {
    let samples = names.iter().filter_map(|(name, measures)| {
        let (labels, value) = sample(measures)?;
        let name = printable(name.as_str()).replace('\\', "\\\\").replace('"', "\\\"");
        Some(format!("mutex_{metric}{{name=\"{name}\"{labels}}} {value}\n"))
    });
    format!("# HELP mutex_{metric} {help}\n# TYPE mutex_{metric} gauge\n{}", samples.collect::<String>())
}
