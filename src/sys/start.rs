//! The process's entry and exit.

use std::ffi::{CStr, OsStr, c_char, c_int};
use std::os::fd::IntoRawFd;
use std::os::unix::ffi::OsStrExt;

use nix::fcntl::{OFlag, open};
use nix::sys::stat::Mode;

use super::signal;
use crate::exit::Exit;

/// Stands in for std's start-up, which would ignore SIGPIPE and reopen closed
/// descriptors. The job must get both as the caller left them.
#[cfg_attr(not(test), unsafe(no_mangle))]
#[cfg_attr(test, allow(dead_code))]
extern "C" fn main(count: c_int, values: *const *const c_char) -> c_int {
    // SAFETY: the C runtime passes `count` valid C strings.
    let argument = |index| unsafe { CStr::from_ptr(*values.add(index)) };
    let arguments: Vec<_> =
        (0..count as usize).map(|index| OsStr::from_bytes(argument(index).to_bytes()).to_owned()).collect();
    occupy_closed_streams();
    signal::start();
    exit(crate::run(&arguments))
}

/// Keeps store files off descriptors 0 to 2, where a message would land in
/// them. The stand-ins fail every write, and are closed again for the job.
fn occupy_closed_streams() {
    for stream in 0..=2 {
        // SAFETY: F_GETFD only asks whether the number is in use.
        if unsafe { libc::fcntl(stream, libc::F_GETFD) } == -1 {
            let _ = open("/", OFlag::O_PATH | OFlag::O_CLOEXEC, Mode::empty()).map(IntoRawFd::into_raw_fd);
        }
    }
}

/// Ends at once. Nothing is buffered, and the kernel closes the rest.
pub fn exit(exit: Exit) -> ! {
    let code = match exit {
        Exit::Code(code) => code.into(),
        Exit::Signal(number) => {
            signal::die_of(number);
            // The first process of a namespace cannot kill itself.
            128 + number
        }
    };
    // SAFETY: `_exit` has no preconditions.
    unsafe { libc::_exit(code) }
}
