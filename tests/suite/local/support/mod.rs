//! Other users, namespaces and terminals, on top of the harness.

mod pty;

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::process::Command;

use crate::harness::{Launch, Store, binary};
pub use pty::Terminal;

impl Store {
    /// A local store whose scratch directory is open to all users. It has a copy of the
    /// binary as `./mutex`, since the build directory may be closed to them.
    pub fn for_all_users() -> Self {
        let store = Self::local();
        fs::set_permissions(store.scratch(), Permissions::from_mode(0o1777)).unwrap();
        store.install(binary(), "mutex");
        store
    }

    /// Copies a program into the scratch directory. Another process does the writing: if this
    /// one did, a test that forked meanwhile would keep the file busy and unfit to run.
    pub fn install(&self, program: &str, name: &str) {
        let mut install = self.command("install");
        install.args(["-D", program, name]).run().exits(0);
    }

    /// Writes an executable script into the scratch directory.
    pub fn install_script(&self, name: &str, text: &str) {
        fs::write(self.path("script.new"), text).unwrap();
        self.install("script.new", name);
    }

    /// Any command line, split at spaces.
    pub fn words(&self, line: &str) -> Command {
        let mut words = line.split_whitespace();
        let mut command = self.command(words.next().unwrap());
        command.args(words);
        command
    }

    /// [`Self::words`] as `user`, with a umask that shares nothing.
    pub fn as_user(&self, user: &str, line: &str) -> Command {
        let mut command = self.sh(r#"umask 077; exec "$@""#);
        command.args(become_user(user).split(' '));
        command.args(line.split_whitespace());
        command
    }

    /// A script with mounts of its own. It stops at the first failure, so that nothing meant
    /// for a private mount can reach the host's.
    pub fn with_private_mounts(&self, script: &str) -> Command {
        let mut command = self.words("unshare --mount --propagation private sh -ec");
        command.arg(script);
        command
    }

    /// A script in a PID namespace of its own, whose /proc is mounted with `options`. The script is not process 1.
    pub fn with_private_proc(&self, options: &str, script: &str) -> Command {
        let init = format!(r#"mount -n -t proc -o {options} proc /proc; sh -ec "$0"; exit"#);
        let mut command = self.words("unshare --pid --kill-child --mount --propagation private sh -ec");
        command.args([&init, script]);
        command
    }

    /// The files in the store whose names end in `suffix`.
    pub fn files(&self, suffix: &str) -> Vec<PathBuf> {
        let entries = fs::read_dir(&self.address).unwrap();
        entries.map(|entry| entry.unwrap().path()).filter(|path| path.to_str().unwrap().ends_with(suffix)).collect()
    }
}

/// The words that run the rest of a command line as `user`, in the same process.
pub fn become_user(user: &str) -> String {
    let user = nix::unistd::User::from_name(user).unwrap().unwrap();
    format!("setpriv --clear-groups --reuid={} --regid={}", user.uid, user.gid)
}
