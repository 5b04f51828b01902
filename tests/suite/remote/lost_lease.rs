//! What becomes of a job or a script when its server cannot be reached.

use super::proxy::{Link, Proxy};
use crate::contract::signal_once::Listener;
use crate::harness::{
    Kind, LEASE, Launch, Process, Signal, Store, eventually, is_alive, needs_program, on_every_server, signal,
};
use crate::local::support::Terminal;

on_every_server!(
    a_script_is_stopped_with_its_command_before_the_next_starts,
    a_script_may_clean_up_and_its_daemon_is_spared,
    a_script_whose_stderr_is_gone_is_stopped_too,
    a_script_whose_unlock_was_cleared_unread_has_lost_nothing,
    the_command_of_a_killed_script_is_stopped,
    only_a_script_that_was_found_as_the_owner_is_stopped,
    on_lost_continue_lets_a_job_and_a_script_run_on,
    on_lost_continue_still_keeps_the_ttl,
    renewal_goes_on_while_the_lease_can_be_saved,
    a_stuck_server_holds_up_no_signal,
    a_stuck_server_does_not_hold_up_the_ttl,
);

/// Only KILL ends it, and it keeps the lock by which a successor knows that it lives.
const STUBBORN: &str = "sh -c \"trap '' TERM; exec 9>witness; flock 9; echo ready; exec sleep 600\"";

/// Starts a script, and returns at its first line of output.
fn start(host: &Store, script: &str) -> Process {
    let mut script = host.sh(script).start();
    script.read_line();
    script
}

#[track_caller]
fn assert_echoes(cat: &mut Process) {
    cat.send_line("alive");
    assert_eq!(cat.read_line(), "alive");
}

fn a_script_is_stopped_with_its_command_before_the_next_starts(kind: Kind) {
    let store = Store::of(kind);
    let (proxy, host) = Proxy::before(&store);
    let script = start(&host, &format!("token=$(mutex lock a); {STUBBORN}; echo went on"));
    let next = store.succeed(&host, "a --wait forever").queued();
    proxy.set(Link::Broken);
    next.runs_alone();
    let outcome = script.finish().says("lost").prints("ready\n");
    assert!(!outcome.status.success(), "{outcome}");
}

fn a_script_may_clean_up_and_its_daemon_is_spared(kind: Kind) {
    let (proxy, host) = Proxy::before(&Store::of(kind));
    let script = "trap 'echo cleaning; exit 3' TERM; mutex lock a >/dev/null
        setsid sh -c 'sleep 600 >/dev/null 2>&1 & echo $!'; sleep 600";
    let mut script = host.sh(script).start();
    let daemon = script.read_line().parse().unwrap();
    proxy.set(Link::Stalled);
    script.finish().exits(3).shows("cleaning").says("lost");
    assert!(is_alive(daemon));
}

fn a_script_whose_stderr_is_gone_is_stopped_too(kind: Kind) {
    let store = Store::of(kind);
    let (proxy, host) = Proxy::before(&store);
    // One FIFO has no reader, and the other is full.
    let [_broken, _full] = [("a", "exec 3<&-"), ("b", "timeout 0.2 cat /dev/zero >&3")].map(|(name, spoil)| {
        let lock = format!("mkdir {name}; cd {name}; mkfifo log; exec 3<>log 2>log; mutex lock {name} >/dev/null");
        start(&host, &format!("{lock}; {spoil}; {STUBBORN}; :"))
    });
    proxy.set(Link::Broken);
    for name in ["a", "b"] {
        let mut next = store.mutex(&format!("run {name} --wait forever -- flock --nonblock"));
        next.arg(host.path(name).join("witness")).arg("true").run().exits(0);
    }
}

fn a_script_whose_unlock_was_cleared_unread_has_lost_nothing(kind: Kind) {
    let store = Store::of(kind);
    let host = Store::at(&store.address);
    let mut script =
        start(&host, "mutex lock a --min-hold 2 --lease 1m >/dev/null; echo; read -r _; mutex unlock a; echo; cat; :");
    let keepers: Vec<_> = host.processes().into_iter().filter(|&pid| pid != script.pid()).collect();
    keepers.iter().for_each(|&pid| signal(pid, Signal::SIGSTOP));
    script.send_line("");
    script.read_line();
    store.mutex("run a --wait forever -- true").run().exits(0);
    keepers.iter().for_each(|&pid| signal(pid, Signal::SIGCONT));
    eventually("mutex has ended", || !keepers.iter().any(|&pid| is_alive(pid)));
    assert_echoes(&mut script);
}

fn the_command_of_a_killed_script_is_stopped(kind: Kind) {
    let store = Store::of(kind);
    let (proxy, host) = Proxy::before(&store);
    let mut script = start(&host, &format!("mutex lock a >/dev/null; {STUBBORN}; :"));
    script.signal(Signal::SIGKILL);
    script.wait();
    let next = store.succeed(&host, "a --wait forever").queued();
    proxy.set(Link::Broken);
    next.runs_alone();
}

fn only_a_script_that_was_found_as_the_owner_is_stopped(kind: Kind) {
    needs_program("perl");
    let store = Store::of(kind);
    let (proxy, host) = Proxy::before(&store);
    let mut named = start(&host, "mutex lock a --owner $$; cat; mutex unlock a; exit");
    let mut program = host.words("perl -e").arg("system 'mutex lock b'; system 'cat'; exit 7").start();
    program.read_line();
    let mut interactive = Terminal::bash(&host);
    interactive.enter("mutex lock c");
    interactive.prompt();

    proxy.set(Link::Broken);
    let successor = store.hold("a b c --wait forever");
    proxy.set(Link::Up);
    assert_echoes(&mut named);
    assert_echoes(&mut program);
    interactive.enter("echo $((6 * 7))-alive");
    interactive.expect("42-alive");
    named.close_stdin();
    named.finish().exits(77).says("lost");
    successor.release();
}

fn on_lost_continue_lets_a_job_and_a_script_run_on(kind: Kind) {
    let store = Store::of(kind);
    let (proxy, host) = Proxy::before(&store);
    let work =
        ["mutex run a --on-lost continue -c 'echo; cat; exit 7'", "mutex lock b --on-lost continue; cat; exit 7"];
    let work = work.map(|script| start(&host, script));
    proxy.set(Link::Broken);
    let successor = store.hold("a b --wait forever");
    proxy.set(Link::Up);
    for mut process in work {
        process.wait_until_says("lost");
        assert_echoes(&mut process);
        process.close_stdin();
        process.finish().exits(7);
    }
    store.assert_entries("a", 1, 0);
    store.assert_entries("b", 1, 0);
    successor.release();
}

fn on_lost_continue_still_keeps_the_ttl(kind: Kind) {
    let (proxy, host) = Proxy::before(&Store::of(kind));
    let holder = host.hold(&format!("a --on-lost continue --ttl {}", LEASE.as_secs() + 2));
    proxy.set(Link::Broken);
    holder.mutex.finish().exits(124).says("lost");
}

fn renewal_goes_on_while_the_lease_can_be_saved(kind: Kind) {
    let store = Store::of(kind);
    let (proxy, host) = Proxy::before(&store);
    let mut work = [
        start(&host, "mutex run a --on-lost continue -c 'echo; cat'"),
        start(&host, "mutex lock b --owner $$; cat; mutex unlock b"),
    ];
    // Counts from a renewal, so that the outage ends late in the lease.
    proxy.set_at_request("", Link::Stalled, || ());
    std::thread::sleep(LEASE * 3 / 5);
    proxy.set(Link::Up);
    store.assert_taken(&format!("a {}", store.past_the_lease()));
    store.assert_taken("b");
    for process in &mut work {
        process.close_stdin();
        assert!(process.wait().success());
    }
}

fn a_stuck_server_holds_up_no_signal(kind: Kind) {
    let (proxy, host) = Proxy::before(&Store::of(kind));
    let mut job = Listener::start(&mut host.mutex("run a"));
    proxy.set_at_request("", Link::Stalled, || ());
    // A signal that waited for the renewal would come after the TERM for the lost lease.
    for _ in 0..5 {
        job.0.signal(Signal::SIGUSR1);
        assert_eq!(job.0.read_line(), "SIGUSR1");
    }
    proxy.set(Link::Up);
    job.finish();
}

fn a_stuck_server_does_not_hold_up_the_ttl(kind: Kind) {
    let (proxy, host) = Proxy::before(&Store::of(kind));
    let holder = host.hold("a --ttl 2");
    proxy.set_at_request("", Link::Stalled, || ());
    // Any later, and the job would be stopped for the lost lease, with 76.
    holder.mutex.finish().exits(124);
}
