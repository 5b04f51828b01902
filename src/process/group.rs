//! The caller's process group, in which the job belongs, and which the supervisor leaves.

use nix::unistd::{Pid, getpgid, getpgrp, getsid, setpgid, setsid};

use crate::model::signals::JobGroup;

/// Where the front was started. Both are 0 if they were made outside this PID namespace.
#[derive(Clone, Copy)]
pub struct CallersGroup {
    pub group: i32,
    pub session: i32,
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

    /// Puts the job, if there is one, in the caller's group, and this process in a session of its own.
    ///
    /// Leaving only the group would not do. The job's end could then orphan the caller's group,
    /// to which the kernel sends HUP if one of its processes is stopped.
    pub fn leave_session(self, job: Option<i32>) -> nix::Result<()> {
        let set_group = |pid, group| setpgid(Pid::from_raw(pid), Pid::from_raw(group));
        // A group's leader cannot start a session, and gVisor hangs if one is started from the group of a child.
        // So this process passes through a group that the job makes for it.
        match job {
            _ if self.group == 0 => {}
            Some(job) => [(job, job), (0, job), (job, self.group)]
                .into_iter()
                .try_for_each(|(pid, group)| set_group(pid, group))?,
            None => set_group(0, self.group)?,
        }
        setsid().map(drop)
    }

    pub fn of_job(self, pid: i32) -> JobGroup {
        if getpgid(Some(Pid::from_raw(pid))) == Ok(Pid::from_raw(self.group)) {
            JobGroup::Callers
        } else {
            JobGroup::Own
        }
    }
}

/// It works even where /proc hides the process.
pub fn session_of(pid: i32) -> Option<i32> {
    getsid(Some(Pid::from_raw(pid))).ok().map(Pid::as_raw)
}
