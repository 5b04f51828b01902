//! A seeded mix of every mode and command under faults, judged by the jobs' own records.
//!
//! `MUTEX_SOAK_HOLDS` and `MUTEX_SOAK_FAULTS` set the size of the run on each store.
//! `MUTEX_SOAK_SEED` picks each worker's calls and faults; how they interleave is chance.
//! docs/performance.md has the command for a long run.

mod check;
mod excuse;
mod fault;
mod journal;
mod plan;
mod run;
mod servers;
mod victims;

use std::env;
use std::time::Instant;

use crate::harness::{Store, binary, eventually, on_every_store, tests};
use check::Breach;
use run::{Size, Soak};
use servers::Servers;

on_every_store!(the_contract_holds_under_faults);

tests!(
    #[cfg(feature = "etcd")]
    the_contract_holds_under_faults_of_three_etcd_members,
    #[cfg(feature = "redis")]
    the_contract_holds_under_faults_of_redis_under_sentinel,
    #[cfg(feature = "postgres")]
    the_contract_holds_under_faults_of_postgres,
    a_lock_that_does_not_exclude_is_caught,
    a_lock_that_is_unfair_is_caught,
    a_revision_that_goes_back_is_caught,
    a_pause_that_stops_nobody_is_caught,
    a_job_that_is_run_twice_in_a_period_is_caught,
);

const SOURCES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/suite/soak");

fn setting(variable: &str, default: usize) -> usize {
    env::var(variable).map_or(default, |text| text.parse().expect(variable))
}

fn the_contract_holds_under_faults(store: &Store) {
    soak(store, None);
}

#[cfg(feature = "etcd")]
fn the_contract_holds_under_faults_of_three_etcd_members() {
    soak_with(servers::etcd::Etcd::start);
}

#[cfg(feature = "redis")]
fn the_contract_holds_under_faults_of_redis_under_sentinel() {
    soak_with(servers::sentinel::Sentinel::start);
}

#[cfg(feature = "postgres")]
fn the_contract_holds_under_faults_of_postgres() {
    soak_with(servers::postgres::Postgres::start);
}

#[cfg(feature = "server")]
fn soak_with<S: Servers>(start: fn() -> S) {
    use crate::harness::{needs, skips_nothing};

    needs("MUTEX_SOAK_HOLDS, as it is slow", skips_nothing() || env::var_os("MUTEX_SOAK_HOLDS").is_some());
    let mut servers = start();
    soak(&Store::at(servers.url()), Some(&mut servers));
}

fn soak(store: &Store, servers: Option<&mut dyn Servers>) {
    let seed = setting("MUTEX_SOAK_SEED", 1);
    let holds = setting("MUTEX_SOAK_HOLDS", 600);
    let size = Size { holds, faults: setting("MUTEX_SOAK_FAULTS", holds / 10) };
    let start = Instant::now();
    let events = Soak::new(store, size, Vec::new()).run(seed, servers);
    let findings = check::findings(&events);
    eprintln!("soak of {} with seed {seed}, in {:.0?}:\n{}", store.address, start.elapsed(), journal::summary(&events));
    for finding in findings.iter().take(10) {
        eprintln!("{finding}meanwhile: {:?}", events.mishaps_during(&finding.lines()));
    }
    assert_eq!(findings.len(), 0, "breaches of the contract");

    eventually("no process is left", || store.processes().is_empty());
    for name in plan::all_names(store) {
        store.wait_until_free(&name);
        store.assert_free(&name);
    }
}

/// Whether the checker finds `breach` when `broken/mutex` has this flaw. A flaw shows only if
/// the calls happen to meet, so a run that finds nothing is followed by another.
fn is_caught(flaw: &str, breach: Breach) -> bool {
    let path = format!("{SOURCES}/broken:{}", env::var("PATH").unwrap());
    // On a busy machine, no call would come and start within a pause of the usual length.
    let variables = vec![("PATH", path), ("REAL", binary().into()), ("FLAW", flaw.into()), ("PAUSE", "1".into())];
    (1..=10).any(|seed| {
        let events = Soak::new(&Store::local(), Size { holds: 300, faults: 0 }, variables.clone()).run(seed, None);
        check::findings(&events).iter().any(|finding| finding.breach == breach)
    })
}

fn a_lock_that_does_not_exclude_is_caught() {
    assert!(is_caught("two-stores", Breach::Overlap));
}

fn a_lock_that_is_unfair_is_caught() {
    assert!(is_caught("late-to-queue", Breach::QueueJump));
}

fn a_revision_that_goes_back_is_caught() {
    assert!(is_caught("falling-revision", Breach::RevisionWentBack));
}

fn a_pause_that_stops_nobody_is_caught() {
    assert!(is_caught("no-pause", Breach::RanWhilePaused));
}

fn a_job_that_is_run_twice_in_a_period_is_caught() {
    assert!(is_caught("no-periods", Breach::RanTwiceInAPeriod));
}
