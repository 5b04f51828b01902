//! A child that has its pid now and runs its command later, or never.

use std::ffi::{OsString, c_char, c_int};
use std::io;
use std::os::fd::{BorrowedFd, OwnedFd};
use std::sync::atomic::{AtomicI32, AtomicPtr, AtomicU32, Ordering};
use std::time::Duration;

use nix::errno::Errno;
use rustix::event::{PollFd, PollFlags, poll};
use rustix::process::{Pid, Signal, getpid, getppid, set_parent_process_death_signal};
use rustix::thread::futex;

use super::{Child, Strings, Task};
use crate::sys::signal;

struct Gate {
    parent: Pid,
    arguments: Strings,
    environment: AtomicPtr<*const c_char>,
    open: AtomicU32,
    error: AtomicI32,
}

impl Task for Gate {
    fn run(&self) -> c_int {
        if set_parent_process_death_signal(Some(Signal::KILL)).is_err() || getppid() != Some(self.parent) {
            return 1;
        }
        // A signal sent to it while it waits acts now, and not on the command later. Neither call here can fail.
        signal::restore_inherited();
        while self.open.load(Ordering::Acquire) == 0 {
            let _ = futex::wait(&self.open, futex::Flags::PRIVATE, 0, None);
        }
        // From here on the parent only waits, so libc is ours.
        let _ = set_parent_process_death_signal(None);
        let arguments = &self.arguments.pointers;
        // SAFETY: both are null-terminated lists of C strings that the parent
        // keeps until the exec, and execvpe works on the stack alone.
        unsafe { libc::execvpe(arguments[0], arguments.as_ptr(), self.environment.load(Ordering::Relaxed)) };
        self.error.store(Errno::last_raw(), Ordering::Release);
        1
    }
}

pub struct Gated(Child<Gate>);

impl Gated {
    pub fn new(command: &[OsString]) -> io::Result<Self> {
        let gate = Gate {
            parent: getpid(),
            arguments: Strings::new(Vec::new(), command)?,
            environment: AtomicPtr::default(),
            open: AtomicU32::new(0),
            error: AtomicI32::new(0),
        };
        // execvpe copies the argument list to the stack for a script with no #! line.
        Child::start(gate, size_of::<usize>() * command.len()).map(Self)
    }

    pub fn pid(&self) -> i32 {
        self.0.pid
    }

    pub fn pidfd(&self) -> BorrowedFd<'_> {
        self.0.pidfd()
    }

    /// False if it has been stopped or killed.
    pub fn is_waiting(&self) -> bool {
        self.0.is_running()
    }

    /// Runs the command with these variables set, and returns its pidfd. Unless it ends
    /// sooner, it has `head_start` to itself, since waking up now would often take its core.
    pub fn open(mut self, variables: &[(&str, String)], head_start: Duration) -> io::Result<OwnedFd> {
        let environment = Strings::environment(variables)?;
        let gate = &self.0.shared.task;
        gate.environment.store(environment.pointers.as_ptr().cast_mut(), Ordering::Relaxed);
        gate.open.store(1, Ordering::Release);
        let _ = futex::wake(&gate.open, futex::Flags::PRIVATE, 1);
        let _ =
            poll(&mut [PollFd::new(&self.pidfd(), PollFlags::IN)], Some(&head_start.try_into().unwrap_or_default()));
        self.0.wait_for_exec();
        match gate.error.load(Ordering::Acquire) {
            0 => self.0.pidfd.take().ok_or(Errno::ESRCH.into()),
            error => Err(io::Error::from_raw_os_error(error)),
        }
    }
}
