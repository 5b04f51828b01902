//! The two costs that every user pays: a free lock, and a hand-off. Each function that returns
//! rows returns those for the chart, which shows the binary in 4 KB pages.

use std::fs::File;

use crate::bench::{Bench, Effort, Store};
use crate::queue::hand_off;
use crate::table::Comparison;
use crate::timing::{ROUNDS, TRUE, added, total};
use crate::tool::{NAME, Pages, Tool};

const JOB_MS: u64 = 5;

pub fn local_free(bench: &Bench) -> Vec<Comparison> {
    Comparison::header();
    let mut tools = Vec::from(local_tools(bench));
    if let Some(installed) = &bench.installed {
        tools.extend(Pages::ALL.map(|pages| bench.binary_on(installed, Store::Local, pages)));
    }
    let times = free_lock(bench.rounds(2 * ROUNDS), &tools);
    let free = report_local("Free lock", &times);
    if let [_, _, flock, _, small, large] = times[..] {
        report("Free lock from `cargo install`", [small, large], "flock", flock);
    }

    // As in `exec 9>FILE; flock 9; flock -u 9`.
    let flock = &tools[2];
    let descriptor = File::create(flock.path(NAME)).unwrap();
    let mut flocks = ["0", "-u 0"].map(|words| flock.call(words));
    for call in &mut flocks {
        call.stdin(descriptor.try_clone().unwrap());
    }
    let pairs = [NAME, ""].into_iter().flat_map(|name| {
        tools[..2].iter().map(move |it| vec![it.call(&format!("lock {NAME}")), it.call(&format!("unlock {name}"))])
    });
    let times = total(bench.rounds(2 * ROUNDS), pairs.chain([flocks.into()]).collect());
    let named = report("Lock and unlock", [times[0], times[1]], "flock", times[4]);
    report("Lock, and unlock with no name", [times[2], times[3]], "flock", times[4]);
    vec![free, named]
}

pub fn local_hand_off(bench: &Bench) -> Vec<Comparison> {
    Comparison::header();
    let tools = local_tools(bench);
    let time = |rounds, waiters, job_ms| hand_off(bench.rounds(rounds), waiters, job_ms, &tools);
    let rows = vec![
        report_local("Hand-off, 30 waiters", &time(21, 30, JOB_MS)),
        report_local("Hand-off, 1,000 waiters", &time(3, 1000, JOB_MS)),
    ];
    // These measure throughput, since one caller's exit competes with the next one's start.
    if bench.effort == Effort::Full {
        report_local("Hand-off, 30 instant jobs", &time(21, 30, 0));
        report_local("Hand-off, 1,000 instant jobs", &time(3, 1000, 0));
    }
    rows
}

pub fn remote(bench: &Bench) -> Vec<Comparison> {
    Comparison::header();
    let stores = [Store::Redis, Store::Etcd];
    let mutexes = stores.iter().flat_map(|&store| Pages::ALL.map(|pages| bench.mutex_on(store, pages)));
    let tools: Vec<Tool> = mutexes.chain([bench.etcdctl()]).collect();
    let free = free_lock(bench.rounds(250), &tools);
    let handed = hand_off(bench.rounds(11), 30, JOB_MS, &tools);

    let mut rows = Vec::new();
    for (index, store) in stores.into_iter().enumerate() {
        for (workload, times) in [("free lock", &free), ("hand-off, 30 waiters", &handed)] {
            let ours = [times[2 * index], times[2 * index + 1]];
            rows.push(report(&format!("{}: {workload}", store.title()), ours, "etcdctl lock", times[4]));
        }
    }
    rows
}

pub fn postgres(bench: &Bench) {
    Comparison::header();
    let [postgres, redis] = [Store::Postgres, Store::Redis].map(|store| bench.mutex_on(store, Pages::Small));
    let tools = [postgres, bench.psql(), redis];
    let free = free_lock(bench.rounds(250), &tools[..2]);
    Comparison::report("Free lock", free[0], "psql", free[1]);

    let short = hand_off(bench.rounds(11), 30, JOB_MS, &tools);
    Comparison::report("Hand-off, 30 waiters", short[0], "psql", short[1]);
    Comparison::report("Hand-off, 30 waiters", short[0], "mutex on Redis", short[2]);
    // `psql` cannot follow, since the server has only 100 connections.
    let long = hand_off(bench.rounds(5), 150, JOB_MS, &tools[..1]);
    Comparison::report("Hand-off, 150 waiters", long[0], "mutex with 30", short[0]);
}

fn free_lock(rounds: usize, tools: &[Tool]) -> Vec<f64> {
    added(rounds, tools.iter().map(|tool| tool.run(TRUE)))
}

fn local_tools(bench: &Bench) -> [Tool; 4] {
    let [small, large] = Pages::ALL.map(|pages| bench.mutex_on(Store::Local, pages));
    [small, large, Tool::flock(), Tool::setlock()]
}

/// Prints the times of [`local_tools`].
fn report_local(workload: &str, times: &[f64]) -> Comparison {
    let ours = [times[0], times[1]];
    let beside_flock = report(workload, ours, "flock", times[2]);
    report(workload, ours, "setlock", times[3]);
    beside_flock
}

/// Prints a row for each of [`Pages::ALL`].
fn report(workload: &str, ours: [f64; 2], peer: &'static str, theirs: f64) -> Comparison {
    for (pages, time) in Pages::ALL.into_iter().zip(ours) {
        Comparison::report(&format!("{workload}, {pages}"), time, peer, theirs);
    }
    Comparison { workload: workload.to_owned(), ours: ours[0], peer, theirs }
}
