//! The values of options, as types.

use std::fmt::Display;
use std::ops::RangeInclusive;
use std::str::FromStr;
use std::time::Duration;

use anyhow::{Context, Result, ensure};

use crate::exit::Exit;
use crate::hold::request::Wait;
use crate::model::duration;
use crate::model::period::Interval;
use crate::model::token::TokenPrefix;

const MAX_NOTE_BYTES: usize = 1024;

/// `None` is forever.
#[derive(Clone, Copy)]
pub struct Ttl(pub Option<Duration>);

fn trimmed(text: &str) -> Result<&str> {
    ensure!(!text.trim().is_empty(), "the value is empty; is a variable unset?");
    Ok(text.trim())
}

pub fn wait(text: &str) -> Result<Wait> {
    Ok(match duration::parse(text)? {
        None => Wait::Forever,
        Some(Duration::ZERO) => Wait::No,
        Some(limit) => Wait::For(limit),
    })
}

pub fn finite(text: &str) -> Result<Duration> {
    duration::parse(text)?.context("it cannot be forever; give a duration such as 5m")
}

pub fn ttl(text: &str) -> Result<Ttl> {
    let ttl = duration::parse(text)?;
    ensure!(ttl.is_none_or(|ttl| ttl.as_millis() > 0), "0 would end the hold at once; for no limit, write forever");
    Ok(Ttl(ttl))
}

pub fn interval(text: &str) -> Result<Interval> {
    Interval::new(finite(text)?)
}

pub fn number<T>(range: RangeInclusive<T>) -> impl Fn(&str) -> Result<T> + Clone
where
    T: FromStr + PartialOrd + Display + Clone,
{
    move |text| {
        let number = trimmed(text)?.parse().ok().filter(|number| range.contains(number));
        number.with_context(|| format!("'{text}' is not a whole number from {} to {}", range.start(), range.end()))
    }
}

pub fn on_locked(text: &str) -> Result<Exit> {
    match trimmed(text)? {
        "fail" => Ok(Exit::LOCKED_OUT),
        "succeed" => Ok(Exit::SUCCESS),
        code => {
            let exit = code.parse().ok().map(Exit::Code);
            exit.with_context(|| format!("'{code}' is not fail, succeed or a status from 0 to 255"))
        }
    }
}

pub fn token(text: &str) -> Result<TokenPrefix> {
    TokenPrefix::parse(trimmed(text)?)
}

pub fn note(text: &str) -> Result<String> {
    ensure!(text.len() <= MAX_NOTE_BYTES, "a note may be {MAX_NOTE_BYTES} bytes long; shorten it");
    Ok(text.to_owned())
}
