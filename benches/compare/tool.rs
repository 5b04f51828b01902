//! The programs under comparison, each with a place of its own to lock in.

use std::ffi::OsStr;
use std::os::unix::fs::MetadataExt;
use std::path::{self, Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::Duration;
use std::{env, fs};

use serde_json::Value;
use tempfile::TempDir;

use crate::harness::{MUTEX, Server, unused_address};

/// The name of the lock, or of its file.
pub const NAME: &str = "bench";

/// `mutex`'s default.
const LEASE: Duration = Duration::from_secs(10);

/// A command that costs the same to start whoever runs the benchmark.
pub fn command(program: impl AsRef<Path>) -> Command {
    // Given a bare name and a new environment, `Command` would search in a slow, forked child.
    let search = env::var_os("PATH").unwrap();
    let program = program.as_ref();
    let found = env::split_paths(&search).map(|dir| dir.join(program)).find(|path| path.is_file());
    let mut command = Command::new(found.unwrap_or_else(|| panic!("{program:?} is missing")));
    // Cargo's LD_LIBRARY_PATH would slow down the dynamically linked peers.
    command.env_clear().env("PATH", search);
    command.env("LANG", "C.UTF-8");
    command.stdin(Stdio::null()).stdout(Stdio::null());
    command
}

pub fn succeed(command: &mut Command) {
    let status = command.status().unwrap();
    assert!(status.success(), "{command:?}: {status}");
}

/// A Redis that is old enough to grant locks, and an etcd.
pub struct Servers {
    redis: Server,
    etcd: Server,
}

impl Servers {
    pub fn start() -> Self {
        let redis = Server::redis(unused_address(), "").started();
        let etcd = Server::etcd(unused_address(), "--unsafe-no-fsync=false").started();
        redis.outlast(LEASE);
        Self { redis, etcd }
    }

    pub fn mutex_on_redis(&self) -> Tool<'_> {
        Tool::mutex_at(format!("redis://{}", self.redis.address))
    }

    pub fn mutex_on_etcd(&self) -> Tool<'_> {
        Tool::mutex_at(format!("etcd://{}", self.etcd.address))
    }

    pub fn etcdctl(&self) -> Tool<'_> {
        Tool::new(Program::Etcdctl(&self.etcd))
    }
}

enum Program<'a> {
    /// On the store at this URL, or else in the tool's directory.
    Mutex(Option<String>),
    Flock,
    Setlock,
    Etcdctl(&'a Server),
}

pub struct Tool<'a> {
    program: Program<'a>,
    dir: TempDir,
}

impl<'a> Tool<'a> {
    fn new(program: Program<'a>) -> Self {
        // A tmpfs, as /run/lock is.
        let dir = TempDir::new_in("/dev/shm").unwrap();
        Self { program, dir }
    }

    pub fn mutex() -> Self {
        Self::new(Program::Mutex(None))
    }

    fn mutex_at(url: String) -> Self {
        Self::new(Program::Mutex(Some(url)))
    }

    pub fn flock() -> Self {
        Self::new(Program::Flock)
    }

    pub fn setlock() -> Self {
        Self::new(Program::Setlock)
    }

    pub fn path(&self, file: &str) -> PathBuf {
        self.dir.path().join(file)
    }

    pub fn local_store(&self) -> PathBuf {
        self.path("store")
    }

    /// The program with `words`, split at spaces, as its arguments.
    pub fn call(&self, words: &str) -> Command {
        let mut call = match &self.program {
            Program::Mutex(url) => {
                let binary = env::var_os("MUTEX_BENCH_BINARY").unwrap_or(MUTEX.into());
                let mut mutex = command(path::absolute(binary).unwrap());
                let local = self.local_store();
                let store = url.as_ref().map_or(local.as_os_str(), OsStr::new);
                mutex.env("MUTEX_STORE", store);
                mutex
            }
            Program::Flock => command("flock"),
            Program::Setlock => command("setlock"),
            Program::Etcdctl(server) => {
                let mut etcdctl = command("etcdctl");
                etcdctl.env("ETCDCTL_ENDPOINTS", server.address.to_string());
                etcdctl
            }
        };
        call.args(words.split_whitespace());
        call
    }

    /// Waits for the lock, and runs `job` under it.
    pub fn run(&self, job: impl AsRef<OsStr>) -> Command {
        let mut run = self.call(&match self.program {
            Program::Mutex(_) => format!("run {NAME} -q --wait forever --"),
            Program::Flock | Program::Setlock => self.path(NAME).display().to_string(),
            Program::Etcdctl(_) => format!("lock {NAME} --"),
        });
        run.arg(job);
        run
    }

    /// How many hold or await the lock, once somebody has.
    pub fn entries(&self) -> usize {
        match self.program {
            Program::Mutex(_) => {
                let mut status = self.call(&format!("status --json {NAME}"));
                let output = status.stdout(Stdio::piped()).output().unwrap();
                assert!(output.status.success(), "{output:?}");
                let status: Value = serde_json::from_slice(&output.stdout).unwrap();
                let count = |role: &str| status["locks"][0][role].as_array().unwrap().len();
                count("holders") + count("waiters")
            }
            Program::Flock | Program::Setlock => {
                let file = fs::metadata(self.path(NAME)).unwrap();
                let on_file = |lock: &&procfs::Lock| {
                    (libc::makedev(lock.devmaj, lock.devmin), lock.inode) == (file.dev(), file.ino())
                };
                procfs::locks().unwrap().iter().filter(on_file).count()
            }
            Program::Etcdctl(server) => {
                let keys = server.etcdctl(&format!("get --prefix --keys-only {NAME}/"));
                keys.split_whitespace().count()
            }
        }
    }
}
