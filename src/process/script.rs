//! The commands that a killed script was waiting for.
//!
//! By the time its end is known, the kernel has given its children to another parent, and nothing
//! says whose they were. But the supervisor of a `lock` is an orphan of that script too, so they are
//! among its own siblings. The rest is told by how a shell starts its commands. In doubt, a
//! process counts.

use std::path::Path;
use std::time::Duration;

use super::group::session_of;
use super::owner::{Owner, OwnerKind};
use super::tree;
use crate::model::name::Name;
use crate::sys::clock::{Instant, backoff};
use crate::sys::os::proc::{self, Activity, Info};
use crate::sys::os::process;
use crate::sys::process::parent_pid;
use crate::sys::process_id::ProcessId;

const STARTING_TIME: Duration = Duration::from_millis(400);

/// Oldest first. `script` is the owner as it was last seen, and `names` are the locks that they would keep.
pub fn foreground_commands(owner: &Owner, script: &Info, names: &[Name]) -> Vec<ProcessId> {
    let reaper = parent_pid();
    // A reaper in the script's own session, such as a container's first process, has children of its own there.
    let has_only_orphans = session_of(reaper) != Some(script.session);
    let may_be_its_child = |process: &Info| {
        let has_own_group = process.group == process.pid && (has_only_orphans || process.name == "timeout");
        process.session == script.session
            && (process.group == script.group || has_own_group)
            && process.started >= script.started
            && !process.has_ended()
    };
    let began = Instant::now();
    let orphans = loop {
        let orphans: Vec<_> =
            proc::children(reaper).into_iter().filter_map(proc::info).filter(may_be_its_child).collect();
        // A child that has only just been forked has not set its signals and its stdin yet.
        let is_starting = |process: &Info| !process.has_execed && process.activity == Activity::Running;
        if !orphans.iter().any(is_starting) || began.elapsed() >= STARTING_TIME {
            break orphans;
        }
        std::thread::sleep(backoff(began, STARTING_TIME / 8));
    };
    let is_work = |process: &&Info| !is_background(process, &orphans, owner, script) && !waits_for(process, names);
    orphans.iter().filter(is_work).filter_map(|process| process::identify_read(process).ok()).collect()
}

/// A script starts an `&` command with INT and QUIT ignored, and with /dev/null as its stdin.
fn is_background(process: &Info, siblings: &[Info], owner: &Owner, script: &Info) -> bool {
    if owner.kind == OwnerKind::InteractiveShell {
        return process.ignores(libc::SIGHUP);
    }
    // A program that waits in system(3) ignores both too, but its child does not. Nor does that of a bash subshell.
    let ignores_keyboard = || {
        let own = process::identify_read(process);
        let tree = if process.has_execed { tree::with_descendants(own) } else { own.into_iter().collect() };
        tree.iter().filter_map(|it| proc::info(it.pid)).all(|it| it.ignores(libc::SIGINT) && it.ignores(libc::SIGQUIT))
    };
    let (stdin, null) = (proc::stdin(process.pid), Some(Path::new("/dev/null")));
    let has_scripts_stdin = stdin == owner.stdin && stdin.as_deref() != null;
    if !script.ignores(libc::SIGINT) && !has_scripts_stdin && ignores_keyboard() {
        return true;
    }
    // Some programs, such as node, heed INT again. But the script cannot have started another command while it waited.
    let feeds = |later: &Info| proc::feeds(process.pid, later.pid);
    let mut later =
        siblings.iter().skip_while(|it| it.pid != process.pid).skip(1).filter(|it| it.group == script.group).peekable();
    stdin.as_deref() == null && owner.stdin.as_deref() != null && later.peek().is_some() && !later.any(feeds)
}

/// A call that waits for one of these locks must not also keep it.
fn waits_for(process: &Info, names: &[Name]) -> bool {
    let is_named = |word: &String| {
        let as_path = || proc::working_directory(process.pid).join(word).canonicalize().ok();
        names
            .iter()
            .any(|name| name.as_str() == word || name.as_path().is_some_and(|path| as_path().as_deref() == Some(path)))
    };
    let words = if process.is_mutex() { proc::command_line(process.pid) } else { Vec::new() };
    words.iter().take_while(|word| *word != "--").any(is_named) && !words.iter().any(|word| word == "--reentrant")
}
