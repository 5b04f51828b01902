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
//!
//! `tests!` lists plain functions; the standard test attribute does nothing here. A test that
//! cannot run everywhere begins with a call such as `needs_root()` or `needs_program("zsh")`.

pub mod clock;
mod history;
mod hold;
mod kill;
mod kind;
mod needs;
mod outcome;
mod postgres;
mod process;
mod runner;
mod server;
mod store;

use std::path::{self, PathBuf};
use std::sync::LazyLock;
use std::time::{Duration, Instant};
use std::{env, thread};

pub use history::{column, user_name};
pub use hold::{Holder, Waiter};
pub use kill::{is_stopped, kill_at_once, signal_all, suspend};
pub use kind::{Kind, LEASE};
pub use needs::{needs, needs_namespaces, needs_program, needs_root, skips_nothing};
pub use nix::sys::signal::Signal;
pub use outcome::Outcome;
pub use process::{Launch, Process, command, is_alive, signal};
pub use runner::{Body, Test, run};
pub(crate) use runner::{on_every_released_store, on_every_server, on_every_store, register, tests};
pub use server::{Server, unused_address, unused_address_on};
pub use store::Store;

/// The binary under test: `MUTEX_TEST_BINARY`, or else the one that Cargo built.
pub fn binary() -> &'static str {
    static BINARY: LazyLock<PathBuf> = LazyLock::new(|| {
        let chosen = env::var_os("MUTEX_TEST_BINARY").unwrap_or(env!("CARGO_BIN_EXE_mutex").into());
        path::absolute(chosen).unwrap()
    });
    // Scripts find it by its name, on PATH.
    assert!(BINARY.is_file() && BINARY.ends_with("mutex"), "{} is no file called mutex", BINARY.display());
    BINARY.to_str().unwrap()
}

/// How long any one step may take. Only a failing test comes near it.
pub const DEADLINE: Duration = Duration::from_secs(60);

/// Waits for a state that nothing announces.
#[track_caller]
pub fn eventually(what: &str, reached: impl FnMut() -> bool) {
    eventually_by_chance(1, what, reached);
}

/// For a state that each try reaches only by chance. However slow the machine, it gets at least this many.
#[track_caller]
pub fn eventually_by_chance(fewest_tries: u32, what: &str, mut reached: impl FnMut() -> bool) {
    let start = Instant::now();
    for tried in 1.. {
        if reached() {
            return;
        }
        assert!(
            start.elapsed() < DEADLINE || tried < fewest_tries,
            "timed out waiting until {what}, after {tried} tries"
        );
        thread::sleep((start.elapsed() / 8).clamp(Duration::from_millis(2), Duration::from_millis(100)));
    }
}
