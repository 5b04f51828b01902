//! How costs grow with the length of a queue.

use std::io;
use std::process::Stdio;
use std::time::{Duration, Instant};

use crate::bench::{Bench, Effort, Store};
use crate::harness::eventually;
use crate::queue::{Holder, Queue};
use crate::table::{growth, header, row, time};
use crate::timing::{TRUE, interleave, mean, seconds, total};
use crate::tool::{NAME, Pages, Tool, succeed};
use crate::{job, proxy};

pub fn server_queue(bench: &Bench) {
    header(&["Measure", "100 waiters", "2,000 waiters", "Ratio"]);
    for store in [Store::Redis, Store::Etcd] {
        let mutex = bench.mutex_on(store, Pages::Small);
        let (mut hand_offs, mut totals, mut lost) = (Vec::new(), Vec::new(), Vec::new());
        for waiters in [100, 2000] {
            // A swamped server would cost this job its lease.
            let mut bystander = Holder::start(&mutex, |job| mutex.run_with("bystander", job));
            let start = Instant::now();
            let drained = Queue::form(&mutex, waiters, 0).drain();
            totals.push(start.elapsed().as_secs_f64());
            hand_offs.push(mean(&drained.gaps()));
            lost.push((drained.lost + usize::from(!bystander.finish())).to_string());
        }
        let title = store.title();
        growth(&format!("{title}: mean hand-off"), &hand_offs, time);
        growth(&format!("{title}: all queue up, then all run"), &totals, time);
        lost.push(String::new());
        row(&format!("{title}: jobs and waiters lost, on any name"), &lost);
    }
}

pub fn distant(bench: &Bench) {
    const READERS: usize = 100;
    const ROUND_TRIP: Duration = Duration::from_millis(50);
    header(&["Server", "From the writer's release until 100 shared holders run"]);
    for store in [Store::Redis, Store::Etcd, Store::Postgres] {
        let mut mutex = bench.mutex_on(store, Pages::Small);
        let server = bench.server(store).address;
        mutex.redirect(server, proxy::start(server, ROUND_TRIP));

        // No reader ends before this pipe is closed, so all of them have to hold at once.
        let (stdin, gate) = io::pipe().unwrap();
        let readers = (0..READERS).map(|_| {
            let mut reader = mutex.run_with(&format!("{NAME} --shared"), &job::lasting(0));
            reader.stdin(stdin.try_clone().unwrap());
            reader
        });
        let mut queue = Queue::form_of(&mutex, readers);
        let released = job::now();
        queue.holder.release();
        eventually("all readers run", || queue.readings().len() == READERS);
        let last_start = queue.readings().into_iter().max().unwrap();
        row(store.title(), &[time(job::seconds_between(released, last_start))]);
        drop(gate);
        queue.drain().complete();
    }
}

pub fn busy_lock(bench: &Bench) {
    header(&["Command", "100 waiters", "1,000 waiters", "Ratio"]);
    let stores = [bench.mutex(), bench.mutex()];
    let queues = [Queue::form(&stores[0], 100, 0), Queue::form(&stores[1], 1000, 0)];
    for script in [
        format!("run {NAME} -q --on-locked succeed -- {TRUE}"),
        format!("run {NAME} -q --on-locked succeed --priority 5 -- {TRUE}"),
        format!("run {NAME} other --any 1 -- {TRUE}"),
        format!("status {NAME}"),
        format!("pause {NAME}; resume {NAME}"),
    ] {
        let scripts = stores.iter().map(|mutex| script.split(';').map(|words| mutex.call(words)).collect());
        growth(&format!("`{script}`"), &total(bench.rounds(50), scripts.collect()), time);
    }
    // The waiters exit while `cancel` is still at work, so the two are timed together.
    let cancel = |(mutex, queue): (&Tool, Queue)| {
        seconds(|| {
            succeed(mutex.call(&format!("cancel {NAME}")).stderr(Stdio::null()));
            queue.drain();
        })
    };
    let cancels: Vec<_> = stores.iter().zip(queues).map(cancel).collect();
    growth(&format!("`cancel {NAME}`, until all have exited"), &cancels, time);
}

pub fn long_queue(bench: &Bench) {
    // RANK stands for a number that differs between waiters.
    let requests = ["--priority RANK", "other --any 1", "--replace waiters"];
    header(&["All queue up, then all run", "Few waiters", "Ten times as many", "Ratio"]);
    let report = |label: &str, request: &str, few: usize| {
        let times = interleave(1, &mut [few, 10 * few], |&mut waiters| {
            let mutex = bench.mutex();
            // Keeps the callers with --any from going at once.
            let mut other = Holder::start(&mutex, |job| mutex.run_with("other", job));
            let waiter = |index: usize| {
                mutex.run_with(&format!("{NAME} {}", request.replace("RANK", &(index % 10).to_string())), TRUE)
            };
            seconds(|| {
                let queue = Queue::form_of(&mutex, (0..waiters).map(waiter));
                other.finish();
                let drained = queue.drain();
                let replaced = if request.contains("--replace") { waiters - 1 } else { 0 };
                assert_eq!(drained.lost, replaced);
            })
        });
        growth(&format!("{label}, {few} and {}", 10 * few), &times, time);
    };
    report("Plain", "", 100);
    for request in requests {
        report(&format!("`{request}`"), request, 100);
    }
    if bench.effort == Effort::Full {
        report("Plain", "", 1000);
    }
}
