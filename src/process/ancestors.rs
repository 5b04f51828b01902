//! The processes above a call, among which may be jobs and scripts that hold locks.

use std::cell::{OnceCell, RefCell};
use std::fs::File;
use std::path::Path;

use super::owner::Command;
use crate::model::entry::Position;
use crate::sys::os::marks::{self, Found};
use crate::sys::os::proc::{self, Info};
use crate::sys::os::process;
use crate::sys::os::role::Role;
use crate::sys::process_id::ProcessId;

/// How many generations above the call a process is.
pub type Distance = usize;

pub struct Ancestors {
    call: i32,
    /// Read only if it is needed.
    own: OnceCell<Option<Info>>,
    /// From the call's parent up, as far as has been needed.
    known: RefCell<Vec<Info>>,
}

/// Shows the calls below this owner that it holds a lock, for as long as the file is open.
/// So only they need to search the store for its holds.
pub fn mark_as_holder(owner: i32) -> Option<File> {
    let table = proc::open_process_table().ok()?;
    marks::mark(&table, owner.unsigned_abs().into()).ok().map(|()| table)
}

impl Ancestors {
    pub fn of(call: i32) -> Self {
        Self { call, own: OnceCell::new(), known: RefCell::default() }
    }

    fn own(&self) -> Option<Info> {
        self.own.get_or_init(|| proc::info(self.call)).clone()
    }

    /// From the call's parent up.
    fn above(&self) -> impl Iterator<Item = Info> {
        (0..).map_while(|index| {
            let mut known = self.known.borrow_mut();
            if known.len() == index {
                let next = known.last().map_or_else(|| proc::parent_of(self.call), |below| Some(below.parent))?;
                known.push(proc::info(next)?);
            }
            Some(known[index].clone())
        })
    }

    pub fn distance(&self, id: ProcessId) -> Option<Distance> {
        let is_it = |process: Info| process::is_same(id, &process);
        if id.pid == self.call {
            return self.own().is_some_and(is_it).then_some(0);
        }
        process::is_here(id).then(|| self.above().position(is_it).map(|index| index + 1))?
    }

    /// Whether a job or a script above may hold a lock, in some store.
    pub fn may_hold_a_lock(&self) -> bool {
        let table = proc::open_process_table().ok();
        let is_marked =
            |pid: u64| table.as_ref().is_none_or(|table| marks::find(table, pid..pid + 1) != Ok(Found::Nothing));
        self.above().any(|it| it.has_role(Role::Supervisor) || is_marked(it.pid.unsigned_abs().into()))
    }

    /// Whether the ancestor at that distance waits for the call.
    pub fn position(&self, distance: Distance) -> Position {
        let chain: Vec<_> = self.own().into_iter().chain(self.above().take(distance)).collect();
        let has_background = chain.windows(2).any(|pair| was_started_in_background(&pair[0], &pair[1]));
        if has_background { Position::Background } else { Position::Foreground }
    }
}

fn was_started_in_background(child: &Info, parent: &Info) -> bool {
    let (command, stdin) = (Command::of(parent), proc::stdin(parent.pid));
    if !command.is_shell() {
        false
    } else if parent.has_execed && command.is_interactive_shell(stdin.as_deref()) {
        child.foreground_group.is_some_and(|group| group != child.group)
    } else if !parent.ignores(libc::SIGINT) {
        child.ignores(libc::SIGINT)
    } else {
        // The shell is itself in the background. It starts nothing new while it waits for a pipeline.
        let is_null = |stdin: Option<&Path>| stdin == Some(Path::new("/dev/null"));
        let has_lost_stdin = is_null(proc::stdin(child.pid).as_deref()) && !is_null(stdin.as_deref());
        let since: Vec<_> = proc::children(parent.pid).into_iter().skip_while(|&pid| pid != child.pid).collect();
        has_lost_stdin || since.windows(2).any(|pair| !proc::feeds(pair[0], pair[1]))
    }
}
