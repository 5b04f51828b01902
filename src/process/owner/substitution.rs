//! Telling the subshell of a `$(...)` from other subshells.
//!
//! Both were forked without an exec. Only the first writes to a pipe that its
//! parent sits reading.

use std::time::Duration;

use procfs::process::{FDPermissions, FDTarget, Process, Stat, StatFlags};

use crate::sys::clock::Instant;
use crate::sys::process;

/// How long a parent gets to finish setting up its pipes.
const SETTLE: Duration = Duration::from_secs(1);

struct End {
    pipe: u64,
    fd: i32,
    writes: bool,
}

fn ends(pid: i32) -> Option<Vec<End>> {
    let open = Process::new(pid).ok()?.fd().ok()?.flatten();
    let ends = open.filter_map(|file| match file.target {
        FDTarget::Pipe(pipe) => Some(End { pipe, fd: file.fd, writes: file.mode().contains(FDPermissions::WRITE) }),
        _ => None,
    });
    Some(ends.collect())
}

/// A shell starts `&` commands in a group of their own, or else with SIGINT ignored.
fn is_background(shell: &Stat) -> bool {
    let ignores_interrupt = |process: &Stat| process.sigignore & 1 << (libc::SIGINT - 1) != 0;
    process::stat(shell.ppid)
        .is_some_and(|parent| parent.pgrp != shell.pgrp || (ignores_interrupt(shell) && !ignores_interrupt(&parent)))
}

pub fn is_subshell(shell: &Stat) -> bool {
    if shell.flags & StatFlags::PF_FORKNOEXEC.bits() == 0 {
        return false;
    }
    // After `sudo -u` the descriptors are hidden. In doubt, a lock had better last too long.
    let Some(own) = ends(shell.pid) else { return !is_background(shell) };
    // With stdin closed, any new pipe lands on descriptor 0.
    let stdin = Process::new(shell.pid).and_then(|shell| shell.fd_from_fd(0)).map(|stdin| stdin.target);
    let had_stdin = |pipe| stdin.as_ref().is_ok_and(|stdin| *stdin != FDTarget::Pipe(pipe));
    let began = Instant::now();
    loop {
        let is_busy = process::stat(shell.ppid).is_some_and(|parent| "RD".contains(parent.state));
        let parents = ends(shell.ppid).unwrap_or_default();
        let is_read = |written: &&End| parents.iter().any(|end| end.pipe == written.pipe && !end.writes);
        let mut pipes = own.iter().filter(|end| end.writes).filter(is_read).map(|end| end.pipe).peekable();
        // While a shell builds a pipeline, it too has the reading end for a moment.
        if pipes.peek().is_some() && is_busy && began.elapsed() < SETTLE {
            std::thread::sleep(Duration::from_micros(200));
            continue;
        }
        return pipes.any(|pipe| {
            let reads = |pid| ends(pid).unwrap_or_default().iter().any(|end| end.pipe == pipe && !end.writes);
            let feeds_pipeline =
                parents.iter().any(|end| end.pipe == pipe && (end.writes || (end.fd == 0 && had_stdin(pipe))))
                    || process::children(shell.ppid).into_iter().any(|sibling| sibling != shell.pid && reads(sibling));
            !feeds_pipeline
        });
    }
}
