//! Medians of interleaved runs.

use std::process::Command;
use std::time::Instant;

use crate::tool::{command, succeed};

/// The job on a free lock.
pub const TRUE: &str = "/bin/true";

/// Runs of a workload that takes about a millisecond.
pub const ROUNDS: usize = 1000;

pub fn median(mut samples: Vec<f64>) -> f64 {
    samples.sort_by(f64::total_cmp);
    samples[samples.len() / 2]
}

/// The median of each subject's samples. They take turns in a new order every round, so
/// that neither drift nor the wake of a neighbour favours one.
pub fn interleave<T>(rounds: usize, subjects: &mut [T], mut sample: impl FnMut(&mut T) -> f64) -> Vec<f64> {
    let mut samples = vec![Vec::new(); subjects.len()];
    let mut order: Vec<usize> = (0..subjects.len()).collect();
    for _ in 0..rounds {
        fastrand::shuffle(&mut order);
        for &turn in &order {
            samples[turn].push(sample(&mut subjects[turn]));
        }
    }
    samples.into_iter().map(median).collect()
}

pub fn mean(samples: &[f64]) -> f64 {
    samples.iter().sum::<f64>() / samples.len() as f64
}

pub fn seconds(work: impl FnOnce()) -> f64 {
    let start = Instant::now();
    work();
    start.elapsed().as_secs_f64()
}

/// The seconds that each script, a series of commands, takes.
pub fn total(rounds: usize, mut scripts: Vec<Vec<Command>>) -> Vec<f64> {
    interleave(rounds, &mut scripts, |script| seconds(|| script.iter_mut().for_each(succeed)))
}

/// The seconds that each command, which runs [`TRUE`], takes beyond `TRUE` alone.
pub fn added(rounds: usize, commands: impl IntoIterator<Item = Command>) -> Vec<f64> {
    let commands = commands.into_iter().chain([command(TRUE)]);
    let mut times = total(rounds, commands.map(|command| vec![command]).collect());
    let alone = times.pop().unwrap();
    times.iter().map(|time| time - alone).collect()
}
