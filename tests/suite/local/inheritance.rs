//! A job starts as it would have alone, and `lock` keeps nothing of its caller's.

use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use super::support::Terminal;
use crate::harness::{Launch, Signal, Store, Waiter, eventually, is_alive, tests};

tests!(
    ignored_and_blocked_signals,
    the_exit_status_survives_an_ignored_sigchld,
    under_nohup_a_hang_up_ends_neither_the_wait_nor_the_job,
    open_descriptors,
    closed_streams_stay_closed,
    stdin_is_left_unread,
    umask_directory_limits_and_priority,
    the_environment_apart_from_our_variables,
    the_process_group_and_session,
    a_script_without_a_first_line_runs_as_in_a_shell,
    arguments_arrive_byte_for_byte,
    lock_keeps_no_pipe_terminal_or_directory_of_its_caller,
    lock_has_the_callers_descriptors_until_it_is_granted,
    a_hold_of_the_most_names_needs_few_descriptors,
    a_store_can_be_given_by_a_descriptor,
    too_few_descriptors_are_reported_with_the_fix,
    an_ignored_interrupt_spares_what_the_job_leaves_running,
);

/// Runs `script` with nothing for `$run`, then with `mutex run`, and compares what it prints.
#[track_caller]
fn assert_same_as_alone(script: &str) {
    let store = Store::local();
    let alone = store.sh(script).run().exits(0).stdout;
    assert!(!alone.is_empty(), "{script}");
    for run in ["mutex run db --", "mutex run ./file db --ttl 1h --"] {
        store.sh(script).env("run", run).run().exits(0).prints(&alone);
    }
}

fn ignored_and_blocked_signals() {
    for options in [
        "",
        "--ignore-signal=PIPE",
        "--ignore-signal=INT,QUIT",
        "--ignore-signal=HUP",
        "--ignore-signal=CHLD",
        "--ignore-signal",
        "--block-signal=USR1,TERM",
        "--block-signal=CHLD",
        "--block-signal",
    ] {
        assert_same_as_alone(&format!("env {options} $run grep -E '^Sig(Blk|Ign)' /proc/self/status"));
    }
}

fn the_exit_status_survives_an_ignored_sigchld() {
    let store = Store::local();
    let mut run = store.words("env --ignore-signal=CHLD mutex run db -c");
    run.arg("exit 7").run().exits(7);
}

fn under_nohup_a_hang_up_ends_neither_the_wait_nor_the_job() {
    let store = Store::local();
    let first = store.hold("db");
    let waiter = Waiter::start(&mut store.words("nohup mutex run db --wait forever"));
    waiter.mutex.signal_group(Signal::SIGHUP);
    first.release();
    let holder = waiter.granted();
    holder.mutex.signal_group(Signal::SIGHUP);
    store.assert_taken("db");
    holder.release();
}

fn open_descriptors() {
    // The descriptors that prove the job's life are above any that a script would use.
    for redirections in ["", "3</dev/null 7>/dev/null"] {
        assert_same_as_alone(&format!("$run ls /proc/self/fd {redirections} | awk '$1 < 50'"));
    }
    assert_same_as_alone("echo text >input; $run cat /dev/fd/5 5<input");
    assert_same_as_alone(r#"echo text >input; bash -c '$run cat /dev/fd/50 50<input'"#);
    let store = Store::local();
    let count = |run: &str| store.words(&format!("{run} ls /proc/self/fd")).run().exits(0).stdout.lines().count();
    assert_eq!(count("mutex run db other --"), count("") + 1);
    assert_eq!(count("mutex run db ./file --"), count("") + 2);
}

fn closed_streams_stay_closed() {
    for closed in ["<&-", ">&-", "2>&-", "<&- >&- 2>&-"] {
        let job = "for n in 0 1 2; do [ -e /proc/$$/fd/$n ] && open=$open$n; done; echo $open. >&9";
        assert_same_as_alone(&format!("$run sh -c '{job}' 9>&1 {closed}"));
    }
}

fn stdin_is_left_unread() {
    assert_same_as_alone("printf 'one\\ntwo\\n' | { $run true; $run cat; }");
}

fn umask_directory_limits_and_priority() {
    assert_same_as_alone("umask 027; $run sh -c 'umask; pwd'");
    assert_same_as_alone("ulimit -Sn 100; $run cat /proc/self/limits");
    assert_same_as_alone("ulimit -n 32; $run cat /proc/self/limits");
    assert_same_as_alone("nice -n 3 $run nice");
}

fn the_environment_apart_from_our_variables() {
    assert_same_as_alone(r#"odd=$(printf '\377=\n.') $run env -0 | grep -azEv '^(MUTEX_|run=)' | sort -z"#);
}

fn the_process_group_and_session() {
    let ids = "cut -d ' ' -f 5,6 /proc/self/stat";
    assert_same_as_alone(&format!(r#"[ "$({ids})" = "$($run {ids})" ] && echo same"#));
}

fn a_script_without_a_first_line_runs_as_in_a_shell() {
    assert_same_as_alone("echo 'echo ran $1' >job; chmod +x job; $run ./job here");
}

fn arguments_arrive_byte_for_byte() {
    let store = Store::local();
    let mut run = store.mutex("run db -- sh -c");
    run.args([r#"printf '%s|' "$@" >arguments"#, "sh", "", "a b", "--", "--help", "$HOME"]);
    run.arg(OsStr::from_bytes(b"\xff\n")).run().exits(0);
    let arguments = fs::read(store.path("arguments")).unwrap();
    assert_eq!(arguments, b"|a b|--|--help|$HOME|\xff\n|");
}

fn lock_keeps_no_pipe_terminal_or_directory_of_its_caller() {
    let store = Store::local();
    let script = "mkdir work; cd work; mutex lock db 7>file | cat; echo locked; read -r _";
    store.install_script("owner", script);
    let mut terminal = Terminal::start(&store, &["sh", "owner"]);
    terminal.expect("locked");
    store.assert_taken("db");

    let clings = |pid: u32| {
        let process = procfs::process::Process::new(pid.cast_signed())?;
        let mut kept = vec![process.cwd()?];
        kept.extend(fs::read_dir(format!("/proc/{pid}/fd"))?.flat_map(|fd| fs::read_link(fd?.path())));
        let is_callers = |path: &PathBuf| path.starts_with(store.path("work")) || path.starts_with("/dev/pts");
        procfs::ProcResult::Ok(process.stat()?.tty_nr != 0 || kept.iter().any(is_callers))
    };
    eventually("only the owner has its terminal and directory", || {
        let mut others = store.processes().into_iter().filter(|&pid| pid != terminal.pid());
        others.all(|pid| matches!(clings(pid), Ok(false)))
    });
}

fn an_ignored_interrupt_spares_what_the_job_leaves_running() {
    let store = Store::local();
    let job = "sleep 600 >/dev/null 2>&1 & echo $!; read -r _ || :";
    let mut mutex = store.words("env --ignore-signal=INT mutex run db -c").arg(job).start();
    let child = mutex.read_line().parse().unwrap();
    mutex.signal(Signal::SIGINT);
    mutex.close_stdin();
    mutex.finish().exits(0);
    assert!(is_alive(child));
}

fn too_few_descriptors_are_reported_with_the_fix() {
    let store = Store::local();
    for limit in 6..=12 {
        store.sh(&format!("ulimit -n {limit}; mutex run a -- echo ran")).run().exits(69).prints("").says("ulimit -n");
    }
    store.assert_free("a");
}

fn a_hold_of_the_most_names_needs_few_descriptors() {
    let (store, names) = (Store::local(), "$(seq -f n%g 64)");
    store.sh(&format!("ulimit -n 64; mutex run {names} -- true")).run().exits(0).says_nothing();
    assert_eq!(store.mutex("history --json").run().stdout.matches("succeeded").count(), 64);
}

fn a_store_can_be_given_by_a_descriptor() {
    let script = "mkdir s; exec 7<s; mutex lock a --store /dev/fd/7 >/dev/null && mutex run a -q --store ./s -- true";
    Store::local().sh(script).run().exits(75).prints("");
}

fn lock_has_the_callers_descriptors_until_it_is_granted() {
    let store = Store::local();
    let holder = store.hold("a");
    let waiter =
        store.sh(&format!("flock --no-fork file mutex lock a --wait forever --owner {}", std::process::id())).start();
    store.wait_for_waiters("a", 1);
    store.assert_entries("a", 1, 1);
    store.words("flock --nonblock file true").run().exits(1);
    holder.release();
    waiter.finish().exits(0);
    store.words("flock --nonblock file true").run().exits(0);
}
