//! What callers cost the server, by its own count.

use std::collections::VecDeque;
use std::io::{Write, read_to_string};
use std::net::TcpStream;

use crate::harness::{Kind, Launch, Store, eventually, tests};
use crate::remote::site::Site;

tests!(a_join_and_a_hand_off_cost_no_more_in_a_long_queue, history_and_timers_do_not_pile_up);

fn bytes_sent(site: &Site) -> f64 {
    let mut connection = TcpStream::connect(site.server.address).unwrap();
    connection.write_all(b"GET /metrics HTTP/1.0\r\n\r\n").unwrap();
    let metrics = read_to_string(connection).unwrap();
    let value = metrics.lines().find_map(|line| line.strip_prefix("etcd_network_client_grpc_sent_bytes_total "));
    value.unwrap().parse().unwrap()
}

fn a_join_and_a_hand_off_cost_no_more_in_a_long_queue() {
    let site = Site::start(Kind::Etcd, "");
    let [short, long] = [5, 100].map(|length| {
        // With this lease nobody renews meanwhile.
        let store = Store::at(format!("etcd://{}?lease=1h&prefix={length}", site.server.address));
        let mut holder = store.hold("a");
        // After a long wait, any other waiter would read the queue for its message.
        let silent_waiter = || store.queue("a --on-locked succeed");
        let mut queue: VecDeque<_> = (0..10).map(|_| silent_waiter()).collect();
        let crowd = Store::at(&store.address);
        let _crowd: Vec<_> = (0..length).map(|_| crowd.queue("a")).collect();
        crowd.suspend_mutex_processes();
        let before = bytes_sent(&site);
        for _ in 0..10 {
            queue.push_back(silent_waiter());
            holder.release();
            holder = queue.pop_front().unwrap().granted();
        }
        bytes_sent(&site) - before
    });
    assert!(long < short * 1.5, "{short} bytes in the short queue, and {long} in the long one");
}

fn history_and_timers_do_not_pile_up() {
    let site = Site::start(Kind::Etcd, "");
    let store = site.store();
    store.sh("set -e; for _ in $(seq 100); do mutex run a -- true; done").run().exits(0);
    assert!(site.keys().len() < 40, "{:?}", site.keys());

    let token = store.detach("b c");
    for _ in 0..3 {
        store.mutex("renew --ttl 2h --token").arg(&token).run().exits(0);
    }
    store.mutex("unlock --token").arg(&token).run().exits(0);
    eventually("no lease is left", || site.server.etcdctl("lease list").contains("found 0"));
}
