//! How a process ended, with assertions that show all of it when they fail.

use std::fmt;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;

use super::Signal;

pub struct Outcome {
    pub command: String,
    pub status: ExitStatus,
    pub stdout: String,
    pub stderr: String,
}

impl Outcome {
    #[track_caller]
    pub fn exits(self, code: i32) -> Self {
        assert!(self.status.code() == Some(code), "expected exit status {code} of {self}");
        self
    }

    #[track_caller]
    pub fn dies_of(self, signal: Signal) -> Self {
        assert!(self.status.signal() == Some(signal as i32), "expected {signal} to end {self}");
        self
    }

    /// Asserts that stdout is exactly `text`.
    #[track_caller]
    pub fn prints(self, text: &str) -> Self {
        assert!(self.stdout == text, "expected stdout {text:?} of {self}");
        self
    }

    /// Asserts that stdout contains `text`.
    #[track_caller]
    pub fn shows(self, text: &str) -> Self {
        assert!(self.stdout.contains(text), "expected {text:?} on stdout of {self}");
        self
    }

    /// Asserts that stderr contains `text`.
    #[track_caller]
    pub fn says(self, text: &str) -> Self {
        assert!(self.stderr.contains(text), "expected {text:?} on stderr of {self}");
        self
    }

    #[track_caller]
    pub fn says_nothing(self) -> Self {
        assert!(self.stderr.is_empty(), "expected an empty stderr of {self}");
        self
    }

    /// Asserts that neither stream contains `text`.
    #[track_caller]
    pub fn never_shows(self, text: &str) -> Self {
        let shown = self.stdout.contains(text) || self.stderr.contains(text);
        assert!(!shown, "expected no {text:?} in the output of {self}");
        self
    }

    /// The one line on stdout, without its newline.
    #[track_caller]
    pub fn line(&self) -> String {
        assert!(self.stdout.lines().count() == 1, "expected one line on stdout of {self}");
        self.stdout.trim_end().to_owned()
    }

    #[track_caller]
    pub fn json(&self) -> serde_json::Value {
        serde_json::from_str(&self.stdout).unwrap_or_else(|error| panic!("{error} in {self}"))
    }
}

impl fmt::Display for Outcome {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let Self { command, status, stdout, stderr } = self;
        write!(f, "{command}\n{status}\n-- stdout\n{stdout}-- stderr\n{stderr}")
    }
}
