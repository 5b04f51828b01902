//! What only Redis and etcd face: connections, credentials, leases and failures.
#![cfg(any(feature = "redis", feature = "etcd"))]

mod clocks;
mod credentials;
#[cfg(feature = "etcd")]
mod etcd;
mod leases;
mod lost_lease;
mod outages;
pub mod proxy;
#[cfg(feature = "redis")]
mod redis;
mod site;
mod tls;
mod upkeep;
