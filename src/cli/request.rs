//! The settings of `run` and `lock`, with the options that contradict each other refused.

use std::ffi::OsString;
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use clap::parser::ValueSource;

use super::action::{Fallback, Lock, Receipt, Run};
use super::call::{Call, Target};
use super::hints;
use super::misreadings::Job;
use super::options::{self, OnConflict};
use crate::exit::Exit;
use crate::hold::request::{JobSpec, Manner, OnLost, Ownership, Request, Wait};
use crate::model::acquire::Terms;
use crate::model::entry::Replace;
use crate::model::name::Name;
use crate::model::queue::Mode;

const DEFAULT_GRACE: Duration = Duration::from_secs(10);

/// Pairs of options that make no sense together, and why not.
const CONTRADICTIONS: &[(&str, &str, &str)] = &[
    ("shared", "slots", "--shared sets no limit on holders and --slots sets one"),
    ("replace", "shared", "--replace lets only the newest call go and --shared lets all go"),
    ("replace", "any", "--replace ends the calls for all its names and --any takes only some"),
    ("replace", "reentrant", "--replace could stop the hold that --reentrant borrows"),
    ("any", "if-revision", "--if-revision is about one lock and --any chooses among several"),
    ("any", "reentrant", "--reentrant borrows the hold of every name and --any takes only some"),
    ("once-per", "shared", "--once-per runs one job a period and --shared lets several run together"),
    ("once-per", "slots", "--once-per runs one job a period and --slots lets several run together"),
    ("once-per", "any", "--once-per counts by the first name, which --any may not take"),
    ("once-per", "reentrant", "--once-per needs a hold of its own and --reentrant borrows one"),
    ("background", "reentrant", "a --background job could outlive the hold that --reentrant borrows"),
    ("detach", "owner", "--detach means no owner and --owner names one"),
    ("detach", "on-lost", "--detach leaves no work for --on-lost to stop"),
];

/// All that `run --token` takes, since the `lock` before it has settled the rest.
const STEP_OPTIONS: &[&str] =
    &["token", "names", "name", "command", "line", "ttl", "grace", "on-lost", "store", "verbose", "quiet"];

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
    let (if_revision, on_conflict) = (call.value(&options::IF_REVISION), call.value(&options::ON_CONFLICT));
    let any = call.value(&options::ANY);
    let min_hold = call.value(&options::MIN_HOLD).filter(|min_hold| !min_hold.is_zero());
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
        mode: match call.value(&options::SLOTS) {
            _ if call.has(&options::SHARED) => Mode::Shared,
            None | Some(1) => Mode::Exclusive,
            Some(slots) => Mode::Slots(slots),
        },
        priority: call.value(&options::PRIORITY).unwrap_or(0),
        any,
        replace: call.value(&options::REPLACE).map(|replace| match replace {
            options::Replace::Waiters => Replace::Waiters,
            options::Replace::All => Replace::All,
        }),
        ttl: call.value(&options::TTL).and_then(|ttl| ttl.0),
        min_hold,
        max_queue: call.value(&options::MAX_QUEUE),
        if_revision: if_revision.filter(|_| on_conflict != Some(OnConflict::Overwrite)),
    })
}

fn request(call: &Call) -> Result<(Request, Fallback)> {
    let Target { address, names, .. } = call.target_to_take()?;
    let fallback = Fallback {
        on_locked: call.value(&options::ON_LOCKED).unwrap_or(Exit::LOCKED_OUT),
        on_conflict: if call.value(&options::ON_CONFLICT) == Some(OnConflict::Skip) {
            Exit::SUCCESS
        } else {
            Exit::CONFLICT
        },
    };
    let request = Request {
        terms: terms(call, &names)?,
        address,
        names,
        wait: call.value(&options::WAIT).unwrap_or(if call.value(&options::REPLACE).is_some() {
            Wait::Forever
        } else {
            Wait::No
        }),
        note: call.value(&options::NOTE).filter(|note| !note.is_empty()),
        on_lost: match call.value(&options::ON_LOST) {
            None | Some(options::OnLost::Stop) => OnLost::Stop,
            Some(options::OnLost::Continue) => OnLost::Continue,
        },
    };
    Ok((request, fallback))
}

pub fn run(call: &Call) -> Result<Run> {
    let command = command(call)?;
    refuse_contradictions(call)?;
    let manner = match call.value(&options::RUN_TOKEN) {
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
            match (call.has(&options::BACKGROUND), call.has(&options::REENTRANT)) {
                (true, _) => Manner::Background,
                (_, true) => Manner::Reentrant,
                _ => Manner::Plain,
            }
        }
    };
    let job = JobSpec {
        command,
        grace: call.value(&options::GRACE).unwrap_or(DEFAULT_GRACE),
        once_per: call.value(&options::ONCE_PER),
        manner,
    };
    let (request, fallback) = request(call)?;
    Ok(Run { request, job, fallback })
}

fn command(call: &Call) -> Result<Vec<OsString>> {
    let command: Vec<_> = options::COMMAND.values(call.matches).map(|(word, _)| word.clone()).collect();
    match (options::LINE.values(call.matches).next(), command.first()) {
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
    let ownership = match (call.has(&options::DETACH), call.value(&options::OWNER)) {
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
        receipt: if call.has(&options::LOCK_JSON) { Receipt::Json } else { Receipt::Token },
    })
}
