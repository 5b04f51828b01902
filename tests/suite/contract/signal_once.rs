//! However a signal is sent, the job gets it once: a second TERM aborts many a clean-up.

use std::process::Command;
use std::time::{Duration, Instant};

use crate::harness::{Launch, Process, Signal, Store, eventually, needs_program, on_every_store, signal, signal_all};

on_every_store!(
    a_signal_to_the_process_group,
    a_signal_to_every_process_of_a_service,
    a_signal_from_timeout,
    a_signal_to_the_group_in_the_first_moments_of_the_job,
    a_signal_to_the_group_and_a_later_one_to_mutex_are_two,
    a_signal_to_the_group_reaches_a_job_that_has_left_it,
    a_signal_to_the_group_of_a_nested_run,
    a_signal_that_the_job_sends_to_its_parent_does_not_come_back,
    a_signal_that_the_job_sends_to_its_group_comes_once,
);

/// Prints the name of each signal that it gets. It runs each line of its stdin, leaves time for
/// signals that should not come, and prints "done". It polls, because Perl does not notice a signal
/// that comes just before a read blocks.
const LISTENER: &str = r#"$| = 1;
$SIG{$_} = sub { print "SIG$_[0]\n" } for qw(HUP INT TERM USR1);
print "ready\n";
sub next_line { 1 until select(my $stdin = "\1", undef, undef, 0.02) > 0; $_ = <STDIN> }
while (next_line) { eval; select undef, undef, undef, 0.02 for 1 .. 6; print "done\n" }"#;

const SIGNALS: [Signal; 4] = [Signal::SIGUSR1, Signal::SIGHUP, Signal::SIGINT, Signal::SIGTERM];

pub struct Listener(pub Process);

impl Listener {
    /// Adds the job to any command that ends in `mutex run NAME`.
    #[track_caller]
    pub fn start(run: &mut Command) -> Self {
        needs_program("perl");
        let mut mutex = run.args(["--", "perl", "-e", LISTENER]).start();
        assert_eq!(mutex.read_line(), "ready");
        Self(mutex)
    }

    /// Has the job run a line of Perl, and returns the signals that it gets meanwhile.
    #[track_caller]
    fn run(&mut self, line: &str) -> Vec<String> {
        self.0.send_line(line);
        std::iter::repeat_with(|| self.0.read_line()).take_while(|line| line != "done").collect()
    }

    #[track_caller]
    pub fn gets_once(&mut self, signal: Signal) {
        assert_eq!(self.0.read_line(), signal.as_str());
        assert_eq!(self.run(""), [""; 0], "after the first {signal}");
    }

    #[track_caller]
    pub fn finish(mut self) {
        self.0.close_stdin();
        self.0.finish().exits(0);
    }
}

fn a_signal_to_the_process_group(store: &Store) {
    let mut job = Listener::start(&mut store.mutex("run a"));
    for signal in SIGNALS {
        job.0.signal_group(signal);
        job.gets_once(signal);
    }
    store.assert_taken("a");
    job.finish();
}

/// systemd signals the main process, and then the rest of the cgroup.
fn a_signal_to_every_process_of_a_service(store: &Store) {
    eventually("this test has sent its signals as quickly as systemd does", || {
        let service = Store::at(&store.address);
        let mut job = Listener::start(&mut service.mutex("run a --wait forever"));
        service.process_named("lock-witness");
        let mut all = service.processes();
        for signal in SIGNALS {
            let start = Instant::now();
            signal_all(&all, signal);
            // Signals that are this far apart may rightly be taken for two.
            if start.elapsed() >= Duration::from_millis(25) {
                job.0.close_stdin();
                job.0.finish();
                return false;
            }
            job.gets_once(signal);
            all.reverse();
        }
        store.assert_taken("a");
        job.finish();
        true
    });
}

/// `timeout` signals its child and then its group. ALRM is how it learns that the time is up.
fn a_signal_from_timeout(store: &Store) {
    for options in ["", "--foreground"] {
        let mut job = Listener::start(&mut store.words(&format!("timeout --preserve-status {options} 1h mutex run a")));
        job.0.signal(Signal::SIGALRM);
        job.gets_once(Signal::SIGTERM);
        job.finish();
    }
}

/// These fall before, around and after the start of the witness. A subshell sends them, since `mutex` knows the job's own.
fn a_signal_to_the_group_in_the_first_moments_of_the_job(store: &Store) {
    for steps in (0..3000).step_by(300) {
        let delay = format!("i=0; while [ $i -lt {steps} ]; do i=$((i + 1)); done");
        let sender = format!("trap '' USR1; {delay}; kill -USR1 0; exec sleep 0.08");
        let job = format!("trap 'echo got' USR1; ({sender}) & until wait; do :; done");
        store.mutex("run a -c").arg(job).run().exits(0).prints("got\n");
    }
}

fn a_signal_to_the_group_and_a_later_one_to_mutex_are_two(store: &Store) {
    let mut job = Listener::start(&mut store.mutex("run a"));
    for send in [Process::signal_group, Process::signal, Process::signal, Process::signal_group] {
        send(&job.0, Signal::SIGTERM);
        job.gets_once(Signal::SIGTERM);
    }
    job.finish();
}

fn a_signal_to_the_group_reaches_a_job_that_has_left_it(store: &Store) {
    let mut job = Listener::start(&mut store.mutex("run a"));
    job.run("setpgrp");
    job.0.signal_group(Signal::SIGTERM);
    job.gets_once(Signal::SIGTERM);
    job.finish();
}

fn a_signal_to_the_group_of_a_nested_run(store: &Store) {
    let mut job = Listener::start(&mut store.mutex("run a -- mutex run b"));
    job.0.signal_group(Signal::SIGTERM);
    job.gets_once(Signal::SIGTERM);
    signal(job.0.pid(), Signal::SIGTERM);
    job.gets_once(Signal::SIGTERM);
    job.finish();
}

fn a_signal_that_the_job_sends_to_its_parent_does_not_come_back(store: &Store) {
    let mut job = Listener::start(&mut store.mutex("run a"));
    for signal in SIGNALS {
        assert_eq!(job.run(&format!("kill '{signal}', getppid")), [""; 0]);
    }
    store.assert_taken("a");
    job.finish();
}

fn a_signal_that_the_job_sends_to_its_group_comes_once(store: &Store) {
    let mut job = Listener::start(&mut store.mutex("run a"));
    for signal in SIGNALS {
        assert_eq!(job.run(&format!("kill '{signal}', 0")), [signal.as_str()]);
    }
    job.finish();
}
