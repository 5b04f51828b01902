//! However `mutex` or its job is killed, no second holder starts beside a live process of the job.

use crate::harness::{
    Launch, Process, Signal, Store, command, eventually, is_alive, kill_at_once, needs, on_every_store, signal,
};

on_every_store!(
    term_and_then_kill_to_mutex,
    kill_to_mutex_and_the_job,
    kill_to_the_group_with_a_worker_under_timeout,
    kill_to_the_group_in_the_first_moments_of_the_job,
    kill_to_mutex_reaches_a_worker_that_is_orphaned_or_in_its_own_session,
    kill_by_name,
    a_signal_to_mutex_reaches_a_worker_in_a_session_below_the_job,
    a_worker_that_is_started_in_such_a_session_during_a_stop_is_stopped_too,
    term_to_mutex_spares_the_daemon_of_a_nested_run,
    kill_by_command_line,
    the_oom_killer_picks_any_process_of_mutex,
    kill_to_mutex_gives_the_job_term_and_its_grace,
    kill_to_mutex_spares_a_daemon,
    kill_to_mutex_stops_a_suspended_job,
    the_job_carries_on_when_the_supervisor_is_killed,
    ttl_and_force_work_when_the_supervisor_is_killed,
    the_tree_of_a_killed_job_is_stopped_when_the_supervisor_is_killed,
);

/// Only KILL ends it. It closes the descriptors that it inherits, as the children of Python do.
const WORKER: &str = r#"#!/bin/bash
for fd in $(ls /proc/$$/fd); do [ "$fd" -gt 2 ] && [ "$fd" -lt 255 ] && eval "exec $fd>&-"; done
trap '' TERM HUP; exec 9>witness; flock 9; echo ready; exec sleep 600"#;

/// A `mutex run` whose job is a shell line that starts `./worker`.
pub struct Victim {
    pub mutex: Process,
    pub job: u32,
    /// Has the processes of this call, and no others.
    pub host: Store,
}

impl Victim {
    #[track_caller]
    pub fn start(store: &Store, job: &str) -> Self {
        let host = Store::at(&store.address);
        host.install_script("worker", WORKER);
        let mut mutex = host.mutex("run a --grace 0.3 -c").arg(format!("echo $$; {job}")).start();
        let job = mutex.read_line().parse().unwrap();
        assert_eq!(mutex.read_line(), "ready");
        Self { mutex, job, host }
    }

    /// Asserts that the next waiter runs after the `accident`, and only once the worker is gone.
    #[track_caller]
    pub fn assert_followed_safely(mut self, store: &Store, accident: impl FnOnce(&mut Self)) {
        let next = store.succeed(&self.host, "a --wait forever").queued();
        accident(&mut self);
        next.runs_alone();
        eventually("no process of the call is left", || self.host.processes().is_empty());
    }
}

fn term_and_then_kill_to_mutex(store: &Store) {
    // The job ends at the TERM, or it outlasts it.
    for job in ["./worker; :", "trap : TERM; ./worker; :"] {
        Victim::start(store, job).assert_followed_safely(store, |victim| {
            victim.mutex.signal(Signal::SIGTERM);
            if !job.starts_with("trap") {
                eventually("the job ends", || !is_alive(victim.job));
            }
            victim.mutex.signal(Signal::SIGKILL);
        });
    }
}

fn kill_to_mutex_and_the_job(store: &Store) {
    Victim::start(store, "./worker; :").assert_followed_safely(store, |victim| {
        kill_at_once(&[victim.mutex.pid(), victim.job]);
    });
    Victim::start(store, "./worker; :").assert_followed_safely(store, |victim| {
        signal(victim.job, Signal::SIGKILL);
        victim.mutex.signal(Signal::SIGKILL);
    });
}

fn kill_to_the_group_with_a_worker_under_timeout(store: &Store) {
    // `timeout` moves to a process group of its own.
    Victim::start(store, "timeout 600 ./worker; :").assert_followed_safely(store, |victim| {
        let is_apart = |process: &procfs::process::Process| {
            process.stat().map(|stat| stat.comm == "lock-supervisor" && stat.session == stat.pid)
        };
        eventually("the supervisor has left the group", || !victim.host.processes_where(is_apart).is_empty());
        victim.mutex.signal_group(Signal::SIGKILL);
    });
}

/// The job sends the KILL itself, as soon as it can. Either the worker is stopped, or it keeps the lock.
fn kill_to_the_group_in_the_first_moments_of_the_job(store: &Store) {
    let host = Store::at(&store.address);
    let job = "exec 9>witness; flock 9; timeout 600 sh -c 'kill -KILL -$GROUP; exec sleep 0.3' >&- 2>&-; :";
    host.sh("export GROUP=$$; exec mutex run a -c \"$JOB\"").env("JOB", job).run().dies_of(Signal::SIGKILL);
    store.succeed(&host, "a --wait forever").runs_alone();
}

fn kill_to_mutex_reaches_a_worker_that_is_orphaned_or_in_its_own_session(store: &Store) {
    for job in ["(./worker &); sleep 600", "setsid --wait ./worker; :"] {
        Victim::start(store, job).assert_followed_safely(store, |victim| victim.mutex.signal(Signal::SIGKILL));
    }
}

/// As under `su -c`, the worker is orphaned in another session when the job ends.
fn a_signal_to_mutex_reaches_a_worker_in_a_session_below_the_job(store: &Store) {
    for (job, which) in
        [("exec setsid --fork --wait ./worker", Signal::SIGTERM), ("setsid ./worker & wait", Signal::SIGHUP)]
    {
        Victim::start(store, job).assert_followed_safely(store, |victim| victim.mutex.signal(which));
    }
}

fn a_worker_that_is_started_in_such_a_session_during_a_stop_is_stopped_too(store: &Store) {
    let script = "exec 9>witness; flock 9; trap 'sleep 600 & exit' TERM; echo ready; while :; do sleep 0.05; done";
    let mut holder = store.mutex("run a --grace 1 -- setsid --fork --wait sh -c").arg(script).start();
    holder.read_line();
    let next = store.succeed(store, "a --wait forever").queued();
    holder.signal(Signal::SIGKILL);
    next.runs_alone();
}

fn term_to_mutex_spares_the_daemon_of_a_nested_run(store: &Store) {
    let job = r#"echo "$(setsid sh -c 'sleep 600 >/dev/null 2>&1 & echo $!')"; exec sleep 600"#;
    let mut holder = store.mutex("run a -- mutex run b -c").arg(job).start();
    let daemon = holder.read_line().parse().unwrap();
    holder.signal(Signal::SIGTERM);
    holder.finish().dies_of(Signal::SIGTERM);
    assert!(is_alive(daemon));
}

/// What `pkill -9 -x mutex` and `pkill -9 mutex` do.
fn kill_by_name(store: &Store) {
    Victim::start(store, "./worker; :").assert_followed_safely(store, |victim| {
        kill_at_once(&victim.host.processes_where(|process| Ok(process.stat()?.comm.contains("mutex"))));
    });
}

/// What `pkill -9 -f 'mutex run'` does.
fn kill_by_command_line(store: &Store) {
    Victim::start(store, "./worker; :").assert_followed_safely(store, |victim| {
        kill_at_once(&victim.host.processes_where(|process| Ok(process.cmdline()?.join(" ").contains("mutex run"))));
    });
}

fn shares_memory(one: u32, other: u32) -> bool {
    const KCMP_VM: u8 = 1;
    let call = format!("print syscall({}, {one}, {other}, {KCMP_VM}, 0, 0)", libc::SYS_kcmp);
    command("perl").args(["-e", &call]).run().stdout == "0"
}

/// The OOM killer takes every process that shares the memory of the one it picks.
fn the_oom_killer_picks_any_process_of_mutex(store: &Store) {
    needs("perl and kcmp(2)", shares_memory(std::process::id(), std::process::id()));
    for picked in ["mutex", "lock-supervisor", "lock-witness"] {
        Victim::start(store, "./worker; :").assert_followed_safely(store, |victim| {
            let pid = victim.host.process_named(picked);
            let mut killed = victim.host.mutex_processes();
            killed.retain(|&other| shares_memory(pid, other));
            kill_at_once(&killed);
            if picked != "mutex" {
                store.assert_entries("a", 1, 1);
                signal(victim.job, Signal::SIGKILL);
            }
        });
    }
}

fn kill_to_mutex_gives_the_job_term_and_its_grace(store: &Store) {
    let job = "trap 'echo cleaning; read -r _; exit' TERM; echo ready; while :; do sleep 0.05; done";
    let mut holder = store.mutex("run a --grace 1h -c").arg(job).start();
    holder.read_line();
    let waiter = store.queue("a");
    holder.signal(Signal::SIGKILL);
    assert_eq!(holder.read_line(), "cleaning");
    store.assert_entries("a", 1, 1);
    holder.close_stdin();
    waiter.granted().release();
}

fn kill_to_mutex_spares_a_daemon(store: &Store) {
    let job = r#"echo "$(setsid sh -c 'sleep 600 >/dev/null 2>&1 & echo $!')"; sleep 600; :"#;
    let mut holder = store.mutex("run a -c").arg(job).start();
    let daemon = holder.read_line().parse().unwrap();
    holder.signal(Signal::SIGKILL);
    store.assert_free("a --wait forever");
    assert!(is_alive(daemon));
}

fn kill_to_mutex_stops_a_suspended_job(store: &Store) {
    Victim::start(store, "./worker; :").assert_followed_safely(store, |victim| {
        victim.mutex.signal_group(Signal::SIGSTOP);
        victim.mutex.signal(Signal::SIGKILL);
    });
}

fn kill_supervisor(store: &Store) {
    kill_at_once(&[store.process_named("lock-supervisor")]);
}

fn the_job_carries_on_when_the_supervisor_is_killed(store: &Store) {
    let host = Store::at(&store.address);
    let job = "trap 'echo signalled' USR1; trap 'exit 7' USR2; echo ready; while :; do sleep 0.05; done";
    let mut holder = host.mutex("run a -c").arg(job).start();
    holder.read_line();
    let waiter = store.queue("a");
    kill_supervisor(&host);
    holder.signal(Signal::SIGUSR1);
    assert_eq!(holder.read_line(), "signalled");
    store.assert_taken(&format!("a {}", store.past_the_lease()));
    store.assert_entries("a", 1, 1);
    holder.signal(Signal::SIGUSR2);
    holder.finish().exits(7);
    waiter.granted().release();
}

fn ttl_and_force_work_when_the_supervisor_is_killed(store: &Store) {
    for (words, status) in [("renew --ttl 0.1 --token", 124), ("unlock --force --token", 76)] {
        Victim::start(store, "./worker; :").assert_followed_safely(store, |victim| {
            kill_supervisor(&victim.host);
            let token = store.holders("a")[0]["token"].take();
            store.mutex(words).arg(token.as_str().unwrap()).run().exits(0);
            assert_eq!(victim.mutex.wait().code(), Some(status));
        });
    }
}

fn the_tree_of_a_killed_job_is_stopped_when_the_supervisor_is_killed(store: &Store) {
    Victim::start(store, "./worker; :").assert_followed_safely(store, |victim| {
        kill_at_once(&[victim.host.process_named("lock-supervisor"), victim.job]);
    });
}
