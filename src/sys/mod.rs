//! Everything unsafe, and the system calls that need a word of explanation.
//!
//! These files use POSIX alone. What only one system offers is in [`os`].

pub mod channel;
pub mod clock;
pub mod exec;
pub mod flock;
#[cfg(target_os = "linux")]
#[path = "linux/mod.rs"]
pub mod os;
pub mod path;
pub mod poll;
pub mod process;
pub mod process_id;
pub mod signal;
pub mod start;
pub mod thread;
pub mod user;
