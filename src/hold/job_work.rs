//! A job as the work of a hold: passing signals on, and deciding when its tree is over.
//!
//! | The job                                  | What it left running                         |
//! |------------------------------------------|----------------------------------------------|
//! | exits 0                                  | is left alone, and keeps nothing             |
//! | fails                                    | is left alone, and keeps the lock            |
//! | dies of a signal, or was told to stop    | gets TERM and then KILL, before the lock goes |

use std::os::fd::{AsFd, BorrowedFd};
use std::time::Duration;

use super::event::{Event, emit};
use super::link::{Handover, Link, ToFront};
use super::request::OnLost;
use super::supervise::{Progress, Work};
use crate::exit::Exit;
use crate::model::entry::Ending;
use crate::model::history::Outcome;
use crate::model::name::Name;
use crate::model::signals::{JobGroup, Receiver, Relay};
use crate::process::job::{Children, Job, JobState};
use crate::process::owner;
use crate::process::signals::{FrontSignals, Report};
use crate::process::tree::Termination;
use crate::sys::channel::Received;
use crate::sys::clock::{Instant, earliest};
use crate::sys::os::proc;
use crate::sys::os::signal_queue::Sender;
use crate::sys::signal::Effect;
use crate::sys::{process, signal};

/// How long `mutex` waits for the leftovers of a failed job before it returns without them.
const LEFTOVER_WAIT: Duration = Duration::from_secs(1);

/// How long the front may take to report its signals. It takes longer only if it has been stopped.
const REPORT_TIME: Duration = Duration::from_millis(600);
/// How often to look whether a leftover has turned into a daemon, at first.
const DAEMON_CHECK: Duration = Duration::from_millis(20);

/// Where signals come from.
pub enum FrontPlace<'a> {
    /// The front is another process, as it is until the supervisor dies.
    Linked(&'a Link),
    /// It has exited, or been killed.
    Gone(&'a Link),
    /// This process is the front.
    Here(&'a mut FrontSignals),
}

enum Phase {
    Running,
    /// The job has ended then, and left processes. The front may have yet to report a signal that explains it.
    Ended(Instant),
    /// With when the job ended.
    Leftovers(Instant),
    Stopping(Termination),
}

pub struct JobWork<'a> {
    pub job: Job,
    front: FrontPlace<'a>,
    /// Empty once nothing is held.
    names: Vec<Name>,
    grace: Duration,
    on_lost: OnLost,
    phase: Phase,
    relay: Relay,
    reported_until: Option<Instant>,
    /// Whether TERM or INT has been sent to `mutex`.
    is_told_to_stop: bool,
    /// Whether KILL to the front has cut the job short, which it may answer with any status.
    is_cut_short: bool,
    /// Who besides the front has had a TERM, which says which of the job's processes have.
    term_receivers: Vec<Receiver>,
    pub has_run_unlocked: bool,
}

impl<'a> JobWork<'a> {
    pub fn new(job: Job, front: FrontPlace<'a>, names: Vec<Name>, grace: Duration, on_lost: OnLost) -> Self {
        Self {
            job,
            front,
            names,
            grace,
            on_lost,
            phase: Phase::Running,
            relay: Relay::default(),
            reported_until: None,
            is_told_to_stop: false,
            is_cut_short: false,
            term_receivers: Vec::new(),
            has_run_unlocked: false,
        }
    }

    fn receive_signals(&mut self) {
        let link = match &mut self.front {
            FrontPlace::Here(signals) => return signals.take().into_iter().for_each(|report| self.act_on(report)),
            &mut (FrontPlace::Linked(link) | FrontPlace::Gone(link)) => link,
        };
        let mut reports = Vec::new();
        while let FrontPlace::Linked(_) = self.front {
            match link.receive() {
                Received::Message(report) => reports.push(report),
                Received::Nothing => break,
                Received::Closed => self.front_died(link),
            }
        }
        // Its own signals are read after the front's reports and handled before them, so that the relay has them all when it decides.
        let receiver = if link.stand_in_due().is_some() { Receiver::Witness } else { Receiver::Supervisor };
        // It leaves before it reads them, so that none from its time in the group is read afterwards.
        link.end_stand_in_if_due();
        let own = std::iter::from_fn(|| link.signals.next());
        let own = own.filter(|it| it.number != libc::SIGCHLD && it.sender != Sender::Process(self.job.id.pid));
        let own: Vec<_> = own.map(|it| Report::Reached(receiver, it.number, Instant::now())).collect();
        own.into_iter().chain(reports).for_each(|report| self.act_on(report));
    }

    /// Only KILL ends the front unasked, and its sender meant the job.
    fn front_died(&mut self, link: &'a Link) {
        self.front = FrontPlace::Gone(link);
        self.reap();
        self.is_cut_short = self.job.exit().is_none();
        self.stop_tree(&[]);
    }

    fn act_on(&mut self, report: Report) {
        match report {
            Report::Reached(receiver, number, at) => {
                self.relay.report(receiver, number, at.since_boot());
                if receiver == Receiver::Front && signal::effect_of(number) == Effect::Terminate {
                    self.job.note_sessions();
                }
                match (receiver, number) {
                    (Receiver::Front, libc::SIGTERM | libc::SIGINT) => {
                        self.is_told_to_stop |= !signal::is_ignored(number)
                    }
                    (Receiver::Witness | Receiver::Supervisor, libc::SIGTERM) => self.term_receivers.push(receiver),
                    _ => {}
                }
            }
            Report::Ready => {}
            Report::CompleteUntil(at) => {
                self.reported_until = Some(at);
                let missed = self.relay.take_due(at.since_boot(), self.job.callers.of_job(self.job.id.pid));
                missed.into_iter().for_each(|number| self.job.signal(number));
            }
        }
    }

    fn reap(&mut self) -> Children {
        let before = self.job.state;
        let children = self.job.reap();
        match (&mut self.front, self.job.state) {
            (_, state) if state == before => {}
            (FrontPlace::Linked(link), JobState::Stopped) => link.send_and_wake(&ToFront::JobStopped),
            (FrontPlace::Linked(link), JobState::Running) => link.send_and_wake(&ToFront::JobContinued),
            (FrontPlace::Linked(link), JobState::Ended(exit)) => link.send_quietly(&ToFront::JobEnded(exit)),
            (FrontPlace::Here(signals), JobState::Stopped) => signals.job_stopped(),
            (FrontPlace::Here(signals), _) => signals.job_continued(),
            (FrontPlace::Gone(_), _) => {}
        }
        children
    }

    /// `term_receivers` says who has had a TERM already.
    fn stop_tree(&mut self, term_receivers: &[Receiver]) {
        if !matches!(self.phase, Phase::Stopping(_)) {
            self.job.note_sessions();
            let callers = self.job.callers;
            let had_term = |pid| {
                term_receivers.contains(&Receiver::Supervisor)
                    || (term_receivers.contains(&Receiver::Witness) && callers.of_job(pid) == JobGroup::Callers)
            };
            self.phase = Phase::Stopping(Termination::begin(self.job.roots(), self.grace, had_term));
        }
    }

    /// For a job that has ended, and may have left processes behind.
    fn follow_leftovers(&mut self, exit: Exit) -> Progress {
        let over = self.over(exit);
        match self.phase {
            Phase::Running if self.job.roots().is_empty() => return over,
            Phase::Running => {
                self.phase = Phase::Ended(Instant::now());
                match &mut self.front {
                    FrontPlace::Linked(link) => link.send_and_wake(&ToFront::ReportSignals),
                    FrontPlace::Here(signals) => signals.report_now(),
                    FrontPlace::Gone(_) => {}
                }
            }
            Phase::Ended(ended) if self.reported_until < Some(ended) && ended.elapsed() < REPORT_TIME => {}
            Phase::Stopping(_) => {}
            _ if self.is_told_to_stop || matches!(exit, Exit::Signal(_)) => {
                self.stop_tree(&self.term_receivers.clone());
                return self.advance();
            }
            _ if exit == Exit::SUCCESS || self.names.is_empty() => return over,
            Phase::Ended(ended) | Phase::Leftovers(ended) => {
                self.phase = Phase::Leftovers(ended);
                let Some(leftover) = self.job.leftover() else { return over };
                if let (FrontPlace::Linked(link), true) = (&self.front, ended.elapsed() >= LEFTOVER_WAIT) {
                    emit(Event::LeftRunning(&self.names, &owner::program_of(leftover.pid), leftover.pid));
                    let _ = process::let_go_of_caller(&proc::own_descriptors());
                    link.finish(&ToFront::Return(exit));
                    self.front = FrontPlace::Gone(link);
                }
                return Progress::Leftover(leftover);
            }
        }
        Progress::Running
    }

    fn over(&self, exit: Exit) -> Progress {
        Progress::Over(match exit {
            Exit::SUCCESS if self.is_cut_short => Outcome::Killed(libc::SIGKILL),
            Exit::Code(code) => Outcome::Exited(code),
            Exit::Signal(number) => Outcome::Killed(number),
        })
    }
}

impl Work for JobWork<'_> {
    fn advance(&mut self) -> Progress {
        self.receive_signals();
        let children = self.reap();
        if let Phase::Stopping(termination) = &mut self.phase {
            let survivor = termination.advance(|| self.job.roots());
            self.reap();
            return match (survivor, self.job.exit()) {
                (None, Some(exit)) => self.over(exit),
                (Some(survivor), Some(_)) => Progress::Leftover(survivor),
                (_, None) => Progress::Running,
            };
        }
        match (self.job.exit(), &mut self.front) {
            (Some(exit), _) if children == Children::None => self.over(exit),
            (Some(exit), _) => self.follow_leftovers(exit),
            (None, FrontPlace::Here(signals)) => {
                signals.follow_job_into_suspension();
                Progress::Running
            }
            (None, _) => Progress::Running,
        }
    }

    fn wakers(&self) -> (Vec<BorrowedFd<'_>>, Option<Instant>) {
        let (mut fds, front_due) = match &self.front {
            FrontPlace::Linked(link) => (vec![link.signals.as_fd(), link.as_fd()], link.stand_in_due()),
            FrontPlace::Gone(link) => (vec![link.signals.as_fd()], link.stand_in_due()),
            FrontPlace::Here(signals) => signals.wakers(),
        };
        let phase_due = match &self.phase {
            Phase::Running => None,
            Phase::Ended(ended) => Some(*ended + REPORT_TIME),
            // A leftover may yet turn into a daemon, and nothing announces that.
            Phase::Leftovers(ended) if ended.elapsed() < LEFTOVER_WAIT => Some(Instant::after(DAEMON_CHECK)),
            Phase::Leftovers(_) => Some(Instant::after(LEFTOVER_WAIT)),
            Phase::Stopping(termination) => {
                let (fd, due) = termination.wakers();
                fds.extend(fd);
                due
            }
        };
        (fds, earliest([front_due, phase_due, self.job.recheck_at()]))
    }

    fn on_lost(&self) -> OnLost {
        self.on_lost
    }

    fn end(&mut self, _: &Ending) {
        self.stop_tree(&[]);
    }

    fn lost(&mut self) {
        if !std::mem::replace(&mut self.has_run_unlocked, true) {
            emit(Event::RunningUnlocked(&self.names));
        }
    }

    fn termination(&mut self) -> Option<&mut Termination> {
        if let Phase::Stopping(termination) = &mut self.phase { Some(termination) } else { None }
    }

    fn released(&mut self) {
        self.names.clear();
    }

    fn hand_over(&self, handover: &Handover) {
        if let FrontPlace::Linked(link) = self.front {
            link.send_and_wake(&ToFront::Handover(handover.clone()));
        }
    }
}
