//! Every caller meets the same store. Each test has its own `/run`, `/tmp` and `/var`, and never sees the host's.

use super::support::become_user;
use crate::harness::{Launch, Outcome, Store, needs_namespaces, tests};

tests!(
    the_host_decides_and_not_the_caller,
    every_caller_meets_the_same_lock_with_no_set_up,
    an_unusable_default_is_never_swapped_for_another,
    a_symlink_planted_as_the_default_store_is_refused,
    a_tmp_that_is_private_to_a_service_is_refused_with_the_fix,
    a_hold_outlasts_the_move_of_the_default_store,
    a_service_with_a_fresh_tmp_and_the_host_exclude_each_other,
);

const DEBIAN: &str = "mkdir -m 1777 /run/lock";
const FEDORA: &str = "mkdir -m 755 /run/lock";

/// Each takes `db`, writes to the FIFO `ready`, and holds until it reads from the FIFO `go`.
const HOLDS: [&str; 2] =
    ["./mutex run db -c 'echo >ready; read -r _ <go'", "(./mutex lock db >/dev/null; echo >ready; read -r _ <go)"];

/// Runs `script` with no store given. `$nobody` runs a command as that user.
fn on_host(layout: &str, script: &str) -> Outcome {
    let store = Store::for_all_users();
    let script = format!(
        "mount -n -t tmpfs -o mode=755 tmpfs /run
        mount -n -t tmpfs -o mode=1777 tmpfs /tmp
        mount -n -t tmpfs -o mode=755 tmpfs /var
        mkdir -m 1777 /var/tmp; mkdir /var/lib
        unset MUTEX_STORE
        {layout}
        umask 077
        {script}"
    );
    let mut command = store.with_private_mounts(&script);
    command.env("nobody", become_user("nobody")).run()
}

fn the_host_decides_and_not_the_caller() {
    needs_namespaces();
    for (layout, expected) in [
        (DEBIAN, "/run/lock/mutex"),
        (FEDORA, "/tmp/mutex"),
        (&format!("{FEDORA}; mkdir -m 777 /run/lock/mutex"), "/run/lock/mutex"),
        ("", "/tmp/mutex"),
    ] {
        for caller in ["", "$nobody", "env -i", "TMPDIR=/run HOME=/run XDG_RUNTIME_DIR=/run"] {
            let script = format!("{caller} ./mutex run db -- ./mutex status --json");
            let status = on_host(layout, &script).exits(0).json();
            assert_eq!(status["store"], expected, "{caller} after {layout}");
            assert_eq!(status["locks"][0]["name"], "db");
        }
    }
}

/// thin-edge/thin-edge.io#1740, denoland/clawpatrol#670
fn every_caller_meets_the_same_lock_with_no_set_up() {
    needs_namespaces();
    for layout in [DEBIAN, FEDORA] {
        for (first, second) in [("", "$nobody"), ("$nobody", ""), ("", "env -i")] {
            let script = format!(
                "{first} ./mutex lock db --owner $$ >/dev/null
                {second} ./mutex run db -- echo overlap || echo $?
                ./mutex unlock db --force
                {second} ./mutex run db -- echo ran"
            );
            on_host(layout, &script).exits(0).prints("75\nran\n");
        }
    }
}

fn an_unusable_default_is_never_swapped_for_another() {
    needs_namespaces();
    let layout = format!("{DEBIAN}; mkdir -m 700 /run/lock/mutex");
    let outcome = on_host(&layout, "$nobody ./mutex run db -- echo ran");
    outcome.exits(69).prints("").says("/run/lock/mutex");
}

fn a_symlink_planted_as_the_default_store_is_refused() {
    needs_namespaces();
    for (layout, path) in [(DEBIAN, "/run/lock/mutex"), (FEDORA, "/tmp/mutex")] {
        let layout = format!("{layout}; mkdir /run/victim; $nobody ln -s /run/victim {path}");
        let script = "./mutex run db -- echo ran || echo $?; ls -A /run/victim";
        on_host(&layout, script).prints("69\n").says(path);
    }
}

fn a_tmp_that_is_private_to_a_service_is_refused_with_the_fix() {
    needs_namespaces();
    // What systemd does for PrivateTmp=yes.
    let private = "/tmp/systemd-private-0123456789abcdef-backup.service-Ab12Cd/tmp";
    let private_tmp = format!("mkdir -p -m 1777 {private}; mount -n --bind {private} /tmp");
    let script = "./mutex run db -- echo ran";
    let outcome = on_host(&format!("{FEDORA}; {private_tmp}"), script);
    outcome.exits(69).prints("").says("private").says("/run/lock/mutex");
    on_host(&format!("{DEBIAN}; {private_tmp}"), script).exits(0).prints("ran\n");
}

fn a_hold_outlasts_the_move_of_the_default_store() {
    needs_namespaces();
    for hold in HOLDS {
        // What the package does when it is installed.
        let script = format!(
            "mkfifo ready go; {hold} & read -r _ <ready
            mkdir -m 777 /run/lock/mutex
            for caller in '' \"$nobody\"; do
                $caller ./mutex run db -- echo overlap || case $? in 69 | 75) echo refused; esac
            done
            ./mutex run db --wait forever -- ls ended & waiter=$!
            ./mutex run db --wait 0.3 -- echo overlap || :
            touch ended; echo >go; wait $waiter
            ./mutex run db -- echo ran"
        );
        on_host(FEDORA, &script).prints("refused\nrefused\nended\nran\n");
    }
}

fn a_service_with_a_fresh_tmp_and_the_host_exclude_each_other() {
    needs_namespaces();
    // What systemd does for PrivateTmp=disconnected.
    let service = r#"echo 'mount -n -t tmpfs -o mode=1777 tmpfs /tmp; exec "$@"' >service; chmod 644 service"#;
    let in_service = "unshare --mount sh -e service";
    // The host's store is new, or it has been in use.
    for earlier in [":", "./mutex run db -- true"] {
        let start = format!("{service}; mkfifo ready go; {earlier}");
        let script = format!(
            "{start}; {} & read -r _ <ready; {in_service} ./mutex run db -- echo overlap || echo $?; echo >go",
            HOLDS[0]
        );
        let outcome = on_host(FEDORA, &script);
        assert!(["69\n", "75\n"].contains(&outcome.stdout.as_str()), "{outcome}");

        // The service is refused, or its hold counts.
        let job = "./mutex run db -c 'echo held >ready; read -r _ <go'";
        let script = format!(
            "{start}; {{ {in_service} {job} || echo refused >ready; }} & read -r state <ready
            if [ $state = held ]; then ./mutex run db -- echo overlap || :; echo >go; fi
            ./mutex run db --wait 30 -- echo ran"
        );
        on_host(FEDORA, &script).prints("ran\n");
    }
}
