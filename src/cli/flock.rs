//! Arguments in the form that flock(1) takes, and the `mutex` line that does the same.

use std::ffi::{OsStr, OsString};
use std::path::Path;

use clap::Parser;

use super::definition::Subcommand;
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
    #[arg(short, long)]
    wait: Option<OsString>,
    #[arg(long)]
    timeout: Option<OsString>,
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

impl Flock {
    fn has_option_of_its_own(&self) -> bool {
        let flags = [self.exclusive, self.unlock, self.nonblock, self.close, self.no_fork];
        flags.contains(&true) || self.timeout.is_some() || self.conflict_exit_code.is_some()
    }
}

/// `arguments` are the words after `mutex`, perhaps with `run` or `lock` in front. `None` if they
/// were not written for flock.
pub fn translate(arguments: &[OsString]) -> Option<Line> {
    let has_subcommand = arguments.first().is_some_and(|first| first == "run" || first == "lock");
    let flock = Flock::try_parse_from(&arguments[usize::from(has_subcommand)..]).ok()?;
    let (target, command) = flock.operands.split_first()?;
    // To flock every name is a file, but whoever writes a subcommand knows of plain names.
    let is_plain_name = has_subcommand && !looks_like_file(target);
    let is_subcommand = !has_subcommand && Subcommand::named(target).is_some();
    if is_subcommand || (is_plain_name && !flock.has_option_of_its_own()) {
        return None;
    }
    let name = if is_plain_name || names::is_path(target) { target.into() } else { Path::new(".").join(target) };
    let (subcommand, file, job) = match command {
        [] => {
            target.to_str()?.parse::<u32>().ok()?;
            let file = misreadings::file_of_descriptor(target).unwrap_or_else(|| "./FILE".into());
            (if flock.unlock { "unlock" } else { "lock" }, file, Vec::new())
        }
        _ if flock.unlock => return None,
        [option, line] if option == "-c" || option == "--command" => ("run", name, vec!["-c".into(), line.clone()]),
        [program, ..] if program.as_encoded_bytes().starts_with(b"-") => return None,
        _ => ("run", name, [&["--".into()], command].concat()),
    };
    let mut words: Vec<OsString> = vec![subcommand.into(), file.into()];
    let mut add =
        |option: &str, value: Option<OsString>| words.extend(value.into_iter().flat_map(|it| [option.into(), it]));
    add("--store", flock.store);
    if !flock.unlock {
        add("--wait", (!flock.nonblock).then(|| flock.wait.or(flock.timeout).unwrap_or_else(|| "forever".into())));
        add("--on-locked", flock.conflict_exit_code);
        words.extend(flock.shared.then(|| "--shared".into()));
    }
    words.extend(flock.verbose.then(|| "--verbose".into()));
    Some(Line::new(words.into_iter().chain(job)))
}

pub fn looks_like_file(word: &OsStr) -> bool {
    word.as_encoded_bytes().contains(&b'/') || word.as_encoded_bytes().ends_with(b".lock") || Path::new(word).is_file()
}
