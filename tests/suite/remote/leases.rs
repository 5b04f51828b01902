//! A lease keeps a hold as long as its host lives and is heard, and no longer.

use super::proxy::{Link, Proxy};
use crate::harness::{Kind, LEASE, Launch, Signal, Store, is_alive, on_every_server};

on_every_server!(
    every_kind_of_hold_outlasts_the_lease,
    a_job_of_five_leases_is_exclusive_until_its_host_dies,
    a_cut_off_job_is_dead_before_the_next_starts,
    a_lost_lease_stops_the_descendants_of_the_job,
    a_suspended_mutex_lets_no_job_overlap,
    a_waiter_suspended_past_its_lease_does_not_run_beside_the_holder,
);

/// A wait that sees any unrenewed lease end: etcd looks for those only twice a second.
fn past_the_lease() -> String {
    format!("--wait {}", LEASE.as_secs() + 2)
}

fn every_kind_of_hold_outlasts_the_lease(kind: Kind) {
    let store = Store::of(kind);
    let run = store.hold("run");
    let waiter = store.queue("run");
    store.mutex("lock owned").run().exits(0);
    let gone = Store::at(&store.address);
    gone.detach("detached");
    gone.assert_free("resting --min-hold 1h");
    drop(gone);

    store.assert_taken(&format!("run {}", past_the_lease()));
    for name in ["owned", "detached", "resting"] {
        store.assert_taken(name);
    }
    store.assert_entries("run", 1, 1);
    run.release();
    waiter.granted().release();
}

fn a_job_of_five_leases_is_exclusive_until_its_host_dies(kind: Kind) {
    let store = Store::at(Store::of(kind).address.replace(&format!("={}s", LEASE.as_secs()), "=2s"));
    let host = Store::at(&store.address);
    let mut holder = host.hold_stubbornly("a");
    let _waiter = host.queue("a");
    store.assert_taken("a --wait 10");
    assert!(holder.is_running());
    host.kill_processes();
    store.assert_free("a --wait 4");
}

fn a_cut_off_job_is_dead_before_the_next_starts(kind: Kind) {
    let store = Store::of(kind);
    let cut_off = |name, link| {
        let (proxy, host) = Proxy::before(&store);
        let holder = host.hold_stubbornly(&format!("{name} --grace 1h"));
        let next = store.succeed(&host, &format!("{name} --wait forever")).queued();
        proxy.set(link);
        (holder, next, host, proxy)
    };
    for (holder, next, _host, _proxy) in [cut_off("a", Link::Broken), cut_off("b", Link::Stalled)] {
        next.runs_alone();
        holder.finish().exits(76).says("lost");
    }
}

fn a_lost_lease_stops_the_descendants_of_the_job(kind: Kind) {
    let (proxy, host) = Proxy::before(&Store::of(kind));
    let job = "trap 'echo asked to stop; exit' TERM; sleep 600 & echo $!; wait";
    let mut holder = host.mutex("run a -E succeed -c").arg(job).start();
    let sleeper = holder.read_line().parse().unwrap();
    proxy.set(Link::Stalled);
    holder.finish().exits(76).shows("asked to stop");
    assert!(!is_alive(sleeper));
}

fn a_suspended_mutex_lets_no_job_overlap(kind: Kind) {
    let store = Store::of(kind);
    let holder = store.hold_stubbornly("a");
    holder.signal(Signal::SIGSTOP);
    // Either the lease is still renewed or the job is stopped in time.
    let mut next = store.mutex(&format!("run a -E succeed {} -- flock --nonblock witness true", past_the_lease()));
    next.run().exits(0);
}

fn a_waiter_suspended_past_its_lease_does_not_run_beside_the_holder(kind: Kind) {
    let store = Store::of(kind);
    let first = store.hold("a");
    let host = Store::at(&store.address);
    let sleeper = host.succeed(&store, "a --wait forever").queued();
    host.signal_processes(Signal::SIGSTOP);
    first.release();
    let second = store.hold_stubbornly("a --wait forever");

    host.signal_processes(Signal::SIGCONT);
    store.wait_for_waiters("a", 1);
    let age = store.waiters("a")[0]["age_seconds"].as_f64().unwrap();
    assert!((1.0..3600.0).contains(&age), "it has waited for {age} s");
    drop(second);
    sleeper.runs_alone();
}
