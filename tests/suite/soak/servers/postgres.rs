//! One PostgreSQL, behind a proxy.

use fastrand::Rng;

use super::harms::{cut, freeze, restart};
use super::{Servers, Trouble};
use crate::harness::{LEASE, Server, unused_address};
use crate::remote::proxy::Proxy;

pub struct Postgres {
    server: Server,
    for_callers: Proxy,
}

impl Postgres {
    pub fn start() -> Self {
        let server = Server::postgres(unused_address(), "").started();
        Self { for_callers: Proxy::to(server.address), server }
    }
}

impl Servers for Postgres {
    fn url(&self) -> String {
        format!("postgres://{}/postgres?lease={}s", self.for_callers.address, LEASE.as_secs())
    }

    fn troubles(&self) -> &'static [Trouble] {
        &[Trouble::ServerFreeze, Trouble::Restart, Trouble::Partition]
    }

    fn suffer(&mut self, rng: &mut Rng, trouble: Trouble) {
        match trouble {
            Trouble::ServerFreeze => freeze(rng, &self.server),
            Trouble::Restart => restart(rng, &mut self.server),
            _ => cut(rng, &self.for_callers),
        }
    }
}
