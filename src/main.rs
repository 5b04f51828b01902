//! Named locks for shell scripts, cron jobs and CI steps.
//! docs/architecture.md is the map of this crate.

// The entry point is `sys::start::main`, which says why.
#![cfg_attr(not(test), no_main)]

mod cli;
mod commands;
mod duration;
mod exit;
mod hold;
mod job;
mod name;
mod owner;
mod queue;
mod report;
mod store;
#[allow(unsafe_code)]
mod sys;

use std::ffi::OsString;

use exit::Exit;

fn run(arguments: &[OsString]) -> Exit {
    let outcome = cli::parse(arguments).and_then(commands::execute);
    outcome.unwrap_or_else(|error| {
        report::error(&error);
        // Any other error came from the store or the system.
        Exit::of(&error).unwrap_or(Exit::UNAVAILABLE)
    })
}
