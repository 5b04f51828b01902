//! A `lock` covers its script's work: the command that the script waits for, and nothing in the background.

use crate::harness::{Launch, Process, Signal, Store, eventually, is_alive, needs_program, on_every_store, signal};

on_every_store!(
    the_command_of_a_killed_script_keeps_the_lock,
    every_form_of_foreground_command_keeps_the_lock,
    a_command_keeps_the_lock_under_a_trap_that_was_set_later,
    the_command_keeps_the_lock_when_the_script_itself_runs_in_the_background,
    the_command_keeps_the_lock_when_the_script_is_reaped_at_once,
    what_a_killed_script_started_in_the_background_keeps_nothing,
    background_work_does_not_prolong_the_hold_of_the_command,
    nothing_keeps_the_lock_after_a_normal_exit,
    killing_the_script_and_its_command_frees_the_lock,
    force_and_ttl_end_the_hold_of_a_killed_scripts_command,
    force_says_that_the_script_runs_on,
    a_waiting_detached_lock_leaves_when_its_caller_dies,
);

/// Prints its pid, and runs until it is killed.
const MIGRATE: &str = "#!/bin/sh\necho $$ >&2; exec 9<>idle; read -r _ <&9";

/// Ways to start a process that the script does not wait for. Each prints its pid.
const BACKGROUND: [&str; 5] = [
    "sleep 600 & echo $!",
    "(sleep 600; :) & echo $!",
    "nohup sleep 600 & echo $!",
    "(sleep 600 & echo $!)",
    "setsid sh -c 'sleep 600 & echo $!'",
];

/// Writes the file `script`, which locks `a` and goes on with `rest`.
fn install(store: &Store, rest: &str) {
    store.install_script("migrate", MIGRATE);
    store.sh("[ -p idle ] || mkfifo idle").run().exits(0);
    store.install_script("script", &format!("mutex lock a >/dev/null || exit\n{rest}\nexit"));
}

fn start(store: &Store, shell: &str, rest: &str) -> Process {
    needs_program(shell);
    install(store, rest);
    store.words(&format!("{shell} script")).start()
}

#[track_caller]
fn pid_of_migrate(script: &mut Process) -> u32 {
    script.wait_until_says("").parse().unwrap()
}

#[track_caller]
fn assert_held_until_the_end_of(store: &Store, command: u32, case: &str) {
    let late = store.mutex("run a --wait 0.1 -- true").run();
    assert_eq!(late.status.code(), Some(75), "{case}: {late}");
    let waiter = store.queue("a");
    signal(command, Signal::SIGKILL);
    waiter.granted().release();
}

fn the_command_of_a_killed_script_keeps_the_lock(store: &Store) {
    for shell in ["dash", "bash"] {
        for signal in [Signal::SIGTERM, Signal::SIGHUP, Signal::SIGKILL] {
            let mut script = start(store, shell, "./migrate");
            let command = pid_of_migrate(&mut script);
            script.signal(signal);
            script.wait();
            eventually("status shows the command", || store.holders("a")[0]["pid"] == command);
            store.mutex("status a").run().exits(0).shows("migrate");
            assert_held_until_the_end_of(store, command, &format!("{signal} to {shell}"));
        }
    }
}

fn a_command_keeps_the_lock_under_a_trap_that_was_set_later(store: &Store) {
    let mut script = start(store, "dash", "trap '' INT QUIT; ./migrate </dev/null");
    let command = pid_of_migrate(&mut script);
    // The manual gives `mutex` a second to see the trap.
    store.mutex("run a --wait 1.5 -- true").run().exits(75);
    script.signal(Signal::SIGKILL);
    script.wait();
    assert_held_until_the_end_of(store, command, "trap");
}

fn every_form_of_foreground_command_keeps_the_lock(store: &Store) {
    for form in [
        "./migrate </dev/null >/dev/null",
        "true | ./migrate | cat",
        "result=$(./migrate)",
        "(./migrate; :)",
        "timeout 600 ./migrate",
        "nohup ./migrate",
        "env -i SUITE_SCRATCH=$SUITE_SCRATCH ./migrate",
        "sleep 0.3; true; ./migrate",
    ] {
        let mut script = start(store, "bash", form);
        let command = pid_of_migrate(&mut script);
        script.signal(Signal::SIGKILL);
        script.wait();
        assert_held_until_the_end_of(store, command, form);
    }
}

/// All that such a script starts has INT ignored and /dev/null for stdin, as if it were started with `&`.
fn the_command_keeps_the_lock_when_the_script_itself_runs_in_the_background(store: &Store) {
    install(store, "./migrate");
    let mut caller = store.sh("sh script & echo $!; wait").start();
    let (script, command) = (caller.read_line().parse().unwrap(), pid_of_migrate(&mut caller));
    signal(script, Signal::SIGKILL);
    caller.wait();
    assert_held_until_the_end_of(store, command, "sh script &");
}

/// By then the script is no zombie, whose status could be read.
fn the_command_keeps_the_lock_when_the_script_is_reaped_at_once(store: &Store) {
    install(store, "echo $$; ./migrate");
    let mut caller = store.sh("sh script; :").start();
    let (script, command) = (caller.read_line().parse().unwrap(), pid_of_migrate(&mut caller));
    store.suspend_mutex_processes();
    signal(script, Signal::SIGKILL);
    caller.wait();
    store.signal_processes(Signal::SIGCONT);
    assert_held_until_the_end_of(store, command, "a script that was reaped");
}

fn what_a_killed_script_started_in_the_background_keeps_nothing(store: &Store) {
    for form in BACKGROUND {
        let mut script = start(store, "bash", &format!("{form}; echo ready; read -r _"));
        let background = script.read_line().parse().unwrap();
        script.read_line();
        script.signal(Signal::SIGKILL);
        let next = store.mutex("run a --wait 20 -- true").run();
        assert!(next.status.success() && is_alive(background), "{form}: {next}");
    }
}

fn background_work_does_not_prolong_the_hold_of_the_command(store: &Store) {
    let mut script = start(store, "dash", "sleep 600 & ./migrate");
    let command = pid_of_migrate(&mut script);
    script.signal(Signal::SIGKILL);
    script.wait();
    assert_held_until_the_end_of(store, command, "sleep 600 & ./migrate");
}

fn nothing_keeps_the_lock_after_a_normal_exit(store: &Store) {
    for form in BACKGROUND {
        for status in [0, 3] {
            let mut script = start(store, "dash", &format!("{form}; exit {status}"));
            let background = script.read_line().parse().unwrap();
            assert_eq!(script.wait().code(), Some(status));
            let next = store.mutex("run a -- true").run();
            assert!(next.status.success() && is_alive(background), "{form}: {next}");
        }
    }
}

fn killing_the_script_and_its_command_frees_the_lock(store: &Store) {
    let mut script = start(store, "dash", "./migrate");
    pid_of_migrate(&mut script);
    let waiter = store.queue("a");
    script.signal_group(Signal::SIGKILL);
    waiter.granted().release();
    eventually("no process is left", || store.processes().is_empty());
}

fn force_and_ttl_end_the_hold_of_a_killed_scripts_command(store: &Store) {
    for words in ["unlock --force --token", "renew --ttl 0.1 --token"] {
        let mut script = start(store, "dash", "./migrate");
        let command = pid_of_migrate(&mut script);
        let token = store.holders("a")[0]["token"].take();
        script.signal(Signal::SIGKILL);
        eventually("status shows the command", || store.holders("a")[0]["pid"] == command);
        store.mutex(words).arg(token.as_str().unwrap()).run().exits(0);
        store.assert_free("a --wait forever");
        assert!(is_alive(command), "{words}");
    }
}

fn force_says_that_the_script_runs_on(store: &Store) {
    store.install_script("deploy", "mutex lock a; cat; exit 7");
    let mut script = store.words("sh deploy").start();
    script.read_line();
    let force = store.mutex("unlock --force a").run().exits(0);
    assert!(["not stop", "runs on", "still run"].iter().any(|words| force.stderr.contains(words)), "{force}");
    store.assert_free("a");
    script.send_line("alive");
    assert_eq!(script.read_line(), "alive");
    script.close_stdin();
    script.finish().exits(7);
}

fn a_waiting_detached_lock_leaves_when_its_caller_dies(store: &Store) {
    let holder = store.hold("a");
    for call in ["CALL; :", "token=$(CALL); :", "exec sh -c 'CALL || exit'"] {
        let mut step = store.sh(&call.replace("CALL", "mutex lock a -v --detach --ttl 1h --wait forever")).start();
        step.wait_until_says(" queued");
        step.signal(Signal::SIGKILL);
        step.finish().prints("");
        store.assert_entries("a", 1, 0);
    }
    holder.release();
    store.assert_free("a");
}
