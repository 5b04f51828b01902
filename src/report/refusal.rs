//! Why a `run` or a `lock` did not get its lock, or did not keep it.

use std::ffi::OsStr;
use std::path::Path;

use nix::errno::Errno;

use super::holder::{self, Holder};
use super::{as_word, command, waiting};
use crate::hold::outcome::{Refusal, Standing};
use crate::hold::request::{OnLost, Request, Wait};
use crate::model::deadlock::CycleStep;
use crate::model::duration;
use crate::model::entry::{Ending, Who, Withdrawal};
use crate::model::name;
use crate::model::snapshot::{Record, Snapshot};

pub fn explain(refusal: &Refusal, request: &Request) -> String {
    match refusal {
        Refusal::LockedOut(standing) | Refusal::LockedOutByOwnScript(standing) if request.wait != Wait::No => {
            let wait = if let Wait::For(wait) = request.wait { duration::show(wait) } else { "forever".into() };
            let remedy = remedy(standing).map(|remedy| format!("; {remedy}")).unwrap_or_default();
            format!("gave up after --wait {wait}: {}{remedy}", waiting::describe(standing))
        }
        Refusal::LockedOut(standing) => {
            let remedy = remedy(standing).map(|remedy| format!(", and {remedy}")).unwrap_or_default();
            format!("{}; --wait would queue for it{remedy}", waiting::describe(standing))
        }
        Refusal::LockedOutByOwnScript(standing) => format!(
            "{}; that is this call's own script, so unlock first (--wait would queue behind it)",
            waiting::describe(standing)
        ),
        Refusal::Nested(name) => format!(
            "this nested call could go only after the enclosing mutex run that holds {name} has ended, so waiting would \
             deadlock; use --reentrant to run under that hold (if it is as strict as this call's mode), or \
             --background --wait forever to run after it"
        ),
        Refusal::Cycle(links, snapshot) => cycle(links, snapshot),
        Refusal::QueueFull(standing) => {
            format!("the queue of {} is as long as --max-queue allows: {}", standing.name, waiting::describe(standing))
        }
        Refusal::Withdrawn(Withdrawal::Cancelled(by)) => {
            format!("this call was withdrawn from the queue by {}, with mutex cancel", holder::user(by))
        }
        Refusal::Withdrawn(Withdrawal::Replaced(by)) => {
            format!("this call was replaced in the queue by a newer one, {}", caller(by))
        }
        Refusal::Conflict(name, read) => {
            format!("{name} may have changed since revision {read}; read its revision again and redo the work")
        }
        Refusal::OwnerEnded => "the caller ended while this call waited for it".into(),
    }
}

fn caller(who: &Who) -> String {
    let note = who.note.as_ref().map(|note| format!(", note \"{note}\"")).unwrap_or_default();
    format!("{} ({}{note})", who.program, holder::user(&who.user))
}

/// The command that ends whatever keeps the lock.
fn remedy(standing: &Standing) -> Option<String> {
    let snapshot = standing.snapshot.as_ref()?;
    let (lock, name) = (&snapshot.locks[0], as_word(&standing.name));
    Some(match lock.holders(snapshot.now).next() {
        Some(holder) => {
            let effect = if holder.is_pause() { " would lift the pause" } else { " would end the hold" };
            Holder::new(holder, snapshot).remedy(&lock.name) + effect
        }
        None => {
            let first = lock.waiters_ahead(standing.place).find(|waiter| waiter.counts(snapshot.now))?;
            command(format_args!("cancel {name} --token {}", first.token)) + " would withdraw that waiter"
        }
    })
}

fn cycle(links: &[CycleStep], snapshot: &Snapshot) -> String {
    let party = |record: &Record| {
        let pid = Holder::new(record, snapshot).pid().map(|pid| format!("pid {pid}, ")).unwrap_or_default();
        format!("{} ({pid}{})", record.who.program, holder::user(&record.who.user))
    };
    let step = |(index, link): (usize, &CycleStep)| {
        let waits = if index == 0 { "this call would wait" } else { "which waits" };
        let relation = if link.kept_by.is_waiting() { "behind" } else { "held by" };
        format!("{waits} for {}, {relation} {}", link.wants, party(&link.kept_by))
    };
    let steps: Vec<_> = links.iter().enumerate().map(step).collect();
    format!(
        "waiting would deadlock: {}, which is waiting for this call; take locks in the same order everywhere, or all in one call",
        steps.join(", ")
    )
}

pub fn stopped(ending: &Ending, request: &Request) -> String {
    let names = if request.names.is_empty() { "the lock".into() } else { name::list(&request.names) };
    let cause = match ending {
        Ending::Expired(ttl) => format!("the --ttl of {} on {names} ran out", duration::show(*ttl)),
        Ending::Forced(by) => format!("{names} was forced away by {}, with mutex unlock --force", holder::user(by)),
        Ending::Replaced(by) => format!("this run of {names} was replaced by a newer one, {}", caller(by)),
        Ending::Lost => format!("{names} was lost: its lease could not be renewed on {}", request.address),
    };
    format!("{cause}, so the job was stopped")
}

pub fn script_lost(request: &Request, on_lost: OnLost) -> String {
    let consequence = match on_lost {
        OnLost::Stop => "so this script is being stopped",
        OnLost::Continue => "and this script runs on without it",
    };
    format!(
        "{} was lost: its lease could not be renewed on {}, {consequence}",
        name::list(&request.names),
        request.address
    )
}

pub fn cannot_run(program: &OsStr, error: Errno) -> String {
    let text = program.to_string_lossy();
    let (cause, fix) = match error {
        Errno::ENOENT if Path::new(program).is_file() && text.contains('/') => {
            ("not found", "the interpreter on its #! line is missing, or the file has Windows line endings")
        }
        Errno::ENOENT if text.contains(' ') => ("not found", "for a shell line, use -c in place of --"),
        Errno::ENOENT => ("not found", "check its spelling and PATH"),
        _ => (error.desc(), "check that it is a program, and executable (chmod +x)"),
    };
    format!("cannot run '{text}': {cause}; {fix}")
}
