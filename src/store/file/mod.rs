//! The local store: a directory on one host.
//!
//! Entries and revisions are in 32 [`bucket`] files, each edited under a brief flock. Each call
//! has a [`fifo`] that shows that it lives and wakes it. A holder's [`hold_marks`] outlast the
//! deletion of all those. History is in the store's [`memory`].

mod bucket;
mod directory;
mod fifo;
mod hold_marks;
mod liveness;
mod location;
mod memory;
mod page;
mod reading;
mod site;
mod store;
mod stored;
mod table;
mod transaction;
mod writing;

pub use location::Location;
pub use store::FileStore;
