//! Reading a store for `status`, `history` and `revision`.

use std::collections::BTreeSet;
use std::time::Duration;

use anyhow::Result;

use super::entries;
use super::retry::retry;
use crate::model::acquire::{self, NEAR};
use crate::model::entry::State;
use crate::model::history::History;
use crate::model::name::Name;
use crate::model::revision::Revision;
use crate::model::snapshot::{Liveness, Lock, Record, Scope, Snapshot};
use crate::store::{Outage, Store, logs};
use crate::sys::clock::{Instant, backoff};
use crate::sys::os::{file_system, process};

/// How long to give an entry that is on its way out, and damage that may be only a holder in the act of dying.
const LEAVING_TIME: Duration = Duration::from_secs(1);
const DYING_TIME: Duration = Duration::from_millis(250);

pub struct Survey {
    pub snapshot: Snapshot,
    /// The paths that only some other program has flock on.
    pub foreign: BTreeSet<Name>,
}

/// Whether the process that an entry is for ran here and has ended, so that its supervisor is about to act.
pub(super) fn is_leaving(record: &Record) -> bool {
    let follows_process = record.is_waiting() || matches!(record.state, State::Held(_) | State::Leftovers(..));
    follows_process && record.liveness == Liveness::Attended && record.process.is_some_and(process::has_ended_here)
}

pub(super) fn read(store: &mut dyn Store, names: &[Name], waiters: usize) -> Result<Snapshot> {
    retry(|| if names.is_empty() { store.list(waiters) } else { store.read(names, Scope::Front(waiters)) })
}

/// The named locks, or all that have entries. The command after a script must not see that script's hold.
pub fn survey(store: &mut dyn Store, names: &[Name], waiters: usize) -> Result<Survey> {
    let began = Instant::now();
    let mut first_leavers: Option<Vec<_>> = None;
    loop {
        let snapshot = read(store, names, waiters.max(NEAR))?;
        let records = snapshot.locks.iter().flat_map(|lock| &lock.records);
        let mut leavers: Vec<_> = records.filter(|it| is_leaving(it)).map(|it| it.token).collect();
        // In a busy store somebody is always leaving.
        let awaited = first_leavers.get_or_insert_with(|| leavers.clone());
        leavers.retain(|token| awaited.contains(token));
        let patience =
            if leavers.is_empty() { snapshot.damage.as_ref().map(|_| DYING_TIME) } else { Some(LEAVING_TIME) };
        if patience.is_none_or(|patience| began.elapsed() >= patience) {
            let foreign =
                snapshot.locks.iter().filter(|lock| has_foreign_flock(lock)).map(|lock| lock.name.clone()).collect();
            return Ok(Survey { snapshot, foreign });
        }
        std::thread::sleep(backoff(began, Duration::from_millis(50)));
    }
}

pub(super) fn has_foreign_flock(lock: &Lock) -> bool {
    let unheld = lock.name.as_path().filter(|_| lock.records.iter().all(|record| record.grant().is_none()));
    unheld.and_then(|path| path.metadata().ok()).is_some_and(|file| !file_system::flock_holders(&file).is_empty())
}

/// Of each of these names in that order, or of all. It includes the holds that have ended with nobody there to say so.
pub fn history(store: &mut dyn Store, names: &[Name]) -> Result<Vec<History>> {
    let Snapshot { locks, now, .. } = survey(store, names, 0)?.snapshot;
    let has_ended = |record: &Record| record.is_over(now) || record.has_died(now);
    let ended: Vec<_> =
        locks.into_iter().filter(|lock| lock.records.iter().any(has_ended)).map(|lock| lock.name).collect();
    // A reader may lack the right to write.
    let _ = entries::clear_dead(store, &ended);
    retry(|| logs::read_history(store, names))
}

pub fn revision(store: &mut dyn Store, name: &Name) -> Result<Revision> {
    let names = std::slice::from_ref(name);
    loop {
        let snapshot = survey(store, names, 0)?.snapshot;
        if let Some(message) = snapshot.damage {
            return Err(Outage { patience: Duration::ZERO, message }.into());
        }
        // A writer that the server has forgotten may still be at work.
        std::thread::sleep(snapshot.settling.unwrap_or_default());
        let read = |snapshot: &Snapshot, commit: &mut _| {
            Ok(snapshot.settling.is_none().then(|| acquire::read_revision(&snapshot.locks[0], snapshot.now, commit)))
        };
        if let Some(revision) = retry(|| store.change(names, Scope::HOLDERS, read))? {
            return Ok(revision);
        }
    }
}
