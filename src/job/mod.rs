//! The command that `run` runs, from before its start to the end of its last process.

mod signals;
mod tree;
mod watched;

use std::ffi::OsString;
use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::time::Duration;

use anyhow::{Context, Result};
use rustix::process::{WaitOptions, wait};

use crate::exit::Exit;
use crate::hold::Subject;
use crate::hold::guard::Ward;
use crate::sys::clock::Instant;
use crate::sys::process::ProcessId;
use crate::sys::spawn::{Gated, exit_of};
use signals::Relay;
use tree::Tree;

pub use watched::Watched;

/// Long enough for most programs to load.
const HEAD_START: Duration = Duration::from_millis(2);

/// A job that has a process, so that its entry can name it, but has not begun.
pub struct Launch {
    pub process: ProcessId,
    program: OsString,
    gated: Gated,
    tree: Tree,
}

impl Launch {
    pub fn new(command: &[OsString], grace: Duration) -> Result<Self> {
        let tree = Tree::of_children(grace)?;
        let gated =
            Gated::new(command).context("cannot start a process for the job (mutex needs Linux 5.4 or later)")?;
        Ok(Self { process: ProcessId::of(gated.pid())?, program: command[0].clone(), gated, tree })
    }

    /// False if a signal has stopped or ended its process.
    pub fn is_usable(&self) -> bool {
        self.gated.is_waiting()
    }

    pub fn ward(&self) -> Ward {
        Ward::Holder { process: self.process, pidfd: self.gated.pidfd().as_raw_fd(), grace: Some(self.tree.grace) }
    }

    pub fn start(self, variables: &[(&str, String)]) -> Result<Job> {
        // Until here a signal acts on `mutex` as on any program, and the job never runs.
        let relay = Relay::new(self.process.pid)?;
        // So that its orphans come here, where they can be found.
        nix::sys::prctl::set_child_subreaper(true)?;
        let pidfd = self.gated.open(variables, HEAD_START).map_err(|error| cannot_run(&self.program, &error))?;
        Ok(Job { process: self.process, _pidfd: pidfd, relay, tree: self.tree, exit: None })
    }
}

fn cannot_run(program: &OsString, error: &io::Error) -> anyhow::Error {
    let text = program.to_string_lossy();
    let (exit, fix) = match error.kind() {
        io::ErrorKind::NotFound if std::path::Path::new(program).is_file() && text.contains('/') => {
            (Exit::NOT_FOUND, "the interpreter on its #! line is missing, or the file has Windows line endings")
        }
        io::ErrorKind::NotFound if text.contains(' ') => (Exit::NOT_FOUND, "for a shell line, use -c in place of --"),
        io::ErrorKind::NotFound => (Exit::NOT_FOUND, "check its spelling and PATH"),
        _ => (Exit::NOT_EXECUTABLE, "check that it is a program, and executable (chmod +x)"),
    };
    let cause = nix::errno::Errno::from_raw(error.raw_os_error().unwrap_or(libc::EINVAL)).desc();
    let cause = if exit == Exit::NOT_FOUND { "not found" } else { cause };
    exit.because(format!("cannot run '{text}': {cause}; {fix}"))
}

pub struct Job {
    process: ProcessId,
    /// Kept open for the guard.
    _pidfd: OwnedFd,
    relay: Relay,
    tree: Tree,
    exit: Option<Exit>,
}

impl Job {
    /// How it ended, once it has.
    pub fn exit(&self) -> Option<Exit> {
        self.exit
    }

    /// Orphans that came to this process are reaped here too.
    fn reap(&mut self) {
        while let Ok(Some((pid, status))) = wait(WaitOptions::NOHANG | WaitOptions::UNTRACED | WaitOptions::CONTINUED) {
            if pid.as_raw_pid() == self.process.pid && self.exit.is_none() {
                self.exit = exit_of(status);
                self.relay.notice_job(status.stopped());
            }
        }
    }
}

impl Subject for Job {
    fn advance(&mut self, guard: Option<i32>) -> bool {
        self.relay.pass_on(self.exit.is_none(), guard);
        self.reap();
        if !self.tree.is_stopping() {
            match self.exit {
                None => self.relay.follow_job_into_suspense(),
                Some(Exit::Code(_)) if !self.relay.told_to_stop => return true,
                Some(_) => self.stop(None, guard),
            }
        }
        if self.tree.is_stopping() && self.tree.advance(guard) {
            self.reap();
            return self.exit.is_some();
        }
        false
    }

    fn stop(&mut self, latest: Option<Instant>, guard: Option<i32>) {
        self.tree.stop(self.process, latest, guard);
    }

    fn is_child(&self) -> bool {
        true
    }

    fn wakers(&self) -> (Vec<BorrowedFd<'_>>, Option<Instant>) {
        let (mut fds, due) = self.tree.wakers();
        fds.push(self.relay.as_fd());
        (fds, due)
    }
}
