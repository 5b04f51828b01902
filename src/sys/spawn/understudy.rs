//! A child that sleeps until this process dies, and then execs this program afresh.

use std::ffi::c_int;
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd, RawFd};
use std::rc::Rc;
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::fs::{MemfdFlags, memfd_create};
use rustix::io::{Errno, FdFlags, fcntl_setfd};
use rustix::process::{Signal, pidfd_send_signal};
use rustix::thread::{UnshareFlags, unshare_unsafe};

use super::{Child, Strings, Task};

/// When the child steps in, and with what.
pub struct Cue<'a> {
    pub arguments: &'a [&'a str],
    /// What it will find on its stdin.
    pub input: Rc<[u8]>,
    /// This process's pidfd.
    pub parent: OwnedFd,
    /// Step in after this long even if this process lives.
    pub after: Option<Duration>,
    /// To stay open across the exec. The caller keeps them open while the child lives.
    pub descriptors: Vec<RawFd>,
    /// A pidfd. When that process ends, this one is continued in case it is stopped.
    pub subject: Option<RawFd>,
}

struct Part {
    arguments: Strings,
    environment: Strings,
    input: Rc<[u8]>,
    parent: OwnedFd,
    after: Option<Timespec>,
    descriptors: Vec<RawFd>,
    subject: Option<RawFd>,
}

/// Returns whether `second` alone ended the sleep.
fn sleep_on(first: BorrowedFd, second: BorrowedFd, limit: Option<&Timespec>) -> bool {
    let mut fds = [PollFd::new(&first, PollFlags::IN), PollFd::new(&second, PollFlags::IN)];
    while poll(&mut fds, limit) == Err(Errno::INTR) {}
    fds[0].revents().is_empty() && !fds[1].revents().is_empty()
}

impl Part {
    /// Returns only on failure.
    fn step_in(&self) -> Result<(), Errno> {
        // What follows must not reach a parent that still runs.
        // SAFETY: this child has one thread, and keeps every descriptor.
        unsafe { unshare_unsafe(UnshareFlags::FILES) }?;
        self.descriptors.iter().try_for_each(|&fd| fcntl_setfd(borrow(fd), FdFlags::empty()))?;
        let input = memfd_create(c"mutex", MemfdFlags::CLOEXEC)?;
        rustix::io::pwrite(&input, &self.input, 0)?;
        rustix::stdio::dup2_stdin(&input)?;
        let (arguments, environment) = (self.arguments.pointers.as_ptr(), self.environment.pointers.as_ptr());
        // SAFETY: both are null-terminated lists of C strings. `errno` is written
        // only on failure, and at worst mislabels an error of the parent's.
        unsafe { libc::execve(c"/proc/self/exe".as_ptr(), arguments, environment) };
        Ok(())
    }
}

fn borrow<'a>(fd: RawFd) -> BorrowedFd<'a> {
    // SAFETY: this is only given descriptors of a `Cue`, which asks that they stay open.
    unsafe { BorrowedFd::borrow_raw(fd) }
}

impl Task for Part {
    fn run(&self) -> c_int {
        // Out of reach of what is sent to the caller's process group.
        let _ = rustix::process::setpgid(None, None);
        let (parent, subject) = (self.parent.as_fd(), self.subject.map(borrow));
        if sleep_on(parent, subject.unwrap_or(parent), self.after.as_ref()) {
            let _ = pidfd_send_signal(parent, Signal::CONT);
            // With no lease to keep, nothing is left to do, and ending now spares the parent a wait.
            if self.after.is_none() {
                return 0;
            }
            sleep_on(parent, parent, self.after.as_ref());
        }
        let _ = self.step_in();
        // With no exec to be had, keeping the descriptors open still keeps the hold.
        if let Some(subject) = subject {
            sleep_on(subject, subject, None);
        }
        1
    }
}

/// Dropping it ends the child.
pub struct Understudy(Child<Part>);

impl Understudy {
    pub fn new(cue: Cue) -> io::Result<Self> {
        let part = Part {
            arguments: Strings::new(Vec::new(), cue.arguments)?,
            environment: Strings::environment(&[])?,
            input: cue.input,
            parent: cue.parent,
            after: cue.after.and_then(|after| after.try_into().ok()),
            descriptors: cue.descriptors,
            subject: cue.subject,
        };
        Child::start(part, 0).map(Self)
    }

    /// From here on it does nothing more, though it may take a moment to end.
    pub fn dismissed(self) -> Self {
        let _ = pidfd_send_signal(self.0.pidfd(), Signal::KILL);
        self
    }

    pub fn is_ready(&self) -> bool {
        self.0.is_running()
    }

    pub fn pid(&self) -> i32 {
        self.0.pid
    }
}
