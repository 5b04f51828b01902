//! `/etc/mutex.conf`. Each test has its own `/etc`, `/run` and `/var`, and never sees the host's.

use std::fs;

use super::support::become_user;
use crate::harness::{Launch, Outcome, Store, needs_namespaces, tests};
#[cfg(feature = "redis")]
use crate::harness::{Server, unused_address};

tests!(
    the_flag_beats_the_variable_which_beats_the_file,
    a_bare_environment_meets_the_same_lock,
    the_file_is_read_as_editors_save_it,
    a_file_that_is_not_understood_is_never_a_fallback,
    a_file_that_cannot_be_read_is_never_a_fallback,
    #[cfg(feature = "redis")]
    paths_stay_local_when_the_file_gives_a_url,
    #[cfg(feature = "redis")]
    the_password_goes_only_to_the_store_of_the_file,
);

/// Runs `script` with no `MUTEX_STORE`. `$nobody` runs a command as that user.
fn on_host(config: &str, script: &str) -> Outcome {
    needs_namespaces();
    let store = Store::for_all_users();
    fs::write(store.path("config"), config).unwrap();
    let script = format!(
        "for directory in /etc /run /var; do mount -n -t tmpfs -o mode=755 tmpfs $directory; done
        mkdir -m 1777 /run/lock /var/tmp
        install -m 644 config /etc/mutex.conf
        unset MUTEX_STORE
        {script}"
    );
    store.with_private_mounts(&script).env("nobody", become_user("nobody")).run()
}

fn the_flag_beats_the_variable_which_beats_the_file() {
    let config = "MUTEX_STORE=/run/file\n";
    for (script, line) in [
        ("MUTEX_STORE=/run/variable mutex status --store /run/flag", "/run/flag (from --store)"),
        ("MUTEX_STORE=/run/variable mutex status", "/run/variable (from MUTEX_STORE)"),
        ("mutex status", "/run/file (from /etc/mutex.conf)"),
        ("mutex status ./path", "/run/file (from /etc/mutex.conf)"),
        (": >/etc/mutex.conf; mutex status", "/run/lock/mutex (the default)"),
        ("rm /etc/mutex.conf; mutex status", "/run/lock/mutex (the default)"),
    ] {
        on_host(config, script).exits(0).shows(&format!("Store: {line}\n"));
    }
    assert_eq!(on_host(config, "mutex status --json").json()["store_source"], "file");
}

fn a_bare_environment_meets_the_same_lock() {
    let script = "mutex lock db --store /run/file --detach --ttl 1h >/dev/null; env -i ./mutex run db -- echo ran";
    on_host("MUTEX_STORE=/run/file", script).exits(75).prints("");
}

fn the_file_is_read_as_editors_save_it() {
    for (config, store) in [
        ("MUTEX_STORE=/run/a\r\n\r\n", "/run/a"),
        ("# Ours\rMUTEX_STORE=/run/a\r", "/run/a"),
        ("\u{feff}MUTEX_STORE=/run/a", "/run/a"),
        ("\u{feff}# It's for $USER\r\n\r\nMUTEX_STORE=\"/run/a b\"\r\n", "/run/a b"),
        ("export MUTEX_STORE='/run/a#b' # why\n", "/run/a#b"),
        ("  MUTEX_STORE = /run/a  \n", "/run/a"),
        ("MUTEX_STORE=/run/old\nMUTEX_STORE=/run/a\n", "/run/a"),
    ] {
        assert_eq!(on_host(config, "mutex status --json").exits(0).json()["store"], store, "{config:?}");
    }
}

fn a_file_that_is_not_understood_is_never_a_fallback() {
    for (config, cause) in [
        ("MUTEX_STOR=/run/a", "unknown key MUTEX_STOR"),
        ("MUTEX_STORE=/run/a\nMUTEX_PASSWORD=hunter2", "unknown key MUTEX_PASSWORD"),
        ("redis://:hunter2@db", "KEY=VALUE"),
        ("MUTEX_STORE=\"redis://:hunter2@db", "KEY=VALUE"),
        ("MUTEX_STORE=", "empty"),
        ("MUTEX_STORE=locks", "must start with /"),
        ("MUTEX_STORE=/run/$USER", "not expanded"),
        ("MUTEX_STORE=/run/a\nMUTEX_PASSWORD_FILE=secret", "must start with /"),
    ] {
        let outcome = on_host(config, "mutex run db --on-locked succeed -- echo ran").exits(64).prints("");
        outcome.says("/etc/mutex.conf").says(cause).never_shows("hunter2");
    }
}

fn a_file_that_cannot_be_read_is_never_a_fallback() {
    for accident in
        ["chmod 600 /etc/mutex.conf", "ln -sf gone /etc/mutex.conf", "rm /etc/mutex.conf; mkdir /etc/mutex.conf"]
    {
        let script = format!("{accident}; $nobody ./mutex run db -- echo ran");
        on_host("MUTEX_STORE=/run/a", &script).exits(69).prints("").says("/etc/mutex.conf");
    }
}

#[cfg(feature = "redis")]
fn paths_stay_local_when_the_file_gives_a_url() {
    let server = Server::redis(unused_address(), "").started();
    let config = format!("MUTEX_STORE=redis://{}?lease=1s", server.address);
    on_host(&config, "mutex run ./f -- mutex status ./f").exits(0).shows("/run/lock/mutex").shows("held");
    on_host(&config, "token=$(mutex lock ./f); mutex unlock --token $token; flock -n f true").exits(0);
    on_host(&config, "mutex run ./f db -- echo ran").exits(64).prints("").says("is a path");
}

#[cfg(feature = "redis")]
fn the_password_goes_only_to_the_store_of_the_file() {
    let [ours, other] = [(); 2].map(|()| Server::redis(unused_address(), "--requirepass hunter$2").started());
    let config = format!("MUTEX_STORE=redis://{}\nMUTEX_PASSWORD_FILE=/etc/password\n", ours.address);
    let with_password =
        |line: &str| on_host(&config, &format!(r"printf '\357\273\277hunter$2\r\n' >/etc/password; {line}"));
    with_password("mutex status").exits(0);
    with_password(&format!("mutex status --store redis://{}", ours.address)).exits(0);
    with_password(&format!("mutex status --store redis://{}", other.address)).exits(69).says("password");
    with_password(&format!("MUTEX_STORE=redis://{} mutex status", other.address)).exits(69).says("password");
    with_password("MUTEX_PASSWORD=wrong mutex status").exits(69).says("password");
    on_host(&format!("MUTEX_STORE=redis://:hunter$2@{}", ours.address), "mutex status").exits(0).never_shows("hunter");
}
