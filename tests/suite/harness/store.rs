//! A store that belongs to one test, with a scratch directory for its processes.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs, iter};

use serde_json::Value;
use tempfile::TempDir;

use super::kill::stop_and_kill;
use super::{Kind, LEASE, Launch, Signal, binary, command, eventually, signal_all};

/// Set to the scratch directory, this variable tells a test's descendants from all other
/// processes, even after they have left its process group.
const MARK: &str = "SUITE_SCRATCH";

pub struct Store {
    /// What `--store` takes.
    pub address: String,
    scratch: TempDir,
}

impl Store {
    /// A store directory that `mutex` has yet to create.
    pub fn local() -> Self {
        let scratch = TempDir::new().unwrap();
        Self { address: scratch.path().join("store").display().to_string(), scratch }
    }

    /// The store at `address`, such as a server that the test runs for itself.
    pub fn at(address: impl Into<String>) -> Self {
        Self { address: address.into(), scratch: TempDir::new().unwrap() }
    }

    /// An empty store. A remote one is a prefix on a server that all tests share.
    pub fn of(kind: Kind) -> Self {
        if kind == Kind::Local {
            return Self::local();
        }
        Self::at(format!("{}?lease={}s&prefix=test{}", kind.shared_url(), LEASE.as_secs(), fastrand::u64(..)))
    }

    pub fn is_local(&self) -> bool {
        !self.address.contains("://")
    }

    /// A `--wait` that outlasts any hold that is no longer renewed. etcd looks for those only twice a second.
    pub fn past_the_lease(&self) -> String {
        if self.is_local() { "--wait 0.2".into() } else { format!("--wait {}", LEASE.as_secs() + 2) }
    }

    /// The working directory of every command.
    pub fn scratch(&self) -> &Path {
        self.scratch.path()
    }

    pub fn path(&self, file: &str) -> PathBuf {
        self.scratch().join(file)
    }

    /// The text of a file in the scratch directory.
    #[track_caller]
    pub fn read(&self, file: &str) -> String {
        fs::read_to_string(self.path(file)).unwrap()
    }

    /// Any program, with this store as `MUTEX_STORE` and `mutex` on `PATH`.
    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let inherited = env::var_os("PATH").unwrap();
        let ours = Path::new(binary()).parent().unwrap().to_owned();
        let path = env::join_paths(iter::once(ours).chain(env::split_paths(&inherited))).unwrap();
        let mut command = command(program);
        command.current_dir(self.scratch()).env_clear();
        command.env("PATH", path).env("MUTEX_STORE", &self.address).env(MARK, self.scratch());
        command
    }

    /// `mutex WORDS`, split at spaces. Add an argument that has spaces with `arg`.
    pub fn mutex(&self, words: &str) -> Command {
        let mut command = self.command(binary());
        command.args(words.split_whitespace());
        command
    }

    /// `sh SCRIPT ARG...`, from a file: `mutex lock` looks past an `sh -c` for its owner.
    pub fn sh(&self, script: &str) -> Command {
        let file = self.path(&format!("script-{}.sh", fastrand::u32(..)));
        fs::write(&file, script).unwrap();
        let mut command = self.command("sh");
        command.arg(file);
        command
    }

    /// `mutex status --json NAMES`.
    #[track_caller]
    pub fn status(&self, names: &str) -> Value {
        self.mutex(&format!("status --json {names}")).run().exits(0).json()
    }

    #[track_caller]
    pub fn holders(&self, name: &str) -> Vec<Value> {
        self.status(name)["locks"][0]["holders"].as_array().unwrap().clone()
    }

    #[track_caller]
    pub fn waiters(&self, name: &str) -> Vec<Value> {
        self.status(name)["locks"][0]["waiters"].as_array().unwrap().clone()
    }

    /// Asserts how many hold `name`, and how many wait for it.
    #[track_caller]
    pub fn assert_entries(&self, name: &str, holders: usize, waiters: usize) {
        let lock = &self.status(name)["locks"][0];
        let count = |list: &str| lock[list].as_array().unwrap().len();
        assert_eq!((count("holders"), count("waiters")), (holders, waiters), "{lock:#}");
    }

    #[track_caller]
    pub fn assert_free(&self, names: &str) {
        self.mutex(&format!("run {names} -- echo ran")).run().exits(0).prints("ran\n");
    }

    #[track_caller]
    pub fn assert_taken(&self, names: &str) {
        self.mutex(&format!("run {names} -- echo ran")).run().exits(75).prints("");
    }

    #[track_caller]
    pub fn wait_for_waiters(&self, name: &str, count: usize) {
        eventually(&format!("{count} wait for {name}"), || self.waiters(name).len() == count);
    }

    /// Waits until none of `names` has a holder or a waiter.
    #[track_caller]
    pub fn wait_until_free(&self, names: &str) {
        let mut check = self.mutex(&format!("status --check {names}"));
        eventually(&format!("{names} is free"), || check.run().status.success());
    }

    /// The live processes that descend from this store's commands.
    pub fn processes(&self) -> Vec<u32> {
        let is_ours = |process: &procfs::process::Process| {
            let mark = process.environ().ok().and_then(|mut all| all.remove(OsStr::new(MARK)));
            mark.is_some_and(|mark| mark == self.scratch())
        };
        let all = procfs::process::all_processes().unwrap().flatten();
        all.filter(is_ours).map(|process| process.pid.cast_unsigned()).collect()
    }

    /// Signals all of [`Self::processes`]. One that has just ended is no error.
    pub fn signal_processes(&self, signal: Signal) {
        signal_all(&self.processes(), signal);
    }

    /// Kills all of [`Self::processes`], as the death of their host would.
    pub fn kill_processes(&self) {
        eventually("the test's processes are gone", || {
            let gone = self.processes().is_empty();
            if !gone {
                // The second listing has any process that was started during the first.
                self.signal_processes(Signal::SIGSTOP);
                stop_and_kill(&self.processes());
            }
            gone
        });
    }
}

impl Drop for Store {
    fn drop(&mut self) {
        self.kill_processes();
    }
}
