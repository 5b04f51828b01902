//! The store's directory: finding it, and opening files in it without being led elsewhere.

use std::fs::{File, Metadata};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use nix::errno::Errno;
use nix::fcntl::{OFlag, open, openat};
use nix::sys::stat::{Mode, umask};
use nix::unistd::{mkdir, mkfifoat};

use super::bucket::Access;
use crate::store::address::Place;

/// Their locks and FIFOs do not reach other hosts, or cannot be relied on to.
/// The numbers are statfs(2)'s.
const NETWORK_FILE_SYSTEMS: [(u32, &str); 13] = [
    (0x6969, "NFS"),
    (0x517b, "SMB"),
    (0xfe53_4d42, "SMB"),
    (0xff53_4d42, "CIFS"),
    (0x00c3_6400, "Ceph"),
    (0x5346_414f, "AFS"),
    (0x6b41_4653, "AFS"),
    (0x0102_1997, "9P"),
    (0x0116_1970, "GFS2"),
    (0x7461_636f, "OCFS2"),
    (0x0bd0_0bd0, "Lustre"),
    (0x4750_4653, "GPFS"),
    (0x6573_5546, "FUSE"),
];

pub struct Directory(File);

impl Directory {
    /// `None` if it is only to be read, and could exist but does not.
    pub fn open(place: &Place, access: Access) -> Result<Option<Self>> {
        let path = Path::new(&place.path);
        let mut flags = OFlag::O_DIRECTORY | OFlag::O_CLOEXEC;
        // Anyone can plant a link where the default store goes.
        flags.set(OFlag::O_NOFOLLOW, place.is_default);
        if place.is_default && path.starts_with("/tmp") {
            refuse_private_tmp()?;
        }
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
        let directory = File::from(opened.map_err(explain)?);
        let kind = rustix::fs::fstatfs(&directory)?.f_type as u32;
        if let Some((_, name)) = NETWORK_FILE_SYSTEMS.iter().find(|(magic, _)| *magic == kind) {
            bail!(
                "it is on a network file system ({name}); lock a path there instead (mutex run /mnt/job.lock ...), \
                 or give --store a redis:// or etcd:// URL"
            );
        }
        Ok(Some(Self(directory)))
    }

    /// Follows no link, and never waits for the other end of a FIFO.
    pub fn open_file(&self, name: &str, flags: OFlag) -> nix::Result<File> {
        self.open_as(name, flags, Mode::empty())
    }

    fn open_as(&self, name: &str, flags: OFlag, mode: Mode) -> nix::Result<File> {
        let safe = OFlag::O_NOFOLLOW | OFlag::O_NONBLOCK | OFlag::O_NOCTTY | OFlag::O_CLOEXEC;
        openat(&self.0, name, flags | safe, mode).map(File::from)
    }

    /// Creates a file that exactly those who may write to the directory can write to.
    pub fn create_file(&self, name: &str) -> nix::Result<File> {
        let own = nix::sys::stat::fstat(&self.0)?;
        let may_only_enter = |class: u32| own.st_mode >> class & 0o3 == 0o1;
        let denied: u32 = [3, 0].into_iter().filter(|&class| may_only_enter(class)).map(|class| 0o2 << class).sum();
        let mode = Mode::from_bits_truncate(0o666 & !denied) | KEEP;
        let file = unmasked(|| self.open_as(name, OFlag::O_RDWR | OFlag::O_CREAT | OFlag::O_EXCL, mode))?;
        // Each works only for some callers, and matters only in a directory with its own permissions.
        let _ = std::os::unix::fs::fchown(&file, None, Some(own.st_gid));
        let _ = std::os::unix::fs::fchown(&file, Some(own.st_uid), None);
        Ok(file)
    }

    /// Anyone may write to it, but only its creator may read: a reader would keep the entry alive.
    pub fn create_fifo(&self, name: &str) -> nix::Result<File> {
        unmasked(|| mkfifoat(&self.0, name, Mode::from_bits_truncate(0o622) | KEEP))?;
        self.open_file(name, OFlag::O_RDWR)
    }
}

/// systemd-tmpfiles spares old files that have the sticky bit.
const KEEP: Mode = Mode::S_ISVTX;

impl From<File> for Directory {
    fn from(file: File) -> Self {
        Self(file)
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
        Errno::EACCES | Errno::EPERM => "ask its owner for access, or choose another --store",
        Errno::EROFS => "mount it writable, or choose another --store",
        Errno::ENOSPC | Errno::EDQUOT => "free some space there, or choose another --store",
        Errno::ENOTDIR | Errno::ELOOP => {
            "a file or a symbolic link is in the way; remove it, or choose another --store"
        }
        _ => "mend that, or choose another --store",
    };
    anyhow::anyhow!("{}; {fix}", error.desc())
}

fn unmasked<T>(create: impl FnOnce() -> T) -> T {
    let before = umask(Mode::empty());
    let created = create();
    umask(before);
    created
}

fn refuse_private_tmp() -> Result<()> {
    let mounts = procfs::process::Process::myself().and_then(|me| me.mountinfo()).context("cannot list the mounts")?;
    ensure!(
        !mounts.iter().any(|mount| mount.mount_point == Path::new("/tmp") && mount.root.contains("systemd-private-")),
        "/tmp is private to this service, so others would not see its locks; \
         as root, run: install -d -m 777 /run/lock/mutex"
    );
    Ok(())
}
