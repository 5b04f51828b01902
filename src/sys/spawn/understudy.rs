//! A child that sleeps until this process dies, and then execs this program afresh.

use std::ffi::c_int;
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd, RawFd};
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::{Errno, FdFlags, fcntl_setfd};

use super::{Child, Strings, Task};

/// When the child steps in, and with what.
pub struct Cue<'a> {
    pub arguments: &'a [&'a str],
    /// This process's pidfd.
    pub parent: OwnedFd,
    /// Step in after this long even if this process lives.
    pub after: Option<Duration>,
    /// To stay open across the exec. The caller keeps them open while the child lives.
    pub descriptors: Vec<RawFd>,
    /// Should the exec fail, the child just keeps them open until this one is ready.
    pub last_resort: Option<RawFd>,
}

struct Part {
    arguments: Strings,
    environment: Strings,
    parent: OwnedFd,
    after: Option<Timespec>,
    descriptors: Vec<RawFd>,
    last_resort: Option<RawFd>,
}

fn sleep_on(fd: BorrowedFd, limit: Option<&Timespec>) {
    while poll(&mut [PollFd::new(&fd, PollFlags::IN)], limit) == Err(Errno::INTR) {}
}

impl Task for Part {
    fn run(&self) -> c_int {
        // SAFETY: `Cue` asks that these stay open.
        let borrow = |fd| unsafe { BorrowedFd::borrow_raw(fd) };
        // Out of reach of what is sent to the caller's process group.
        let _ = rustix::process::setpgid(None, None);
        sleep_on(self.parent.as_fd(), self.after.as_ref());
        // The flags below must not reach a parent that still runs.
        // SAFETY: this child has one thread, and keeps every descriptor.
        let _ = unsafe { rustix::thread::unshare_unsafe(rustix::thread::UnshareFlags::FILES) };
        for &fd in &self.descriptors {
            let _ = fcntl_setfd(borrow(fd), FdFlags::empty());
        }
        // SAFETY: both are null-terminated lists of C strings. `errno` is written
        // only on failure, and at worst mislabels an error of the parent's.
        unsafe {
            libc::execve(
                c"/proc/self/exe".as_ptr(),
                self.arguments.pointers.as_ptr(),
                self.environment.pointers.as_ptr(),
            )
        };
        if let Some(fd) = self.last_resort {
            sleep_on(borrow(fd), None);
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
            parent: cue.parent,
            after: cue.after.and_then(|after| after.try_into().ok()),
            descriptors: cue.descriptors,
            last_resort: cue.last_resort,
        };
        Child::start(part, 0).map(Self)
    }

    pub fn pid(&self) -> i32 {
        self.0.pid
    }
}
