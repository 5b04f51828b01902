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

pub fn parse(arguments: &[OsString]) -> Result<Action> {
    if let [_, first, handover, parent] = arguments
        && first == guard::ARGUMENT
    {
        return Ok(Action::Guard {
            handover: handover.to_string_lossy().parse()?,
            parent: parent.to_string_lossy().parse()?,
        });
    }
    let mut command = definition::command(arguments.get(1).map(OsString::as_os_str));
    let matches = command.try_get_matches_from_mut(arguments);
    // Freeing the definition would take longer than keeping it.
    std::mem::forget(command);
    let action = match matches {
        Err(help) if !help.use_stderr() => return Ok(Action::Print(help.to_string())),
        Err(error) => Err(hints::explain(&error, arguments)),
        Ok(matches) => match matches.subcommand() {
            Some((name, matches)) => {
                report::set_volume(Volume { quiet: matches.get_flag("quiet"), verbose: matches.get_flag("verbose") });
                hints::refuse_command_after_lock(name, matches, arguments)
                    .and_then(|()| settings::action(name, matches))
            }
            None => Err(anyhow::anyhow!("a command is missing; try mutex run NAME -- COMMAND, or see mutex --help")),
        },
    };
    action.map_err(|error| Exit::of(&error).unwrap_or(Exit::USAGE).because(format!("{error:#}")))
}
