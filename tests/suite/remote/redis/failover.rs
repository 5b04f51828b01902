//! Failovers with neither Sentinel nor a cluster.

use std::time::Duration;

use super::{assert_kept, host_and_port, redis, replica_of, replicate, wait_for_info};
use crate::harness::{Launch, tests, unused_address};
use crate::remote::proxy::Proxy;
use crate::remote::site::SHORT_LEASE;

tests!(
    a_promoted_replica_that_missed_a_hold_lets_no_jobs_overlap,
    a_promoted_replica_keeps_the_holds_that_it_has,
    a_job_and_its_waiter_follow_an_address_that_is_switched_over,
    a_job_that_is_left_on_a_writable_replica_is_stopped,
    replicas_come_and_go_and_disturb_nothing,
);

fn a_promoted_replica_that_missed_a_hold_lets_no_jobs_overlap() {
    let mut primary = redis("");
    let replica = replica_of(&primary, "");
    let (old, new) = (primary.store(), replica.store());
    old.assert_free("a");
    // Its age must not be what makes the replica wait.
    replica.server.outlast(Duration::from_secs(SHORT_LEASE));
    replica.server.redis_cli(&format!("replicaof {}", unused_address().to_string().replace(':', " ")));

    let holder = old.hold_stubbornly("a --grace 1h");
    let revision = old.holders("a")[0]["revision"].as_u64().unwrap();
    primary.server.kill();
    replica.server.redis_cli("replicaof no one");
    new.succeed(&old, "a").runs_alone();
    holder.finish().exits(76);
    assert!(new.hold("a").revision > revision);
}

fn a_promoted_replica_keeps_the_holds_that_it_has() {
    let mut primary = redis("");
    let replica = replica_of(&primary, "");
    let token = primary.store().detach("a");
    replicate(&primary, &replica);
    primary.server.kill();
    replica.server.redis_cli("replicaof no one");

    let store = replica.store();
    store.assert_taken("a");
    store.mutex("unlock --token").arg(token).run().exits(0);
    store.assert_free("a");
}

fn a_job_and_its_waiter_follow_an_address_that_is_switched_over() {
    let primary = redis("");
    let replica = replica_of(&primary, "");
    let (proxy, store) = Proxy::before(&primary.store());
    let holder = store.hold("a");
    let waiter = store.queue("a");
    proxy.switch_to(replica.server.address);
    primary.server.redis_cli(&format!("failover to {}", host_and_port(&replica)));
    wait_for_info(&replica, "role:master");
    assert_kept(&store, "a");
    store.assert_entries("a", 1, 1);
    holder.release();
    waiter.granted().release();
}

fn a_job_that_is_left_on_a_writable_replica_is_stopped() {
    let primary = redis("--replica-read-only no");
    let replica = replica_of(&primary, "");
    let old = primary.store();
    let holder = old.hold_stubbornly("a --grace 1h");
    primary.server.redis_cli("failover");
    wait_for_info(&replica, "role:master");
    replica.store().succeed(&old, "a --wait forever").runs_alone();
    holder.finish().exits(76);
}

fn replicas_come_and_go_and_disturb_nothing() {
    let primary = redis("");
    let store = primary.store();
    let holder = store.hold("a");
    let waiter = store.queue("a");
    let mut replica = replica_of(&primary, "");
    store.assert_free("b");
    replica.server.kill();
    wait_for_info(&primary, "connected_slaves:0");
    store.mutex("lock b --detach --ttl 1h").run().exits(0).says_nothing();
    assert_kept(&store, "a");
    holder.release();
    waiter.granted().release();
}
