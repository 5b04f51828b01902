//! `status` as someone on call reads it.

use crate::harness::{Launch, Outcome, Store, eventually, on_every_store};

on_every_store!(
    the_table_fits_100_columns_and_cuts_nothing,
    a_short_token_from_the_table_names_its_hold,
    a_pattern_matches_names_unless_it_is_one,
    how_a_call_queues_is_shown,
    a_pause_is_listed_among_the_holders,
    a_lock_with_no_job_says_what_keeps_it,
);

fn table(store: &Store) -> Outcome {
    let table = store.mutex("status").run().exits(0).says_nothing();
    // The first line has the store, which is as long as the test's directory.
    assert!(table.stdout.lines().skip(1).all(|line| line.chars().count() <= 100), "{table}");
    table
}

fn the_table_fits_100_columns_and_cuts_nothing(store: &Store) {
    let (name, program) = ("deploy/production/eu-central-1", "reindex-all-customer-documents.sh");
    store.install_script(program, "#!/bin/sh\necho ready; read -r _");
    let mut run = store.mutex(&format!("run {name} --slots 12 --ttl 2days --min-hold 1h --note"));
    let mut run = run.arg("word ".repeat(60)).args(["--", &format!("./{program}")]).start();
    run.read_line();
    let _waiter = store.queue(name);
    let table = table(store).shows(name).shows(program).shows("slot 1 of 12").shows("expires at").shows("waiting 1");
    assert_eq!(table.stdout.matches("word").count(), 60, "{table}");
}

fn a_short_token_from_the_table_names_its_hold(store: &Store) {
    let token = store.detach("a");
    table(store).shows(&token[..8]).never_shows(&token[..9]);
    store.mutex(&format!("unlock --token {}", &token[..7])).run().exits(64).says("8");
    store.mutex(&format!("renew --ttl 2h --token {}", token[..11].to_uppercase())).run().exits(0);
    store.mutex(&format!("unlock --token {}", &token[..8])).run().exits(0);
    store.assert_free("a");
}

fn a_pattern_matches_names_unless_it_is_one(store: &Store) {
    let _holder = store.hold("deploy/web deploy/eu/api db");
    let names = |asked: &str| store.mutex(&format!("status --names-only {asked}")).run().exits(0);
    names("deploy/*").prints("deploy/eu/api\ndeploy/web\n");
    names("free d? deploy/web *web").prints("free\ndb\ndeploy/web\n");
    store.mutex("status --check deploy/*").run().exits(75);
    store.mutex("status --check test/*").run().exits(0);
    store.detach("deploy/*");
    names("deploy/*").prints("deploy/*\n");
}

fn how_a_call_queues_is_shown(store: &Store) {
    let token = store.detach("a b");
    let _step = store.hold(&format!("--token {token}"));
    let _waiters = ["a --priority 7", "a b --any 1", "b --replace waiters"].map(|words| store.queue(words));
    let table = table(store).shows("--priority 7").shows("--any 1").shows("--replace waiters");
    table.shows(&format!("a step under the hold {}", &token[..8]));
    let waiter = &store.waiters("a")[0];
    assert_eq!((&waiter["state"], &waiter["priority"]), (&"waiting".into(), &7.into()));
    assert!(store.holders("a").iter().any(|holder| holder["under"] == token));
}

fn a_pause_is_listed_among_the_holders(store: &Store) {
    store.mutex("pause a --note upgrade --ttl 1h").run().exits(0);
    table(store).shows("paused").shows("upgrade").shows("mutex resume a").never_shows("--force");
    let pause = &store.holders("a")[0];
    assert_eq!([&pause["state"], &pause["note"]], ["paused", "upgrade"]);
    assert!(pause["expires"].is_string() && pause["pid"].is_null(), "{pause}");
    store.mutex("status --check a").run().exits(75);
}

fn a_lock_with_no_job_says_what_keeps_it(store: &Store) {
    store.mutex("run a --min-hold 23h --ttl 2h -- true").run().exits(0);
    store.mutex("run b -c").arg("exec >/dev/null 2>&1; sleep 600 & exit 1").start().wait();
    eventually("the leftovers are listed", || store.holders("b")[0]["state"] == "leftovers");
    eventually("the leftover has started its program", || table(store).stdout.contains("left sleep"));
    assert_eq!(store.holders("a")[0]["state"], "lingering");
    table(store)
        .shows("--min-hold")
        .shows("mutex unlock --force a")
        .shows("left sleep")
        .shows("mutex unlock --force b");
}
