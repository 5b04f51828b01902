//! The workers, which make call after call and inflict the faults.

use std::io::{BufRead, BufReader};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::panic::{self, AssertUnwindSafe};
use std::process::{Command, ExitStatus, Stdio};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::thread;
use std::time::{Duration, Instant, SystemTime};

use fastrand::Rng;

use super::fault::{Fault, WORKING};
use super::journal::{self, Call, Events, Journal, Lines, SERVER};
use super::plan::{self, GROUPS, PAUSE_TTL, Plan, Style, words};
use super::servers::{Servers, Trouble};
use super::victims::MARK;
use crate::harness::{DEADLINE, Launch, Store};

const WORKERS_PER_GROUP: usize = 4;
/// For each fault of the server, since nothing is granted during most of them.
const HOLDS_PER_OUTAGE: usize = 1500;

/// A run goes on until it has reached both counts.
pub struct Size {
    pub holds: usize,
    pub faults: usize,
}

pub struct Soak<'a> {
    store: &'a Store,
    size: Size,
    /// Added to the environment of every call.
    variables: Vec<(&'static str, String)>,
    journal: Journal,
    calls: AtomicUsize,
    holds: AtomicUsize,
    faults: AtomicUsize,
    hung: AtomicBool,
}

impl<'a> Soak<'a> {
    pub fn new(store: &'a Store, size: Size, variables: Vec<(&'static str, String)>) -> Self {
        Self {
            store,
            size,
            variables,
            journal: Journal::create(store),
            calls: AtomicUsize::new(0),
            holds: AtomicUsize::new(0),
            faults: AtomicUsize::new(0),
            hung: AtomicBool::new(false),
        }
    }

    /// `servers`, if given, are those of the store, and get faults too.
    pub fn run(&self, seed: usize, servers: Option<&mut dyn Servers>) -> Events {
        let mut rng = Rng::with_seed(seed as u64);
        thread::scope(|scope| {
            let start = |worker| {
                let rng = rng.fork();
                scope.spawn(move || self.work(rng, worker % GROUPS))
            };
            let workers: Vec<_> = (0..GROUPS * WORKERS_PER_GROUP).map(start).collect();
            let trouble = || servers.map_or(Vec::new(), |servers| self.trouble(&mut rng, servers));
            let troubles = panic::catch_unwind(AssertUnwindSafe(trouble)).unwrap_or_else(|failure| {
                // The workers must not go on with servers that may never be back.
                self.hung.store(true, Relaxed);
                panic::resume_unwind(failure)
            });
            let calls = workers.into_iter().flat_map(|worker| worker.join().unwrap()).collect();
            journal::read(self.store, calls, troubles)
        })
    }

    /// Goes through the servers' troubles again and again, from a random one.
    fn trouble(&self, rng: &mut Rng, servers: &mut dyn Servers) -> Vec<Trouble> {
        let mut inflicted = Vec::new();
        let mut due = 50;
        for &trouble in servers.troubles().iter().cycle().skip(rng.usize(..100)) {
            while self.holds.load(Relaxed) < due && !self.is_over() {
                thread::sleep(Duration::from_millis(20));
            }
            if self.is_over() {
                break;
            }
            self.journal.record(SERVER, &format!("{trouble:?}"));
            servers.suffer(rng, trouble);
            self.store.assert_free("probe --wait forever");
            self.journal.record(SERVER, "healed");
            inflicted.push(trouble);
            due = self.holds.load(Relaxed) + HOLDS_PER_OUTAGE.min(self.size.holds / 10);
        }
        inflicted
    }

    fn is_over(&self) -> bool {
        let Size { holds, faults } = self.size;
        let reached = self.holds.load(Relaxed) >= holds && self.faults.load(Relaxed) >= faults;
        // The bound on calls ends a run in which nothing is granted any more.
        reached || self.hung.load(Relaxed) || self.calls.load(Relaxed) > 5 * (holds + faults)
    }

    fn work(&self, mut rng: Rng, group: usize) -> Vec<Call> {
        let mut calls = Vec::new();
        while !self.is_over() {
            let mut plan = Plan::draw(&mut rng, plan::names(self.store, group));
            // More than the size asks for, since some faults come too late.
            let unlucky = 5 * rng.usize(..self.size.holds) < 6 * self.size.faults;
            let fault = (unlucky && plan.style.holds()).then(|| Fault::draw(&mut rng, self.store));
            if let Some(fault) = &fault {
                plan.work = plan.work.max(fault.work());
            }
            calls.push(self.call(&mut rng.fork(), plan, fault));
        }
        calls
    }

    fn call(&self, rng: &mut Rng, plan: Plan, fault: Option<Fault>) -> Call {
        let mut call = Call {
            id: self.calls.fetch_add(1, Relaxed),
            plan,
            fault: None,
            status: None,
            output: String::new(),
            began: SystemTime::now(),
            elapsed: Duration::ZERO,
            lines: Lines::default(),
        };
        let start = Instant::now();
        self.journal.record(call.id, "call");
        let line = self.command_line(&call);
        call.status = self.follow(rng, &line, &mut call, fault);
        self.journal.record(call.id, "return");
        call.elapsed = start.elapsed();
        self.hung.fetch_or(call.status.is_none(), Relaxed);
        call
    }

    /// Asks the store for what the command line needs. A damaged one may refuse.
    fn command_line(&self, call: &Call) -> Vec<String> {
        let Call { id, plan, .. } = call;
        let ask = |line: &str| {
            let answer = self.command(call, &words(line)).run();
            answer.status.success().then_some(answer)
        };
        let names = plan.names.join(" ");
        let status = format!("mutex status --json {names}");
        match plan.style {
            Style::Status => words(&status),
            Style::Force => words(&format!("mutex unlock --force {names}")),
            Style::History => words(&format!("mutex history --json {names}")),
            Style::Pause => plan.script(&format!("--ttl {} {names}", PAUSE_TTL.as_secs())),
            Style::Cancel => {
                let locks = ask(&status).map(|answer| answer.json()).unwrap_or_default();
                match locks["locks"][0]["waiters"][0]["token"].as_str() {
                    Some(token) => words(&format!("mutex cancel {} --token {token}", plan.names[0])),
                    None => words(&status),
                }
            }
            _ => {
                let read = plan.optimistic.then(|| ask(&format!("mutex revision {names}")));
                let revision = read.flatten().map(|answer| answer.stdout);
                if revision.is_some() {
                    self.journal.record(*id, "read");
                }
                plan.command_line(revision.as_deref())
            }
        }
    }

    fn command(&self, call: &Call, line: &[String]) -> Command {
        let mut command = self.store.command(&line[0]);
        command.args(&line[1..]).envs(self.variables.clone());
        command.env("CALL", call.id.to_string());
        command.env("WORK", call.plan.work.as_secs_f64().to_string());
        command
    }

    /// Runs `line` until all of its processes have closed their output.
    fn follow(&self, rng: &mut Rng, line: &[String], call: &mut Call, mut fault: Option<Fault>) -> Option<ExitStatus> {
        let mark = self.store.path(&call.id.to_string()).display().to_string();
        // Unlike a pipe, a socket can be read with a deadline.
        let (ours, theirs) = UnixStream::pair().unwrap();
        ours.set_read_timeout(Some(DEADLINE)).unwrap();
        let theirs = OwnedFd::from(theirs);
        let mut child = (self.command(call, line).env(MARK, &mark).process_group(0))
            .stdin(if fault.as_ref().is_some_and(Fault::holds_up_the_job) { Stdio::piped() } else { Stdio::null() })
            .stdout(theirs.try_clone().unwrap())
            .stderr(theirs)
            .spawn()
            .unwrap();

        let mut output = BufReader::new(ours);
        loop {
            if let Some(fault) = fault.take_if(|fault| fault.is_due(&call.output)) {
                self.journal.record(call.id, "fault");
                let account = fault.inflict(rng, &mut child, &mark, &self.store.address);
                self.journal.record(call.id, "fault-over");
                self.faults.fetch_add(account.is_some().into(), Relaxed);
                call.fault = account.map(|account| (fault.harm, account));
            }
            let seen = call.output.len();
            match output.read_line(&mut call.output) {
                Ok(0) => return Some(child.wait().unwrap()),
                Ok(_) => self.notice(call.id, &call.output[seen..]),
                Err(_) => {
                    child.kill().and_then(|()| child.wait()).unwrap();
                    return None;
                }
            }
        }
    }

    fn notice(&self, id: usize, line: &str) {
        if line == WORKING {
            self.holds.fetch_add(1, Relaxed);
        } else if line.split_whitespace().nth(2) == Some("queued") {
            self.journal.record(id, "queued");
        }
    }
}
