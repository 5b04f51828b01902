//! Usage errors that say what was probably meant.

use std::ffi::OsString;

use anyhow::{Error, Result, anyhow, bail};
use clap::ArgMatches;
use clap::error::{ContextKind, ErrorKind};

use crate::owner::{Command, SHELLS};

const SEPARATE: &str = "put -- before the command: mutex run NAME -- COMMAND";

/// The options of flock(1) that mean something else here, or nothing.
fn from_flock(option: &str) -> Option<&'static str> {
    Some(match option {
        "-n" | "--nb" | "--nonblock" | "--nonblocking" => {
            "mutex does not wait unless it is given --wait, so leave it out"
        }
        "--timeout" => "write --wait DURATION to limit the wait, or --ttl DURATION to limit the job",
        "-x" | "-e" | "--exclusive" => "a lock is exclusive unless it is --shared, so leave it out",
        "-u" | "--unlock" => "write mutex unlock NAME",
        "-o" | "--close" | "-F" | "--no-fork" => "the job never inherits the lock, so leave it out",
        "--conflict-exit-code" => "write --on-locked CODE",
        "--command" => "write -c 'SHELL LINE'",
        _ => return None,
    })
}

pub fn explain(error: &clap::Error, arguments: &[OsString]) -> Error {
    let context = |kind| error.get(kind).map(ToString::to_string).unwrap_or_default();
    let has = |word: &str| arguments.iter().any(|argument| argument == word);
    let (invalid, meant) = (context(ContextKind::InvalidArg), context(ContextKind::SuggestedArg));
    let lacks_command = has("run") && !has("--") && !has("-c");
    match (error.kind(), from_flock(&invalid)) {
        (ErrorKind::UnknownArgument, Some(fix)) if lacks_command => {
            anyhow!("{invalid} is an option of flock: {fix}; and {SEPARATE}")
        }
        (ErrorKind::UnknownArgument, Some(fix)) => anyhow!("{invalid} is an option of flock: {fix}"),
        (ErrorKind::UnknownArgument, _) if !meant.is_empty() && !lacks_command => {
            anyhow!("unknown option {invalid}; did you mean {meant}?")
        }
        (ErrorKind::UnknownArgument, _) if lacks_command => {
            anyhow!("unknown option {invalid}; if it is the job's, {SEPARATE}")
        }
        (ErrorKind::InvalidSubcommand, _) => {
            let meant = Some(context(ContextKind::SuggestedSubcommand)).filter(|meant| !meant.is_empty());
            let meant = meant
                .map_or_else(|| "write mutex run NAME -- COMMAND".into(), |meant| format!("did you mean {meant}?"));
            anyhow!("unknown command '{}'; {meant} (mutex --help lists them)", context(ContextKind::InvalidSubcommand))
        }
        _ => {
            let text = error.to_string();
            let cause = text.trim_start_matches("error: ").split("\n\n").next().unwrap_or_default();
            anyhow!("{}; see --help", cause.split_whitespace().collect::<Vec<_>>().join(" "))
        }
    }
}

/// `mutex lock job -- ./job.sh` would lock two names and run nothing.
pub fn refuse_command_after_lock(subcommand: &str, matches: &ArgMatches, arguments: &[OsString]) -> Result<()> {
    let after = arguments.iter().skip_while(|&argument| argument != "--").skip(1).count();
    if subcommand == "lock" && after > 0 && matches.get_raw("names").is_some_and(|names| names.len() > after) {
        bail!("mutex lock runs no command; write mutex run NAME -- COMMAND");
    }
    Ok(())
}

pub fn missing_command(names: &[OsString]) -> Error {
    match names {
        [name, program, more @ ..] => {
            let more = if more.is_empty() { "" } else { " ..." };
            anyhow!(
                "-- is missing between the name and the command; write mutex run {} -- {}{more}",
                name.display(),
                program.display()
            )
        }
        _ => anyhow!("the command is missing; write mutex run NAME -- COMMAND, or mutex run NAME -c 'SHELL LINE'"),
    }
}

/// `mutex run job bash -c '...'` would lock the names job and bash, and run the line with sh.
pub fn refuse_shell_as_name(names: &[OsString]) -> Result<()> {
    let takes_a_line = |word: &&OsString| {
        let (text, command) = (word.to_string_lossy(), Command::new(std::slice::from_ref(word)));
        let is_program = text.starts_with('/') || !text.contains('/');
        is_program && (SHELLS.contains(&command.name()) || ["python", "python3"].contains(&command.name()))
    };
    match names.iter().skip(1).find(takes_a_line) {
        Some(shell) => bail!(
            "is '{}' a lock or the command? For the command, {SEPARATE}; for a lock, name it first",
            shell.display()
        ),
        None => Ok(()),
    }
}
