//! Random bytes, straight from the kernel. In a static binary the usual crate opens two devices instead.

use nix::errno::Errno;

pub fn bytes<const N: usize>() -> nix::Result<[u8; N]> {
    // The kernel gives up to this many in one piece.
    const { assert!(N <= 256) };
    let mut bytes = [0; N];
    // SAFETY: the buffer has room for `N` bytes.
    Errno::result(unsafe { libc::getrandom(bytes.as_mut_ptr().cast(), N, 0) }).map(|_| bytes)
}
