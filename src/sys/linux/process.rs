//! Finding, watching and signalling the process that a [`ProcessId`] names, and never another.

use std::fs::{self, File};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd};
use std::os::unix::fs::OpenOptionsExt;
use std::ptr;
use std::sync::OnceLock;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::unistd::Pid;
use xxhash_rust::xxh64::xxh64;

use super::boot::{self, BootId};
use super::pidfd::{self, Namespace, serial};
use super::proc::{self, Activity, Info};
use crate::exit::Exit;
use crate::sys::process_id::ProcessId;

/// Tells this PID namespace, in this boot of this host, from all others.
pub fn namespace() -> Result<u64> {
    static NAMESPACE: OnceLock<u64> = OnceLock::new();
    let read = || {
        let own = fs::read_link("/proc/self")?;
        ensure!(own.as_os_str() == std::process::id().to_string().as_str(), "this one shows other process ids");
        let host = match BootId::get() {
            BootId::Kernels(id) | BootId::Containers(id) => id,
            BootId::Hidden => xxh64(nix::unistd::gethostname()?.as_encoded_bytes(), 0),
        };
        let link = match pidfd::own_namespace(Namespace::Pid) {
            Some(number) => format!("pid:[{number}]").into_bytes(),
            None => fs::read_link("/proc/self/ns/pid")?.into_os_string().into_encoded_bytes(),
        };
        // Linux numbers namespaces with ten digits. gVisor's shorter numbers differ from process to process.
        let is_linuxs = link.iter().filter(|byte| byte.is_ascii_digit()).count() >= 10;
        Ok(xxh64(if is_linuxs { &link } else { &[] }, host))
    };
    if let Some(&known) = NAMESPACE.get() {
        return Ok(known);
    }
    let namespace =
        read().context("mutex needs /proc, mounted for its own PID namespace (unshare has --mount-proc)")?;
    Ok(*NAMESPACE.get_or_init(|| namespace))
}

/// Whatever has this pid now.
pub fn identify(pid: i32) -> Result<ProcessId> {
    let serial = pidfd::open(pid).ok().as_ref().and_then(serial);
    Ok(ProcessId { pid, seen: boot::uptime(), namespace: namespace()?, serial })
}

/// The process that was read, even if its pid has been reused since.
pub fn identify_read(process: &Info) -> Result<ProcessId> {
    Ok(ProcessId { seen: process.started, ..identify(process.pid)? })
}

pub fn is_here(id: ProcessId) -> bool {
    namespace().is_ok_and(|here| here == id.namespace)
}

pub fn is_same(id: ProcessId, process: &Info) -> bool {
    id.pid == process.pid && is_here(id) && process.started <= id.seen
}

/// Quick, and false for a process that ran elsewhere.
pub fn has_ended_here(id: ProcessId) -> bool {
    is_here(id) && Handle::open(id).is_none()
}

pub struct Handle {
    pub id: ProcessId,
    /// `None` in a sandbox that lacks them.
    pidfd: Option<OwnedFd>,
}

impl Handle {
    /// How often to ask [`Self::has_ended`] if there is no descriptor to sleep on.
    pub const POLL_INTERVAL: Duration = Duration::from_millis(50);

    /// `None` if the process has ended, or is in another namespace.
    pub fn open(id: ProcessId) -> Option<Self> {
        if !is_here(id) || id.pid <= 0 {
            return None;
        }
        let pidfd = match pidfd::open(id.pid) {
            // The last two are how kernels say that the number is a thread's.
            Err(Errno::ESRCH | Errno::EINVAL | Errno::ENOENT) => return None,
            opened => opened.ok(),
        };
        let is_it = match id.serial.zip(pidfd.as_ref().and_then(serial)) {
            Some((known, found)) => known == found,
            // A hidden process gets the benefit of the doubt.
            None => proc::info(id.pid).is_none_or(|process| is_same(id, &process)),
        };
        Some(Self { id, pidfd }).filter(|handle| is_it && !handle.has_ended())
    }

    /// Readable once the process has ended.
    pub fn fd(&self) -> Option<BorrowedFd<'_>> {
        self.pidfd.as_ref().map(AsFd::as_fd)
    }

    pub fn has_ended(&self) -> bool {
        if let Some(fd) = self.fd() {
            return poll(&mut [PollFd::new(fd, PollFlags::POLLIN)], PollTimeout::ZERO) == Ok(1);
        }
        match proc::info(self.id.pid) {
            Some(process) => process.has_ended() || !is_same(self.id, &process),
            None => nix::sys::signal::kill(Pid::from_raw(self.id.pid), None) == Err(Errno::ESRCH),
        }
    }

    /// Does nothing to a process that is not this user's to signal.
    pub fn signal(&self, number: i32) {
        // SAFETY: neither call touches memory.
        unsafe {
            let by_pidfd = |fd: BorrowedFd| {
                Errno::result(libc::syscall(libc::SYS_pidfd_send_signal, fd.as_raw_fd(), number, ptr::null::<u8>(), 0))
            };
            if self.fd().is_none_or(|fd| by_pidfd(fd).is_err()) && !self.has_ended() {
                libc::kill(self.id.pid, number);
            }
        }
    }

    /// Its stderr, if that can be reached and has room for a line.
    pub fn stderr(&self) -> Option<File> {
        // SAFETY: the call touches no memory, and returns a new descriptor that nothing else owns.
        let copy = self.fd().and_then(|fd| unsafe {
            Errno::result(libc::syscall(libc::SYS_pidfd_getfd, fd.as_raw_fd(), 2, 0))
                .ok()
                .map(|fd| File::from_raw_fd(fd as i32))
        });
        // A copy needs the right to trace the process. Opening it anew does not, but fails for a socket.
        let path = format!("/proc/{}/fd/2", self.id.pid);
        let file = copy
            .or_else(|| File::options().append(true).custom_flags(libc::O_NONBLOCK | libc::O_NOCTTY).open(path).ok())?;
        (poll(&mut [PollFd::new(file.as_fd(), PollFlags::POLLOUT)], PollTimeout::ZERO) == Ok(1)).then_some(file)
    }

    /// How a process that is not this one's child ended. Before Linux 6.15 that is known only until it is reaped.
    pub fn exit(&self) -> Option<Exit> {
        let zombie = proc::info(self.id.pid).filter(|process| is_same(self.id, process));
        match zombie.map(|process| process.activity) {
            // Another user's zombie shows the status 0, whatever it was.
            Some(Activity::Ended(exit)) if exit != Exit::SUCCESS || self.is_own_users() => Some(exit),
            _ => self.recorded_exit(),
        }
    }

    fn is_own_users(&self) -> bool {
        let user = nix::unistd::geteuid();
        let status = procfs::process::Process::new(self.id.pid).and_then(|process| process.status());
        user.is_root() || status.is_ok_and(|status| status.euid == user.as_raw() && status.ruid == user.as_raw())
    }

    fn recorded_exit(&self) -> Option<Exit> {
        /// The first version of the kernel's `struct pidfd_info`.
        #[repr(C)]
        #[derive(Default)]
        struct PidfdInfo {
            mask: u64,
            unused: [u32; 13],
            exit_code: i32,
        }
        const PIDFD_INFO_EXIT: u64 = 1 << 3;
        const PIDFD_GET_INFO: u32 = 0xc040_ff0b;
        let mut info = PidfdInfo { mask: PIDFD_INFO_EXIT, ..PidfdInfo::default() };
        // SAFETY: the request names a struct of 64 bytes, which `info` is.
        Errno::result(unsafe { libc::ioctl(self.fd()?.as_raw_fd(), PIDFD_GET_INFO as _, &mut info) }).ok()?;
        (info.mask & PIDFD_INFO_EXIT != 0).then(|| Exit::from_wait_status(info.exit_code))
    }
}
