//! Telling a caller what it is waiting for.

use std::io::stderr;
use std::time::Duration;

use nix::unistd::{Pid, getpgrp, tcgetpgrp};

use super::holder::{FOREIGN, Holder};
use super::{note, printable, to_stderr, volume};
use crate::hold::outcome::{Cause, Standing, WaitDisplay};
use crate::model::duration;
use crate::model::name::{self, Name};
use crate::sys::clock::Instant;

const COUNTED: usize = Standing::COUNTED_PLACES;
const QUIET_START: Duration = Duration::from_secs(10);
const REDRAW: Duration = Duration::from_secs(1);

fn waiters_ahead(standing: &Standing) -> usize {
    standing.snapshot.as_ref().map_or(0, |snapshot| snapshot.locks[0].waiters_ahead(standing.place).count())
}

fn who_keeps(standing: &Standing) -> String {
    let Some(snapshot) = &standing.snapshot else { return format!("{} is taken", standing.name) };
    let lock = &snapshot.locks[0];
    let holders: Vec<_> = lock.holders(snapshot.now).map(|record| Holder::new(record, snapshot)).collect();
    let state = match (&holders[..], standing.cause) {
        ([], Cause::Settling) => {
            "is on a server that has just started or failed over, and grants nothing until earlier leases are over"
                .into()
        }
        ([], Cause::Flock) => format!("is held by {FOREIGN}"),
        ([], Cause::Queue) => match lock.waiters_ahead(standing.place).find(|waiter| waiter.counts(snapshot.now)) {
            Some(next) => format!(
                "is next for a waiter, {}, which may need another lock too (if it is suspended, it is passed after 5s)",
                Holder::new(next, snapshot)
            ),
            None => "was taken a moment ago".into(),
        },
        ([pause, ..], _) if pause.record.is_pause() => format!("is paused: {pause}"),
        ([only], _) => format!("is held by {only}"),
        ([first, more @ ..], _) => format!("is held by {first}, and by {} more", more.len()),
    };
    format!("{} {state}", standing.name)
}

pub fn describe(standing: &Standing) -> String {
    match waiters_ahead(standing) {
        0 => who_keeps(standing),
        COUNTED.. => format!("{}, with {COUNTED} or more waiting", who_keeps(standing)),
        waiters => format!("{}, with {waiters} waiting", who_keeps(standing)),
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum Logging {
    Everywhere,
    TerminalOnly,
}

/// One live line on a terminal. Elsewhere one line after a while, and one at the grant.
pub struct Progress {
    began: Instant,
    logging: Logging,
    /// The caller's process group, which the supervisor leaves.
    group: Pid,
    state: State,
}

#[derive(PartialEq)]
enum State {
    Fresh,
    Live { redraw: Instant },
    Patient,
    Announced,
    Silent,
}

impl Progress {
    pub fn new(logging: Logging) -> Self {
        Self {
            began: Instant::now(),
            logging,
            group: getpgrp(),
            state: if volume().quiet { State::Silent } else { State::Fresh },
        }
    }

    /// A background job must not draw over the prompt.
    fn has_terminal(&self) -> bool {
        tcgetpgrp(stderr()) == Ok(self.group) && std::env::var_os("TERM").is_none_or(|term| term != "dumb")
    }
}

fn in_seconds(time: Duration) -> String {
    duration::show(Duration::from_secs(time.as_secs()))
}

impl WaitDisplay for Progress {
    fn due(&mut self) -> Option<Instant> {
        match self.state {
            State::Fresh => {
                let is_live = self.has_terminal() && !volume().verbose;
                self.state = if is_live { State::Live { redraw: self.began } } else { State::Patient };
                self.due()
            }
            State::Live { redraw } => Some(redraw),
            State::Patient => (self.logging == Logging::Everywhere).then(|| self.began + QUIET_START),
            State::Announced | State::Silent => None,
        }
    }

    fn show(&mut self, standing: &Standing) {
        let place = match waiters_ahead(standing) {
            COUNTED.. => format!("past place {COUNTED}"),
            ahead => format!("place {}", ahead + 1),
        };
        let line =
            format!("waiting {}, {place} in the queue: {}", in_seconds(self.began.elapsed()), who_keeps(standing));
        if let State::Live { redraw } = &mut self.state {
            *redraw = Instant::after(REDRAW);
            if self.has_terminal() {
                // With wrapping off, a long line stays one line.
                to_stderr(&format!("\r\x1b[K\x1b[?7lmutex: {}\x1b[?7h", printable(line)));
            }
        } else {
            self.state = State::Announced;
            note(line);
        }
    }

    fn finish(&mut self, granted: &[Name], waited: Duration) {
        match self.state {
            State::Live { .. } if self.has_terminal() => to_stderr("\r\x1b[K"),
            State::Announced if !granted.is_empty() => {
                note(format_args!("got {} after waiting {}", name::list(granted), in_seconds(waited)));
            }
            _ => {}
        }
    }
}
