//! The flock(2) on each path, which makes `mutex` and flock(1) exclude each other.
//!
//! The files are opened before the first fork, so that every process of the hold keeps them locked.

use std::fs::{self, File};
use std::io::{self, PipeReader};
use std::os::fd::{AsFd, BorrowedFd};
use std::path::Path;

use anyhow::{Context, Result, ensure};
use nix::errno::Errno;
use nix::fcntl::{OFlag, open};

use crate::model::name::Name;
use crate::model::queue::Mode;
use crate::store::Restart;
use crate::sys::flock::{self, Flock};
use crate::sys::os::file_system::{self, FileSystem};
use crate::sys::path::identity;
use crate::sys::{poll, thread};

pub struct Flocks {
    files: Vec<(Name, File)>,
    kind: Flock,
    /// A file that another program has locked, with a pipe that a thread closes once it has got that lock.
    awaited: Option<(Name, PipeReader)>,
}

pub enum Taken {
    Names(Vec<Name>),
    /// Another program has this one.
    Busy(Name),
}

impl Flocks {
    pub fn open(names: &[Name], mode: Mode) -> Result<Self> {
        let kind = if mode == Mode::Exclusive { Flock::Exclusive } else { Flock::Shared };
        let mut files: Vec<(Name, File)> = Vec::new();
        for (name, path) in names.iter().filter_map(|name| Some((name, name.as_path()?))) {
            let file = open_to_lock(path, kind).with_context(|| format!("cannot lock the file {name}"))?;
            let own = identity(&file.metadata()?);
            // Two hard links to one file would wait for each other.
            let twin = files.iter().find(|(_, other)| other.metadata().is_ok_and(|other| identity(&other) == own));
            files.push((name.clone(), twin.map_or(Ok(file), |(_, twin)| twin.try_clone())?));
        }
        Ok(Self { files, kind, awaited: None })
    }

    pub fn descriptors(&self) -> impl Iterator<Item = BorrowedFd<'_>> {
        self.files.iter().map(|(_, file)| file.as_fd())
    }

    /// Takes the first `needed` of these names that no other program has, or none.
    pub fn take(&mut self, names: Vec<Name>, needed: usize) -> Result<Taken> {
        self.awaited.take_if(|(_, done)| poll::is_ready(done));
        let (mut taken, mut busy) = (Vec::new(), None);
        for name in names {
            if taken.len() < needed && self.try_take(&name).with_context(|| format!("cannot lock the file {name}"))? {
                taken.push(name);
            } else {
                busy.get_or_insert(name);
            }
        }
        let busy = busy.filter(|_| taken.len() < needed);
        self.keep_only(if busy.is_some() { &[] } else { &taken });
        Ok(busy.map_or(Taken::Names(taken), Taken::Busy))
    }

    fn try_take(&self, name: &Name) -> Result<bool> {
        let Some((path, (_, file))) = name.as_path().zip(self.files.iter().find(|it| it.0 == *name)) else {
            return Ok(true);
        };
        if self.awaited.as_ref().is_some_and(|(awaited, _)| awaited == name) || !self.kind.try_take(file)? {
            return Ok(false);
        }
        // A lock on a file that was replaced meanwhile excludes nobody.
        let own = identity(&file.metadata()?);
        ensure!(fs::metadata(path).is_ok_and(|named| identity(&named) == own), Restart("it keeps being replaced"));
        Ok(true)
    }

    /// Unlocks the files of all other names.
    pub fn keep_only(&mut self, names: &[Name]) {
        self.awaited.take_if(|(_, done)| poll::is_ready(done));
        let (kept, others): (Vec<_>, Vec<_>) = self.files.iter().partition(|(name, _)| names.contains(name));
        let kept: Vec<_> = kept.iter().filter_map(|(_, file)| file.metadata().ok()).map(|it| identity(&it)).collect();
        let is_twin_of_kept = |file: &File| file.metadata().is_ok_and(|it| kept.contains(&identity(&it)));
        others.into_iter().filter(|(_, file)| !is_twin_of_kept(file)).for_each(|(_, file)| flock::unlock(file));
    }

    /// Starts waiting for a busy file. flock(2) cannot be polled, so a thread does it.
    pub fn await_file(&mut self, name: &Name) -> Result<()> {
        if let Some((_, file)) = self.files.iter().find(|it| it.0 == *name && self.awaited.is_none()) {
            let (file, kind, (reader, writer)) = (file.try_clone()?, self.kind, io::pipe()?);
            thread::builder().spawn(move || {
                // The next `take` meets the same error, and reports it.
                let _ = kind.take(&file);
                let _ = io::Write::write(&mut &writer, &[0]);
            })?;
            self.awaited = Some((name.clone(), reader));
        }
        Ok(())
    }

    /// Ready when [`Self::take`] is worth another try.
    pub fn awaited(&self) -> Option<BorrowedFd<'_>> {
        self.awaited.as_ref().map(|(_, done)| done.as_fd())
    }
}

fn open_to_lock(path: &Path, kind: Flock) -> io::Result<File> {
    let file = open_or_create(path, OFlag::O_RDONLY)?;
    // NFS gives an exclusive lock only to a writer.
    if kind == Flock::Exclusive && matches!(file_system::of(&file)?, FileSystem::Network(_)) {
        return Ok(open_or_create(path, OFlag::O_RDWR).unwrap_or(file));
    }
    Ok(file)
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
