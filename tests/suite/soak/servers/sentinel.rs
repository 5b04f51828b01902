//! A Redis primary and its replica, under a Sentinel.

use std::thread;
use std::time::Duration;

use fastrand::Rng;

use super::harms::{cut, restart};
use super::{Servers, Trouble};
use crate::harness::{LEASE, Server, Signal, eventually, unused_address};
use crate::remote::proxy::Proxy;

pub struct Sentinel {
    /// The primary, and then its replica.
    servers: [Server; 2],
    sentinel: Server,
    for_callers: Proxy,
}

impl Sentinel {
    pub fn start() -> Self {
        let servers = [(); 2].map(|()| {
            let address = unused_address();
            Server::redis(address, &format!("--repl-diskless-sync-delay 0 --replica-announce-ip {}", address.ip()))
                .started()
        });
        let primary = host_and_port(&servers[0]);
        servers[1].redis_cli(&format!("replicaof {primary}"));
        let lines = format!(
            "sentinel monitor main {primary} 1\nsentinel down-after-milliseconds main 3000\n\
             sentinel failover-timeout main 5000"
        );
        let sentinel = Server::sentinel(unused_address(), &lines).started();
        let mut group = Self { servers, for_callers: Proxy::to(sentinel.address), sentinel };
        group.settle();
        group
    }

    fn primary(&self) -> String {
        self.sentinel
            .redis_cli("sentinel get-master-addr-by-name main")
            .split_whitespace()
            .collect::<Vec<_>>()
            .join(" ")
    }

    fn await_promotion(&self) {
        eventually("Sentinel promotes the replica", || self.primary() == host_and_port(&self.servers[1]));
    }

    /// Waits until Sentinel has a primary, and a replica that could take its place.
    fn settle(&mut self) {
        eventually("the replica follows the primary", || {
            if self.primary() == host_and_port(&self.servers[1]) {
                self.servers.swap(0, 1);
            }
            let replicas = self.sentinel.redis_cli("sentinel replicas main");
            self.servers[1].redis_cli("info replication").contains("master_link_status:up")
                && replicas.contains("master-link-status\nok")
                && replicas.contains("flags\nslave\n")
        });
    }
}

fn host_and_port(server: &Server) -> String {
    server.address.to_string().replace(':', " ")
}

impl Servers for Sentinel {
    fn url(&self) -> String {
        format!("redis+sentinel://{}/main?lease={}s", self.for_callers.address, LEASE.as_secs())
    }

    fn troubles(&self) -> &'static [Trouble] {
        use Trouble::*;
        &[PlannedFailover, ServerFreeze, Failover, Partition, ReplicaRestart, ReplacedWhileFrozen]
    }

    fn suffer(&mut self, rng: &mut Rng, trouble: Trouble) {
        match trouble {
            Trouble::PlannedFailover => {
                eventually("Sentinel begins", || self.sentinel.redis_cli("sentinel failover main") == "OK\n");
                self.await_promotion();
            }
            Trouble::Failover => {
                self.servers[0].kill();
                self.await_promotion();
                self.servers[0].start();
            }
            Trouble::ServerFreeze | Trouble::ReplacedWhileFrozen => {
                self.servers[0].signal(Signal::SIGSTOP);
                if trouble == Trouble::ServerFreeze {
                    thread::sleep(Duration::from_millis(rng.u64(..1500)));
                } else {
                    self.await_promotion();
                }
                self.servers[0].signal(Signal::SIGCONT);
            }
            Trouble::ReplicaRestart => {
                restart(rng, &mut self.servers[1]);
                self.servers[1].redis_cli(&format!("replicaof {}", host_and_port(&self.servers[0])));
            }
            _ => cut(rng, &self.for_callers),
        }
        self.settle();
    }
}
