//! The settings of `run` and `lock`, with the options that contradict each other refused.

use std::ffi::OsString;
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use clap::parser::ValueSource;

use super::action::{Fallback, Lock, Receipt, Run};
use super::call::{Call, Target};
use super::definition::{self, OnConflict};
use super::hints;
use super::misreadings::Job;
use crate::exit::Exit;
use crate::hold::request::{JobSpec, Manner, OnLost, Ownership, Request, Wait};
use crate::model::acquire::Terms;
use crate::model::entry::Replace;
use crate::model::name::Name;
use crate::model::queue::Mode;

const DEFAULT_GRACE: Duration = Duration::from_secs(10);

/// Pairs of options that make no sense together, by their fields in the definition, and why not.
const CONTRADICTIONS: &[(&str, &str, &str)] = &[
    ("shared", "slots", "--shared sets no limit on holders and --slots sets one"),
    ("replace", "shared", "--replace lets only the newest call go and --shared lets all go"),
    ("replace", "any", "--replace ends the calls for all its names and --any takes only some"),
    ("replace", "reentrant", "--replace could stop the hold that --reentrant borrows"),
    ("any", "if_revision", "--if-revision is about one lock and --any chooses among several"),
    ("any", "reentrant", "--reentrant borrows the hold of every name and --any takes only some"),
    ("once_per", "shared", "--once-per runs one job a period and --shared lets several run together"),
    ("once_per", "slots", "--once-per runs one job a period and --slots lets several run together"),
    ("once_per", "any", "--once-per counts by the first name, which --any may not take"),
    ("once_per", "reentrant", "--once-per needs a hold of its own and --reentrant borrows one"),
    ("background", "reentrant", "a --background job could outlive the hold that --reentrant borrows"),
    ("detach", "owner", "--detach means no owner and --owner names one"),
    ("detach", "on_lost", "--detach leaves no work for --on-lost to stop"),
];

/// All that `run --token` takes, since the `lock` before it has settled the rest.
const STEP_OPTIONS: &[&str] =
    &["token", "names", "name", "command", "line", "ttl", "grace", "on_lost", "store", "verbose", "quiet"];

fn given_options<'a>(call: &Call<'a>) -> Vec<&'a str> {
    let is_given = |id: &&str| call.matches.value_source(id) == Some(ValueSource::CommandLine);
    call.matches.ids().map(clap::Id::as_str).filter(is_given).collect()
}

fn refuse_contradictions(call: &Call) -> Result<()> {
    let given = given_options(call);
    match CONTRADICTIONS.iter().find(|(one, other, _)| given.contains(one) && given.contains(other)) {
        Some((.., reason)) => bail!("{reason}; give one of them"),
        None => Ok(()),
    }
}

fn has_path(names: &[Name]) -> bool {
    names.iter().any(|name| name.as_path().is_some())
}

fn terms(options: &definition::Request, names: &[Name]) -> Result<Terms> {
    let min_hold = options.min_hold.filter(|min_hold| !min_hold.is_zero());
    ensure!(
        options.if_revision.is_some() || options.on_conflict.is_none(),
        "--on-conflict needs --if-revision, or there is nothing to conflict with"
    );
    ensure!(names.len() == 1 || options.if_revision.is_none(), "--if-revision is about one lock; give one name");
    ensure!(
        min_hold.is_none() || !has_path(names),
        "--min-hold leaves no process to hold a path's flock; use a plain name"
    );
    if let Some(any) = options.any.filter(|&any| usize::from(any) > names.len()) {
        bail!("--any {any} needs at least {any} names, and the line has {}", names.len());
    }
    Ok(Terms {
        mode: match options.slots {
            _ if options.shared => Mode::Shared,
            None | Some(1) => Mode::Exclusive,
            Some(slots) => Mode::Slots(slots),
        },
        priority: options.priority.unwrap_or(0),
        any: options.any,
        replace: options.replace.map(|replace| match replace {
            definition::Replace::Waiters => Replace::Waiters,
            definition::Replace::All => Replace::All,
        }),
        ttl: options.ttl.and_then(|ttl| ttl.0),
        min_hold,
        max_queue: options.max_queue,
        if_revision: options.if_revision.filter(|_| options.on_conflict != Some(OnConflict::Overwrite)),
    })
}

fn request(options: definition::Request, call: &Call) -> Result<(Request, Fallback)> {
    let Target { address, names, .. } = call.target_to_take()?;
    let fallback = Fallback {
        on_locked: options.on_locked.unwrap_or(Exit::LOCKED_OUT),
        on_conflict: if options.on_conflict == Some(OnConflict::Skip) { Exit::SUCCESS } else { Exit::CONFLICT },
    };
    let request = Request {
        terms: terms(&options, &names)?,
        address,
        names,
        wait: options.wait.unwrap_or(if options.replace.is_some() { Wait::Forever } else { Wait::No }),
        note: options.note.filter(|note| !note.is_empty()),
        on_lost: match options.on_lost {
            None | Some(definition::OnLost::Stop) => OnLost::Stop,
            Some(definition::OnLost::Continue) => OnLost::Continue,
        },
    };
    Ok((request, fallback))
}

pub fn run(options: definition::Run, call: &Call) -> Result<Run> {
    let command = command(options.line, options.command, call)?;
    refuse_contradictions(call)?;
    let manner = match options.token {
        Some(token) => {
            if let Some(id) = given_options(call).into_iter().find(|id| !STEP_OPTIONS.contains(id)) {
                bail!(
                    "--token runs the job under a hold that is taken already, so --{} does not apply; \
                     it takes only --ttl, --grace and --on-lost",
                    id.replace('_', "-")
                );
            }
            Manner::Step(token)
        }
        None => {
            call.require_name("mutex run NAME -- COMMAND")?;
            match (options.background, options.reentrant) {
                (true, _) => Manner::Background,
                (_, true) => Manner::Reentrant,
                _ => Manner::Plain,
            }
        }
    };
    let job = JobSpec { command, grace: options.grace.unwrap_or(DEFAULT_GRACE), once_per: options.once_per, manner };
    let (request, fallback) = request(options.request, call)?;
    Ok(Run { request, job, fallback })
}

fn command(line: Option<OsString>, command: Vec<OsString>, call: &Call) -> Result<Vec<OsString>> {
    match (line.zip(call.matches.index_of("line")), command.first()) {
        (Some(_), Some(_)) => bail!("there is both a -c line and a command after --; give one of them"),
        (Some((line, index)), None) => {
            call.check().refuse_programs(Job::ShellLine(index))?;
            call.check().refuse_names_around_shell_line(index)?;
            ensure!(!line.is_empty(), "the -c line is empty; is a variable unset?");
            Ok(vec!["/bin/sh".into(), "-c".into(), "--".into(), line])
        }
        (None, Some(program)) if program.is_empty() => bail!("the command is empty; is a variable unset?"),
        (None, Some(_)) => call.check().refuse_programs(Job::Command).map(|()| command),
        (None, None) => Err(hints::missing_command(&call.check())),
    }
}

pub fn lock(options: definition::Lock, call: &Call) -> Result<Lock> {
    call.require_name("mutex lock NAME")?;
    call.check().refuse_command_after_lock()?;
    call.check().refuse_programs(Job::None)?;
    call.check().refuse_descriptors()?;
    refuse_contradictions(call)?;
    let (request, fallback) = request(options.request, call)?;
    let ownership = match (options.detach, options.owner) {
        (true, _) if has_path(&request.names) => {
            bail!("--detach leaves no process to hold a path's flock; use a plain name")
        }
        (true, _) if request.terms.ttl.is_none() => {
            bail!("--detach needs a --ttl, or a crashed caller would hold the lock for ever")
        }
        (true, _) => Ownership::Detached,
        (false, Some(pid)) => Ownership::Pid(pid),
        (false, None) => Ownership::Caller,
    };
    Ok(Lock { request, ownership, fallback, receipt: if options.json { Receipt::Json } else { Receipt::Token } })
}
