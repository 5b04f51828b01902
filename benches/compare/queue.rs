//! A queue of real waiters behind one holder, and the time from each job to the next.

use std::fs::{self, File};
use std::io::{self, PipeReader};
use std::os::unix::fs::OpenOptionsExt;
use std::process::Child;
use std::time::Duration;
use std::{env, thread};

use nix::sys::stat::Mode;
use nix::time::{ClockId, clock_gettime};
use nix::unistd::mkfifo;

use crate::harness::eventually;
use crate::timing::{interleave, median};
use crate::tool::Tool;

/// The argument that makes this program a [`job`].
pub const JOB: &str = "--job";

/// Time for the last waiter to fall asleep after it has joined.
const SETTLE: Duration = Duration::from_millis(50);

const READINGS: &str = "readings";

/// Sleeps for the milliseconds in its last argument, and prints when it began and ended, in nanoseconds.
pub fn job() {
    let now = || Duration::from(clock_gettime(ClockId::CLOCK_MONOTONIC).unwrap()).as_nanos();
    let start = now();
    thread::sleep(Duration::from_millis(env::args().next_back().unwrap().parse().unwrap()));
    println!("{start} {}", now());
}

/// The seconds from one job's end to the next one's start, for each tool.
pub fn hand_off(rounds: usize, waiters: usize, job_ms: u64, tools: &mut [Tool]) -> Vec<f64> {
    interleave(rounds, tools, |tool| {
        let queue = Queue::form(tool, waiters, job_ms);
        thread::sleep(SETTLE);
        median(queue.drain())
    })
}

fn gaps(text: &str, jobs: usize) -> Vec<f64> {
    let readings: Vec<u64> = text.split_whitespace().map(|reading| reading.parse().unwrap()).collect();
    assert_eq!(readings.len(), 2 * jobs);
    assert!(readings.is_sorted(), "jobs overlapped");
    readings[1..].chunks_exact(2).map(|pair| Duration::from_nanos(pair[1] - pair[0]).as_secs_f64()).collect()
}

pub struct Queue<'a> {
    tool: &'a Tool<'a>,
    holder: Child,
    /// The holder's job ends when this is closed.
    gate: Option<File>,
    pub waiters: Vec<Child>,
    /// Ends when the last waiter does.
    stderr: PipeReader,
}

impl<'a> Queue<'a> {
    /// Returns when all of the waiters have their places.
    pub fn form(tool: &'a Tool, waiters: usize, job_ms: u64) -> Self {
        // A FIFO, because `etcdctl lock` gives its job no stdin.
        let fifo = tool.path("gate");
        mkfifo(&fifo, Mode::S_IRWXU).unwrap();
        let holder = tool.run("cat").arg(&fifo).spawn().unwrap();
        let mut gate = None;
        eventually("the holder's job runs", || {
            gate = File::options().write(true).custom_flags(libc::O_NONBLOCK).open(&fifo).ok();
            gate.is_some()
        });
        fs::remove_file(fifo).unwrap();

        // A file, because a pipe would wake this process in the middle of each hand-off.
        let mut readings = File::options();
        readings.create_new(true).append(true);
        let (stderr, writer) = io::pipe().unwrap();
        let mut waiter = tool.run(env::current_exe().unwrap());
        waiter.args([JOB, &job_ms.to_string()]).stderr(writer);
        waiter.stdout(readings.open(tool.path(READINGS)).unwrap());

        let mut queue = Self { tool, holder, gate, waiters: Vec::new(), stderr };
        for _ in 0..waiters {
            queue.waiters.push(waiter.spawn().unwrap());
        }
        eventually("all waiters have joined", || tool.entries() == waiters + 1);
        queue
    }

    /// Lets everyone through, and returns the seconds between successive jobs.
    pub fn drain(mut self) -> Vec<f64> {
        self.gate = None;
        io::copy(&mut self.stderr, &mut io::stderr()).unwrap();
        for process in self.processes() {
            assert!(process.wait().unwrap().success());
        }

        let file = self.tool.path(READINGS);
        let text = fs::read_to_string(&file).unwrap();
        fs::remove_file(file).unwrap();
        gaps(&text, self.waiters.len())
    }

    fn processes(&mut self) -> impl Iterator<Item = &mut Child> {
        self.waiters.iter_mut().chain([&mut self.holder])
    }
}

impl Drop for Queue<'_> {
    fn drop(&mut self) {
        for process in self.processes() {
            let _ = process.kill().and_then(|()| process.wait());
        }
    }
}
