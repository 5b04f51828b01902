//! `mutex status`: who holds and who waits.

use std::collections::BTreeMap;

use anyhow::Result;

use super::history;
use crate::cli::action::{Status, StatusForm};
use crate::exit::Exit;
use crate::hold::inspect::{self, Survey};
use crate::model::name::Name;
use crate::model::pattern;
use crate::model::token::Token;
use crate::report::{self, prometheus};
use crate::store::{self, Store};

pub fn execute(settings: Status) -> Result<Exit> {
    let Status { address, source, names, form } = settings;
    let mut store = store::open(&address, Token::NONE)?;
    // One waiter is enough to show that a lock is in use.
    let waiters = if matches!(form, StatusForm::Check | StatusForm::Names) { 1 } else { usize::MAX };
    let mut survey = survey(&mut *store, &names, waiters)?;
    let damage = survey.snapshot.damage.take().map(|damage| Exit::UNAVAILABLE.because(damage));
    if damage.is_some() {
        // A lock that looks free may not be.
        drop_unused(&mut survey);
    }
    let Survey { snapshot, foreign } = &survey;
    let is_in_use = !foreign.is_empty() || snapshot.locks.iter().any(|lock| lock.is_in_use(snapshot.now));
    let status = report::status::Status { address: &address, source, snapshot, foreign };
    let text = match (form, damage) {
        (StatusForm::Check, _) if is_in_use => return Ok(Exit::LOCKED_OUT),
        // A person can use a part of the answer, but a program would take it for the whole.
        (StatusForm::Table, Some(damage)) if is_in_use => return report::page(&status.table()).and(Err(damage)),
        (_, Some(damage)) => return Err(damage),
        (StatusForm::Check, None) => return Ok(Exit::SUCCESS),
        (StatusForm::Table, None) => status.table(),
        (StatusForm::Json, None) => status.json()?,
        (StatusForm::Names, None) => {
            snapshot.locks.iter().map(|lock| report::printable(lock.name.as_str()) + "\n").collect()
        }
        (StatusForm::Prometheus, None) => prometheus::metrics(&status, &history::read(&mut *store, &names)?),
    };
    report::page(&text).map(|()| Exit::SUCCESS)
}

/// The locks that the names and patterns stand for, or all that are in use.
fn survey(store: &mut dyn Store, names: &[Name], waiters: usize) -> Result<Survey> {
    if !names.is_empty() && !names.iter().any(pattern::has_wildcard) {
        return inspect::survey(store, names, waiters);
    }
    let mut all = inspect::survey(store, &[], waiters)?;
    drop_unused(&mut all);
    if names.is_empty() {
        all.snapshot.locks.sort_by(|one, other| one.name.cmp(&other.name));
        return Ok(all);
    }
    let wanted = pattern::expand(names, &all.snapshot.locks.iter().map(|lock| lock.name.clone()).collect());
    // Only a survey by name has the free locks, and the paths that no `mutex` has touched.
    let Survey { mut snapshot, mut foreign } = inspect::survey(store, names, waiters)?;
    let locks = all.snapshot.locks.into_iter().chain(snapshot.locks);
    let mut by_name: BTreeMap<_, _> = locks.map(|lock| (lock.name.clone(), lock)).collect();
    snapshot.locks = wanted.iter().filter_map(|name| by_name.remove(name)).collect();
    snapshot.damage = snapshot.damage.or(all.snapshot.damage);
    foreign.extend(all.foreign.into_iter().filter(|name| wanted.contains(name)));
    Ok(Survey { snapshot, foreign })
}

fn drop_unused(Survey { snapshot, foreign }: &mut Survey) {
    snapshot.locks.retain(|lock| lock.is_in_use(snapshot.now) || foreign.contains(&lock.name));
}
