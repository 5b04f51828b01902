//! Black-box tests: the built `mutex`, real processes, and real servers on loopback.

mod contract;
mod generated;
mod harness;
mod local;
mod recipes;
mod remote;
mod soak;
