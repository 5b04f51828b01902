//! Users and passwords from libpq's variables and files, and sockets.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;

use super::start;
use crate::harness::{Launch, Server, Store, tests, unused_address};

tests!(the_user_and_the_password_come_from_where_libpq_takes_them, a_socket_is_named_by_its_directory);

fn the_user_and_the_password_come_from_where_libpq_takes_them() {
    let server = Server::postgres(unused_address(), "");
    server.admit("host all all all scram-sha-256");
    let server = server.started();
    server.psql("CREATE ROLE alice LOGIN SUPERUSER PASSWORD 'hunter2:x'");
    let (ip, port) = (server.address.ip(), server.address.port());
    let store = Store::at(format!("postgres://{ip}:{port}/postgres"));
    let status = |variables: &[(&str, &str)]| {
        let mut status = store.mutex("status");
        status.env("HOME", store.scratch()).env("PGUSER", "alice").envs(variables.iter().copied());
        status.run().never_shows("hunter2")
    };
    status(&[]).exits(69).says(".pgpass");
    status(&[("PGPASSWORD", "hunter2:x")]).exits(0);
    status(&[("PGPASSWORD", "hunter2:x"), ("PGUSER", "bob")]).exits(69).says("bob");
    status(&[("PGPASSWORD", "hunter2-wrong"), ("MUTEX_PASSWORD", "hunter2:x")]).exits(0);
    let complete = format!("{}?user=alice&password=hunter2%3Ax", store.address);
    status(&[("MUTEX_STORE", &complete), ("PGUSER", "bob"), ("PGPASSWORD", "hunter2-wrong")]).exits(0);

    let file = store.path(".pgpass");
    fs::write(&file, format!("{ip}:1:*:*:wrong\r\n{ip}:{port}:postgres:alice:hunter2\\:x\r\n*:*:*:*:wrong\r\n"))
        .unwrap();
    fs::set_permissions(&file, Permissions::from_mode(0o644)).unwrap();
    status(&[]).exits(69).says("chmod 600");
    fs::set_permissions(&file, Permissions::from_mode(0o600)).unwrap();
    status(&[]).exits(0);
    status(&[("PGPASSWORD", "hunter2-wrong")]).exits(69);
    fs::rename(&file, store.path("moved")).unwrap();
    status(&[("PGPASSFILE", "moved")]).exits(0);
}

fn a_socket_is_named_by_its_directory() {
    let site = start("");
    let over_tcp = site.store();
    let _holder = over_tcp.hold("a");
    let (directory, port) = (site.server.dir().to_str().unwrap(), site.server.address.port());
    // As in libpq, sslmode does not apply to a socket.
    Store::at(format!("postgres:///postgres?host={directory}&port={port}&sslmode=require")).assert_taken("a");
    Store::at(format!("postgres://{}:{port}/postgres", directory.replace('/', "%2F"))).assert_taken("a");
}
