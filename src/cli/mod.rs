//! From the command line to checked settings.
//!
//! [`definition`] declares the subcommands, and [`options`] their options. clap first reads a line with
//! only the options that it has, and with the whole definition if that fails. [`request`] and
//! [`settings`] turn the options into an [`action::Action`], and refuse what makes no sense.
//! [`misreadings`], [`hints`] and [`flock`] work out what a mistaken line was meant to say.

pub mod action;
mod call;
mod completions;
mod config;
mod definition;
mod flock;
mod hints;
mod lazy_arg;
mod line;
mod manual;
mod misreadings;
mod names;
mod options;
mod request;
mod settings;
mod store;
mod values;

use std::ffi::OsString;

use anyhow::{Context, Result};
use clap::ArgMatches;

use crate::exit::Exit;
use crate::report::{self, Volume};
use action::Action;
use call::Call;
use definition::{Subcommand, Verb};
use lazy_arg::Opt;
use options::{QUIET, SHELL, STORE, VERBOSE};

/// `arguments` begin with the program's name.
pub fn parse(arguments: &[OsString]) -> Result<Action> {
    action(arguments).map_err(|error| Exit::of(&error).unwrap_or(Exit::USAGE).because(format!("{error:#}")))
}

fn action(arguments: &[OsString]) -> Result<Action> {
    let words = arguments.get(1..).unwrap_or_default();
    let Parsed { verb, before, after } = match parse_quickly(words).map_or_else(|| parse_whole(arguments), Ok) {
        Ok(parsed) => parsed,
        Err(help) if !help.use_stderr() => return Ok(Action::Print(help.to_string())),
        Err(error) => return Err(hints::explain(&error, words)),
    };
    let is_set = |flag: &Opt<bool>| flag.is_set(&before) || flag.is_set(&after);
    report::set_volume(Volume { quiet: is_set(&QUIET), verbose: is_set(&VERBOSE) });
    let store = STORE.value(&after).or_else(|| STORE.value(&before));
    let call = &Call::new(words, &after, store.as_deref());
    Ok(match verb.context("a command is missing; try mutex run NAME -- COMMAND, or see mutex --help")? {
        Verb::Run => Action::Run(request::run(call)?),
        Verb::Lock => Action::Lock(request::lock(call)?),
        Verb::Unlock => Action::Unlock(settings::unlock(call)?),
        Verb::Renew => Action::Renew(settings::renew(call)?),
        Verb::Cancel => Action::Cancel(settings::cancel(call)?),
        Verb::Pause => Action::Pause(settings::pause(call)?),
        Verb::Resume => Action::Resume(settings::resume(call)?),
        Verb::Status => Action::Status(settings::status(call)?),
        Verb::History => Action::History(settings::history(call)?),
        Verb::Revision => Action::Revision(settings::revision(call)?),
        Verb::Completions => Action::Print(completions::script(call.value(&SHELL).context("the shell is missing")?)?),
        Verb::Manual => Action::Print(manual::page()?),
    })
}

/// A subcommand, with the options on each side of it.
struct Parsed {
    verb: Option<Verb>,
    before: ArgMatches,
    after: ArgMatches,
}

/// `None` if the line does not begin with a subcommand, asks for help, or has a mistake.
fn parse_quickly(words: &[OsString]) -> Option<Parsed> {
    let subcommand = Subcommand::named(words.first()?)?;
    let after = subcommand.with_options_in(words).try_get_matches_from(words).ok()?;
    Some(Parsed { verb: Some(subcommand.verb), before: ArgMatches::default(), after })
}

fn parse_whole(arguments: &[OsString]) -> Result<Parsed, clap::Error> {
    let mut before = definition::whole().try_get_matches_from(arguments)?;
    let (name, after) = before.remove_subcommand().unwrap_or_default();
    Ok(Parsed { verb: Subcommand::named(name).map(|subcommand| subcommand.verb), before, after })
}
