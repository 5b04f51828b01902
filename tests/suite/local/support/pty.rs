//! A program on a real pseudo-terminal, with the test at the keyboard.

use std::fs::File;
use std::io::{Read, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::process::{Child, ExitStatus};
use std::time::Instant;

use nix::fcntl::OFlag;
use nix::pty::{PtyMaster, grantpt, posix_openpt, ptsname_r, unlockpt};
use rustix::event::{PollFd, PollFlags, poll};

use crate::harness::{DEADLINE, Store, eventually};

pub struct Terminal {
    master: PtyMaster,
    leader: Child,
    screen: Vec<u8>,
    /// How much of the screen [`Self::expect`] has gone past.
    matched: usize,
}

impl Terminal {
    /// Starts a session. Dropping the store ends its processes.
    pub fn start(store: &Store, arguments: &[&str]) -> Self {
        let master = posix_openpt(OFlag::O_RDWR | OFlag::O_NOCTTY | OFlag::O_CLOEXEC).unwrap();
        grantpt(&master).unwrap();
        unlockpt(&master).unwrap();
        let slave = File::options()
            .read(true)
            .write(true)
            .custom_flags(libc::O_NOCTTY)
            .open(ptsname_r(&master).unwrap())
            .unwrap();
        let leader = store
            .words("setsid --ctty sh -c")
            .args([r#"stty cols 200 rows 50; exec "$@""#, "sh"])
            .args(arguments)
            .env("TERM", "xterm")
            .env("HOME", store.scratch())
            .stdin(slave.try_clone().unwrap())
            .stdout(slave.try_clone().unwrap())
            .stderr(slave)
            .spawn()
            .unwrap();
        Self { master, leader, screen: Vec::new(), matched: 0 }
    }

    /// An interactive shell, at its first prompt.
    #[track_caller]
    pub fn shell(store: &Store, shell: &str) -> Self {
        let mut arguments = vec!["env", "PS1=prompt> "];
        arguments.extend(shell.split(' '));
        let mut terminal = Self::start(store, &arguments);
        terminal.prompt();
        terminal
    }

    #[track_caller]
    pub fn bash(store: &Store) -> Self {
        Self::shell(store, "bash --norc")
    }

    pub fn pid(&self) -> u32 {
        self.leader.id()
    }

    pub fn press(&mut self, keys: &str) {
        self.master.write_all(keys.as_bytes()).unwrap();
    }

    /// Types a line, and passes over its echo.
    #[track_caller]
    pub fn enter(&mut self, line: &str) {
        self.press(&format!("{line}\r"));
        self.expect("\n");
    }

    /// Waits for a further `text`, and returns what came before it.
    #[track_caller]
    pub fn expect(&mut self, text: &str) -> String {
        let start = Instant::now();
        loop {
            let fresh = &self.screen[self.matched..];
            let mut windows = fresh.windows(text.len());
            if let Some(at) = windows.position(|window| window == text.as_bytes()) {
                self.matched += at + text.len();
                return String::from_utf8_lossy(&fresh[..at]).into_owned();
            }
            assert!(
                self.read_more(start),
                "waited in vain for {text:?} on the terminal:\n{:?}",
                String::from_utf8_lossy(&self.screen)
            );
        }
    }

    /// Waits for the shell's next prompt, and returns what came before it.
    #[track_caller]
    pub fn prompt(&mut self) -> String {
        self.expect("prompt> ")
    }

    /// Asserts the exit status of the shell's last command.
    #[track_caller]
    pub fn assert_status(&mut self, status: i32) {
        self.enter("echo status=$?");
        self.expect("status=");
        assert_eq!(self.expect("\r"), status.to_string());
        self.prompt();
    }

    /// Closes the terminal, and waits for the session's leader to end.
    #[track_caller]
    pub fn hang_up(mut self) -> ExitStatus {
        drop(self.master);
        eventually("the session ends", || self.leader.try_wait().unwrap().is_some());
        self.leader.wait().unwrap()
    }

    fn read_more(&mut self, start: Instant) -> bool {
        let left = DEADLINE.saturating_sub(start.elapsed());
        let mut watched = [PollFd::new(&self.master, PollFlags::IN)];
        if left.is_zero() || poll(&mut watched, Some(&left.try_into().unwrap())).unwrap() == 0 {
            return false;
        }
        let mut chunk = [0; 4096];
        // The error is EIO: the session has ended.
        let count = self.master.read(&mut chunk).unwrap_or(0);
        self.screen.extend(&chunk[..count]);
        count > 0
    }
}
