//! The process that the caller started. It forks the supervisor, and then only listens.

use std::os::fd::AsFd;
use std::time::Duration;

use anyhow::{Result, bail};

use super::entries::Entries;
use super::event::{Event, emit};
use super::link::{Abandoned, Handover, Link, ToFront};
use super::outcome::Conclusion;
use super::retry::Deadline;
use crate::exit::Exit;
use crate::model::queue::Ticket;
use crate::model::release::{self, Departure};
use crate::model::signals::{Receiver, WINDOW};
use crate::model::snapshot::Scope;
use crate::process::group::CallersGroup;
use crate::process::job::{Children, Job, JobState};
use crate::process::signals::{FrontSignals, Report};
use crate::store::Restart;
use crate::sys::channel::{self, Channel, Received};
use crate::sys::clock::{Instant, earliest};
use crate::sys::os::role::{self, Role};
use crate::sys::os::signal_queue::SignalQueue;
use crate::sys::os::{proc, process::namespace};
use crate::sys::process::{self, ChildEvent, Fork, Reaped, own_pid};
use crate::sys::process_id::ProcessId;
use crate::sys::signal::Effect;
use crate::sys::{poll, signal};

/// How long a waiter that is told to end gives its supervisor to leave the queue first.
const LEAVING_TIME: Duration = Duration::from_secs(1);
/// How often a call starts over even after its `--wait`, or after its supervisor was killed.
const RESTARTS: u32 = 3;

/// Words a conclusion, and gives the exit status for it.
pub type Conclude<'a> = &'a dyn Fn(Result<Conclusion>) -> Exit;

/// What differs between `run` and `lock`.
pub trait Call {
    fn deadline(&self) -> Deadline;

    fn prepare(&self) -> Result<Entries>;

    /// The whole life of the supervisor. `ticket` is that of an earlier try, whose place it keeps.
    fn supervise(&mut self, entries: &mut Entries, link: &Link, ticket: Option<Ticket>) -> Result<Conclusion>;

    /// Carries on in the front, with a job whose supervisor has died.
    fn take_over(
        &mut self,
        entries: &mut Entries,
        signals: &mut FrontSignals,
        job: Job,
        handover: Handover,
    ) -> Result<Conclusion>;
}

/// Returns only in a front that has failed, or has had to take over.
pub fn run(call: &mut dyn Call, conclude: Conclude) -> Result<Exit> {
    namespace()?;
    let mut signals = FrontSignals::new()?;
    let (front, callers) = (own_pid(), CallersGroup::current());
    // If the supervisor dies, the job and its orphans come here.
    role::adopt_orphans();
    // A shell that execs `mutex` hands it its background jobs.
    let inherited = if process::has_children() { proc::children(front) } else { Vec::new() };
    let mut ticket = None;
    for tries in 0.. {
        let is_last = tries >= RESTARTS && call.deadline().has_passed();
        std::thread::sleep(Duration::from_millis(u64::from(tries.saturating_sub(1).min(10)) * 10));
        let mut entries = match call.prepare() {
            Err(error) if error.is::<Restart>() && !is_last => continue,
            prepared => prepared?,
        };
        let (channel, theirs) = channel::pair()?;
        let Fork::Parent(supervisor) = process::fork().inspect_err(|_| entries.store.close())? else {
            drop(channel);
            let link =
                Link { channel: theirs, front, callers, signals: SignalQueue::new()?, is_front_ready: false.into() };
            role::rename(Role::Supervisor);
            role::adopt_orphans();
            link.finish(&match call.supervise(&mut entries, &link, ticket) {
                Err(error) if error.is::<Abandoned>() => process::exit(Exit::UNAVAILABLE),
                Err(error) if error.is::<Restart>() && !is_last => {
                    emit(Event::StartingOver(&error));
                    ToFront::StartOver
                }
                concluded => ToFront::Exit(conclude(concluded)),
            });
            entries.store.disconnect();
            process::exit(Exit::SUCCESS)
        };
        drop(theirs);
        let mut front = Front {
            supervisor,
            channel,
            signals: &mut signals,
            ticket: &mut ticket,
            job: None,
            unsettled: Vec::new(),
            dying: None,
        };
        match front.listen()? {
            End::Exit(exit) => {
                front.signals.dismiss_witness();
                // Freeing memory that a fork has shared would only copy it.
                process::exit(exit);
            }
            End::StartOver => {}
            End::SupervisorDied => {
                emit(Event::SupervisorDied);
                if let Some(Started { id, state, handover }) = front.job.take() {
                    front.signals.repeat(front.unsettled);
                    let job = Job::adopt(id, state, callers, [inherited, strangers(id, front.signals)].concat());
                    return Ok(conclude(call.take_over(&mut entries, front.signals, job, handover)));
                }
                front.signals.dismiss_witness();
                withdraw(&mut entries);
                if tries >= RESTARTS {
                    bail!("its supervisor process keeps being killed; is the host out of memory?");
                }
            }
        }
    }
    unreachable!("the tries do not run out")
}

/// The children that the front has gained and that are no part of the job: the witness, and older orphans.
fn strangers(job: ProcessId, signals: &FrontSignals) -> Vec<i32> {
    // Start times are known to a hundredth of a second.
    let is_older = |pid: &i32| proc::info(*pid).is_some_and(|it| it.started + Duration::from_millis(20) < job.seen);
    proc::children(own_pid())
        .into_iter()
        .filter(|&pid| pid != job.pid)
        .filter(is_older)
        .chain(signals.witness())
        .collect()
}

/// Takes out whatever entries a supervisor made that died before the work began.
fn withdraw(entries: &mut Entries) {
    let Entries { token, names, store, flocks } = entries;
    flocks.keep_only(&[]);
    let _ = store.change(names, Scope::ALL, |snapshot, commit| {
        release::leave(*token, snapshot, &Departure::Unused, commit);
        Ok(())
    });
    store.close();
}

struct Front<'a> {
    supervisor: i32,
    channel: Channel<Report, ToFront>,
    signals: &'a mut FrontSignals,
    ticket: &'a mut Option<Ticket>,
    job: Option<Started>,
    /// The signals that the supervisor cannot have passed on yet.
    unsettled: Vec<Report>,
    /// The signal that has ended the wait, and until when the supervisor may take to leave.
    dying: Option<(i32, Instant)>,
}

struct Started {
    id: ProcessId,
    state: JobState,
    handover: Handover,
}

enum End {
    Exit(Exit),
    StartOver,
    SupervisorDied,
}

impl Front<'_> {
    fn listen(&mut self) -> Result<End> {
        let mut is_open = true;
        loop {
            let (mut fds, due) = self.signals.wakers();
            fds.extend(is_open.then(|| self.channel.as_fd()));
            poll::wait(&fds, earliest([due, self.dying.map(|(_, until)| until)]))?;

            // Signals are read first, so that a SIGCHLD that comes after the check below wakes this loop again.
            let reports = self.signals.take();
            self.unsettled.extend(reports.iter().filter(|report| matches!(report, Report::Reached(..))));
            let state = process::check_child(self.supervisor);
            let has_died = matches!(state, Reaped::Child(_, ChildEvent::Ended(_)) | Reaped::NoChildren);
            let end = loop {
                match self.channel.receive() {
                    Received::Message(message) => match self.read(message) {
                        None => {}
                        end => break end,
                    },
                    received => {
                        is_open = matches!(received, Received::Nothing);
                        break has_died.then_some(End::SupervisorDied);
                    }
                }
            };
            match (self.dying, end) {
                (Some((number, until)), end) if end.is_some() || until.has_passed() => {
                    return Ok(End::Exit(Exit::Signal(number)));
                }
                (_, Some(end)) => return Ok(end),
                _ => {}
            }
            if let Reaped::Child(_, ChildEvent::Stopped) = state {
                // Nothing would keep its time limits.
                signal::send(self.supervisor, libc::SIGCONT);
            }
            self.report_signals(reports);
        }
    }

    fn read(&mut self, message: ToFront) -> Option<End> {
        match message {
            ToFront::Queued(ticket) => *self.ticket = Some(ticket),
            ToFront::Started(id, handover) => {
                self.signals.job_started(id.pid);
                self.job = Some(Started { id, state: JobState::Running, handover });
            }
            ToFront::Handover(handover) => self.job.as_mut()?.handover = handover,
            ToFront::JobPrepared => {
                self.signals.summon_witness();
                self.channel.offer(&Report::Ready);
            }
            ToFront::ReportSignals => self.signals.report_now(),
            ToFront::JobStopped => self.signals.job_stopped(),
            ToFront::JobContinued => self.signals.job_continued(),
            ToFront::JobEnded(exit, children) => {
                if children == Children::None {
                    self.signals.dismiss_witness();
                }
                self.signals.job_continued();
                self.job.as_mut()?.state = JobState::Ended(exit);
            }
            ToFront::Return(exit) => return Some(End::Exit(exit)),
            ToFront::StartOver => return Some(self.after_supervisor(End::StartOver)),
            ToFront::Exit(exit) => return Some(self.after_supervisor(End::Exit(exit))),
        }
        None
    }

    /// Leaves no zombie behind, for hosts whose first process reaps none.
    fn after_supervisor(&mut self, end: End) -> End {
        self.signals.dismiss_witness();
        process::reap(self.supervisor);
        end
    }

    /// Until the job has started, a signal acts on `mutex` as on any program.
    fn report_signals(&mut self, reports: Vec<Report>) {
        for report in reports {
            if let Report::Reached(Receiver::Front, number, _) = report
                && self.job.is_none()
                && signal::effect_of(number) == Effect::Terminate
            {
                self.dying.get_or_insert((number, Instant::after(LEAVING_TIME)));
                self.channel.hang_up();
            }
            if let Report::CompleteUntil(until) = report {
                self.unsettled.retain(|report| matches!(*report, Report::Reached(.., at) if at + WINDOW > until));
            }
            self.channel.offer(&report);
        }
        self.signals.follow_job_into_suspension();
    }
}
