//! What only the local store does, and what concerns processes whatever the store.

mod busy_files;
mod completions;
mod config;
mod damage;
mod default_store;
mod failures;
mod footprint;
mod hidden;
mod inheritance;
mod lost_processes;
mod lost_store;
mod memory;
mod misreadings;
mod namespaces;
mod owner;
mod paths;
pub mod support;
mod terminal;
mod usage;
mod users;
