//! A process that a hold lasts for, but that is not this one's child.

use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::time::Duration;

use super::tree::Tree;
use crate::hold::Subject;
use crate::hold::guard::Ward;
use crate::sys::clock::Instant;
use crate::sys::poll;
use crate::sys::process::ProcessId;

pub struct Watched {
    pub process: ProcessId,
    pidfd: OwnedFd,
    /// A job is stopped with its tree. An owner is only let go of.
    tree: Option<Tree>,
    let_go: bool,
}

impl Watched {
    /// A job, if it has a grace, or else an owner. `None` if it has ended.
    pub fn new(process: ProcessId, grace: Option<Duration>) -> io::Result<Option<Self>> {
        Ok(process.open()?.map(|pidfd| Self { process, pidfd, tree: grace.map(Tree::of_stranger), let_go: false }))
    }

    pub fn ward(&self) -> Ward {
        Ward::Holder {
            process: self.process,
            pidfd: self.pidfd.as_raw_fd(),
            grace: self.tree.as_ref().map(|tree| tree.grace),
        }
    }
}

impl AsFd for Watched {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.pidfd.as_fd()
    }
}

impl Subject for Watched {
    fn advance(&mut self, guard: Option<i32>) -> bool {
        match &mut self.tree {
            Some(tree) if tree.is_stopping() => tree.advance(guard),
            _ => self.let_go || poll::is_ready(&self.pidfd),
        }
    }

    fn stop(&mut self, latest: Option<Instant>, guard: Option<i32>) {
        match &mut self.tree {
            Some(tree) => tree.stop(self.process, latest, guard),
            None => self.let_go = true,
        }
    }

    fn wakers(&self) -> (Vec<BorrowedFd<'_>>, Option<Instant>) {
        match &self.tree {
            Some(tree) if tree.is_stopping() => tree.wakers(),
            _ => (vec![self.as_fd()], None),
        }
    }
}
