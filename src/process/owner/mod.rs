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
use crate::sys::os::role;
use crate::sys::process::parent_pid;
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

struct Ancestor {
    process: Info,
    command: Command,
}

/// This call's ancestors, as far as the nearest that is no go-between.
struct Search {
    /// From the parent up.
    go_betweens: Vec<Ancestor>,
    caller: Option<Ancestor>,
}

fn search() -> Search {
    let own = Command::new(&[role::argv0()]);
    let mut go_betweens: Vec<Ancestor> = Vec::new();
    for process in proc::lineage(parent_pid()) {
        let command = Command::of(&process);
        let passes_on = WRAPPERS.contains(&command.name())
            || process.is_mutex()
            || command.is_only_call_of(go_betweens.last().map_or(&own, |below| &below.command))
            || (command.is_shell() && substitution::is_subshell(&process));
        if !passes_on {
            return Search { go_betweens, caller: Some(Ancestor { process, command }) };
        }
        go_betweens.push(Ancestor { process, command });
    }
    Search { go_betweens, caller: None }
}

/// How many generations up the owner is. A shell may also exec its last command, so those below it count too.
pub fn reach() -> usize {
    let Search { go_betweens, caller } = search();
    caller.map_or(usize::MAX, |_| go_betweens.len() + 1)
}

/// Whoever could be the owner, and the shells between it and this call.
pub fn find_with_shells() -> (Option<Owner>, Vec<Handle>) {
    let search = search();
    let shells = search.go_betweens.iter().filter(|it| it.command.is_shell());
    let shells = shells.filter_map(|shell| Handle::open(process::identify_read(&shell.process).ok()?)).collect();
    (search.into_owner().ok(), shells)
}

/// The file that the calling shell or interpreter runs.
pub fn calling_script() -> Option<PathBuf> {
    let caller = search().caller?;
    Some(proc::working_directory(caller.process.pid).join(caller.command.script_file()?))
}

pub fn find() -> Result<Owner> {
    search().into_owner()
}

impl Search {
    fn into_owner(self) -> Result<Owner> {
        let Self { go_betweens, caller } = self;
        let refuse = |cause: &str| {
            Exit::USAGE.because(format!(
                "{cause}, so nothing would end this lock; use mutex run NAME -- COMMAND, or mutex lock --detach --ttl D"
            ))
        };
        let no_caller = || refuse("there is no calling process to be the owner");
        let Some(Ancestor { process, command }) = caller else {
            let is_hidden = go_betweens.last().map_or_else(parent_pid, |top| top.process.parent) != 0;
            let hidden =
                || Exit::USAGE.because("/proc hides the caller, as under hidepid; name the owner with --owner $$");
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
