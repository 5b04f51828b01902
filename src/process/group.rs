//! The caller's process group, in which the job belongs and the supervisor does not.

use nix::unistd::{Pid, getpgid, getpgrp, getsid, setpgid, setsid};

use crate::model::signals::JobGroup;

/// Where the front was started. Both are 0 if they were made outside this PID namespace.
#[derive(Clone, Copy)]
pub struct CallersGroup {
    pub group: i32,
    session: i32,
}

impl CallersGroup {
    pub fn current() -> Self {
        Self { group: getpgrp().as_raw(), session: session_of(0).unwrap_or(0) }
    }

    /// Gets out of reach of signals to the group, but stays in the session, so that a job can still be put in the group.
    pub fn leave_group(self) {
        if self.group != 0 {
            let _ = setpgid(Pid::from_raw(0), Pid::from_raw(0));
        }
    }

    /// Puts a child that has not started its command in the caller's group.
    pub fn admit(self, job: i32) -> nix::Result<()> {
        if self.group == 0 {
            // The job is still in that group, and this process has no other way out of it.
            self.leave_session();
            return Ok(());
        }
        setpgid(Pid::from_raw(job), Pid::from_raw(self.group))
    }

    /// A group's leader cannot start a session, so this passes through the caller's group.
    pub fn leave_session(self) {
        if self.group != 0 {
            let _ = setpgid(Pid::from_raw(0), Pid::from_raw(self.group));
        }
        let _ = setsid();
    }

    pub fn of_job(self, pid: i32) -> JobGroup {
        if getpgid(Some(Pid::from_raw(pid))) == Ok(Pid::from_raw(self.group)) {
            JobGroup::Callers
        } else {
            JobGroup::Own
        }
    }

    /// Whether an orphan of this job is in a session of its own.
    pub fn is_daemon(self, orphan: i32, job: i32) -> bool {
        session_of(orphan).is_some_and(|session| ![self.session, job].contains(&session))
    }
}

/// It works even where /proc hides the process.
pub fn session_of(pid: i32) -> Option<i32> {
    getsid(Some(Pid::from_raw(pid))).ok().map(Pid::as_raw)
}
