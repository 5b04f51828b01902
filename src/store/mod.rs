//! Where entries are kept. A store keeps them in order, knows which still have a process behind
//! them, and wakes those who wait. It decides nothing.
//!
//! [`file`] is the store in a directory. [`server`] makes a store of any server that has leases
//! and conditional writes, and is where a new store most likely belongs.

#![forbid(unsafe_code)]

pub mod address;
mod codec;
mod file;
mod format1;
mod interface;
pub mod logs;
mod server;
#[cfg(test)]
mod tests;
pub mod url;

use anyhow::Result;

use crate::model::token::Token;
use address::Address;
pub use interface::{Lease, Outage, Reach, Renewal, Restart, Store, Wakeup, Watched};

/// Opens a store for the call whose entries carry `token`. It touches nothing yet.
pub fn open(address: &Address, token: Token) -> Result<Box<dyn Store>> {
    match address {
        Address::Directory(location) => Ok(Box::new(file::FileStore::new(location.clone(), token))),
        Address::Server(url) => server::open(url, token),
    }
}
