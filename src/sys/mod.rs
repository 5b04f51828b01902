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

/// What EPERM or ENOSYS means, from a call that needs no privilege.
pub const BLOCKED: &str = "a system call is blocked here, perhaps by a seccomp filter";
/// What to do about EMFILE.
pub const TOO_MANY_FILES: &str = "raise the limit that ulimit -n shows";
