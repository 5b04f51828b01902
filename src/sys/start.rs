//! The program's entry point.
//!
//! It stands in for std's start-up, which would ignore SIGPIPE and reopen closed descriptors.
//! The job must get both as the caller left them.

use std::ffi::{CStr, OsStr, OsString, c_char, c_int};
use std::os::fd::IntoRawFd;
use std::os::unix::ffi::OsStrExt;

use nix::fcntl::{OFlag, open};
use nix::sys::stat::Mode;

use super::{os, process, signal};
use crate::exit::Exit;

/// Makes a `fn(&[OsString]) -> Exit` the program.
macro_rules! entry_point {
    ($program:path) => {
        #[allow(unsafe_code)]
        #[cfg_attr(not(test), unsafe(export_name = "main"))]
        #[cfg_attr(test, allow(dead_code))]
        unsafe extern "C" fn c_main(count: std::ffi::c_int, values: *const *mut std::ffi::c_char) -> std::ffi::c_int {
            // SAFETY: the C runtime calls this once, with the program's arguments.
            unsafe { $crate::sys::start::run(count, values, $program) }
        }
    };
}
pub(crate) use entry_point;

/// # Safety
///
/// `count` and `values` must be those that the C runtime gave to `main`.
pub unsafe fn run(count: c_int, values: *const *mut c_char, program: fn(&[OsString]) -> Exit) -> ! {
    // SAFETY: the caller promises `count` C strings, which nothing reads after they are copied here.
    let arguments: Vec<_> = unsafe {
        let pointers = std::slice::from_raw_parts(values, count as usize);
        let copies =
            pointers.iter().map(|&word| OsStr::from_bytes(CStr::from_ptr(word).to_bytes()).to_owned()).collect();
        os::role::reuse_for_title(pointers);
        copies
    };
    occupy_closed_streams();
    signal::start();
    process::exit(program(&arguments))
}

/// Keeps store files off descriptors 0 to 2, where a message would land in them. The stand-ins
/// fail every write, and are closed again for the job.
fn occupy_closed_streams() {
    for stream in 0..=2 {
        // SAFETY: F_GETFD only asks whether the number is in use.
        if unsafe { libc::fcntl(stream, libc::F_GETFD) } == -1 {
            let _ = open("/dev/null", OFlag::O_RDONLY | OFlag::O_CLOEXEC, Mode::empty()).map(IntoRawFd::into_raw_fd);
        }
    }
}
