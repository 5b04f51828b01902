//! The process that the caller started. It forks the supervisor, and then only listens.

use std::time::Duration;

use anyhow::{Result, bail};

use super::entries::Entries;
use super::event::{Event, emit};
use super::link::{Abandoned, Handover, Link, Placement, Seniority, ToFront};
use super::outcome::Conclusion;
use super::retry::Deadline;
use crate::exit::Exit;
use crate::model::release::{self, Departure};
use crate::model::signals::{Receiver, WINDOW};
use crate::model::snapshot::Scope;
use crate::process::group::CallersGroup;
use crate::process::job::{Job, JobState};
use crate::process::signals::{FrontSignals, Report};
use crate::store::Restart;
use crate::sys::channel::{self, Channel, Received};
use crate::sys::clock::{Instant, earliest};
use crate::sys::os::role::{self, Role};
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

    /// The whole life of the supervisor. `seniority` is that of an earlier try, whose place it keeps.
    fn supervise(&mut self, entries: &mut Entries, link: &Link, seniority: Option<Seniority>) -> Result<Conclusion>;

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
    let mut seniority = None;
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
            // A KILL to the caller's group takes all who are in it, which is safe only if the job itself keeps its hold.
            let placement = if entries.store.proof_of_life().is_some() { Placement::InGroup } else { Placement::Apart };
            let link = Link::new(theirs, front, callers, placement)?;
            role::rename(Role::Supervisor);
            role::adopt_orphans();
            link.finish(&match call.supervise(&mut entries, &link, seniority) {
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
            seniority: &mut seniority,
            job: None,
            unsettled: Vec::new(),
            dying: None,
            owes_witness: false,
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
                    front.signals.summon_witness();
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
    seniority: &'a mut Option<Seniority>,
    job: Option<Started>,
    /// The signals that the supervisor cannot have passed on yet.
    unsettled: Vec<Report>,
    /// The signal that has ended the wait, and until when the supervisor may take to leave.
    dying: Option<(i32, Instant)>,
    owes_witness: bool,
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
    /// It sleeps on signals alone, so that a job that simply runs and ends wakes it only once.
    /// The supervisor sends one with each message that cannot wait.
    fn listen(&mut self) -> Result<End> {
        loop {
            let (fds, due) = self.signals.wakers();
            poll::wait(&fds, earliest([due, self.dying.map(|(_, until)| until)]))?;
            let end = self.read_messages().or_else(|| self.handle_signals());
            match (self.dying, end) {
                (Some((number, until)), end) if end.is_some() || until.has_passed() => {
                    return Ok(End::Exit(Exit::Signal(number)));
                }
                (_, Some(end)) => return Ok(end),
                _ => {}
            }
        }
    }

    fn handle_signals(&mut self) -> Option<End> {
        // Signals are read first, so that one that comes after the checks below wakes this process again.
        let reports = self.signals.take();
        self.unsettled.extend(reports.iter().filter(|report| matches!(report, Report::Reached(..))));
        let state = process::check_child(self.supervisor);
        if let Some(end) = self.read_messages() {
            return Some(end);
        }
        match state {
            Reaped::Child(_, ChildEvent::Ended(_)) | Reaped::NoChildren => return Some(End::SupervisorDied),
            // Nothing would keep its time limits.
            Reaped::Child(_, ChildEvent::Stopped) => signal::send(self.supervisor, libc::SIGCONT),
            _ => {}
        }
        self.report_signals(reports);
        if std::mem::take(&mut self.owes_witness) {
            self.signals.summon_witness();
            self.channel.offer(&Report::Ready);
        }
        self.signals.follow_job_into_suspension();
        None
    }

    fn read_messages(&mut self) -> Option<End> {
        while let Received::Message(message) = self.channel.receive() {
            if let Some(end) = self.read(message) {
                return Some(end);
            }
        }
        None
    }

    fn read(&mut self, message: ToFront) -> Option<End> {
        match message {
            ToFront::Queued(seniority) => {
                self.signals.call_queued();
                *self.seniority = Some(seniority);
            }
            ToFront::Started(id, handover) => {
                self.signals.job_started(id.pid);
                self.job = Some(Started { id, state: JobState::Running, handover });
            }
            ToFront::Handover(handover) => self.job.as_mut()?.handover = handover,
            ToFront::SummonWitness => self.owes_witness = true,
            ToFront::ReportSignals => self.signals.report_now(),
            ToFront::JobStopped => self.signals.job_stopped(),
            ToFront::JobContinued => self.signals.job_continued(),
            ToFront::JobEnded(exit) => {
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
    }
}
