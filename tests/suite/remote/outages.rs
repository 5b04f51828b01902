//! Servers that are away, slow to answer, or come back with nothing.

use std::net::TcpListener;
use std::thread::sleep;

use super::proxy::{Link, Proxy};
use super::site::Site;
use crate::harness::{Kind, LEASE, Launch, Signal, Store, eventually, on_every_server, unused_address};

on_every_server!(
    an_unreachable_store_is_69_for_every_command,
    a_server_that_never_answers_is_69,
    a_short_outage_disturbs_nothing,
    a_release_during_a_short_outage_reaches_the_waiter,
    a_wait_rides_out_a_long_outage,
    a_wait_that_ends_in_an_outage_is_69,
    a_lost_reply_never_runs_a_job_twice_or_leaves_an_entry,
    a_lost_reply_never_makes_a_second_entry,
    a_lost_reply_causes_no_revision_conflict,
    a_lost_reply_does_not_fail_a_detached_step,
    a_frozen_server_stops_the_job_and_recovers,
    a_server_restarted_empty_stops_the_jobs_and_recovers,
    a_renewal_that_arrives_after_the_hold_has_passed_on_is_77,
    a_detached_grant_unheard_for_a_lease_ends_as_one_hold,
);

fn an_unreachable_store_is_69_for_every_command(kind: Kind) {
    let address = unused_address();
    let store = Store::at(kind.url(address));
    let calls = [
        "run a -q --on-locked succeed -- echo ran",
        "run a --wait 0.5 -- echo ran",
        "run a --background -- echo ran",
        "lock a",
        "lock a --detach --ttl 1h",
        "unlock a",
        "unlock a --force",
        "renew a --ttl 1h",
        "status",
        "status --check",
        "revision a",
    ];
    for call in calls.map(|call| store.mutex(call).start()) {
        call.finish().exits(69).prints("").says(&address.to_string());
    }
}

fn a_server_that_never_answers_is_69(kind: Kind) {
    let listener = TcpListener::bind(unused_address()).unwrap();
    let store = Store::at(kind.url(listener.local_addr().unwrap()));
    store.mutex("run a -- echo ran").run().exits(69).prints("");
}

fn a_short_outage_disturbs_nothing(kind: Kind) {
    let store = Store::of(kind);
    let (proxy, host) = Proxy::before(&store);
    let holder = host.hold("a");
    let first = host.queue("a");
    let second = store.queue("a");
    for link in [Link::Broken, Link::Stalled] {
        proxy.set(link);
        sleep(LEASE / 4);
        proxy.set(Link::Up);
        store.assert_taken(&format!("a --wait {}", LEASE.as_secs_f32() / 2.0));
    }
    store.assert_entries("a", 1, 2);
    holder.release();
    first.granted().release();
    second.granted().release();
}

fn a_release_during_a_short_outage_reaches_the_waiter(kind: Kind) {
    let store = Store::of(kind);
    let (proxy, host) = Proxy::before(&store);
    let holder = store.hold("a");
    let waiter = host.queue("a");
    proxy.set(Link::Broken);
    holder.release();
    proxy.set(Link::Up);
    waiter.granted().release();
}

fn a_wait_rides_out_a_long_outage(kind: Kind) {
    let store = Store::of(kind);
    let (proxy, host) = Proxy::before(&store);
    let holder = store.hold("a");
    let mut early = host.mutex("run a -v --wait forever -- echo ran").start();
    early.wait_until_says(" queued");
    proxy.set(Link::Broken);
    let late = host.mutex("run a --wait 1h -- echo ran").start();
    holder.release();
    store.wait_until_free("a");
    proxy.set(Link::Up);
    early.finish().exits(0).prints("ran\n");
    late.finish().exits(0).prints("ran\n");
}

fn a_wait_that_ends_in_an_outage_is_69(kind: Kind) {
    let store = Store::of(kind);
    let (proxy, host) = Proxy::before(&store);
    let _holder = store.hold("a");
    let timed = host.queue("a --on-locked succeed --wait 3");
    let endless = host.queue("a");
    proxy.set(Link::Broken);
    timed.mutex.finish().exits(69).prints("");
    endless.give_up();
}

fn a_lost_reply_never_runs_a_job_twice_or_leaves_an_entry(kind: Kind) {
    let store = Store::of(kind);
    let (proxy, host) = Proxy::before(&store);
    proxy.lose_each_reply(|| {
        host.assert_free("a b --wait 1m");
        store.mutex("status --check").run().exits(0);
    });
}

fn a_lost_reply_never_makes_a_second_entry(kind: Kind) {
    let store = Store::of(kind);
    let (proxy, host) = Proxy::before(&store);
    proxy.lose_each_reply(|| {
        let holder = store.hold("a");
        let waiter = host.queue("a --max-queue 1");
        store.assert_entries("a", 1, 1);
        holder.release();
        let holder = waiter.granted();
        store.assert_entries("a", 1, 0);
        holder.release();
    });
}

fn a_lost_reply_causes_no_revision_conflict(kind: Kind) {
    let store = Store::of(kind);
    let (proxy, host) = Proxy::before(&store);
    proxy.lose_each_reply(|| {
        let revision = store.mutex("revision a").run().exits(0).line();
        host.assert_free(&format!("a --wait 1m --if-revision {revision}"));
    });
}

fn a_lost_reply_does_not_fail_a_detached_step(kind: Kind) {
    let store = Store::of(kind);
    let (proxy, host) = Proxy::before(&store);
    proxy.lose_each_reply(|| {
        let token = host.detach("a --wait 1m");
        host.mutex("renew --ttl 2h --token").arg(&token).run().exits(0);
        store.assert_entries("a", 1, 0);
        host.mutex("unlock --token").arg(&token).run().exits(0);
        store.assert_entries("a", 0, 0);
    });
}

fn a_frozen_server_stops_the_job_and_recovers(kind: Kind) {
    let site = Site::start(kind, "");
    let store = site.store();
    let holder = store.hold_stubbornly("a --grace 1h");
    let next = store.succeed(&store, "a --wait forever").queued();
    site.server.signal(Signal::SIGSTOP);
    holder.finish().exits(76);
    site.server.signal(Signal::SIGCONT);
    next.runs_alone();
    store.wait_until_free("a");
}

fn a_server_restarted_empty_stops_the_jobs_and_recovers(kind: Kind) {
    let mut site = Site::start(kind, "");
    let store = site.store();
    let before = store.hold("b");
    let holder = store.hold_stubbornly("a --grace 1h");
    let waiter = store.queue("b");
    site.restart_empty();
    // Redis loses its data in every restart. An etcd without its disk is another store.
    if kind == Kind::Redis {
        store.succeed(&store, "a").runs_alone();
    }
    holder.finish().exits(76);
    before.mutex.finish().exits(76);
    assert!(waiter.granted().revision > before.revision);
}

fn a_renewal_that_arrives_after_the_hold_has_passed_on_is_77(kind: Kind) {
    let store = Store::of(kind);
    let (proxy, host) = Proxy::before(&store);
    // Only a request that writes the entry carries its note.
    let token = store.detach("a --note marked");
    let late =
        proxy.set_at_request("marked", Link::Stalled, || host.mutex("renew --ttl 2h --token").arg(&token).start());
    store.mutex("renew --ttl 0.1 --token").arg(&token).run().exits(0);
    let successor = store.hold("a --wait forever");
    proxy.set(Link::Up);
    late.finish().exits(77);
    store.assert_entries("a", 1, 0);
    successor.release();
}

fn a_detached_grant_unheard_for_a_lease_ends_as_one_hold(kind: Kind) {
    let store = Store::of(kind);
    let (proxy, host) = Proxy::before(&store);
    let mut lock = host.mutex("lock a --detach --ttl 1h --wait 10m --note marked");
    let step = proxy.set_at_request("marked", Link::OneWay, || lock.start());
    eventually("the server has granted it", || store.holders("a").len() == 1);
    proxy.set(Link::Broken);
    sleep(LEASE * 3 / 2);
    proxy.set(Link::Up);
    let token = step.finish().exits(0).line();
    store.assert_entries("a", 1, 0);
    store.mutex("unlock --token").arg(token).run().exits(0);
    store.assert_free("a");
}
