//! What happens along the way, for `report` to put into words.

use std::sync::OnceLock;

use crate::model::entry::Ending;
use crate::model::name::Name;
use crate::model::token::Token;

pub enum Event<'a> {
    Queued(&'a [Name]),
    /// The caller's own script holds this name, and it waits all the same.
    WaitingForOwnScript(&'a Name),
    PassingSleeper(&'a Name),
    StartingOver(&'a anyhow::Error),
    Holding(&'a [Name], Token),
    JobStarted(i32),
    SupervisorDied,
    Stopping(&'a Ending),
    /// The lease is lost, and the job runs on because of `--on-lost continue`.
    RunningUnlocked(&'a [Name]),
    /// `mutex` returns, and this program and pid keep the lock.
    LeftRunning(&'a [Name], &'a str, i32),
    Released(&'a [Name]),
    NotReleased(&'a [Name], &'a anyhow::Error),
    SuccessNotRecorded(&'a anyhow::Error),
    Retrying(&'a anyhow::Error),
    /// An outage has lasted for long enough to be worth a line.
    WaitingOutOutage(&'a anyhow::Error),
}

static LISTENER: OnceLock<fn(&Event)> = OnceLock::new();

pub fn listen(listener: fn(&Event)) {
    let _ = LISTENER.set(listener);
}

pub(super) fn emit(event: Event) {
    LISTENER.get().inspect(|listener| listener(&event));
}
