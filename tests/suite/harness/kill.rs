//! Picks processes among a test's own, as `pkill` would among all, and stops or kills them.

use std::cmp::Reverse;
use std::iter::successors;

use nix::sys::signal::kill;
use nix::unistd::Pid;
use procfs::process::Process;

use super::{Signal, Store, eventually, is_alive, signal};

impl Store {
    /// Those of [`Self::processes`] that `is_wanted`.
    pub fn processes_where(&self, is_wanted: impl Fn(&Process) -> procfs::ProcResult<bool>) -> Vec<u32> {
        let matches = |pid: &u32| Process::new(pid.cast_signed()).and_then(|process| is_wanted(&process));
        self.processes().into_iter().filter(|pid| matches(pid).unwrap_or(false)).collect()
    }

    /// The processes that `ps` shows under this name.
    pub fn processes_named(&self, name: &str) -> Vec<u32> {
        self.processes_where(|process| Ok(process.stat()?.comm == name))
    }

    /// Waits until there is exactly one process of this name.
    #[track_caller]
    pub fn process_named(&self, name: &str) -> u32 {
        let mut found = Vec::new();
        eventually(&format!("there is one {name}"), || {
            found = self.processes_named(name);
            found.len() == 1
        });
        found[0]
    }

    /// The processes that run the binary under test, whatever they call themselves.
    pub fn mutex_processes(&self) -> Vec<u32> {
        self.processes_where(|process| Ok(process.exe()?.ends_with("mutex")))
    }

    /// Stops all of [`Self::mutex_processes`], even one that is started meanwhile.
    pub fn suspend_mutex_processes(&self) {
        eventually("every mutex process is stopped", || {
            let running: Vec<_> = self.mutex_processes().into_iter().filter(|&pid| !is_stopped(pid)).collect();
            signal_all(&running, Signal::SIGSTOP);
            running.is_empty()
        });
    }

    /// Kills all of [`Self::mutex_processes`] at once, and leaves jobs and scripts running.
    pub fn kill_mutex_processes(&self) {
        self.suspend_mutex_processes();
        kill_at_once(&self.mutex_processes());
    }
}

/// Signals processes that the test started. One that has just ended is no error.
pub fn signal_all(pids: &[u32], signal: Signal) {
    for pid in pids {
        let _ = kill(Pid::from_raw(pid.cast_signed()), signal);
    }
}

/// All stop before any dies, so that none can react to the end of another.
pub fn stop_and_kill(pids: &[u32]) {
    signal_all(pids, Signal::SIGSTOP);
    // Children go first. A parent's end may orphan their process group, whose members the kernel then continues.
    let parent = |pid: &i32| Some(Process::new(*pid).ok()?.stat().ok()?.ppid);
    let mut pids = pids.to_vec();
    pids.sort_by_cached_key(|pid| Reverse(successors(Some(pid.cast_signed()), parent).count()));
    signal_all(&pids, Signal::SIGKILL);
}

/// Returns when all are dead.
#[track_caller]
pub fn kill_at_once(pids: &[u32]) {
    assert!(!pids.is_empty(), "there is no process to kill");
    stop_and_kill(pids);
    eventually("the killed processes are gone", || !pids.iter().copied().any(is_alive));
}

/// Sends STOP, and returns once it has taken effect.
#[track_caller]
pub fn suspend(pid: u32) {
    signal(pid, Signal::SIGSTOP);
    eventually("the process stops", || is_stopped(pid));
}

pub fn is_stopped(pid: u32) -> bool {
    Process::new(pid.cast_signed()).and_then(|process| process.stat()).is_ok_and(|stat| stat.state == 'T')
}
