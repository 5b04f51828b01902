//! Read locks on single bytes of a file or a directory.
//!
//! A mark lasts while any process has the open file that made it, whatever is deleted meanwhile.
//! Anyone who can open the file can see it.

use std::ops::Range;
use std::os::fd::AsFd;

use nix::errno::Errno;
use nix::fcntl::{FcntlArg, fcntl};

/// Offsets have this many bits.
pub const OFFSET_BITS: u32 = 62;

fn request(kind: i32, bytes: Range<u64>) -> libc::flock {
    libc::flock {
        l_type: kind as _,
        l_whence: libc::SEEK_SET as _,
        l_start: bytes.start as _,
        l_len: (bytes.end - bytes.start) as _,
        l_pid: 0,
    }
}

/// Sandboxes such as older gVisor lack these locks. They get the store's other proofs of life alone.
fn unless_unsupported(result: nix::Result<i32>) -> nix::Result<Option<()>> {
    match result {
        Err(Errno::EINVAL) => Ok(None),
        result => result.map(|_| Some(())),
    }
}

pub fn mark(file: impl AsFd, byte: u64) -> nix::Result<()> {
    unless_unsupported(fcntl(file, FcntlArg::F_OFD_SETLK(&request(libc::F_RDLCK, byte..byte + 1)))).map(drop)
}

pub fn unmark(file: impl AsFd, bytes: Range<u64>) {
    let _ = fcntl(file, FcntlArg::F_OFD_SETLK(&request(libc::F_UNLCK, bytes)));
}

#[derive(Clone, Copy, PartialEq)]
pub enum Found {
    At(u64),
    Nothing,
    Unsupported,
}

/// Looks for a byte that another open file has marked.
pub fn find(file: impl AsFd, bytes: Range<u64>) -> nix::Result<Found> {
    // To the kernel, a length of zero means "to the end".
    if bytes.is_empty() {
        return Ok(Found::Nothing);
    }
    let mut found = request(libc::F_WRLCK, bytes.clone());
    Ok(match unless_unsupported(fcntl(file, FcntlArg::F_OFD_GETLK(&mut found)))? {
        None => Found::Unsupported,
        Some(()) if i32::from(found.l_type) == libc::F_UNLCK => Found::Nothing,
        Some(()) => Found::At(bytes.start.max(found.l_start as u64)),
    })
}
