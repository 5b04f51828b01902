//! Whose lock a `mutex lock` is: the script, subshell or program that called it.
//!
//! The parent is often not that, but a short-lived go-between, whose end would
//! drop the lock in silence.

mod command;
mod line;
mod substitution;

use std::path::PathBuf;

use anyhow::Result;

use crate::exit::Exit;
use crate::sys::os::proc::{self, Info};
use crate::sys::os::process::{self, Handle};
use crate::sys::process::own_pid;
pub use command::{Command, SHELLS, WRAPPERS};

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
    pub handle: Handle,
    /// As it was at the call. `None` if /proc hides it.
    pub info: Option<Info>,
    pub stdin: Option<PathBuf>,
    pub program: String,
    pub kind: OwnerKind,
}

#[derive(Clone, Copy, PartialEq)]
pub enum OwnerKind {
    /// A shell that was found above the call, and runs a script. It is the only kind that `mutex` ever stops.
    Script,
    InteractiveShell,
    /// Another program, or an `--owner`.
    Other,
}

/// The nearest ancestor that is no go-between.
struct Caller {
    generations_up: usize,
    process: Info,
    command: Command,
}

fn search() -> Option<Caller> {
    let mut lineage = proc::lineage(own_pid());
    let mut below = Command::of(&lineage.next()?);
    for (process, generations_up) in lineage.zip(1..) {
        let command = Command::of(&process);
        let passes_on = WRAPPERS.contains(&command.name())
            || process.is_mutex()
            || command.is_only_call_of(&below)
            || (command.is_shell() && substitution::is_subshell(&process));
        if !passes_on {
            return Some(Caller { generations_up, process, command });
        }
        below = command;
    }
    None
}

/// How many generations up the owner is. A shell may also exec its last command, so those below it count too.
pub fn reach() -> usize {
    search().map_or(usize::MAX, |caller| caller.generations_up)
}

/// The shells between this call and its owner.
pub fn shells_between() -> Vec<Handle> {
    let between = proc::lineage(own_pid()).take(reach()).skip(1);
    let shells = between.filter(|process| Command::of(process).is_shell());
    shells.filter_map(|shell| Handle::open(process::identify_read(&shell).ok()?)).collect()
}

/// The file that the calling shell or interpreter runs.
pub fn calling_script() -> Option<PathBuf> {
    let caller = search()?;
    Some(proc::working_directory(caller.process.pid).join(caller.command.script_file()?))
}

pub fn find() -> Result<Owner> {
    let refuse = |cause: &str| {
        Exit::USAGE.because(format!(
            "{cause}, so nothing would end this lock; use mutex run NAME -- COMMAND, or mutex lock --detach --ttl D"
        ))
    };
    let no_caller = || refuse("there is no calling process to be the owner");
    let Some(Caller { process, command, .. }) = search() else {
        let is_hidden = proc::lineage(own_pid()).last().is_some_and(|top| top.parent != 0);
        let hidden = || Exit::USAGE.because("/proc hides the caller, as under hidepid; name the owner with --owner $$");
        return Err(if is_hidden { hidden() } else { no_caller() });
    };
    // A container's first process may be the script itself. Otherwise it has only adopted this one.
    let adopted = process.pid == 1 && super::group::session_of(0) != Some(process.session);
    if adopted || (SERVICES.contains(&process.name.to_lowercase().as_str()) && !command.is_interpreter()) {
        return Err(refuse(&format!("the owner would be {} (pid {}) and not a script", process.name, process.pid)));
    }
    let stdin = proc::stdin(process.pid);
    let kind = match command.is_shell() {
        // A subshell of an interactive shell has its command line, but is no person's prompt.
        true if process.has_execed && command.is_interactive_shell(stdin.as_deref()) => OwnerKind::InteractiveShell,
        true => OwnerKind::Script,
        false => OwnerKind::Other,
    };
    let handle = Handle::open(process::identify_read(&process)?).ok_or_else(no_caller)?;
    Ok(Owner { handle, program: command.program(), info: Some(process), stdin, kind })
}

pub fn named(pid: i32) -> Result<Owner> {
    let gone = || Exit::USAGE.because(format!("there is no process {pid} to be the owner; give --owner a running one"));
    let handle = Handle::open(process::identify(pid)?).ok_or_else(gone)?;
    Ok(Owner {
        handle,
        info: proc::info(pid),
        stdin: proc::stdin(pid),
        program: program_of(pid),
        kind: OwnerKind::Other,
    })
}

/// The file name of a process's program or script.
pub fn program_of(pid: i32) -> String {
    proc::info(pid).map_or_else(|| "unknown".into(), |process| Command::of(&process).program())
}
