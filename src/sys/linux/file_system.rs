//! What kind of file system a directory is on, and who has locked a file.

use std::fs::{File, Metadata};
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use nix::sys::stat::{major, minor};
use nix::sys::statfs::fstatfs;
use procfs::process::{MountInfo, Process};
use procfs::{FromBufRead, Lock, LockType, Locks};

/// Their locks and FIFOs do not reach other hosts, or cannot be relied on to. The numbers are statfs(2)'s.
const NETWORK: [(u32, &str); 15] = [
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
    (0x1983_0326, "BeeGFS"),
    (0xaad7_aaea, "PanFS"),
    (0x786f_4256, "vboxsf"),
];
const FUSE: u32 = 0x6573_5546;
/// The FUSE file systems that keep their files on this host, by their type in the list of mounts.
const LOCAL_FUSE: [&str; 9] = [
    "fuseblk",
    "fuse.fuse-overlayfs",
    "fuse.bindfs",
    "fuse.encfs",
    "fuse.ext4",
    "fuse.gocryptfs",
    "fuse.mergerfs",
    "fuse.unionfs",
    "fuse.unionfs-fuse",
];
/// tmpfs and ramfs.
const IN_MEMORY: [u32; 2] = [0x0102_1994, 0x8584_58f6];

#[derive(PartialEq)]
pub enum FileSystem {
    Disk,
    /// It is empty after a reboot.
    Memory,
    /// With its name.
    Network(String),
}

pub fn of(directory: &File) -> std::io::Result<FileSystem> {
    let magic = fstatfs(directory)?.filesystem_type().0 as u32;
    if magic == FUSE {
        let device = directory.metadata()?.dev();
        let device = format!("{}:{}", major(device), minor(device));
        let kind = mounts().into_iter().find(|mount| mount.majmin == device).map_or("FUSE".into(), |it| it.fs_type);
        return Ok(if LOCAL_FUSE.contains(&kind.as_str()) { FileSystem::Disk } else { FileSystem::Network(kind) });
    }
    Ok(match NETWORK.iter().find(|(known, _)| *known == magic) {
        Some((_, name)) => FileSystem::Network((*name).into()),
        None if IN_MEMORY.contains(&magic) => FileSystem::Memory,
        None => FileSystem::Disk,
    })
}

fn mounts() -> Vec<MountInfo> {
    Process::myself().and_then(|own| own.mountinfo()).map(|mounts| mounts.0).unwrap_or_default()
}

/// Whether systemd has given this service a directory of its own in that place.
pub fn is_private_to_service(path: &Path) -> bool {
    mounts().iter().any(|mount| mount.mount_point == path && mount.root.contains("systemd-private-"))
}

/// The pids that hold flock(2) on a file. Trying the lock instead could lock someone out.
pub fn flock_holders(file: &Metadata) -> Vec<Option<i32>> {
    const MOST_LISTINGS: usize = 10;
    let place = (major(file.dev()), minor(file.dev()), file.ino());
    let is_on_file = |lock: &&Lock| {
        lock.lock_type == LockType::FLock && (u64::from(lock.devmaj), u64::from(lock.devmin), lock.inode) == place
    };
    // The kernel lists them a page at a time, and skips some if others go meanwhile. So "none" needs two listings that agree.
    let mut last = None;
    for _ in 0..MOST_LISTINGS {
        let listing = std::fs::read("/proc/locks").unwrap_or_default();
        let locks = Locks::from_buf_read(listing.as_slice()).map(|locks| locks.0).unwrap_or_default();
        let holders: Vec<_> = locks.iter().filter(is_on_file).map(|lock| lock.pid).collect();
        if !holders.is_empty() || last.as_ref() == Some(&listing) {
            return holders;
        }
        last = Some(listing);
    }
    Vec::new()
}
