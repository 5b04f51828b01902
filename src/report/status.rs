//! `mutex status`, as a table and as JSON.

use std::collections::BTreeMap;
use std::fmt::Write;

use anyhow::Result;
use serde::Serialize;

use super::holder::{FOREIGN, Holder};
use super::printable;
use crate::duration;
use crate::queue::Mode;
use crate::store::Lock;
use crate::store::entry::{Entry, Kind, Stamp, Token};

pub struct Status {
    pub store: String,
    /// Each with whether another program has flock on it.
    pub locks: Vec<(Lock, bool)>,
    pub now: Stamp,
}

#[derive(Serialize)]
struct Document<'a> {
    store: &'a str,
    locks: Vec<Item<'a>>,
}

#[derive(Serialize)]
struct Item<'a> {
    name: &'a str,
    holders: Vec<Row<'a>>,
    waiters: Vec<Row<'a>>,
}

/// All null for a holder that is not `mutex`.
#[derive(Default, Serialize)]
struct Row<'a> {
    token: Option<Token>,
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
}

/// Looks each user up once.
#[derive(Default)]
struct Users(BTreeMap<(u32, Option<String>), String>);

impl Users {
    fn of(&mut self, holder: &Holder) -> String {
        let who = &holder.entry.who;
        self.0.entry((who.uid, who.user.clone())).or_insert_with(|| holder.user()).clone()
    }
}

impl Status {
    pub fn json(&self) -> Result<String> {
        let mut users = Users::default();
        let locks = self.locks.iter().map(|(lock, foreign)| Item {
            name: lock.name.as_str(),
            holders: lock
                .holders()
                .map(|entry| self.row(entry, &mut users))
                .chain(foreign.then(Row::default))
                .collect(),
            waiters: lock.waiters().map(|entry| self.row(entry, &mut users)).collect(),
        });
        super::json(&Document { store: &self.store, locks: locks.collect() })
    }

    fn row<'a>(&self, entry: &'a Entry, users: &mut Users) -> Row<'a> {
        let holder = Holder::new(entry, self.now);
        let time = |stamp| humantime::format_rfc3339_millis(holder.time_of(stamp)).to_string();
        Row {
            token: Some(entry.token),
            mode: Some(match entry.mode {
                Mode::Exclusive => "exclusive",
                Mode::Slots(_) => "slot",
                Mode::Shared => "shared",
            }),
            program: Some(&entry.who.program),
            // The table shows the `mutex` that waits, but this field is for a job or an owner.
            pid: holder.pid().filter(|_| entry.grant.is_some() || entry.kind == Kind::Lock),
            user: Some(users.of(&holder)),
            host: Some(&entry.who.host),
            note: entry.who.note.as_deref(),
            since: Some(time(entry.since)),
            age_seconds: Some(holder.age().as_millis() as f64 / 1000.0),
            expires: holder.expires().map(time),
            revision: entry.grant.map(|grant| grant.revision),
            slot: entry.slot(),
        }
    }

    pub fn table(&self) -> String {
        let mut users = Users::default();
        let mut rows = vec![
            ["NAME", "STATE", "MODE", "FOR", "PROGRAM", "PID", "USER", "HOST", "TOKEN", "DETAILS"].map(String::from),
        ];
        for (lock, foreign) in &self.locks {
            let name = lock.name.as_str();
            let bare = |state, details| [name, state, "-", "-", "-", "-", "-", "-", "-", details].map(String::from);
            rows.extend(foreign.then(|| bare("held", FOREIGN)));
            rows.extend((!foreign && lock.queue().next().is_none()).then(|| bare("free", "")));
            let holders = lock.holders().map(|entry| ("held".to_owned(), entry));
            let waiters = lock.waiters().zip(1..).map(|(entry, place)| (format!("waiting {place}"), entry));
            rows.extend(holders.chain(waiters).map(|(state, entry)| self.cells(name, state, entry, &mut users)));
        }
        let store = printable(format_args!("Store: {}", self.store));
        if self.locks.is_empty() {
            format!("{store}\nNo lock is in use.\n")
        } else {
            format!("{store}\n{}", align(&rows))
        }
    }

    fn cells(&self, name: &str, state: String, entry: &Entry, users: &mut Users) -> [String; 10] {
        let holder = Holder::new(entry, self.now);
        let mode = match (entry.mode, entry.slot()) {
            (Mode::Exclusive, _) => "exclusive".to_owned(),
            (Mode::Shared, _) => "shared".to_owned(),
            (Mode::Slots(slots), Some(slot)) => format!("slot {slot} of {slots}"),
            (Mode::Slots(slots), None) => format!("one of {slots} slots"),
        };
        let details: Vec<_> =
            holder.remarks().into_iter().chain(entry.who.note.iter().map(|note| format!("\"{note}\""))).collect();
        [
            name.to_owned(),
            state,
            mode,
            duration::show(holder.age()),
            entry.who.program.clone(),
            holder.pid().map_or("-".into(), |pid| pid.to_string()),
            users.of(&holder),
            entry.who.host.clone(),
            entry.token.to_string(),
            details.join(", "),
        ]
    }
}

fn align<const N: usize>(rows: &[[String; N]]) -> String {
    // One long name should not push every row off the screen.
    const WIDEST: usize = 40;
    let rows: Vec<_> = rows.iter().map(|row| row.each_ref().map(printable)).collect();
    let widths: [usize; N] =
        std::array::from_fn(|column| rows.iter().map(|row| row[column].chars().count().min(WIDEST)).max().unwrap_or(0));
    let mut table = String::new();
    for row in rows {
        row.iter().zip(widths).for_each(|(cell, width)| _ = write!(table, "{cell:width$}  "));
        table.truncate(table.trim_end().len());
        table.push('\n');
    }
    table
}
