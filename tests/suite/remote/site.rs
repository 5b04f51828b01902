//! A server that one test has to itself, to configure, inspect or break.

use std::net::SocketAddr;

use crate::harness::{Kind, Server, Store, unused_address};

/// In seconds. A new Redis makes its first caller wait for as long.
pub const SHORT_LEASE: u64 = 3;

pub struct Site {
    pub kind: Kind,
    pub server: Server,
}

impl Site {
    pub fn start(kind: Kind, options: &str) -> Self {
        Self::start_at(kind, unused_address(), options)
    }

    pub fn start_at(kind: Kind, address: SocketAddr, options: &str) -> Self {
        let server = match kind {
            Kind::Redis => Server::redis,
            Kind::Postgres => Server::postgres,
            _ => Server::etcd,
        };
        Self { kind, server: server(address, options).started() }
    }

    /// With the short lease.
    pub fn url(&self) -> String {
        format!("{}?lease={SHORT_LEASE}s", self.kind.url(self.server.address))
    }

    pub fn store(&self) -> Store {
        Store::at(self.url())
    }

    /// Every key on the server.
    pub fn keys(&self) -> Vec<String> {
        let listing = match self.kind {
            Kind::Redis => self.server.redis_cli("keys *"),
            Kind::Postgres => self.server.psql(
                "SELECT 'mutex.entries ' || id::text FROM mutex.entries UNION ALL
                 SELECT 'mutex.shards ' || shard FROM mutex.shards WHERE ledger IS NOT NULL UNION ALL
                 SELECT 'mutex.logs history-' || log FROM mutex.logs GROUP BY log",
            ),
            _ => self.server.etcdctl("get --keys-only --from-key !"),
        };
        listing.lines().filter(|key| !key.is_empty()).map(String::from).collect()
    }

    /// Ends the server, and starts it again with no data.
    pub fn restart_empty(&mut self) {
        self.server.kill();
        if self.kind != Kind::Redis {
            std::fs::remove_dir_all(self.server.dir().join("data")).unwrap();
        }
        if self.kind == Kind::Postgres {
            self.server.create_cluster();
        }
        self.server.start();
    }
}
