//! `mutex history`: what ran, and how it ended.

use std::collections::BTreeMap;
use std::io::{IsTerminal, stdout};
use std::time::{Duration, SystemTime};

use anyhow::Result;

use crate::cli::action::{self, HistoryForm};
use crate::exit::Exit;
use crate::hold::inspect;
use crate::model::history::History;
use crate::model::name::Name;
use crate::model::pattern;
use crate::model::stamp::Stamp;
use crate::model::token::Token;
use crate::report;
use crate::report::history::{Bars, Listing, why_no_success};
use crate::store::{self, Store};

const NO_RECENT_SUCCESS: Exit = Exit::Code(1);

pub fn execute(settings: action::History) -> Result<Exit> {
    let action::History { address, source, names, limit, form } = settings;
    let histories = read(&mut *store::open(&address, Token::NONE)?, &names)?;
    let listing = Listing { address: &address, source, histories: &histories, limit };
    let text = match form {
        HistoryForm::Table => listing.table(if stdout().is_terminal() { Bars::Drawn } else { Bars::Omitted }),
        HistoryForm::Json => listing.json()?,
        HistoryForm::SucceededWithin(within) => return check_success(&histories, within),
    };
    report::page(&text).map(|()| Exit::SUCCESS)
}

/// One history for each name that the names and patterns stand for, or else all, by name.
pub fn read(store: &mut dyn Store, names: &[Name]) -> Result<Vec<History>> {
    let found = inspect::history(store, if names.iter().any(pattern::has_wildcard) { &[] } else { names })?;
    let mut by_name: BTreeMap<_, _> = found.into_iter().map(|history| (history.name.clone(), history)).collect();
    if names.is_empty() {
        return Ok(by_name.into_values().collect());
    }
    let wanted = pattern::expand(names, &by_name.keys().cloned().collect());
    Ok(wanted.into_iter().map(|name| by_name.remove(&name).unwrap_or_else(|| History::empty(name))).collect())
}

fn check_success(histories: &[History], within: Duration) -> Result<Exit> {
    let now = Stamp::at(SystemTime::UNIX_EPOCH.elapsed()?);
    // Another host's clock may be a little ahead, but a wrong one must not silence an alert.
    let recent = now - within..=now + within;
    let overdue = histories.iter().filter(|history| !history.last_success.is_some_and(|at| recent.contains(&at)));
    let mut exit = Exit::SUCCESS;
    for history in overdue {
        report::note(why_no_success(history, now));
        exit = NO_RECENT_SUCCESS;
    }
    Ok(exit)
}
