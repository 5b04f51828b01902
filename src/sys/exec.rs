//! A child that has its pid now, and runs its command later or never.
//!
//! Between fork and exec it allocates nothing and takes no lock, so its parent may have threads.

use std::ffi::{CStr, CString, OsString, c_char};
use std::io::{ErrorKind, Read, Write};
use std::os::fd::{AsRawFd, BorrowedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::net::UnixStream;
use std::ptr;

use anyhow::Result;
use nix::errno::Errno;
use nix::unistd::ForkResult;

use super::{os, process, signal};
use crate::exit::Exit;

/// Where the descriptors that the command inherits go, out of the way of a script's own.
const FIRST_INHERITED_FD: i32 = 50;
/// As execvp does for a script with no `#!` line, in the C libraries that do.
const THROUGH_SHELL: [&CStr; 4] = [c"/bin/sh", c"-c", c"exec \"$@\"", c"sh"];

unsafe extern "C" {
    static environ: *const *const c_char;
}

pub struct Blueprint<'a> {
    pub command: &'a [OsString],
    /// The variables that [`Pending::start`] sets. Inherited ones of these names are dropped.
    pub variables: &'a [&'a str],
    /// The most bytes that their values have in all.
    pub value_bytes: usize,
    pub inherited: &'a [BorrowedFd<'a>],
}

pub struct Pending {
    pub pid: i32,
    /// Carries the variables to the child, and an exec's error back.
    socket: UnixStream,
}

impl Pending {
    pub fn fork(blueprint: &Blueprint) -> Result<Self> {
        let words =
            blueprint.command.iter().map(|word| CString::new(word.as_bytes())).collect::<Result<Vec<_>, _>>()?;
        anyhow::ensure!(!words.is_empty(), "the command is empty");
        let all_words = THROUGH_SHELL.into_iter().chain(words.iter().map(CString::as_c_str));
        let arguments: Vec<_> = all_words.map(CStr::as_ptr).chain([ptr::null()]).collect();
        let mut environment = inherited_environment(blueprint.variables);
        let name_bytes: usize = blueprint.variables.iter().map(|name| name.len() + 2).sum();
        let mut assignments = vec![0; name_bytes + blueprint.value_bytes + 1];
        let (socket, mut childs_socket) = UnixStream::pair()?;
        // SAFETY: the child makes only system calls, on memory that was allocated above, and never returns.
        if let ForkResult::Parent { child } = unsafe { nix::unistd::fork() }.map_err(process::cannot_fork)? {
            return Ok(Self { pid: child.as_raw(), socket });
        }
        drop(socket);
        os::role::set_name(os::role::Role::Job);
        // A signal sent to it while it waits acts now, and not on the command later.
        signal::restore_inherited();
        let mut length = 0;
        while assignments[..length].iter().filter(|&&byte| byte == 0).count() < blueprint.variables.len() {
            match childs_socket.read(&mut assignments[length..]) {
                Ok(more @ 1..) => length += more,
                Err(error) if error.kind() == ErrorKind::Interrupted => {}
                // The parent has died, or changed its mind.
                _ => process::exit(Exit::UNAVAILABLE),
            }
        }
        let received = assignments[..length].split_inclusive(|&byte| byte == 0).take(blueprint.variables.len());
        environment.extend(received.map(|assignment| assignment.as_ptr().cast::<c_char>()));
        environment.push(ptr::null());
        // SAFETY: `fcntl` touches no memory. Both lists are of C strings that live until the exec, and end in null.
        unsafe {
            for fd in blueprint.inherited {
                if libc::fcntl(fd.as_raw_fd(), libc::F_DUPFD, FIRST_INHERITED_FD) == -1 {
                    libc::fcntl(fd.as_raw_fd(), libc::F_SETFD, 0);
                }
            }
            let command = &arguments[THROUGH_SHELL.len()..];
            libc::execvpe(command[0], command.as_ptr(), environment.as_ptr());
            if Errno::last() == Errno::ENOEXEC {
                libc::execve(arguments[0], arguments.as_ptr(), environment.as_ptr());
            }
        }
        let error = Errno::last();
        let _ = childs_socket.write(&(error as i32).to_ne_bytes());
        process::exit(if error == Errno::ENOENT { Exit::NOT_FOUND } else { Exit::NOT_EXECUTABLE })
    }

    /// Lets it run its command, with these values for the blueprint's variables.
    pub fn start(&mut self, variables: &[&str], values: &[String]) {
        let assignments: String =
            variables.iter().zip(values).map(|(name, value)| format!("{name}={value}\0")).collect();
        // A child that has died is noticed when it is reaped.
        let _ = self.socket.write_all(assignments.as_bytes());
    }

    /// Waits for the exec, and returns its error if it failed.
    pub fn exec_error(&mut self) -> Option<Errno> {
        let mut bytes = [0; 4];
        self.socket.read_exact(&mut bytes).ok().map(|()| Errno::from_raw(i32::from_ne_bytes(bytes)))
    }
}

/// With room for the variables that it leaves out, and for the null at the end.
fn inherited_environment(left_out: &[&str]) -> Vec<*const c_char> {
    let is_left_out = |assignment: &[u8]| {
        left_out.iter().any(|name| assignment.strip_prefix(name.as_bytes()).is_some_and(|rest| rest.starts_with(b"=")))
    };
    // SAFETY: `environ` is a list of C strings that ends in null. Only unsafe code could change it, and none does.
    let mut kept: Vec<_> = unsafe {
        let all = (0..).map(|index| *environ.add(index)).take_while(|assignment| !assignment.is_null());
        all.filter(|&assignment| !is_left_out(CStr::from_ptr(assignment).to_bytes())).collect()
    };
    kept.reserve_exact(left_out.len() + 1);
    kept
}
