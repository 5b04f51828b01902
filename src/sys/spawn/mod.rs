//! Children that share this process's memory and descriptors until they exec.
//! They cost a fraction of a fork, and can be made before they are needed.
//!
//! Such a child also shares `errno` and the allocator. So it never allocates,
//! and while its parent runs it calls the kernel through rustix alone, which
//! does not use `errno`.

mod gated;
mod understudy;

use std::ffi::{CStr, CString, OsStr, c_char, c_int, c_void};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::sync::atomic::{AtomicU32, Ordering};
use std::{io, ptr};

use nix::errno::Errno;
use nix::sys::signal::SigSet;
use rustix::process::{Signal, WaitId, WaitIdOptions, WaitOptions, WaitStatus, pidfd_send_signal, waitid, waitpid};
use rustix::thread::futex;

use super::process;
use super::signal::Masked;
use crate::exit::Exit;

pub use gated::Gated;
pub use understudy::{Cue, Understudy};

/// execvpe needs a little over PATH_MAX.
const STACK_BYTES: usize = 16 * 1024;

/// A list of C strings as exec takes it.
struct Strings {
    pointers: Vec<*const c_char>,
    _owned: Vec<CString>,
}

impl Strings {
    fn new(borrowed: Vec<*const c_char>, more: impl IntoIterator<Item = impl AsRef<OsStr>>) -> io::Result<Self> {
        let owned =
            more.into_iter().map(|text| CString::new(text.as_ref().as_bytes())).collect::<Result<Vec<_>, _>>()?;
        let mut pointers = borrowed;
        pointers.extend(owned.iter().map(|text| text.as_ptr()).chain([ptr::null()]));
        Ok(Self { pointers, _owned: owned })
    }

    /// This process's environment, with some variables set.
    fn environment(set: &[(&str, String)]) -> io::Result<Self> {
        unsafe extern "C" {
            static environ: *const *const c_char;
        }
        let is_set = |variable: &[u8]| {
            set.iter()
                .any(|(name, _)| variable.strip_prefix(name.as_bytes()).is_some_and(|rest| rest.starts_with(b"=")))
        };
        // SAFETY: `environ` is a null-terminated list of C strings, which this program never changes.
        let kept = unsafe {
            let all = (0..).map(|index| *environ.add(index)).take_while(|variable| !variable.is_null());
            all.filter(|&variable| !is_set(CStr::from_ptr(variable).to_bytes())).collect()
        };
        Self::new(kept, set.iter().map(|(name, value)| [name, "=", value].concat()))
    }
}

/// What a child runs, on a value that it shares with its parent.
trait Task {
    /// Returns the exit status, if it does not exec.
    fn run(&self) -> c_int;
}

struct Shared<T> {
    task: T,
    /// The kernel zeroes this, and wakes its waiter, once the child has exec'd or ended.
    in_use: AtomicU32,
}

/// A child and the memory that it runs on. Dropping it kills the child, unless that has been let go.
struct Child<T> {
    pid: i32,
    pidfd: Option<OwnedFd>,
    // Not a Box, whose moves would claim that nobody else reads the value.
    shared: std::rc::Rc<Shared<T>>,
    _stack: Vec<u128>,
}

impl<T: Task> Child<T> {
    /// The child starts with every signal blocked.
    fn start(task: T, more_stack: usize) -> io::Result<Self> {
        extern "C" fn enter<T: Task>(shared: *mut c_void) -> c_int {
            // SAFETY: `start` passes a `Shared<T>`, which outlives the child's use of it.
            unsafe { &*shared.cast::<Shared<T>>() }.task.run()
        }
        let shared = std::rc::Rc::new(Shared { task, in_use: AtomicU32::new(1) });
        let mut stack = Vec::<u128>::with_capacity((STACK_BYTES + more_stack) / size_of::<u128>());
        let top = stack.spare_capacity_mut().as_mut_ptr_range().end.cast();
        let flags = libc::CLONE_VM | libc::CLONE_FILES | libc::CLONE_CHILD_CLEARTID | libc::SIGCHLD;
        let (argument, unused) = (std::rc::Rc::as_ptr(&shared).cast_mut().cast(), ptr::null_mut::<c_void>());
        let _blocked = Masked::block(SigSet::all())?;
        // SAFETY: the stack and `shared` live until `drop` has seen `in_use`
        // cleared, and each task keeps to the rules at the top of this file.
        let pid = Errno::result(unsafe {
            libc::clone(enter::<T>, top, flags, argument, unused, unused, shared.in_use.as_ptr())
        })?;
        let mut child = Self { pid, pidfd: None, shared, _stack: stack };
        child.pidfd =
            process::pidfd(pid).inspect_err(|_| super::signal::send(nix::unistd::Pid::from_raw(pid), libc::SIGKILL))?;
        Ok(child)
    }
}

impl<T> Child<T> {
    fn pidfd(&self) -> BorrowedFd<'_> {
        self.pidfd.as_ref().expect("a child has a pidfd until it is let go").as_fd()
    }

    fn is_running(&self) -> bool {
        let changes = WaitIdOptions::EXITED | WaitIdOptions::STOPPED | WaitIdOptions::NOHANG | WaitIdOptions::NOWAIT;
        self.pidfd.as_ref().is_some_and(|pidfd| matches!(waitid(WaitId::PidFd(pidfd.as_fd()), changes), Ok(None)))
    }

    fn wait_for_exec(&self) {
        let patience = futex::Timespec { tv_sec: 0, tv_nsec: 50_000_000 };
        while self.shared.in_use.load(Ordering::Acquire) != 0 {
            // This process can do nothing else until then, so the child must not stay stopped.
            if futex::wait(&self.shared.in_use, futex::Flags::empty(), 1, Some(&patience)).is_err()
                && !self.is_running()
            {
                self.pidfd.iter().for_each(|pidfd| _ = pidfd_send_signal(pidfd, Signal::CONT));
            }
        }
    }
}

impl<T> Drop for Child<T> {
    fn drop(&mut self) {
        if let Some(pidfd) = &self.pidfd {
            let _ = pidfd_send_signal(pidfd, Signal::KILL);
            let _ = waitid(WaitId::PidFd(pidfd.as_fd()), WaitIdOptions::EXITED);
        }
        self.wait_for_exec();
    }
}

/// How a child ended; `None` if it only stopped or continued.
pub fn exit_of(status: WaitStatus) -> Option<Exit> {
    status.exit_status().map(|code| Exit::Code(code as u8)).or(status.terminating_signal().map(Exit::Signal))
}

pub fn wait_for(pid: i32) -> Option<Exit> {
    exit_of(waitpid(rustix::process::Pid::from_raw(pid), WaitOptions::empty()).ok()??.1)
}
