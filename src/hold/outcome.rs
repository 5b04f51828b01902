//! How a call turns out, for `report` to put into words.

use std::fmt;
use std::time::Duration;

use nix::errno::Errno;

use crate::exit::Exit;
use crate::model::deadlock::CycleStep;
use crate::model::entry::{Ending, Withdrawal};
use crate::model::history::PastHold;
use crate::model::name::Name;
use crate::model::queue::Place;
use crate::model::revision::Revision;
use crate::model::snapshot::{Record, Snapshot};
use crate::model::token::TokenPrefix;
use crate::sys::clock::Instant;

/// How a `run` or a `lock` ends.
pub enum Conclusion {
    /// The job ran, and ended so. For a `lock`, the hold is over.
    Finished(Exit),
    /// The job was stopped before its end.
    Stopped(Ending),
    CannotRun(Errno),
    /// `--once-per` found its period used up.
    AlreadyDone,
    Refused(Refusal),
}

/// Why a caller does not get its locks.
pub enum Refusal {
    LockedOut(Standing),
    /// By its own script's hold.
    LockedOutByOwnScript(Standing),
    /// It could go only after the enclosing run that holds this name.
    Nested(Name),
    Cycle(Vec<CycleStep>, Box<Snapshot>),
    QueueFull(Standing),
    Withdrawn(Withdrawal),
    Conflict(Name, Revision),
    /// The process that it was waiting on behalf of has ended.
    OwnerEnded,
}

/// A lock as one caller finds it.
pub struct Standing {
    pub name: Name,
    pub place: Place,
    pub cause: Cause,
    /// The front of the lock, unless the store failed just then.
    pub snapshot: Option<Box<Snapshot>>,
}

impl Standing {
    /// Counting further would make each waiter of a long queue read all of it.
    pub const COUNTED_PLACES: usize = 100;
}

#[derive(Clone, Copy, PartialEq)]
pub enum Cause {
    Queue,
    /// Another program has flock on the path.
    Flock,
    /// Work that the server has lost track of may still be stopping.
    Settling,
}

/// Shows a wait while it goes on.
pub trait WaitDisplay {
    /// When [`Self::show`] is wanted next.
    fn due(&mut self) -> Option<Instant>;

    fn show(&mut self, standing: &Standing);

    /// The wait is over, with the grant of these names or of none.
    fn finish(&mut self, granted: &[Name], waited: Duration);
}

/// Why `unlock`, `renew`, `cancel` or `run --token` does not act. It is an error, with the exit status 77.
#[derive(Debug)]
pub enum Denial {
    /// The entry is another user's.
    OtherUsers(Box<FoundEntry>),
    /// The token is a waiter's, where a hold was meant.
    StillWaiting(Box<FoundEntry>),
    /// The token is a holder's, where a waiter was meant.
    AlreadyGranted(Box<FoundEntry>),
    /// The token is a running job's, and the caller is outside that job.
    RunningJob(Box<FoundEntry>),
    AmbiguousToken(TokenPrefix),
    NotHeld(Box<NotHeld>),
    NotWaiting(TokenPrefix),
}

/// An entry as it was read.
#[derive(Clone, Debug)]
pub struct FoundEntry {
    pub name: Name,
    pub record: Record,
    /// For its clocks. It has no locks.
    pub snapshot: Snapshot,
}

#[derive(Debug)]
pub struct NotHeld {
    pub store: String,
    pub name: Option<Name>,
    pub token: Option<TokenPrefix>,
    /// How the hold that the caller meant has ended, if history knows.
    pub past: Option<(Name, PastHold)>,
    /// Who holds the name now.
    pub holder: Option<FoundEntry>,
    pub has_foreign_flock: bool,
}

impl fmt::Display for Denial {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("that is not the caller's to change")
    }
}

impl std::error::Error for Denial {}
