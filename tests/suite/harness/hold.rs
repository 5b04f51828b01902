//! A `mutex run` whose job announces itself, and ends when the test says so.

use std::process::Command;

use super::{Launch, Process, Store};

const JOB: &str = r#"echo "$$ $MUTEX_TOKEN $MUTEX_REVISION $MUTEX_SLOT"; read -r _ || :"#;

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
