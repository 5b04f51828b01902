//! Passing signals on to the job, each once.
//!
//! The job stays in the caller's process group, so the terminal reaches it
//! directly. Only what was sent to `mutex` alone needs passing on.

use std::os::fd::{AsFd, BorrowedFd};

use nix::sys::signal::{SigSet, Signal};
use nix::sys::signalfd::{SfdFlags, SignalFd, siginfo};
use nix::unistd::{Pid, getpgid, getpgrp, getpid, getsid};

use crate::sys::{process, signal};

pub struct Relay {
    signals: SignalFd,
    job: Pid,
    /// The stop signal that came last, unless a CONT has since.
    suspension: Option<Signal>,
    job_is_stopped: bool,
    pub told_to_stop: bool,
}

impl Relay {
    /// Blocks every signal for good.
    pub fn new(job: i32) -> nix::Result<Self> {
        let all = SigSet::all();
        all.thread_block()?;
        let signals = SignalFd::with_flags(&all, SfdFlags::SFD_CLOEXEC | SfdFlags::SFD_NONBLOCK)?;
        Ok(Self { signals, job: Pid::from_raw(job), suspension: None, job_is_stopped: false, told_to_stop: false })
    }

    /// Takes every pending signal. Once the job is reaped, its pid is not ours to use.
    pub fn pass_on(&mut self, job_lives: bool, guard: Option<i32>) {
        while let Ok(Some(info)) = self.signals.read_signal() {
            let number = info.ssi_signo as i32;
            match Signal::try_from(number) {
                Ok(Signal::SIGCHLD) => continue,
                Ok(end @ (Signal::SIGTERM | Signal::SIGINT)) => self.told_to_stop |= !signal::is_ignored(end),
                Ok(stop @ (Signal::SIGTSTP | Signal::SIGTTIN | Signal::SIGTTOU)) => self.suspension = Some(stop),
                Ok(Signal::SIGCONT) => self.suspension = None,
                _ => {}
            }
            if job_lives && self.missed_the_job(&info, guard) {
                signal::send(self.job, number);
            }
        }
    }

    fn missed_the_job(&self, info: &siginfo, guard: Option<i32>) -> bool {
        match (info.ssi_code, info.ssi_signo as i32) {
            // Not a SIGPIPE of our own, or the guard's wake-up call.
            (libc::SI_USER | libc::SI_QUEUE | libc::SI_TKILL, _) => {
                ![Some(getpid().as_raw()), guard].contains(&Some(info.ssi_pid as i32))
            }
            // A timer that the caller set before it exec'd `mutex`.
            (libc::SI_KERNEL, libc::SIGALRM) => true,
            // A hang-up goes to the session's leader alone.
            (libc::SI_KERNEL, libc::SIGHUP | libc::SIGCONT) if getsid(None) == Ok(getpid()) => true,
            (libc::SI_KERNEL, _) => getpgid(Some(self.job)) != Ok(getpgrp()),
            _ => false,
        }
    }

    /// Call when the job has stopped or continued.
    pub fn notice_job(&mut self, is_stopped: bool) {
        self.job_is_stopped = is_stopped;
        // A job may also stop itself, and then a shell with job control is waiting for this process.
        let leads_terminal_job = || {
            process::stat(getpid().as_raw())
                .is_some_and(|own| own.tty_nr != 0 && own.pgrp == own.pid && own.session != own.pid)
        };
        if is_stopped && self.suspension.is_none() && leads_terminal_job() {
            self.suspension = Some(Signal::SIGTSTP);
        }
    }

    /// The shell takes its terminal back only when its own child stops.
    pub fn follow_job_into_suspense(&mut self) {
        if let Some(stop) = self.suspension.take_if(|_| self.job_is_stopped) {
            signal::suspend(stop);
        }
    }
}

impl AsFd for Relay {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.signals.as_fd()
    }
}
