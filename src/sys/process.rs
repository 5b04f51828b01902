//! Naming a process so that a reused pid, or one from elsewhere, is never taken for it.

use std::os::fd::OwnedFd;
use std::path::Path;
use std::sync::OnceLock;
use std::time::Duration;
use std::{fs, io, iter};

use anyhow::{Context, Result, ensure};
use procfs::process::{Process, Stat};
use rustix::io::Errno;
use rustix::process::{Pid, PidfdFlags, pidfd_open};
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh64::xxh64;

use super::clock::Instant;
use super::poll;

/// Where this process runs.
#[derive(Clone, Copy)]
pub struct Here {
    /// This boot of this machine.
    pub boot: u64,
    /// The PID namespace, within that boot.
    space: u64,
}

impl Here {
    pub fn get() -> Result<Self> {
        static HERE: OnceLock<Here> = OnceLock::new();
        if let Some(here) = HERE.get() {
            return Ok(*here);
        }
        let here =
            Self::read().context("mutex needs /proc, mounted for its own PID namespace (unshare has --mount-proc)")?;
        Ok(*HERE.get_or_init(|| here))
    }

    fn read() -> Result<Self> {
        let own = fs::read_link("/proc/self")?;
        ensure!(own == Path::new(&std::process::id().to_string()), "this one shows other process ids");
        let boot = xxh64(&super::read_short("/proc/sys/kernel/random/boot_id")?, 0);
        Ok(Self { boot, space: xxh64(fs::read_link("/proc/self/ns/pid")?.as_os_str().as_encoded_bytes(), boot) })
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ProcessId {
    pub pid: i32,
    /// When it had that pid. Whoever has it next starts later.
    seen: Instant,
    space: u64,
}

impl ProcessId {
    /// The process that has this pid now.
    pub fn of(pid: i32) -> Result<Self> {
        Ok(Self { pid, seen: Instant::now(), space: Here::get()?.space })
    }

    /// The process that was read, even if its pid has been reused since.
    pub fn started(process: &Stat) -> Result<Self> {
        Ok(Self { pid: process.pid, seen: start_of(process), space: Here::get()?.space })
    }

    fn is_here(&self) -> bool {
        Here::get().is_ok_and(|here| here.space == self.space)
    }

    pub fn is(&self, process: &Stat) -> bool {
        self.pid == process.pid && self.is_here() && start_of(process) <= self.seen
    }

    /// Quick, and false when in doubt: for a reused pid, or one of another namespace.
    pub fn has_ended(&self) -> bool {
        self.is_here() && pidfd(self.pid).is_ok_and(|pidfd| pidfd.is_none_or(poll::is_ready))
    }

    /// A pidfd, if the process is in this namespace and has not ended.
    pub fn open(&self) -> io::Result<Option<OwnedFd>> {
        if !self.is_here() {
            return Ok(None);
        }
        // Where /proc hides other users' processes, a pid in use gets the benefit of the doubt.
        let same = || stat(self.pid).is_none_or(|process| self.is(&process));
        Ok(pidfd(self.pid)?.filter(|fd| same() && !poll::is_ready(fd)))
    }
}

/// A descriptor that becomes readable when the process ends; `None` if there is no such process.
pub fn pidfd(pid: i32) -> io::Result<Option<OwnedFd>> {
    let Some(pid) = Pid::from_raw(pid.max(0)) else { return Ok(None) };
    match pidfd_open(pid, PidfdFlags::empty()) {
        Ok(fd) => Ok(Some(fd)),
        // The last two are how kernels say that the number is a thread's.
        Err(Errno::SRCH | Errno::INVAL | Errno::NOENT) => Ok(None),
        Err(error) => Err(error.into()),
    }
}

fn start_of(process: &Stat) -> Instant {
    Instant::from_uptime(Duration::from_millis(process.starttime * 1000 / procfs::ticks_per_second()))
}

/// Those of its main thread.
pub fn children(pid: i32) -> Vec<i32> {
    let listed = Process::new(pid).and_then(|process| process.task_main_thread()?.children());
    listed.unwrap_or_default().into_iter().map(|child| child as i32).collect()
}

pub fn stat(pid: i32) -> Option<Stat> {
    Process::new(pid).and_then(|process| process.stat()).ok()
}

/// This process, its parent, and so on up.
pub fn lineage() -> impl Iterator<Item = Stat> {
    let mut next = std::process::id() as i32;
    iter::from_fn(move || stat(next).inspect(|process| next = process.ppid))
}
