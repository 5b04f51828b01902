//! `mutex` runs where jobs run: under a seccomp filter, an emulator or a restricted /proc.

use std::thread;

use seccompiler::{BpfProgram, SeccompAction, SeccompFilter};

use super::accidents::Victim;
use crate::harness::{
    Launch, Outcome, Signal, Store, binary, kill_at_once, needs, needs_namespaces, needs_program, on_every_store, tests,
};
use crate::local::support::become_user;

on_every_store!(
    everything_works_where_unshare_is_denied,
    one_kill_admits_nobody_where_unshare_is_denied,
    everything_works_under_qemu_user,
    everything_works_under_hidepid,
    everything_works_with_only_processes_in_proc,
);
tests!(
    everything_works_under_gvisor,
    a_blocked_system_call_is_reported_as_that,
    a_call_without_pidfds_knows_the_owner_of_one_with_them,
);

/// Each part of `mutex` that makes a process, watches one or stops one. `$mutex` is how to call it.
const TOUR: &str = r#"
$mutex run a -c 'exit 7' || echo status $?
$mutex run a -- $mutex run a -q -- true || echo nested $?
$mutex run a --ttl 0.5 -c 'sleep 600; :' || echo ttl $?

$mutex lock a >/dev/null
$mutex run a --background --wait forever -- echo handed over
$mutex unlock a
$mutex run a --wait forever -- true

rm -f ready; mkfifo ready
$mutex run a --grace 0.1 -c '(trap "" TERM; exec 9>witness; flock 9; echo >ready; exec sleep 600); :' &
read -r _ <ready
kill -9 $!
$mutex run a --wait forever -- flock --nonblock witness echo alone

$mutex run a -c 'trap "echo signalled; exit" TERM; echo >ready; while :; do sleep 0.05; done' &
read -r _ <ready
kill $!
$mutex run a --wait forever -- true

$mutex run a -c 'sleep 600 & exit 3' || echo leftovers $?
$mutex status --check a || echo taken $?
$mutex unlock --force a

($mutex lock a >/dev/null; :)
$mutex run a --wait forever -- echo free
"#;

#[track_caller]
fn assert_toured(outcome: Outcome) {
    let expected = "status 7\nnested 75\nttl 124\nhanded over\nalone\nsignalled\nleftovers 3\ntaken 75\nfree\n";
    outcome.prints(expected).exits(0);
}

fn install_tour(store: &Store, mutex: &str) {
    store.install_script("tour", &format!("set -e; mutex='{mutex}'{TOUR}"));
}

/// Runs `start` under a filter like Docker's default, which the processes that it starts inherit.
fn without_unshare<T: Send>(start: impl FnOnce() -> T + Send) -> T {
    // The profiles of older runtimes also deny the calls that are newer than they are.
    let denied = [libc::SYS_unshare, libc::SYS_setns, libc::SYS_kcmp, libc::SYS_pidfd_getfd, libc::SYS_io_uring_setup];
    without(&denied, start)
}

fn without<T: Send>(denied: &[i64], start: impl FnOnce() -> T + Send) -> T {
    let rules = denied.iter().map(|&call| (call, Vec::new())).collect();
    let refusal = SeccompAction::Errno(libc::EPERM as u32);
    let architecture = std::env::consts::ARCH.try_into().unwrap();
    let filter = SeccompFilter::new(rules, SeccompAction::Allow, refusal, architecture).unwrap();
    let program = BpfProgram::try_from(filter).unwrap();
    // A filter binds only the thread that applies it.
    let filtered = || seccompiler::apply_filter(&program).map(|()| start());
    let result = thread::scope(|scope| scope.spawn(filtered).join().unwrap());
    needs("seccomp", result.is_ok());
    result.unwrap()
}

fn a_blocked_system_call_is_reported_as_that() {
    let store = Store::local();
    for call in [libc::SYS_flock, libc::SYS_mknodat, libc::SYS_signalfd4] {
        without(&[call], || store.mutex("run a -- echo ran").run()).exits(69).prints("").says("seccomp");
    }
}

/// The two learn their namespace in different ways.
fn a_call_without_pidfds_knows_the_owner_of_one_with_them() {
    let store = Store::local();
    store.mutex("lock a").run().exits(0);
    store.assert_taken("a");
    without(&[libc::SYS_pidfd_open], || store.mutex("unlock a").run()).exits(0);
    store.mutex("run a -- true").run().exits(0);
}

fn everything_works_where_unshare_is_denied(store: &Store) {
    install_tour(store, "mutex");
    without_unshare(|| store.words("unshare --user true").run()).exits(1).says("not permitted");
    assert_toured(without_unshare(|| store.words("sh tour").run()));
}

fn one_kill_admits_nobody_where_unshare_is_denied(store: &Store) {
    let start = || without_unshare(|| Victim::start(store, "./worker; :"));
    start().assert_followed_safely(store, |victim| victim.mutex.signal(Signal::SIGKILL));
    start().assert_followed_safely(store, |victim| {
        kill_at_once(&[victim.host.process_named("lock-supervisor")]);
        store.assert_entries("a", 1, 1);
        victim.mutex.signal(Signal::SIGTERM);
    });
}

fn everything_works_under_qemu_user(store: &Store) {
    let qemu = format!("qemu-{}", std::env::consts::ARCH);
    needs_program(&qemu);
    install_tour(store, &format!("{qemu} {}", binary()));
    assert_toured(store.words("sh tour").run());
}

/// As `nobody`, with a /proc of its own that has these mount options.
fn tour_with_proc(store: &Store, options: &str) {
    needs_namespaces();
    let mut store_of_all = Store::for_all_users();
    if !store.is_local() {
        store_of_all.address.clone_from(&store.address);
    }
    install_tour(&store_of_all, "./mutex");
    let script = format!("{} sh tour", become_user("nobody"));
    assert_toured(store_of_all.with_private_proc(options, &script).run());
}

fn everything_works_under_hidepid(store: &Store) {
    tour_with_proc(store, "hidepid=2");
}

/// What systemd mounts for `ProcSubset=pid` and `ProtectProc=invisible`.
fn everything_works_with_only_processes_in_proc(store: &Store) {
    tour_with_proc(store, "subset=pid,hidepid=invisible");
}

fn everything_works_under_gvisor() {
    needs_program("runsc");
    needs_namespaces();
    let store = Store::local();
    let sandbox = "unshare --pid --kill-child --mount-proc --net runsc --root state --network none --ignore-cgroups do";
    needs("a kernel on which runsc works", store.words(&format!("{sandbox} true")).run().status.success());
    install_tour(&store, "mutex");
    assert_toured(store.words(&format!("{sandbox} sh tour")).run());
}
