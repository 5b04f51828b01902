//! From the command line to checked settings.
//!
//! [`definition`] declares the options. [`request`] and [`settings`] turn them into an
//! [`action::Action`], and refuse what makes no sense. [`misreadings`], [`hints`] and [`flock`]
//! work out what a mistaken line was meant to say.

pub mod action;
mod call;
mod completions;
mod config;
mod definition;
mod flock;
mod hints;
mod line;
mod manual;
mod misreadings;
mod names;
mod request;
mod settings;
mod store;
mod values;

use std::ffi::OsString;
use std::mem::ManuallyDrop;

use anyhow::{Result, bail};
use clap::{CommandFactory, FromArgMatches};

use crate::exit::Exit;
use crate::report::{self, Volume};
use action::Action;
use call::Call;
use definition::{Cli, Command, Common};

/// `arguments` begin with the program's name.
pub fn parse(arguments: &[OsString]) -> Result<Action> {
    action(arguments).map_err(|error| Exit::of(&error).unwrap_or(Exit::USAGE).because(format!("{error:#}")))
}

fn action(arguments: &[OsString]) -> Result<Action> {
    let words = arguments.get(1..).unwrap_or_default();
    // Freeing it would only take time.
    let mut definition = ManuallyDrop::new(Cli::command());
    let matches = match definition.try_get_matches_from_mut(arguments) {
        Ok(matches) => matches,
        Err(help) if !help.use_stderr() => return Ok(Action::Print(help.to_string())),
        Err(error) => return Err(hints::explain(&error, words)),
    };
    let Cli { command, common: before } = Cli::from_arg_matches(&matches)?;
    let (Some(command), Some((_, matches))) = (command, matches.subcommand()) else {
        bail!("a command is missing; try mutex run NAME -- COMMAND, or see mutex --help");
    };
    let after = Common::from_arg_matches(matches)?;
    report::set_volume(Volume { quiet: before.quiet || after.quiet, verbose: before.verbose || after.verbose });
    let store = after.store.or(before.store);
    let call = || Call::new(words, matches, store.as_deref());
    Ok(match command {
        Command::Run(options) => Action::Run(request::run(options, &call())?),
        Command::Lock(options) => Action::Lock(request::lock(options, &call())?),
        Command::Unlock(options) => Action::Unlock(settings::unlock(options, &call())?),
        Command::Renew(options) => Action::Renew(settings::renew(options, &call())?),
        Command::Cancel(options) => Action::Cancel(settings::cancel(options, &call())?),
        Command::Pause(options) => Action::Pause(settings::pause(options, &call())?),
        Command::Resume(_) => Action::Resume(settings::resume(&call())?),
        Command::Status(options) => Action::Status(settings::status(&options, &call())?),
        Command::History(options) => Action::History(settings::history(&options, &call())?),
        Command::Revision(_) => Action::Revision(settings::revision(&call())?),
        Command::Completions { shell, .. } => Action::Print(completions::script(shell)?),
        Command::Manual(_) => Action::Print(manual::page()?),
    })
}
