//! Telling the subshell of a `$(...)` from other subshells.
//!
//! Both were forked without an exec. Only the first writes to a pipe that its
//! parent sits reading.

use std::time::Duration;

use crate::sys::clock::Instant;
use crate::sys::os::proc::{self, Activity, Info, PipeEnd};

/// How long a parent gets to finish setting up its pipes.
const SETTLE: Duration = Duration::from_secs(1);

/// A shell starts `&` commands in a group of their own, or else with SIGINT ignored.
fn is_background(shell: &Info) -> bool {
    proc::info(shell.parent).is_some_and(|parent| {
        parent.group != shell.group || (shell.ignores(libc::SIGINT) && !parent.ignores(libc::SIGINT))
    })
}

pub fn is_subshell(shell: &Info) -> bool {
    if shell.has_execed {
        return false;
    }
    // After `sudo -u` the descriptors are hidden. In doubt, a lock had better last too long.
    let Some(own) = proc::pipe_ends(shell.pid) else { return !is_background(shell) };
    // With stdin closed, any new pipe lands on descriptor 0.
    let has_stdin = proc::stdin(shell.pid).is_some();
    let had_stdin = |pipe| has_stdin && !own.iter().any(|end| end.fd == 0 && end.pipe == pipe);
    let began = Instant::now();
    loop {
        let is_busy = proc::info(shell.parent).is_some_and(|parent| parent.activity == Activity::Running);
        let parents = proc::pipe_ends(shell.parent).unwrap_or_default();
        let is_read = |written: &&PipeEnd| parents.iter().any(|end| end.pipe == written.pipe && !end.writes);
        let mut pipes = own.iter().filter(|end| end.writes).filter(is_read).map(|end| end.pipe).peekable();
        // While a shell builds a pipeline, it too has the reading end for a moment.
        if pipes.peek().is_some() && is_busy && began.elapsed() < SETTLE {
            std::thread::sleep(Duration::from_micros(200));
            continue;
        }
        return pipes.any(|pipe| {
            let reads =
                |pid| proc::pipe_ends(pid).unwrap_or_default().iter().any(|end| end.pipe == pipe && !end.writes);
            let feeds_pipeline =
                parents.iter().any(|end| end.pipe == pipe && (end.writes || (end.fd == 0 && had_stdin(pipe))))
                    || proc::children(shell.parent).into_iter().any(|sibling| sibling != shell.pid && reads(sibling));
            !feeds_pipeline
        });
    }
}
