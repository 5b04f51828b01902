//! The exit status is the job's own, or says why the job did not run.

use std::fs;

use crate::harness::{Launch, Signal, Store, on_every_store, tests};

tests!(on_locked_and_quiet_never_hide_an_unusable_store);

on_every_store!(
    the_status_of_the_job_is_passed_on,
    mutex_dies_of_the_signal_that_killed_the_job,
    a_command_that_cannot_start_is_126_or_127,
    on_locked_chooses_the_status_of_a_lock_out,
    on_locked_leaves_the_status_of_the_job_alone,
    the_store_option_overrides_the_variable,
);

fn the_status_of_the_job_is_passed_on(store: &Store) {
    for code in [0, 1, 7, 75, 143, 255] {
        store.mutex("run a -c").arg(format!("exit {code}")).run().exits(code).says_nothing();
    }
}

fn mutex_dies_of_the_signal_that_killed_the_job(store: &Store) {
    for signal in [Signal::SIGKILL, Signal::SIGTERM, Signal::SIGINT, Signal::SIGPIPE] {
        store.mutex("run a -c").arg(format!("kill -{} $$", signal as i32)).run().dies_of(signal);
        store.assert_entries("a", 0, 0);
    }
}

fn a_command_that_cannot_start_is_126_or_127(store: &Store) {
    fs::write(store.path("plain-file"), "echo ran").unwrap();
    for (program, code) in [("no-such-job", 127), ("./missing", 127), ("./plain-file", 126)] {
        store.mutex("run a -E succeed --").arg(program).run().exits(code).says(program);
        store.assert_entries("a", 0, 0);
    }
}

fn on_locked_chooses_the_status_of_a_lock_out(store: &Store) {
    let _holder = store.hold("a");
    for (option, code) in
        [("--on-locked fail", 75), ("--on-locked succeed", 0), ("-E 0", 0), ("-E 255", 255), ("-E 9 --wait 0.05", 9)]
    {
        store.mutex(&format!("run a {option} -- echo ran")).run().exits(code).prints("");
        store.mutex(&format!("lock a {option}")).run().exits(code).prints("");
    }
}

fn on_locked_leaves_the_status_of_the_job_alone(store: &Store) {
    store.mutex("run a --on-locked succeed -c").arg("exit 75").run().exits(75);
}

fn the_store_option_overrides_the_variable(store: &Store) {
    let _holder = store.hold("a");
    let elsewhere = Store::local();
    let option = format!("--store {}", store.address);
    elsewhere.assert_free("a");
    elsewhere.assert_taken(&format!("a {option}"));
    elsewhere.mutex(&format!("{option} status --check a")).run().exits(75);
}

fn on_locked_and_quiet_never_hide_an_unusable_store() {
    let store = Store::at("/dev/null/store");
    store.mutex("run a -q -E succeed -- echo ran").run().exits(69).prints("").says("/dev/null");
}
