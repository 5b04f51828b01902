//! Which signals to pass on to the job, so that it gets each one once.
//!
//! A signal does not say whether it went to one process, to a group or to a whole service. So
//! three processes report what they get. If only the front got a signal, it was meant for the
//! job. If another got the same one at about the same time, so did the job.

use std::time::Duration;

/// Long enough for `timeout` or systemd to signal the others too, and short enough not to be noticed.
pub const WINDOW: Duration = Duration::from_millis(25);

/// How much later than the others the front may notice a signal, on a loaded host.
const SKEW: Duration = Duration::from_millis(250);

#[derive(Clone, Copy, Debug, PartialEq, minicbor::Encode, minicbor::Decode)]
#[cbor(index_only)]
pub enum Receiver {
    /// The process that the caller started.
    #[n(0)]
    Front,
    /// A process in the caller's group: the witness, or a supervisor that stands in for it.
    #[n(1)]
    Witness,
    /// A process outside that group, which only a signal to every process of a service reaches.
    #[n(2)]
    Supervisor,
}

/// Whether the job is still in the caller's process group.
#[derive(Clone, Copy, PartialEq)]
pub enum JobGroup {
    Callers,
    Own,
}

/// Times are on any one clock.
#[derive(Default)]
pub struct Relay {
    /// What the front got, oldest first.
    pending: Vec<(i32, Duration)>,
    /// What the others got lately.
    seen: Vec<(Receiver, i32, Duration)>,
    /// Whether a stop signal has been passed on, and no CONT since.
    owes_cont: bool,
}

fn is_stop(signal: i32) -> bool {
    matches!(signal, libc::SIGTSTP | libc::SIGTTIN | libc::SIGTTOU)
}

impl Relay {
    pub fn report(&mut self, receiver: Receiver, signal: i32, now: Duration) {
        self.seen.retain(|&(.., at)| at + SKEW >= now || !self.pending.is_empty());
        // The kernel drops a pending stop signal at a CONT, so the others may never report it.
        if (receiver, signal) == (Receiver::Front, libc::SIGCONT) {
            self.pending.retain(|&(pending, _)| !is_stop(pending));
        }
        match receiver {
            // `timeout` signals its child and then its group, and the front gets both.
            Receiver::Front if self.pending.iter().any(|&(pending, _)| pending == signal) => {}
            Receiver::Front => self.pending.push((signal, now)),
            other => self.seen.push((other, signal, now)),
        }
    }

    /// The signals that have missed the job, in the order in which they came.
    pub fn take_due(&mut self, now: Duration, group: JobGroup) -> Vec<i32> {
        let due: Vec<_> = self.pending.extract_if(.., |&mut (_, at)| at + WINDOW <= now).collect();
        let missed = due.into_iter().filter(|&(signal, at)| {
            let same = self.seen.extract_if(.., |&mut (_, seen, seen_at)| seen == signal && seen_at + SKEW >= at);
            let receivers: Vec<_> = same.map(|(receiver, ..)| receiver).collect();
            let reached_group = receivers.contains(&Receiver::Witness) && group == JobGroup::Callers;
            let is_missed = !reached_group && !receivers.contains(&Receiver::Supervisor);
            // A CONT to the group may have come just before the stop signal that was passed on.
            let is_owed = signal == libc::SIGCONT && std::mem::take(&mut self.owes_cont);
            self.owes_cont |= is_missed && is_stop(signal);
            is_missed || is_owed
        });
        missed.map(|(signal, _)| signal).collect()
    }
}
