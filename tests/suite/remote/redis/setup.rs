//! URLs, policies and rights.

use super::{redis, replica_of};
use crate::harness::{Launch, Store, eventually, tests};
use crate::remote::site::SHORT_LEASE;

tests!(
    a_policy_that_may_evict_any_key_is_refused_with_the_fix,
    holds_survive_eviction_under_the_policy_of_the_clouds,
    every_form_of_url_reaches_the_same_locks,
    a_replica_is_refused,
    no_script_calls_info,
    the_rights_that_sufficed_for_the_first_release_still_do,
);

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

fn every_form_of_url_reaches_the_same_locks() {
    let site = redis("--unixsocket redis.sock");
    let (address, socket) = (site.server.address, site.server.dir().join("redis.sock"));
    let store = |url: String| Store::at(format!("{url}lease={SHORT_LEASE}s"));
    let first = store(format!("redis://{address}/3?"));
    let _holder = first.hold("a");
    for url in [
        format!("redis://{address}?db=3&"),
        format!("valkey://{address}/3?"),
        format!("redis+unix://{}?db=3&", socket.display()),
        format!("unix://{}?db=3&", socket.display()),
    ] {
        store(url).assert_taken("a");
    }
    store(format!("redis+unix://{}?", socket.display())).assert_free("a");
    store(format!("redis://{address}/99?")).mutex("run a -- echo ran").run().exits(69).prints("").says("DB index");
    store(format!("redis://{address}/3?db=4&")).mutex("run a -- true").run().exits(64).says("two databases");
}

fn a_replica_is_refused() {
    let primary = redis("");
    primary.store().assert_free("a");
    let replica = replica_of(&primary, "");
    replica.store().mutex("status").run().exits(69).says("replica");
    replica.server.redis_cli("config set replica-read-only no");
    replica.store().mutex("run a -- echo ran").run().exits(69).prints("").says("replica");
}

/// Managed services refuse it there.
fn no_script_calls_info() {
    let site = redis("");
    let store = site.store();
    let mut monitor =
        store.command("redis-cli").args(["-u", &format!("redis://{}", site.server.address), "monitor"]).start();
    monitor.read_line();
    let holder = store.hold("a");
    let waiter = store.queue("a");
    holder.release();
    waiter.granted().release();
    store.sh("mutex status && mutex history").run().exits(0);
    site.server.redis_cli("echo the-end");

    let lines = std::iter::repeat_with(|| monitor.read_line()).take_while(|line| !line.contains("the-end"));
    let by_scripts: Vec<_> = lines.filter_map(|line| Some(line.split_once(" lua] ")?.1.to_uppercase())).collect();
    assert!(by_scripts.iter().any(|command| command.starts_with("\"HSET\"")), "{by_scripts:?}");
    assert!(!by_scripts.iter().any(|command| command.starts_with("\"INFO\"")), "{by_scripts:?}");
}

fn the_rights_that_sufficed_for_the_first_release_still_do() {
    let rules = "~mutex:* resetchannels &mutex:* +@connection +@scripting +@hash +@sortedset +@pubsub +info +time";
    let site = redis(&format!("--user alice on >secret {rules}"));
    let store = Store::at(site.url().replace("://", "://alice:secret@"));
    let holder = store.hold("a");
    let waiter = store.queue("a");
    holder.release();
    waiter.granted().release();
    store.mutex("unlock --token").arg(store.detach("a")).run().exits(0);
    store.mutex("run a --once-per 1d -- true").run().exits(0);
    store.mutex("history a").run().exits(0).shows("succeeded");
    assert_eq!(site.server.redis_cli("acl log").trim(), "");
}
