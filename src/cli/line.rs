//! A command line that is edited and shown, as the line to use in place of a mistaken one.

use std::ffi::{OsStr, OsString};
use std::fmt;

use clap::ArgMatches;
use clap::error::ErrorKind;

use super::definition;
use super::options::{LINE, NAMES};

/// The words after `mutex`.
#[derive(Clone)]
pub struct Line(Vec<OsString>);

impl Line {
    pub fn new(words: impl IntoIterator<Item = impl Into<OsString>>) -> Self {
        Self(words.into_iter().map(Into::into).collect())
    }

    /// The place of the word with which the subcommand's matches first satisfy `test`.
    /// clap numbers values and not words, so this reads ever longer beginnings of the line.
    fn position(&self, test: impl Fn(&ArgMatches) -> bool) -> usize {
        let satisfies = |&last: &usize| {
            let matches = parse(&self.0[..=last]);
            matches.is_ok_and(|matches| matches.subcommand().is_some_and(|(_, matches)| test(matches)))
        };
        (0..self.0.len()).find(satisfies).unwrap_or(self.0.len() - 1)
    }

    pub fn position_of_subcommand(&self) -> usize {
        self.position(|_| true)
    }

    /// Of the bare name that has `rank` others before it.
    pub fn position_of_name(&self, rank: usize) -> usize {
        self.position(|matches| NAMES.values(matches).nth(rank).is_some())
    }

    pub fn position_of_shell_line(&self) -> usize {
        self.position(|matches| LINE.value(matches).is_some())
    }

    pub fn word(&self, position: usize) -> &OsStr {
        &self.0[position]
    }

    /// With these words in place of the one at `position`.
    #[must_use]
    pub fn replace(&self, position: usize, words: &[&OsStr]) -> Self {
        let mut line = self.clone();
        line.0.splice(position..=position, words.iter().map(OsString::from));
        line
    }

    /// With `run` as its subcommand. If `run` lacks one of the options, this gives `run NAME -- COMMAND` instead.
    #[must_use]
    pub fn as_run(&self) -> Self {
        let line = self.replace(self.position_of_subcommand(), &["run".as_ref()]);
        let lacks_option = parse(&line.0).is_err_and(|error| error.kind() == ErrorKind::UnknownArgument);
        if lacks_option { Self::new(["run", "NAME", "--", "COMMAND"]) } else { line }
    }

    #[must_use]
    pub fn insert(&self, position: usize, word: &str) -> Self {
        self.replace(position, &[word.as_ref(), self.word(position)])
    }
}

fn parse(words: &[OsString]) -> Result<ArgMatches, clap::Error> {
    definition::whole().no_binary_name(true).try_get_matches_from(words)
}

impl fmt::Display for Line {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("mutex")?;
        let mut follows_store = false;
        for word in &self.0 {
            let text = word.to_string_lossy().to_lowercase();
            let may_have_password = ["@", "password", "pwd"].iter().any(|sign| text.contains(sign));
            match may_have_password {
                true if follows_store => f.write_str(" URL")?,
                true if text.starts_with("--store=") => f.write_str(" --store=URL")?,
                _ => write!(f, " {}", quote(word))?,
            }
            follows_store = word == "--store";
        }
        Ok(())
    }
}

/// As a shell would need it. A URL that may hold a password is left out.
pub fn quote(word: &OsStr) -> String {
    let text = word.to_string_lossy();
    if text.contains("://") && (text.contains('@') || text.contains("password=")) {
        return "URL".into();
    }
    shlex::try_quote(&text).unwrap_or_default().into_owned()
}
