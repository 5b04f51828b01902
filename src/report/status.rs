//! `mutex status`, as a table and as JSON.

use std::collections::BTreeSet;

use anyhow::Result;
use serde::Serialize;

use super::command;
use super::holder::{self, FOREIGN, Holder, Phase, QueueOptions};
use super::table::{BLANK, Table};
use super::{printable, time};
use crate::model::duration;
use crate::model::entry::Kind;
use crate::model::name::Name;
use crate::model::queue::Mode;
use crate::model::snapshot::{Liveness, Lock, Record, Snapshot};
use crate::store::address::Address;

/// What chose the store.
#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Source {
    Flag,
    Variable,
    File,
    Default,
}

/// The line above a table.
pub fn store_line(address: &Address, source: Source) -> String {
    let source = match source {
        Source::Flag => "from --store",
        Source::Variable => "from MUTEX_STORE",
        Source::File => "from /etc/mutex.conf",
        Source::Default => "the default",
    };
    printable(format_args!("Store: {address} ({source})")) + "\n"
}

pub struct Status<'a> {
    pub address: &'a Address,
    pub source: Source,
    /// With the locks to show, in order.
    pub snapshot: &'a Snapshot,
    /// The paths on which another program has flock.
    pub foreign: &'a BTreeSet<Name>,
}

#[derive(Serialize)]
struct Document<'a> {
    store: String,
    store_source: Source,
    locks: Vec<Item<'a>>,
}

#[derive(Serialize)]
struct Item<'a> {
    name: &'a str,
    holders: Vec<Entry<'a>>,
    waiters: Vec<Entry<'a>>,
}

/// All null for a holder that is not `mutex`.
#[derive(Default, Serialize)]
struct Entry<'a> {
    token: Option<String>,
    state: Option<&'static str>,
    mode: Option<&'static str>,
    program: Option<&'a str>,
    pid: Option<i32>,
    user: Option<String>,
    host: Option<&'a str>,
    note: Option<&'a str>,
    since: Option<String>,
    age_seconds: Option<f64>,
    expires: Option<String>,
    revision: Option<u64>,
    slot: Option<u32>,
    #[serde(flatten)]
    options: QueueOptions,
    /// For a step, the token of the hold that it runs under.
    #[serde(skip_serializing_if = "Option::is_none")]
    under: Option<String>,
}

impl Status<'_> {
    pub fn json(&self) -> Result<String> {
        let locks = self.snapshot.locks.iter().map(|lock| Item {
            name: lock.name.as_str(),
            holders: lock
                .holders(self.snapshot.now)
                .map(|record| self.entry(record))
                .chain(self.foreign.contains(&lock.name).then(Entry::default))
                .collect(),
            waiters: lock.waiters().map(|record| self.entry(record)).collect(),
        });
        super::json(&Document { store: self.address.to_string(), store_source: self.source, locks: locks.collect() })
    }

    fn entry<'a>(&self, record: &'a Record) -> Entry<'a> {
        let (holder, who) = (Holder::new(record, self.snapshot), &record.who);
        let time = |stamp| time::rfc3339(holder.on_wall_clock(stamp));
        Entry {
            token: Some(record.token.to_string()),
            state: Some(holder.phase().word()),
            mode: (!record.is_pause()).then_some(match record.mode {
                Mode::Exclusive => "exclusive",
                Mode::Slots(_) => "slot",
                Mode::Shared => "shared",
            }),
            program: Some(&who.program),
            // The table shows the `mutex` that waits, but this field is for a job or an owner.
            pid: holder.pid().filter(|_| record.grant().is_some() || record.kind == Kind::Lock),
            user: Some(holder::user_name(&who.user)),
            host: Some(&who.user.host),
            note: who.note.as_deref(),
            since: Some(time(holder.since())),
            age_seconds: Some(time::seconds(holder.age())),
            expires: holder.expires().map(time),
            revision: record.grant().map(|grant| grant.revision),
            slot: record.grant().map(|grant| grant.slot),
            options: queue_options(record),
            under: record.kind.under().map(|hold| hold.to_string()),
        }
    }

    pub fn table(&self) -> String {
        let store = store_line(self.address, self.source);
        if self.snapshot.locks.is_empty() {
            return store + "No lock is in use.\n";
        }
        let mut table = Table::new(&["NAME", "STATE", "MODE", "FOR", "PROGRAM", "PID", "USER", "HOST", "TOKEN"]);
        self.snapshot.locks.iter().for_each(|lock| self.add_rows(lock, &mut table));
        let has_hold = |lock: &Lock| lock.holders(self.snapshot.now).any(|holder| !holder.is_pause());
        let advice = match self.snapshot.locks.iter().any(has_hold) {
            true => format!("To end a hold, and stop its job: {}\n", command("unlock --force NAME")),
            false => String::new(),
        };
        store + &table.render(&["HOST", "MODE", "USER", "PROGRAM"]) + &advice
    }

    fn add_rows(&self, lock: &Lock, table: &mut Table) {
        let name = lock.name.as_str().to_owned();
        if self.foreign.contains(&lock.name) {
            table.push(&[name, "held".into()], &[FOREIGN.into()]);
        } else if !lock.is_in_use(self.snapshot.now) {
            table.push(&[name, "free".into()], &[]);
        }
        for record in lock.holders(self.snapshot.now) {
            let holder = Holder::new(record, self.snapshot);
            add_row(&lock.name, holder.phase().word().into(), &holder, table);
        }
        for (record, place) in lock.waiters().zip(1..) {
            let waiter = Holder::new(record, self.snapshot);
            add_row(&lock.name, format!("{} {place}", waiter.phase().word()), &waiter, table);
        }
    }
}

fn queue_options(record: &Record) -> QueueOptions {
    QueueOptions::new(record.priority, record.any, record.replace)
}

fn add_row(name: &Name, state: String, holder: &Holder, table: &mut Table) {
    let (record, who) = (holder.record, &holder.record.who);
    let mode = match (record.mode, record.grant()) {
        _ if record.is_pause() => BLANK.into(),
        (Mode::Exclusive, _) => "exclusive".into(),
        (Mode::Shared, _) => "shared".into(),
        (Mode::Slots(slots), Some(grant)) => format!("slot {} of {slots}", grant.slot),
        (Mode::Slots(slots), None) => format!("{slots} slots"),
    };
    let cells = [
        name.as_str().into(),
        state,
        mode,
        duration::show(holder.age()),
        if record.is_pause() { BLANK.into() } else { who.program.clone() },
        holder.pid().map_or(BLANK.into(), |pid| pid.to_string()),
        holder::user_name(&who.user),
        who.user.host.clone(),
        record.token.short(),
    ];
    let mut details = queue_options(record).words();
    details.extend(who.note.iter().map(|note| format!("\"{note}\"")));
    details.extend(holder.remarks());
    let has_no_ordinary_work = matches!(holder.phase(), Phase::Paused | Phase::Leftovers | Phase::Lingering);
    if has_no_ordinary_work || record.liveness == Liveness::Orphaned {
        details.push(format!("to end it: {}", holder.remedy(name)));
    }
    table.push(&cells, &details);
}
