//! The front's part in signals: reporting those that reach it or the caller's group, and following the job into suspension.
//!
//! `model::signals` says what becomes of the reports.

use std::io::{self, PipeReader, Read, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::time::Duration;

use anyhow::Result;

use super::group::session_of;
use crate::exit::Exit;
use crate::model::signals::Receiver;
use crate::sys::clock::Instant;
use crate::sys::os::proc;
use crate::sys::os::role::{self, Role};
use crate::sys::os::signal_queue::{Delivery, Sender, SignalQueue};
use crate::sys::process::{self, Fork, own_pid};
use crate::sys::{poll, signal};

/// A job that is over by then needs no witness, and no job has set up its handlers sooner.
const WITNESS_DELAY: Duration = Duration::from_millis(1);

/// Blocks every signal for good, in this process and in those that it forks.
pub struct FrontSignals {
    pub queue: SignalQueue,
    job: Option<i32>,
    witness: Witness,
    /// The stop signal that came last, unless a CONT has since.
    suspension: Option<i32>,
    job_is_stopped: bool,
}

/// A process in the caller's group that does nothing but report the signals that it gets.
enum Witness {
    None,
    Due(Instant),
    Running(i32, PipeReader),
}

impl FrontSignals {
    pub fn new() -> Result<Self> {
        Ok(Self {
            queue: SignalQueue::new()?,
            job: None,
            witness: Witness::None,
            suspension: None,
            job_is_stopped: false,
        })
    }

    pub fn job_started(&mut self, pid: i32) {
        self.job = Some(pid);
        self.witness = Witness::Due(Instant::after(WITNESS_DELAY));
    }

    pub fn witness(&self) -> Option<i32> {
        if let Witness::Running(pid, _) = self.witness { Some(pid) } else { None }
    }

    /// Every signal since the last call, by whom it reached.
    pub fn take(&mut self) -> Vec<(Receiver, i32)> {
        let mut reports = Vec::new();
        while let Some(Delivery { number, sender }) = self.queue.next() {
            match number {
                libc::SIGCHLD => continue,
                libc::SIGTSTP | libc::SIGTTIN | libc::SIGTTOU => self.suspension = Some(number),
                libc::SIGCONT => self.suspension = None,
                _ => {}
            }
            let reached_group = match (sender, number) {
                // A SIGPIPE of this process's own.
                (Sender::Process(pid), _) if pid == own_pid() => continue,
                // What the job sends must not come back to it.
                (Sender::Process(pid), _) => Some(pid) == self.job,
                // A timer that the caller set before it exec'd `mutex`.
                (Sender::Kernel, libc::SIGALRM) => false,
                // A hang-up goes to the session's leader alone.
                (Sender::Kernel, libc::SIGHUP | libc::SIGCONT) => session_of(0) != Some(own_pid()),
                (Sender::Kernel, _) => true,
            };
            reports.push((Receiver::Front, number));
            reports.extend(reached_group.then_some((Receiver::Witness, number)));
        }
        reports.extend(self.hear_witness().into_iter().map(|number| (Receiver::Witness, number.into())));
        reports
    }

    fn hear_witness(&mut self) -> Vec<u8> {
        match &mut self.witness {
            Witness::Due(at) if at.has_passed() => self.witness = self.start_witness().unwrap_or(Witness::None),
            Witness::Running(_, reports) if poll::is_ready(&*reports) => {
                let mut numbers = [0; 64];
                match reports.read(&mut numbers) {
                    Ok(count @ 1..) => return numbers[..count].to_vec(),
                    _ => self.dismiss_witness(),
                }
            }
            _ => {}
        }
        Vec::new()
    }

    fn start_witness(&self) -> Result<Witness> {
        let (reader, mut writer) = io::pipe()?;
        if let Fork::Parent(pid) = process::fork()? {
            return Ok(Witness::Running(pid, reader));
        }
        role::rename(Role::Witness);
        drop(reader);
        // The pipe polls as ready once the front has ended.
        while poll::wait(&[self.queue.as_fd(), writer.as_fd()], None).is_ok_and(|ready| !ready[1]) {
            while let Some(delivery) = self.queue.next() {
                let _ = writer.write(&[delivery.number as u8]);
            }
        }
        process::exit(Exit::SUCCESS)
    }

    pub fn dismiss_witness(&mut self) {
        // Unless another part of this process has reaped it, its pid cannot be another's.
        if let Witness::Running(pid, _reports) = std::mem::replace(&mut self.witness, Witness::None)
            && let process::Reaped::NothingNew | process::Reaped::Child(_, process::ChildEvent::Stopped) =
                process::check_child(pid)
        {
            signal::send(pid, libc::SIGKILL);
            process::reap(pid);
        }
    }

    pub fn job_stopped(&mut self) {
        self.job_is_stopped = true;
        // A job may also stop itself, and then a shell with job control is waiting for this process.
        let leads_terminal_job =
            |own: proc::Info| own.foreground_group.is_some() && own.group == own.pid && own.session != own.pid;
        if self.suspension.is_none() && proc::info(own_pid()).is_some_and(leads_terminal_job) {
            self.suspension = Some(libc::SIGTSTP);
        }
    }

    pub fn job_continued(&mut self) {
        self.job_is_stopped = false;
    }

    pub fn job_ended(&mut self) {
        self.job_is_stopped = false;
        if let Witness::Due(_) = self.witness {
            self.witness = Witness::None;
        }
    }

    /// The shell takes its terminal back only when its own child stops.
    pub fn follow_job_into_suspension(&mut self) {
        if let Some(stop) = self.suspension.take_if(|_| self.job_is_stopped || self.job.is_none()) {
            signal::suspend(stop);
        }
    }

    /// [`Self::take`] is due when one of these is ready, or at that time.
    pub fn wakers(&self) -> (Vec<BorrowedFd<'_>>, Option<Instant>) {
        match &self.witness {
            Witness::None => (vec![self.queue.as_fd()], None),
            Witness::Due(at) => (vec![self.queue.as_fd()], Some(*at)),
            Witness::Running(_, reports) => (vec![self.queue.as_fd(), reports.as_fd()], None),
        }
    }
}
