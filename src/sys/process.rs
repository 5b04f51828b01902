//! Forking, reaping, leaving the caller behind, and exiting.

use std::fs::File;
use std::os::fd::RawFd;
use std::time::Duration;

use anyhow::{Result, anyhow, ensure};
use nix::errno::Errno;
use nix::sys::wait::{Id, WaitPidFlag, WaitStatus, waitid};
use nix::unistd::{ForkResult, Pid, dup2_stderr, dup2_stdin, dup2_stdout};

use super::clock::{Instant, backoff};
use super::{os, signal, thread};
use crate::exit::Exit;

pub enum Fork {
    /// With the child's pid.
    Parent(i32),
    Child,
}

/// Fails if this process has other threads, after giving those that are ending a moment.
pub fn fork() -> Result<Fork> {
    let began = Instant::now();
    while !thread::is_only_one() {
        ensure!(began.elapsed() < Duration::from_secs(5), "cannot start a process while a thread is still running");
        std::thread::sleep(backoff(began, Duration::from_millis(50)));
    }
    // SAFETY: this is the only thread, so the child has no half-finished work of others.
    match unsafe { nix::unistd::fork() }.map_err(cannot_fork)? {
        ForkResult::Parent { child } => Ok(Fork::Parent(child.as_raw())),
        ForkResult::Child => Ok(Fork::Child),
    }
}

pub(super) fn cannot_fork(error: Errno) -> anyhow::Error {
    let cause = match error {
        Errno::EAGAIN => "the process limit has been reached; see ulimit -u, and the cgroup's pids.max",
        Errno::EPERM | Errno::ENOSYS => super::BLOCKED,
        other => other.desc(),
    };
    anyhow!("cannot start a process: {cause}")
}

pub fn own_pid() -> i32 {
    std::process::id().cast_signed()
}

/// 0 if the parent is outside this PID namespace.
pub fn parent_pid() -> i32 {
    nix::unistd::getppid().as_raw()
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ChildEvent {
    Ended(Exit),
    Stopped,
    Continued,
}

pub enum Reaped {
    Child(i32, ChildEvent),
    /// There are children, and nothing has happened to them.
    NothingNew,
    NoChildren,
}

/// Never waits. A child that has failed is first given to `inspect`, while /proc still shows it.
pub fn reap_any(inspect: impl FnOnce(i32)) -> Reaped {
    let changes = WaitPidFlag::WNOHANG | WaitPidFlag::WSTOPPED | WaitPidFlag::WCONTINUED;
    let next = waitid(Id::All, changes | WaitPidFlag::WEXITED | WaitPidFlag::WNOWAIT);
    match next {
        Ok(WaitStatus::StillAlive) => return Reaped::NothingNew,
        Ok(WaitStatus::Exited(child, 1..)) => inspect(child.as_raw()),
        _ => {}
    }
    wait(next.ok().and_then(|status| status.pid()).map_or(-1, Pid::as_raw), changes.bits())
}

/// Never waits.
pub fn check_child(pid: i32) -> Reaped {
    wait(pid, libc::WNOHANG | libc::WUNTRACED)
}

pub fn has_children() -> bool {
    waitid(Id::All, WaitPidFlag::WEXITED | WaitPidFlag::WNOHANG | WaitPidFlag::WNOWAIT) != Err(Errno::ECHILD)
}

/// Waits for a child to end. `None` if it has been reaped already.
pub fn reap(pid: i32) -> Option<Exit> {
    match wait(pid, 0) {
        Reaped::Child(_, ChildEvent::Ended(exit)) => Some(exit),
        _ => None,
    }
}

/// nix fails on a child that died of a real-time signal.
fn wait(pid: i32, options: i32) -> Reaped {
    let mut status = 0;
    // SAFETY: `status` is a valid place for the result.
    match Errno::result(unsafe { libc::waitpid(pid, &mut status, options) }) {
        Ok(0) => Reaped::NothingNew,
        Ok(child) if libc::WIFSTOPPED(status) => Reaped::Child(child, ChildEvent::Stopped),
        Ok(child) if libc::WIFCONTINUED(status) => Reaped::Child(child, ChildEvent::Continued),
        Ok(child) => Reaped::Child(child, ChildEvent::Ended(Exit::from_wait_status(status))),
        Err(Errno::EINTR) => wait(pid, options),
        Err(_) => Reaped::NoChildren,
    }
}

pub fn close_stdin() -> Result<()> {
    Ok(dup2_stdin(File::open("/dev/null")?)?)
}

/// Lets go of the caller's terminal, pipes and directory, so that this process can outlive it unnoticed.
///
/// `open` has the descriptors of this process at any time since its start.
pub fn let_go_of_caller(open: &[RawFd]) -> Result<()> {
    for &fd in open.iter().filter(|&&fd| fd > 2) {
        // SAFETY: std and nix open everything close-on-exec, so a descriptor without the flag
        // was inherited, and nothing here owns it.
        unsafe {
            if libc::fcntl(fd, libc::F_GETFD) == 0 {
                libc::close(fd);
            }
        }
    }
    let null = File::options().read(true).write(true).open("/dev/null")?;
    dup2_stdin(&null)?;
    dup2_stdout(&null)?;
    dup2_stderr(&null)?;
    Ok(std::env::set_current_dir("/")?)
}

/// Ends at once. Nothing is buffered, and the kernel closes the rest.
pub fn exit(exit: Exit) -> ! {
    let code = match exit {
        Exit::Code(code) => code.into(),
        Exit::Signal(number) => {
            // A core file of this program would overwrite the job's.
            os::role::forbid_core_file();
            signal::die_of(number);
            // The first process of a namespace cannot kill itself.
            128 + number
        }
    };
    // SAFETY: `_exit` has no preconditions.
    unsafe { libc::_exit(code) }
}
