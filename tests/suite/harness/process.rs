//! A child process whose every wait has a deadline, and which ends with its test.

use std::ffi::OsStr;
use std::io::{BufRead, BufReader, Read, Write};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::thread;
use std::time::Instant;

use nix::sys::signal::{kill, killpg};
use nix::unistd::Pid;

use super::{DEADLINE, Outcome, Signal, eventually};

/// A command that starts with no signal ignored, even if a shell ran the tests with `&`.
pub fn command(program: impl AsRef<OsStr>) -> Command {
    let mut command = Command::new("/usr/bin/env");
    command.arg("--default-signal").arg(program);
    command
}

pub trait Launch {
    /// Starts in a process group of its own, with pipes for all three streams.
    fn start(&mut self) -> Process;

    /// Runs to the end, with an empty stdin.
    #[track_caller]
    fn run(&mut self) -> Outcome {
        let mut process = self.start();
        process.close_stdin();
        process.finish()
    }
}

impl Launch for Command {
    fn start(&mut self) -> Process {
        self.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let mut child = self.process_group(0).spawn().unwrap();
        Process {
            command: format!("{:?}", self.get_args().collect::<Vec<_>>()),
            stdout: Stream::of(child.stdout.take().unwrap()),
            stderr: Stream::of(child.stderr.take().unwrap()),
            child,
        }
    }
}

pub struct Process {
    command: String,
    child: Child,
    stdout: Stream,
    stderr: Stream,
}

impl Process {
    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    /// Signals this process alone, not its group.
    #[track_caller]
    pub fn signal(&self, which: Signal) {
        signal(self.pid(), which);
    }

    /// Signals the whole process group, as a terminal does.
    #[track_caller]
    pub fn signal_group(&self, which: Signal) {
        killpg(Pid::from_raw(self.pid().cast_signed()), which).unwrap();
    }

    #[track_caller]
    pub fn send_line(&mut self, line: &str) {
        writeln!(self.child.stdin.as_ref().unwrap(), "{line}").unwrap();
    }

    pub fn close_stdin(&mut self) {
        self.child.stdin = None;
    }

    /// Waits for the next line on stdout, and returns it without its newline.
    #[track_caller]
    pub fn read_line(&mut self) -> String {
        let line = self.stdout.find("");
        self.or_fail(line, "a line on stdout")
    }

    /// Waits for a further line on stderr that contains `text`, and returns it.
    #[track_caller]
    pub fn wait_until_says(&mut self, text: &str) -> String {
        let line = self.stderr.find(text);
        self.or_fail(line, &format!("{text:?} on stderr"))
    }

    pub fn is_running(&mut self) -> bool {
        self.child.try_wait().unwrap().is_none()
    }

    /// Waits for the exit alone: descendants may still have the pipes open.
    #[track_caller]
    pub fn wait(&mut self) -> ExitStatus {
        eventually(&format!("{} exits", self.command), || !self.is_running());
        self.child.try_wait().unwrap().unwrap()
    }

    /// Waits for the exit, and for the end of stdout and stderr. Leaves stdin open meanwhile.
    #[track_caller]
    pub fn finish(mut self) -> Outcome {
        let ended = self.stdout.drain() && self.stderr.drain();
        self.or_fail(ended.then_some(()), "the end of the output");
        Outcome {
            status: self.wait(),
            command: self.command.clone(),
            stdout: self.stdout.seen.clone(),
            stderr: self.stderr.seen.clone(),
        }
    }

    #[track_caller]
    fn or_fail<T>(&mut self, found: Option<T>, what: &str) -> T {
        let Some(found) = found else {
            self.stderr.seen.extend(self.stderr.lines.try_iter());
            panic!(
                "waited in vain for {what} of {}\n{:?}\n-- stdout\n{}-- stderr\n{}",
                self.command,
                self.child.try_wait(),
                self.stdout.seen,
                self.stderr.seen
            );
        };
        found
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        // Once the leader is reaped, its id may be a stranger's.
        if self.is_running() {
            self.signal_group(Signal::SIGKILL);
            self.child.wait().unwrap();
        }
    }
}

/// A pipe that a thread keeps empty, so that the writer never blocks.
struct Stream {
    lines: Receiver<String>,
    seen: String,
}

impl Stream {
    fn of(pipe: impl Read + Send + 'static) -> Self {
        let (sender, lines) = mpsc::channel();
        thread::spawn(move || {
            let mut pipe = BufReader::new(pipe);
            let mut line = Vec::new();
            while pipe.read_until(b'\n', &mut line).unwrap() > 0 {
                let _ = sender.send(String::from_utf8_lossy(&line).into_owned());
                line.clear();
            }
        });
        Self { lines, seen: String::new() }
    }

    fn next(&mut self, start: Instant) -> Result<String, RecvTimeoutError> {
        let left = DEADLINE.checked_sub(start.elapsed()).ok_or(RecvTimeoutError::Timeout)?;
        self.lines.recv_timeout(left).inspect(|line| self.seen.push_str(line))
    }

    fn find(&mut self, text: &str) -> Option<String> {
        let start = Instant::now();
        let line = std::iter::from_fn(|| self.next(start).ok()).find(|line| line.contains(text))?;
        Some(line.trim_end_matches('\n').to_owned())
    }

    /// Whether the pipe ends in time.
    fn drain(&mut self) -> bool {
        let start = Instant::now();
        loop {
            if let Err(reason) = self.next(start) {
                return reason == RecvTimeoutError::Disconnected;
            }
        }
    }
}

/// Signals a process that the test started, directly or not.
#[track_caller]
pub fn signal(pid: u32, signal: Signal) {
    kill(Pid::from_raw(pid.cast_signed()), signal).unwrap();
}

/// Whether any thread of the process has yet to end. Until then it may have files and ports open.
pub fn is_alive(pid: u32) -> bool {
    let stat = procfs::process::Process::new(pid.cast_signed()).and_then(|process| process.stat());
    stat.is_ok_and(|stat| !matches!(stat.state, 'Z' | 'X') || stat.num_threads > 1)
}
