//! From the command line to checked settings.

mod completions;
mod definition;
mod hints;
mod manual;
mod settings;
mod values;

use std::ffi::OsString;

use anyhow::Result;

use crate::commands::Action;
use crate::exit::Exit;
use crate::hold::guard;
use crate::report::{self, Volume};
use values::Values;

pub fn parse(arguments: &[OsString]) -> Result<Action> {
    if let [_, first, parent] = arguments
        && first == guard::ARGUMENT
    {
        return Ok(Action::Guard(parent.to_string_lossy().parse()?));
    }
    // Freeing it would only take time.
    let mut part = std::mem::ManuallyDrop::new(definition::part_for(arguments));
    let matches =
        part.try_get_matches_from_mut(arguments).or_else(|_| definition::whole().try_get_matches_from(arguments));
    let action = match matches {
        Err(help) if !help.use_stderr() => return Ok(Action::Print(help.to_string())),
        Err(error) => Err(hints::explain(&error, arguments)),
        Ok(matches) => match matches.subcommand() {
            Some((name, matches)) => {
                report::set_volume(Volume {
                    quiet: Values(matches).flag("quiet"),
                    verbose: Values(matches).flag("verbose"),
                });
                hints::refuse_command_after_lock(name, matches, arguments)
                    .and_then(|()| settings::action(name, matches))
            }
            None => Err(anyhow::anyhow!("a command is missing; try mutex run NAME -- COMMAND, or see mutex --help")),
        },
    };
    action.map_err(|error| Exit::of(&error).unwrap_or(Exit::USAGE).because(format!("{error:#}")))
}
