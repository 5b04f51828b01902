//! What to say of a line that cannot be parsed.

use std::error::Error as _;
use std::ffi::{OsStr, OsString};

use anyhow::{Error, anyhow};
use clap::Command;
use clap::error::{ContextKind, ErrorKind};

use super::definition;
use super::flock;
use super::line::{Line, quote};
use super::misreadings::{self, Check};
use super::names::Form;
use crate::process::owner::{SHELLS, WRAPPERS};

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
        "-o" | "--close" | "-F" | "--no-fork" => {
            "what a job leaves running after it succeeds keeps no lock, so leave it out"
        }
        "--conflict-exit-code" => "write --on-locked CODE",
        "--command" => "write -c 'SHELL LINE'",
        _ => return None,
    })
}

/// `arguments` are the words after `mutex`.
fn as_flock(arguments: &[OsString]) -> Option<Error> {
    flock::translate(arguments).map(|line| anyhow!("these are arguments for flock; write: {line}"))
}

fn is_option(word: &OsString) -> bool {
    word.as_encoded_bytes().starts_with(b"-")
}

pub fn explain(error: &clap::Error, arguments: &[OsString]) -> Error {
    let context = |kind| error.get(kind).map(ToString::to_string).unwrap_or_default();
    // Such as "--wait <DURATION>".
    let invalid = context(ContextKind::InvalidArg);
    let option = invalid.split(' ').next().unwrap_or_default();
    match error.kind() {
        ErrorKind::UnknownArgument => as_flock(arguments)
            .unwrap_or_else(|| unknown_option(option, &context(ContextKind::SuggestedArg), arguments)),
        ErrorKind::InvalidSubcommand => {
            let (typed, similar) = (context(ContextKind::InvalidSubcommand), context(ContextKind::SuggestedSubcommand));
            let translation = as_flock(arguments).filter(|_| flock::looks_like_file(typed.as_ref()));
            translation.unwrap_or_else(|| unknown_command(&typed, &similar))
        }
        ErrorKind::ValueValidation => {
            let cause = error.source().map(ToString::to_string).unwrap_or_default();
            let precedes_names =
                matches!(arguments, [first, second, ..] if (first == "run" || first == "lock") && is_option(second));
            match precedes_names && context(ContextKind::InvalidValue).starts_with(char::is_alphabetic) {
                true => anyhow!("{option} needs a value, and may have taken the lock's name for it: {cause}"),
                false => anyhow!("{option}: {cause}"),
            }
        }
        _ => {
            let text = error.to_string();
            let cause = text.trim_start_matches("error: ").split("\n\n").next().unwrap_or_default();
            anyhow!("{}; see --help", cause.split_whitespace().collect::<Vec<_>>().join(" "))
        }
    }
}

fn unknown_option(option: &str, similar: &str, arguments: &[OsString]) -> Error {
    let definition = definition::built();
    let called = arguments.iter().find_map(|word| definition.find_subcommand(word)).map(Command::get_name);
    let fix = from_flock(option).filter(|_| matches!(called, Some("run" | "lock")));
    let lacks_command = called == Some("run") && !arguments.iter().any(|word| word == "--" || word == "-c");
    let takes_it = |subcommand: &&Command| {
        subcommand.get_arguments().flat_map(definition::spellings).any(|spelling| spelling == option)
    };
    let owners: Vec<_> = definition.get_subcommands().filter(takes_it).map(Command::get_name).collect();
    // Beside a `--`, most programs are more likely meant as locks.
    let is_command = |word: &OsStr| {
        (lacks_command && misreadings::is_program(word)) || WRAPPERS.iter().chain(&SHELLS).any(|known| word == *known)
    };
    let line = Line::new(arguments);
    let second_name = line.position_of_name(1);
    if called == Some("run") && second_name + 1 < arguments.len() && is_command(line.word(second_name)) {
        let line = line.insert(second_name, "--");
        return anyhow!("{option} is no option of mutex run; if it is the job's, write: {line}");
    }
    match (fix, called) {
        (Some(fix), _) if lacks_command => anyhow!("{option} is an option of flock: {fix}; and {SEPARATE}"),
        (Some(fix), _) => anyhow!("{option} is an option of flock: {fix}"),
        _ if lacks_command => anyhow!("unknown option {option}; if it is the job's, {SEPARATE}"),
        (_, Some(called)) if owners.contains(&called) => {
            anyhow!("{option} goes after the command: mutex {called} {option}")
        }
        _ if !owners.is_empty() => anyhow!("{option} is an option only of mutex {}", owners.join(", ")),
        _ if !similar.is_empty() => anyhow!("unknown option {option}; did you mean {similar}?"),
        (_, Some("run")) => anyhow!("unknown option {option}; if it is the job's, {SEPARATE}"),
        _ => anyhow!("unknown option {option}; see --help"),
    }
}

fn unknown_command(typed: &str, similar: &str) -> Error {
    let hint = match (typed, similar) {
        ("list" | "ls", _) => "did you mean status?".into(),
        (_, "") => "write mutex run NAME -- COMMAND".into(),
        _ => format!("did you mean {similar}?"),
    };
    anyhow!("unknown command {}; {hint} (mutex --help lists them)", quote(typed.as_ref()))
}

/// For a `run` with neither `--` nor `-c`.
pub fn missing_command(check: &Check) -> Error {
    let Some(Form::Bare(rank)) = check.words.iter().skip(1).map(|word| word.form).find(|&form| form != Form::Explicit)
    else {
        return anyhow!("the command is missing; write mutex run NAME -- COMMAND, or mutex run NAME -c 'SHELL LINE'");
    };
    as_flock(check.arguments).unwrap_or_else(|| {
        anyhow!("-- is missing between the name and the command; write: {}", check.with_command_at(rank))
    })
}
