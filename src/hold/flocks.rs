//! The flock(2) on each path, which makes `mutex` and flock(1) exclude each other.

use std::fs::{self, File};
use std::io::{self, PipeReader};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd, RawFd};
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use anyhow::{Context, Result};
use nix::errno::Errno;
use nix::fcntl::{OFlag, open};
use nix::sys::signal::SigSet;

use crate::name::Name;
use crate::queue::Mode;
use crate::store::Lock;
use crate::sys::lock::Flock;
use crate::sys::poll;
use crate::sys::signal::Masked;

#[derive(Default)]
pub struct Flocks {
    held: Vec<(Name, File)>,
    busy: Option<Busy>,
}

/// A file that another program has locked.
struct Busy {
    name: Name,
    file: File,
    kind: Flock,
    /// Closed by the thread that waits for the file, once it has the lock.
    done: Option<PipeReader>,
}

impl Flocks {
    /// Takes all or none. Returns the name that is in the way.
    pub fn take_all(&mut self, names: &[Name], mode: Mode) -> Result<Option<Name>> {
        let kind = if mode == Mode::Exclusive { Flock::Exclusive } else { Flock::Shared };
        let mut taken = Vec::new();
        self.held.clear();
        if self.busy.as_ref().is_some_and(|busy| busy.done.as_ref().is_some_and(|done| !poll::is_ready(done))) {
            return Ok(self.busy.as_ref().map(|busy| busy.name.clone()));
        }
        let mut awaited = self.busy.take();
        for (name, path) in names.iter().filter_map(|name| Some((name, name.as_path()?))) {
            let file = awaited.take_if(|busy| busy.name == *name).map(|busy| busy.file);
            match try_lock(path, file, kind, &taken).with_context(|| format!("cannot lock the file {name}"))? {
                (file, true) => taken.push((name.clone(), file)),
                (file, false) => {
                    self.busy = Some(Busy { name: name.clone(), file, kind, done: None });
                    return Ok(Some(name.clone()));
                }
            }
        }
        self.held = taken;
        Ok(None)
    }

    /// Starts waiting for the file that was in the way. flock(2) cannot be polled, so a thread does it.
    pub fn await_busy(&mut self) -> Result<()> {
        if let Some(busy) = self.busy.as_mut().filter(|busy| busy.done.is_none()) {
            let (file, kind, (reader, writer)) = (busy.file.try_clone()?, busy.kind, io::pipe()?);
            let _leaving_signals_to_the_main_thread = Masked::block(SigSet::all())?;
            std::thread::Builder::new().spawn(move || {
                // The next `take_all` meets the same error, and reports it.
                let _ = kind.take(&file);
                drop((file, writer));
            })?;
            busy.done = Some(reader);
        }
        Ok(())
    }

    /// Ready when `take_all` is worth another try.
    pub fn awaited(&self) -> Option<BorrowedFd<'_>> {
        self.busy.as_ref()?.done.as_ref().map(AsFd::as_fd)
    }

    pub fn release(&mut self, names: &[Name]) {
        self.busy = None;
        for (_, file) in self.held.extract_if(.., |(name, _)| names.contains(name)) {
            // Closing is not enough: the process that forked this one may not have exited yet.
            let _ = fs4::FileExt::unlock(&file);
        }
    }

    pub fn descriptors(&self, names: &[Name]) -> Vec<(Name, RawFd)> {
        self.held
            .iter()
            .filter(|(name, _)| names.contains(name))
            .map(|(name, file)| (name.clone(), file.as_raw_fd()))
            .collect()
    }

    pub fn adopt(&mut self, name: Name, file: OwnedFd) {
        self.held.push((name, file.into()));
    }
}

fn identity(file: &fs::Metadata) -> (u64, u64) {
    (file.dev(), file.ino())
}

/// The open file, and whether it is locked now.
fn try_lock(path: &Path, mut file: Option<File>, kind: Flock, taken: &[(Name, File)]) -> Result<(File, bool)> {
    let mut access = OFlag::O_RDONLY;
    loop {
        let opened = file.take().map_or_else(|| open_or_create(path, access), Ok)?;
        let own = identity(&opened.metadata()?);
        // Two hard links to one file would wait for each other.
        if let Some((_, twin)) =
            taken.iter().find(|(_, other)| other.metadata().is_ok_and(|other| identity(&other) == own))
        {
            return Ok((twin.try_clone()?, true));
        }
        match kind.try_take(&opened) {
            // NFS gives an exclusive lock only to a writer.
            Err(error) if error.raw_os_error() == Some(libc::EBADF) && access == OFlag::O_RDONLY => {
                access = OFlag::O_RDWR
            }
            // A lock on a file that was replaced meanwhile excludes nobody.
            Ok(true) if !fs::metadata(path).is_ok_and(|named| identity(&named) == own) => {}
            locked => return Ok((opened, locked?)),
        }
    }
}

fn open_or_create(path: &Path, access: OFlag) -> io::Result<File> {
    let flags = access | OFlag::O_CLOEXEC | OFlag::O_NOCTTY | OFlag::O_NONBLOCK;
    let open = |more| open(path, flags | more, nix::sys::stat::Mode::from_bits_truncate(0o666));
    // O_CREAT alone fails on a directory, and on another user's file in /tmp.
    let opened = match open(OFlag::empty()) {
        Err(Errno::ENOENT) => match open(OFlag::O_CREAT | OFlag::O_EXCL) {
            Err(Errno::EEXIST) => open(OFlag::empty()),
            created => created,
        },
        opened => opened,
    };
    Ok(opened?.into())
}

/// Whether only some other program holds this path. Asks /proc, since trying the lock could lock someone out.
pub fn foreign_holder(lock: &Lock) -> bool {
    let unheld = lock.name.as_path().filter(|_| lock.entries.iter().all(|entry| entry.grant.is_none()));
    unheld.and_then(|path| fs::metadata(path).ok()).is_some_and(|file| {
        let place = (libc::major(file.dev()), libc::minor(file.dev()), file.ino());
        let mut locks = procfs::locks().unwrap_or_default().into_iter();
        locks.any(|it| it.lock_type == procfs::LockType::FLock && (it.devmaj, it.devmin, it.inode) == place)
    })
}
