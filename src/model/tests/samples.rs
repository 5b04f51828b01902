//! Values with every field set, and ways to garble them.

use std::time::Duration;

use fastrand::Rng;

use crate::model::entry::{
    Enclosing, Ending, Entry, Grant, Kind, Position, Replace, State, Ttl, User, Who, Withdrawal,
};
use crate::model::history::{Counts, Event, History, Origin, Outcome, PastHold};
use crate::model::name::Name;
use crate::model::queue::Mode;
use crate::model::stamp::Stamp;
use crate::model::token::Token;
use crate::sys::process_id::ProcessId;

/// Each number is `n`, as far as it fits, and each text is `text`.
#[derive(Clone, Copy)]
pub struct Sample<'a> {
    pub n: u64,
    pub text: &'a str,
}

impl Sample<'_> {
    fn time(self) -> Duration {
        Duration::new(self.n, (self.n % 1_000_000_000) as u32)
    }

    fn stamp(self) -> Stamp {
        Stamp(self.n as i64)
    }

    fn token(self) -> Token {
        Token([self.n as u8; 16])
    }

    fn who(self) -> Who {
        let user = User { uid: self.n as u32, name: Some(self.text.into()), host: self.text.into() };
        Who { program: self.text.into(), user, note: Some(self.text.into()) }
    }

    fn process(self) -> Option<ProcessId> {
        Some(ProcessId { pid: self.n as i32, seen: self.time(), namespace: self.n, serial: Some(self.n) })
    }

    fn endings(self) -> [Ending; 4] {
        [Ending::Expired(self.time()), Ending::Forced(self.who().user), Ending::Replaced(self.who()), Ending::Lost]
    }

    /// One in each state, and among them each kind and mode.
    pub fn entries(self) -> Vec<Entry> {
        let (n, token) = (self.n, self.token());
        let ttl = Some(Ttl { length: self.time(), ends: self.stamp() });
        let grant = Grant { at: self.stamp(), revision: n, slot: n as u32, ttl, min_hold_ends: Some(self.stamp()) };
        let states = [
            State::Waiting,
            State::Called(token),
            State::Asleep,
            State::Withdrawn(Withdrawal::Cancelled(self.who().user)),
            State::Withdrawn(Withdrawal::Replaced(self.who())),
            State::Held(grant),
            State::Leftovers(grant, self.text.into()),
            State::Lingering(grant),
            State::Released(grant),
            State::Paused(Some(self.stamp())),
        ];
        let kinds =
            [Kind::Run(self.time()), Kind::Lock, Kind::Detached, Kind::Step { grace: self.time(), under: token }];
        let entry = |(index, state): (usize, State)| Entry {
            token,
            state,
            kind: kinds[index % 4],
            mode: [Mode::Exclusive, Mode::Slots(n as u16), Mode::Shared][index % 3],
            priority: n as i32,
            ticket: n,
            since: self.stamp(),
            process: self.process(),
            who: self.who(),
            replace: Some([Replace::Waiters, Replace::All][index % 2]),
            any: Some(n as u16),
            within: vec![Enclosing { token, position: [Position::Foreground, Position::Background][index % 2] }],
        };
        states
            .into_iter()
            .chain(self.endings().map(|ending| State::Stopping(grant, ending)))
            .enumerate()
            .map(entry)
            .collect()
    }

    /// One of each kind, and a hold with each outcome.
    pub fn events(self) -> Vec<Event> {
        let (name, counts) = (Name::unchecked(self.text), Counts { locked_out: self.n, skipped: self.n });
        let hold = |(index, outcome): (usize, Outcome)| PastHold {
            token: self.token(),
            who: self.who(),
            started: self.stamp(),
            waited: self.time(),
            held: self.time(),
            outcome,
            counts,
            origin: Some([Origin::Lock, Origin::Step, Origin::Pause][index % 3]),
            process: self.process(),
            priority: Some(self.n as i32),
            any: Some(self.n as u16),
            replace: Some(Replace::All),
        };
        let ends = [
            Outcome::Exited(self.n as u8),
            Outcome::Killed(self.n as i32),
            Outcome::Released,
            Outcome::Resumed(self.who().user),
        ];
        let holds = ends.into_iter().chain(self.endings().map(Outcome::Stopped)).enumerate().map(hold);
        let summary = History { name: name.clone(), holds: Vec::new(), counts, last_success: Some(self.stamp()) };
        let others = [Event::LockedOut(name.clone()), Event::Skipped(name.clone()), Event::Summary(summary)];
        holds.map(|hold| Event::Hold(name.clone(), hold)).chain(others).collect()
    }
}

/// Puts a random byte, or one of `pieces`, in a few places.
pub fn mutate(rng: &mut Rng, mut bytes: Vec<u8>, pieces: &[&str]) -> Vec<u8> {
    for _ in 0..rng.usize(1..4) {
        let at = rng.usize(..=bytes.len());
        let end = bytes.len().min(at + rng.usize(..3));
        let new = if rng.bool() { vec![rng.u8(..)] } else { rng.choice(pieces).unwrap().as_bytes().to_vec() };
        bytes.splice(at..end, new);
    }
    bytes
}

pub fn mutate_text(rng: &mut Rng, originals: &[&str], pieces: &[&str]) -> String {
    let original = rng.choice(originals).unwrap().as_bytes().to_vec();
    String::from_utf8_lossy(&mutate(rng, original, pieces)).into_owned()
}
