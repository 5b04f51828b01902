//! Arguments in the form that flock(1) takes, and the `mutex` line that does the same.

use std::ffi::OsString;
use std::path::Path;

use clap::Parser;

use super::line::Line;
use super::{misreadings, names};

#[derive(Parser)]
#[command(no_binary_name = true, args_override_self = true, disable_help_flag = true)]
struct Flock {
    #[arg(short, long, overrides_with = "exclusive")]
    shared: bool,
    #[arg(short = 'x', short_alias = 'e', long)]
    exclusive: bool,
    #[arg(short, long)]
    unlock: bool,
    #[arg(short, long, aliases = ["nb", "nonblocking"])]
    nonblock: bool,
    #[arg(short, long, alias = "timeout")]
    wait: Option<OsString>,
    #[arg(short = 'E', long)]
    conflict_exit_code: Option<OsString>,
    #[arg(short = 'o', long)]
    close: bool,
    #[arg(short = 'F', long)]
    no_fork: bool,
    #[arg(long)]
    verbose: bool,
    // Not flock's, but the line to use must keep it.
    #[arg(long)]
    store: Option<OsString>,
    // The file and its command, or a descriptor.
    #[arg(trailing_var_arg = true)]
    operands: Vec<OsString>,
}

/// `None` if flock would not take these arguments.
pub fn translate(arguments: &[OsString]) -> Option<Line> {
    let flock = Flock::try_parse_from(arguments).ok()?;
    let (target, command) = flock.operands.split_first()?;
    let (subcommand, file, job) = match command {
        [] => {
            target.to_str()?.parse::<u32>().ok()?;
            let file = misreadings::file_of_descriptor(target).unwrap_or_else(|| "./FILE".into());
            (if flock.unlock { "unlock" } else { "lock" }, file, Vec::new())
        }
        _ if flock.unlock => return None,
        [option, line] if option == "-c" || option == "--command" => {
            ("run", path(target), vec!["-c".into(), line.clone()])
        }
        [program, ..] if program.as_encoded_bytes().starts_with(b"-") => return None,
        _ => ("run", path(target), [&["--".into()], command].concat()),
    };
    let mut words: Vec<OsString> = vec![subcommand.into(), file.into()];
    let mut add =
        |option: &str, value: Option<OsString>| words.extend(value.into_iter().flat_map(|it| [option.into(), it]));
    add("--store", flock.store);
    if !flock.unlock {
        add("--wait", (!flock.nonblock).then(|| flock.wait.unwrap_or_else(|| "forever".into())));
        add("--on-locked", flock.conflict_exit_code);
        words.extend(flock.shared.then(|| "--shared".into()));
    }
    words.extend(flock.verbose.then(|| "--verbose".into()));
    Some(Line::new(words.into_iter().chain(job)))
}

/// To flock, every name is a file.
fn path(file: &OsString) -> std::path::PathBuf {
    if names::is_path(file) { file.into() } else { Path::new(".").join(file) }
}
