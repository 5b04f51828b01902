//! What `run` and `lock` say, and when they keep silent.

use std::time::{Duration, Instant};

use nix::unistd::{User, gethostname, getuid};
use uuid::Uuid;

use crate::harness::{Launch, Store, on_every_store};

on_every_store!(
    a_free_lock_is_taken_in_silence,
    lock_prints_its_token,
    lock_prints_json_on_request,
    a_lock_out_is_one_line_that_names_the_holder,
    a_lock_out_is_silent_on_request,
    lock_always_says_when_it_succeeds_without_the_lock,
    a_short_wait_is_silent,
    a_long_wait_is_reported_twice_and_spent_asleep,
    verbose_shows_each_step_with_its_time,
);

fn a_free_lock_is_taken_in_silence(store: &Store) {
    store.mutex("run a -- true").run().exits(0).prints("").says_nothing();
}

fn lock_prints_its_token(store: &Store) {
    let token = store.mutex("lock a").run().exits(0).says_nothing().line();
    assert_eq!(Uuid::parse_str(&token).unwrap().to_string(), token);
    assert_eq!(store.holders("a")[0]["token"], token);
}

fn lock_prints_json_on_request(store: &Store) {
    let holder = store.hold("a");
    let mut lock = store.mutex("lock a --json -v --wait forever").start();
    lock.wait_until_says(" queued");
    store.assert_taken("a --wait 0.3");
    holder.release();
    let grant = lock.finish().exits(0).json();
    let entry = &store.holders("a")[0];
    for field in ["token", "revision", "slot"] {
        assert_eq!(grant[field], entry[field], "{field}");
    }
    assert!(grant["waited_seconds"].as_f64().unwrap() >= 0.3, "{grant}");
}

fn a_lock_out_is_one_line_that_names_the_holder(store: &Store) {
    let holder = store.hold("db --note migrating");
    let outcome = store.mutex("run db -- true").run().exits(75).prints("");
    assert_eq!(outcome.stderr.lines().count(), 1, "{outcome}");
    let user = User::from_uid(getuid()).unwrap().unwrap().name;
    let host = gethostname().unwrap().into_string().unwrap();
    let facts = ["mutex: ", "db", "sh", &holder.job.to_string(), &user, &host, "migrating", "--wait"];
    facts.into_iter().fold(outcome, |outcome, fact| outcome.says(fact));
}

fn a_lock_out_is_silent_on_request(store: &Store) {
    let _holder = store.hold("a");
    store.mutex("run a -q -- true").run().exits(75).says_nothing();
    store.mutex("-q lock a").run().exits(75).says_nothing();
    store.mutex("run a --on-locked succeed -- true").run().exits(0).says_nothing();
    store.mutex("run b -q -- no-such-job").run().exits(127).says("no-such-job");
}

fn lock_always_says_when_it_succeeds_without_the_lock(store: &Store) {
    let _holder = store.hold("a");
    for options in ["-E succeed", "-E 0 -q", "-E succeed --json"] {
        store.mutex(&format!("lock a {options}")).run().exits(0).prints("").says("mutex: ");
    }
}

fn a_short_wait_is_silent(store: &Store) {
    store.detach("a --ttl 0.5");
    store.mutex("run a --wait forever -- true").run().exits(0).says_nothing();
}

fn a_long_wait_is_reported_twice_and_spent_asleep(store: &Store) {
    let holder = store.hold("a --note migrating");
    let host = Store::at(&store.address);
    let quiet = host.mutex("run a --wait forever -q -- true").start();
    let start = Instant::now();
    let mut waiter = store.mutex("run a --wait forever -- true").start();
    assert!(waiter.wait_until_says("migrating").contains(&holder.job.to_string()));
    assert!(start.elapsed() >= Duration::from_secs(10));

    // Renewing a lease takes a few wake-ups a second. Polling would take more.
    let tasks = |pid: u32| procfs::process::Process::new(pid.cast_signed()).unwrap().tasks().unwrap();
    let threads = host.processes().into_iter().flat_map(tasks);
    let sleeps = threads.map(|thread| thread.unwrap().status().unwrap().voluntary_ctxt_switches);
    let sleeps = sleeps.sum::<Option<u64>>().unwrap();
    assert!(sleeps < 150, "the waiter woke {sleeps} times");

    holder.release();
    let outcome = waiter.finish().exits(0);
    assert_eq!(outcome.stderr.lines().count(), 2, "{outcome}");
    quiet.finish().exits(0).says_nothing();
}

fn verbose_shows_each_step_with_its_time(store: &Store) {
    let holder = store.hold("a");
    let waiter = store.queue("a");
    holder.release();
    let mut mutex = waiter.granted().mutex;
    mutex.close_stdin();
    let outcome = mutex.finish().exits(0);
    let mut steps = outcome.stderr.lines().map(|line| {
        let words: Vec<_> = line.split(' ').collect();
        assert_eq!(words[0], "mutex:");
        humantime::parse_rfc3339(words[1]).unwrap();
        words[2]
    });
    for expected in ["queued", "holding", "started", "released"] {
        assert!(steps.any(|step| step.starts_with(expected)), "no {expected} in {outcome}");
    }
}
