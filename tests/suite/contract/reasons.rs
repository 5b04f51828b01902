//! `unlock` and `renew` of a hold that is over.

use crate::harness::{Launch, Outcome, Store, on_every_store, user_name};

on_every_store!(
    a_second_unlock_by_the_holder_is_silent,
    a_second_unlock_frees_no_successor,
    a_stranger_s_unlock_of_a_released_hold_is_refused,
    an_expired_hold_is_said_to_have_expired,
    a_forced_hold_is_said_to_have_been_forced_and_by_whom,
    a_lost_hold_is_said_to_be_lost,
    a_short_token_in_place_of_a_name_gets_a_hint,
);

fn a_second_unlock_by_the_holder_is_silent(store: &Store) {
    for script in [
        "mutex lock a >/dev/null; trap 'mutex unlock a' EXIT; mutex unlock a",
        "mutex lock a >/dev/null; mutex unlock; mutex unlock",
        "mutex lock a b >/dev/null; mutex unlock a; mutex unlock a b",
        "t=$(mutex lock a --detach --ttl 1h); mutex unlock --token $t; mutex unlock --token $t",
        "mutex run a -c 'mutex unlock && mutex unlock'",
        "mutex lock a --min-hold 1h >/dev/null; mutex unlock a; mutex unlock a",
    ] {
        store.sh(&format!("set -e; {script}")).run().exits(0).prints("").says_nothing();
    }
}

/// Runs a script that locks `a`, waits for `meanwhile`, and then makes `call`.
fn lock_and_later(store: &Store, call: &str, meanwhile: impl FnOnce(&str)) -> Outcome {
    let mut script = store.sh(&format!("t=$(mutex lock a --wait forever); echo $t; read -r _; {call}; exit")).start();
    meanwhile(&script.read_line());
    script.close_stdin();
    script.finish()
}

fn a_second_unlock_frees_no_successor(store: &Store) {
    let mut script = store.sh("mutex lock a && mutex unlock a && echo && read -r _; mutex unlock a; exit").start();
    script.read_line();
    script.read_line();
    let successor = store.hold("a");
    script.close_stdin();
    script.finish().exits(0).says_nothing();
    store.assert_taken("a");
    successor.release();
}

fn a_stranger_s_unlock_of_a_released_hold_is_refused(store: &Store) {
    let token = store.sh("mutex lock a && mutex unlock a").run().exits(0).line();
    store.sh("mutex unlock a; exit").run().exits(77);
    store.mutex(&format!("renew --ttl 1h --token {token}")).run().exits(77).says("released");
}

const LATE_CALLS: [&str; 4] = ["mutex unlock a", "mutex unlock", "mutex unlock --token $t", "mutex renew a --ttl 1h"];

fn an_expired_hold_is_said_to_have_expired(store: &Store) {
    for call in LATE_CALLS {
        let late = lock_and_later(store, call, |token| {
            store.mutex(&format!("renew --ttl 0.05 --token {token}")).run().exits(0);
            store.wait_until_free("a");
        });
        late.exits(77).says("expired").never_shows("forced");
    }
    // Here no process has seen the end, and nobody has come since.
    let token = store.mutex("lock b --detach --ttl 0.05").run().exits(0).line();
    store.wait_until_free("b");
    store.mutex(&format!("unlock --token {token}")).run().exits(77).says("expired").never_shows("forced");
}

fn a_forced_hold_is_said_to_have_been_forced_and_by_whom(store: &Store) {
    for call in LATE_CALLS {
        let late = lock_and_later(store, call, |_| {
            store.mutex("unlock a --force").run().exits(0);
            store.assert_free("a");
        });
        late.exits(77).says("forced").says(&user_name()).never_shows("expired");
    }
}

fn a_lost_hold_is_said_to_be_lost(store: &Store) {
    let holder = store.hold("a");
    store.kill_processes();
    store.assert_free("a --wait forever");
    store.mutex(&format!("unlock --token {}", holder.token)).run().exits(77).says("lost").never_shows("expired");
}

fn a_short_token_in_place_of_a_name_gets_a_hint(store: &Store) {
    let short = &store.detach("a")[..8];
    store.mutex(&format!("unlock {short}")).run().exits(77).says(&format!("--token {short}"));
    store.assert_taken("a");
}
