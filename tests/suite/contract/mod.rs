//! What every kind of store promises, checked on each of them.

mod accidents;
mod any;
mod background;
mod cancel;
mod deadlocks;
mod exclusion;
mod exit_status;
mod history;
mod history_output;
mod job;
mod leftovers;
mod lock;
mod metrics;
mod modes;
mod names;
mod nesting;
mod next_in_line;
mod once_per;
mod order;
mod output;
mod pause;
mod priority;
mod reasons;
mod release;
mod replace;
mod revisions;
mod sandboxes;
mod scripts;
pub mod signal_once;
mod signals;
mod sleepers;
mod status;
mod status_table;
mod steps;
mod time_limits;

use crate::harness::{Launch, Process, Store, eventually};

/// A token that no hold has.
const UNKNOWN_TOKEN: &str = "5d3c1c1e-7d0b-4a59-9a55-0c6f4c8f3a11";

/// Adds one to the file `count`. Two at once lose an update, or fail at the `mkdir`.
const INCREMENT: &str = "mkdir inside && read -r n <count && echo $((n + 1)) >count && rmdir inside";

/// Runs the scripts all at once under `set -e`, with `count` at 0, and returns `count`.
#[track_caller]
fn count_with(store: &Store, scripts: impl IntoIterator<Item = String>) -> u32 {
    std::fs::write(store.path("count"), "0\n").unwrap();
    let start = |script| store.sh(&format!("set -e\n{script}")).start();
    let mut workers: Vec<Process> = scripts.into_iter().map(start).collect();
    // The deadline is for each step, since a busy machine may need longer for them all.
    let mut progress = || workers.iter_mut().any(Process::is_running).then(|| store.read("count"));
    while let before @ Some(_) = progress() {
        eventually("the count moves on", || progress() != before);
    }
    for worker in workers {
        worker.finish().exits(0);
    }
    store.read("count").trim().parse().unwrap()
}

/// Repeats `round` 200 times with no pause. In it, `job` is a script that locks `name` and ends.
#[track_caller]
pub fn rerun(store: &Store, name: &str, round: &str) {
    std::fs::write(store.path("job"), format!("mutex lock {name} >/dev/null || exit\n")).unwrap();
    let mut rounds = store.sh(&format!("for _ in $(seq 200); do {round}; echo $?; done")).start();
    for _ in 0..200 {
        assert!(rounds.read_line() == "0", "{}", rounds.finish());
    }
}
