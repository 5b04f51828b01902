//! What only Linux offers. A port to another system provides these same modules.

pub mod boot;
pub mod file_system;
pub mod marks;
mod pidfd;
pub mod proc;
pub mod process;
pub mod random;
pub mod role;
pub mod signal_queue;
