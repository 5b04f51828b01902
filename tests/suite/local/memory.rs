//! Where history, periods and pauses are kept on one host, and whose they are.

use std::fs;

use super::support::become_user;
use crate::harness::clock::zone_at_noon;
use crate::harness::{Holder, Launch, Outcome, Store, Waiter, needs_namespaces, needs_root, tests};

tests!(
    the_default_store_remembers_through_a_reboot,
    creating_the_package_s_directory_loses_nothing,
    with_nowhere_lasting_once_per_is_refused_and_other_jobs_run,
    a_symlink_in_place_of_the_memory_is_not_followed,
    every_user_adds_to_one_history,
    a_given_store_keeps_its_memory_to_itself,
    history_that_cannot_be_written_fails_no_job,
    each_user_has_periods_of_their_own,
    a_period_file_that_another_user_made_cancels_no_job,
    replace_ends_only_the_calls_of_the_same_user_unless_that_is_root,
    anyone_can_resume,
);

const PACKAGED: &str = "mkdir -m 1777 /var/lib/mutex";

/// Runs `script` with no store given, and with a `/run`, `/tmp` and `/var` of its own.
fn on_host(script: &str) -> Outcome {
    needs_namespaces();
    let store = Store::for_all_users();
    // A tmpfs would not count as lasting, so /var is a directory of the test's.
    let script = format!(
        "boot() {{
            mount -n -t tmpfs -o mode=755 tmpfs /run
            mkdir -m 1777 /run/lock
            mount -n -t tmpfs -o mode=1777 tmpfs /tmp
        }}
        mkdir -m 755 var var/lib
        mkdir -m 1777 var/tmp
        mount -n --bind var /var
        boot
        unset MUTEX_STORE
        umask 077
        {script}"
    );
    store.with_private_mounts(&script).env("nobody", become_user("nobody")).env("TZ", zone_at_noon()).run()
}

const REMEMBER: &str = "./mutex run report --once-per 1d -- echo first; ./mutex pause db --note maintenance";
const RECALL: &str = "./mutex run report --once-per 1d -- echo again
    ./mutex history report --succeeded-within 1h
    ./mutex run db -- echo unpaused || echo $?
    ./mutex resume db
    boot
    ./mutex run db -- echo resumed";

fn the_default_store_remembers_through_a_reboot() {
    for (layout, place) in [(PACKAGED, "/var/lib/mutex"), (":", "/var/tmp/mutex")] {
        let script = format!("{layout}; {REMEMBER}; boot; {RECALL}; find /var -type f | grep -q '^{place}/'");
        on_host(&script).exits(0).prints("first\n75\nresumed\n").says("maintenance");
    }
}

fn creating_the_package_s_directory_loses_nothing() {
    for reboot in ["boot", ":"] {
        on_host(&format!("{REMEMBER}; {PACKAGED}; {reboot}; {RECALL}")).exits(0).prints("first\n75\nresumed\n");
    }
}

fn with_nowhere_lasting_once_per_is_refused_and_other_jobs_run() {
    for layout in ["rmdir /var/tmp", "mount -n -t tmpfs -o mode=1777 tmpfs /var/tmp", "chmod 755 /var/tmp"] {
        let script = format!(
            "{layout}
            $nobody ./mutex run report -- echo plain 2>&1
            $nobody ./mutex run report --once-per 1d -- echo once || echo $?
            {PACKAGED}
            $nobody ./mutex run report --once-per 1d -- echo once"
        );
        on_host(&script).exits(0).prints("plain\n69\nonce\n").says("/var/lib/mutex");
    }
}

fn a_symlink_in_place_of_the_memory_is_not_followed() {
    let script = "mkdir /var/elsewhere; $nobody ln -s /var/elsewhere /var/tmp/mutex
        ./mutex run report -- echo plain
        ./mutex run report --once-per 1d -- echo once || echo $?
        ls -A /var/elsewhere";
    on_host(script).exits(0).prints("plain\n69\n");
}

fn every_user_adds_to_one_history() {
    for (first, second) in [("", "$nobody"), ("$nobody", "")] {
        let script =
            format!("{first} ./mutex run a -- true; {second} ./mutex run a -- true; $nobody ./mutex history --json");
        let history = on_host(&script).exits(0).json();
        let mut users = [0, 1].map(|index| history["locks"][0]["holds"][index]["user"].to_string());
        users.sort();
        assert_eq!(users, [r#""nobody""#, r#""root""#]);
    }
}

fn a_given_store_keeps_its_memory_to_itself() {
    let script = format!("{PACKAGED}; export MUTEX_STORE=/var/locks; {REMEMBER}; boot; {RECALL}");
    on_host(&format!("{script}; find /var/lib /var/tmp -type f")).exits(0).prints("first\n75\nresumed\n");
}

fn history_that_cannot_be_written_fails_no_job() {
    let script = "mkdir /var/lib/mutex
        mount -n -t tmpfs -o size=4k,mode=1777 tmpfs /var/lib/mutex
        head -c 4096 /dev/zero >/var/lib/mutex/filler
        ./mutex run a -- echo full
        mount -n -o remount,ro /var/lib/mutex
        ./mutex run a -- echo read-only";
    on_host(script).exits(0).prints("full\nread-only\n").says_nothing();
}

/// A store that every user may use.
fn open_store() -> Store {
    needs_root();
    let store = Store::for_all_users();
    store.words("mkdir -m 1777 store").run().exits(0);
    store
}

#[track_caller]
fn daily_backup(store: &Store, user: &str) -> Outcome {
    store.as_user(user, "./mutex run backup --once-per 1d -- echo ran").env("TZ", zone_at_noon()).run()
}

fn each_user_has_periods_of_their_own() {
    let store = open_store();
    for expected in ["ran\n", ""] {
        for user in ["nobody", "root", "daemon"] {
            daily_backup(&store, user).exits(0).prints(expected);
        }
    }
}

fn a_period_file_that_another_user_made_cancels_no_job() {
    let store = open_store();
    daily_backup(&store, "root").exits(0).prints("ran\n");
    // The same files, as if another user had put them there.
    store.words("chown -R nobody store").run().exits(0);
    assert!(fs::read_dir(&store.address).unwrap().count() > 0);
    daily_backup(&store, "root").exits(0).prints("ran\n");
    daily_backup(&store, "root").exits(0).prints("");
}

fn replace_ends_only_the_calls_of_the_same_user_unless_that_is_root() {
    let store = open_store();
    let deploy = |user| store.as_user(user, "./mutex run deploy --replace all");
    let running = Holder::start(&mut deploy("daemon"));
    let waiting = Waiter::start(&mut deploy("nobody"));
    let other = Waiter::start(&mut deploy("bin"));
    store.assert_entries("deploy", 1, 2);
    assert_eq!(store.holders("deploy")[0]["state"], "held");

    Holder::start(&mut deploy("root")).release();
    running.mutex.finish().exits(76).says("root");
    [waiting, other].into_iter().for_each(|waiter| drop(waiter.mutex.finish().exits(75).says("root")));
}

fn anyone_can_resume() {
    let store = open_store();
    store.as_user("root", "./mutex pause db").run().exits(0);
    store.as_user("nobody", "./mutex resume db").run().exits(0);
    store.assert_free("db");
    store.mutex("history db --json").run().exits(0).shows("nobody");
}
