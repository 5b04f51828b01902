//! What every subcommand reads from its line: the names and the store.

use std::ffi::OsString;

use anyhow::{Result, ensure};
use clap::ArgMatches;

use super::lazy_arg::Opt;
use super::line::quote;
use super::misreadings::Check;
use super::names::{self, Word};
use super::store;
use crate::model::name::Name;
use crate::report;
use crate::report::status::Source;
use crate::store::address::Address;

pub struct Call<'a> {
    /// The words after `mutex`.
    arguments: &'a [OsString],
    /// Of the subcommand.
    pub matches: &'a ArgMatches,
    words: Vec<Word<'a>>,
    store: Option<&'a str>,
}

/// The locks that a call is about.
pub struct Target {
    pub address: Address,
    pub source: Source,
    pub names: Vec<Name>,
}

impl<'a> Call<'a> {
    pub fn new(arguments: &'a [OsString], matches: &'a ArgMatches, store: Option<&'a str>) -> Self {
        Self { arguments, matches, words: names::given(matches), store }
    }

    pub fn value<T: Clone + Send + Sync + 'static>(&self, option: &Opt<T>) -> Option<T> {
        option.value(self.matches)
    }

    pub fn has(&self, flag: &Opt<bool>) -> bool {
        flag.is_set(self.matches)
    }

    pub fn check(&self) -> Check<'_> {
        Check { arguments: self.arguments, words: &self.words }
    }

    pub fn require_name(&self, usage: &str) -> Result<()> {
        ensure!(!self.words.is_empty(), "the lock's name is missing; is a variable unset? Write {usage}");
        Ok(())
    }

    pub fn target(&self) -> Result<Target> {
        self.locate(names::parse(&self.words)?)
    }

    /// For a call that takes its locks, where a wrong name would exclude nobody.
    pub fn target_to_take(&self) -> Result<Target> {
        let names = names::parse(&self.words)?;
        self.check().refuse_files_as_plain_names()?;
        self.check().refuse_repeats(&names)?;
        self.locate(names)
    }

    fn locate(&self, names: Vec<Name>) -> Result<Target> {
        self.check().refuse_units(self.matches)?;
        let names = names::distinct(names)?;
        let (address, source) = store::choose(self.store, &names)?;
        if source == Source::Flag {
            report::set_store_option(&quote(address.text().as_ref()));
        }
        Ok(Target { address, source, names })
    }
}
