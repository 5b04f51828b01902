//! The programs under comparison, each with a place of its own to lock in.

use std::net::SocketAddr;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::{env, fmt, fs};

use serde_json::Value;
use tempfile::TempDir;

/// The name of the lock, or of its file.
pub const NAME: &str = "bench";

/// A tmpfs, as /run/lock is.
const TMPFS: &str = "/dev/shm";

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

pub fn output(command: &mut Command) -> String {
    let output = command.stdout(Stdio::piped()).output().unwrap();
    assert!(output.status.success(), "{command:?}: {output:?}");
    String::from_utf8(output.stdout).unwrap()
}

/// How the kernel has cached a binary, which decides what it costs to map.
#[derive(Clone, Copy)]
pub enum Pages {
    /// As just after it was written, on a file system with large folios.
    Large,
    /// As on a tmpfs, or once it has been read back from disk.
    Small,
}

impl Pages {
    pub const ALL: [Self; 2] = [Self::Small, Self::Large];

    /// A directory with a copy of `binary`, called `mutex`.
    fn copy(self, binary: &Path) -> TempDir {
        let parent = match self {
            Self::Large => env!("CARGO_TARGET_TMPDIR"),
            Self::Small => TMPFS,
        };
        let dir = TempDir::new_in(parent).unwrap();
        let copy = dir.path().join("mutex");
        // The size of a write sets the size of its pages, so this is one write.
        fs::write(&copy, fs::read(binary).unwrap()).unwrap();
        fs::set_permissions(copy, fs::Permissions::from_mode(0o755)).unwrap();
        dir
    }
}

impl fmt::Display for Pages {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(match self {
            Self::Large => "large pages",
            Self::Small => "4 KB pages",
        })
    }
}

enum Program {
    Mutex { copy: TempDir, url: Option<String> },
    Flock,
    Setlock,
    Etcdctl { endpoint: SocketAddr },
    Psql { program: PathBuf, url: String },
}

pub struct Tool {
    program: Program,
    dir: TempDir,
}

impl Tool {
    fn new(program: Program) -> Self {
        Self { program, dir: TempDir::new_in(TMPFS).unwrap() }
    }

    /// On the store at `url`, or else in the tool's directory.
    pub fn mutex(binary: &Path, pages: Pages, url: Option<String>) -> Self {
        Self::new(Program::Mutex { copy: pages.copy(binary), url })
    }

    pub fn flock() -> Self {
        Self::new(Program::Flock)
    }

    pub fn setlock() -> Self {
        Self::new(Program::Setlock)
    }

    pub fn etcdctl(endpoint: SocketAddr) -> Self {
        Self::new(Program::Etcdctl { endpoint })
    }

    pub fn psql(url: String) -> Self {
        // The `psql` on Debian's PATH is a Perl script, which would add its own start.
        let programs = output(command("pg_config").arg("--bindir"));
        Self::new(Program::Psql { program: Path::new(programs.trim()).join("psql"), url })
    }

    /// Makes `mutex` reach its server through a proxy.
    pub fn redirect(&mut self, server: SocketAddr, proxy: SocketAddr) {
        let Program::Mutex { url: Some(url), .. } = &mut self.program else { panic!("not mutex on a server") };
        *url = url.replace(&server.to_string(), &proxy.to_string());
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
            Program::Mutex { copy, url } => {
                let mut mutex = command(copy.path().join("mutex"));
                mutex.env("MUTEX_STORE", url.as_ref().map_or_else(|| self.local_store(), PathBuf::from));
                mutex
            }
            Program::Flock => command("flock"),
            Program::Setlock => command("setlock"),
            Program::Etcdctl { endpoint } => {
                let mut etcdctl = command("etcdctl");
                etcdctl.env("ETCDCTL_ENDPOINTS", endpoint.to_string());
                etcdctl
            }
            Program::Psql { program, url } => {
                let mut psql = command(program);
                psql.args(["--no-psqlrc", "--no-align", "--tuples-only", url]);
                psql
            }
        };
        call.args(words.split_whitespace());
        call
    }

    /// Waits for the lock, and runs `job`, split at spaces, under it.
    pub fn run(&self, job: &str) -> Command {
        match self.program {
            Program::Mutex { .. } => self.run_with(NAME, job),
            Program::Flock | Program::Setlock => self.call(&format!("{} {job}", self.path(NAME).display())),
            Program::Etcdctl { .. } => self.call(&format!("lock {NAME} -- {job}")),
            Program::Psql { .. } => {
                let mut psql = self.call("--output /dev/null");
                psql.args(["-c", "SELECT pg_advisory_lock(1)", "-c", &format!("\\! exec {job}")]);
                psql
            }
        }
    }

    /// [`Self::run`] for `mutex`, with these names and options.
    pub fn run_with(&self, request: &str, job: &str) -> Command {
        self.call(&format!("run {request} -q --wait forever -- {job}"))
    }

    /// How many hold or await the lock, once somebody has.
    pub fn entries(&self) -> usize {
        match self.program {
            Program::Mutex { .. } => {
                let status = output(&mut self.call(&format!("status --json {NAME}")));
                let status: Value = serde_json::from_str(&status).unwrap();
                let count = |role: &str| status["locks"][0][role].as_array().map_or(0, Vec::len);
                count("holders") + count("waiters")
            }
            Program::Flock | Program::Setlock => {
                let file = fs::metadata(self.path(NAME)).unwrap();
                let on_file = |lock: &&procfs::Lock| {
                    (libc::makedev(lock.devmaj, lock.devmin), lock.inode) == (file.dev(), file.ino())
                };
                procfs::locks().unwrap().iter().filter(on_file).count()
            }
            Program::Etcdctl { .. } => {
                output(&mut self.call(&format!("get --prefix --keys-only {NAME}/"))).split_whitespace().count()
            }
            Program::Psql { .. } => {
                output(self.call("-c").arg("SELECT pid FROM pg_locks WHERE locktype = 'advisory'")).lines().count()
            }
        }
    }
}
