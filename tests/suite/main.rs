//! Black-box tests: the built `mutex`, real processes, and real servers on loopback.

mod contract;
mod generated;
mod harness;
mod local;
mod recipes;
mod remote;
mod soak;
mod upgrade;

use std::process::ExitCode;

use harness::{Launch, command, tests};

tests!(no_test_is_left_to_the_standard_runner);

fn main() -> ExitCode {
    harness::run()
}

/// The compiler drops a function with the standard test attribute from this suite, and does not warn.
fn no_test_is_left_to_the_standard_runner() {
    let sources = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/suite");
    command("grep").args(["-rn", r"#\[test]", sources]).run().prints("").exits(1);
}
