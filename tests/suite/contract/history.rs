//! What ran, and how it ended.

use std::time::{Duration, SystemTime};

use serde_json::json;

use crate::harness::{Holder, Launch, Signal, Store, column, on_every_store, signal, user_name};

on_every_store!(
    holds_are_listed_in_the_order_in_which_they_ran,
    a_hold_is_recorded_with_who_and_when_but_no_arguments,
    the_times_waited_and_held_are_recorded,
    a_job_succeeds_fails_or_is_killed,
    a_hold_expires_or_is_forced,
    a_lock_is_released_by_unlock_or_by_its_script_s_end,
    a_hold_whose_processes_all_died_is_lost,
    a_min_hold_is_recorded_once_with_its_job_s_outcome,
    each_name_of_a_call_has_the_hold,
    lock_outs_are_counted_between_holds_and_push_nothing_out,
    the_last_twenty_holds_are_kept_newest_first,
    holds_that_end_together_are_all_recorded,
    succeeded_within_knows_the_last_success_of_a_run,
    a_success_is_remembered_past_any_number_of_failures,
);

/// jenkinsci/lockable-resources-plugin#141
fn a_hold_is_recorded_with_who_and_when_but_no_arguments(store: &Store) {
    assert_eq!(store.history("db"), json!({"name": "db", "locked_out": 0, "skipped": 0, "holds": []}));
    let before = SystemTime::now() - Duration::from_secs(1);
    let token = store.mutex("run db --note nightly -- env SECRET=hunter2 printenv MUTEX_TOKEN").run().exits(0).line();

    let [hold] = &store.past_holds("db")[..] else { panic!("expected one hold") };
    let host = nix::unistd::gethostname().unwrap().into_string().unwrap();
    let fields = ["token", "program", "user", "host", "note", "outcome", "exit_code", "signal", "ended_by"];
    let found = json!(fields.map(|field| hold.get(field).expect(field)));
    assert_eq!(found, json!([token, "env", user_name(), host, "nightly", "succeeded", 0, null, null]));
    let started: jiff::Timestamp = hold["started"].as_str().unwrap().parse().unwrap();
    assert!((before..=SystemTime::now()).contains(&started.into()), "{hold}");
    for form in ["history", "history --json"] {
        store.mutex(form).run().exits(0).shows("nightly").never_shows("hunter2");
    }
}

fn the_times_waited_and_held_are_recorded(store: &Store) {
    let holder = store.hold("db");
    let waiter = store.queue("db");
    store.mutex("run db --wait 0.3 -- true").run().exits(75);
    holder.release();
    waiter.granted().release();
    let holds = store.past_holds("db");
    assert!(holds[0]["waited_seconds"].as_f64().unwrap() >= 0.25, "{holds:#?}");
    assert!(holds[1]["held_seconds"].as_f64().unwrap() >= 0.25, "{holds:#?}");
}

fn a_job_succeeds_fails_or_is_killed(store: &Store) {
    store.mutex("run db -- true").run().exits(0);
    store.mutex("run db -c").arg("exit 3").run().exits(3);
    let holder = store.hold("db");
    signal(holder.job, Signal::SIGKILL);
    holder.mutex.finish().dies_of(Signal::SIGKILL);

    let holds = store.past_holds("db");
    assert_eq!(column(&holds, "outcome"), json!(["killed", "failed", "succeeded"]));
    assert_eq!(column(&holds, "exit_code"), json!([null, 3, 0]));
    assert_eq!(column(&holds, "signal"), json!([9, null, null]));
}

fn a_hold_expires_or_is_forced(store: &Store) {
    // A job that exits with 0 when it is stopped has not succeeded.
    let job = "trap 'exit 0' TERM; mutex renew --ttl 0.1; sleep 600 & wait";
    store.mutex("run db -c").arg(job).run().exits(124);
    store.mutex("lock db --detach --ttl 0.1").run().exits(0);
    let holder = Holder::start(&mut store.mutex("run db --wait forever"));
    store.mutex("unlock db --force").run().exits(0);
    holder.mutex.finish().exits(76);
    store.detach("db");
    store.mutex("unlock db --force").run().exits(0);

    let holds = store.past_holds("db");
    assert_eq!(column(&holds, "outcome"), json!(["forced", "forced", "expired", "expired"]));
    let host = holds[0]["host"].as_str().unwrap();
    for hold in &holds[..2] {
        let by = hold["ended_by"].to_string();
        assert!(by.contains(&user_name()) && by.contains(host), "{hold}");
    }
    assert_eq!(column(&holds[2..], "ended_by"), json!([null, null]));
    store.mutex("history db --succeeded-within 1h").run().exits(1);
}

fn a_lock_is_released_by_unlock_or_by_its_script_s_end(store: &Store) {
    for script in [
        "mutex lock db --wait forever && mutex unlock",
        "mutex lock db --wait forever; exit 0",
        "t=$(mutex lock db --wait forever --detach --ttl 1h) && echo $t && mutex unlock --token $t",
        "mutex run db --wait forever -c 'echo $MUTEX_TOKEN; mutex unlock'",
    ] {
        let token = store.sh(script).run().exits(0).line();
        assert_eq!(store.past_hold("db", &token)["outcome"], "released", "{script}");
    }
    assert_eq!(store.past_holds("db").len(), 4);
}

fn a_hold_whose_processes_all_died_is_lost(store: &Store) {
    let holder = store.hold("db");
    store.kill_processes();
    store.assert_free("db --wait forever");
    assert_eq!(column(&store.past_holds("db"), "outcome"), json!(["succeeded", "lost"]));
    assert_eq!(store.past_holds("db")[1]["token"], holder.token);
}

fn a_min_hold_is_recorded_once_with_its_job_s_outcome(store: &Store) {
    store.mutex("run db --min-hold 1h -- false").run().exits(1);
    assert_eq!(column(&store.past_holds("db"), "outcome"), json!(["failed"]));
    store.mutex("unlock db --force").run().exits(0);
    assert_eq!(column(&store.past_holds("db"), "outcome"), json!(["failed"]));
}

fn each_name_of_a_call_has_the_hold(store: &Store) {
    store.assert_free("b a");
    let all = store.mutex("history --json").run().exits(0).json();
    let locks = all["locks"].as_array().unwrap();
    assert_eq!(column(locks, "name"), json!(["a", "b"]));
    assert_eq!(locks[0]["holds"][0]["token"].as_str().unwrap(), locks[1]["holds"][0]["token"]);
}

fn lock_outs_are_counted_between_holds_and_push_nothing_out(store: &Store) {
    store.assert_free("db");
    let holder = store.hold("db");
    for call in ["run db -- true", "run db --wait 0.01 -- true", "lock db --detach --ttl 1h"] {
        store.mutex(call).run().exits(75);
    }
    for _ in 0..40 {
        store.mutex("run db --on-locked succeed -- false").run().exits(0);
    }
    assert_eq!(store.history("db")["locked_out"], 43);
    holder.release();

    assert_eq!(store.history("db")["locked_out"], 0);
    assert_eq!(column(&store.past_holds("db"), "locked_out"), json!([43, 0]));
}

fn the_last_twenty_holds_are_kept_newest_first(store: &Store) {
    // Long notes make the log grow, so that it is compacted on the way.
    for number in 1..=80 {
        store.assert_free(&format!("db --note {number}-{}", "x".repeat(900)));
    }
    let numbers = |words| -> Vec<u32> {
        let number = |hold: serde_json::Value| hold["note"].as_str()?.split('-').next()?.parse().ok();
        store.past_holds(words).into_iter().filter_map(number).collect()
    };
    assert_eq!(numbers("db -n 20"), (61..=80).rev().collect::<Vec<_>>());
    assert_eq!(numbers("db -n 2"), [80, 79]);
}

fn holds_that_end_together_are_all_recorded(store: &Store) {
    let mut readers = [(); 12].map(|()| store.hold("db --shared"));
    readers.iter_mut().for_each(|reader| reader.mutex.close_stdin());
    readers.into_iter().for_each(Holder::release);
    assert_eq!(store.past_holds("db -n 20").len(), 12);
}

fn succeeded_within_knows_the_last_success_of_a_run(store: &Store) {
    let check = |within: &str| store.mutex(&format!("history db --succeeded-within {within}")).run();
    let assert_alerts = |within| {
        let alert = check(within).exits(1);
        let text = format!("{}{}", alert.stdout, alert.stderr);
        assert!(text.lines().count() == 1 && text.contains("'db'"), "{alert}");
    };
    assert_alerts("1h");
    store.mutex("run db -- false").run().exits(1);
    store.sh("mutex lock db && mutex unlock").run().exits(0);
    assert_alerts("1h");

    store.assert_free("db");
    check("1h").exits(0).prints("").says_nothing();
    store.mutex("run db -c").arg("sleep 0.1; false").run().exits(1);
    check("1h").exits(0);
    assert_alerts("0.05");
}

fn a_success_is_remembered_past_any_number_of_failures(store: &Store) {
    store.assert_free("db");
    for _ in 0..70 {
        store.mutex("run db -- false").run().exits(1);
    }
    store.mutex("history db --succeeded-within 1h").run().exits(0);
}

fn holds_are_listed_in_the_order_in_which_they_ran(store: &Store) {
    let holder = store.hold("a");
    let job = "echo $MUTEX_TOKEN >>ran";
    let mut waiters = [(); 15].map(|()| store.mutex("run a -v --wait forever -c").arg(job).start());
    waiters.iter_mut().for_each(|waiter| _ = waiter.wait_until_says(" queued"));
    holder.release();
    waiters.into_iter().for_each(|waiter| _ = waiter.finish().exits(0));
    let holds = store.past_holds("a");
    let listed: Vec<_> = holds[..15].iter().rev().map(|hold| hold["token"].as_str().unwrap()).collect();
    assert_eq!(listed, Vec::from_iter(std::fs::read_to_string(store.path("ran")).unwrap().lines()));
}
