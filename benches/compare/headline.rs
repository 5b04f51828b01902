//! The two costs that every user pays: a free lock, and a hand-off.

use crate::queue::hand_off;
use crate::table::Comparison;
use crate::timing::{ROUNDS, TRUE, added};
use crate::tool::{Servers, Tool};

/// Instant jobs measure throughput, since one caller's exit then competes with the next one's start.
const JOB_MS: u64 = 5;

pub fn local_free() -> Vec<Comparison> {
    Comparison::header();
    let times = free_lock(ROUNDS, &local_tools());
    vec![report_local("Free lock", &times)]
}

pub fn local_hand_off() -> Vec<Comparison> {
    Comparison::header();
    let mut tools = local_tools();
    vec![
        report_local("Hand-off, 30 waiters", &hand_off(21, 30, JOB_MS, &mut tools)),
        report_local("Hand-off, 1,000 waiters", &hand_off(9, 1000, JOB_MS, &mut tools)),
        report_local("Hand-off, 30 instant jobs", &hand_off(21, 30, 0, &mut tools)),
        report_local("Hand-off, 1,000 instant jobs", &hand_off(9, 1000, 0, &mut tools)),
    ]
}

pub fn remote() -> Vec<Comparison> {
    Comparison::header();
    let servers = Servers::start();
    let mut tools = [servers.mutex_on_redis(), servers.mutex_on_etcd(), servers.etcdctl()];
    let free = free_lock(200, &tools);
    let [lasting, instant] = [JOB_MS, 0].map(|job_ms| hand_off(11, 30, job_ms, &mut tools));

    let mut rows = Vec::new();
    for (index, store) in ["Redis", "etcd"].into_iter().enumerate() {
        for (workload, times) in
            [("free lock", &free), ("hand-off, 30 waiters", &lasting), ("hand-off, 30 instant jobs", &instant)]
        {
            let workload = format!("{store}: {workload}");
            rows.push(Comparison::report(&workload, times[index], "etcdctl lock", times[2]));
        }
    }
    rows
}

fn free_lock(rounds: usize, tools: &[Tool]) -> Vec<f64> {
    added(rounds, tools.iter().map(|tool| tool.run(TRUE)))
}

fn local_tools() -> [Tool<'static>; 3] {
    [Tool::mutex(), Tool::flock(), Tool::setlock()]
}

/// Prints a row for each peer in [`local_tools`], and returns flock's.
fn report_local(workload: &str, times: &[f64]) -> Comparison {
    let flock = Comparison::report(workload, times[0], "flock", times[1]);
    Comparison::report(workload, times[0], "setlock", times[2]);
    flock
}
