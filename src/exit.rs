//! The ways in which `mutex` ends.

use std::fmt;

use minicbor::{Decode, Encode};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Encode, Decode)]
pub enum Exit {
    #[n(0)]
    Code(#[n(0)] u8),
    /// Die of this signal, as the job did.
    #[n(1)]
    Signal(#[n(0)] i32),
}

impl Exit {
    pub const SUCCESS: Self = Self::Code(0);
    pub const USAGE: Self = Self::Code(64);
    pub const CONFLICT: Self = Self::Code(65);
    pub const UNAVAILABLE: Self = Self::Code(69);
    pub const LOCKED_OUT: Self = Self::Code(75);
    pub const LOST: Self = Self::Code(76);
    pub const NOT_HOLDER: Self = Self::Code(77);
    pub const EXPIRED: Self = Self::Code(124);
    pub const NOT_EXECUTABLE: Self = Self::Code(126);
    pub const NOT_FOUND: Self = Self::Code(127);

    /// From the status that wait(2) gives for a process that has ended.
    pub fn from_wait_status(status: i32) -> Self {
        match libc::WIFSIGNALED(status) {
            true => Self::Signal(libc::WTERMSIG(status)),
            false => Self::Code(libc::WEXITSTATUS(status) as u8),
        }
    }

    /// An error that ends `mutex` with this status.
    pub fn because(self, message: impl fmt::Display) -> anyhow::Error {
        anyhow::Error::new(Failure { exit: self, message: message.to_string() })
    }

    /// The status that `because` gave the error, if it did.
    pub fn of(error: &anyhow::Error) -> Option<Self> {
        error.downcast_ref::<Failure>().map(|failure| failure.exit)
    }
}

#[derive(Debug)]
struct Failure {
    exit: Exit,
    message: String,
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for Failure {}
