//! Callers that hold one lock and ask for another.

use crate::harness::{Launch, Process, Store, on_every_store};

on_every_store!(
    a_script_passes_a_waiter_for_its_lock,
    a_script_passes_a_waiter_behind_that_waiter,
    a_script_passes_no_other_waiter,
    a_script_passes_a_waiter_that_waits_for_it_through_another_script,
    scripts_that_share_a_lock_both_pass,
    the_second_of_two_scripts_is_told_of_the_cycle,
    a_pipeline_closes_a_cycle_in_a_script_that_ignores_the_keyboard,
    a_cycle_is_75_whatever_the_options,
    a_cycle_of_three_scripts_and_jobs_is_spelled_out,
    of_two_that_close_a_cycle_at_once_one_gives_way,
    a_background_call_closes_no_cycle,
    a_detached_hold_closes_no_cycle,
    a_wait_that_a_stranger_can_end_is_no_cycle,
    a_crowd_that_locks_in_one_order_never_deadlocks,
);

/// Runs `lines` under `set -e` once it has been sent a line, and then stays until its stdin ends.
fn then(lines: &str) -> String {
    format!("set -e; echo; read -r _; {lines}\nread -r _ || :")
}

/// A script that holds `mutex lock WORDS`.
fn script(store: &Store, words: &str, lines: &str) -> Process {
    let mut script = store.sh(&format!("mutex lock {words} >/dev/null || exit\n{}", then(lines))).start();
    script.read_line();
    script
}

/// A job under `mutex run WORDS`.
fn job(store: &Store, words: &str, lines: &str) -> Process {
    let mut job = store.mutex(&format!("run {words} -c")).arg(then(lines)).start();
    job.read_line();
    job
}

fn ask(name: &str) -> String {
    format!("mutex run {name} -v --wait forever -- echo got")
}

#[track_caller]
fn let_queue(caller: &mut Process) {
    caller.send_line("");
    caller.wait_until_says(" queued");
}

#[track_caller]
fn assert_gets_it(mut caller: Process) {
    caller.close_stdin();
    caller.finish().exits(0).prints("\ngot\n");
}

/// datamade/scrapers-us-municipal#3
fn a_script_passes_a_waiter_for_its_lock(store: &Store) {
    for lines in [&ask("b"), "mutex run b -- echo got", "mutex lock b >/dev/null; echo got"] {
        let mut holder = script(store, "a --wait forever", lines);
        let both = store.queue("a b");
        holder.send_line("");
        assert_gets_it(holder);
        both.granted().release();
    }
}

fn a_script_passes_a_waiter_behind_that_waiter(store: &Store) {
    let mut holder = script(store, "a", &ask("c"));
    let waiters = ["a b", "b c"].map(|names| store.queue(names));
    holder.send_line("");
    assert_gets_it(holder);
    waiters.into_iter().for_each(|waiter| waiter.granted().release());
}

fn a_script_passes_no_other_waiter(store: &Store) {
    let stranger = store.hold("b");
    let earlier = store.queue("b");
    let mut holder = script(store, "a", &ask("b"));
    let_queue(&mut holder);
    stranger.release();
    earlier.granted().release();
    assert_gets_it(holder);
}

fn a_script_passes_a_waiter_that_waits_for_it_through_another_script(store: &Store) {
    let mut first = script(store, "a", &ask("b"));
    let mut second = script(store, "b", &ask("c"));
    let waiter = store.queue("a c");
    // Until the first script asks, the second has no reason to pass.
    let_queue(&mut second);
    let_queue(&mut first);
    assert_gets_it(second);
    assert_gets_it(first);
    waiter.granted().release();
}

fn scripts_that_share_a_lock_both_pass(store: &Store) {
    let mut holders = [(); 2].map(|()| script(store, "a --slots 2", &ask("b")));
    let waiter = store.queue("a b --slots 2");
    holders.iter_mut().for_each(|holder| holder.send_line(""));
    holders.iter_mut().for_each(|holder| assert_eq!(holder.read_line(), "got"));
    holders.into_iter().for_each(assert_gets_it);
    waiter.granted().release();
}

/// w3c/web-locks#26
fn the_second_of_two_scripts_is_told_of_the_cycle(store: &Store) {
    let mut first = script(store, "a", &ask("b"));
    let mut second = script(store, "b", "mutex lock a --wait forever");
    let_queue(&mut first);
    second.send_line("");
    second.finish().exits(75).says("deadlock").says("'a'").says("'b'");
    assert_gets_it(first);
}

fn a_pipeline_closes_a_cycle_in_a_script_that_ignores_the_keyboard(store: &Store) {
    let mut first = script(store, "a", &ask("b"));
    // So does a script that was itself started with `&`.
    let mut second = script(store, "b", "trap '' INT QUIT; mutex run a --wait forever -- true | cat | cat; exit");
    let_queue(&mut first);
    second.send_line("");
    second.finish().says("deadlock");
    assert_gets_it(first);
}

fn a_cycle_is_75_whatever_the_options(store: &Store) {
    for options in ["-q", "--on-locked succeed", "--priority 9"] {
        let mut first = job(store, "a", &ask("b"));
        let mut second = job(store, "b", &format!("mutex run a --wait 1h {options} -- echo ran"));
        let_queue(&mut first);
        second.send_line("");
        second.finish().exits(75).prints("\n").says("deadlock");
        assert_gets_it(first);
    }
}

fn a_cycle_of_three_scripts_and_jobs_is_spelled_out(store: &Store) {
    let mut first = script(store, "a", &ask("b"));
    let mut second = job(store, "b", &format!("mutex run between -- {}", ask("c")));
    let mut third = job(store, "c", &ask("a"));
    let_queue(&mut first);
    let_queue(&mut second);
    let pids = ["a", "b"].map(|name| store.holders(name)[0]["pid"].to_string());
    third.send_line("");
    let told = third.finish().exits(75).says("deadlock").says("'a'").says("'b'").says("'c'");
    told.says(&pids[0]).says(&pids[1]);
    assert_gets_it(second);
    assert_gets_it(first);
}

fn of_two_that_close_a_cycle_at_once_one_gives_way(store: &Store) {
    for _ in 0..5 {
        let mut jobs = [job(store, "a", &ask("b")), job(store, "b", &ask("a"))];
        jobs.iter_mut().for_each(|job| job.send_line(""));
        jobs.iter_mut().for_each(Process::close_stdin);
        let mut statuses = jobs.map(|job| job.finish().status.code().unwrap());
        statuses.sort_unstable();
        assert_eq!(statuses, [0, 75]);
    }
}

fn a_background_call_closes_no_cycle(store: &Store) {
    let mut first = script(store, "a", &format!("{} &", ask("b")));
    let mut second = script(store, "b", &ask("a"));
    let_queue(&mut first);
    let_queue(&mut second);
    store.assert_taken("a --wait 0.2");
    store.assert_entries("a", 1, 1);
    first.close_stdin();
    assert_gets_it(second);
    first.finish().exits(0).prints("\ngot\n");
}

fn a_detached_hold_closes_no_cycle(store: &Store) {
    let mut first = script(store, "a --detach --ttl 1h", &ask("b"));
    let mut second = script(store, "b", &ask("a"));
    let_queue(&mut first);
    let_queue(&mut second);
    store.assert_taken("a --wait 0.2");
    store.mutex("unlock a --force").run().exits(0);
    assert_gets_it(second);
    assert_gets_it(first);
}

fn a_wait_that_a_stranger_can_end_is_no_cycle(store: &Store) {
    let stranger = store.hold("a --slots 2");
    let mut first = script(store, "a --slots 2", &ask("b"));
    let mut second = script(store, "b", &ask("a --slots 2"));
    let_queue(&mut first);
    let_queue(&mut second);
    store.assert_taken("b --wait 0.2");
    stranger.release();
    assert_gets_it(second);
    assert_gets_it(first);
}

fn a_crowd_that_locks_in_one_order_never_deadlocks(store: &Store) {
    let calls = [["a", "b"], ["b", "c"], ["a c", "d"], ["a", "b d"], ["c", "d"], ["a d", "e"]];
    let start = |[outer, inner]: [&str; 2]| {
        let round = format!("mutex run {outer} --wait forever -- mutex run {inner} --wait forever -- true");
        store.sh(&format!("set -e; for _ in 1 2 3 4; do {round}; done")).start()
    };
    for caller in calls.map(start) {
        caller.finish().exits(0);
    }
}
