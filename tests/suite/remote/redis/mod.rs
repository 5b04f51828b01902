//! The ways in which a Redis can be set up, can fail, or can forget.

mod cluster;
mod cost;
mod data_loss;
mod failover;
mod load;
mod sentinel;
mod setup;

use super::site::{SHORT_LEASE, Site};
use crate::harness::{Kind, Launch, Store, command, eventually, unused_address};

/// A server that its peers know by the address that it listens on.
fn redis(options: &str) -> Site {
    let address = unused_address();
    let common = format!("--repl-diskless-sync-delay 0 --replica-announce-ip {}", address.ip());
    Site::start_at(Kind::Redis, address, &format!("{common} {options}"))
}

/// As `REPLICAOF` and its like take an address.
fn host_and_port(site: &Site) -> String {
    site.server.address.to_string().replace(':', " ")
}

fn replica_of(primary: &Site, options: &str) -> Site {
    let replica = redis(&format!("--replicaof {} {options}", host_and_port(primary)));
    wait_until_in_sync(&replica);
    replica
}

fn wait_until_in_sync(replica: &Site) {
    wait_for_info(replica, "master_link_status:up");
}

#[track_caller]
fn wait_for_info(site: &Site, line: &str) {
    // Sentinel disconnects all clients of a server whose role it changes, so a try may fail.
    let mut info = command("redis-cli");
    info.args(["-u", &format!("redis://{}", site.server.address), "info"]);
    eventually(&format!("Redis says {line}"), || info.run().stdout.contains(line));
}

/// Waits until the replica has all that the primary has now.
fn replicate(primary: &Site, replica: &Site) {
    let offset = |site: &Site| -> u64 {
        let info = site.server.redis_cli("info replication");
        info.lines().find_map(|line| line.strip_prefix("master_repl_offset:")).unwrap().parse().unwrap()
    };
    let written = offset(primary);
    eventually("the replica has caught up", || offset(replica) >= written);
}

/// Asserts that the name stays taken for longer than a hold that is not renewed could last.
#[track_caller]
fn assert_kept(store: &Store, name: &str) {
    store.assert_taken(&format!("{name} --wait {}", SHORT_LEASE + 1));
}
