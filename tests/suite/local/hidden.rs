//! Under `hidepid=2` another user's processes look as if they had ended.

use super::support::become_user;
use crate::harness::{Launch, Outcome, Store, needs_namespaces, tests};

tests!(
    a_hidden_job_holds_until_it_ends,
    a_hidden_job_whose_mutex_processes_were_killed_holds_until_it_ends,
    a_hidden_script_holds_until_it_ends,
    an_owner_that_is_hidden_from_its_own_lock_holds_until_it_ends,
    a_job_that_is_hidden_from_its_own_mutex_is_stopped_by_the_ttl,
    a_lock_whose_caller_is_hidden_points_to_owner,
);

/// Runs `script` as root. `$nobody` runs a command as that user, and `ready` and `go` are FIFOs.
fn under_hidepid(script: &str) -> Outcome {
    needs_namespaces();
    let store = Store::for_all_users();
    let script = format!("mkfifo -m 666 ready go\n{script}");
    store.with_private_proc("hidepid=2", &script).env("nobody", become_user("nobody")).run()
}

/// `start` begins a hold in the background, which writes to `ready` and lasts until it reads from `go`.
#[track_caller]
fn assert_holds_until_it_ends(start: &str, accident: &str) {
    let script = format!(
        "{start}
        read -r _ <ready
        {accident}
        $nobody ./mutex run db --wait 0.2 -- echo overlap || echo $?
        $nobody ./mutex run db --background --wait forever -- echo waiter
        echo >go
        $nobody ./mutex run db --wait 30 -- echo free"
    );
    under_hidepid(&script).prints("75\nwaiter\nfree\n");
}

const JOB: &str = "./mutex run db -c 'echo >ready; read -r _ <go' &";

fn a_hidden_job_holds_until_it_ends() {
    assert_holds_until_it_ends(JOB, "");
}

fn a_hidden_job_whose_mutex_processes_were_killed_holds_until_it_ends() {
    // This /proc lists only the processes of the test. The witness dies with the front, and may be gone before its turn.
    let kill = "pids=$(for pid in $(ls /proc); do [ ! /proc/$pid/exe -ef mutex ] || echo $pid; done)
        kill -STOP $pids; kill -KILL $pids || :";
    assert_holds_until_it_ends(JOB, kill);
}

fn a_hidden_script_holds_until_it_ends() {
    assert_holds_until_it_ends("(./mutex lock db >/dev/null; echo >ready; read -r _ <go) &", "");
}

fn an_owner_that_is_hidden_from_its_own_lock_holds_until_it_ends() {
    let script = "$nobody ./mutex lock db --owner $$ >/dev/null || echo failed; echo >ready; read -r _ <go";
    assert_holds_until_it_ends(&format!("echo '{script}' >script; sh script &"), "");
}

fn a_job_that_is_hidden_from_its_own_mutex_is_stopped_by_the_ttl() {
    // A program that its user may not read is hidden, as a setuid one is.
    let script = "install -m 711 /bin/sleep hidden
        $nobody ./mutex run db --ttl 0.3 -- ./hidden 600 || echo $?
        $nobody ./mutex run db --ttl 0.3 -c 'exec 9>witness; flock 9; ./hidden 600; :' || echo $?
        $nobody ./mutex run db -- flock --nonblock witness echo alone";
    under_hidepid(script).prints("124\n124\nalone\n");
}

fn a_lock_whose_caller_is_hidden_points_to_owner() {
    under_hidepid("$nobody ./mutex lock db; exit").exits(64).prints("").says("--owner");
}
