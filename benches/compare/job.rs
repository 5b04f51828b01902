//! The job that waiters run: this program again, to read the clock at its start and its end.

use std::io::{self, Read};
use std::time::Duration;
use std::{env, thread};

use nix::time::{ClockId, clock_gettime};

/// The argument that makes this program a job.
pub const FLAG: &str = "--job";

/// The command line of a job that lasts this long, and then until its stdin ends.
pub fn lasting(milliseconds: u64) -> String {
    format!("{} {FLAG} {milliseconds}", env::current_exe().unwrap().display())
}

/// Prints two readings of [`now`], each on a line.
pub fn run() {
    println!("{}", now());
    thread::sleep(Duration::from_millis(env::args().next_back().unwrap().parse().unwrap()));
    io::stdin().read_to_end(&mut Vec::new()).unwrap();
    println!("{}", now());
}

/// In nanoseconds, and comparable between processes.
pub fn now() -> u128 {
    Duration::from(clock_gettime(ClockId::CLOCK_MONOTONIC).unwrap()).as_nanos()
}

pub fn seconds_between(earlier: u128, later: u128) -> f64 {
    (later - earlier) as f64 / 1e9
}
