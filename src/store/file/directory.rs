//! A directory that other users can write to, and opening files in it without being led elsewhere.

use std::fs::{File, Metadata};
use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use anyhow::{Result, anyhow, bail, ensure};
use nix::errno::Errno;
use nix::fcntl::{AtFlags, OFlag, open, openat};
use nix::sys::stat::{Mode, fstat, fstatat, umask};
use nix::unistd::{UnlinkatFlags, mkdir, mkfifoat, unlinkat};

use super::location::Origin;
use crate::store::interface::Restart;
use crate::sys::{BLOCKED, TOO_MANY_FILES};

pub const FILES_DELETED: Restart = Restart("its files were deleted just now; run this call again");

/// systemd-tmpfiles spares old files that have the sticky bit.
const KEEP: Mode = Mode::S_ISVTX;

#[derive(Clone, Copy, PartialEq)]
pub enum Access {
    Read,
    /// Creates what is missing.
    Write,
}

/// Who may write to a new file.
#[derive(Clone, Copy, PartialEq)]
pub enum Writers {
    /// Exactly those who may write to the directory.
    Everyone,
    Creator,
}

pub struct Directory(pub File);

impl Directory {
    /// `None` if it is only to be read, and could exist but does not.
    pub fn open(path: &Path, origin: Origin, access: Access) -> Result<Option<Self>> {
        let mut flags = OFlag::O_DIRECTORY | OFlag::O_CLOEXEC;
        // Anyone can plant a link where a default goes.
        flags.set(OFlag::O_NOFOLLOW, origin == Origin::HostDefault);
        let opened = match open(path, flags, Mode::empty()) {
            Err(Errno::ENOENT) if !path.parent().is_some_and(Path::is_dir) => {
                bail!("the directory above it does not exist; create that, or check the spelling")
            }
            Err(Errno::ENOENT) if access == Access::Read => return Ok(None),
            Err(Errno::ENOENT) => match unmasked(|| mkdir(path, Mode::from_bits_truncate(0o777))) {
                Ok(()) | Err(Errno::EEXIST) => open(path, flags, Mode::empty()),
                Err(error) => Err(error),
            },
            opened => opened,
        };
        Ok(Some(Self(opened.map_err(explain)?.into())))
    }

    /// Follows no link, and never waits for the other end of a FIFO.
    pub fn open_any(&self, name: &str, flags: OFlag) -> nix::Result<File> {
        self.open_as(name, flags, Mode::empty())
    }

    fn open_as(&self, name: &str, flags: OFlag, mode: Mode) -> nix::Result<File> {
        let safe = OFlag::O_NOFOLLOW | OFlag::O_NONBLOCK | OFlag::O_NOCTTY | OFlag::O_CLOEXEC;
        openat(&self.0, name, flags | safe, mode).map(File::from)
    }

    /// A plain file with no other name. If it is missing, it is created for `writers` or else `None`.
    pub fn open_plain(&self, name: &str, flags: OFlag, writers: Option<Writers>) -> Result<Option<(File, Metadata)>> {
        // O_CREAT alone fails on another user's file in a sticky directory.
        let opened = match (self.open_any(name, flags), writers) {
            (Err(Errno::ENOENT), None) => return Ok(None),
            (Err(Errno::ENOENT), Some(writers)) => match self.create(name, flags, writers) {
                Err(Errno::EEXIST) => self.open_any(name, flags),
                created => created,
            },
            (opened, _) => opened,
        };
        let planted = || anyhow!("{name} is not a plain file of the store's own; remove it");
        let file = opened.map_err(|error| match error {
            Errno::ELOOP | Errno::EISDIR | Errno::ENXIO => planted(),
            _ => explain(error),
        })?;
        let found = file.metadata()?;
        ensure!(found.is_file() && has_one_name(&found), planted());
        Ok(Some((file, found)))
    }

    fn create(&self, name: &str, flags: OFlag, writers: Writers) -> nix::Result<File> {
        let own = fstat(&self.0)?;
        let may_only_enter = |class: u32| own.st_mode >> class & 0o3 == 0o1;
        let is_denied = |class: &u32| writers == Writers::Creator || may_only_enter(*class);
        let denied: u32 = [3, 0].into_iter().filter(is_denied).map(|class| 0o2 << class).sum();
        let mode = Mode::from_bits_truncate(0o666 & !denied) | KEEP;
        let file = unmasked(|| self.open_as(name, flags | OFlag::O_CREAT | OFlag::O_EXCL, mode))?;
        if writers == Writers::Everyone {
            // Each works only for some callers, and matters only in a directory with its own permissions.
            let _ = std::os::unix::fs::fchown(&file, None, Some(own.st_gid));
            let _ = std::os::unix::fs::fchown(&file, Some(own.st_uid), None);
        }
        Ok(file)
    }

    /// Anyone may write to it, but only its creator may read, since a reader keeps entries alive.
    pub fn create_fifo(&self, name: &str) -> nix::Result<()> {
        unmasked(|| mkfifoat(&self.0, name, Mode::from_bits_truncate(0o622) | KEEP))
    }

    /// False if the file has been deleted, or another has taken its name.
    pub fn still_has(&self, name: &str, file: &File) -> Result<bool> {
        let (open, named) = (fstat(file)?, fstatat(&self.0, name, AtFlags::AT_SYMLINK_NOFOLLOW));
        Ok(named.is_ok_and(|named| (named.st_dev, named.st_ino) == (open.st_dev, open.st_ino)))
    }

    pub fn remove(&self, name: &str) -> nix::Result<()> {
        unlinkat(&self.0, name, UnlinkatFlags::NoRemoveDir)
    }
}

impl AsFd for Directory {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

/// A second name could be outside the store.
pub fn has_one_name(file: &Metadata) -> bool {
    file.nlink() <= 1
}

/// A system error, with its fix.
pub fn explain(error: Errno) -> anyhow::Error {
    let fix = match error {
        Errno::ENOENT => return FILES_DELETED.into(),
        Errno::EACCES => "ask its owner for access, or choose another --store",
        Errno::EPERM => &format!("either the store's owner must give you access, or {BLOCKED}"),
        Errno::EROFS => "mount it writable, or choose another --store",
        Errno::ENOSPC | Errno::EDQUOT => "free some space there, or choose another --store",
        Errno::ENOTDIR | Errno::ELOOP => {
            "a file or a symbolic link is in the way; remove it, or choose another --store"
        }
        Errno::EMFILE | Errno::ENFILE => &format!("the store is not at fault; {TOO_MANY_FILES}"),
        Errno::ENOSYS => &format!("the store is not at fault; {BLOCKED}"),
        _ => "mend that, or choose another --store",
    };
    anyhow!("{}; {fix}", error.desc())
}

pub fn explain_io(error: io::Error) -> anyhow::Error {
    explain(Errno::from_raw(error.raw_os_error().unwrap_or(libc::EIO)))
}

fn unmasked<T>(create: impl FnOnce() -> T) -> T {
    let before = umask(Mode::empty());
    let created = create();
    umask(before);
    created
}
