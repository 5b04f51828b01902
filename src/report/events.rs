//! What happens along the way, in words.

use super::as_word;
use super::{command, holder, note, say, step};
use crate::hold::event::Event;
use crate::model::name::list;
use crate::sys::poll;

pub fn show(event: &Event) {
    // These come from the loop that keeps the time limits, which a full pipe must not hold up.
    if !poll::has_room(std::io::stderr()) {
        return;
    }
    match *event {
        Event::Queued(names) => step(format_args!("queued for {}", List(names))),
        Event::WaitingForOwnScript(name) => {
            note(format_args!("this call's own script holds {name}; waiting for it to unlock"))
        }
        Event::PassingSleeper(name) => step(format_args!("passing a waiter for {name} that does not answer")),
        Event::StartingOver(error) => step(format_args!("starting over: {error:#}")),
        Event::Holding(names, token) => step(format_args!("holding {} with token {token}", List(names))),
        Event::JobStarted(pid) => step(format_args!("started the job as pid {pid}")),
        Event::SupervisorDied => step("taking over from the supervisor, which has died"),
        Event::Stopping(ending) => step(format_args!("stopping: {}", holder::cause(ending))),
        Event::RunningUnlocked(names) => say(format_args!(
            "{} was lost: its lease could not be renewed, and the job runs on without it (--on-lost continue)",
            list(names)
        )),
        Event::LeftRunning(names, program, pid) => say(format_args!(
            "the job failed and left {program} (pid {pid}) running, which keeps {} until it ends; {} stops it",
            list(names),
            command(format_args!("unlock --force {}", names.first().map(as_word).unwrap_or_default()))
        )),
        Event::Released(names) => step(format_args!("released {}", List(names))),
        Event::NotReleased(names, error) => {
            say(format_args!("{error:#}; the hold on {} ends without this process", list(names)))
        }
        Event::SuccessNotRecorded(error) => {
            say(format_args!("{error:#}; the job succeeded, but --once-per may run it again in this period"));
        }
        Event::Retrying(error) => step(format_args!("retrying: {error:#}")),
        Event::WaitingOutOutage(error) => note(format_args!("{error:#} (trying again within --wait)")),
    }
}

/// Costs nothing unless it is shown.
struct List<'a>(&'a [crate::model::name::Name]);

impl std::fmt::Display for List<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.write_str(&list(self.0))
    }
}
