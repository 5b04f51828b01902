//! The first call, the rights that it needs, and databases with settings of their own.

use super::{start, store_on};
use crate::harness::{Kind, Launch, Store, tests, unused_address};

tests!(
    twenty_first_calls_race_and_all_run_in_turn,
    a_role_that_may_not_create_tables_works_after_the_manuals_sql,
    the_manuals_tables_are_those_that_mutex_creates,
    names_notes_and_prefixes_stay_text,
    the_settings_of_a_database_change_nothing,
    a_url_must_name_one_store_for_every_caller,
    history_that_cannot_be_written_keeps_no_lock,
    tables_of_the_same_name_are_left_alone,
);

/// Fails if another such job is running.
const JOB: &str = "mkdir busy && sleep 0.01 && rmdir busy";

fn assert_crowd_takes_turns(store: &Store) {
    let calls: Vec<_> = (0..20).map(|_| store.mutex("run a --wait forever -c").arg(JOB).start()).collect();
    calls.into_iter().for_each(|call| _ = call.finish().exits(0));
}

/// The blocks of SQL in the manual.
fn manuals_sql() -> [&'static str; 2] {
    let blocks = include_str!("../../../../docs/stores/postgres.md").split("```sql").skip(1);
    blocks.map(|block| block.split("```").next().unwrap()).collect::<Vec<_>>().try_into().unwrap()
}

fn twenty_first_calls_race_and_all_run_in_turn() {
    let site = start("");
    site.server.psql("CREATE SCHEMA prepared");
    for prefix in ["one", "two", "prepared"] {
        assert_crowd_takes_turns(&Store::at(format!("{}?prefix={prefix}", store_on(&site.server).address)));
    }
}

fn a_role_that_may_not_create_tables_works_after_the_manuals_sql() {
    let site = start("");
    site.server.psql("CREATE ROLE app LOGIN; CREATE ROLE other LOGIN");
    let [app, other] = ["app", "other"].map(|role| Store::at(format!("{}&user={role}", site.url())));
    let assert_refused = |store: &Store| {
        store.mutex("run a --wait forever -- echo ran").run().exits(69).prints("").says("docs/stores/postgres.md");
    };
    let grants: String = manuals_sql()[1].lines().filter(|line| line.starts_with("GRANT")).collect();
    for sql in manuals_sql() {
        assert_refused(&app);
        site.server.psql(sql);
        let holder = app.hold("a");
        assert_refused(&other);
        site.server.psql(&grants.replace("TO app", "TO other"));
        let waiter = other.queue("a");
        holder.release();
        waiter.granted().release();
        other.mutex("history a").run().exits(0).shows("succeeded");
        site.server.psql("DROP SCHEMA mutex CASCADE");
    }
}

fn the_manuals_tables_are_those_that_mutex_creates() {
    let site = start("");
    let describe = || site.server.psql(r"\d+ mutex.*");
    site.store().assert_free("a");
    let created = describe();
    assert!(created.contains("lease_ends"), "{created}");
    site.server.psql("DROP SCHEMA mutex CASCADE; CREATE ROLE app");
    site.server.psql(manuals_sql()[1]);
    assert_eq!(describe(), created);
}

fn names_notes_and_prefixes_stay_text() {
    let site = start("");
    let text = r#"Ü'; "x" $1 \ 100% --"#;
    let store = Store::at(format!("{}&prefix=My%20%22locks%22.x';", site.url()));
    let mut run = store.mutex("run");
    let holder = crate::harness::Holder::start(run.args(["--name", text, "--note", text]));
    let waiter = crate::harness::Waiter::start(store.mutex("run --wait forever").args(["--name", text]));
    let lock = &store.status("")["locks"][0];
    assert_eq!((&lock["name"], &lock["holders"][0]["note"]), (&text.into(), &text.into()));
    holder.release();
    waiter.granted().release();
    assert_eq!(site.server.psql("SELECT schemaname FROM pg_tables WHERE tablename = 'entries'"), r#"My "locks".x';"#);
}

fn the_settings_of_a_database_change_nothing() {
    let site = start("");
    site.server.psql("CREATE DATABASE odd ENCODING 'LATIN1' TEMPLATE template0");
    let settings = ["search_path = nowhere", "default_transaction_isolation = serializable", "timezone = 'Asia/Tokyo'"];
    for setting in settings {
        site.server.psql(&format!("ALTER DATABASE odd SET {setting}"));
    }
    let store = Store::at(format!("postgres://{}/odd", site.server.address));
    assert_crowd_takes_turns(&store);
    let holder = store.hold("名前");
    let waiter = store.queue("名前");
    holder.release();
    waiter.granted().release();
}

fn a_url_must_name_one_store_for_every_caller() {
    let store = Store::of(Kind::Postgres);
    let _holder = store.hold("a");
    let elsewhere = unused_address();
    let (host, port) = (elsewhere.ip().to_string(), elsewhere.port().to_string());
    let variables = [("PGHOST", host.as_str()), ("PGPORT", &port), ("PGDATABASE", "template1"), ("PGOPTIONS", "-c x")];
    store.mutex("run a -- true").envs(variables).run().exits(75);
    Store::at(store.address.replace("postgres://", "postgresql://")).assert_taken("a");
    for (url, cause) in [
        (format!("postgres://{elsewhere}"), "database"),
        ("postgres:///postgres".into(), "host"),
        (format!("postgres://{elsewhere}/postgres?prefix={}", "x".repeat(64)), "63 bytes"),
        (format!("postgres://{elsewhere}/postgres?sslmode=on"), "verify-full"),
        (format!("postgres://{elsewhere}/postgres?target_session_attrs=standby"), "primary"),
    ] {
        Store::at(url).mutex("run a -- echo ran").envs(variables).run().exits(64).prints("").says(cause);
    }
    let missing = Store::at(store.address.replace("/postgres?", "/missing?"));
    missing.mutex("run a --wait forever -- true").run().exits(69).says("missing");
}

fn history_that_cannot_be_written_keeps_no_lock() {
    let site = start("");
    let store = store_on(&site.server);
    store.assert_free("a");
    site.server.psql("ALTER TABLE mutex.logs ADD CHECK (false) NOT VALID");
    store.mutex("run a -- true").run().exits(0).says_nothing();
    store.assert_entries("a", 0, 0);
}

fn tables_of_the_same_name_are_left_alone() {
    let site = start("");
    site.server.psql("CREATE TABLE logs AS SELECT 'mine' AS line");
    let store = Store::at(format!("{}&prefix=public", site.url()));
    store.mutex("run a --wait forever -- echo ran").run().exits(69).prints("").says("prefix");
    assert_eq!(site.server.psql("SELECT * FROM logs"), "mine");
}
