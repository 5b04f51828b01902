//! Stopping a job with all its descendants: TERM, and KILL after the grace.

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::time::Duration;

use anyhow::Result;
use nix::unistd::{getpid, getsid};
use procfs::process::{Stat, all_processes};
use rustix::process::{Signal, WaitId, WaitIdOptions, pidfd_send_signal, waitid};

use crate::sys::clock::{Instant, earliest};
use crate::sys::process::ProcessId;

pub struct Tree {
    pub grace: Duration,
    /// If orphans come to this process: the children that it had before the job.
    elders: Option<Vec<ProcessId>>,
    stop: Option<Stop>,
}

struct Stop {
    job: ProcessId,
    members: Vec<ProcessId>,
    /// `None` once it has come.
    kill_at: Option<Instant>,
    /// One member at a time is enough, since all must end.
    awaited: Option<OwnedFd>,
}

fn processes() -> Vec<Stat> {
    let all = all_processes().into_iter().flatten().filter_map(|process| process.ok()?.stat().ok());
    all.filter(|process| process.state != 'Z' || process.num_threads > 1).collect()
}

fn send(process: &ProcessId, signals: &[Signal]) {
    if let Ok(Some(pidfd)) = process.open() {
        // One that is not ours to signal keeps the lock until it ends.
        let _ = signals.iter().try_for_each(|&signal| pidfd_send_signal(&pidfd, signal));
    }
}

impl Tree {
    /// For a job that this process is about to start. Its orphans will come here.
    pub fn of_children(grace: Duration) -> Result<Self> {
        // A shell that execs `mutex` hands it its background jobs.
        let any = waitid(WaitId::All, WaitIdOptions::EXITED | WaitIdOptions::NOHANG | WaitIdOptions::NOWAIT).is_ok();
        let children = if any { crate::sys::process::children(getpid().as_raw()) } else { Vec::new() };
        Ok(Self { grace, elders: Some(children.into_iter().map(ProcessId::of).collect::<Result<_>>()?), stop: None })
    }

    /// For a job whose parent is gone.
    pub fn of_stranger(grace: Duration) -> Self {
        Self { grace, elders: None, stop: None }
    }

    pub fn is_stopping(&self) -> bool {
        self.stop.is_some()
    }

    pub fn stop(&mut self, job: ProcessId, latest: Option<Instant>, guard: Option<i32>) {
        match &mut self.stop {
            Some(stop) => stop.kill_at = stop.kill_at.and_then(|at| earliest([Some(at), latest])),
            None => {
                let kill_at = earliest([Some(Instant::now() + self.grace), latest]);
                let mut stop = Stop { job, members: vec![job], kill_at, awaited: None };
                stop.gather(self.elders.as_deref(), guard);
                // A stopped process acts on TERM only once it is continued.
                stop.members.iter().for_each(|member| send(member, &[Signal::TERM, Signal::CONT]));
                self.stop = Some(stop);
            }
        }
    }

    /// Returns whether all have ended. What a member starts while it cleans up is left
    /// alone until that member is gone or the grace is over.
    pub fn advance(&mut self, guard: Option<i32>) -> bool {
        let Some(stop) = &mut self.stop else { return false };
        if stop.kill_at.take_if(|at| at.has_passed()).is_some() {
            // Listing processes can take longer than a lease has left. Killing first would hide their children.
            stop.members.iter().for_each(|member| send(member, &[Signal::STOP]));
        }
        loop {
            if stop.kill_at.is_none() || stop.members.is_empty() {
                stop.gather(self.elders.as_deref(), guard);
                let signals: &[_] =
                    if stop.kill_at.is_none() { &[Signal::KILL] } else { &[Signal::TERM, Signal::CONT] };
                stop.members.iter().for_each(|member| send(member, signals));
            }
            if stop.members.is_empty() {
                return true;
            }
            while let Some(member) = stop.members.last() {
                match member.open() {
                    Ok(None) => stop.members.pop(),
                    living => {
                        stop.awaited = living.ok().flatten();
                        return false;
                    }
                };
            }
        }
    }

    pub fn wakers(&self) -> (Vec<BorrowedFd<'_>>, Option<Instant>) {
        let Some(stop) = &self.stop else { return (Vec::new(), None) };
        let retry = stop.awaited.is_none().then(|| Instant::now() + Duration::from_millis(50));
        (stop.awaited.iter().map(AsFd::as_fd).collect(), earliest([stop.kill_at, retry]))
    }
}

impl Stop {
    /// Makes `members` those that live, the orphans that are no daemons, and all below them.
    fn gather(&mut self, elders: Option<&[ProcessId]>, guard: Option<i32>) {
        let (own_pid, own_session) = (getpid().as_raw(), getsid(None).map_or(0, |session| session.as_raw()));
        let is_orphan = |process: &Stat| {
            let adopted =
                elders.is_some_and(|elders| process.ppid == own_pid && !elders.iter().any(|elder| elder.is(process)));
            adopted && Some(process.pid) != guard && [own_session, self.job.pid].contains(&process.session)
        };
        let (mut found, mut rest): (Vec<_>, Vec<_>) = processes()
            .into_iter()
            .partition(|process| is_orphan(process) || self.members.iter().any(|member| member.is(process)));
        let mut next = 0;
        while let Some(parent) = found.get(next).map(|parent| parent.pid) {
            found.extend(rest.extract_if(.., |process| process.ppid == parent));
            next += 1;
        }
        self.members = found.iter().filter_map(|process| ProcessId::started(process).ok()).collect();
        // /proc may hide a job that changed its user.
        if !found.iter().any(|process| self.job.is(process)) && self.job.open().is_ok_and(|job| job.is_some()) {
            self.members.push(self.job);
        }
    }
}
