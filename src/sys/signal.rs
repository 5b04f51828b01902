//! Signal masks, dispositions and timers.

use std::sync::OnceLock;
use std::time::Duration;

use nix::sys::signal::{
    SaFlags, SigAction, SigEvent, SigHandler, SigSet, SigevNotify, SigmaskHow, Signal, raise, sigaction,
};
use nix::sys::timer::{Expiration, Timer, TimerSetTimeFlags};
use nix::time::ClockId;
use nix::unistd::Pid;

use super::clock::Instant;

/// What the caller gave us, and the job is owed.
struct Inherited {
    mask: SigSet,
    on_child: SigAction,
}

static INHERITED: OnceLock<Inherited> = OnceLock::new();

/// Turns a failed write into an error instead of a death, and makes children
/// waitable even if the caller ignores SIGCHLD.
pub fn start() {
    let mask = (Signal::SIGPIPE | Signal::SIGXFSZ).thread_swap_mask(SigmaskHow::SIG_BLOCK);
    if let (Ok(mask), Ok(on_child)) = (mask, handle(Signal::SIGCHLD, SigHandler::SigDfl)) {
        let _ = INHERITED.set(Inherited { mask, on_child });
    }
    // A container's first process gets no signal that it does not handle.
    extern "C" fn end(number: i32) {
        super::start::exit(crate::exit::Exit::Code(128 + number as u8))
    }
    if std::process::id() == 1 {
        for signal in
            [Signal::SIGHUP, Signal::SIGINT, Signal::SIGTERM].into_iter().filter(|&signal| !is_ignored(signal))
        {
            let _ = handle(signal, SigHandler::Handler(end));
        }
    }
}

/// Undoes all that this process did to its signals. Safe between clone and exec.
pub fn restore_inherited() {
    if let Some(inherited) = INHERITED.get() {
        let _ = handle(Signal::SIGCHLD, inherited.on_child.handler());
        let _ = inherited.mask.thread_set_mask();
    }
}

pub fn is_ignored(signal: Signal) -> bool {
    let mut action = std::mem::MaybeUninit::<libc::sigaction>::zeroed();
    // SAFETY: this only reads the disposition, into a value for which zeroes are valid.
    unsafe {
        libc::sigaction(signal as i32, std::ptr::null(), action.as_mut_ptr());
        action.assume_init().sa_sigaction == libc::SIG_IGN
    }
}

fn handle(signal: Signal, handler: SigHandler) -> nix::Result<SigAction> {
    // SAFETY: this program's two handlers do nothing, and call `_exit`.
    unsafe { sigaction(signal, &SigAction::new(handler, SaFlags::empty(), SigSet::empty())) }
}

/// A change to the signal mask, undone on drop.
pub struct Masked(SigSet);

impl Masked {
    pub fn block(signals: SigSet) -> nix::Result<Self> {
        signals.thread_swap_mask(SigmaskHow::SIG_BLOCK).map(Self)
    }

    fn unblock(signal: Signal) -> nix::Result<Self> {
        SigSet::from(signal).thread_swap_mask(SigmaskHow::SIG_UNBLOCK).map(Self)
    }
}

impl Drop for Masked {
    fn drop(&mut self) {
        let _ = self.0.thread_set_mask();
    }
}

/// Takes a number, because nix has no names for the real-time signals.
pub fn send(pid: Pid, number: i32) {
    // SAFETY: `kill` touches no memory.
    unsafe { libc::kill(pid.as_raw(), number) };
}

/// Stops this process with a job-control signal, and returns once it is continued.
pub fn suspend(signal: Signal) {
    let _ = raise(signal);
    drop(Masked::unblock(signal));
}

pub fn die_of(number: i32) {
    // A core file of ours would overwrite the job's.
    let _ = nix::sys::prctl::set_dumpable(false);
    let mut others = *SigSet::all().as_ref();
    // SAFETY: `others` is a valid set, and SIG_DFL runs none of our code.
    unsafe {
        libc::signal(number, libc::SIG_DFL);
        libc::sigdelset(&mut others, number);
        libc::sigprocmask(libc::SIG_SETMASK, &others, std::ptr::null_mut());
        libc::raise(number);
    }
}

fn timer(signal: Signal, expiration: Expiration) -> nix::Result<Timer> {
    let event = SigEvent::new(SigevNotify::SigevSignal { signal, si_value: 0 });
    let mut timer = Timer::new(ClockId::CLOCK_BOOTTIME, event)?;
    timer.set(expiration, TimerSetTimeFlags::empty())?;
    Ok(timer)
}

/// Continues this process at some moment if it is stopped then, unless dropped.
pub struct Resume {
    _timer: Timer,
}

impl Resume {
    pub fn at(moment: Instant) -> nix::Result<Self> {
        Ok(Self { _timer: timer(Signal::SIGCONT, Expiration::OneShot(moment.timer_value().into()))? })
    }
}

/// Runs `blocking` with its system calls failing with EINTR once per `period`.
pub fn interrupting<T>(period: Duration, blocking: impl FnOnce() -> T) -> nix::Result<T> {
    extern "C" fn interrupt(_: i32) {}
    // SIGURG is ignored by default, so a late or a swallowed one does no harm.
    let before = handle(Signal::SIGURG, SigHandler::Handler(interrupt))?;
    let result = Masked::unblock(Signal::SIGURG).and_then(|_unblocked| {
        let _timer = timer(Signal::SIGURG, Expiration::Interval(period.into()))?;
        Ok(blocking())
    });
    handle(Signal::SIGURG, before.handler())?;
    result
}
