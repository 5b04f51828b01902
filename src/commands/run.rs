//! `mutex run`: hold the lock for as long as a job.

use anyhow::Result;

use crate::cli::action::Run;
use crate::exit::Exit;
use crate::hold::outcome::{Conclusion, Refusal};
use crate::model::entry::Ending;
use crate::report::waiting::{Logging, Progress};
use crate::report::{self, refusal};
use crate::{hold, model};

pub fn execute(settings: &Run) -> Result<Exit> {
    // Cron would mail the line about a long wait.
    let logging =
        if settings.fallback.on_locked == Exit::SUCCESS { Logging::TerminalOnly } else { Logging::Everywhere };
    let conclude =
        |concluded: Result<Conclusion>| concluded.map_or_else(|error| super::fail(&error), |it| conclude(settings, it));
    hold::run::run(&settings.request, &settings.job, &mut Progress::new(logging), &conclude)
}

fn conclude(Run { request, job, fallback }: &Run, conclusion: Conclusion) -> Exit {
    match conclusion {
        Conclusion::Finished(exit) => exit,
        Conclusion::AlreadyDone => {
            report::step(format_args!(
                "skipped: {} has succeeded in this period",
                model::name::list(request.names.first())
            ));
            Exit::SUCCESS
        }
        Conclusion::Stopped(ending) => {
            report::say(refusal::stopped(&ending, request));
            if let Ending::Expired(_) = ending { Exit::EXPIRED } else { Exit::LOST }
        }
        Conclusion::CannotRun(error) => {
            report::say(refusal::cannot_run(&job.command[0], error));
            if error == nix::errno::Errno::ENOENT { Exit::NOT_FOUND } else { Exit::NOT_EXECUTABLE }
        }
        Conclusion::Refused(refused) => {
            let (exit, reason) = (fallback.exit_for(&refused), refusal::explain(&refused, request));
            match refused {
                // A skipped run is no news, and cron would mail it.
                _ if exit == Exit::SUCCESS => report::step(reason),
                Refusal::Conflict(..) | Refusal::Cycle(..) => report::say(reason),
                _ => report::note(reason),
            }
            exit
        }
    }
}
