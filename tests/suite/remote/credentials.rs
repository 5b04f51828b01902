//! Passwords: where they come from, and that they go nowhere but to the server.

use std::fs;

use super::site::{SHORT_LEASE, Site};
use crate::harness::{Kind, Launch, Server, Store, on_every_server, tests, unused_address};

tests!(
    #[cfg(feature = "redis")]
    redis_takes_a_password_without_a_user,
    #[cfg(feature = "etcd")]
    a_restart_of_etcd_that_ends_every_session_disturbs_nothing,
    #[cfg(feature = "redis")]
    a_redis_without_hello_does_not_get_the_password_shown,
    #[cfg(feature = "redis")]
    a_redis_user_without_channels_is_refused_before_the_job_runs,
);

on_every_server!(
    a_password_is_used_and_never_shown,
    a_password_is_not_shown_in_errors,
    a_password_from_a_pipe_lasts_as_long_as_the_lock,
);

/// Every spelling of the password begins with this.
const SECRET: &str = "hunter2";
const PASSWORD: &str = "hunter2@:/%?&";
const ESCAPED: &str = "hunter2%40%3A%2F%25%3F%26";

/// A server that admits `alice`, and only to the keys of the default prefix.
fn guarded(kind: Kind) -> Site {
    if kind == Kind::Redis {
        let manual = include_str!("../../../docs/stores/redis.md");
        let rules = manual.lines().find_map(|line| line.strip_prefix("ACL SETUSER NAME on >PASSWORD ")).unwrap();
        return Site::start(kind, &format!("--requirepass other --user alice on >{PASSWORD} {rules}"));
    }
    if kind == Kind::Postgres {
        let server = Server::postgres(unused_address(), "");
        server.admit("host all all all scram-sha-256");
        let server = server.started();
        server.psql(&format!("CREATE ROLE alice LOGIN PASSWORD '{PASSWORD}'; CREATE SCHEMA mutex AUTHORIZATION alice"));
        return Site { kind, server };
    }
    let site = Site::start(kind, "--bcrypt-cost 4");
    for step in [
        &format!("user add alice:{PASSWORD}"),
        "role add locks",
        "role grant-permission --prefix locks readwrite mutex/",
        "user grant-role alice locks",
        "user add root:other",
        "auth enable",
    ] {
        site.server.etcdctl(step);
    }
    site
}

fn url(site: &Site, credentials: &str) -> String {
    site.url().replace("://", &format!("://{credentials}@"))
}

fn a_password_is_used_and_never_shown(kind: Kind) {
    let site = guarded(kind);
    let store = Store::at(url(&site, &format!("alice:{ESCAPED}")));
    let holder = store.hold("a");
    let waiter = store.queue("a");
    for (call, code) in [("status", 0), ("status --json", 0), ("run a -v -- true", 75), ("unlock a", 77)] {
        store.mutex(call).run().exits(code).never_shows(SECRET);
    }
    let file = store.path("password");
    fs::write(&file, format!("{PASSWORD}\n")).unwrap();
    let bare = Store::at(url(&site, "alice"));
    bare.mutex("status --check").env("MUTEX_PASSWORD", PASSWORD).run().exits(75);
    bare.mutex("status --check").env("MUTEX_PASSWORD_FILE", &file).run().exits(75);
    Store::at(format!("{}&password-file={}", bare.address, file.display())).assert_taken("a");
    holder.release();
    waiter.granted().release();
    store.mutex("run a -c").arg("mutex renew --ttl 1h && mutex unlock").run().exits(0);

    // No wait mends a wrong password.
    let refused = |store: &Store| store.mutex("run a --wait forever -- echo ran").run().exits(69).prints("");
    refused(&site.store()).says("password");
    refused(&Store::at(url(&site, "alice:hunter2-wrong"))).says("password").never_shows(SECRET);
}

fn a_password_is_not_shown_in_errors(kind: Kind) {
    let (scheme, address) = (kind.scheme(), unused_address());
    for (url, code) in [
        (kind.url(address).replace("://", &format!("://alice:{ESCAPED}@")), 69),
        (format!("{scheme}://alice:{ESCAPED}@{address}?lease=soon"), 64),
        (format!("{scheme}://alice:{ESCAPED}@{}:port", address.ip()), 64),
        (format!("{scheme}://{address}?password={ESCAPED}"), 64),
        (format!("{scheme}x://alice:{ESCAPED}@{address}"), 64),
    ] {
        let store = Store::at(&url);
        store.mutex("run a -v -- true").run().exits(code).never_shows(SECRET);
        store.mutex("status --store").arg(&url).run().exits(code).never_shows(SECRET);
        store.mutex("run --help").run().exits(0).never_shows(SECRET);
    }
}

#[cfg(feature = "redis")]
fn redis_takes_a_password_without_a_user() {
    let site = Site::start(Kind::Redis, &format!("--requirepass {PASSWORD}"));
    Store::at(url(&site, &format!(":{ESCAPED}"))).assert_free("a");
    Store::at(url(&site, ESCAPED)).mutex("run a -v -- true").run().exits(0).never_shows(SECRET);
    Store::at(url(&site, "hunter2-wrong")).mutex("status").run().exits(69).says("password").never_shows(SECRET);
    site.store().mutex("run a -- true").env("MUTEX_PASSWORD", PASSWORD).run().exits(0);
    site.store().mutex("status").env("MUTEX_PASSWORD_FILE", "missing").run().says("missing");
}

#[cfg(feature = "etcd")]
fn a_restart_of_etcd_that_ends_every_session_disturbs_nothing() {
    let mut site = guarded(Kind::Etcd);
    let store = Store::at(url(&site, &format!("alice:{ESCAPED}")).replace(&format!("={SHORT_LEASE}s"), "=30s"));
    let holder = store.hold("a");
    let waiter = store.queue("a");
    site.server.kill();
    site.server.start();
    store.assert_entries("a", 1, 1);
    holder.release();
    waiter.granted().release();
}

fn a_password_from_a_pipe_lasts_as_long_as_the_lock(kind: Kind) {
    let site = guarded(kind);
    let piped = Store::at(format!("{}&password-file=/dev/stdin", url(&site, "alice")));
    let mut lock = piped.mutex("lock a").start();
    lock.send_line(PASSWORD);
    lock.close_stdin();
    lock.finish().exits(0);
    Store::at(url(&site, &format!("alice:{ESCAPED}"))).assert_taken(&format!("a --wait {}", 3 * SHORT_LEASE));
}

#[cfg(feature = "redis")]
fn a_redis_without_hello_does_not_get_the_password_shown() {
    let site = Site::start(Kind::Redis, &format!("--requirepass {PASSWORD} --rename-command HELLO renamed"));
    let store = Store::at(url(&site, &format!(":{ESCAPED}")));
    store.mutex("run a -v -- echo ran").run().exits(69).prints("").says("HELLO").never_shows(SECRET);
}

#[cfg(feature = "redis")]
fn a_redis_user_without_channels_is_refused_before_the_job_runs() {
    let site = Site::start(Kind::Redis, &format!("--user alice on >{PASSWORD} ~mutex:* resetchannels +@all"));
    // A caller that has to wait for a new server would need a channel for that.
    site.store().assert_free("a");
    let store = Store::at(url(&site, &format!("alice:{ESCAPED}")));
    store.mutex("run a -- echo ran").run().exits(69).prints("").says("channels");
}
