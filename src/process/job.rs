//! The command that `run` runs, and what it leaves behind.

use std::ffi::OsString;
use std::os::fd::BorrowedFd;

use anyhow::Result;
use nix::errno::Errno;

use super::group::{CallersGroup, session_of};
use crate::exit::Exit;
use crate::sys::clock::Instant;
use crate::sys::exec::{Blueprint, Pending};
use crate::sys::os::process::Handle;
use crate::sys::os::role::{self, Role};
use crate::sys::os::{proc, process};
use crate::sys::process::{ChildEvent, Reaped, own_pid, reap, reap_any};
use crate::sys::process_id::ProcessId;
use crate::sys::signal;

pub struct Job {
    pub id: ProcessId,
    pub state: JobState,
    pub callers: CallersGroup,
    /// `None` for a job that another process started.
    process: Option<Pending>,
    /// Children of this process that are no part of the job.
    strangers: Vec<i32>,
    /// Set where orphans do not come to this process: a variable that only the job's processes have.
    marker: Option<String>,
    /// An orphan in one of these is no daemon.
    sessions: Vec<i32>,
    /// Whether it ignored HUP when it failed.
    ignored_hangups: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum JobState {
    Running,
    Stopped,
    Ended(Exit),
}

/// Whether the job may have left processes behind.
#[derive(Clone, Copy, PartialEq)]
pub enum Children {
    Some,
    None,
}

impl Job {
    /// Gives the job a process, so that its entry can name it. The command runs only after [`Self::start`].
    pub fn prepare(
        command: &[OsString],
        variables: &[&str],
        value_bytes: usize,
        inherited: &[BorrowedFd],
        callers: CallersGroup,
    ) -> Result<Self> {
        let pending = Pending::fork(&Blueprint { command, variables, value_bytes, inherited })?;
        let job = Self::adopt(process::identify(pending.pid)?, JobState::Running, callers, Vec::new());
        Ok(Self { process: Some(pending), ..job })
    }

    /// A job that has become this process's child, since its supervisor died.
    pub fn adopt(id: ProcessId, state: JobState, callers: CallersGroup, strangers: Vec<i32>) -> Self {
        let sessions = vec![callers.session, id.pid];
        Self { id, state, callers, process: None, strangers, marker: None, sessions, ignored_hangups: false }
    }

    /// Gives a `NAME=VALUE` that only the job's processes have, to find them by if its orphans cannot be adopted.
    pub fn recognize_by(&mut self, assignment: impl FnOnce() -> String) {
        self.marker = (!role::adopts_orphans()).then(assignment);
    }

    /// When to call [`Self::reap`], if no SIGCHLD will say so.
    pub fn recheck_at(&self) -> Option<Instant> {
        (self.marker.is_some() && self.exit().is_none()).then(|| Instant::after(Handle::POLL_INTERVAL))
    }

    /// Ends a process that was never started.
    pub fn discard(self) {
        if self.exit().is_none() {
            signal::send(self.id.pid, libc::SIGKILL);
            reap(self.id.pid);
        }
    }

    pub fn start(&mut self, variables: &[&str], values: &[String]) {
        self.process.iter_mut().for_each(|process| process.start(variables, values));
    }

    /// Waits for the exec, and returns its error if it failed.
    pub fn exec_error(&mut self) -> Option<Errno> {
        self.process.as_mut()?.exec_error()
    }

    pub fn exit(&self) -> Option<Exit> {
        if let JobState::Ended(exit) = self.state { Some(exit) } else { None }
    }

    /// Brings [`Self::state`] up to date. Orphans that came to this process are reaped here too.
    pub fn reap(&mut self) -> Children {
        loop {
            let reaped = reap_any(|failed| {
                self.ignored_hangups |= failed == self.id.pid && ignores_hangups(failed);
            });
            match reaped {
                Reaped::Child(pid, event) if pid == self.id.pid && self.exit().is_none() => {
                    self.state = match event {
                        ChildEvent::Ended(exit) => JobState::Ended(exit),
                        ChildEvent::Stopped => JobState::Stopped,
                        ChildEvent::Continued => JobState::Running,
                    }
                }
                Reaped::Child(pid, ChildEvent::Ended(_)) => self.strangers.retain(|&stranger| stranger != pid),
                Reaped::Child(..) => {}
                Reaped::NoChildren if self.marker.is_none() => return Children::None,
                Reaped::NothingNew | Reaped::NoChildren => {
                    if self.marker.is_some()
                        && self.process.is_none()
                        && self.exit().is_none()
                        && process::has_ended_here(self.id)
                    {
                        // It was not this process's child, so its status is lost.
                        self.state = JobState::Ended(Exit::UNAVAILABLE);
                    }
                    return Children::Some;
                }
            }
        }
    }

    /// Once the job is reaped, its pid may be another's.
    pub fn signal(&self, number: i32) {
        if self.exit().is_none() {
            signal::send(self.id.pid, number);
        }
    }

    /// For a job that is about to be signalled. What runs below it now stays part of it, even if it is in
    /// a session of its own, as under `su -c`, and is orphaned as the job ends.
    pub fn note_sessions(&mut self) {
        let mut unvisited: Vec<_> = self.roots().iter().map(|root| root.pid).collect();
        // A child that has ended still shows its session, until it is reaped.
        while let Some(pid) = unvisited.pop() {
            self.sessions.extend(session_of(pid).filter(|session| !self.sessions.contains(session)));
            // A nested call sees to its own job, and has adopted that job's daemons.
            unvisited.extend(proc::children(pid).into_iter().filter(|&child| !is_supervisor(child)));
        }
    }

    /// An orphan that is in a session of its own.
    fn is_daemon(&self, pid: i32) -> bool {
        pid != self.id.pid && session_of(pid).is_some_and(|session| !self.sessions.contains(&session))
    }

    /// The job, and the orphans below it that are not daemons. All its other processes descend from these.
    pub fn roots(&self) -> Vec<ProcessId> {
        let mut seen = self.strangers.clone();
        let mut roots = Vec::new();
        // One that ends meanwhile leaves its children to this process, so the list is read until it has nothing new.
        loop {
            let mut orphans = proc::children(own_pid());
            let marked = self.marker.iter().flat_map(|marker| proc::started_with(marker)).collect::<Vec<_>>();
            orphans
                .extend(marked.iter().filter(|it| marked.iter().all(|other| other.pid != it.parent)).map(|it| it.pid));
            orphans.retain(|pid| !seen.contains(pid));
            if orphans.is_empty() {
                return roots;
            }
            while let Some(pid) = orphans.pop() {
                seen.push(pid);
                if is_supervisor(pid) {
                    // A nested call's supervisor has a session of its own, but its job is still part of this one.
                    orphans.extend(proc::children(pid));
                } else if !self.is_daemon(pid) {
                    roots.extend(process::identify(pid).ok().filter(|&root| !process::has_ended_here(root)));
                }
            }
        }
    }

    /// A process that the ended job has left running, other than a daemon or one under `nohup`.
    pub fn leftover(&self) -> Option<ProcessId> {
        // If the job itself ignored HUP, so do all its children, and there is no telling.
        let can_tell = !self.ignored_hangups && !signal::is_ignored(libc::SIGHUP);
        self.roots().into_iter().rev().find(|root| !(can_tell && ignores_hangups(root.pid)))
    }
}

fn is_supervisor(pid: i32) -> bool {
    proc::info(pid).is_some_and(|process| process.has_role(Role::Supervisor))
}

fn ignores_hangups(pid: i32) -> bool {
    proc::info(pid).is_some_and(|process| process.ignores(libc::SIGHUP))
}
