//! Kernel locks and notifications on open files.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::fd::{AsFd, AsRawFd};
use std::time::Duration;

use fs4::{FileExt, TryLockError};
use nix::errno::Errno;
use nix::fcntl::{FcntlArg, OFlag, fcntl};

use super::signal;

/// The two kinds of flock(2).
#[derive(Clone, Copy, PartialEq)]
pub enum Flock {
    Shared,
    Exclusive,
}

impl Flock {
    pub fn try_take(self, file: &File) -> io::Result<bool> {
        let taken = match self {
            Self::Shared => FileExt::try_lock_shared(file),
            Self::Exclusive => FileExt::try_lock(file),
        };
        match taken {
            Ok(()) => Ok(true),
            Err(TryLockError::WouldBlock) => Ok(false),
            Err(TryLockError::Error(error)) => Err(error),
        }
    }

    pub fn take(self, file: &File) -> io::Result<()> {
        match self {
            Self::Shared => FileExt::lock_shared(file),
            Self::Exclusive => FileExt::lock(file),
        }
    }

    pub fn take_within(self, file: &File, limit: Duration) -> io::Result<bool> {
        match signal::interrupting(limit, || self.take(file))? {
            Err(error) if error.kind() == io::ErrorKind::Interrupted => Ok(false),
            taken => taken.map(|()| true),
        }
    }
}

fn request(kind: i32, bytes: Range<i64>) -> libc::flock {
    libc::flock {
        l_type: kind as _,
        l_whence: libc::SEEK_SET as _,
        l_start: bytes.start as _,
        l_len: (bytes.end - bytes.start) as _,
        l_pid: 0,
    }
}

/// Read-locks bytes for as long as this open file, or any copy of it, lives.
pub fn mark(file: impl AsFd, bytes: Range<i64>) -> nix::Result<()> {
    fcntl(file, FcntlArg::F_OFD_SETLK(&request(libc::F_RDLCK, bytes))).map(drop)
}

pub fn unmark(file: impl AsFd, bytes: Range<i64>) -> nix::Result<()> {
    fcntl(file, FcntlArg::F_OFD_SETLK(&request(libc::F_UNLCK, bytes))).map(drop)
}

/// Whether another open file has marked any of these bytes.
pub fn is_marked(file: impl AsFd, bytes: Range<i64>) -> nix::Result<bool> {
    // To the kernel, a length of zero means "to the end".
    if bytes.is_empty() {
        return Ok(false);
    }
    let mut found = request(libc::F_WRLCK, bytes);
    fcntl(file, FcntlArg::F_OFD_GETLK(&mut found))?;
    Ok(i32::from(found.l_type) != libc::F_UNLCK)
}

/// Has the kernel continue this process, if stopped, whenever the FIFO is written to.
pub fn resume_on_input(fifo: &File) -> nix::Result<()> {
    const F_SETSIG: i32 = 10;
    // SAFETY: both commands take an integer and touch no memory.
    unsafe {
        Errno::result(libc::fcntl(fifo.as_raw_fd(), F_SETSIG, libc::SIGCONT))?;
        Errno::result(libc::fcntl(fifo.as_raw_fd(), libc::F_SETOWN, libc::getpid()))?;
    }
    fcntl(fifo, FcntlArg::F_SETFL(OFlag::O_NONBLOCK | OFlag::O_ASYNC)).map(drop)
}
