//! Two different names never share a lock.

use crate::harness::{Launch, Store, on_every_store};

on_every_store!(similar_names_are_separate_locks, a_name_does_not_match_those_it_begins);

fn similar_names_are_separate_locks(store: &Store) {
    let (long, longest) = ("n".repeat(500), "ü".repeat(256));
    let plain = ["a/b", "a-b", "a", "A", "..", ".", "a/", "a:b", "a.lock", "a b", &long, &longest];
    // What the servers' own syntax, or an escaping of it, could confuse.
    let special = ["a%2Fb", "a*", "{a}", "meta", "a\"b", "a\\b", "\u{e9}", "e\u{301}"];
    let mut names = [&plain[..], &special[..]].concat();
    for name in &names {
        store.mutex("lock --detach --ttl 1h").arg(name).run().exits(0);
    }
    for name in &names {
        store.mutex("run").args([name, "--", "true"]).run().exits(75);
    }
    let status = store.status("");
    let locks = status["locks"].as_array().unwrap();
    let mut listed: Vec<_> = locks.iter().map(|lock| lock["name"].as_str().unwrap()).collect();
    listed.sort_unstable();
    names.sort_unstable();
    assert_eq!(listed, names);
}

fn a_name_does_not_match_those_it_begins(store: &Store) {
    let _holder = store.hold("app/db app:db app0");
    store.assert_entries("app", 0, 0);
    store.mutex("unlock --force app").run().exits(0);
    store.assert_free("app");
    store.assert_taken("app/db");
}
