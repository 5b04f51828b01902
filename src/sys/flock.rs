//! flock(2), on whole files.

use std::fs::File;
use std::io;
use std::ops::Deref;
use std::sync::Arc;
use std::time::Duration;

use fs4::{FileExt, TryLockError};

use super::clock::{Instant, backoff};

#[derive(Clone, Copy, PartialEq)]
pub enum Flock {
    Shared,
    Exclusive,
}

impl Flock {
    pub fn try_take(self, file: &File) -> io::Result<bool> {
        let taken = match self {
            Self::Shared => FileExt::try_lock_shared(file),
            Self::Exclusive => FileExt::try_lock(file),
        };
        match taken {
            Ok(()) => Ok(true),
            Err(TryLockError::WouldBlock) => Ok(false),
            Err(TryLockError::Error(error)) => Err(error),
        }
    }

    pub fn take(self, file: &File) -> io::Result<()> {
        match self {
            Self::Shared => FileExt::lock_shared(file),
            Self::Exclusive => FileExt::lock(file),
        }
    }

    /// The call has no time limit of its own, so this tries again and again. It suits locks that are held briefly.
    pub fn take_within(self, file: &File, limit: Duration) -> io::Result<bool> {
        let began = Instant::now();
        while !self.try_take(file)? {
            if began.elapsed() >= limit {
                return Ok(false);
            }
            std::thread::sleep(backoff(began, Duration::from_millis(50)));
        }
        Ok(true)
    }
}

/// Closing is not enough where other processes have inherited the file.
pub fn unlock(file: &File) {
    let _ = FileExt::unlock(file);
}

/// A file whose flock ends when this is dropped, even if the file stays open here or in a child.
pub struct Locked(pub Arc<File>);

impl Deref for Locked {
    type Target = File;

    fn deref(&self) -> &File {
        &self.0
    }
}

impl Drop for Locked {
    fn drop(&mut self) {
        unlock(self);
    }
}
