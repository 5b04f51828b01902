//! What the tests share: temporary stores, and processes that neither hang nor linger.
//!
//! ```ignore
//! fn a_waiter_follows_the_holder(store: &Store) {
//!     let holder = store.hold("db");
//!     let waiter = store.queue("db --shared");
//!     store.mutex("run db -- true").run().exits(75).says("--wait");
//!     holder.release();
//!     waiter.granted().release();
//!     store.sh("mutex lock db && mutex unlock").run().exits(0);
//! }
//! on_every_store!(a_waiter_follows_the_holder);
//! ```

mod hold;
mod outcome;
mod process;
mod server;
mod store;

use std::io::{self, Write};
use std::time::{Duration, Instant};
use std::{env, thread};

pub use hold::{Holder, Waiter};
pub use nix::sys::signal::Signal;
pub use outcome::Outcome;
pub use process::{Launch, Process, command, is_alive, signal};
pub use server::{Server, unused_address, unused_address_on};
pub use store::{Kind, LEASE, Store};

/// The binary under test.
pub const MUTEX: &str = env!("CARGO_BIN_EXE_mutex");

/// How long any one step may take. Only a failing test comes near it.
pub const DEADLINE: Duration = Duration::from_secs(60);

/// Waits for a state that nothing announces.
#[track_caller]
pub fn eventually(what: &str, mut reached: impl FnMut() -> bool) {
    let start = Instant::now();
    while !reached() {
        assert!(start.elapsed() < DEADLINE, "timed out waiting until {what}");
        thread::sleep((start.elapsed() / 8).clamp(Duration::from_millis(2), Duration::from_millis(100)));
    }
}

/// Whether every test must run, as under `.ci/run`.
pub fn skips_nothing() -> bool {
    env::var_os("MUTEX_TEST_ALL").is_some()
}

/// Whether the test must return because `what` is not `available`.
#[must_use]
#[track_caller]
pub fn lacks(what: &str, available: bool) -> bool {
    if !available {
        assert!(!skips_nothing(), "this test needs {what}");
        let line = format!("skipped {}: it needs {what}\n", thread::current().name().unwrap_or("a test"));
        // The test runner would hide `eprintln!` in a test that passes.
        io::stderr().write_all(line.as_bytes()).unwrap();
    }
    !available
}

/// [`lacks`], for a program on `PATH`.
#[must_use]
#[track_caller]
pub fn lacks_program(program: &str) -> bool {
    let search = command("sh").args(["-c", r#"command -v "$0""#, program]).run();
    lacks(program, search.status.success())
}

/// Makes the tests `NAME::local`, `NAME::redis` and `NAME::etcd` of each `fn NAME(&Store)`.
macro_rules! on_every_store {
    ($($test:ident),+ $(,)?) => {$(
        mod $test {
            use $crate::harness::{Kind, Store};

            #[test]
            fn local() {
                Store::of(Kind::Local).inspect(super::$test);
            }

            #[test]
            #[cfg(feature = "redis")]
            fn redis() {
                Store::of(Kind::Redis).inspect(super::$test);
            }

            #[test]
            #[cfg(feature = "etcd")]
            fn etcd() {
                Store::of(Kind::Etcd).inspect(super::$test);
            }
        }
    )+};
}
pub(crate) use on_every_store;
