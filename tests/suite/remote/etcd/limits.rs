//! etcd's limits on the size of a transaction, and of its database.

use crate::harness::{Kind, Launch, Store, eventually, tests};
use crate::remote::proxy::{Link, Proxy};
use crate::remote::site::{SHORT_LEASE, Site};

tests!(
    a_grant_of_many_names_fails_if_any_of_them_was_taken_meanwhile,
    a_waiter_for_many_long_names_gets_them_all,
    a_full_database_is_an_outage_that_costs_no_hold_and_no_place,
);

fn a_grant_of_many_names_fails_if_any_of_them_was_taken_meanwhile() {
    let names: String = (0..64).map(|n| format!("n{n} ")).collect();
    for taken in ["n0", "n31", "n63"] {
        let store = Store::of(Kind::Etcd);
        let (proxy, host) = Proxy::before(&store);
        // Only the request that writes the entries carries their note.
        let mut run = host.mutex(&format!("run {names} --note marked -- echo ran"));
        let late = proxy.set_at_request("marked", Link::Stalled, || run.start());
        let holder = store.hold(taken);
        proxy.set(Link::Up);
        late.finish().exits(75).prints("");
        assert_eq!(store.status("")["locks"].as_array().unwrap().len(), 1);
        store.assert_entries(taken, 1, 0);
        holder.release();
    }
}

fn a_waiter_for_many_long_names_gets_them_all() {
    let store = Store::of(Kind::Etcd);
    // Each of these characters takes six bytes in a key.
    let names: String = (0..64).map(|n| format!("{}{n} ", "é".repeat(255))).collect();
    let holder = store.hold(&names);
    let waiter = store.queue(&format!("{names} --min-hold 1h"));
    holder.release();
    waiter.granted().release();
    assert_eq!(store.status("")["locks"].as_array().unwrap().len(), 64);
}

fn a_full_database_is_an_outage_that_costs_no_hold_and_no_place() {
    let site = Site::start(Kind::Etcd, "--quota-backend-bytes 2000000");
    let (store, server) = (site.store(), &site.server);
    let mut holder = store.hold("a");
    let (first, second) = (store.queue("a"), store.queue("a"));
    let fill = format!("head -c 500000 /dev/zero | etcdctl --endpoints {} put filler", server.address);
    eventually("the database is full", || store.sh(&fill).run().stderr.contains("space exceeded"));

    let patient = store.mutex("run b --wait forever -- echo ran").start();
    store
        .mutex(&format!("run b --wait {} -- echo ran", 2 * SHORT_LEASE))
        .run()
        .exits(69)
        .prints("")
        .says("alarm disarm");
    assert!(holder.mutex.is_running());

    let deleted: serde_json::Value = serde_json::from_str(&server.etcdctl("del -w json filler")).unwrap();
    server.etcdctl(&format!("compact --physical {}", deleted["header"]["revision"]));
    server.etcdctl("defrag");
    server.etcdctl("alarm disarm");
    patient.finish().exits(0).prints("ran\n");
    holder.release();
    first.granted().release();
    second.granted().release();
}
