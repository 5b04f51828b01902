//! The front's part in signals: reporting those that reach it or the caller's group, and following the job into suspension.
//!
//! `model::signals` says what becomes of the reports.

use std::collections::VecDeque;
use std::io::{Read, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::UnixStream;
use std::time::Duration;

use anyhow::Result;
use minicbor::{Decode, Encode};

use super::group::session_of;
use crate::exit::Exit;
use crate::model::signals::{Receiver, WINDOW};
use crate::sys::clock::{Instant, earliest};
use crate::sys::os::proc;
use crate::sys::os::role::{self, Role};
use crate::sys::os::signal_queue::{Delivery, Sender, SignalQueue};
use crate::sys::process::{self, Fork, own_pid, parent_pid};
use crate::sys::{poll, signal};

/// How long a witness may take to answer on a loaded host. It takes longer only if it has been stopped.
const ANSWER_TIME: Duration = Duration::from_millis(500);
/// How long a call may take to get a free lock. It takes longer only if the store is in trouble.
const STARTING_TIME: Duration = Duration::from_secs(1);
/// What the front asks the witness, and what that answers after reporting all its signals so far.
const ROLL_CALL: u8 = 0;

#[derive(Clone, Copy, Encode, Decode)]
pub enum Report {
    /// This signal has reached this process, as was noticed then.
    #[n(0)]
    Reached(#[n(0)] Receiver, #[n(1)] i32, #[n(2)] Instant),
    /// Every signal that reached the front or the witness until then has been reported.
    #[n(1)]
    CompleteUntil(#[n(0)] Instant),
    /// The witness is in place, if one could be had.
    #[n(2)]
    Ready,
}

/// Blocks every signal for good, in this process and in those that it forks.
pub struct FrontSignals {
    queue: SignalQueue,
    /// For each signal that the front has reported, when its window ends.
    windows: VecDeque<Instant>,
    /// What the next [`Self::take`] reports again.
    repeated: Vec<Report>,
    job: Option<i32>,
    witness: Option<Witness>,
    /// Until then the supervisor stands in for it, and alone knows whether a signal came before the job.
    was_witness_summoned: bool,
    /// The stop signal that came last, unless a CONT has since.
    suspension: Option<i32>,
    job_is_stopped: bool,
    /// Until the call has queued or started its job, a stop signal waits, but no longer than this.
    starting_until: Option<Instant>,
}

/// A process in the caller's group that does nothing but report the signals that it gets.
struct Witness {
    pid: i32,
    socket: UnixStream,
}

impl FrontSignals {
    pub fn new() -> Result<Self> {
        Ok(Self {
            queue: SignalQueue::new()?,
            windows: VecDeque::new(),
            repeated: Vec::new(),
            job: None,
            witness: None,
            was_witness_summoned: false,
            suspension: None,
            job_is_stopped: false,
            starting_until: Some(Instant::after(STARTING_TIME)),
        })
    }

    pub fn job_started(&mut self, pid: i32) {
        (self.job, self.starting_until) = (Some(pid), None);
        // A stop signal that came before the job is the job's too.
        if let Some(stop) = self.suspension {
            self.repeated.push(Report::Reached(Receiver::Front, stop, Instant::now()));
            self.windows.push_back(Instant::after(WINDOW));
        }
    }

    pub fn call_queued(&mut self) {
        self.starting_until = None;
    }

    pub fn witness(&self) -> Option<i32> {
        self.witness.as_ref().map(|witness| witness.pid)
    }

    /// What has happened since the last call.
    pub fn take(&mut self) -> Vec<Report> {
        let now = Instant::now();
        let is_due = self.windows.front().is_some_and(|&end| end <= now);
        // The witness is asked, so that nothing depends on how soon it is scheduled.
        let witnessed = if is_due { self.call_witness() } else { self.hear_witness(Instant::now()) };
        let mut reports = [std::mem::take(&mut self.repeated), self.take_own()].concat();
        let numbers = witnessed.into_iter().filter(|&number| number != ROLL_CALL);
        reports.extend(numbers.map(|number| Report::Reached(Receiver::Witness, number.into(), Instant::now())));
        self.windows.retain(|&end| end > now);
        reports.extend(is_due.then_some(Report::CompleteUntil(now)));
        reports
    }

    /// Makes the next [`Self::take`] end in a [`Report::CompleteUntil`].
    pub fn report_now(&mut self) {
        self.windows.push_front(Instant::now());
    }

    /// For the reports that a supervisor did not live to act on.
    pub fn repeat(&mut self, reports: Vec<Report>) {
        self.repeated = reports;
        self.report_now();
    }

    fn take_own(&mut self) -> Vec<Report> {
        let mut reports = Vec::new();
        while let Some(Delivery { number, sender }) = self.queue.next() {
            match number {
                libc::SIGCHLD => continue,
                libc::SIGTSTP | libc::SIGTTIN | libc::SIGTTOU => self.suspension = Some(number),
                libc::SIGCONT => self.suspension = None,
                _ => {}
            }
            let reached_group = match (sender, number) {
                // A SIGPIPE of this process's own.
                (Sender::Process(pid), _) if pid == own_pid() => continue,
                // What the job sends must not come back to it.
                (Sender::Process(pid), _) => Some(pid) == self.job,
                // A timer that the caller set before it exec'd `mutex`.
                (Sender::Kernel, libc::SIGALRM) => false,
                (Sender::Kernel, _) if !self.was_witness_summoned => false,
                // A hang-up goes to the session's leader alone.
                (Sender::Kernel, libc::SIGHUP | libc::SIGCONT) => session_of(0) != Some(own_pid()),
                (Sender::Kernel, _) => true,
            };
            let now = Instant::now();
            self.windows.push_back(now + WINDOW);
            reports.push(Report::Reached(Receiver::Front, number, now));
            reports.extend(reached_group.then_some(Report::Reached(Receiver::Witness, number, now)));
        }
        reports
    }

    fn call_witness(&mut self) -> Vec<u8> {
        let Some(Witness { pid, socket }) = &mut self.witness else { return Vec::new() };
        if proc::StatFile::open(*pid).is_some_and(|stat| stat.is_stopped()) {
            signal::send(*pid, libc::SIGCONT);
        }
        let _ = socket.write(&[ROLL_CALL]);
        let (until, mut heard) = (Instant::after(ANSWER_TIME), Vec::new());
        while !heard.contains(&ROLL_CALL) && !until.has_passed() && self.witness().is_some() {
            heard.extend(self.hear_witness(until));
        }
        heard
    }

    fn hear_witness(&mut self, until: Instant) -> Vec<u8> {
        let mut numbers = [0; 64];
        if let Some(Witness { socket, .. }) = &mut self.witness
            && poll::wait(&[socket.as_fd()], Some(until)).is_ok_and(|ready| ready[0])
        {
            match socket.read(&mut numbers) {
                Ok(count @ 1..) => return numbers[..count].to_vec(),
                _ => self.dismiss_witness(),
            }
        }
        Vec::new()
    }

    /// Without one, a signal to the group may reach the job twice, which is no reason not to run it.
    pub fn summon_witness(&mut self) {
        self.was_witness_summoned = true;
        if self.witness.is_none() {
            self.witness = start_witness().ok();
        }
    }

    pub fn dismiss_witness(&mut self) {
        // Unless another part of this process has reaped it, its pid cannot be another's.
        if let Some(Witness { pid, socket: _socket }) = self.witness.take()
            && let process::Reaped::NothingNew | process::Reaped::Child(_, process::ChildEvent::Stopped) =
                process::check_child(pid)
        {
            signal::send(pid, libc::SIGKILL);
            process::reap(pid);
        }
    }

    pub fn job_stopped(&mut self) {
        self.job_is_stopped = true;
        // A job may also stop itself, and then a shell with job control is waiting for this process.
        let leads_terminal_job =
            |own: proc::Info| own.foreground_group.is_some() && own.group == own.pid && own.session != own.pid;
        if self.suspension.is_none() && proc::info(own_pid()).is_some_and(leads_terminal_job) {
            self.suspension = Some(libc::SIGTSTP);
        }
    }

    pub fn job_continued(&mut self) {
        self.job_is_stopped = false;
    }

    /// The shell takes its terminal back only when its own child stops.
    pub fn follow_job_into_suspension(&mut self) {
        let is_waiting = self.job.is_none() && self.starting_until.is_none_or(Instant::has_passed);
        if let Some(stop) = self.suspension.take_if(|_| self.job_is_stopped || is_waiting) {
            signal::suspend(stop);
        }
    }

    /// [`Self::take`] is due when one of these is ready, or at that time.
    pub fn wakers(&self) -> (Vec<BorrowedFd<'_>>, Option<Instant>) {
        let witness = self.witness.as_ref().map(|witness| witness.socket.as_fd());
        let due = earliest([self.windows.front().copied(), self.suspension.and(self.starting_until)]);
        (witness.into_iter().chain([self.queue.as_fd()]).collect(), due)
    }
}

fn start_witness() -> Result<Witness> {
    let (fronts_end, mut socket) = UnixStream::pair()?;
    if let Fork::Parent(pid) = process::fork()? {
        return Ok(Witness { pid, socket: fronts_end });
    }
    role::rename(Role::Witness);
    // It has the front's descriptors, which must close when the front dies.
    role::die_with_parent();
    drop(fronts_end);
    let Ok(queue) = SignalQueue::new() else { process::exit(Exit::UNAVAILABLE) };
    while let Ok(ready) = poll::wait(&[queue.as_fd(), socket.as_fd()], None) {
        // It ends with the front.
        if ready[1] && !matches!(socket.read(&mut [0]), Ok(1)) {
            break;
        }
        let from_others = std::iter::from_fn(|| queue.next()).filter(|it| it.sender != Sender::Process(parent_pid()));
        let numbers: Vec<_> = from_others.map(|it| it.number as u8).chain(ready[1].then_some(ROLL_CALL)).collect();
        let _ = socket.write_all(&numbers);
    }
    process::exit(Exit::SUCCESS)
}
