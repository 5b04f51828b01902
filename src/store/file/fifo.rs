//! The FIFO of a call, which shows that the call lives and wakes it, across users and namespaces.
//!
//! Its `mutex` processes and its job keep it open for reading. To a writer, no reader means that
//! all of them have ended, and a byte written means "read your entries again". The `mutex`
//! processes also keep a mark on it, which tells them from the job.

use std::fs::{File, Metadata};
use std::io::{Read, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::fs::FileTypeExt;
use std::time::Duration;

use anyhow::Result;
use nix::errno::Errno;
use nix::fcntl::OFlag;

use super::directory::{Directory, explain, has_one_name};
use crate::model::name::Name;
use crate::model::token::Token;
use crate::sys::os::marks::{self, Found};

pub fn file_name(token: Token) -> String {
    format!("mutex-{token}.fifo")
}

/// 0.1.0 has one for each name of a call.
pub fn format1_file_name(token: Token, name: &Name) -> String {
    format!("mutex-{token}-{:016x}.fifo", name.hash())
}

/// The caller's own.
pub struct Reader {
    /// Open for writing too, so that it never reads as ended.
    own: File,
    for_job: File,
}

impl Reader {
    pub fn create(directory: &Directory, token: Token) -> Result<Self> {
        let name = file_name(token);
        directory.create_fifo(&name).map_err(explain)?;
        let open = || {
            let own = directory.open_any(&name, OFlag::O_RDWR)?;
            marks::mark(&own, 0)?;
            Ok(Self { own, for_job: directory.open_any(&name, OFlag::O_RDONLY)? })
        };
        open().inspect_err(|_| _ = directory.remove(&name)).map_err(explain)
    }

    pub fn for_job(&self) -> BorrowedFd<'_> {
        self.for_job.as_fd()
    }

    pub fn drain(&self) {
        let _ = (&self.own).read(&mut [0; 512]);
    }
}

impl AsFd for Reader {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.own.as_fd()
    }
}

/// Another call's. It polls as ready once the last reader has gone.
pub struct Writer {
    file: File,
    pub metadata: Metadata,
}

impl Writer {
    /// `None` if it has no reader.
    pub fn open(directory: &Directory, name: &str) -> Result<Option<Self>> {
        match directory.open_any(name, OFlag::O_WRONLY) {
            Ok(file) => {
                let metadata = file.metadata()?;
                Ok((metadata.file_type().is_fifo() && has_one_name(&metadata)).then_some(Self { file, metadata }))
            }
            // Past ENXIO these mean damage, and a holder still has its mark on the directory.
            Err(Errno::ENXIO | Errno::ENOENT | Errno::ELOOP | Errno::EISDIR | Errno::EACCES) => Ok(None),
            Err(error) => Err(explain(error)),
        }
    }

    /// Whether one of its readers is a `mutex` process.
    pub fn is_attended(&self) -> bool {
        marks::find(&self.file, 0..1) != Ok(Found::Nothing)
    }

    /// A full FIFO has been written to already.
    pub fn wake(mut self) {
        let _ = self.file.write(&[0]);
    }
}

impl AsFd for Writer {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.file.as_fd()
    }
}

/// Removes some of the FIFOs of calls that were killed before they had an entry to be found by.
pub fn remove_abandoned(directory: &Directory, path: &str) {
    const CHECKED: usize = 256;
    let files = std::fs::read_dir(path).into_iter().flatten().flatten();
    for file in files.filter(|file| file.file_type().is_ok_and(|kind| kind.is_fifo())).take(CHECKED) {
        // A new one has no reader for a moment.
        let age = file.metadata().and_then(|found| found.modified()).ok().and_then(|time| time.elapsed().ok());
        let name = file.file_name().to_string_lossy().into_owned();
        let is_ours = name.starts_with("mutex-") && name.ends_with(".fifo");
        if is_ours && age > Some(Duration::from_secs(60)) && Writer::open(directory, &name).is_ok_and(|it| it.is_none())
        {
            let _ = directory.remove(&name);
        }
    }
}
