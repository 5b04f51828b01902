//! Seeded property tests. `MUTEX_FUZZ_SCALE` multiplies the number of seeds.
//!
//! [`memory`] is a store with the weakest guarantees that a real one may give, and [`world`] has
//! the callers that use it. [`promises`] is what must hold after every step.

mod deadlocks;
mod history;
mod memory;
mod mixed;
mod parsers;
mod periods;
mod promises;
mod queue;
pub mod samples;
mod signals;
mod world;

use std::{env, panic};

use fastrand::Rng;

use super::entry::{User, Who};

/// Runs `test` once for each seed, and names the seed that fails.
pub fn for_seeds(count: u64, mut test: impl FnMut(&mut Rng)) {
    let scale = env::var("MUTEX_FUZZ_SCALE").map_or(1, |scale| scale.parse().expect("MUTEX_FUZZ_SCALE"));
    for seed in 0..count * scale {
        let result = panic::catch_unwind(panic::AssertUnwindSafe(|| test(&mut Rng::with_seed(seed))));
        assert!(result.is_ok(), "seed {seed} fails");
    }
}

fn who(uid: u32) -> Who {
    Who { program: "job".into(), user: User { uid, name: None, host: "host".into() }, note: None }
}
