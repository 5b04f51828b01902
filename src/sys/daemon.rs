//! Carrying on in a process that outlives the caller, and passing descriptors on.

use std::fs::{self, File};
use std::io::{self, PipeWriter, Read, Write};
use std::os::fd::{FromRawFd, OwnedFd, RawFd};

use anyhow::{Context, Result};
use nix::errno::Errno;
use nix::unistd::{ForkResult, dup2_stderr, dup2_stdin, dup2_stdout, fork, setsid};

use super::{spawn, start};
use crate::exit::Exit;

/// The process that the caller started and is waiting for.
pub struct Foreground(PipeWriter);

impl Foreground {
    /// Lets it exit with 0. Until then, it ends as this process does.
    pub fn dismiss(mut self) {
        let _ = self.0.write_all(&[0]);
    }
}

/// Returns in a copy of this process, with a session of its own and no stdin.
pub fn detach() -> Result<Foreground> {
    let (mut reader, writer) = io::pipe()?;
    // SAFETY: the only other threads that this program starts wait in flock(2)
    // or look up a host, and glibc's fork leaves the allocator usable.
    match unsafe { fork() }.context("cannot start a background process")? {
        ForkResult::Child => {
            setsid()?;
            dup2_stdin(File::open("/dev/null")?)?;
            Ok(Foreground(writer))
        }
        ForkResult::Parent { child } => {
            drop(writer);
            start::exit(match reader.read_exact(&mut [0]) {
                Ok(()) => Exit::SUCCESS,
                Err(_) => spawn::wait_for(child.as_raw()).unwrap_or(Exit::UNAVAILABLE),
            })
        }
    }
}

/// Lets go of the caller's terminal and pipes.
pub fn let_go() -> Result<()> {
    let listed: Vec<RawFd> =
        fs::read_dir("/proc/self/fd")?.filter_map(|file| file.ok()?.file_name().to_str()?.parse().ok()).collect();
    for fd in listed.into_iter().filter(|&fd| fd > 2) {
        // SAFETY: all that this program opens is close-on-exec, so a descriptor
        // without the flag was inherited, and nothing here owns it.
        unsafe {
            if libc::fcntl(fd, libc::F_GETFD) == 0 {
                libc::close(fd);
            }
        }
    }
    let null = File::options().write(true).open("/dev/null")?;
    dup2_stdout(&null)?;
    Ok(dup2_stderr(&null)?)
}

/// Takes a descriptor that the program before the last exec left open for this one.
pub fn inherit(fd: RawFd) -> Result<OwnedFd> {
    // SAFETY: as in `let_go`, nothing owns a descriptor without the flag; setting
    // it here means that no number is taken twice.
    unsafe {
        anyhow::ensure!(libc::fcntl(fd, libc::F_GETFD) == 0, "descriptor {fd} was not handed over");
        Errno::result(libc::fcntl(fd, libc::F_SETFD, libc::FD_CLOEXEC))?;
        Ok(OwnedFd::from_raw_fd(fd))
    }
}
