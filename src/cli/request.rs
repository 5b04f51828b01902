//! The settings of `run` and `lock`, with the options that contradict each other refused.

use std::ffi::OsString;
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use clap::parser::ValueSource;

use super::action::{Fallback, Lock, Receipt, Run};
use super::call::{Call, Target};
use super::hints;
use super::misreadings::Job;
use super::options::{self, *};
use crate::exit::Exit;
use crate::hold::request::{JobSpec, Manner, OnLost, Ownership, Request, Wait};
use crate::model::acquire::Terms;
use crate::model::entry::Replace;
use crate::model::name::Name;
use crate::model::queue::Mode;

const DEFAULT_GRACE: Duration = Duration::from_secs(10);

/// Pairs of options that make no sense together, and why not.
const CONTRADICTIONS: &[(&str, &str, &str)] = &[
    (SHARED.name, SLOTS.name, "--shared sets no limit on holders and --slots sets one"),
    (REPLACE.name, SHARED.name, "--replace lets only the newest call go and --shared lets all go"),
    (REPLACE.name, ANY.name, "--replace ends the calls for all its names and --any takes only some"),
    (REPLACE.name, REENTRANT.name, "--replace could stop the hold that --reentrant borrows"),
    (ANY.name, IF_REVISION.name, "--if-revision is about one lock and --any chooses among several"),
    (ANY.name, REENTRANT.name, "--reentrant borrows the hold of every name and --any takes only some"),
    (ONCE_PER.name, SHARED.name, "--once-per runs one job a period and --shared lets several run together"),
    (ONCE_PER.name, SLOTS.name, "--once-per runs one job a period and --slots lets several run together"),
    (ONCE_PER.name, ANY.name, "--once-per counts by the first name, which --any may not take"),
    (ONCE_PER.name, REENTRANT.name, "--once-per needs a hold of its own and --reentrant borrows one"),
    (BACKGROUND.name, REENTRANT.name, "a --background job could outlive the hold that --reentrant borrows"),
    (DETACH.name, OWNER.name, "--detach means no owner and --owner names one"),
    (DETACH.name, ON_LOST.name, "--detach leaves no work for --on-lost to stop"),
];

/// All that `run --token` takes, since the `lock` before it has settled the rest.
const STEP_OPTIONS: &[&str] = &[
    RUN_TOKEN.name,
    NAMES.name,
    NAME.name,
    COMMAND.name,
    LINE.name,
    TTL.name,
    GRACE.name,
    ON_LOST.name,
    STORE.name,
    VERBOSE.name,
    QUIET.name,
];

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

fn terms(call: &Call, names: &[Name]) -> Result<Terms> {
    let (if_revision, on_conflict) = (call.value(&IF_REVISION), call.value(&ON_CONFLICT));
    let any = call.value(&ANY);
    let min_hold = call.value(&MIN_HOLD).filter(|min_hold| !min_hold.is_zero());
    ensure!(
        if_revision.is_some() || on_conflict.is_none(),
        "--on-conflict needs --if-revision, or there is nothing to conflict with"
    );
    ensure!(names.len() == 1 || if_revision.is_none(), "--if-revision is about one lock; give one name");
    ensure!(
        min_hold.is_none() || !has_path(names),
        "--min-hold leaves no process to hold a path's flock; use a plain name"
    );
    if let Some(any) = any.filter(|&any| usize::from(any) > names.len()) {
        bail!("--any {any} needs at least {any} names, and the line has {}", names.len());
    }
    Ok(Terms {
        mode: match call.value(&SLOTS) {
            _ if call.has(&SHARED) => Mode::Shared,
            None | Some(1) => Mode::Exclusive,
            Some(slots) => Mode::Slots(slots),
        },
        priority: call.value(&PRIORITY).unwrap_or(0),
        any,
        replace: call.value(&REPLACE).map(|replace| match replace {
            options::Replace::Waiters => Replace::Waiters,
            options::Replace::All => Replace::All,
        }),
        ttl: call.value(&TTL).and_then(|ttl| ttl.0),
        min_hold,
        max_queue: call.value(&MAX_QUEUE),
        if_revision: if_revision.filter(|_| on_conflict != Some(OnConflict::Overwrite)),
    })
}

fn request(call: &Call) -> Result<(Request, Fallback)> {
    let Target { address, names, .. } = call.target_to_take()?;
    let fallback = Fallback {
        on_locked: call.value(&ON_LOCKED).unwrap_or(Exit::LOCKED_OUT),
        on_conflict: if call.value(&ON_CONFLICT) == Some(OnConflict::Skip) { Exit::SUCCESS } else { Exit::CONFLICT },
    };
    let request = Request {
        terms: terms(call, &names)?,
        address,
        names,
        wait: call.value(&WAIT).unwrap_or(if call.value(&REPLACE).is_some() { Wait::Forever } else { Wait::No }),
        note: call.value(&NOTE).filter(|note| !note.is_empty()),
        on_lost: match call.value(&ON_LOST) {
            None | Some(options::OnLost::Stop) => OnLost::Stop,
            Some(options::OnLost::Continue) => OnLost::Continue,
        },
    };
    Ok((request, fallback))
}

pub fn run(call: &Call) -> Result<Run> {
    let command = command(call)?;
    refuse_contradictions(call)?;
    let manner = match call.value(&RUN_TOKEN) {
        Some(token) => {
            if let Some(id) = given_options(call).into_iter().find(|id| !STEP_OPTIONS.contains(id)) {
                bail!(
                    "--token runs the job under a hold that is taken already, so --{id} does not apply; \
                     it takes only --ttl, --grace and --on-lost"
                );
            }
            Manner::Step(token)
        }
        None => {
            call.require_name("mutex run NAME -- COMMAND")?;
            match (call.has(&BACKGROUND), call.has(&REENTRANT)) {
                (true, _) => Manner::Background,
                (_, true) => Manner::Reentrant,
                _ => Manner::Plain,
            }
        }
    };
    let job = JobSpec {
        command,
        grace: call.value(&GRACE).unwrap_or(DEFAULT_GRACE),
        once_per: call.value(&ONCE_PER),
        manner,
    };
    let (request, fallback) = request(call)?;
    Ok(Run { request, job, fallback })
}

fn command(call: &Call) -> Result<Vec<OsString>> {
    let command: Vec<_> = COMMAND.values(call.matches).map(|(word, _)| word.clone()).collect();
    match (LINE.values(call.matches).next(), command.first()) {
        (Some(_), Some(_)) => bail!("there is both a -c line and a command after --; give one of them"),
        (Some((line, index)), None) => {
            call.check().refuse_programs(Job::ShellLine(index))?;
            call.check().refuse_names_around_shell_line(index)?;
            ensure!(!line.is_empty(), "the -c line is empty; is a variable unset?");
            Ok(vec!["/bin/sh".into(), "-c".into(), "--".into(), line.clone()])
        }
        (None, Some(program)) if program.is_empty() => bail!("the command is empty; is a variable unset?"),
        (None, Some(_)) => call.check().refuse_programs(Job::Command).map(|()| command),
        (None, None) => Err(hints::missing_command(&call.check())),
    }
}

pub fn lock(call: &Call) -> Result<Lock> {
    call.require_name("mutex lock NAME")?;
    call.check().refuse_command_after_lock()?;
    call.check().refuse_programs(Job::None)?;
    call.check().refuse_descriptors()?;
    refuse_contradictions(call)?;
    let (request, fallback) = request(call)?;
    let ownership = match (call.has(&DETACH), call.value(&OWNER)) {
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
    Ok(Lock {
        request,
        ownership,
        fallback,
        receipt: if call.has(&LOCK_JSON) { Receipt::Json } else { Receipt::Token },
    })
}
