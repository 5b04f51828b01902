//! What only PostgreSQL has.

mod connections;
mod failover;
mod login;
mod set_up;
mod size;
mod tls;

use super::site::Site;
use crate::harness::{Kind, Server, Store};

fn start(options: &str) -> Site {
    Site::start(Kind::Postgres, options)
}

/// With the default lease, which outlasts a restart on a busy machine.
fn store_on(server: &Server) -> Store {
    Store::at(Kind::Postgres.url(server.address))
}
