//! Three etcd members, each behind one proxy for callers and one for its peers.

use fastrand::Rng;

use super::harms::{cut, freeze, restart};
use super::{Servers, Trouble};
use crate::harness::{LEASE, Launch, Server, command, eventually, unused_address};
use crate::remote::proxy::Proxy;

pub struct Etcd {
    members: [Server; 3],
    for_callers: [Proxy; 3],
    for_peers: [Proxy; 3],
}

impl Etcd {
    pub fn start() -> Self {
        let listening = [(); 3].map(|()| unused_address());
        let for_peers = listening.map(Proxy::to);
        let all = [0, 1, 2].map(|n| format!("m{n}=http://{}", for_peers[n].address)).join(",");
        let mut members = [0, 1, 2].map(|n| {
            let (own, advertised) = (listening[n], for_peers[n].address);
            // A member that is killed must not forget what it has voted for.
            let options = format!(
                "--name m{n} --initial-cluster {all} --unsafe-no-fsync=false --auto-compaction-retention 1m \
                 --listen-peer-urls http://{own} --initial-advertise-peer-urls http://{advertised}"
            );
            Server::etcd(unused_address(), &options)
        });
        members.iter_mut().for_each(Server::spawn);
        members.iter_mut().for_each(Server::wait_until_ready);
        Self { for_callers: members.each_ref().map(|member| Proxy::to(member.address)), members, for_peers }
    }

    /// The index of the leader, and every member's id.
    fn roles(&self) -> (usize, [u64; 3]) {
        let mut roles = None;
        eventually("etcd has a leader", || {
            let statuses = self.members.each_ref().map(|member| {
                let mut ask = command("etcdctl");
                let text = ask.arg(format!("--endpoints={}", member.address)).args(["endpoint", "status", "-w=json"]);
                serde_json::from_str::<serde_json::Value>(&text.run().stdout).unwrap_or_default()
            });
            let ids = statuses.each_ref().map(|it| it[0]["Status"]["header"]["member_id"].as_u64().unwrap_or(1));
            let leads = |&id: &u64| statuses.iter().any(|status| status[0]["Status"]["leader"] == id);
            roles = ids.iter().position(leads).map(|leader| (leader, ids));
            roles.is_some()
        });
        roles.unwrap()
    }
}

impl Servers for Etcd {
    fn url(&self) -> String {
        format!(
            "etcd://{}?lease={}s",
            self.for_callers.each_ref().map(|it| it.address.to_string()).join(","),
            LEASE.as_secs()
        )
    }

    fn troubles(&self) -> &'static [Trouble] {
        &[Trouble::ServerFreeze, Trouble::Restart, Trouble::Partition, Trouble::PeerPartition, Trouble::PlannedFailover]
    }

    fn suffer(&mut self, rng: &mut Rng, trouble: Trouble) {
        let (leader, ids) = self.roles();
        let victim = if rng.bool() { leader } else { rng.usize(..3) };
        match trouble {
            Trouble::ServerFreeze => freeze(rng, &self.members[victim]),
            Trouble::Restart => restart(rng, &mut self.members[victim]),
            Trouble::Partition => cut(rng, &self.for_callers[victim]),
            Trouble::PeerPartition => cut(rng, &self.for_peers[victim]),
            _ => _ = self.members[leader].etcdctl(&format!("move-leader {:x}", ids[(leader + 1) % 3])),
        }
        self.roles();
    }
}
