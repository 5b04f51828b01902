//! Stopping some processes with all their descendants: TERM, and KILL after the grace.

use std::os::fd::BorrowedFd;
use std::time::Duration;

use crate::sys::clock::{Instant, earliest};
use crate::sys::os::proc;
use crate::sys::os::process::{self, Handle};
use crate::sys::process::own_pid;
use crate::sys::process_id::ProcessId;

/// Those of `roots` that live, and all below them. This process and its own children are never part of it.
pub fn with_descendants(roots: impl IntoIterator<Item = ProcessId>) -> Vec<ProcessId> {
    let mut found: Vec<ProcessId> = Vec::new();
    let mut unvisited: Vec<_> = roots.into_iter().collect();
    while let Some(next) = unvisited.pop() {
        if next.pid != own_pid() && found.iter().all(|known| known.pid != next.pid) && Handle::open(next).is_some() {
            unvisited.extend(proc::children(next.pid).into_iter().filter_map(|child| process::identify(child).ok()));
            found.push(next);
        }
    }
    found
}

/// A process that is not this user's to signal is simply waited for.
fn send(processes: &[ProcessId], signals: &[i32]) {
    for handle in processes.iter().copied().filter_map(Handle::open) {
        signals.iter().for_each(|&signal| handle.signal(signal));
    }
}

/// A stopped process acts on TERM only once it is continued.
const ASK_TO_END: [i32; 2] = [libc::SIGTERM, libc::SIGCONT];

pub struct Termination {
    members: Vec<ProcessId>,
    grace_ends: Instant,
    /// An earlier end of the grace, which a lease may call for.
    pub deadline: Option<Instant>,
    /// One member at a time is enough, since all must end.
    awaited: Option<Handle>,
}

impl Termination {
    /// Spares those that have `had_term` a second one, which makes many programs abort their clean-up.
    pub fn begin(roots: Vec<ProcessId>, grace: Duration, had_term: impl Fn(i32) -> bool) -> Self {
        let members = with_descendants(roots);
        let (told, untold): (Vec<_>, Vec<_>) = members.iter().partition(|member| had_term(member.pid));
        send(&untold, &ASK_TO_END);
        send(&told, &[libc::SIGCONT]);
        Self { members, grace_ends: Instant::after(grace), deadline: None, awaited: None }
    }

    fn kill_at(&self) -> Instant {
        self.deadline.map_or(self.grace_ends, |deadline| deadline.min(self.grace_ends))
    }

    /// Returns a member that still lives, or `None` once all have ended. `orphans` lists those that may have joined.
    ///
    /// What a member starts while it cleans up is left alone until all members are gone, or the grace is over.
    pub fn advance(&mut self, orphans: impl Fn() -> Vec<ProcessId>) -> Option<ProcessId> {
        loop {
            if self.kill_at().has_passed() {
                // Killing them first would hide their children.
                send(&self.members, &[libc::SIGSTOP]);
                self.members = with_descendants(self.members.drain(..).chain(orphans()).collect::<Vec<_>>());
                send(&self.members, &[libc::SIGKILL]);
            } else if self.members.is_empty() {
                self.members = with_descendants(orphans());
                send(&self.members, &ASK_TO_END);
            }
            if self.members.is_empty() {
                // One that ended during the search has left its children as orphans.
                self.members = with_descendants(orphans());
                self.members.first()?;
            }
            self.awaited = self.members.iter().copied().find_map(Handle::open);
            match &self.awaited {
                Some(member) => return Some(member.id),
                None => self.members.clear(),
            }
        }
    }

    /// [`Self::advance`] is due when the descriptor is ready, or at that time.
    pub fn wakers(&self) -> (Option<BorrowedFd<'_>>, Option<Instant>) {
        let fd = self.awaited.as_ref().and_then(Handle::fd);
        let recheck = fd.is_none().then(|| Instant::after(Handle::POLL_INTERVAL));
        let kill_at = self.kill_at();
        (
            fd,
            earliest([
                recheck,
                Some(if kill_at.has_passed() { Instant::after(Duration::from_secs(1)) } else { kill_at }),
            ]),
        )
    }
}
