//! Everything unsafe, and the Linux calls that need a word of explanation.

pub mod clock;
pub mod daemon;
pub mod lock;
pub mod poll;
pub mod process;
pub mod signal;
pub mod spawn;
pub mod start;
pub mod user;
