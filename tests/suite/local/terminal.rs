//! A job at a keyboard, and the live waiting line.

use super::support::Terminal;
use crate::harness::{Signal, Store, eventually, is_alive, is_stopped, needs_program, signal, tests};

tests!(
    the_job_reads_the_terminal,
    the_job_has_the_terminal_on_every_stream,
    ctrl_c_ends_a_loop,
    a_loop_goes_on_when_the_job_handles_ctrl_c,
    ctrl_c_takes_a_waiter_out_of_the_queue_and_ends_its_loop,
    ctrl_z_suspends_the_job_under_its_lock_and_fg_resumes_it,
    a_job_that_reads_in_the_background_stops_until_fg,
    a_waiter_keeps_its_place_through_ctrl_z,
    a_signal_from_the_keyboard_reaches_the_job_once,
    closing_the_terminal_ends_the_job_and_its_hold,
    a_lock_taken_at_the_prompt_lasts_as_long_as_the_shell,
    a_wait_is_one_live_line,
    a_quiet_wait_leaves_the_terminal_alone,
    ctrl_z_does_not_put_off_the_ttl,
    a_job_that_stops_itself_gives_the_prompt_back_until_fg,
    a_waiter_suspended_with_ctrl_z_is_passed_and_runs_after_fg,
);

const CTRL_C: &str = "\x03";
const CTRL_D: &str = "\x04";
const CTRL_Z: &str = "\x1a";
const CTRL_BACKSLASH: &str = "\x1c";

const ASK: &str = r#"echo asking; read -r answer; echo "heard $answer""#;

fn holder_pid(store: &Store) -> u32 {
    serde_json::from_value(store.holders("db")[0]["pid"].take()).unwrap()
}

fn the_job_reads_the_terminal() {
    let store = Store::local();
    store.install_script("ask", ASK);
    store.install_script("outer", "mutex run db -- sh ask; sh ask");
    let mut terminal = Terminal::bash(&store);
    // From a script too, where no shell hands the terminal to each command and takes it back.
    for (line, questions) in [("mutex run db -- sh ask", 1), ("sh outer", 2)] {
        terminal.enter(line);
        for _ in 0..questions {
            terminal.expect("asking");
            terminal.press("yes\r");
            terminal.expect("heard yes");
        }
        terminal.prompt();
        terminal.assert_status(0);
    }
}

fn the_job_has_the_terminal_on_every_stream() {
    let store = Store::local();
    let mut terminal = Terminal::bash(&store);
    terminal.enter("mutex run db -c '[ -t 0 ] && [ -t 1 ] && [ -t 2 ] && echo ready $((6 * 7)) && cat /dev/tty'");
    terminal.expect("ready 42");
    terminal.press(CTRL_D);
    terminal.prompt();
    terminal.assert_status(0);
}

fn ctrl_c_ends_a_loop() {
    let store = Store::local();
    let line = "for i in 1 2; do mutex run db -- cat <(echo round $i) -; done";
    store.install_script("loop", line);
    let mut terminal = Terminal::bash(&store);
    for line in [line, "bash loop"] {
        terminal.enter(line);
        terminal.expect("round 1");
        terminal.press(CTRL_C);
        assert!(!terminal.prompt().contains("round 2"));
        terminal.assert_status(130);
        store.assert_free("db");
    }
}

fn a_loop_goes_on_when_the_job_handles_ctrl_c() {
    needs_program("perl");
    let store = Store::local();
    let job = r#"$| = 1; $SIG{INT} = sub { exit }; print "first\n"; sleep 1 while 1"#;
    store.install_script("loop", &format!("mutex run db -- perl -e '{job}'; echo second"));
    let mut terminal = Terminal::bash(&store);
    terminal.enter("bash loop");
    terminal.expect("first");
    terminal.press(CTRL_C);
    terminal.expect("second");
}

fn ctrl_c_takes_a_waiter_out_of_the_queue_and_ends_its_loop() {
    let store = Store::local();
    let _holder = store.hold("db");
    let mut terminal = Terminal::bash(&store);
    for call in ["run db -v -w forever -- true", "lock db -v -w forever"] {
        store.install_script("loop", &format!("while :; do mutex {call}; done"));
        terminal.enter("bash loop");
        terminal.expect(" queued");
        terminal.press(CTRL_C);
        terminal.prompt();
        terminal.assert_status(130);
        assert!(store.waiters("db").is_empty());
    }
}

fn ctrl_z_suspends_the_job_under_its_lock_and_fg_resumes_it() {
    let store = Store::local();
    store.install_script("ask", ASK);
    let mut terminal = Terminal::bash(&store);
    terminal.enter("mutex run db -- sh ask");
    terminal.expect("asking");
    let job = holder_pid(&store);
    for _ in 0..2 {
        terminal.press(CTRL_Z);
        terminal.expect("Stopped");
        terminal.prompt();
        eventually("the job stops", || is_stopped(job));
        store.assert_taken("db");
        terminal.enter("fg");
        eventually("the job goes on", || !is_stopped(job));
    }
    terminal.press("yes\r");
    terminal.expect("heard yes");
    terminal.prompt();
    terminal.assert_status(0);
    store.assert_free("db");
}

fn a_job_that_reads_in_the_background_stops_until_fg() {
    let store = Store::local();
    store.install_script("ask", ASK);
    let mut terminal = Terminal::shell(&store, "bash --norc -b");
    terminal.enter("mutex run db -- sh ask &");
    terminal.expect("Stopped");
    let job = holder_pid(&store);
    terminal.enter("fg");
    eventually("the job goes on", || !is_stopped(job));
    terminal.press("yes\r");
    terminal.expect("heard yes");
}

fn a_waiter_keeps_its_place_through_ctrl_z() {
    let store = Store::local();
    let holder = store.hold("db");
    let mut terminal = Terminal::bash(&store);
    terminal.enter("mutex run db -v --wait forever -- true");
    terminal.expect(" queued");
    terminal.press(CTRL_Z);
    terminal.expect("Stopped");
    terminal.prompt();
    holder.release();
    store.assert_taken("db");
    terminal.enter("fg");
    terminal.expect(" holding");
    terminal.prompt();
    terminal.assert_status(0);
}

fn a_signal_from_the_keyboard_reaches_the_job_once() {
    needs_program("perl");
    for (name, key) in [("INT", CTRL_C), ("QUIT", CTRL_BACKSLASH)] {
        let job = format!(
            r#"$| = 1; $SIG{{{name}}} = sub {{ $n++; print "caught\n" }};
            $SIG{{USR1}} = sub {{ print "total=$n\n" }}; print "ready\n"; sleep 1 while 1"#
        );
        let store = Store::local();
        let mut terminal = Terminal::start(&store, &["mutex", "run", "db", "--", "perl", "-e", &job]);
        terminal.expect("ready");
        // Held back, so that a copy passed on by `mutex` cannot merge with the terminal's.
        signal(terminal.pid(), Signal::SIGSTOP);
        eventually("mutex stops", || is_stopped(terminal.pid()));
        terminal.press(key);
        terminal.expect("caught");
        signal(terminal.pid(), Signal::SIGCONT);
        signal(terminal.pid(), Signal::SIGUSR1);
        terminal.expect("total=");
        assert_eq!(terminal.expect("\r"), "1", "{name}");
    }
}

fn closing_the_terminal_ends_the_job_and_its_hold() {
    let job = "echo ready; exec sleep 600";
    for through_a_shell in [true, false] {
        let store = Store::local();
        let mut terminal = if through_a_shell {
            let mut terminal = Terminal::bash(&store);
            terminal.enter(&format!("mutex run db -c '{job}'"));
            terminal
        } else {
            // As under `ssh -t`: the kernel tells the session's leader alone.
            Terminal::start(&store, &["mutex", "run", "db", "-c", job])
        };
        terminal.expect("ready");
        let job = holder_pid(&store);
        terminal.hang_up();
        store.wait_until_free("db");
        assert!(!is_alive(job));
    }
}

fn a_lock_taken_at_the_prompt_lasts_as_long_as_the_shell() {
    let store = Store::local();
    let mut terminal = Terminal::bash(&store);
    terminal.enter("mutex lock db");
    terminal.prompt();
    terminal.enter("cat <(echo busy) -");
    terminal.expect("busy");
    terminal.press(CTRL_C);
    terminal.prompt();
    assert_eq!(holder_pid(&store), terminal.pid());
    terminal.hang_up();
    store.wait_until_free("db");
}

fn a_wait_is_one_live_line() {
    let store = Store::local();
    let holder = store.hold("db --note migrating");
    let mut terminal = Terminal::bash(&store);
    terminal.enter("mutex run db --wait forever -- echo finished");
    terminal.expect("migrating");
    let [earlier, later] = [(); 2].map(|()| terminal.expect("migrating"));
    assert_ne!(earlier, later, "the time waited stands still");
    assert!(later.contains('\r') && later.contains(&holder.job.to_string()), "{later:?}");
    holder.release();
    let shown = earlier + &later + &terminal.expect("finished");
    assert!(!shown.contains('\n'), "{shown:?}");
}

fn a_quiet_wait_leaves_the_terminal_alone() {
    let store = Store::local();
    let _holder = store.hold("db");
    let mut terminal = Terminal::start(&store, &["sh", "-c", "mutex run db -q -w 1.5 -- true; echo status=$?"]);
    assert_eq!(terminal.expect("status=75"), "");
}

fn ctrl_z_does_not_put_off_the_ttl() {
    let store = Store::local();
    let mut terminal = Terminal::bash(&store);
    terminal.enter("mutex run db --ttl 3 --grace 1h -- cat <(echo busy) -");
    terminal.expect("busy");
    terminal.press(CTRL_Z);
    terminal.expect("Stopped");
    store.wait_until_free("db");
    eventually("only the shell is left", || store.processes() == [terminal.pid()]);
}

fn a_job_that_stops_itself_gives_the_prompt_back_until_fg() {
    let store = Store::local();
    store.install_script("pause", "kill -TSTP $$; echo resumed");
    let mut terminal = Terminal::bash(&store);
    terminal.enter("mutex run db -- sh pause");
    assert!(!terminal.expect("Stopped").contains("resumed"));
    terminal.prompt();
    store.assert_taken("db");
    terminal.enter("fg");
    terminal.expect("resumed");
    terminal.prompt();
    terminal.assert_status(0);
}

fn a_waiter_suspended_with_ctrl_z_is_passed_and_runs_after_fg() {
    let store = Store::local();
    let holder = store.hold("db");
    let mut terminal = Terminal::bash(&store);
    terminal.enter("mutex run db -v --wait forever -- test -e released");
    terminal.expect(" queued");
    terminal.press(CTRL_Z);
    terminal.expect("Stopped");
    terminal.prompt();
    holder.release();
    let passer = store.hold("db --wait forever");
    terminal.enter("fg");
    eventually("the waiter is awake", || store.waiters("db")[0]["state"] == "waiting");
    std::fs::write(store.path("released"), "").unwrap();
    passer.release();
    terminal.prompt();
    terminal.assert_status(0);
}
