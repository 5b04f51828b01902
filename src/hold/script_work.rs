//! The owner of a `lock` as the work of a hold. If it is killed, the commands that it was waiting for take its place.

use std::io::Write;
use std::os::fd::BorrowedFd;
use std::time::Duration;

use super::link::Handover;
use super::request::OnLost;
use super::supervise::{Progress, Work};
use crate::exit::Exit;
use crate::model::entry::Ending;
use crate::model::history::Outcome;
use crate::model::name::Name;
use crate::process::owner::{Owner, OwnerKind};
use crate::process::script;
use crate::process::tree::Termination;
use crate::sys::channel::Channel;
use crate::sys::clock::{Instant, earliest};
use crate::sys::os::proc::{self, Info};
use crate::sys::os::process::Handle;

/// Between TERM and KILL, unless the lease ends sooner.
const GRACE: Duration = Duration::from_secs(10);

/// Scripts mostly set their traps right after the `lock`, so the owner is looked at more often then.
const FIRST_LOOK: Duration = Duration::from_millis(20);
const LOOK_INTERVAL: Duration = Duration::from_secs(1);

/// The line for the stderr of a script whose lease is lost, given what becomes of the script.
pub type LostLine<'a> = &'a dyn Fn(OnLost) -> String;

enum Phase {
    Running,
    /// The owner has been killed, and these commands of its have not ended.
    Commands(Vec<Handle>),
    Stopping(Termination),
    Over(Outcome),
}

pub struct ScriptWork<'a> {
    owner: &'a Owner,
    /// A `trap` after the `lock` changes what its commands look like, and a dead script cannot be asked.
    last_seen: Option<Info>,
    began: Instant,
    names: Vec<Name>,
    on_lost: OnLost,
    lost_line: LostLine<'a>,
    phase: Phase,
    standby: Option<Channel<Handover, ()>>,
    is_told_of_loss: bool,
}

impl<'a> ScriptWork<'a> {
    pub fn new(
        owner: &'a Owner,
        names: Vec<Name>,
        on_lost: OnLost,
        lost_line: LostLine<'a>,
        standby: Option<Channel<Handover, ()>>,
    ) -> Self {
        let on_lost = if owner.kind == OwnerKind::Script { on_lost } else { OnLost::Continue };
        let (last_seen, began) = (owner.info.clone(), Instant::now());
        Self {
            owner,
            last_seen,
            began,
            names,
            on_lost,
            lost_line,
            phase: Phase::Running,
            standby,
            is_told_of_loss: false,
        }
    }

    fn living(&self) -> &[Handle] {
        match &self.phase {
            Phase::Running => std::slice::from_ref(&self.owner.handle),
            Phase::Commands(commands) => commands,
            Phase::Stopping(_) | Phase::Over(_) => &[],
        }
    }

    fn look_at_owner(&mut self) {
        if let (Phase::Running, Some(last_seen)) = (&self.phase, &mut self.last_seen)
            && let Some(now) = proc::info(last_seen.pid).filter(|_| !self.owner.handle.has_ended())
        {
            *last_seen = now;
        }
    }

    /// A process that exits has finished waiting for its commands. One that is killed, or may have been, has not.
    fn follow_ends(&mut self) {
        let (ended, living): (Vec<_>, Vec<_>) = self.living().iter().partition(|process| process.has_ended());
        if ended.is_empty() {
            return;
        }
        let mut commands: Vec<_> = living.iter().map(|process| process.id).collect();
        if ended.iter().any(|process| !matches!(process.exit(), Some(Exit::Code(_)))) {
            let of_script = |script| script::foreground_commands(self.owner, script, &self.names);
            commands = self.last_seen.as_ref().map(of_script).unwrap_or_default();
        }
        let commands: Vec<_> = commands.into_iter().filter_map(Handle::open).collect();
        self.phase = if commands.is_empty() { Phase::Over(Outcome::OwnerEnded) } else { Phase::Commands(commands) };
    }
}

impl Work for ScriptWork<'_> {
    fn advance(&mut self) -> Progress {
        self.look_at_owner();
        self.follow_ends();
        match &mut self.phase {
            Phase::Running => Progress::Running,
            Phase::Commands(commands) => Progress::Leftover(commands[0].id),
            Phase::Stopping(termination) => match termination.advance(Vec::new) {
                Some(_) => Progress::Running,
                None => Progress::Over(Outcome::Stopped(Ending::Lost)),
            },
            Phase::Over(outcome) => Progress::Over(outcome.clone()),
        }
    }

    fn wakers(&self) -> (Vec<BorrowedFd<'_>>, Option<Instant>) {
        if let Phase::Stopping(termination) = &self.phase {
            let (fd, due) = termination.wakers();
            return (fd.into_iter().collect(), due);
        }
        let fds: Vec<_> = self.living().iter().filter_map(Handle::fd).collect();
        let recheck = (fds.len() < self.living().len()).then(|| Instant::after(Handle::POLL_INTERVAL));
        let next_look = Instant::after(self.began.elapsed().clamp(FIRST_LOOK, LOOK_INTERVAL));
        (fds, earliest([recheck, matches!(self.phase, Phase::Running).then_some(next_look)]))
    }

    fn on_lost(&self) -> OnLost {
        self.on_lost
    }

    /// A `--ttl` ends the hold, and leaves the script alone.
    fn end(&mut self, ending: &Ending) {
        self.phase = if *ending == Ending::Lost {
            self.lost();
            Phase::Stopping(Termination::begin(self.living().iter().map(|process| process.id).collect(), GRACE, |_| {
                false
            }))
        } else {
            Phase::Over(Outcome::Stopped(ending.clone()))
        };
    }

    /// Says so on the script's stderr, since the supervisor has long let go of its own.
    fn lost(&mut self) {
        if !std::mem::replace(&mut self.is_told_of_loss, true)
            && let Some(mut stderr) = self.living().iter().find_map(Handle::stderr)
        {
            let _ = stderr.write_all((self.lost_line)(self.on_lost).as_bytes());
        }
    }

    fn termination(&mut self) -> Option<&mut Termination> {
        if let Phase::Stopping(termination) = &mut self.phase { Some(termination) } else { None }
    }

    fn released(&mut self) {
        self.phase = Phase::Over(Outcome::Released);
    }

    fn hand_over(&self, handover: &Handover) {
        self.standby.iter().for_each(|standby| _ = standby.offer(handover));
    }
}
