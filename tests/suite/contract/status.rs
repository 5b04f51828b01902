//! `status` as a table, as JSON and as an exit status.

use std::time::{Duration, SystemTime};

use nix::unistd::{User, gethostname, getuid};
use serde_json::{Value, json};

use crate::harness::{Launch, Store, on_every_store};

on_every_store!(
    json_describes_a_holder,
    json_lists_waiters_in_order_with_their_modes,
    json_has_every_name_asked_for_or_every_lock_in_use,
    the_pid_of_a_lock_is_its_owner_or_null,
    the_program_is_the_script_and_never_its_arguments,
    the_table_shows_holders_and_waiters,
    check_answers_with_the_exit_status_alone,
    status_locks_nobody_out,
);

const FIELDS: [&str; 13] = [
    "age_seconds",
    "expires",
    "host",
    "mode",
    "note",
    "pid",
    "program",
    "revision",
    "since",
    "slot",
    "state",
    "token",
    "user",
];

#[track_caller]
fn assert_has_every_field(entry: &Value) {
    assert!(FIELDS.iter().all(|field| entry.get(field).is_some()), "{entry}");
}

fn time(value: &Value) -> SystemTime {
    humantime::parse_rfc3339(value.as_str().unwrap()).unwrap()
}

fn json_describes_a_holder(store: &Store) {
    // Times may be rounded to whole seconds.
    let rounding = Duration::from_secs(1);
    let before = SystemTime::now() - rounding;
    let holder = store.hold("a --ttl 1h --note migrating");
    let entry = &store.holders("a")[0];
    let after = SystemTime::now() + rounding;

    assert_has_every_field(entry);
    let expected = json!({
        "token": holder.token,
        "state": "held",
        "mode": "exclusive",
        "program": "sh",
        "pid": holder.job,
        "user": User::from_uid(getuid()).unwrap().unwrap().name,
        "host": gethostname().unwrap().to_str(),
        "note": "migrating",
        "revision": holder.revision,
        "slot": 1,
        "state": "held",
    });
    for (field, value) in expected.as_object().unwrap() {
        assert_eq!(&entry[field], value, "{field}");
    }
    let granted = before..after;
    assert!(granted.contains(&time(&entry["since"])), "{entry}");
    assert!(granted.contains(&(time(&entry["expires"]) - Duration::from_secs(3600))), "{entry}");
    let age = Duration::from_secs_f64(entry["age_seconds"].as_f64().unwrap());
    assert!(before + age < after, "{entry}");
}

fn json_lists_waiters_in_order_with_their_modes(store: &Store) {
    let _holder = store.hold("a");
    assert_eq!(store.holders("a")[0]["expires"], Value::Null);
    let _waiters = ["a --slots 2", "a", "a --shared"].map(|words| store.queue(words));
    let waiters = store.waiters("a");
    let modes: Vec<_> = waiters.iter().map(|waiter| &waiter["mode"]).collect();
    assert_eq!(modes, ["slot", "exclusive", "shared"]);
    assert_has_every_field(&waiters[0]);
    assert_eq!(waiters[0]["state"], "waiting");
}

fn json_has_every_name_asked_for_or_every_lock_in_use(store: &Store) {
    let status = store.status("");
    assert_eq!(status["locks"], json!([]));
    assert!(store.address.starts_with(status["store"].as_str().unwrap()), "{status}");

    store.assert_free("released");
    let _holder = store.hold("a b");
    let free = json!([{"name": "free", "holders": [], "waiters": []}]);
    assert_eq!(store.status("free")["locks"], free);
    let names = |asked| {
        let locks = store.status(asked)["locks"].as_array().unwrap().clone();
        locks.iter().map(|lock| lock["name"].clone()).collect::<Vec<_>>()
    };
    assert_eq!(names(""), ["a", "b"]);
    assert_eq!(names("b free"), ["b", "free"]);
}

fn the_pid_of_a_lock_is_its_owner_or_null(store: &Store) {
    let mut script = store.sh("mutex lock owned; read -r _").start();
    script.read_line();
    assert_eq!(store.holders("owned")[0]["pid"], script.pid());
    store.detach("detached");
    assert_eq!(store.holders("detached")[0]["pid"], Value::Null);
}

fn the_program_is_the_script_and_never_its_arguments(store: &Store) {
    store.install_script("deploy.sh", "#!/bin/sh\nmutex lock \"$1-inner\"; read -r _");
    for (name, job) in [("direct", "./deploy.sh"), ("interpreted", "sh deploy.sh")] {
        let mut run = store.mutex(&format!("run {name} -- {job} {name} hunter2")).start();
        run.read_line();
        assert_eq!(store.holders(name)[0]["program"], "deploy.sh");
        assert_eq!(store.holders(&format!("{name}-inner"))[0]["program"], "deploy.sh");
        store.mutex("status --json").run().never_shows("hunter2");
    }
    let mut line = store.mutex("run line -c").arg("KEY=hunter2 echo hunter2; read -r _").start();
    line.read_line();
    store.mutex("status --json").run().never_shows("hunter2");
}

fn the_table_shows_holders_and_waiters(store: &Store) {
    let holder = store.hold("database --note migrating");
    let _waiter = store.queue("database --note backup");
    let _other = store.hold("printer");
    let status = store.status("");
    let all = store.mutex("status").run().exits(0).says_nothing();
    let all = all.shows(status["store"].as_str().unwrap()).shows(&holder.job.to_string());
    all.shows("database").shows("migrating").shows("backup").shows("printer");
    store.mutex("status database").run().exits(0).shows("migrating").never_shows("printer");
}

fn check_answers_with_the_exit_status_alone(store: &Store) {
    let check = |names| store.mutex(&format!("status --check {names}")).run().prints("").says_nothing();
    check("").exits(0);
    let _holder = store.hold("held");
    let _waiter = store.queue("held awaited");
    check("free").exits(0);
    for names in ["", "held", "awaited", "free held"] {
        check(names).exits(75);
    }
}

fn status_locks_nobody_out(store: &Store) {
    let watch = "while mutex status a >/dev/null && mutex revision a; do :; done";
    let mut watcher = store.sh(watch).start();
    watcher.read_line();
    for _ in 0..20 {
        store.assert_free("a");
    }
    assert!(watcher.is_running());
}
