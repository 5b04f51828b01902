//! `sslmode` and its files. What all servers do with `cacert` is tested with theirs.

use std::fs;

use super::super::tls::Secured;
use super::start;
use crate::harness::{Kind, Launch, Server, Store, tests};

tests!(each_sslmode_checks_what_it_does_in_libpq, the_weak_modes_try_both_ways, tls_can_come_from_variables_and_files);

fn store(secured: &Secured, query: &str) -> Store {
    Store::at(format!("{}?{}", Kind::Postgres.url(secured.address), secured.located(query)))
}

#[track_caller]
fn assert_works(secured: &Secured, query: &str) {
    store(secured, query).assert_free("a");
}

#[track_caller]
fn assert_refused(secured: &Secured, query: &str, cause: &str) {
    store(secured, query).mutex("run a --wait forever -- echo ran").run().exits(69).prints("").says(cause);
}

fn serve(secured: &Secured, identity: &str, rules: &str) -> Server {
    let server = secured.postgres(identity);
    server.admit(rules);
    server.started()
}

fn each_sslmode_checks_what_it_does_in_libpq() {
    let secured = Secured::new(Kind::Postgres);
    let server = serve(&secured, "elsewhere", "hostssl all all all trust");
    for query in ["", "sslmode=require", "sslmode=require&sslrootcert=@ca.pem", "sslmode=verify-ca&sslrootcert=@ca.pem"]
    {
        assert_works(&secured, query);
    }
    assert_refused(&secured, "sslmode=disable", "pg_hba.conf");
    assert_refused(&secured, "sslmode=require&sslrootcert=@stranger.pem", "certificate");
    assert_refused(&secured, "sslmode=verify-ca&sslrootcert=@stranger.pem", "certificate");
    assert_refused(&secured, "sslmode=verify-ca", "sslrootcert");
    assert_refused(&secured, "sslmode=verify-full&sslrootcert=@ca.pem", "not valid for name");
    assert_refused(&secured, "sslrootcert=system", "certificate");
    assert_refused(&secured, "sslmode=require&sslrootcert=system", "verify-full");
    drop(server);

    secured.sh(super::super::tls::MAKE_VERSION_1);
    let _server = serve(&secured, "server", "hostssl all all all trust");
    assert_works(&secured, "sslmode=require");

    let plain = start("");
    let requiring = Store::at(format!("{}&sslmode=require", plain.url()));
    requiring.mutex("run a --wait forever -- true").run().exits(69).says("TLS");
}

fn the_weak_modes_try_both_ways() {
    let secured = Secured::new(Kind::Postgres);
    for rule in ["hostssl", "hostnossl"] {
        let _server = serve(&secured, "server", &format!("{rule} all all all trust"));
        assert_works(&secured, "sslmode=allow");
        assert_works(&secured, "sslmode=prefer");
    }
}

fn tls_can_come_from_variables_and_files() {
    let secured = Secured::new(Kind::Postgres);
    let server = serve(&secured, "server", "hostssl all all all scram-sha-256 clientcert=verify-ca");
    server.psql("CREATE ROLE alice LOGIN SUPERUSER PASSWORD 'secret'");
    let login = "user=alice&password=secret&channel_binding=require";
    let files = "sslrootcert=@ca.pem&sslcert=@client.pem&sslkey=@client.key";
    assert_works(&secured, &format!("{login}&sslmode=verify-full&{files}"));

    let store = store(&secured, login);
    let status = || {
        let mut status = store.mutex("status");
        status.env("HOME", store.scratch()).env("PGSSLMODE", "verify-full");
        status
    };
    status().run().exits(69).says("certificate");
    let files = [
        ("PGSSLROOTCERT", "@ca.pem", "root.crt"),
        ("PGSSLCERT", "@client.pem", "postgresql.crt"),
        ("PGSSLKEY", "@client.key", "postgresql.key"),
    ];
    status().envs(files.map(|(variable, file, _)| (variable, secured.located(file)))).run().exits(0);
    fs::create_dir(store.path(".postgresql")).unwrap();
    for (_, file, default) in files {
        fs::copy(secured.located(file), store.path(".postgresql").join(default)).unwrap();
    }
    status().run().exits(0);
}
