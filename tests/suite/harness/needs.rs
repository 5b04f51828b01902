//! What a test needs of the machine. A need that is not met ends the test, which is then reported as ignored.

use std::{env, fmt, panic};

use nix::unistd::geteuid;

use super::{Launch, command};

/// What unwinds a test that cannot run here.
pub struct Unmet(String);

impl fmt::Display for Unmet {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "needs {}", self.0)
    }
}

/// Whether a test that cannot run fails, as under `.ci/run`.
pub fn skips_nothing() -> bool {
    env::var_os("MUTEX_TEST_ALL").is_some()
}

/// Ends the test unless `what` is `available`. Call it from the test's own thread.
pub fn needs(what: &str, available: bool) {
    if !available {
        // Unlike `panic!`, this prints nothing.
        panic::resume_unwind(Box::new(Unmet(what.to_owned())));
    }
}

pub fn needs_program(program: &str) {
    let search = command("sh").args(["-c", r#"command -v "$0""#, program]).run();
    needs(program, search.status.success());
}

pub fn needs_root() {
    needs("root", geteuid().is_root());
}

/// Root in a container is often denied namespaces, so this tries.
pub fn needs_namespaces() {
    let attempt = command("unshare").args(["--pid", "--fork", "--mount-proc", "true"]).run();
    needs("mount and PID namespaces", attempt.status.success());
}
