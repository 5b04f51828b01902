//! The ways in which a Redis can be set up, or can forget.

use std::time::{Duration, Instant};

use super::proxy::{Link, Proxy};
use super::site::{SHORT_LEASE, Site};
use crate::harness::{Kind, LEASE, Launch, Store, eventually, tests, unused_address};

tests!(
    a_new_server_is_waited_out_even_without_a_wait,
    a_policy_that_may_evict_any_key_is_refused_with_the_fix,
    holds_survive_eviction_under_the_policy_of_the_clouds,
    a_socket_and_a_database_can_be_chosen,
    a_replica_is_refused,
    a_cluster_node_serves_only_if_it_has_the_keys,
    flushed_scripts_and_dropped_clients_disturb_nothing,
    flushed_data_stops_the_job_and_revisions_still_grow,
    a_promoted_replica_that_missed_a_hold_lets_no_jobs_overlap,
    a_promoted_replica_keeps_the_holds_that_it_has,
    a_snapshot_from_before_the_grant_stops_the_job,
    a_primary_that_lacks_the_replicas_to_write_is_69,
    a_lost_reply_to_an_early_release_spares_the_job,
);

fn redis(options: &str) -> Site {
    Site::start(Kind::Redis, options)
}

fn replica_of(primary: &Site) -> Site {
    let address = primary.server.address;
    let replica = Site::start(Kind::Redis, &format!("--replicaof {} {}", address.ip(), address.port()));
    eventually("the replica is in sync", || replica.server.redis_cli("info replication").contains("link_status:up"));
    replica
}

fn a_new_server_is_waited_out_even_without_a_wait() {
    let start = Instant::now();
    let site = redis("");
    site.store().assert_free("a --wait 0");
    assert!(start.elapsed() >= Duration::from_secs(SHORT_LEASE));
}

fn a_policy_that_may_evict_any_key_is_refused_with_the_fix() {
    let site = redis("--maxmemory 100mb");
    for policy in ["allkeys-lru", "allkeys-lfu", "allkeys-random"] {
        site.server.redis_cli(&format!("config set maxmemory-policy {policy}"));
        let outcome = site.store().mutex("run a --wait forever -- echo ran").run();
        outcome.exits(69).prints("").says(policy).says("noeviction");
    }
}

fn holds_survive_eviction_under_the_policy_of_the_clouds() {
    let site = redis("--maxmemory 100mb --maxmemory-policy volatile-lru");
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

fn a_socket_and_a_database_can_be_chosen() {
    let site = redis("--unixsocket redis.sock");
    let socket = site.server.dir().join("redis.sock");
    let by_socket = Store::at(format!("redis+unix://{}?lease={SHORT_LEASE}s", socket.display()));
    let _holder = by_socket.hold("a");
    site.store().assert_taken("a");
    Store::at(site.url().replace('?', "/3?")).assert_free("a");
}

fn a_replica_is_refused() {
    let site = redis(&format!("--replicaof {}", unused_address().to_string().replace(':', " ")));
    site.store().mutex("run a -- echo ran").run().exits(69).prints("").says("replica");
    site.server.redis_cli("config set replica-read-only no");
    site.store().mutex("run a -- echo ran").run().exits(69).prints("").says("replica");
}

fn a_cluster_node_serves_only_if_it_has_the_keys() {
    // The port of the cluster bus is otherwise 10,000 above the server's, which may be too high.
    let site = redis(&format!("--cluster-enabled yes --cluster-port {}", unused_address().port()));
    let store = site.store();
    store.mutex("run a -- echo ran").run().exits(69).prints("").says("luster");
    site.server.redis_cli("cluster addslotsrange 0 16383");
    eventually("the cluster is up", || site.server.redis_cli("cluster info").contains("cluster_state:ok"));
    let holder = store.hold("a b c");
    let waiter = store.queue("c");
    holder.release();
    waiter.granted().release();
}

fn flushed_scripts_and_dropped_clients_disturb_nothing() {
    let site = redis("");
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

fn flushed_data_stops_the_job_and_revisions_still_grow() {
    let site = redis("");
    let store = site.store();
    let holder = store.hold("a");
    let waiter = store.queue("a");
    site.server.redis_cli("flushall");
    holder.mutex.finish().exits(76);
    assert!(waiter.granted().revision > holder.revision);
}

fn a_promoted_replica_that_missed_a_hold_lets_no_jobs_overlap() {
    let mut primary = redis("--repl-diskless-sync-delay 0");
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

fn a_promoted_replica_keeps_the_holds_that_it_has() {
    let mut primary = redis("--repl-diskless-sync-delay 0");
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

fn a_snapshot_from_before_the_grant_stops_the_job() {
    let mut site = redis("");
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

fn a_primary_that_lacks_the_replicas_to_write_is_69() {
    let site = redis("");
    site.store().assert_free("a");
    site.server.redis_cli("config set min-replicas-to-write 1");
    site.store().mutex("run a -- echo ran").run().exits(69).prints("").says("min-replicas-to-write");
}

fn a_lost_reply_to_an_early_release_spares_the_job() {
    let store = Store::of(Kind::Redis);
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
