//! Redis Cluster, through any of its nodes.

use std::net::SocketAddr;

use super::{assert_kept, host_and_port, replicate, wait_for_info, wait_until_in_sync};
use crate::harness::{Kind, Launch, eventually, tests, unused_address};
use crate::remote::site::Site;

tests!(
    a_cluster_that_is_down_is_69,
    every_node_leads_to_the_same_locks,
    a_job_and_its_waiter_carry_on_through_each_stage_of_resharding,
    a_job_and_its_waiter_follow_a_planned_failover,
    a_job_outlives_the_node_in_its_url,
);

fn node() -> Site {
    // The cluster bus is 10,000 above, and both are below the ports that the kernel gives out.
    let address = SocketAddr::new(unused_address().ip(), fastrand::u16(10_000..20_000));
    let ip = address.ip();
    let options = format!(
        "--cluster-enabled yes --cluster-announce-ip {ip} --replica-announce-ip {ip} \
         --repl-diskless-sync-delay 0 --repl-ping-replica-period 1 --cluster-allow-replica-migration no"
    );
    Site::start_at(Kind::Redis, address, &options)
}

fn id(node: &Site) -> String {
    node.server.redis_cli("cluster myid").trim().to_owned()
}

fn slot(node: &Site) -> String {
    node.server.redis_cli("cluster keyslot {locks}").trim().to_owned()
}

/// The first node has every slot.
fn cluster() -> [Site; 2] {
    let nodes = [node(), node()];
    let slots: Vec<_> = (0..16384).map(|slot| slot.to_string()).collect();
    nodes[0].server.redis_cli(&format!("cluster addslots {}", slots.join(" ")));
    nodes[0].server.redis_cli(&format!("cluster meet {}", host_and_port(&nodes[1])));
    for (node, other) in [(&nodes[0], id(&nodes[1])), (&nodes[1], id(&nodes[0]))] {
        eventually("the cluster is up", || {
            let ask = |words| node.server.redis_cli(words);
            ask("cluster info").contains("cluster_state:ok") && ask("cluster nodes").contains(&other)
        });
    }
    nodes
}

fn cluster_with_a_replica() -> [Site; 2] {
    let [primary, replica] = cluster();
    replica.server.redis_cli(&format!("cluster replicate {}", id(&primary)));
    wait_until_in_sync(&replica);
    [primary, replica]
}

fn a_cluster_that_is_down_is_69() {
    node().store().mutex("run a -- echo ran").run().exits(69).prints("").says("cluster");
}

fn every_node_leads_to_the_same_locks() {
    let nodes = cluster();
    let [owner, other] = nodes.each_ref().map(Site::store);
    let holder = other.hold("a b c");
    owner.assert_taken("b");
    let waiter = other.queue("c");
    other.mutex("status").run().exits(0).shows("a");
    holder.release();
    waiter.granted().release();
}

fn a_job_and_its_waiter_carry_on_through_each_stage_of_resharding() {
    let [from, to] = cluster();
    let (store, slot) = (from.store(), slot(&from));
    let holder = store.hold("a");
    let waiter = store.queue("a");
    to.server.redis_cli(&format!("cluster setslot {slot} importing {}", id(&from)));
    from.server.redis_cli(&format!("cluster setslot {slot} migrating {}", id(&to)));
    assert_kept(&store, "a");

    let keys = from.server.redis_cli(&format!("cluster getkeysinslot {slot} 100"));
    let migrate =
        format!("redis-cli -u redis://{} migrate {} '' 0 5000 keys \"$@\"", from.server.address, host_and_port(&to));
    store.sh(&migrate).args(keys.lines()).run().exits(0).prints("OK\n");
    assert_kept(&store, "a");

    for node in [&to, &from] {
        node.server.redis_cli(&format!("cluster setslot {slot} node {}", id(&to)));
    }
    assert_kept(&store, "a");
    store.assert_entries("a", 1, 1);
    holder.release();
    waiter.granted().release();
}

fn a_job_and_its_waiter_follow_a_planned_failover() {
    let [primary, replica] = cluster_with_a_replica();
    let store = primary.store();
    let holder = store.hold("a");
    let waiter = store.queue("a");
    eventually("the primary knows its replica", || primary.server.redis_cli("cluster nodes").contains("slave"));
    replica.server.redis_cli("cluster failover");
    wait_for_info(&replica, "role:master");
    assert_kept(&store, "a");
    store.assert_entries("a", 1, 1);
    holder.release();
    waiter.granted().release();
}

fn a_job_outlives_the_node_in_its_url() {
    let [mut primary, replica] = cluster_with_a_replica();
    let store = primary.store();
    let holder = store.hold("a");
    let waiter = store.queue("a");
    replicate(&primary, &replica);
    primary.server.kill();
    replica.server.redis_cli("cluster failover takeover");
    wait_for_info(&replica, "role:master");
    assert_kept(&replica.store(), "a");
    holder.release();
    waiter.granted().release();
}
