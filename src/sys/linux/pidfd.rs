//! Descriptors of processes, and what they tell without a look into /proc.

use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};

use nix::errno::Errno;
use nix::sys::stat::fstat;
use nix::sys::statfs::fstatfs;

/// statfs(2)'s number for the file system of pidfds, on which each process has an inode of its own.
const PIDFS: u32 = 0x5049_4446;

pub fn open(pid: i32) -> nix::Result<OwnedFd> {
    // SAFETY: the call touches no memory, and returns a new descriptor that nothing else owns.
    unsafe { Errno::result(libc::syscall(libc::SYS_pidfd_open, pid, 0)).map(|fd| OwnedFd::from_raw_fd(fd as i32)) }
}

/// A number that no other process of this boot has. `None` before Linux 6.9.
pub fn serial(pidfd: &OwnedFd) -> Option<u64> {
    let is_unique = fstatfs(pidfd).ok()?.filesystem_type().0 as u32 == PIDFS;
    is_unique.then(|| Some(fstat(pidfd).ok()?.st_ino as u64))?
}

#[derive(Clone, Copy)]
pub enum Namespace {
    Pid,
    Time,
}

/// The number of this process's namespace. `None` before Linux 6.11.
///
/// /proc has it too, but a process's first look at its own directory there adds a twentieth to a free lock.
pub fn own_namespace(kind: Namespace) -> Option<u64> {
    const NO_ARGUMENT: libc::c_ulong = 0;
    let request = match kind {
        Namespace::Pid => libc::PIDFD_GET_PID_NAMESPACE,
        Namespace::Time => libc::PIDFD_GET_TIME_NAMESPACE,
    };
    let own = open(std::process::id().cast_signed()).ok()?;
    // SAFETY: the request touches no memory, and returns a new descriptor that nothing else owns.
    let namespace =
        unsafe { OwnedFd::from_raw_fd(Errno::result(libc::ioctl(own.as_raw_fd(), request as _, NO_ARGUMENT)).ok()?) };
    Some(fstat(&namespace).ok()?.st_ino as u64)
}
