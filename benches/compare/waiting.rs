//! What a waiter costs while it waits.

use std::thread;
use std::time::Duration;

use procfs::process::Process;

use crate::bench::{Bench, Store};
use crate::queue::Queue;
use crate::table::{header, row, size, time};
use crate::timing::median;
use crate::tool::{Pages, Tool};

/// Long enough to take in several renewals of a lease.
const PERIOD: Duration = Duration::from_secs(10);

pub fn waiting(bench: &Bench) {
    let cpu_title = format!("CPU in {PERIOD:?}");
    header(&["Of 30 waiters, the median and the most", "Processes", &cpu_title, "Private memory"]);
    let stores = [Store::Local, Store::Redis, Store::Etcd, Store::Postgres];
    let mut tools = Vec::from(stores.map(|store| (store.title(), bench.mutex_on(store, Pages::Small))));
    tools.extend([("`flock`", Tool::flock()), ("`etcdctl lock`", bench.etcdctl())]);
    let queues: Vec<Queue> = tools.iter().map(|(_, tool)| Queue::form(tool, 30, 0)).collect();

    // Leaves out the end of their start-up.
    thread::sleep(Duration::from_secs(1));
    let before: Vec<_> = queues.iter().map(|queue| each_waiter(queue, cpu_seconds)).collect();
    thread::sleep(PERIOD);
    let after: Vec<_> = queues.iter().map(|queue| each_waiter(queue, cpu_seconds)).collect();

    for (index, queue) in queues.into_iter().enumerate() {
        let cpu = after[index].iter().zip(&before[index]).map(|(after, before)| after - before).collect();
        let cells = [
            median_and_most(each_waiter(&queue, |_| 1.0), |count| count.to_string()),
            median_and_most(cpu, time),
            median_and_most(each_waiter(&queue, private_bytes), size),
        ];
        row(tools[index].0, &cells);
        queue.drain().complete();
    }
}

/// A measure for each waiter, summed over its processes.
fn each_waiter(queue: &Queue, measure: fn(&Process) -> f64) -> Vec<f64> {
    queue.waiters.iter().map(|waiter| family(waiter.id()).iter().map(measure).sum()).collect()
}

fn median_and_most(figures: Vec<f64>, show: fn(f64) -> String) -> String {
    let most = figures.iter().copied().fold(0.0, f64::max);
    format!("{}; {}", show(median(figures)), show(most))
}

/// A process and its descendants, since a waiter may have forked ahead of its turn.
fn family(pid: u32) -> Vec<Process> {
    let process = Process::new(pid.cast_signed()).unwrap();
    let children = process.task_main_thread().unwrap().children().unwrap();
    let descendants = children.into_iter().flat_map(family);
    descendants.chain([process]).collect()
}

fn cpu_seconds(process: &Process) -> f64 {
    let threads = process.tasks().unwrap().flatten();
    let times = threads.map(|thread| thread.schedstat().unwrap().sum_exec_runtime);
    times.sum::<u64>() as f64 / 1e9
}

/// Memory with no file behind it. Pages that a family shares after a fork count once.
fn private_bytes(process: &Process) -> f64 {
    let rollup = process.smaps_rollup().unwrap().memory_map_rollup;
    rollup.0[0].extension.map["Pss_Anon"] as f64
}
