//! A queue of real waiters behind one holder, and the time from each job to the next.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::OpenOptionsExt;
use std::process::{Child, Command};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use nix::sys::stat::Mode;
use nix::unistd::mkfifo;

use crate::harness::eventually;
use crate::job;
use crate::timing::{interleave, median};
use crate::tool::Tool;

/// Time for the last waiter to fall asleep after it has joined.
const SETTLE: Duration = Duration::from_millis(50);

const READINGS: &str = "readings";

/// The seconds from one job's end to the next one's start, for each tool.
pub fn hand_off(rounds: usize, waiters: usize, job_ms: u64, tools: &[Tool]) -> Vec<f64> {
    interleave(rounds, &mut Vec::from_iter(tools), |tool| {
        let queue = Queue::form(tool, waiters, job_ms);
        thread::sleep(SETTLE);
        median(queue.drain().complete().gaps())
    })
}

/// A caller whose job runs until it is released.
pub struct Holder {
    process: Child,
    /// The job ends when this is closed.
    gate: Option<File>,
}

impl Holder {
    /// `run` makes the caller, given its job. Returns when that job runs.
    pub fn start(tool: &Tool, run: impl FnOnce(&str) -> Command) -> Self {
        // A FIFO, because `etcdctl lock` gives its job no stdin.
        let fifo = tool.path("gate");
        mkfifo(&fifo, Mode::S_IRWXU).unwrap();
        let process = run(&format!("cat {}", fifo.display())).spawn().unwrap();
        let mut holder = Self { process, gate: None };
        eventually("the holder's job runs", || {
            holder.gate = File::options().write(true).custom_flags(libc::O_NONBLOCK).open(&fifo).ok();
            holder.gate.is_some()
        });
        fs::remove_file(fifo).unwrap();
        holder
    }

    pub fn release(&mut self) {
        self.gate = None;
    }

    /// Releases, and tells whether the caller kept its lock to the end.
    pub fn finish(&mut self) -> bool {
        self.release();
        self.process.wait().unwrap().success()
    }
}

impl Drop for Holder {
    fn drop(&mut self) {
        let _ = self.process.kill().and_then(|()| self.process.wait());
    }
}

pub struct Queue<'a> {
    tool: &'a Tool,
    pub holder: Holder,
    pub waiters: Vec<Child>,
    /// Copies the waiters' stderr, and so ends when the last of them does.
    errors: Option<JoinHandle<io::Result<u64>>>,
}

impl<'a> Queue<'a> {
    /// Plain waiters, with jobs of this length. Returns when they all have their places.
    pub fn form(tool: &'a Tool, waiters: usize, job_ms: u64) -> Self {
        let job = job::lasting(job_ms);
        Self::form_of(tool, (0..waiters).map(|_| tool.run(&job)))
    }

    /// Returns when each of `waiters` has its place, or has given up.
    pub fn form_of(tool: &'a Tool, waiters: impl Iterator<Item = Command>) -> Self {
        let holder = Holder::start(tool, |job| tool.run(job));
        // A file, because a pipe would wake this process in the middle of each hand-off.
        let readings = File::options().create(true).append(true).open(tool.path(READINGS)).unwrap();
        readings.set_len(0).unwrap();
        let (reader, stderr) = io::pipe().unwrap();
        let errors = thread::spawn(move || io::copy(&mut &reader, &mut io::stderr()));
        let mut queue = Self { tool, holder, waiters: Vec::new(), errors: Some(errors) };
        for mut waiter in waiters {
            waiter.stdout(readings.try_clone().unwrap()).stderr(stderr.try_clone().unwrap());
            queue.waiters.push(waiter.spawn().unwrap());
        }
        eventually("all waiters have joined", || {
            let ended = queue.waiters.iter_mut().filter_map(|waiter| waiter.try_wait().unwrap()).count();
            ended == queue.waiters.len() || tool.entries() + ended > queue.waiters.len()
        });
        queue
    }

    /// What the jobs have read from the clock so far.
    pub fn readings(&self) -> Vec<u128> {
        let text = fs::read_to_string(self.tool.path(READINGS)).unwrap();
        text.lines().map(|reading| reading.parse().unwrap()).collect()
    }

    /// Lets everyone through.
    pub fn drain(mut self) -> Drained {
        self.holder.release();
        // Waiting for each waiter would wake this process in the middle of each hand-off.
        self.errors.take().unwrap().join().unwrap().unwrap();
        let ends = self.waiters.iter_mut().map(|waiter| waiter.wait().unwrap().success());
        let lost = ends.chain([self.holder.finish()]).filter(|&succeeded| !succeeded).count();
        Drained { readings: self.readings(), lost }
    }
}

impl Drop for Queue<'_> {
    fn drop(&mut self) {
        // From the back, so that no waiter is woken by the end of the one before it.
        for waiter in self.waiters.iter_mut().rev() {
            let _ = waiter.kill().and_then(|()| waiter.wait());
        }
    }
}

pub struct Drained {
    readings: Vec<u128>,
    /// The callers, the holder included, that did not succeed.
    pub lost: usize,
}

impl Drained {
    pub fn complete(self) -> Self {
        assert_eq!(self.lost, 0, "callers failed");
        self
    }

    /// The seconds between successive jobs.
    pub fn gaps(&self) -> Vec<f64> {
        assert!(self.readings.is_sorted(), "jobs overlapped");
        let between_jobs = self.readings.windows(2).skip(1).step_by(2);
        between_jobs.map(|pair| job::seconds_between(pair[0], pair[1])).collect()
    }
}
