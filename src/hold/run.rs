//! `mutex run`, from start to end.

use std::io::{self, PipeWriter, Read, Write};
use std::os::fd::BorrowedFd;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use jiff::tz::TimeZone;

use super::acquire::{Arrival, acquire};
use super::entries::{self, Entries};
use super::event::{Event, emit};
use super::front::{self, Call, Conclude};
use super::job_work::{FrontPlace, JobWork};
use super::link::{Handover, Link, Placement, Seniority, ToFront};
use super::look::Acquired;
use super::nesting::Nesting;
use super::outcome::{Conclusion, Refusal, WaitDisplay};
use super::request::{JobSpec, Manner, Request, STORE_VARIABLE};
use super::retry::{Deadline, retry, retry_until};
use super::select::Selected;
use super::supervise::supervise;
use super::waiting::Claimant;
use crate::exit::Exit;
use crate::model::acquire::{self, Granted};
use crate::model::entry::{Ending, Entry, Grant, Kind, Who};
use crate::model::history::{self, Outcome};
use crate::model::name::Name;
use crate::model::period::{Due, Period};
use crate::model::release::Departure;
use crate::model::snapshot::Scope;
use crate::model::stamp::Stamp;
use crate::model::token::Token;
use crate::process::job::{Job, JobState};
use crate::process::owner::Command;
use crate::process::signals::FrontSignals;
use crate::store::{self, logs};
use crate::sys::clock::{self, Instant};
use crate::sys::os::process::identify;
use crate::sys::process::{self, Fork, own_pid};
use crate::sys::process_id::ProcessId;

const VARIABLES: [&str; 6] =
    ["MUTEX_NAME", "MUTEX_NAMES", "MUTEX_TOKEN", "MUTEX_REVISION", "MUTEX_SLOT", STORE_VARIABLE];
/// A job that is over by then never pays for watching the store.
const QUIET_START: Duration = Duration::from_millis(20);

pub fn run(request: &Request, spec: &JobSpec, display: &mut dyn WaitDisplay, conclude: Conclude) -> Result<Exit> {
    let now = Stamp::at(clock::wall_clock());
    let period = spec.once_per.map(|interval| interval.period_at(now, &TimeZone::system())).transpose()?;
    let mut call = RunCall {
        request: request.clone(),
        spec,
        display,
        kind: Kind::Run(spec.grace),
        all_names: request.names.clone(),
        borrowed: None,
        period,
        began: Instant::now(),
        background_caller: None,
    };
    match &spec.manner {
        Manner::Plain => {}
        Manner::Background => call.background_caller = Some(go_to_background()?),
        Manner::Reentrant => {
            if let Some(refusal) = call.borrow_holds()? {
                return Ok(conclude(Ok(Conclusion::Refused(refusal))));
            }
        }
        Manner::Step(token) => {
            let (under, names) = Selected::hold_for_step(request, token)?;
            call.kind = Kind::Step { grace: spec.grace, under };
            (call.request.names, call.all_names) = (names.clone(), names);
        }
    }
    front::run(&mut call, conclude)
}

/// Returns in a copy of this process, with a session of its own and no stdin. The original exits
/// with 0 once a byte is written to the pipe, or else as the copy does.
fn go_to_background() -> Result<PipeWriter> {
    let (mut reader, writer) = io::pipe()?;
    let Fork::Parent(copy) = process::fork()? else {
        nix::unistd::setsid()?;
        process::close_stdin()?;
        return Ok(writer);
    };
    drop(writer);
    process::exit(match reader.read_exact(&mut [0]) {
        Ok(()) => Exit::SUCCESS,
        Err(_) => process::reap(copy).unwrap_or(Exit::UNAVAILABLE),
    })
}

struct RunCall<'a> {
    /// With only the names that this call needs entries for.
    request: Request,
    spec: &'a JobSpec,
    display: &'a mut dyn WaitDisplay,
    kind: Kind,
    all_names: Vec<Name>,
    /// The hold above that covers the first name, under `--reentrant`.
    borrowed: Option<(Token, Grant)>,
    period: Option<Period>,
    began: Instant,
    background_caller: Option<PipeWriter>,
}

/// The job before it starts.
struct PendingJob<'a> {
    spec: &'a JobSpec,
    value_bytes: usize,
    link: &'a Link,
    background_caller: Option<&'a PipeWriter>,
    job: Option<Job>,
}

impl PendingJob<'_> {
    fn dismiss_background_caller(&mut self) {
        if let Some(mut pipe) = self.background_caller.take() {
            let _ = pipe.write(&[0]);
        }
    }
}

impl Claimant for PendingJob<'_> {
    /// Makes the job's process, and makes it again if a signal has touched it.
    fn holder_process(&mut self, inherited: &[BorrowedFd]) -> Result<Option<ProcessId>> {
        self.job.iter_mut().for_each(|job| _ = job.reap());
        self.job.take_if(|job| job.state != JobState::Running).into_iter().for_each(Job::discard);
        if self.job.is_none() {
            if self.link.placement() == Placement::Apart {
                self.link.summon_witness();
            }
            self.job =
                Some(Job::prepare(&self.spec.command, &VARIABLES, self.value_bytes, inherited, self.link.callers)?);
            // These came before the job had a process, so they must not count as having reached it.
            while self.link.signals.next().is_some() {}
        }
        Ok(self.job.as_ref().map(|job| job.id))
    }

    fn discard_process(&mut self) {
        self.job.take().into_iter().for_each(Job::discard);
    }

    fn queued(&mut self) {
        self.dismiss_background_caller();
    }

    fn is_awaited(&self) -> bool {
        self.spec.manner != Manner::Background
    }
}

impl Drop for PendingJob<'_> {
    fn drop(&mut self) {
        self.discard_process();
    }
}

impl Call for RunCall<'_> {
    fn deadline(&self) -> Deadline {
        Deadline::of(self.request.wait, self.began)
    }

    fn prepare(&self) -> Result<Entries> {
        let Request { address, names, terms, .. } = &self.request;
        // The hold that a step runs under has the flocks.
        let mut entries = Entries::prepare(address, if self.is_step() { &[] } else { names }, terms.mode)?;
        entries.names.clone_from(names);
        Ok(entries)
    }

    fn supervise(&mut self, entries: &mut Entries, link: &Link, seniority: Option<Seniority>) -> Result<Conclusion> {
        let background_caller = self.background_caller.take();
        let name_bytes: usize = self.all_names.iter().map(|name| name.as_str().len() + 1).sum();
        let value_bytes = 2 * name_bytes + self.request.address.text().len() + 128;
        let mut pending =
            PendingJob { spec: self.spec, value_bytes, link, background_caller: background_caller.as_ref(), job: None };
        let (mut job, hold) = match self.start(entries, link, seniority, &mut pending) {
            Ok(Start::Running(job, hold)) => (job, hold),
            Ok(Start::Never(conclusion)) => return Ok(conclusion),
            Err(error) => {
                let _ = entries.leave(&Departure::Unused, &[]);
                return Err(error);
            }
        };
        emit(Event::JobStarted(job.id.pid));
        // A background caller still hears of a command that cannot be run.
        let early_error = pending.background_caller.and_then(|_| job.exec_error());
        if early_error.is_none() {
            pending.dismiss_background_caller();
        }
        let mut work =
            JobWork::new(*job, FrontPlace::Linked(link), entries.names.clone(), self.spec.grace, self.request.on_lost);
        let conclusion = self.supervise_and_release(entries, hold, &mut work, QUIET_START);
        let may_have_failed = matches!(work.job.exit(), Some(Exit::NOT_FOUND | Exit::NOT_EXECUTABLE));
        Ok(early_error
            .or_else(|| may_have_failed.then(|| work.job.exec_error())?)
            .map_or(conclusion, Conclusion::CannotRun))
    }

    fn take_over(
        &mut self,
        entries: &mut Entries,
        signals: &mut FrontSignals,
        mut job: Job,
        hold: Handover,
    ) -> Result<Conclusion> {
        hold.apply_to(entries);
        let was_there = crate::sys::os::process::Handle::open(job.id).is_some();
        job.reap();
        if job.exit().is_none() && !was_there {
            // The supervisor died just as it reaped the job.
            job.state = JobState::Ended(Exit::UNAVAILABLE);
        }
        let mut work =
            JobWork::new(job, FrontPlace::Here(signals), entries.names.clone(), self.spec.grace, self.request.on_lost);
        let conclusion = self.supervise_and_release(entries, hold, &mut work, Duration::ZERO);
        signals.dismiss_witness();
        Ok(conclusion)
    }
}

enum Start {
    Running(Box<Job>, Handover),
    /// The call has left the store.
    Never(Conclusion),
}

impl RunCall<'_> {
    fn is_step(&self) -> bool {
        self.kind.under().is_some()
    }

    /// Drops the names that a hold above this call covers.
    fn borrow_holds(&mut self) -> Result<Option<Refusal>> {
        let mut store = store::open(&self.request.address, Token::NONE)?;
        let snapshot =
            retry_until(self.deadline(), super::retry::sleep, || store.read(&self.all_names, Scope::HOLDERS))?;
        if let Some(read) = acquire::conflict(self.request.terms.if_revision, &snapshot.locks[0]) {
            return Ok(Some(Refusal::Conflict(self.all_names[0].clone(), read)));
        }
        let (nesting, mode) = (Nesting::of(own_pid()), self.request.terms.mode);
        let cover = |name: &Name| nesting.cover(snapshot.lock(name)?, mode, snapshot.now);
        self.borrowed = cover(&self.all_names[0]).and_then(|holder| Some((holder.token, holder.grant()?)));
        self.request.names.retain(|name| cover(name).is_none());
        Ok(None)
    }

    /// Gets the locks, and starts the job.
    fn start(
        &mut self,
        entries: &mut Entries,
        link: &Link,
        seniority: Option<Seniority>,
        pending: &mut PendingJob,
    ) -> Result<Start> {
        if self.is_period_used_up(entries, link)? {
            return self.skip(entries);
        }
        let who = Who {
            program: Command::new(&self.spec.command).program(),
            user: entries::own_user(&*entries.store),
            note: self.request.note.clone(),
        };
        let entry = entries::plain_entry(entries.token, self.kind, who);
        let (token, Granted { names, grant }) = match (self.kind, self.borrowed) {
            (Kind::Step { under, .. }, _) => (under, self.attach_step(entries, entry, under, pending)?),
            (_, Some((token, grant))) if entries.names.is_empty() => {
                pending.holder_process(&[])?;
                (token, Granted { names: Vec::new(), grant })
            }
            _ => {
                let entry = Entry { process: Some(identify(link.front)?), ..entry };
                match acquire(
                    entries,
                    link,
                    Arrival { request: &self.request, entry, began: self.began, seniority, display: self.display },
                    pending,
                )? {
                    Acquired::Granted(granted) => (entries.token, granted),
                    Acquired::Refused(refusal) => return Ok(Start::Never(Conclusion::Refused(refusal))),
                }
            }
        };
        // Another caller's run may have succeeded since the first check.
        if self.is_period_used_up(entries, link)? {
            return self.skip(entries);
        }
        entries.refresh_lease()?;
        let hold = Handover::new(entries, grant.ttl.filter(|_| !self.is_step()), self.request.terms.ttl);
        let (token, grant) = self.borrowed.unwrap_or((token, grant));
        let names = if self.request.terms.any.is_some() { &names } else { &self.all_names };
        let values = [
            names[0].as_str().to_owned(),
            names.iter().map(Name::as_str).collect::<Vec<_>>().join("\n"),
            token.to_string(),
            grant.revision.to_string(),
            grant.slot.to_string(),
            self.request.address.text().to_owned(),
        ];
        pending.job.iter().try_for_each(|job| link.make_way_for(job.id.pid))?;
        let mut job = pending.job.take().context("the job has no process")?;
        link.send_quietly(&ToFront::Started(job.id, hold.clone()));
        job.start(&VARIABLES, &values);
        Ok(Start::Running(Box::new(job), hold))
    }

    fn attach_step(
        &self,
        entries: &mut Entries,
        entry: Entry,
        under: Token,
        pending: &mut PendingJob,
    ) -> Result<Granted> {
        let step = Entry { process: pending.holder_process(entries.store.proof_of_life().as_slice())?, ..entry };
        let Entries { store, names, .. } = entries;
        let attach = || {
            store.change(names, Scope::HOLDERS, |snapshot, commit| {
                Ok(acquire::attach_step(&step, under, snapshot, commit))
            })
        };
        match retry(attach)? {
            Some(granted) => Ok(granted),
            None => Err(Selected::hold_is_over(&self.request, under)),
        }
    }

    fn is_period_used_up(&self, entries: &mut Entries, link: &Link) -> Result<bool> {
        let Some(period) = self.period else { return Ok(false) };
        let name = &self.all_names[0];
        let successes = retry_until(
            self.deadline(),
            |pause| link.sleep(pause),
            || logs::read_successes(&mut *entries.store, name),
        )?;
        match period.is_due(name, &successes) {
            Due::Yes => Ok(false),
            Due::AlreadyDone => Ok(true),
            Due::NoRoom => bail!(
                "the store {} keeps the successes of over 10,000 names already, so it cannot take {name} for \
                 --once-per until some of their periods have ended",
                self.request.address
            ),
        }
    }

    fn skip(&self, entries: &mut Entries) -> Result<Start> {
        entries.leave(&Departure::Unused, &[history::Event::Skipped(self.all_names[0].clone())])?;
        entries::run_upkeep(&mut *entries.store);
        Ok(Start::Never(Conclusion::AlreadyDone))
    }

    /// Holds on until the job's tree is over, and releases.
    fn supervise_and_release(
        &self,
        entries: &mut Entries,
        hold: Handover,
        work: &mut JobWork,
        quiet_start: Duration,
    ) -> Conclusion {
        // A job under another's hold has that hold's token, as have processes that are not its own.
        if self.borrowed.is_none() && !self.is_step() {
            work.job.recognize_by(|| format!("MUTEX_TOKEN={}", entries.token));
        }
        let outcome = supervise(entries, self.kind, hold, work, quiet_start);
        // It is recorded first, so that the next in line finds it.
        if let Some(period) = self.period.filter(|_| outcome == Outcome::Exited(0)) {
            let name = &self.all_names[0];
            let recorded = retry(|| logs::record_success(&mut *entries.store, name, period.success(name)));
            recorded.unwrap_or_else(|error| emit(Event::SuccessNotRecorded(&error)));
        }
        entries.release(if work.has_run_unlocked { Outcome::Stopped(Ending::Lost) } else { outcome.clone() });
        match outcome {
            Outcome::Stopped(ending) => Conclusion::Stopped(ending),
            _ => Conclusion::Finished(work.job.exit().unwrap_or(Exit::UNAVAILABLE)),
        }
    }
}
