//! The ways in which a Redis can be set up, or can forget.

use std::time::{Duration, Instant};

use super::proxy::{Link, Proxy};
use super::site::{SHORT_LEASE, Site};
use crate::harness::{Kind, LEASE, Launch, Store, eventually, lacks_program, unused_address};

fn redis(options: &str) -> Option<Site> {
    (!lacks_program("redis-server")).then(|| Site::start(Kind::Redis, options))
}

fn replica_of(primary: &Site) -> Site {
    let address = primary.server.address;
    let replica = Site::start(Kind::Redis, &format!("--replicaof {} {}", address.ip(), address.port()));
    eventually("the replica is in sync", || replica.server.redis_cli("info replication").contains("link_status:up"));
    replica
}

#[test]
fn a_new_server_is_waited_out_even_without_a_wait() {
    let start = Instant::now();
    let Some(site) = redis("") else { return };
    site.store().assert_free("a --wait 0");
    assert!(start.elapsed() >= Duration::from_secs(SHORT_LEASE));
}

#[test]
fn a_policy_that_may_evict_any_key_is_refused_with_the_fix() {
    let Some(site) = redis("--maxmemory 100mb") else { return };
    for policy in ["allkeys-lru", "allkeys-lfu", "allkeys-random"] {
        site.server.redis_cli(&format!("config set maxmemory-policy {policy}"));
        let outcome = site.store().mutex("run a --wait forever -- echo ran").run();
        outcome.exits(69).prints("").says(policy).says("noeviction");
    }
}

#[test]
fn holds_survive_eviction_under_the_policy_of_the_clouds() {
    let Some(site) = redis("--maxmemory 100mb --maxmemory-policy volatile-lru") else { return };
    let store = site.store();
    let holder = store.hold("a");
    let waiter = store.queue("a");
    store.detach("b");
    site.server.redis_cli("set evictable value ex 3600");
    site.server.redis_cli("config set maxmemory 1");
    eventually("Redis has evicted all it may", || site.server.redis_cli("exists evictable") == "0\n");
    site.server.redis_cli("config set maxmemory 100mb");
    store.assert_taken("b");
    holder.release();
    waiter.granted().release();
}

#[test]
fn a_socket_and_a_database_can_be_chosen() {
    let Some(site) = redis("--unixsocket redis.sock") else { return };
    let socket = site.server.dir().join("redis.sock");
    let by_socket = Store::at(format!("redis+unix://{}?lease={SHORT_LEASE}s", socket.display()));
    let _holder = by_socket.hold("a");
    site.store().assert_taken("a");
    Store::at(site.url().replace('?', "/3?")).assert_free("a");
}

#[test]
fn a_replica_is_refused() {
    let Some(site) = redis(&format!("--replicaof {}", unused_address().to_string().replace(':', " "))) else { return };
    site.store().mutex("run a -- echo ran").run().exits(69).prints("").says("replica");
    site.server.redis_cli("config set replica-read-only no");
    site.store().mutex("run a -- echo ran").run().exits(69).prints("").says("replica");
}

#[test]
fn a_cluster_node_serves_only_if_it_has_the_keys() {
    // The port of the cluster bus is otherwise 10,000 above the server's, which may be too high.
    let Some(site) = redis(&format!("--cluster-enabled yes --cluster-port {}", unused_address().port())) else {
        return;
    };
    let store = site.store();
    store.mutex("run a -- echo ran").run().exits(69).prints("").says("luster");
    site.server.redis_cli("cluster addslotsrange 0 16383");
    eventually("the cluster is up", || site.server.redis_cli("cluster info").contains("cluster_state:ok"));
    let holder = store.hold("a b c");
    let waiter = store.queue("c");
    holder.release();
    waiter.granted().release();
}

#[test]
fn flushed_scripts_and_dropped_clients_disturb_nothing() {
    let Some(site) = redis("") else { return };
    let store = site.store();
    let holder = store.hold("a");
    let waiter = store.queue("a");
    site.server.redis_cli("script flush");
    site.server.redis_cli("client kill type normal");
    store.assert_taken(&format!("a --wait {}", SHORT_LEASE + 1));
    site.server.redis_cli("script flush");
    holder.release();
    waiter.granted().release();
    store.assert_free("a");
}

#[test]
fn flushed_data_stops_the_job_and_revisions_still_grow() {
    let Some(site) = redis("") else { return };
    let store = site.store();
    let holder = store.hold("a");
    let waiter = store.queue("a");
    site.server.redis_cli("flushall");
    holder.mutex.finish().exits(76);
    assert!(waiter.granted().revision > holder.revision);
}

#[test]
fn a_promoted_replica_that_missed_a_hold_lets_no_jobs_overlap() {
    let Some(mut primary) = redis("--repl-diskless-sync-delay 0") else { return };
    let replica = replica_of(&primary);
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

#[test]
fn a_promoted_replica_keeps_the_holds_that_it_has() {
    let Some(mut primary) = redis("--repl-diskless-sync-delay 0") else { return };
    let replica = replica_of(&primary);
    let token = primary.store().detach("a");
    primary.server.redis_cli("set marker set");
    eventually("the hold is replicated", || replica.server.redis_cli("exists marker") == "1\n");
    primary.server.kill();
    replica.server.redis_cli("replicaof no one");

    let store = replica.store();
    store.assert_taken("a");
    store.mutex("unlock --token").arg(token).run().exits(0);
    store.assert_free("a");
}

#[test]
fn a_snapshot_from_before_the_grant_stops_the_job() {
    let Some(mut site) = redis("") else { return };
    let store = site.store();
    let first = store.hold("a");
    let waiter = store.queue("a");
    site.server.redis_cli("save");
    first.release();
    let holder = waiter.granted();
    site.server.kill();
    site.server.start();
    holder.mutex.finish().exits(76);
}

#[test]
fn a_primary_that_lacks_the_replicas_to_write_is_69() {
    let Some(site) = redis("") else { return };
    site.store().assert_free("a");
    site.server.redis_cli("config set min-replicas-to-write 1");
    site.store().mutex("run a -- echo ran").run().exits(69).prints("").says("min-replicas-to-write");
}

#[test]
fn a_lost_reply_to_an_early_release_spares_the_job() {
    let Some(store) = Store::of(Kind::Redis) else { return };
    let release_unheard = |names, released| {
        let (proxy, host) = Proxy::before(&store);
        let holder = host.hold(names);
        let mut unlock = store.mutex(&format!("unlock {released} --token {}", holder.token));
        proxy.set_at_request("\r\nleave\r\n", Link::OneWay, || unlock.run().exits(0));
        proxy.set(Link::Broken);
        proxy.set(Link::Up);
        (holder, host, proxy)
    };
    let jobs = [release_unheard("only", "only"), release_unheard("one kept", "one")];
    store.assert_taken(&format!("kept --wait {}", LEASE.as_secs() + 1));
    store.assert_free("only one");
    for (holder, _host, _proxy) in jobs {
        holder.release();
    }
}
