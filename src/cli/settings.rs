//! Each subcommand's settings, with the options that contradict each other refused.

use std::ffi::OsString;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use clap::ArgMatches;

use super::values::Values;
use super::{completions, hints, manual};
use crate::commands::lock::{Lock, Ownership};
use crate::commands::renew::Renew;
use crate::commands::revision::Revision;
use crate::commands::run::{Run, STORE_VARIABLE};
use crate::commands::status::{Form, Status};
use crate::commands::unlock::Unlock;
use crate::commands::{Action, Fallback};
use crate::exit::Exit;
use crate::hold::Request;
use crate::hold::amend::Selection;
use crate::queue::{MAX_SLOTS, Mode};
use crate::store::address::Address;

const MAX_NOTE_BYTES: usize = 1024;
const DEFAULT_GRACE: Duration = Duration::from_secs(10);

pub fn action(subcommand: &str, matches: &ArgMatches) -> Result<Action> {
    let values = Values(matches);
    Ok(match subcommand {
        "run" => Action::Run(run(values)?),
        "lock" => Action::Lock(lock(values)?),
        "unlock" => Action::Unlock(unlock(values)?),
        "renew" => Action::Renew(renew(values)?),
        "status" => Action::Status(status(values)?),
        "revision" => Action::Revision(revision(values)?),
        "completions" => Action::Print(completions::script(values.text("shell").unwrap_or_default())?),
        _ => Action::Print(manual::page()?),
    })
}

/// All but the names, which `run` looks at first.
fn request(values: Values) -> Result<(Request, Fallback)> {
    let mode = match (values.flag("shared"), values.number("slots", 1..=MAX_SLOTS)?) {
        (true, Some(_)) => bail!("--shared sets no limit on holders and --slots sets one; give one of them"),
        (true, None) => Mode::Shared,
        (false, None | Some(1)) => Mode::Exclusive,
        (false, Some(slots)) => Mode::Slots(slots),
    };
    let on_locked = values.read("on-locked", |text| match text {
        "fail" => Ok(Exit::LOCKED_OUT),
        "succeed" => Ok(Exit::SUCCESS),
        code => code
            .parse()
            .map(Exit::Code)
            .ok()
            .with_context(|| format!("'{code}' is not fail, succeed or a status from 0 to 255")),
    })?;
    let (if_revision, on_conflict) = (values.number("if-revision", 0..=(1 << 53) - 1)?, values.text("on-conflict"));
    ensure!(
        if_revision.is_some() || on_conflict.is_none(),
        "--on-conflict needs --if-revision, or there is nothing to conflict with"
    );
    let request = Request {
        address: values.address()?,
        names: Vec::new(),
        mode,
        wait: values.duration("wait")?.unwrap_or(Some(Duration::ZERO)),
        ttl: values.ttl()?,
        min_hold: values.finite("min-hold")?.filter(|min_hold| !min_hold.is_zero()),
        max_queue: values.number("max-queue", 0..=1_000_000)?,
        if_revision: if_revision.filter(|_| on_conflict != Some("overwrite")),
        note: values.text("note").filter(|note| !note.is_empty()).map(str::to_owned),
        logs_wait: true,
    };
    ensure!(
        request.note.as_ref().is_none_or(|note| note.len() <= MAX_NOTE_BYTES),
        "--note may be {MAX_NOTE_BYTES} bytes long; shorten it"
    );
    ensure!(
        request.min_hold.zip(request.ttl).is_none_or(|(min_hold, ttl)| min_hold <= ttl),
        "--min-hold is longer than --ttl, the longest that the hold may last; shorten one or lengthen the other"
    );
    let on_conflict = if on_conflict == Some("skip") { Exit::SUCCESS } else { Exit::CONFLICT };
    Ok((request, Fallback { on_locked: on_locked.unwrap_or(Exit::LOCKED_OUT), on_conflict }))
}

fn add_names(request: &mut Request, values: Values, usage: &str) -> Result<()> {
    request.names = values.names(&request.address)?;
    ensure!(!request.names.is_empty(), "the lock's name is missing; is a variable unset? Write {usage}");
    ensure!(
        request.names.len() == 1 || values.text("if-revision").is_none(),
        "--if-revision is about one lock; give one name"
    );
    ensure!(
        request.min_hold.is_none() || !has_path(request),
        "--min-hold leaves no process to hold a path's flock; use a plain name"
    );
    Ok(())
}

fn has_path(request: &Request) -> bool {
    request.names.iter().any(|name| name.as_path().is_some())
}

fn run(values: Values) -> Result<Run> {
    let (mut request, fallback) = request(values)?;
    // Cron would mail it.
    request.logs_wait = fallback.on_locked != Exit::SUCCESS;
    let command = job(values)?;
    add_names(&mut request, values, "mutex run NAME -- COMMAND")?;
    let (background, reentrant) = (values.flag("background"), values.flag("reentrant"));
    ensure!(
        !(background && reentrant),
        "a --background job could outlive the hold that --reentrant borrows; give one of them"
    );
    Ok(Run {
        request,
        fallback,
        command,
        grace: values.finite("grace")?.unwrap_or(DEFAULT_GRACE),
        background,
        reentrant,
    })
}

fn job(values: Values) -> Result<Vec<OsString>> {
    let (names, command) = (values.words("names"), values.words("command"));
    match (values.words("line").pop(), command.first()) {
        (Some(_), Some(_)) => bail!("there is both a -c line and a command after --; give one of them"),
        (Some(line), None) => {
            hints::refuse_shell_as_name(&names)?;
            ensure!(!line.is_empty(), "the -c line is empty; is a variable unset?");
            Ok(vec!["/bin/sh".into(), "-c".into(), "--".into(), line])
        }
        (None, Some(program)) if program.is_empty() => bail!("the command is empty; is a variable unset?"),
        (None, Some(_)) => Ok(command),
        (None, None) => Err(hints::missing_command(&names)),
    }
}

fn lock(values: Values) -> Result<Lock> {
    let (mut request, fallback) = request(values)?;
    add_names(&mut request, values, "mutex lock NAME")?;
    let ownership = match (values.flag("detach"), values.number("owner", 1..=i32::MAX)?) {
        (true, Some(_)) => bail!("--detach means no owner and --owner names one; give one of them"),
        (true, None) if has_path(&request) => {
            bail!("--detach leaves no process to hold a path's flock; use a plain name")
        }
        (true, None) if request.ttl.is_none() => {
            bail!("--detach needs a --ttl, or a crashed caller would hold the lock for ever")
        }
        (true, None) => Ownership::Detached,
        (false, Some(pid)) => Ownership::Pid(pid),
        (false, None) => Ownership::Caller,
    };
    Ok(Lock { request, fallback, ownership, json: values.flag("json") })
}

fn selection(values: Values) -> Result<Selection> {
    let address = values.address()?;
    let enclosing =
        std::env::var(STORE_VARIABLE).ok().filter(|text| values.text("store").is_none() && text != address.text());
    let fallback = enclosing.and_then(|text| Address::parse(&text).ok());
    Ok(Selection { names: values.names(&address)?, token: values.token()?, address, fallback })
}

fn unlock(values: Values) -> Result<Unlock> {
    let (selection, force) = (selection(values)?, values.flag("force"));
    ensure!(
        !force || selection.token.is_some() || !selection.names.is_empty(),
        "--force needs a name or a --token, to say whose hold to end"
    );
    Ok(Unlock { selection, force })
}

fn renew(values: Values) -> Result<Renew> {
    ensure!(values.text("ttl").is_some(), "--ttl is missing; write mutex renew NAME --ttl DURATION");
    Ok(Renew { ttl: values.ttl()?, selection: selection(values)? })
}

fn status(values: Values) -> Result<Status> {
    let address = values.address()?;
    let forms = [("json", Form::Json), ("check", Form::Check), ("names-only", Form::Names)];
    let mut asked = forms.into_iter().filter(|(flag, _)| values.flag(flag));
    let form = asked.next().map_or(Form::Table, |(_, form)| form);
    ensure!(asked.next().is_none(), "--json, --check and --names-only each print in their own way; give one of them");
    Ok(Status { names: values.names(&address)?, address, form })
}

fn revision(values: Values) -> Result<Revision> {
    let address = values.address()?;
    let Ok([name]) = <[_; 1]>::try_from(values.names(&address)?) else { bail!("give one name: mutex revision NAME") };
    Ok(Revision { address, name })
}
