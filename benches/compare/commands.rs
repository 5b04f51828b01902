//! The other ways to take a free lock, each beside a plain `run`.

use std::process::Command;

use crate::bench::Bench;
use crate::table::{header, ratio, row, time};
use crate::timing::{ROUNDS, TRUE, interleave, seconds};
use crate::tool::{output, succeed};

/// The most names that one call takes.
pub const NAMES_PER_CALL: usize = 64;

/// `count` names, and different ones for each `batch`.
pub fn names(batch: usize, count: usize) -> String {
    (0..count).map(|index| format!("name-{batch}-{index} ")).collect()
}

pub fn commands(bench: &Bench) {
    header(&["Call, its job included", "Time", "Beside a plain `run`"]);
    let mutex = bench.mutex();
    let token = output(&mut mutex.call("lock held --detach --ttl 1h"));
    let token = token.trim();
    let run = |request: &str| format!("run {request} -- {TRUE}");
    // A semicolon separates calls, and ROUND stands for a number that is new each time.
    let mut scripts = [
        ("`run`", run("plain")),
        ("A path", run(&mutex.path("file").display().to_string())),
        ("`--shared`", run("shared --shared")),
        ("`--slots 4`", run("slots --slots 4")),
        ("`--ttl 1h`", run("ttl --ttl 1h")),
        ("`--priority 5`", run("priority --priority 5")),
        ("`--replace all`", run("replace --replace all")),
        ("`--any 2` of 4", run("gpu0 gpu1 gpu2 gpu3 --any 2")),
        ("`--once-per`, the first in its period", run("due-ROUND --once-per 1d")),
        ("`--once-per`, skipped", run("done --once-per 1d")),
        ("`run --token`", run(&format!("--token {token}"))),
        ("64 names", run(&names(0, NAMES_PER_CALL))),
        ("`lock` and `unlock`", "lock script; unlock script".to_owned()),
        ("`pause` and `resume`", "pause paused; resume paused".to_owned()),
        ("`renew`", format!("renew --token {token} --ttl 1h")),
        ("`revision`", "revision plain".to_owned()),
    ];
    let mut round = 0;
    let times = interleave(bench.rounds(ROUNDS / 2), &mut scripts, |(_, script)| {
        round += 1;
        let script = script.replace("ROUND", &round.to_string());
        let mut calls: Vec<Command> = script.split(';').map(|words| mutex.call(words)).collect();
        seconds(|| calls.iter_mut().for_each(succeed))
    });
    for ((label, _), &seconds) in scripts.iter().zip(&times) {
        row(label, &[time(seconds), ratio(seconds, times[0])]);
    }
}
