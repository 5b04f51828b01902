//! Single values of the command line, as types.

use std::ffi::OsString;
use std::fmt::Display;
use std::ops::RangeInclusive;
use std::str::FromStr;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use clap::ArgMatches;

use crate::duration;
use crate::name::{MAX_NAMES, Name};
use crate::store::address::Address;
use crate::store::entry::Token;

/// An option that the line does not name may be missing from the definition that read it.
#[derive(Clone, Copy)]
pub struct Values<'a>(pub &'a ArgMatches);

impl<'a> Values<'a> {
    pub fn flag(self, name: &str) -> bool {
        self.0.try_get_one(name).ok().flatten() == Some(&true)
    }

    pub fn text(self, name: &str) -> Option<&'a str> {
        self.0.try_get_one::<String>(name).ok().flatten().map(String::as_str)
    }

    pub fn words(self, name: &str) -> Vec<OsString> {
        self.0.try_get_many(name).ok().flatten().into_iter().flatten().cloned().collect()
    }

    /// The option's value through `parse`, with errors that name the option.
    pub fn read<T>(self, option: &str, parse: impl FnOnce(&str) -> Result<T>) -> Result<Option<T>> {
        let Some(text) = self.text(option).map(str::trim) else { return Ok(None) };
        ensure!(!text.is_empty(), "--{option} is empty; is a variable unset?");
        parse(text).map(Some).map_err(|error| match self.0.contains_id("names") || option == "token" {
            true => anyhow!("--{option}: {error:#}"),
            false => anyhow!("--{option} needs a value, and may have taken the lock's name for it: {error:#}"),
        })
    }

    /// The inner `None` is forever.
    pub fn duration(self, option: &str) -> Result<Option<Option<Duration>>> {
        self.read(option, duration::parse)
    }

    pub fn finite(self, option: &str) -> Result<Option<Duration>> {
        self.read(option, |text| duration::parse(text)?.context("it cannot be forever; give a duration such as 5m"))
    }

    pub fn ttl(self) -> Result<Option<Duration>> {
        let ttl = self.duration("ttl")?.flatten();
        ensure!(
            ttl.is_none_or(|ttl| ttl.as_millis() > 0),
            "--ttl 0 would end the hold at once; for no limit, write forever"
        );
        Ok(ttl)
    }

    pub fn number<T: FromStr + PartialOrd + Display>(
        self,
        option: &str,
        range: RangeInclusive<T>,
    ) -> Result<Option<T>> {
        self.read(option, |text| {
            let number = text.parse().ok().filter(|number| range.contains(number));
            number.with_context(|| format!("'{text}' is not a whole number from {} to {}", range.start(), range.end()))
        })
    }

    pub fn token(self) -> Result<Option<Token>> {
        self.read("token", |text| {
            text.parse().ok().with_context(|| format!("'{text}' is not a token, the UUID that mutex lock prints"))
        })
    }

    /// In the order given, each once.
    pub fn names(self, address: &Address) -> Result<Vec<Name>> {
        let mut names = Vec::new();
        for word in self.words("names") {
            let text = word.to_str().with_context(|| format!("the name {word:?} is not UTF-8"))?;
            let name = Name::parse(text)?;
            ensure!(
                name.as_path().is_none() || !address.is_remote(),
                "'{text}' is a path, which means nothing on another host; with a URL store, use a plain name"
            );
            if !names.contains(&name) {
                names.push(name);
            }
            ensure!(names.len() <= MAX_NAMES, "one call takes at most {MAX_NAMES} names");
        }
        Ok(names)
    }

    pub fn address(self) -> Result<Address> {
        let address = match (self.text("store"), std::env::var_os("MUTEX_STORE")) {
            (Some(text), _) => Address::parse(text).context("--store")?,
            (None, Some(text)) => {
                text.to_str().context("it is not UTF-8").and_then(Address::parse).context("MUTEX_STORE")?
            }
            (None, None) => Address::host_default(),
        };
        address.with_secrets()
    }
}
