//! Naming a process so that a reused pid, or one from elsewhere, is never taken for it.

use std::time::Duration;

use minicbor::{Decode, Encode};

/// Plain data, as it is stored. `os::process` makes these and finds their processes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Encode, Decode)]
#[cbor(map)]
pub struct ProcessId {
    #[n(0)]
    pub pid: i32,
    /// A time since boot at which it had that pid. Whoever has the pid next starts later.
    #[n(1)]
    pub seen: Duration,
    /// Where the pid means something: a PID namespace in one boot of one host.
    #[n(2)]
    pub namespace: u64,
    /// A number that no other process gets, if the kernel has such. It works where /proc hides the process.
    #[n(3)]
    pub serial: Option<u64>,
}
