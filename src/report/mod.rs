//! All that `mutex` prints: data on stdout, and messages on stderr.

pub mod denial;
pub mod events;
pub mod history;
pub mod holder;
pub mod prometheus;
pub mod refusal;
pub mod status;
mod table;
#[cfg(test)]
mod tests;
mod time;
pub mod waiting;

use std::fmt::Display;
use std::fs::File;
use std::io::{self, Write};
use std::os::fd::AsFd;
use std::sync::OnceLock;
use std::time::SystemTime;

use anyhow::{Context, Result};
use nix::errno::Errno;

use crate::model::name::Name;
use crate::model::pattern;
use crate::sys::{BLOCKED, TOO_MANY_FILES};

#[derive(Clone, Copy, Default)]
pub struct Volume {
    pub quiet: bool,
    pub verbose: bool,
}

static VOLUME: OnceLock<Volume> = OnceLock::new();

pub fn set_volume(volume: Volume) {
    let _ = VOLUME.set(volume);
}

static STORE_OPTION: OnceLock<String> = OnceLock::new();

/// `word` is the value of the call's `--store`, as a shell needs it and without a password.
pub fn set_store_option(word: &str) {
    let _ = STORE_OPTION.set(format!(" --store {word}"));
}

/// A command to paste. Without the call's `--store` it would act on the same name in another store.
pub fn command(words: impl Display) -> String {
    format!("mutex {words}{}", STORE_OPTION.get().map_or("", String::as_str))
}

fn volume() -> Volume {
    VOLUME.get().copied().unwrap_or_default()
}

/// Characters that would drive a terminal, or reorder the text around them.
fn is_unsafe(c: char) -> bool {
    c.is_control() || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

fn escape(text: impl Display, as_text: impl Fn(char) -> String) -> String {
    let mut safe = String::new();
    for c in text.to_string().chars() {
        if is_unsafe(c) { safe += &as_text(c) } else { safe.push(c) }
    }
    safe
}

/// Text from users and stores, made safe to show on one line.
pub fn printable(text: impl Display) -> String {
    escape(text, |c| c.escape_default().to_string())
}

/// The name as one word of a `mutex` line.
pub fn as_word(name: &Name) -> String {
    let could_be_misread = pattern::has_wildcard(name) || name.as_str().starts_with('-');
    let quoted = shlex::try_quote(name.as_str()).map_or_else(|_| name.to_string(), Into::into);
    if could_be_misread { format!("--name={quoted}") } else { quoted }
}

/// One write, so that the lines of several callers do not mix. There is nowhere to report a failure.
fn to_stderr(text: &str) {
    let _ = io::stderr().write_all(text.as_bytes());
}

/// A message as it stands on stderr.
pub fn line(message: impl Display) -> String {
    format!("mutex: {}\n", printable(message))
}

/// Always shown.
pub fn say(message: impl Display) {
    to_stderr(&line(message));
}

/// A word of waiting or of being locked out, which `-q` hides.
pub fn note(message: impl Display) {
    if !volume().quiet {
        say(message);
    }
}

/// Shown with `-v`.
pub fn step(message: impl Display) {
    if volume().verbose {
        say(format_args!("{} {message}", humantime::format_rfc3339_micros(SystemTime::now())));
    }
}

pub fn error(error: &anyhow::Error) {
    let from_std = || error.downcast_ref().and_then(io::Error::raw_os_error).map(Errno::from_raw);
    match error.downcast_ref().copied() {
        Some(Errno::EPERM | Errno::ENOSYS) => say(format_args!("{error:#}; {BLOCKED}")),
        errno if errno.or_else(from_std) == Some(Errno::EMFILE) => say(format_args!("{error:#}; {TOO_MANY_FILES}")),
        _ => say(format_args!("{error:#}")),
    }
}

/// Unlike std's stdout, this reports a closed descriptor.
pub fn print(text: &str) -> Result<()> {
    let written = io::stdout().as_fd().try_clone_to_owned().and_then(|out| File::from(out).write_all(text.as_bytes()));
    written.context("cannot write to stdout")
}

/// For output that a reader such as `head` is free to stop reading.
pub fn page(text: &str) -> Result<()> {
    let is_unread = |error: &anyhow::Error| {
        error.downcast_ref().is_some_and(|it: &io::Error| it.kind() == io::ErrorKind::BrokenPipe)
    };
    print(text).or_else(|error| if is_unread(&error) { Ok(()) } else { Err(error) })
}

/// One line. serde_json escapes only the control characters that JSON demands.
pub fn json(value: &impl serde::Serialize) -> Result<String> {
    Ok(escape(serde_json::to_string(value)?, |c| format!("\\u{:04x}", u32::from(c))) + "\n")
}
