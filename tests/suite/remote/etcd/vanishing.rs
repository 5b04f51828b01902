//! Holds whose leases end before their time.

use crate::harness::{Kind, Launch, Store, tests};
use crate::remote::proxy::{Link, Proxy};
use crate::remote::site::Site;

tests!(
    a_revoked_lease_stops_the_job_and_is_recorded,
    a_holder_that_cannot_hear_of_its_revoked_lease_is_not_overlapped,
    a_dead_host_frees_more_names_than_a_transaction_takes,
    a_waiter_whose_lease_is_revoked_still_gets_its_turn,
    a_user_who_may_only_read_sees_a_vanished_holder,
);

/// Of the caller with a key that has this text in it.
fn revoke_lease(site: &Site, text: &str) {
    let key = site.keys().into_iter().find(|key| key.contains(text)).unwrap();
    let found: serde_json::Value = serde_json::from_str(&site.server.etcdctl(&format!("get -w json {key}"))).unwrap();
    site.server.etcdctl(&format!("lease revoke {:x}", found["kvs"][0]["lease"].as_u64().unwrap()));
}

fn a_revoked_lease_stops_the_job_and_is_recorded() {
    let site = Site::start(Kind::Etcd, "");
    let store = site.store();
    let holder = store.hold_stubbornly("a --grace 1h");
    let next = store.succeed(&store, "a --wait forever").queued();
    revoke_lease(&site, "/alive");
    holder.finish().exits(76);
    next.runs_alone();
    let history = store.mutex("history a --json").run().exits(0).json();
    assert_eq!(history["locks"][0]["holds"][1]["outcome"], "lost", "{history:#}");
}

fn a_holder_that_cannot_hear_of_its_revoked_lease_is_not_overlapped() {
    let site = Site::start(Kind::Etcd, "");
    let store = site.store();
    let (proxy, host) = Proxy::before(&store);
    let holder = host.hold_stubbornly("a --grace 1h");
    proxy.set(Link::Stalled);
    revoke_lease(&site, "/alive");
    // Even a caller with no --wait sits that time out.
    store.succeed(&host, "a").runs_alone();
    holder.finish().exits(76);
}

fn a_dead_host_frees_more_names_than_a_transaction_takes() {
    let site = Site::start(Kind::Etcd, "");
    let (store, host) = (site.store(), site.store());
    let names = |stem: &str| (0..64).map(|n| format!("{stem}{n} ")).collect::<String>();
    let _holders = ["a", "b", "c"].map(|stem| host.hold(&names(stem)));
    host.kill_processes();
    store.wait_until_free("");
    store.assert_free(&names("b"));
}

fn a_waiter_whose_lease_is_revoked_still_gets_its_turn() {
    let site = Site::start(Kind::Etcd, "");
    let store = site.store();
    let holder = store.hold("a");
    let waiter = store.queue("a");
    revoke_lease(&site, "/queue/");
    store.wait_for_waiters("a", 1);
    holder.release();
    waiter.granted().release();
}

fn a_user_who_may_only_read_sees_a_vanished_holder() {
    let site = Site::start(Kind::Etcd, "--bcrypt-cost 4");
    let host = site.store();
    let _holder = host.hold("a");
    host.kill_processes();
    revoke_lease(&site, "/alive");
    for step in [
        "user add monitor:secret",
        "role add readers",
        "role grant-permission --prefix readers read mutex/",
        "user grant-role monitor readers",
        "user add root:other",
        "auth enable",
    ] {
        site.server.etcdctl(step);
    }
    Store::at(site.url().replace("://", "://monitor:secret@")).assert_entries("a", 1, 0);
}
