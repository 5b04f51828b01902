//! The ways in which `mutex` ends.

use std::fmt;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Exit {
    Code(u8),
    /// Die of this signal, as the job did.
    Signal(i32),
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
