//! `mutex history`, as a table, as JSON and as the answer to `--succeeded-within`.

use std::cmp::Reverse;
use std::time::Duration;

use anyhow::Result;
use jiff::tz::TimeZone;
use serde::Serialize;

use super::holder::QueueOptions;
use super::status::{Source, store_line};
use super::table::{BLANK, Table};
use super::{holder, printable, time};
use crate::model::duration;
use crate::model::entry::{Ending, User};
use crate::model::history::{Counts, History, Origin, Outcome, PastHold};
use crate::model::stamp::Stamp;
use crate::store::address::Address;

const BAR_CELLS: usize = 16;
const WAITING: &str = "░";
const HOLDING: &str = "█";

pub struct Listing<'a> {
    pub address: &'a Address,
    pub source: Source,
    pub histories: &'a [History],
    /// How many holds to list of each.
    pub limit: usize,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Bars {
    Drawn,
    Omitted,
}

#[derive(Serialize)]
struct Document<'a> {
    store: String,
    locks: Vec<Item<'a>>,
}

#[derive(Serialize)]
struct Item<'a> {
    name: &'a str,
    locked_out: u64,
    skipped: u64,
    holds: Vec<Hold<'a>>,
}

#[derive(Serialize)]
struct Hold<'a> {
    token: String,
    program: &'a str,
    user: String,
    host: &'a str,
    note: Option<&'a str>,
    started: String,
    waited_seconds: f64,
    held_seconds: f64,
    outcome: &'static str,
    exit_code: Option<u8>,
    signal: Option<i32>,
    ended_by: Option<String>,
    locked_out: u64,
    skipped: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    kind: Option<&'static str>,
    #[serde(flatten)]
    options: QueueOptions,
}

impl<'a> From<&'a PastHold> for Hold<'a> {
    fn from(hold: &'a PastHold) -> Self {
        Self {
            token: hold.token.to_string(),
            program: &hold.who.program,
            user: holder::user_name(&hold.who.user),
            host: &hold.who.user.host,
            note: hold.who.note.as_deref(),
            started: time::rfc3339(hold.started),
            waited_seconds: time::seconds(hold.waited),
            held_seconds: time::seconds(hold.held),
            outcome: outcome_word(&hold.outcome),
            exit_code: if let Outcome::Exited(code) = hold.outcome { Some(code) } else { None },
            signal: if let Outcome::Killed(signal) = hold.outcome { Some(signal) } else { None },
            ended_by: ended_by(&hold.outcome).map(holder::user),
            locked_out: hold.counts.locked_out,
            skipped: hold.counts.skipped,
            kind: kind(hold),
            options: queue_options(hold),
        }
    }
}

fn queue_options(hold: &PastHold) -> QueueOptions {
    QueueOptions::new(hold.priority.unwrap_or(0), hold.any, hold.replace)
}

pub fn outcome_word(outcome: &Outcome) -> &'static str {
    match outcome {
        Outcome::Exited(0) => "succeeded",
        Outcome::Exited(_) => "failed",
        Outcome::Killed(_) => "killed",
        Outcome::Stopped(Ending::Expired(_)) => "expired",
        Outcome::Stopped(Ending::Forced(_) | Ending::Replaced(_)) => "forced",
        Outcome::Stopped(Ending::Lost) => "lost",
        Outcome::Released | Outcome::OwnerEnded | Outcome::Resumed(_) => "released",
    }
}

fn ended_by(outcome: &Outcome) -> Option<&User> {
    match outcome {
        Outcome::Stopped(Ending::Forced(user)) | Outcome::Resumed(user) => Some(user),
        Outcome::Stopped(Ending::Replaced(who)) => Some(&who.user),
        _ => None,
    }
}

/// What the outcome's word leaves out.
fn outcome_detail(outcome: &Outcome) -> Option<String> {
    match outcome {
        Outcome::Exited(0) | Outcome::Released | Outcome::OwnerEnded => None,
        Outcome::Exited(code) => Some(format!("exit {code}")),
        Outcome::Killed(signal) => Some(format!("signal {signal}")),
        Outcome::Stopped(ending) => Some(holder::cause(ending)),
        Outcome::Resumed(user) => Some(format!("resumed by {}", holder::user(user))),
    }
}

/// For the holds that are neither a `run` nor a `lock`.
fn kind(hold: &PastHold) -> Option<&'static str> {
    match hold.origin? {
        Origin::Pause => Some("pause"),
        Origin::Step => Some("step"),
        Origin::Lock => None,
    }
}

/// Such as "3 calls locked out and 1 skipped".
fn counted(counts: Counts) -> Option<String> {
    let calls = |count| if count == 1 { "1 call".to_owned() } else { format!("{count} calls") };
    match (counts.locked_out, counts.skipped) {
        (0, 0) => None,
        (locked_out, 0) => Some(format!("{} locked out", calls(locked_out))),
        (0, skipped) => Some(format!("{} skipped", calls(skipped))),
        (locked_out, skipped) => Some(format!("{} locked out and {skipped} skipped", calls(locked_out))),
    }
}

impl Listing<'_> {
    /// The last to end comes first.
    fn listed<'a>(&self, history: &'a History) -> impl Iterator<Item = &'a PastHold> + use<'a> {
        history.holds.iter().rev().take(self.limit)
    }

    pub fn json(&self) -> Result<String> {
        let locks = self.histories.iter().map(|history| Item {
            name: history.name.as_str(),
            locked_out: history.counts.locked_out,
            skipped: history.counts.skipped,
            holds: self.listed(history).map(Hold::from).collect(),
        });
        super::json(&Document { store: self.address.to_string(), locks: locks.collect() })
    }

    pub fn table(&self, bars: Bars) -> String {
        let mut text = store_line(self.address, self.source);
        for history in self.histories {
            if let Some(counted) = counted(history.counts) {
                text += &printable(format_args!("{}: {counted} since its last hold ended", history.name));
                text += "\n";
            }
        }
        let mut rows = Vec::new();
        for history in self.histories {
            let longest = self.listed(history).map(|hold| hold.waited.saturating_add(hold.held)).max();
            rows.extend(self.listed(history).map(|hold| (&history.name, hold, longest.unwrap_or_default())));
        }
        if rows.is_empty() {
            let has_none = self.histories.iter().all(|history| history.holds.is_empty());
            return text + if has_none { "No hold has ended yet.\n" } else { "" };
        }
        rows.sort_by_key(|(_, hold, _)| Reverse(hold.started));

        let legend = format!("{WAITING} WAITED {HOLDING} HELD");
        let mut headings = vec!["STARTED", "NAME", "PROGRAM", "USER", "HOST", "WAITED", "HELD", "OUTCOME"];
        headings.extend((bars == Bars::Drawn).then_some(legend.as_str()));
        let (mut table, zone) = (Table::new(&headings), TimeZone::system());
        for (name, hold, longest) in rows {
            let mut cells = vec![
                time::local(hold.started, &zone),
                name.as_str().into(),
                if hold.origin == Some(Origin::Pause) { BLANK.into() } else { hold.who.program.clone() },
                holder::user_name(&hold.who.user),
                hold.who.user.host.clone(),
                duration::show(hold.waited),
                duration::show(hold.held),
                outcome_word(&hold.outcome).into(),
            ];
            cells.extend((bars == Bars::Drawn).then(|| bar(hold, longest)));
            table.push(&cells, &details(hold));
        }
        text + &table.render(&["HOST", "USER", "PROGRAM"])
    }
}

fn details(hold: &PastHold) -> Vec<String> {
    let mut details = Vec::from_iter(kind(hold).map(|kind| format!("a {kind}")));
    details.extend(outcome_detail(&hold.outcome));
    details.extend(queue_options(hold).words());
    details.extend(hold.who.note.iter().map(|note| format!("\"{note}\"")));
    details.extend(counted(hold.counts).map(|counted| format!("{counted} since the hold before")));
    details
}

/// To the scale of the lock's longest row, since different jobs do not compare.
fn bar(hold: &PastHold, longest: Duration) -> String {
    let cells = |time: Duration| (time.div_duration_f64(longest) * BAR_CELLS as f64).round() as usize;
    let waiting = cells(hold.waited).min(BAR_CELLS - 1);
    WAITING.repeat(waiting) + &HOLDING.repeat(cells(hold.held).clamp(1, BAR_CELLS - waiting))
}

/// The last hold that did work, which a pause does not.
pub fn last_hold(history: &History) -> Option<&PastHold> {
    history.holds.iter().rfind(|hold| hold.origin != Some(Origin::Pause))
}

/// For a lock that has had no recent success.
pub fn why_no_success(history: &History, now: Stamp) -> String {
    let ago = |stamp| duration::show(now.since(stamp));
    let success = match history.last_success {
        Some(at) if at > now => format!("has a success dated {}, which is in the future", time::rfc3339(at)),
        Some(at) => format!("last succeeded {} ago", ago(at)),
        None => "has no successful run on record".into(),
    };
    let last = last_hold(history).filter(|hold| hold.outcome != Outcome::Exited(0)).map(|hold| {
        let detail = outcome_detail(&hold.outcome).map(|detail| format!(", {detail}")).unwrap_or_default();
        format!("its last hold ended {} ago ({}{detail})", ago(hold.ended()), outcome_word(&hold.outcome))
    });
    let since = counted(history.counts).map(|counted| format!("{counted} since its last hold"));
    let parts = [Some(format!("{} {success}", history.name)), last, since];
    parts.into_iter().flatten().collect::<Vec<_>>().join("; ")
}
