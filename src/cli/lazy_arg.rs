//! An option that is defined for clap only when it is needed.
//!
//! Defining all those of `run` would add a seventh to a free lock, and a line has only a few.

use std::ffi::OsString;
use std::marker::PhantomData;

use clap::{Arg, ArgMatches};

/// An option or a positional argument, with values of the type `T`.
pub struct Opt<T> {
    /// Also its id in clap's matches.
    pub name: &'static str,
    spelling: Spelling,
    /// Adds its value and its help.
    define: fn(Arg) -> Arg,
    value: PhantomData<T>,
}

#[derive(Clone, Copy)]
pub enum Spelling {
    /// `--name`.
    Long,
    LongOrShort(char),
    Short(char),
    Positional,
}

/// An [`Opt`] of any type.
pub trait AnyOpt {
    fn to_arg(&self) -> Arg;

    /// Whether one of these words may be this option. A value that only looks like it counts too.
    fn may_be_among(&self, words: &[OsString]) -> bool;
}

impl<T: Clone + Send + Sync + 'static> Opt<T> {
    pub const fn new(name: &'static str, spelling: Spelling, define: fn(Arg) -> Arg) -> Self {
        Self { name, spelling, define, value: PhantomData }
    }

    /// Each value, with the index that orders it among the other values of the line.
    pub fn values<'a>(&self, matches: &'a ArgMatches) -> impl Iterator<Item = (&'a T, usize)> + use<'a, T> {
        // clap panics if it is asked for an option that was not defined.
        let name = Some(self.name).filter(|&name| matches.ids().any(|id| id == name));
        name.and_then(|name| Some(matches.get_many(name)?.zip(matches.indices_of(name)?))).into_iter().flatten()
    }

    pub fn value(&self, matches: &ArgMatches) -> Option<T> {
        self.values(matches).next().map(|(value, _)| value.clone())
    }
}

impl Opt<bool> {
    pub fn is_set(&self, matches: &ArgMatches) -> bool {
        self.value(matches) == Some(true)
    }
}

impl<T> AnyOpt for Opt<T> {
    fn to_arg(&self) -> Arg {
        (self.define)(self.spelling.to_arg(self.name))
    }

    fn may_be_among(&self, words: &[OsString]) -> bool {
        self.spelling.may_be_among(self.name, words)
    }
}

impl Spelling {
    fn to_arg(self, name: &'static str) -> Arg {
        let arg = Arg::new(name);
        match self {
            Self::Long => arg.long(name),
            Self::LongOrShort(letter) => arg.long(name).short(letter),
            Self::Short(letter) => arg.short(letter),
            Self::Positional => arg,
        }
    }

    fn may_be_among(self, name: &str, words: &[OsString]) -> bool {
        let is_it = |word: &OsString| match (word.as_encoded_bytes(), self) {
            ([b'-', b'-', long @ ..], _) => long.starts_with(name.as_bytes()),
            ([b'-', letters @ ..], Self::LongOrShort(letter) | Self::Short(letter)) => {
                letters.contains(&(letter as u8))
            }
            _ => false,
        };
        matches!(self, Self::Positional) || words.iter().any(is_it)
    }
}
