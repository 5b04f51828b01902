//! How a store is found on a server, and what stays there.

use std::net::Ipv4Addr;

use super::site::Site;
use crate::harness::{Kind, Launch, Store, eventually, eventually_by_chance, on_every_server, unused_address_on};

on_every_server!(
    nothing_but_revisions_and_history_is_left_after_release,
    prefixes_keep_stores_apart,
    a_path_is_a_usage_error,
    a_server_can_be_given_by_its_host_name,
    the_record_of_revisions_does_not_get_a_key_for_each_name,
);

fn keys_but_history(site: &Site) -> Vec<String> {
    site.keys().into_iter().filter(|key| !key.contains("history-")).collect()
}

fn nothing_but_revisions_and_history_is_left_after_release(kind: Kind) {
    let site = Site::start(kind, "");
    let store = site.store();
    store.assert_free("a b c other");
    let revisions = keys_but_history(&site);
    assert!(revisions.iter().all(|key| key.starts_with("mutex")), "{revisions:?}");

    let holder = store.hold("a b");
    store.assert_taken("a");
    store.queue("a").give_up();
    let waiter = store.queue("a --shared");
    holder.release();
    waiter.granted().release();
    store.sh("mutex lock a && mutex unlock a").run().exits(0);
    store.mutex("unlock --token").arg(store.detach("b")).run().exits(0);
    store.detach("c");
    store.mutex("unlock --force c").run().exits(0);
    eventually("only revisions are left", || keys_but_history(&site).len() == revisions.len());
    assert!(store.processes().is_empty());

    // What ends with nobody there to remove it must go when other names are used.
    store.detach("a --ttl 0.1");
    store.assert_free("b --min-hold 0.5");
    let _crashed = (store.hold("c"), store.queue("c"));
    store.kill_processes();
    // On etcd a call finds a name with a chance of 1 in 17, and a crashed holder must be found twice.
    eventually_by_chance(600, "only revisions are left", || {
        store.assert_free("other --shared");
        keys_but_history(&site).len() == revisions.len()
    });
    if kind == Kind::Etcd {
        eventually("no lease is left", || site.server.etcdctl("lease list").contains("found 0"));
    }
}

fn prefixes_keep_stores_apart(kind: Kind) {
    let store = Store::of(kind);
    let _holder = store.hold("a");
    for longer in ["x", "-staging"] {
        let other = Store::at(format!("{}{longer}", store.address));
        let _other_holder = other.hold("a b");
        assert_eq!(store.status("")["locks"].as_array().unwrap().len(), 1);
    }
}

fn a_path_is_a_usage_error(kind: Kind) {
    let store = Store::of(kind);
    store.mutex("run ./file -- echo ran").run().exits(64).prints("").says("path");
    assert!(!store.path("file").exists());
}

fn a_server_can_be_given_by_its_host_name(kind: Kind) {
    let site = Site::start_at(kind, unused_address_on(Ipv4Addr::LOCALHOST), "");
    let store = Store::at(site.url().replace("127.0.0.1", "localhost"));
    let mut script = store.sh("mutex lock a; read -r _").start();
    script.read_line();
    let waiter = store.queue("a");
    script.close_stdin();
    waiter.granted().release();
}

fn the_record_of_revisions_does_not_get_a_key_for_each_name(kind: Kind) {
    let site = Site::start(kind, "");
    let script = "set -e; for n in $(seq 40); do mutex run $(seq -f $n-%g 64) -- true; done";
    site.store().sh(script).run().exits(0);
    // Names are filed in 1,024 shards, for each of which etcd has two keys.
    let shards = keys_but_history(&site).into_iter().filter(|key| !key.contains("/written/")).count();
    assert!(shards <= 1024 && keys_but_history(&site).len() <= 2 * shards);
}
