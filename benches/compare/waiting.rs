//! What a waiter costs while it waits.

use std::thread;
use std::time::Duration;

use procfs::process::Process;

use crate::queue::Queue;
use crate::table::{Comparison, header, row, size, time};
use crate::timing::median;
use crate::tool::{Servers, Tool};

/// Long enough to take in several renewals of a lease.
const PERIOD: Duration = Duration::from_secs(10);

pub fn waiting() -> Vec<Comparison> {
    let cpu_title = format!("CPU in {PERIOD:?}");
    header(&["One of 30 waiters", &cpu_title, "Private memory"]);
    report("`mutex`", &Tool::mutex());
    report("`flock`", &Tool::flock());
    let servers = Servers::start();
    report("`mutex` on Redis", &servers.mutex_on_redis());
    report("`mutex` on etcd", &servers.mutex_on_etcd());
    report("`etcdctl lock`", &servers.etcdctl());
    Vec::new()
}

fn report(label: &str, tool: &Tool) {
    let queue = Queue::form(tool, 30, 0);
    // Leaves out the end of their start-up.
    thread::sleep(Duration::from_secs(1));
    let families = queue.waiters.iter().map(|waiter| family(waiter.id()));
    let families: Vec<Vec<Process>> = families.collect();
    let each = |measure: fn(&Process) -> u64| -> Vec<f64> {
        let sum = |family: &Vec<Process>| family.iter().map(measure).sum::<u64>() as f64;
        families.iter().map(sum).collect()
    };

    let before = each(cpu_nanoseconds);
    thread::sleep(PERIOD);
    let spent = each(cpu_nanoseconds).into_iter().zip(before);
    let cpu = median(spent.map(|(now, then)| (now - then) / 1e9).collect());
    row(label, &[time(cpu), size(median(each(private_bytes)))]);
    queue.drain();
}

/// A process and its descendants, since a waiter may have forked ahead of its turn.
fn family(pid: u32) -> Vec<Process> {
    let process = Process::new(pid.cast_signed()).unwrap();
    let children = process.task_main_thread().unwrap().children().unwrap();
    let descendants = children.into_iter().flat_map(family);
    descendants.chain([process]).collect()
}

fn cpu_nanoseconds(process: &Process) -> u64 {
    let threads = process.tasks().unwrap().flatten();
    let times = threads.map(|thread| thread.schedstat().unwrap().sum_exec_runtime);
    times.sum()
}

/// Memory with no file behind it. Pages that a family shares after a fork count once.
fn private_bytes(process: &Process) -> u64 {
    let rollup = process.smaps_rollup().unwrap().memory_map_rollup;
    rollup.0[0].extension.map["Pss_Anon"]
}
