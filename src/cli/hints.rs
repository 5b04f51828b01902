//! What to say of a line that cannot be parsed.

use std::error::Error as _;
use std::ffi::OsString;

use anyhow::{Error, anyhow};
use clap::error::{ContextKind, ErrorKind};

use super::flock;
use super::misreadings::Check;
use super::names::{self, Form};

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
    let operands = match arguments.split_first()? {
        (first, rest) if first == "run" || first == "lock" => rest,
        (first, _) if first.as_encoded_bytes().iter().any(|byte| b"-/.".contains(byte)) => arguments,
        _ => return None,
    };
    flock::translate(operands).map(|line| anyhow!("these are arguments for flock; write: {line}"))
}

pub fn explain(error: &clap::Error, arguments: &[OsString]) -> Error {
    let context = |kind| error.get(kind).map(ToString::to_string).unwrap_or_default();
    let has = |word: &str| arguments.iter().any(|argument| argument == word);
    let (invalid, meant) = (context(ContextKind::InvalidArg), context(ContextKind::SuggestedArg));
    let lacks_command = has("run") && !has("--") && !has("-c");
    let is_unknown = matches!(error.kind(), ErrorKind::UnknownArgument | ErrorKind::InvalidSubcommand);
    let has_subcommand = has("run") || has("lock");
    if is_unknown
        && (from_flock(&invalid).is_some() || !has_subcommand || arguments.iter().any(|word| names::is_path(word)))
        && let Some(translation) = as_flock(arguments)
    {
        return translation;
    }
    match (error.kind(), from_flock(&invalid)) {
        (ErrorKind::UnknownArgument, Some(fix)) if lacks_command => {
            anyhow!("{invalid} is an option of flock: {fix}; and {SEPARATE}")
        }
        (ErrorKind::UnknownArgument, Some(fix)) if has_subcommand => anyhow!("{invalid} is an option of flock: {fix}"),
        (ErrorKind::UnknownArgument, _) if lacks_command => {
            anyhow!("unknown option {invalid}; if it is the job's, {SEPARATE}")
        }
        (ErrorKind::UnknownArgument, _) if !meant.is_empty() => {
            anyhow!("unknown option {invalid}; did you mean {meant}?")
        }
        (ErrorKind::InvalidSubcommand, _) => {
            unknown_command(&context(ContextKind::InvalidSubcommand), &context(ContextKind::SuggestedSubcommand))
        }
        (ErrorKind::ValueValidation, _) => {
            let option = invalid.split(' ').next().unwrap_or_default();
            let cause = error.source().map(ToString::to_string).unwrap_or_default();
            let precedes_names =
                has_subcommand && arguments.get(1).is_some_and(|word| word.as_encoded_bytes().starts_with(b"-"));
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

fn unknown_command(typed: &str, similar: &str) -> Error {
    let hint = match (typed, similar) {
        ("list" | "ls", _) => "did you mean status?".into(),
        (_, "") => "write mutex run NAME -- COMMAND".into(),
        _ => format!("did you mean {similar}?"),
    };
    anyhow!("unknown command '{typed}'; {hint} (mutex --help lists them)")
}

/// For a `run` with neither `--` nor `-c`.
pub fn missing_command(check: &Check) -> Error {
    let Some(Form::Bare(rank)) = check.words.iter().skip(1).map(|word| word.form).find(|&form| form != Form::Explicit)
    else {
        return anyhow!("the command is missing; write mutex run NAME -- COMMAND, or mutex run NAME -c 'SHELL LINE'");
    };
    let translation = names::is_path(check.words[0].text).then(|| as_flock(check.arguments)).flatten();
    translation.unwrap_or_else(|| {
        anyhow!("-- is missing between the name and the command; write: {}", check.with_command_at(rank))
    })
}
