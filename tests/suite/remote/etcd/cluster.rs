//! etcd as a cluster, and with its history compacted.

use std::net::{SocketAddr, TcpListener};

use serde_json::Value;

use crate::harness::{Kind, Launch, Server, Signal, Store, tests, unused_address};
use crate::remote::proxy::{Link, Proxy};
use crate::remote::site::Site;

tests!(
    endpoints_that_refuse_or_never_answer_are_skipped,
    the_job_carries_on_when_the_leader_is_killed,
    the_job_carries_on_when_the_leader_freezes,
    a_member_without_a_quorum_grants_and_renews_nothing,
    a_compacted_watch_misses_neither_a_release_nor_a_force,
    a_leader_that_stalls_for_over_a_lease_lets_no_job_overlap,
);

fn etcd() -> Site {
    Site::start(Kind::Etcd, "")
}

fn status(member: &Server) -> Value {
    serde_json::from_str::<Value>(&member.etcdctl("endpoint status --write-out json")).unwrap()[0]["Status"].take()
}

/// Three members, with the leader first.
fn cluster() -> [Server; 3] {
    let peers = [(); 3].map(|()| format!("http://{}", unused_address()));
    let all = format!("m0={},m1={},m2={}", peers[0], peers[1], peers[2]);
    let mut members = [0, 1, 2].map(|n| {
        let peer = &peers[n];
        let options = format!(
            "--name m{n} --initial-cluster {all} --listen-peer-urls {peer} --initial-advertise-peer-urls {peer}"
        );
        Server::etcd(unused_address(), &options)
    });
    members.iter_mut().for_each(Server::spawn);
    members.iter_mut().for_each(Server::wait_until_ready);
    members.sort_by_cached_key(|member| {
        let status = status(member);
        status["leader"] != status["header"]["member_id"]
    });
    members
}

/// With the default lease, which leaves time for an election.
fn store_at(endpoints: impl IntoIterator<Item = SocketAddr>) -> Store {
    let endpoints: Vec<_> = endpoints.into_iter().map(|address| address.to_string()).collect();
    Store::at(format!("etcd://{}", endpoints.join(",")))
}

fn endpoints_that_refuse_or_never_answer_are_skipped() {
    let site = etcd();
    let silent = TcpListener::bind(unused_address()).unwrap();
    let _holder = store_at([unused_address(), site.server.address]).hold("b");
    let store = store_at([silent.local_addr().unwrap(), unused_address(), site.server.address]);
    store.assert_free("a");
    store.assert_taken("b");
}

fn assert_carries_on_after(fault: impl Fn(&mut Server)) {
    let mut members = cluster();
    let store = store_at(members.iter().map(|member| member.address));
    let holder = store.hold("a");
    let waiter = store.queue("a");
    fault(&mut members[0]);
    store_at([members[1].address]).assert_taken("a --wait 11");
    holder.release();
    waiter.granted().release();
}

fn the_job_carries_on_when_the_leader_is_killed() {
    assert_carries_on_after(Server::kill);
}

fn the_job_carries_on_when_the_leader_freezes() {
    assert_carries_on_after(|leader| leader.signal(Signal::SIGSTOP));
}

fn a_member_without_a_quorum_grants_and_renews_nothing() {
    let mut members = cluster();
    let store = Store::at(format!("etcd://{}?lease=3s", members[0].address));
    let holder = store.hold("a");
    members[1..].iter_mut().for_each(Server::kill);
    store.mutex("run b -- echo ran").run().exits(69).prints("");
    holder.mutex.finish().exits(76);
    members[1].start();
    store.assert_free("a --wait forever");
}

fn a_compacted_watch_misses_neither_a_release_nor_a_force() {
    let site = etcd();
    let store = store_at([site.server.address]);
    let (proxy, host) = Proxy::before(&store);
    let (released, kept, forced) = (store.hold("a"), store.hold("b"), host.hold("c"));
    let (next, patient) = (host.queue("a"), host.queue("b"));

    proxy.set(Link::Broken);
    released.release();
    let force = store.mutex("unlock --force c").start();
    for _ in 0..3 {
        site.server.etcdctl("put unrelated value");
    }
    site.server.etcdctl(&format!("compact --physical {}", status(&site.server)["header"]["revision"]));
    proxy.set(Link::Up);

    next.granted().release();
    force.finish().exits(0);
    forced.mutex.finish().exits(76);
    store.assert_entries("b", 1, 1);
    kept.release();
    patient.granted().release();
}

/// On waking, such a leader may revoke leases that its successor has been renewing.
fn a_leader_that_stalls_for_over_a_lease_lets_no_job_overlap() {
    let members = cluster();
    let store = store_at(members[1..].iter().map(|member| member.address));
    let holder = store.hold_stubbornly("a --grace 1h");
    let next = store.succeed(&store, "a --wait forever").queued();
    members[0].signal(Signal::SIGSTOP);
    store.assert_taken("a --wait 12");
    members[0].signal(Signal::SIGCONT);
    store.mutex("run a --wait 3 -E succeed -- flock --nonblock witness true").run().exits(0);
    drop(holder);
    next.runs_alone();
}
