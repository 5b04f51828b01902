//! Only the server's clock decides when a hold ends.

use std::process::Command;
use std::sync::LazyLock;
use std::time::{Duration, SystemTime};

use crate::harness::{
    Holder, Kind, LEASE, Launch, Store, Waiter, needs, needs_program, on_every_server, skips_nothing,
};

on_every_server!(a_client_clock_an_hour_off_changes_nothing);

/// libfaketime cannot get into the static binary under test, so this builds a dynamic one.
static DYNAMIC_MUTEX: LazyLock<String> = LazyLock::new(|| {
    let target = concat!(env!("CARGO_TARGET_TMPDIR"), "/dynamic");
    let mut cargo = Command::new(env!("CARGO"));
    cargo.args(["build", "--frozen", "--quiet", "--target-dir", target, "--message-format=json"]);
    let build = cargo.env("RUSTFLAGS", "").env("CARGO_PROFILE_DEV_DEBUG", "false").output().unwrap();
    assert!(build.status.success(), "{}", String::from_utf8_lossy(&build.stderr));
    let messages = serde_json::Deserializer::from_slice(&build.stdout).into_iter::<serde_json::Value>();
    messages.flatten().find_map(|message| Some(message["executable"].as_str()?.to_owned())).unwrap()
});

fn a_client_clock_an_hour_off_changes_nothing(kind: Kind) {
    needs_program("faketime");
    needs("MUTEX_TEST_ALL=1, as it builds a second binary", skips_nothing());
    let store = Store::of(kind);
    let at = |offset, words: &str| {
        let mut faketime = store.command("faketime");
        faketime.args(["--exclude-monotonic", "-f", offset, &DYNAMIC_MUTEX]).args(words.split(' '));
        faketime
    };
    let steps = at("+1h", "run a -v -- true").run().exits(0).stderr;
    let time = humantime::parse_rfc3339(steps.split(' ').nth(1).unwrap()).unwrap();
    assert!(time > SystemTime::now() + Duration::from_secs(1800), "the clock was not faked: {steps}");

    let slow = Holder::start(&mut at("-1h", "run a --ttl 10m"));
    let fast = Waiter::start(&mut at("+1h", "run a --wait forever"));
    let right = store.queue("a");
    at("-1h", "lock detached --detach --ttl 10m").run().exits(0);
    at("-1h", "run resting --min-hold 10m -- true").run().exits(0);
    at("+1h", "lock brief --detach --ttl 1").run().exits(0);
    at("+1h", &format!("run detached --wait {} -- true", LEASE.as_secs() + 1)).run().exits(75);
    at("+1h", "run resting -- true").run().exits(75);
    at("-1h", "run brief --wait 10 -- true").run().exits(0);

    store.assert_entries("a", 1, 2);
    slow.release();
    let fast = fast.granted();
    let revision = fast.revision;
    fast.release();
    right.granted().release();
    assert!(Holder::start(&mut at("-1h", "run a")).revision > revision);
}
