//! Whose lock a `mutex lock` is: the script, subshell or program that called it.
//!
//! The parent is often not that, but a short-lived go-between, whose end would
//! drop the lock in silence.

mod command;
mod line;
mod substitution;

use anyhow::Result;
use procfs::process::Stat;

use crate::exit::Exit;
use crate::sys::process::{self, ProcessId};
pub use command::{Command, SHELLS};

/// They run one command and end with it. The manual lists them.
pub const WRAPPERS: [&str; 25] = [
    "chroot", "chrt", "doas", "env", "faketime", "flock", "ionice", "ltrace", "mutex", "nice", "nohup", "nsenter",
    "runuser", "setlock", "setpriv", "setsid", "stdbuf", "strace", "su", "sudo", "taskset", "time", "timeout",
    "unshare", "xargs",
];

/// They outlive any script, so their lock would never end.
const SERVICES: [&str; 14] = [
    "anacron",
    "atd",
    "catatonit",
    "cron",
    "crond",
    "docker-init",
    "dropbear",
    "dumb-init",
    "init",
    "sshd",
    "sshd-session",
    "systemd",
    "tini",
    "tini-static",
];

pub struct Owner {
    pub process: ProcessId,
    pub program: String,
}

/// The nearest ancestor that is no go-between, and how far up it is.
fn search() -> Option<(usize, Stat, Command)> {
    let mut lineage = process::lineage();
    let mut below = Command::of(&lineage.next()?);
    for (index, process) in lineage.enumerate() {
        let command = Command::of(&process);
        let passes_on = WRAPPERS.contains(&command.name())
            || command.is_only_call_of(&below)
            || (command.is_shell() && substitution::is_subshell(&process));
        if !passes_on {
            return Some((index + 1, process, command));
        }
        below = command;
    }
    None
}

/// How many generations up the owner is. A shell may also exec its last command, so those below it count too.
pub fn reach() -> usize {
    search().map_or(usize::MAX, |found| found.0)
}

pub fn find() -> Result<Owner> {
    let refuse = |cause: &str| {
        Exit::USAGE.because(format!(
            "{cause}, so nothing would end this lock; use mutex run NAME -- COMMAND, or mutex lock --detach --ttl D"
        ))
    };
    let (_, process, command) = search().ok_or_else(|| refuse("there is no calling process to be the owner"))?;
    // A container's first process may be the script itself. Otherwise it has only adopted this one.
    let adopted =
        process.pid == 1 && process::stat(std::process::id() as i32).is_none_or(|own| own.session != process.session);
    if adopted || (SERVICES.contains(&process.comm.to_lowercase().as_str()) && !command.is_interpreter()) {
        return Err(refuse(&format!("the owner would be {} (pid {}) and not a script", process.comm, process.pid)));
    }
    Ok(Owner { process: ProcessId::started(&process)?, program: command.program() })
}

pub fn named(pid: i32) -> Result<Owner> {
    let program = process::stat(pid).map_or_else(|| "unknown".into(), |process| Command::of(&process).program());
    Ok(Owner { process: ProcessId::of(pid)?, program })
}
