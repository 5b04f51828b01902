//! What only the local store does, and what concerns processes whatever the store.

mod completions;
mod damage;
mod default_store;
mod failures;
mod footprint;
mod inheritance;
mod namespaces;
mod owner;
mod paths;
pub mod support;
mod terminal;
mod usage;
mod users;
