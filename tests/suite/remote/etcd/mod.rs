//! What only etcd does. These tests use the `etcd` on `PATH`, so any version can be tried.

mod cluster;
mod cost;
mod grpc_proxy;
mod limits;
mod vanishing;
