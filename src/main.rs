//! Named locks for shell scripts, cron jobs and CI steps.
//! docs/architecture.md is the map of this crate.

// `sys::start` says why it has an entry point of its own.
#![cfg_attr(not(test), no_main)]
// A build without a server has no use for some of what stores share.
#![cfg_attr(not(feature = "server"), allow(dead_code))]

mod cli;
mod commands;
mod exit;
mod hold;
mod model;
mod process;
mod report;
mod store;
#[allow(unsafe_code)]
mod sys;

use std::ffi::OsString;

use exit::Exit;

/// musl's allocator maps and unmaps memory so often that it would add a sixth to a free lock.
#[global_allocator]
static ALLOCATOR: dlmalloc::GlobalDlmalloc = dlmalloc::GlobalDlmalloc;

sys::start::entry_point!(run);

fn run(arguments: &[OsString]) -> Exit {
    hold::event::listen(report::events::show);
    cli::parse(arguments).and_then(commands::execute).unwrap_or_else(|error| commands::fail(&error))
}
