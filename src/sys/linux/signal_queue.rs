//! Reading signals from a descriptor, with their senders.

use std::os::fd::{AsFd, BorrowedFd};

use nix::sys::signal::SigSet;
use nix::sys::signalfd::{SfdFlags, SignalFd};

/// A forked process needs one of its own, since gVisor wakes only the process that made it.
pub struct SignalQueue(SignalFd);

pub struct Delivery {
    pub number: i32,
    pub sender: Sender,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Sender {
    Process(i32),
    /// A terminal, a timer or a child's change of state.
    Kernel,
}

impl SignalQueue {
    /// Blocks every signal for good.
    pub fn new() -> nix::Result<Self> {
        let all = SigSet::all();
        all.thread_block()?;
        SignalFd::with_flags(&all, SfdFlags::SFD_CLOEXEC | SfdFlags::SFD_NONBLOCK).map(Self)
    }

    /// Never waits.
    pub fn next(&self) -> Option<Delivery> {
        let info = self.0.read_signal().ok()??;
        let sender = match info.ssi_code {
            libc::SI_USER | libc::SI_QUEUE | libc::SI_TKILL => Sender::Process(info.ssi_pid.cast_signed()),
            _ => Sender::Kernel,
        };
        Some(Delivery { number: info.ssi_signo.cast_signed(), sender })
    }
}

impl AsFd for SignalQueue {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}
