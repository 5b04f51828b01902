//! What only the stores on a server face: connections, credentials, leases and failures.
#![cfg(feature = "server")]

mod clocks;
mod credentials;
#[cfg(feature = "etcd")]
mod etcd;
mod leases;
mod lost_lease;
mod outages;
#[cfg(feature = "postgres")]
mod postgres;
pub mod proxy;
#[cfg(feature = "redis")]
mod redis;
mod site;
mod tls;
mod upkeep;
