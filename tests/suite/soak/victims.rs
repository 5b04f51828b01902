//! Finds the processes of one call, and never any other.

use std::os::fd::OwnedFd;
use std::process::Child;
use std::{fmt, fs};

use fastrand::Rng;
use rustix::process::{Pid, PidfdFlags, Signal, kill_process_group, pidfd_open, pidfd_send_signal};

/// Set in the environment of the call that a fault is meant for, to a value that no other has.
pub const MARK: &str = "SOAK_VICTIM";

#[derive(Clone, Copy, PartialEq)]
pub enum Target {
    /// The process that the worker started: `mutex run`, or a script.
    First,
    /// Its process group, as from a terminal or a CI runner.
    Group,
    /// Any one process whose name starts with this.
    One(&'static str),
    /// All that `pkill -x mutex` would take, and one shell.
    FrontAndShell,
    /// Every process of `mutex`, whatever its name.
    Mutex,
    /// Every process, as from a service manager.
    All,
}

pub enum Victims {
    Group(Pid),
    Each(Vec<Victim>),
}

pub struct Victim {
    handle: OwnedFd,
    name: String,
    pid: i32,
}

impl Victims {
    /// `call` must lead its own group, and not have been reaped.
    pub fn find(rng: &mut Rng, target: Target, call: &Child, mark: &str) -> Option<Self> {
        let first = call.id().cast_signed();
        let named =
            |prefix: &str| -> Vec<_> { pids_from(first).filter_map(|pid| Victim::open(pid, prefix, mark)).collect() };
        let found: Vec<_> = match target {
            Target::Group => return Some(Self::Group(Pid::from_child(call))),
            Target::First => Victim::open(first, "", mark).into_iter().collect(),
            Target::One(prefix) => rng.choice(named(prefix)).into_iter().collect(),
            Target::FrontAndShell => named("mutex").into_iter().chain(rng.choice(named("sh"))).collect(),
            Target::Mutex => named("mutex").into_iter().chain(named("lock-")).collect(),
            Target::All => named(""),
        };
        (!found.is_empty()).then_some(Self::Each(found))
    }

    /// A process that has just ended is no error.
    pub fn signal(&self, signal: Signal) {
        match self {
            Self::Group(leader) => _ = kill_process_group(*leader, signal),
            Self::Each(victims) => victims.iter().for_each(|victim| _ = pidfd_send_signal(&victim.handle, signal)),
        }
    }
}

impl fmt::Display for Victims {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Group(_) => f.write_str("the group"),
            Self::Each(victims) => victims.iter().try_for_each(|victim| write!(f, "[{} {}]", victim.name, victim.pid)),
        }
    }
}

/// Passes over older processes, for speed, unless pids have wrapped around since.
fn pids_from(first: i32) -> impl Iterator<Item = i32> {
    let load = fs::read_to_string("/proc/loadavg").unwrap();
    let newest: i32 = load.split_whitespace().last().unwrap().parse().unwrap();
    let entries = fs::read_dir("/proc").unwrap().flatten();
    let pids = entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok());
    pids.filter(move |&pid| pid >= first || newest < first)
}

impl Victim {
    /// The process, if it has the mark and its name starts with `prefix`.
    fn open(pid: i32, prefix: &str, mark: &str) -> Option<Self> {
        // Opened before the mark is read, so that a reused pid is never signalled.
        let handle = pidfd_open(Pid::from_raw(pid)?, PidfdFlags::empty()).ok()?;
        let read = |file| fs::read_to_string(format!("/proc/{pid}/{file}")).ok();
        let name = read("comm").filter(|name| name.starts_with(prefix))?;
        read("environ").filter(|variables| variables.contains(&format!("{MARK}={mark}\0")))?;
        Some(Self { handle, name: name.trim().into(), pid })
    }
}
