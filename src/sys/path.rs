//! Finding out which file a path leads to.

use std::ffi::{CStr, OsStr};
use std::fs::Metadata;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use nix::NixPath;

/// Equal for one file, by whichever name or descriptor it was reached.
pub fn identity(file: &Metadata) -> (u64, u64) {
    (file.dev(), file.ino())
}

/// As `std::fs::canonicalize`, but without the C library's allocator, whose first use adds a twentieth to a free lock.
pub fn canonical(path: &Path) -> Option<PathBuf> {
    let mut buffer = std::mem::MaybeUninit::<[libc::c_char; libc::PATH_MAX as usize]>::uninit();
    // SAFETY: the buffer has the PATH_MAX bytes that `realpath` asks for, and holds a C string if that succeeds.
    let resolve = |path: &CStr| unsafe {
        let resolved = libc::realpath(path.as_ptr(), buffer.as_mut_ptr().cast());
        (!resolved.is_null()).then(|| OsStr::from_bytes(CStr::from_ptr(resolved).to_bytes()).into())
    };
    path.with_nix_path(resolve).ok()?
}
