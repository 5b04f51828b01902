//! Signal masks and dispositions. Signals are numbers here, because nix has no names for the real-time ones.

use std::sync::OnceLock;

use nix::sys::signal::{SaFlags, SigAction, SigHandler, SigSet, SigmaskHow, Signal, raise, sigaction};

/// What the caller gave this program, and the job is owed.
struct Inherited {
    mask: SigSet,
    ignores_children: bool,
}

const KERNEL_SET_BYTES: usize = 8;

static INHERITED: OnceLock<Inherited> = OnceLock::new();

/// Turns a failed write into an error instead of a death, and makes children waitable even if
/// the caller ignores SIGCHLD.
pub(super) fn start() {
    let (blocked, mut before) = (Signal::SIGPIPE | Signal::SIGXFSZ, *SigSet::empty().as_ref());
    // SAFETY: both sets are initialized, and larger than the kernel's.
    let mask = unsafe {
        // musl's wrapper would leave out a signal that it reserves, which is SIGRTMIN to other programs.
        libc::syscall(libc::SYS_rt_sigprocmask, libc::SIG_BLOCK, blocked.as_ref(), &raw mut before, KERNEL_SET_BYTES);
        SigSet::from_sigset_t_unchecked(before)
    };
    let _ = INHERITED.set(Inherited { mask, ignores_children: ignore_children(false) });
}

/// Undoes all that this program did to its signals. It is safe between fork and exec.
pub(super) fn restore_inherited() {
    if let Some(inherited) = INHERITED.get() {
        if inherited.ignores_children {
            ignore_children(true);
        }
        let _ = inherited.mask.thread_set_mask();
    }
}

/// Returns whether SIGCHLD was ignored before.
fn ignore_children(ignore: bool) -> bool {
    let handler = if ignore { SigHandler::SigIgn } else { SigHandler::SigDfl };
    // SAFETY: neither disposition runs any code of this program.
    let before = unsafe { sigaction(Signal::SIGCHLD, &SigAction::new(handler, SaFlags::empty(), SigSet::empty())) };
    before.is_ok_and(|before| matches!(before.handler(), SigHandler::SigIgn))
}

pub fn is_ignored(number: i32) -> bool {
    let mut action = std::mem::MaybeUninit::<libc::sigaction>::zeroed();
    // SAFETY: this only reads the disposition, into a value for which zeroes are valid.
    unsafe {
        libc::sigaction(number, std::ptr::null(), action.as_mut_ptr());
        action.assume_init().sa_sigaction == libc::SIG_IGN
    }
}

/// What a signal would do to a program that the caller had started in this one's place.
#[derive(Clone, Copy, PartialEq)]
pub enum Effect {
    Nothing,
    Suspend,
    Terminate,
}

pub fn effect_of(number: i32) -> Effect {
    let named = Signal::try_from(number).ok();
    let was_blocked = named.zip(INHERITED.get()).is_some_and(|(signal, inherited)| inherited.mask.contains(signal));
    match number {
        libc::SIGCHLD | libc::SIGCONT | libc::SIGURG | libc::SIGWINCH => Effect::Nothing,
        _ if was_blocked || is_ignored(number) => Effect::Nothing,
        libc::SIGTSTP | libc::SIGTTIN | libc::SIGTTOU => Effect::Suspend,
        _ => Effect::Terminate,
    }
}

/// A change to the signal mask, undone on drop.
pub struct Masked(SigSet);

impl Masked {
    /// Holds off Ctrl-Z and its like.
    pub fn against_suspension() -> nix::Result<Self> {
        (Signal::SIGTSTP | Signal::SIGTTIN | Signal::SIGTTOU).thread_swap_mask(SigmaskHow::SIG_BLOCK).map(Self)
    }
}

impl Drop for Masked {
    fn drop(&mut self) {
        let _ = self.0.thread_set_mask();
    }
}

/// Only for a child that has not been reaped, or a parent that is known to live, whose pid cannot be another's.
pub fn send(pid: i32, number: i32) {
    if pid > 0 {
        // SAFETY: `kill` touches no memory.
        unsafe { libc::kill(pid, number) };
    }
}

/// Stops this process with a job-control signal that it has blocked, and returns once it is continued.
pub fn suspend(number: i32) {
    if let Ok(signal) = Signal::try_from(number) {
        let _ = raise(signal);
        drop(SigSet::from(signal).thread_swap_mask(SigmaskHow::SIG_UNBLOCK).map(Masked));
    }
}

pub(super) fn die_of(number: i32) {
    let mut others = *SigSet::all().as_ref();
    // SAFETY: `others` is a valid set, and SIG_DFL runs none of this program's code.
    unsafe {
        libc::signal(number, libc::SIG_DFL);
        libc::sigdelset(&mut others, number);
        libc::sigprocmask(libc::SIG_SETMASK, &others, std::ptr::null_mut());
        libc::raise(number);
    }
}
