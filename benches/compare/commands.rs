//! The other ways to take a free lock, each beside the nearest use of `flock`.

use std::fs::File;

use crate::table::Comparison;
use crate::timing::{ROUNDS, TRUE, added, total};
use crate::tool::{NAME, Tool};

/// The most names that one call takes.
pub const NAMES_PER_CALL: usize = 64;

/// As many names as a call takes, and different ones for each `batch`.
pub fn names(batch: usize) -> String {
    let name = |index| format!("name-{batch}-{index} ");
    (0..NAMES_PER_CALL).map(name).collect()
}

pub fn commands() -> Vec<Comparison> {
    Comparison::header();
    let (mutex, flock) = (Tool::mutex(), Tool::flock());
    let report = |workload, times: Vec<f64>| {
        Comparison::report(workload, times[0], "flock", times[1]);
    };

    // As in `exec 9>FILE; flock 9; flock -u 9`.
    let descriptor = File::create(flock.path(NAME)).unwrap();
    let mut flocks = ["0", "-u 0"].map(|words| flock.call(words));
    for call in &mut flocks {
        call.stdin(descriptor.try_clone().unwrap());
    }
    let mutexes = vec![mutex.call(&format!("lock {NAME}")), mutex.call("unlock")];
    let pairs = vec![mutexes, flocks.into()];
    report("`lock` and `unlock`", total(ROUNDS, pairs));

    let file = flock.path(NAME).display().to_string();
    for (workload, ours, theirs) in [
        ("A path", file.clone(), ""),
        ("`--shared`", format!("{NAME} --shared"), "--shared"),
        ("`--slots 4`", format!("{NAME} --slots 4"), "--shared"),
        ("64 names (`flock`: one)", names(0), ""),
    ] {
        let calls = [mutex.call(&format!("run {ours} -- {TRUE}")), flock.call(&format!("{theirs} {file} {TRUE}"))];
        report(workload, added(ROUNDS, calls));
    }
    Vec::new()
}
