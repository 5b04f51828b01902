//! Telling a caller what it is waiting for.

use std::fmt;
use std::io::stderr;
use std::time::Duration;

use nix::unistd::{getpgrp, tcgetpgrp};

use super::holder::{FOREIGN, Holder};
use super::{note, printable, to_stderr, volume};
use crate::duration;
use crate::name::{self, Name};
use crate::store::Lock;
use crate::store::entry::{Stamp, Token};
use crate::sys::clock::Instant;

/// Counting further would make each waiter of a long queue read all of it.
pub const SHOWN_PLACES: usize = 100;
const QUIET_START: Duration = Duration::from_secs(10);
const REDRAW: Duration = Duration::from_secs(1);

/// A lock as one caller finds it.
pub struct Standing {
    pub name: Name,
    pub token: Token,
    pub found: Option<(Lock, Stamp)>,
    pub foreign: bool,
    pub settling: bool,
}

impl Standing {
    fn waiters_ahead(&self) -> usize {
        self.found
            .as_ref()
            .map_or(0, |(lock, _)| lock.ahead_of(self.token).filter(|entry| entry.grant.is_none()).count())
    }

    fn place(&self) -> String {
        match self.waiters_ahead() {
            SHOWN_PLACES.. => format!("past place {SHOWN_PLACES} in the queue"),
            ahead => format!("place {} in the queue", ahead + 1),
        }
    }

    fn holders(&self) -> String {
        let holders: Vec<_> =
            self.found.iter().flat_map(|(lock, now)| lock.holders().map(|entry| Holder::new(entry, *now))).collect();
        let state = match &holders[..] {
            _ if self.settling => {
                "is on a server that has just started, and grants nothing until earlier leases are over".into()
            }
            [] if self.foreign => format!("is held by {FOREIGN}"),
            [] => match self
                .found
                .as_ref()
                .and_then(|(lock, now)| Some(Holder::new(lock.ahead_of(self.token).next()?, *now)))
            {
                Some(next) => format!(
                    "is next for a waiter, {next} (if that is suspended, continue it or run mutex unlock --token {})",
                    next.entry.token
                ),
                None => "was taken a moment ago".into(),
            },
            [only] => format!("is held by {only}"),
            [first, more @ ..] => format!("is held by {first}, and by {} more", more.len()),
        };
        format!("{} {state}", self.name)
    }
}

impl fmt::Display for Standing {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self.waiters_ahead() {
            0 => f.write_str(&self.holders()),
            SHOWN_PLACES.. => write!(f, "{}, with {SHOWN_PLACES} or more waiting", self.holders()),
            waiters => write!(f, "{}, with {waiters} waiting", self.holders()),
        }
    }
}

/// One live line on a terminal. Elsewhere one line after a while, and one at the grant.
pub struct Progress {
    began: Instant,
    logs: bool,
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

/// A background job must not draw over the prompt.
fn has_terminal() -> bool {
    tcgetpgrp(stderr()) == Ok(getpgrp()) && std::env::var_os("TERM").is_none_or(|term| term != "dumb")
}

impl Progress {
    pub fn new(began: Instant, logs: bool) -> Self {
        Self { began, logs, state: if volume().quiet { State::Silent } else { State::Fresh } }
    }

    pub fn silence(&mut self) {
        self.state = State::Silent;
    }

    /// When `show` is wanted next.
    pub fn due(&mut self) -> Option<Instant> {
        match self.state {
            State::Fresh => {
                self.state = if has_terminal() && !volume().verbose {
                    State::Live { redraw: self.began }
                } else {
                    State::Patient
                };
                self.due()
            }
            State::Live { redraw } => Some(redraw),
            State::Patient => self.logs.then(|| self.began + QUIET_START),
            State::Announced | State::Silent => None,
        }
    }

    fn waited(&self) -> String {
        duration::show(Duration::from_secs(self.began.elapsed().as_secs()))
    }

    pub fn show(&mut self, standing: &Standing) {
        let line = format!("waiting {}, {}: {}", self.waited(), standing.place(), standing.holders());
        if let State::Live { redraw } = &mut self.state {
            *redraw = Instant::now() + REDRAW;
            if has_terminal() {
                // With wrapping off, a long line stays one line.
                to_stderr(&format!("\r\x1b[K\x1b[?7lmutex: {}\x1b[?7h", printable(line)));
            }
        } else {
            self.state = State::Announced;
            note(line);
        }
    }

    pub fn granted(self, names: &[Name]) {
        if self.state == State::Announced {
            note(format_args!("got {} after waiting {}", name::list(names), self.waited()));
        }
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        if matches!(self.state, State::Live { .. }) && has_terminal() {
            to_stderr("\r\x1b[K");
        }
    }
}
