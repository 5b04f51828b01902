//! The job runs as it would alone, and `run` holds exactly as long as it does.

use crate::harness::{Launch, Signal, Store, is_alive, on_every_store};

on_every_store!(
    the_end_of_a_job_hangs_up_on_none_of_the_callers_processes,
    the_job_gets_its_arguments_untouched,
    the_job_gets_the_streams_and_descriptors_of_the_caller,
    the_job_gets_the_signal_state_of_the_caller,
    the_job_is_told_its_hold,
    what_a_successful_job_leaves_behind_lives_on_without_the_lock,
    descendants_of_a_killed_job_end_before_the_lock_goes,
    a_daemon_outlives_a_stopped_job,
    the_job_may_release_early_and_run_on,
    the_job_may_release_one_of_its_names,
    an_early_release_ends_the_ttl,
);

fn the_job_gets_its_arguments_untouched(store: &Store) {
    let mut run = store.mutex("run --wait 0 a -q -- printf [%s]");
    run.args(["", "two words", "*", "$HOME", "--", "--wait", "-c"]);
    run.run().exits(0).prints("[][two words][*][$HOME][--][--wait][-c]");
}

fn the_job_gets_the_streams_and_descriptors_of_the_caller(store: &Store) {
    let script = "echo in | KEPT=yes mutex run a -c 'cat; echo $KEPT >&2; echo extra >&7' 7>seven";
    let outcome = store.sh(script).run().exits(0).prints("in\n");
    assert_eq!(outcome.stderr, "yes\n");
    assert_eq!(store.read("seven"), "extra\n");
}

fn the_job_gets_the_signal_state_of_the_caller(store: &Store) {
    for state in ["", "--ignore-signal=HUP,INT,PIPE,CHLD", "--block-signal=USR1,TERM,CHLD"] {
        let show = |wrapper| {
            let script = format!("env {state} {wrapper} grep -E '^Sig(Blk|Ign)' /proc/self/status");
            store.sh(&script).run().exits(0).stdout
        };
        assert_eq!(show("mutex run a --"), show(""), "under env {state}");
    }
}

fn the_job_is_told_its_hold(store: &Store) {
    let holder = store.hold("a");
    let entry = &store.holders("a")[0];
    assert_eq!(entry["token"], holder.token);
    assert_eq!(entry["revision"], holder.revision);
    assert_eq!(holder.slot, 1);
    store.mutex("run team/deploy -- printenv MUTEX_NAME").run().prints("team/deploy\n");
}

fn what_a_successful_job_leaves_behind_lives_on_without_the_lock(store: &Store) {
    let sleeper =
        store.mutex("run a -c").arg("sleep 600 >/dev/null 2>&1 & echo $!").run().exits(0).says_nothing().line();
    store.assert_free("a");
    assert!(is_alive(sleeper.parse().unwrap()));
}

fn descendants_of_a_killed_job_end_before_the_lock_goes(store: &Store) {
    let job = r#"(
        exec 9>witness; flock 9; trap 'echo asked to stop' TERM; echo ready
        while :; do sleep 0.05; done
    ) & read -r _; kill -9 $$"#;
    let mut holder = store.mutex("run a --grace 1 -c").arg(job).start();
    holder.read_line();
    let next = store.succeed(store, "a --wait forever").queued();
    holder.close_stdin();
    next.runs_alone();
    holder.finish().dies_of(Signal::SIGKILL).prints("ready\nasked to stop\n");
}

fn a_daemon_outlives_a_stopped_job(store: &Store) {
    let job = r#"echo "$(setsid sh -c 'sleep 600 >/dev/null 2>&1 & echo $!')"; sleep 600; :"#;
    let mut holder = store.mutex("run a -c").arg(job).start();
    let daemon = holder.read_line().parse().unwrap();
    holder.signal(Signal::SIGTERM);
    holder.finish().dies_of(Signal::SIGTERM);
    store.assert_free("a");
    assert!(is_alive(daemon));
}

fn the_job_may_release_early_and_run_on(store: &Store) {
    let job = "mutex unlock && echo released; read -r _; exit 7";
    let mut early = store.mutex("run a -c").arg(job).start();
    assert_eq!(early.read_line(), "released");
    let successor = store.hold("a");
    early.close_stdin();
    early.finish().exits(7).says_nothing();
    store.assert_taken("a");
    successor.release();
}

fn the_job_may_release_one_of_its_names(store: &Store) {
    let mut early = store.mutex("run a b -c").arg("mutex unlock a && echo; read -r _; :").start();
    early.read_line();
    store.assert_free("a");
    store.assert_taken("b");
    early.close_stdin();
    early.finish().exits(0);
    store.assert_free("b");
}

fn an_early_release_ends_the_ttl(store: &Store) {
    let job = "mutex renew --ttl 2 && mutex unlock && sleep 2.2 && echo finished";
    store.mutex("run a -c").arg(job).run().exits(0).prints("finished\n");
}

/// The kernel sends HUP to a group that becomes orphaned while one of its processes is stopped.
fn the_end_of_a_job_hangs_up_on_none_of_the_callers_processes(store: &Store) {
    let script = "sleep 600 & kill -STOP $!; until grep -q 'T (stopped)' /proc/$!/status; do :; done
        mutex run b -- true; mutex run a -v --wait forever -- true; kill -KILL $!; wait $!; echo $?";
    let holder = store.hold("a");
    let mut caller = store.words("setsid --wait sh -c").arg(script).start();
    caller.wait_until_says(" queued");
    holder.release();
    caller.finish().exits(0).prints("137\n");
}
