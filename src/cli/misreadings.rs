//! Names that were probably meant as something else: a command, a descriptor, a file, a token or a unit.
//!
//! Each is refused with the line to use. A name given with `--name` is never doubted. The
//! ordinary line, with one plain name, costs no system call here.

use std::ffi::{OsStr, OsString};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::{env, fs};

use anyhow::{Error, Result, anyhow, bail};
use clap::ArgMatches;

use super::line::{Line, quote};
use super::names::{self, Form, Word};
use super::options::{GRACE, MIN_HOLD, ONCE_PER, SUCCEEDED_WITHIN, TTL, WAIT};
use crate::model::duration;
use crate::model::name::Name;
use crate::model::pattern;
use crate::model::token::Token;
use crate::process::owner::{self, SHELLS};
use crate::sys::path::identity;

/// The options that take a duration.
const DURATION_OPTIONS: &[&str] =
    &[WAIT.name, TTL.name, MIN_HOLD.name, ONCE_PER.name, GRACE.name, SUCCEEDED_WITHIN.name];

/// Wherever one of these stands among the names, the job would run as the wrong user.
const USER_SWITCHERS: [&str; 4] = ["doas", "runuser", "su", "sudo"];

pub struct Check<'a> {
    /// The words after `mutex`.
    pub arguments: &'a [OsString],
    pub words: &'a [Word<'a>],
}

/// What follows the names.
#[derive(Clone, Copy, PartialEq)]
pub enum Job {
    /// The call is a `lock`.
    None,
    Command,
    /// `-c`, with the index of its value.
    ShellLine(usize),
}

impl Check<'_> {
    fn line(&self) -> Line {
        Line::new(self.arguments)
    }

    /// Each with its rank among the bare names.
    fn bare(&self) -> impl Iterator<Item = (usize, &Word<'_>)> {
        self.words.iter().filter_map(|word| match word.form {
            Form::Bare(rank) => Some((rank, word)),
            Form::Explicit => None,
        })
    }

    fn refusal(word: &Word, cause: &str, line: &Line) -> Error {
        let (text, quoted) = (word.text.display(), quote(word.text));
        anyhow!("'{text}' {cause}; for a lock of that name give --name {quoted}, and otherwise write: {line}")
    }

    fn with_name_replaced(&self, rank: usize, words: &[&OsStr]) -> Line {
        let line = self.line();
        line.replace(line.position_of_name(rank), words)
    }

    /// As a `run` whose command begins at that name.
    pub fn with_command_at(&self, rank: usize) -> Line {
        let line = self.line();
        let name = line.position_of_name(rank);
        let line = if line.word(name - 1) == "--" { line } else { line.insert(name, "--") };
        line.as_run()
    }

    /// `mutex run ./f su - app -c job` would lock "su", "-" and "app", and run the job as root.
    pub fn refuse_programs(&self, job: Job) -> Result<()> {
        let [first, .., last] = self.words else { return Ok(()) };
        for (rank, word) in self.bare().filter(|(_, word)| word.index != first.index) {
            // `mutex run db sync -- job` has its command already.
            let may_be_command = job != Job::Command || word.index != last.index;
            let is_shell = matches!(job, Job::ShellLine(_)) && SHELLS.iter().any(|shell| word.text == *shell);
            let what = match word.text {
                text if is_executable(Path::new(text)) => "an executable file",
                text if is_shell || USER_SWITCHERS.iter().any(|it| text == *it) => "a program",
                text if may_be_command && is_on_path(text) => "a program",
                _ => continue,
            };
            let but = if job == Job::None { "mutex lock runs no command" } else { "the command goes after --" };
            return Err(Self::refusal(word, &format!("is {what}, but {but}"), &self.with_command_at(rank)));
        }
        Ok(())
    }

    /// `mutex lock db -- job` would lock two names and run nothing.
    pub fn refuse_command_after_lock(&self) -> Result<()> {
        let after = self.arguments.iter().skip_while(|&argument| argument != "--").skip(1).count();
        if after > 0 && self.words.len() > after {
            bail!("mutex lock runs no command; write: {}", self.line().as_run());
        }
        Ok(())
    }

    /// `mutex run db -c job full` would lock "full" and not pass it to the job.
    pub fn refuse_names_around_shell_line(&self, index: usize) -> Result<()> {
        let after: Vec<_> = self.bare().filter(|(_, word)| word.index > index).collect();
        let Some((_, word)) = after.first().filter(|_| self.words[0].index < index) else { return Ok(()) };
        let mut line = self.line();
        let position = line.position_of_shell_line();
        let mut joined = line.word(position).to_owned();
        after.iter().for_each(|(_, word)| joined.push(format!(" {}", quote(word.text))));
        for &(rank, _) in after.iter().rev() {
            line = line.replace(line.position_of_name(rank), &[]);
        }
        Err(Self::refusal(word, "follows the -c line, which takes no arguments", &line.replace(position, &[&joined])))
    }

    /// `exec 9>f; mutex lock 9` would lock the name "9".
    pub fn refuse_descriptors(&self) -> Result<()> {
        match self.bare().find_map(|(rank, word)| Some((rank, word, file_of_descriptor(word.text)?))) {
            Some((rank, word, file)) => {
                let line = self.with_name_replaced(rank, &[file.as_os_str()]);
                Err(Self::refusal(word, "is an open descriptor, but mutex locks a file by its path", &line))
            }
            None => Ok(()),
        }
    }

    /// `mutex run app.lock -- job` would not exclude `flock app.lock`, nor `mutex lock "$0"` the
    /// same script called by another path.
    pub fn refuse_files_as_plain_names(&self) -> Result<()> {
        for (rank, word) in self.bare().filter(|(_, word)| !names::is_path(word.text)) {
            let (path, bytes) = (Path::new(word.text), word.text.as_encoded_bytes());
            let what = match bytes {
                _ if bytes.ends_with(b".lock") && path.exists() => "a file here",
                _ if bytes.iter().any(|byte| b"/.".contains(byte)) && is_calling_script(path) => "the calling script",
                _ => continue,
            };
            let cause = format!("is {what}, but only a name that starts with /, ./ or ../ locks a file");
            let line = self.with_name_replaced(rank, &[Path::new(".").join(path).as_os_str()]);
            return Err(Self::refusal(word, &cause, &line));
        }
        Ok(())
    }

    /// `mutex run gpu gpu --slots 4` would take one slot. `names` has one name for each word.
    pub fn refuse_repeats(&self, names: &[Name]) -> Result<()> {
        let bare: Vec<_> = names.iter().zip(self.words).filter(|(_, word)| word.form != Form::Explicit).collect();
        match (1..bare.len()).find(|&rank| bare[..rank].iter().any(|(earlier, _)| *earlier == bare[rank].0)) {
            Some(rank) => bail!(
                "{} is given twice, but a call takes a lock, or one of its slots, only once; \
                 give names that may repeat with --name, and otherwise write: {}",
                bare[rank].0,
                self.with_name_replaced(rank, &[])
            ),
            None => Ok(()),
        }
    }

    /// `mutex run db --ttl 2 hours -- job` would lock "hours" too, and stop the job after two seconds.
    pub fn refuse_units(&self, matches: &ArgMatches) -> Result<()> {
        // In `mutex run --wait 5 d -- job`, the letter is the only name there is.
        if matches!(self.words, [only] if only.text.len() == 1) {
            return Ok(());
        }
        for id in matches.ids().map(clap::Id::as_str).filter(|id| DURATION_OPTIONS.contains(id)) {
            let number = matches.get_raw(id).and_then(|mut values| values.next_back()?.to_str());
            let Some((number, index)) = number.zip(matches.index_of(id)) else { continue };
            let is_its_unit = |word: &Word| word.index == index + 1 && is_number_and_unit(number, word.text);
            let Some((rank, word)) = self.bare().find(|(_, word)| is_its_unit(word)) else { continue };
            let line = self.line();
            let position = line.position_of_name(rank);
            let mut joined = line.word(position - 1).to_owned();
            if joined != "--" {
                joined.push(word.text);
                let cause = format!("is a unit of time, but --{id} takes one word and would be {number} seconds");
                return Err(Self::refusal(
                    word,
                    &cause,
                    &line.replace(position, &[]).replace(position - 1, &[&joined]),
                ));
            }
        }
        Ok(())
    }

    /// `mutex pause 'deploy/*'` would pause a lock that nobody takes.
    pub fn refuse_patterns(&self) -> Result<()> {
        match self.bare().find(|(_, word)| pattern::has_wildcard(&Name::unchecked(word.text.display().to_string()))) {
            Some((_, word)) => bail!(
                "'{}' is a pattern, but only status and history match patterns; \
                 for a lock of that name give --name {}, and otherwise name each lock",
                word.text.display(),
                quote(word.text)
            ),
            None => Ok(()),
        }
    }

    /// `mutex unlock "$token"` would look for a lock of that name.
    pub fn refuse_tokens(&self) -> Result<()> {
        match self.bare().find(|(_, word)| word.text.to_string_lossy().trim().parse::<Token>().is_ok()) {
            Some((rank, word)) => {
                let line = self.with_name_replaced(rank, &["--token".as_ref(), word.text]);
                Err(Self::refusal(word, "looks like a token", &line))
            }
            None => Ok(()),
        }
    }
}

fn is_number_and_unit(number: &str, unit: &OsStr) -> bool {
    let unit = unit.to_string_lossy().to_lowercase();
    number.chars().all(|c| c.is_ascii_digit() || c == '.')
        && unit.chars().all(char::is_alphabetic)
        && duration::parse(&format!("1{unit}")).is_ok()
}

pub fn is_program(word: &OsStr) -> bool {
    is_executable(Path::new(word)) || is_on_path(word)
}

fn is_executable(path: &Path) -> bool {
    path.metadata().is_ok_and(|file| file.is_file() && file.mode() & 0o111 != 0)
}

fn is_on_path(program: &OsStr) -> bool {
    let directories = env::var_os("PATH").unwrap_or_else(|| "/bin:/usr/bin".into());
    !program.as_encoded_bytes().contains(&b'/')
        && env::split_paths(&directories).any(|directory| is_executable(&directory.join(program)))
}

/// The file or directory that the caller has open under this number, from 3 up.
pub fn file_of_descriptor(word: &OsStr) -> Option<PathBuf> {
    let number = word.to_str()?.parse::<u32>().ok().filter(|&number| number >= 3)?;
    let link = PathBuf::from(format!("/proc/self/fd/{number}"));
    link.metadata().ok().filter(|file| file.is_file() || file.is_dir())?;
    fs::read_link(link).ok()
}

fn is_calling_script(name: &Path) -> bool {
    // Finding the script costs far more than this one look at the name.
    if !name.is_file() && name.extension().is_none_or(|extension| extension != "sh") {
        return false;
    }
    let Some(script) = owner::calling_script() else { return false };
    // After a `cd`, neither leads to a file, but both are still the same path from the same directory.
    let start = script.ancestors().nth(name.components().count()).filter(|_| script.ends_with(name));
    is_same_file(&script, name) || start.is_some_and(|start| is_same_file(start, Path::new(".")))
}

fn is_same_file(one: &Path, other: &Path) -> bool {
    matches!((one.metadata(), other.metadata()), (Ok(one), Ok(other)) if identity(&one) == identity(&other))
}
