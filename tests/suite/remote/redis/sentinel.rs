//! A primary and its replica under Sentinel.

use std::fs;
use std::net::Ipv4Addr;

use super::{assert_kept, host_and_port, redis, replica_of, replicate, wait_for_info};
use crate::harness::{Launch, Server, Store, eventually, needs_program, tests, unused_address, unused_address_on};
use crate::remote::proxy::Proxy;
use crate::remote::site::{SHORT_LEASE, Site};

tests!(
    a_job_and_its_waiter_follow_a_planned_failover,
    a_waiter_follows_the_death_of_the_primary,
    no_job_on_the_old_primary_overlaps_one_on_the_new,
    a_job_and_what_has_no_process_follow_an_address_that_is_switched_late,
    a_renewal_on_the_old_primary_is_made_again_on_the_new,
    the_loss_of_a_replica_stops_no_job,
    tls_reaches_a_primary_that_is_named_only_by_its_ip_address,
    the_wrong_kind_of_url_gets_the_right_one,
    sentinels_may_have_the_same_password_or_none_or_their_own,
);

struct Group {
    primary: Site,
    replica: Site,
    sentinel: Server,
}

fn sentinel_of(primary: &Site, more: &str) -> Server {
    let monitor =
        format!("sentinel monitor main {} 1\nsentinel down-after-milliseconds main 3000", host_and_port(primary));
    Server::sentinel(unused_address(), &format!("{monitor}\n{more}")).started()
}

impl Group {
    fn start() -> Self {
        let primary = redis("");
        let replica = replica_of(&primary, "");
        let sentinel = sentinel_of(&primary, "");
        eventually("Sentinel has heard from the replica", || {
            sentinel.redis_cli("sentinel replicas main").contains("master-link-status\nok")
        });
        Self { primary, replica, sentinel }
    }

    /// The first Sentinel in its URL is down.
    fn store(&self) -> Store {
        Store::at(format!("redis+sentinel://{},{}/main?lease={SHORT_LEASE}s", unused_address(), self.sentinel.address))
    }

    /// Returns once the replica is a primary. The old one still is one too.
    fn fail_over(&self) {
        replicate(&self.primary, &self.replica);
        eventually("Sentinel begins the failover", || self.sentinel.redis_cli("sentinel failover main") == "OK\n");
        wait_for_info(&self.replica, "role:master");
        wait_for_info(&self.primary, "connected_slaves:0");
    }
}

fn a_job_and_its_waiter_follow_a_planned_failover() {
    let group = Group::start();
    let store = group.store();
    let holder = store.hold("a");
    let waiter = store.queue("a");
    group.fail_over();
    wait_for_info(&group.primary, "role:slave");
    assert_kept(&store, "a");
    store.assert_entries("a", 1, 1);
    let revision = holder.revision;
    holder.release();
    let next = waiter.granted();
    assert!(next.revision > revision);
    next.release();
}

fn a_waiter_follows_the_death_of_the_primary() {
    let mut group = Group::start();
    let store = group.store();
    let holder = store.hold_stubbornly("a --grace 1h");
    let next = store.succeed(&store, "a --wait forever").queued();
    group.primary.server.kill();
    next.runs_alone();
    holder.finish().exits(76);
}

fn no_job_on_the_old_primary_overlaps_one_on_the_new() {
    let group = Group::start();
    let (old, later) = (group.primary.store(), group.primary.store());
    let holder = old.hold_stubbornly("a --grace 1h");
    group.fail_over();
    let unreplicated = later.hold_stubbornly("b --grace 1h");
    let new = group.replica.store();
    for next in [new.succeed(&old, "a --wait forever"), new.succeed(&later, "b --wait forever")] {
        next.runs_alone();
    }
    holder.finish().exits(76);
    unreplicated.finish().exits(76);
}

fn a_job_and_what_has_no_process_follow_an_address_that_is_switched_late() {
    let group = Group::start();
    let (proxy, store) = Proxy::before(&group.primary.store());
    let holder = store.hold("a");
    group.fail_over();
    // If the old primary took these, the new one would never know.
    let calls = ["lock b -v --detach --ttl 1h --wait 1m", "run c -v --min-hold 1h --wait 1m -- true", "pause d -v"];
    let mut lasting = calls.map(|call| store.mutex(call).start());
    lasting.iter_mut().for_each(|call| _ = call.wait_until_says("lost a replica"));
    let new = group.replica.store();
    let rival = new.mutex("run a -- echo ran").start();
    // The job's connection outlives the switch, as with a changed DNS record.
    proxy.switch_to(group.replica.server.address);
    wait_for_info(&group.primary, "role:slave");

    rival.finish().exits(75);
    lasting.into_iter().for_each(|call| _ = call.finish().exits(0));
    assert_kept(&new, "a");
    ["b", "c", "d"].into_iter().for_each(|name| new.assert_taken(name));
    holder.release();
}

fn a_renewal_on_the_old_primary_is_made_again_on_the_new() {
    let group = Group::start();
    let (proxy, store) = Proxy::before(&group.primary.store());
    let token = store.detach("a");
    let expiry = |store: &Store| store.holders("a")[0]["expires"].as_str().unwrap().to_owned();
    let before = expiry(&store);
    group.fail_over();
    let renewal = store.mutex("renew --ttl 48h --token").arg(token).start();
    eventually("the old primary has the renewal", || expiry(&store)[..10] != before[..10]);
    proxy.switch_to(group.replica.server.address);
    renewal.finish().exits(0);
    assert_ne!(expiry(&group.replica.store())[..10], before[..10]);
}

fn the_loss_of_a_replica_stops_no_job() {
    let mut group = Group::start();
    let store = group.store();
    let holder = store.hold("a");
    let waiter = store.queue("a");
    group.replica.server.kill();
    wait_for_info(&group.primary, "connected_slaves:0");
    store.assert_free("b");
    assert_kept(&store, "a");
    holder.release();
    waiter.granted().release();
}

fn tls_reaches_a_primary_that_is_named_only_by_its_ip_address() {
    needs_program("openssl");
    let files = Store::local();
    let make = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 1 -subj /CN=redis \
                -addext subjectAltName=DNS:localhost -keyout key.pem -out cert.pem";
    files.sh(make).run().exits(0);
    let [cert, key] = ["cert.pem", "key.pem"].map(|file| files.path(file).display().to_string());
    let tls = |port: u16, before: &str| {
        let settings = ["port 0", &format!("tls-port {port}"), "tls-auth-clients no", "tls-replication yes"];
        let paths =
            [format!("tls-cert-file {cert}"), format!("tls-ca-cert-file {cert}"), format!("tls-key-file {key}")];
        settings.map(String::from).iter().chain(&paths).map(|line| format!("{before}{line}\n")).collect::<String>()
    };
    let (primary, sentinel) = (unused_address(), unused_address_on(Ipv4Addr::LOCALHOST));
    let _primary = Server::redis(primary, &tls(primary.port(), "--")).started();
    let lines = format!("{}sentinel monitor main {} {} 1", tls(sentinel.port(), ""), primary.ip(), primary.port());
    let _sentinel = Server::sentinel(sentinel, &lines).started();

    let url = format!("rediss+sentinel://localhost:{}/main?lease={SHORT_LEASE}s", sentinel.port());
    Store::at(format!("{url}&cacert={cert}")).assert_free("a");
    Store::at(url).mutex("run a -- echo ran").run().exits(69).prints("").says("certificate");
}

fn the_wrong_kind_of_url_gets_the_right_one() {
    let primary = redis("");
    let sentinel = sentinel_of(&primary, "");
    for (url, advice) in [
        (format!("redis://{}", sentinel.address), "redis+sentinel://"),
        (format!("redis://alice:secret@{}/1", sentinel.address), "redis+sentinel://"),
        (format!("redis+sentinel://{}/other", sentinel.address), "SENTINEL MASTERS"),
        (format!("redis+sentinel://{}/main", primary.server.address), "not a Sentinel"),
    ] {
        Store::at(url).mutex("run a --wait forever -- echo ran").run().exits(69).prints("").says(advice);
    }
}

fn sentinels_may_have_the_same_password_or_none_or_their_own() {
    let primary = redis("--requirepass hunter2");
    let store = |sentinel: &Server, more: &str| {
        Store::at(format!("redis+sentinel://:hunter2@{}/main/2?lease={SHORT_LEASE}s{more}", sentinel.address))
    };
    let [none, same, own] = ["", "requirepass hunter2", "requirepass other"]
        .map(|login| sentinel_of(&primary, &format!("sentinel auth-pass main hunter2\n{login}")));
    let first = store(&none, "");
    let _holder = first.hold("a");
    store(&same, "").assert_taken("a");
    store(&own, "").mutex("status").run().exits(69).says("sentinel-password-file").never_shows("hunter2");
    fs::write(first.path("password"), "other\n").unwrap();
    store(&own, &format!("&sentinel-password-file={}", first.path("password").display())).assert_taken("a");
}
