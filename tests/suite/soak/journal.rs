//! The one file that jobs and workers append to. Its lines are in the order in which things
//! happened, so no check depends on a clock.

use std::collections::BTreeMap;
use std::fmt;
use std::fs::File;
use std::io::Write;
use std::ops::Range;
use std::process::ExitStatus;
use std::time::{Duration, SystemTime};

use serde::Deserialize;

use super::excuse::Excuses;
use super::fault::Harm;
use super::plan::Plan;
use super::servers::Trouble;
use crate::harness::Store;

/// `job.sh` has this name too.
const FILE: &str = "journal";

/// Stands in place of a call's id before the faults of the server.
pub const SERVER: &str = "server";

pub struct Journal(File);

impl Journal {
    pub fn create(store: &Store) -> Self {
        let file = File::options().create_new(true).append(true).open(store.path(FILE));
        Self(file.unwrap())
    }

    /// `id` is a call's, or [`SERVER`].
    pub fn record(&self, id: impl fmt::Display, event: &str) {
        // One write, so that no other line lands inside it.
        (&self.0).write_all(format!("{id} {event}\n").as_bytes()).unwrap();
    }
}

/// All that happened in a run.
pub struct Events {
    pub calls: Vec<Call>,
    pub outages: Vec<Outage>,
    pub is_local: bool,
}

impl Events {
    /// Each damage to the local store and each fault of the server, with an account of it.
    pub fn mishaps(&self) -> impl Iterator<Item = (Range<usize>, String)> {
        let damage = self.calls.iter().filter_map(|call| match &call.fault {
            Some((Harm::Damage, account)) => Some((call.lines.fault.clone(), account.clone())),
            _ => None,
        });
        damage.chain(self.outages.iter().map(|outage| (outage.lines.clone(), format!("{:?}", outage.trouble))))
    }

    pub fn mishaps_during(&self, lines: &Range<usize>) -> Vec<(Range<usize>, String)> {
        self.mishaps().filter(|(mishap, _)| overlap(mishap, lines)).collect()
    }
}

pub fn overlap(one: &Range<usize>, other: &Range<usize>) -> bool {
    one.start < other.end && other.start < one.end
}

/// A fault of the server, until it grants again.
#[derive(Debug)]
pub struct Outage {
    pub trouble: Trouble,
    pub lines: Range<usize>,
}

/// A call that is over.
pub struct Call {
    pub id: usize,
    pub plan: Plan,
    /// The fault that struck, and an account of it.
    pub fault: Option<(Harm, String)>,
    /// None if the call hung.
    pub status: Option<ExitStatus>,
    pub output: String,
    pub began: SystemTime,
    pub elapsed: Duration,
    pub lines: Lines,
}

/// Where a call's events are in the journal.
#[derive(Debug, Default)]
pub struct Lines {
    /// From before the call's first process to after its last.
    pub call: Range<usize>,
    /// After `mutex revision`.
    pub read: Option<usize>,
    /// After `mutex` said so.
    pub queued: Option<usize>,
    pub fault: Range<usize>,
    pub work: Option<Work>,
    /// From after `mutex pause` to before `mutex resume`.
    pub paused: Range<usize>,
}

/// The job's own records.
#[derive(Debug)]
pub struct Work {
    pub start: usize,
    pub end: Option<usize>,
    pub grant: Grant,
}

#[derive(Debug, Deserialize)]
pub struct Grant {
    pub revision: u64,
    pub slot: usize,
    names: Vec<String>,
    /// Only `lock` tells this.
    #[serde(default)]
    pub waited_seconds: f64,
}

impl Work {
    /// The last sign of life.
    pub fn last(&self) -> usize {
        self.end.unwrap_or(self.start)
    }
}

impl Call {
    pub fn harm(&self) -> Option<Harm> {
        self.fault.as_ref().map(|(harm, _)| *harm)
    }

    /// The names that its job ran under.
    pub fn held_names(&self) -> impl Iterator<Item = &str> {
        // A path is told in its canonical form.
        let is_told = |name: &str| {
            let mut told = self.lines.work.iter().flat_map(|work| &work.grant.names);
            told.any(|told| name.strip_prefix('.').map_or(told == name, |file| told.ends_with(file)))
        };
        self.plan.names.iter().map(String::as_str).filter(move |name| self.plan.any.is_none() || is_told(name))
    }
}

impl fmt::Display for Call {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let status = self.status.map_or("hung".into(), |status| status.to_string());
        writeln!(f, "call {}: {status} after {:.1?}; fault: {:?}", self.id, self.elapsed, self.fault)?;
        write!(f, "{:?}\n{:?}\n{}", self.plan, self.lines, self.output)
    }
}

/// Finds where in the journal each of these calls and troubles is.
pub fn read(store: &Store, mut calls: Vec<Call>, troubles: Vec<Trouble>) -> Events {
    calls.sort_by_key(|call| call.id);
    let mut server_lines = Vec::new();
    for (at, line) in store.read(FILE).lines().enumerate() {
        let (id, event) = line.split_once(' ').unwrap();
        if id == SERVER {
            server_lines.push(at);
            continue;
        }
        let lines = &mut calls[id.parse::<usize>().unwrap()].lines;
        match event {
            "call" => lines.call.start = at,
            "return" => lines.call.end = at,
            "read" => lines.read = Some(at),
            "queued" => lines.queued = lines.queued.or(Some(at)),
            "fault" => lines.fault.start = at,
            "fault-over" => lines.fault.end = at,
            "paused" => lines.paused.start = at,
            "resuming" => lines.paused.end = at,
            // A trap can record the end of a job that had yet to record its start.
            "end" => lines.work.iter_mut().for_each(|work| work.end = Some(at)),
            _ => {
                assert!(lines.work.is_none(), "the job of call {id} ran twice");
                let grant = event.strip_prefix("start ").expect(line);
                lines.work = Some(Work { start: at, end: None, grant: serde_json::from_str(grant).expect(line) });
            }
        }
    }
    let outage = |(trouble, lines): (Trouble, &[usize])| Outage { trouble, lines: lines[0]..lines[1] };
    let outages = troubles.into_iter().zip(server_lines.chunks(2)).map(outage).collect();
    Events { calls, outages, is_local: store.is_local() }
}

pub fn summary(events: &Events) -> String {
    let (calls, excuses) = (&events.calls, Excuses::new(events));
    let kind = |call| excuses.for_overrun(call).map_or("checked".into(), |limit| format!("{limit:?}"));
    let holds = tally(calls.iter().filter(|call| call.lines.work.is_some()).map(kind));
    let harms = calls.iter().filter_map(Call::harm).map(|harm| format!("{harm:?}"));
    let faults = tally(harms.chain(events.outages.iter().map(|outage| format!("{:?}", outage.trouble))));
    let ends = tally(calls.iter().map(|call| match call.status {
        Some(status) => status.code().map_or("signal".into(), |code| code.to_string()),
        None => "hung".into(),
    }));
    format!("  holds: {holds}\n  faults: {faults}\n  calls, by exit status: {ends}")
}

fn tally(labels: impl Iterator<Item = String>) -> String {
    let mut counts = BTreeMap::new();
    labels.for_each(|label| *counts.entry(label).or_insert(0) += 1);
    let parts: Vec<_> = counts.iter().map(|(label, count)| format!("{label}: {count}")).collect();
    format!("{} ({})", counts.values().sum::<usize>(), parts.join(", "))
}
