//! Whether this process has other threads, which would make a fork unsafe.

use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::Builder;

use super::os;

/// Until it is set, /proc need not be asked.
static MAY_HAVE_OTHERS: AtomicBool = AtomicBool::new(false);

/// For every thread that this crate starts.
pub fn builder() -> Builder {
    note_may_have_others();
    Builder::new()
}

/// Call before a library can start one.
pub fn note_may_have_others() {
    MAY_HAVE_OTHERS.store(true, Ordering::Relaxed);
}

pub(super) fn is_only_one() -> bool {
    let may_have_others = MAY_HAVE_OTHERS.load(Ordering::Relaxed);
    let is_one = || os::proc::own_thread_count().map(|count| count <= 1);
    debug_assert!(may_have_others || is_one() != Some(false), "a thread was started behind this module's back");
    !may_have_others || is_one() == Some(true)
}
