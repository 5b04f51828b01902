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

use std::env;
use std::time::Instant;

use crate::harness::{Store, binary, eventually, on_every_store, tests};
use check::Breach;
use run::{Size, Soak};

tests!(a_lock_that_does_not_exclude_is_caught, a_lock_that_is_unfair_is_caught, a_revision_that_goes_back_is_caught);

const SOURCES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/suite/soak");

fn setting(variable: &str, default: usize) -> usize {
    env::var(variable).map_or(default, |text| text.parse().expect(variable))
}

fn the_contract_holds_under_faults(store: &Store) {
    let seed = setting("MUTEX_SOAK_SEED", 1);
    let size = Size { holds: setting("MUTEX_SOAK_HOLDS", 1000), faults: setting("MUTEX_SOAK_FAULTS", 100) };
    let start = Instant::now();
    let calls = Soak::new(store, size, Vec::new()).run(seed);
    let findings = check::findings(&calls);
    eprintln!("soak of {} with seed {seed}, in {:.0?}:\n{}", store.address, start.elapsed(), journal::summary(&calls));
    for finding in findings.iter().take(10) {
        eprintln!("{finding}");
    }
    assert_eq!(findings.len(), 0, "breaches of the contract");

    store.wait_until_free("");
    eventually("no process is left", || store.processes().is_empty());
    for name in plan::all_names(store) {
        store.assert_free(&name);
    }
}
on_every_store!(the_contract_holds_under_faults);

/// Whether the checker finds `breach` when `broken/mutex` has this flaw. A flaw shows only if
/// the calls happen to meet, so a run that finds nothing is followed by another.
fn is_caught(flaw: &str, breach: Breach) -> bool {
    let path = format!("{SOURCES}/broken:{}", env::var("PATH").unwrap());
    let variables = vec![("PATH", path), ("REAL", binary().into()), ("FLAW", flaw.into())];
    (1..=10).any(|seed| {
        let calls = Soak::new(&Store::local(), Size { holds: 300, faults: 0 }, variables.clone()).run(seed);
        check::findings(&calls).iter().any(|finding| finding.breach == breach)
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
