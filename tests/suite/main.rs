//! Black-box tests: the built `mutex`, real processes, and real servers on loopback.

mod contract;
mod generated;
#[allow(dead_code, unused_imports, unused_macros)]
mod harness;
mod local;
mod recipes;
mod remote;
mod soak;
