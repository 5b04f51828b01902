//! A `mutex run` whose job announces itself, and ends when the test says so.

use std::process::Command;

use super::{Launch, Process, Signal, Store};

const JOB: &str = r#"echo "$$ $MUTEX_TOKEN $MUTEX_REVISION $MUTEX_SLOT"; read -r _ || :"#;

/// Ignores TERM, and keeps a kernel lock by which a [`Successor`] knows that it lives.
const STUBBORN_JOB: &str = "trap '' TERM; exec 9>witness; flock 9; echo ready; exec sleep 600";

impl Store {
    /// Takes a lock with `mutex run WORDS`, and returns once the job runs.
    #[track_caller]
    pub fn hold(&self, words: &str) -> Holder {
        Holder::start(&mut self.mutex(&format!("run {words}")))
    }

    /// Joins a queue with `mutex run --wait forever WORDS`, and returns once it is in.
    #[track_caller]
    pub fn queue(&self, words: &str) -> Waiter {
        Waiter::start(&mut self.mutex(&format!("run --wait forever {words}")))
    }

    /// Takes a lock with `mutex lock --detach --ttl 1h WORDS`, and returns the token.
    #[track_caller]
    pub fn detach(&self, words: &str) -> String {
        self.mutex(&format!("lock --detach --ttl 1h {words}")).run().exits(0).line()
    }

    /// Like [`Self::hold`], with a job that only KILL ends.
    #[track_caller]
    pub fn hold_stubbornly(&self, words: &str) -> Process {
        let mut mutex = self.mutex(&format!("run {words} -c")).arg(STUBBORN_JOB).start();
        mutex.read_line();
        mutex
    }

    /// Starts `mutex run WORDS`, whose job fails beside the stubborn job of `other`.
    pub fn succeed(&self, other: &Store, words: &str) -> Successor {
        let mut run = self.mutex(&format!("run {words} -v -- flock --nonblock"));
        Successor(run.arg(other.path("witness")).args(["echo", "alone"]).start())
    }
}

pub struct Successor(Process);

impl Successor {
    #[track_caller]
    pub fn queued(mut self) -> Self {
        self.0.wait_until_says(" queued");
        self
    }

    #[track_caller]
    pub fn runs_alone(self) {
        self.0.finish().exits(0).prints("alone\n");
    }
}

pub struct Waiter {
    pub mutex: Process,
}

impl Waiter {
    /// Adds the job to any command that ends in `mutex run NAME --wait D`.
    #[track_caller]
    pub fn start(run: &mut Command) -> Self {
        let mut mutex = run.args(["-v", "--", "sh", "-c", JOB]).start();
        mutex.wait_until_says(" queued");
        Self { mutex }
    }

    /// Asserts that the job has not run, and ends the wait.
    #[track_caller]
    pub fn give_up(self) {
        self.mutex.signal(Signal::SIGTERM);
        self.mutex.finish().dies_of(Signal::SIGTERM).prints("");
    }

    /// Waits until the job runs.
    #[track_caller]
    pub fn granted(self) -> Holder {
        Holder::announced(self.mutex)
    }
}

pub struct Holder {
    pub mutex: Process,
    /// The job's pid.
    pub job: u32,
    pub token: String,
    pub revision: u64,
    pub slot: u32,
}

impl Holder {
    /// Adds the job to any command that ends in `mutex run NAME`.
    #[track_caller]
    pub fn start(run: &mut Command) -> Self {
        Self::announced(run.args(["--", "sh", "-c", JOB]).start())
    }

    #[track_caller]
    fn announced(mut mutex: Process) -> Self {
        let line = mutex.read_line();
        let [job, token, revision, slot] = line.split(' ').collect::<Vec<_>>()[..] else {
            panic!("the job announced {line:?}");
        };
        Self {
            mutex,
            job: job.parse().unwrap(),
            token: token.into(),
            revision: revision.parse().unwrap(),
            slot: slot.parse().unwrap(),
        }
    }

    /// Lets the job end, and asserts that `mutex` exits with 0.
    #[track_caller]
    pub fn release(mut self) {
        self.mutex.close_stdin();
        self.mutex.finish().exits(0);
    }
}
