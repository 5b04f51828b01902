//! What callers cost the server.

use crate::harness::{Kind, Store, tests};
use crate::remote::proxy::Proxy;

tests!(a_waiter_reads_no_more_of_a_long_queue_than_of_a_short_one);

fn a_waiter_reads_no_more_of_a_long_queue_than_of_a_short_one() {
    let store = Store::of(Kind::Redis);
    let _holder = store.hold("a");
    let mut waiters = Vec::new();
    let [short, long] = [6, 60].map(|length| {
        waiters.resize_with(length, || store.queue("a"));
        let (proxy, host) = Proxy::before(&store);
        host.queue("a").give_up();
        proxy.longest_reply()
    });
    assert!(long < short * 3 / 2, "{long} bytes against {short}");
}
