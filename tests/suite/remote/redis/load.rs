//! A Redis that is full, busy, loading or failing to save, and one with a long queue.

use std::fs;
use std::time::Duration;

use super::{assert_kept, redis, wait_for_info};
use crate::harness::{Kind, LEASE, Launch, Store, eventually, tests};
use crate::remote::proxy::{Link, Proxy};
use crate::remote::site::Site;

tests!(
    a_job_outlasts_a_server_that_is_slow_to_renew,
    a_full_server_is_an_outage_that_costs_nobody_a_lease,
    a_busy_server_is_an_outage,
    a_loading_server_is_an_outage,
    a_server_that_cannot_save_is_an_outage,
    a_primary_that_lacks_the_replicas_to_write_is_an_outage,
    a_step_forward_of_the_clock_ends_no_running_job,
    a_step_back_of_the_clock_does_not_keep_the_lock_of_a_dead_host,
    a_lost_reply_to_an_early_release_spares_the_job,
);

/// Asserts that a call fails with that cause, while one with a `--wait` gets its turn after `mend`.
#[track_caller]
fn assert_outage(site: &Site, cause: &str, mend: impl FnOnce()) {
    let store = site.store();
    let patient = store.mutex("run patient --wait forever -- echo ran").start();
    store.mutex("run hasty -- echo ran").run().exits(69).prints("").says(cause);
    mend();
    patient.finish().exits(0).prints("ran\n");
}

fn a_full_server_is_an_outage_that_costs_nobody_a_lease() {
    let site = redis("--maxmemory-policy noeviction");
    let store = site.store();
    let holder = store.hold("a");
    let waiter = store.queue("a");
    site.server.redis_cli("config set maxmemory 1");
    // Those who are there can even reconnect.
    site.server.redis_cli("client kill type pubsub");
    site.server.redis_cli("script flush");
    assert_outage(&site, "out of memory", || {
        store.assert_entries("a", 1, 1);
        holder.release();
        waiter.granted().release();
        site.server.redis_cli("config set maxmemory 0");
    });
}

fn a_busy_server_is_an_outage() {
    let site = redis("--lua-time-limit 10");
    let store = site.store();
    store.assert_free("a");
    let url = format!("redis://{}", site.server.address);
    let _script = store.command("redis-cli").args(["-u", &url, "eval", "while true do end", "0"]).start();
    eventually("Redis is busy", || site.server.redis_cli("ping").contains("BUSY"));
    assert_outage(&site, "busy", || drop(site.server.redis_cli("script kill")));
}

fn a_loading_server_is_an_outage() {
    let site = redis("--key-load-delay 50000 --loading-process-events-interval-bytes 1024 --rdbcompression no");
    let store = site.store();
    let run = |words: &[&str]| {
        store.command("redis-cli").args(["-u", &format!("redis://{}", site.server.address)]).args(words).run().exits(0)
    };
    run(&["eval", "for i = 1, 2000 do redis.call('SET', i, string.rep('x', 1024)) end", "0"]);
    run(&["save"]);
    let mut site = site;
    site.server.kill();
    site.server.spawn();
    eventually("Redis is loading", || store.mutex("status").run().stderr.contains("loading"));
    assert_outage(&site, "loading", || drop(site.server.redis_cli("config set key-load-delay 0")));
}

fn a_server_that_cannot_save_is_an_outage() {
    let site = redis("");
    site.store().assert_free("a");
    // Not even root can rename a file over a directory.
    let obstacle = site.server.dir().join("dump.rdb");
    fs::create_dir(&obstacle).unwrap();
    let url = format!("redis://{}", site.server.address);
    site.store().command("redis-cli").args(["-u", &url, "config", "set", "save", "3600 1"]).run().exits(0);
    site.server.redis_cli("bgsave");
    wait_for_info(&site, "rdb_last_bgsave_status:err");
    site.store().mutex("status").run().exits(0);
    assert_outage(&site, "cannot save", || {
        fs::remove_dir(obstacle).unwrap();
        site.server.redis_cli("save");
    });
}

fn a_primary_that_lacks_the_replicas_to_write_is_an_outage() {
    let site = redis("");
    site.store().assert_free("a");
    site.server.redis_cli("config set min-replicas-to-write 1");
    assert_outage(&site, "min-replicas-to-write", || drop(site.server.redis_cli("config set min-replicas-to-write 0")));
}

/// The script adds a stored offset to the server's clock, so raising that is a step forward.
fn a_step_forward_of_the_clock_ends_no_running_job() {
    let site = redis("");
    let store = site.store();
    let holder = store.hold("a");
    for _ in 0..3 {
        site.server.redis_cli("hincrby mutex:{locks}:meta offset 3600000");
        store.assert_taken("a");
    }
    assert_kept(&store, "a");
    holder.release();
}

fn a_step_back_of_the_clock_does_not_keep_the_lock_of_a_dead_host() {
    let site = redis("");
    let (store, host) = (site.store(), site.store());
    store.assert_free("a");
    site.server.redis_cli("hincrby mutex:{locks}:meta offset 3600000");
    let _holder = host.hold("a");
    host.kill_processes();
    site.server.redis_cli("hincrby mutex:{locks}:meta offset -3600000");
    store.assert_free("a --wait forever");
}

fn a_lost_reply_to_an_early_release_spares_the_job() {
    let store = Store::of(Kind::Redis);
    let release_unheard = |names, released| {
        let (proxy, host) = Proxy::before(&store);
        let job = r#"echo ready; read -r _; mutex unlock "$0" --token "$MUTEX_TOKEN" --store "$1"; read -r _ || :"#;
        let mut holder = host.mutex(&format!("run {names} -- sh -c")).args([job, released, &store.address]).start();
        holder.read_line();
        proxy.set_at_request("\r\nsave\r\n", Link::OneWay, || holder.send_line(""));
        proxy.set(Link::Broken);
        proxy.set(Link::Up);
        (holder, host, proxy)
    };
    let jobs = [release_unheard("only", "only"), release_unheard("one kept", "one")];
    store.assert_taken(&format!("kept --wait {}", LEASE.as_secs() + 1));
    store.assert_free("only one");
    for (mut holder, _host, _proxy) in jobs {
        holder.close_stdin();
        holder.finish().exits(0);
    }
}

/// A renewal is tried on a new connection after a sixth of the lease, and each reply takes longer than that.
fn a_job_outlasts_a_server_that_is_slow_to_renew() {
    let store = Store::of(Kind::Redis);
    let (proxy, host) = Proxy::before(&Store::at(store.address.replace(&format!("={}s", LEASE.as_secs()), "=12s")));
    let holder = host.hold("a --wait forever");
    // By then it has nothing left to do but renew.
    store.assert_taken("a --wait 3");
    proxy.delay_replies(Duration::from_millis(2300));
    store.assert_taken("a --wait 12");
    proxy.delay_replies(Duration::ZERO);
    holder.release();
}
