//! Real servers, taken from `PATH` so that any version can be tried.

use std::net::{Ipv4Addr, SocketAddr};
use std::path::Path;
use std::time::Duration;

use socket2::{Domain, Socket, Type};
use tempfile::TempDir;

use super::{Launch, Process, Signal, command, eventually, is_alive, needs_program, signal_all};

/// Ends the server when stdin does. That covers a server in a `static`, which is never
/// dropped, and a test run that is killed. `$0` is the signal.
const SUPERVISOR: &str = r#""$@" >&2 & echo $!; read -r _; kill -$0 $!; wait; rm -r "$PWD""#;

/// An address where nothing listens. Each has a loopback IP of its own, so that no other
/// test can take the port while a server starts or is down.
pub fn unused_address() -> SocketAddr {
    unused_address_on(Ipv4Addr::new(127, fastrand::u8(1..255), fastrand::u8(..), fastrand::u8(1..255)))
}

/// The probe never listens: a child that another test is just starting may hold a copy of
/// it for a moment, and a listening copy would keep the port and answer callers.
pub fn unused_address_on(ip: Ipv4Addr) -> SocketAddr {
    let probe = Socket::new(Domain::IPV4, Type::STREAM, None).unwrap();
    probe.set_reuse_address(true).unwrap();
    probe.bind(&SocketAddr::from((ip, 0)).into()).unwrap();
    probe.local_addr().unwrap().as_socket().unwrap()
}

pub struct Server {
    pub address: SocketAddr,
    words: Vec<String>,
    ready_message: &'static str,
    /// Ends it at once, with any processes of its own.
    pub(super) crash_signal: Signal,
    /// The supervisor, and the pid of the server under it.
    running: Option<(Process, u32)>,
    dir: TempDir,
}

impl Server {
    /// A Redis that keeps nothing on disk. `options` override the defaults.
    pub fn redis(address: SocketAddr, options: &str) -> Self {
        let (ip, port) = (address.ip(), address.port());
        let line = format!("redis-server --bind {ip} --port {port} --protected-mode no {options}");
        let mut server = Self::new(address, &line, "Ready to accept connections");
        server.words.extend(["--save".into(), String::new()]);
        server
    }

    /// A Redis Sentinel with these lines in its configuration.
    pub fn sentinel(address: SocketAddr, lines: &str) -> Self {
        let server = Self::new(address, "redis-server sentinel.conf --sentinel", "+monitor");
        let (ip, port) = (address.ip(), address.port());
        std::fs::write(
            server.dir().join("sentinel.conf"),
            format!("bind {ip}\nport {port}\nprotected-mode no\n{lines}\n"),
        )
        .unwrap();
        server
    }

    /// An etcd that is a cluster by itself. `options` override the defaults.
    pub fn etcd(address: SocketAddr, options: &str) -> Self {
        let peer = format!("http://{}", unused_address());
        let line = format!(
            "etcd --data-dir data --unsafe-no-fsync --initial-cluster default={peer} \
             --listen-peer-urls {peer} --initial-advertise-peer-urls {peer} \
             --listen-client-urls http://{address} --advertise-client-urls http://{address} {options}"
        );
        Self::new(address, &line, "ready to serve client requests")
    }

    pub(super) fn new(address: SocketAddr, line: &str, ready_message: &'static str) -> Self {
        let words: Vec<_> = line.split_whitespace().map(String::from).collect();
        needs_program(&words[0]);
        Self {
            address,
            words,
            ready_message,
            crash_signal: Signal::SIGKILL,
            running: None,
            dir: TempDir::new().unwrap(),
        }
    }

    pub fn started(mut self) -> Self {
        self.start();
        self
    }

    /// Starts the server, or starts it again after [`Self::kill`], and waits until it serves.
    pub fn start(&mut self) {
        self.spawn();
        self.wait_until_ready();
    }

    /// The first half of [`Self::start`]: members of a cluster become ready only together.
    pub fn spawn(&mut self) {
        let mut shell = command("sh");
        shell.args(["-c", SUPERVISOR, &(self.crash_signal as i32).to_string()]).args(&self.words);
        let mut supervisor = shell.current_dir(self.dir()).start();
        let pid = supervisor.read_line().parse().unwrap();
        self.running = Some((supervisor, pid));
    }

    pub fn wait_until_ready(&mut self) {
        self.wait_until_logged(self.ready_message);
    }

    pub fn wait_until_logged(&mut self, text: &str) {
        self.running.as_mut().unwrap().0.wait_until_says(text);
    }

    /// Ends the server as a crash would, and keeps its files.
    pub fn kill(&mut self) {
        self.end_with(self.crash_signal);
    }

    /// Sends the signal and waits for the server's end. Its files are kept.
    pub fn end_with(&mut self, which: Signal) {
        self.signal(Signal::SIGCONT);
        let (supervisor, pid) = self.running.take().unwrap();
        signal_all(&[pid], which);
        eventually("the server has ended", || !is_alive(pid));
        supervisor.signal_group(Signal::SIGKILL);
        supervisor.finish();
    }

    /// Signals the server and then its children, since PostgreSQL has a process for each client.
    pub fn signal(&self, which: Signal) {
        let pid = self.running.as_ref().unwrap().1;
        signal_all(&[pid], which);
        let all = procfs::process::all_processes().unwrap().filter_map(|process| process.ok()?.stat().ok());
        let children = all.filter(|stat| stat.ppid == pid.cast_signed()).map(|stat| stat.pid.cast_unsigned());
        signal_all(&children.collect::<Vec<_>>(), which);
    }

    /// The server's working directory.
    pub fn dir(&self) -> &Path {
        self.dir.path()
    }

    /// What `redis-cli WORDS` prints.
    #[track_caller]
    pub fn redis_cli(&self, words: &str) -> String {
        let mut client = command("redis-cli");
        client.args(["-u", &format!("redis://{}", self.address)]);
        client.args(words.split_whitespace()).run().exits(0).stdout
    }

    /// What `etcdctl WORDS` prints.
    #[track_caller]
    pub fn etcdctl(&self, words: &str) -> String {
        needs_program("etcdctl");
        let mut client = command("etcdctl");
        client.args(["--endpoints", &self.address.to_string()]);
        client.args(words.split_whitespace()).run().exits(0).stdout
    }

    /// Waits until a new Redis is old enough to grant locks with this lease.
    pub fn outlast(&self, lease: Duration) {
        eventually("Redis is older than a lease", || {
            let info = self.redis_cli("info server");
            let uptime = info.lines().find_map(|line| line.strip_prefix("uptime_in_seconds:"));
            uptime.unwrap().parse::<u64>().unwrap() > lease.as_secs() + 1
        });
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        if self.running.is_some() {
            self.kill();
        }
    }
}
