//! How costs grow with the number of names: in one call, held, remembered, and once used.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use crate::bench::{Bench, Effort, Store};
use crate::commands::{self, NAMES_PER_CALL};
use crate::table::{growth, header, size, time};
use crate::timing::{ROUNDS, TRUE, added, total};
use crate::tool::{Tool, succeed};

/// The number of names in the two stores that are compared.
const SIZES: [usize; 2] = [100, 1000];

pub fn names(bench: &Bench) {
    header(&["Call, its job included", "6 names", "60 names", "Ratio"]);
    let mutex = bench.mutex();
    for script in [
        format!("run NAMES -- {TRUE}"),
        format!("run NAMES --any 2 -- {TRUE}"),
        "lock NAMES; unlock NAMES".to_owned(),
        "pause NAMES; resume NAMES".to_owned(),
        "status NAMES".to_owned(),
        "history NAMES".to_owned(),
    ] {
        let calls = |count| {
            let script = script.replace("NAMES", &commands::names(0, count));
            script.split(';').map(|words| mutex.call(words)).collect()
        };
        growth(&format!("`{script}`"), &total(bench.rounds(200), [6, 60].map(calls).into()), time);
    }
}

pub fn status(bench: &Bench) {
    header(&["Command", "100 locks", "1,000 locks", "Ratio"]);
    let stores = SIZES.map(|locks| {
        let mutex = bench.mutex();
        for index in 0..locks {
            succeed(&mut mutex.call(&format!("lock name-{index} --detach --ttl 1h")));
        }
        mutex
    });
    for words in ["status", "status --json", "status --prometheus", "status name-1*", "status name-0"] {
        compare(bench, &stores, words);
    }
}

pub fn history(bench: &Bench) {
    const HOLDS_KEPT: usize = 20;
    const BATCH: usize = 50;
    header(&["Command", "100 names", "1,000 names", "Ratio"]);
    let stores = SIZES.map(|names| {
        let mutex = bench.mutex();
        for batch in (0..HOLDS_KEPT).flat_map(|_| 0..names / BATCH) {
            succeed(&mut mutex.run_with(&commands::names(batch, BATCH), TRUE));
        }
        mutex
    });
    for words in [
        "history",
        "history --json",
        "history name-1-0",
        "history name-1-0 --succeeded-within 1h",
        "status --prometheus",
    ] {
        compare(bench, &stores, words);
    }
}

pub fn used_store(bench: &Bench) {
    let (names, periods) = match bench.effort {
        Effort::Quick => (10_000_usize, 1000),
        Effort::Full => (100_000, 9000),
    };
    header(&["Measure", "New store", &format!("After {names} names and {periods} periods"), "Ratio"]);
    let stores = [bench.mutex(), bench.mutex()];
    for batch in 0..names.div_ceil(NAMES_PER_CALL) {
        succeed(&mut stores[1].run_with(&commands::names(batch, NAMES_PER_CALL), TRUE));
    }
    for index in 0..periods {
        succeed(&mut stores[1].run_with(&format!("daily-{index} --once-per 1d"), TRUE));
    }

    let rounds = bench.rounds(ROUNDS);
    growth("Free lock", &added(rounds, stores.iter().map(|mutex| mutex.run(TRUE))), time);
    let skips = stores.iter().map(|mutex| vec![mutex.run_with("daily-0 --once-per 1d", TRUE)]);
    growth("`--once-per`, skipped", &total(rounds, skips.collect()), time);
    if bench.store == Store::Local {
        growth("Space allocated", &stores.map(|mutex| allocated_bytes(&mutex.local_store()) as f64), size);
    }
}

fn compare(bench: &Bench, stores: &[Tool], words: &str) {
    let scripts = stores.iter().map(|mutex| vec![mutex.call(words)]);
    growth(&format!("`{words}`"), &total(bench.rounds(50), scripts.collect()), time);
}

fn allocated_bytes(path: &Path) -> u64 {
    let below = fs::read_dir(path).into_iter().flatten().map(|entry| allocated_bytes(&entry.unwrap().path()));
    fs::symlink_metadata(path).unwrap().blocks() * 512 + below.sum::<u64>()
}
