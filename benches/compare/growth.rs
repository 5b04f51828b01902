//! How costs grow with the number of locks, of names once used, and of waiters.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::time::Instant;

use crate::commands::{NAMES_PER_CALL, names};
use crate::queue::Queue;
use crate::table::{Comparison, header, ratio, row, size, time};
use crate::timing::{ROUNDS, TRUE, added, interleave, total};
use crate::tool::{Tool, succeed};

pub fn status() -> Vec<Comparison> {
    header(&["Command", "1 lock", "1,000 locks", "Ratio"]);
    let stores = [1, 1000].map(|locks| {
        let mutex = Tool::mutex();
        for index in 0..locks {
            succeed(&mut mutex.call(&format!("lock name-{index}")));
        }
        mutex
    });
    for words in ["status", "status --json", "status name-0"] {
        let scripts = stores.iter().map(|mutex| vec![mutex.call(words)]);
        report(&format!("`{words}`"), &total(200, scripts.collect()), time);
    }
    for mutex in stores {
        succeed(&mut mutex.call("unlock"));
    }
    Vec::new()
}

pub fn used_store() -> Vec<Comparison> {
    header(&["Measure", "New store", "After 100,000 names", "Ratio"]);
    let stores = [Tool::mutex(), Tool::mutex()];
    for batch in 0..100_000_usize.div_ceil(NAMES_PER_CALL) {
        succeed(&mut stores[1].call(&format!("run {} -- {TRUE}", names(batch))));
    }
    let times = added(ROUNDS, stores.iter().map(|mutex| mutex.run(TRUE)));
    report("Free lock", &times, time);

    let allocated = stores.map(|mutex| {
        let files = fs::read_dir(mutex.local_store()).unwrap();
        let blocks = files.map(|file| file.unwrap().metadata().unwrap().blocks());
        blocks.sum::<u64>() as f64 * 512.0
    });
    report("Space allocated", &allocated, size);
    Vec::new()
}

pub fn long_queue() -> Vec<Comparison> {
    header(&["Measure", "1,000 waiters", "10,000 waiters", "Ratio"]);
    let times = interleave(3, &mut [1000, 10_000], |&mut waiters| {
        let mutex = Tool::mutex();
        let start = Instant::now();
        Queue::form(&mutex, waiters, 0).drain();
        start.elapsed().as_secs_f64()
    });
    report("All queue up, then all run", &times, time);
    Vec::new()
}

/// Prints a row with the figure under light load, and under heavy.
fn report(label: &str, figures: &[f64], show: fn(f64) -> String) {
    let (light, heavy) = (figures[0], figures[1]);
    row(label, &[show(light), show(heavy), ratio(heavy, light)]);
}
