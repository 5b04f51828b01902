//! etcd behind `etcd grpc-proxy`.

use crate::harness::{Kind, Launch, Process, Store, command, eventually, tests, unused_address};
use crate::remote::site::{SHORT_LEASE, Site};

tests!(holds_outlast_their_lease_and_are_handed_on, the_proxy_does_not_keep_the_lease_of_a_frozen_host);

/// The proxy, and the store as seen through it.
fn proxy_before(site: &Site) -> (Process, Store) {
    let (server, address) = (site.server.address.to_string(), unused_address().to_string());
    let mut etcd = command("etcd");
    etcd.args(["grpc-proxy", "start", "--endpoints", &server, "--listen-addr", &address]);
    let proxy = etcd.current_dir(site.server.dir()).start();
    let store = Store::at(site.url().replace(&server, &address));
    eventually("the proxy serves", || store.mutex("status").run().status.success());
    (proxy, store)
}

fn holds_outlast_their_lease_and_are_handed_on() {
    let site = Site::start(Kind::Etcd, "");
    let (_proxy, store) = proxy_before(&site);
    let names: String = (0..64).map(|n| format!("n{n} ")).collect();
    let (holder, forced) = (store.hold(&names), store.hold("b"));
    let (first, second) = (store.queue(&names), store.queue("n0 --shared"));
    store.assert_taken(&format!("n0 --wait {}", 3 * SHORT_LEASE));
    holder.release();
    first.granted().release();
    second.granted().release();

    store.mutex("unlock --force b").run().exits(0);
    forced.mutex.finish().exits(76);
    store.mutex("unlock --token").arg(store.detach("b")).run().exits(0);
    store.assert_free("b");
}

fn the_proxy_does_not_keep_the_lease_of_a_frozen_host() {
    let site = Site::start(Kind::Etcd, "");
    let (_proxy, host) = proxy_before(&site);
    let _holder = host.hold("a");
    site.store().assert_taken(&format!("a --wait {SHORT_LEASE}"));
    host.suspend_mutex_processes();
    site.store().assert_free("a --wait 30");
}
