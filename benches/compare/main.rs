//! Times `mutex` beside its peers, and prints Markdown tables. See `cargo bench -- --help`.

mod chart;
mod commands;
mod growth;
#[allow(dead_code, unused_imports, unused_macros)]
#[path = "../../tests/suite/harness/mod.rs"]
mod harness;
mod headline;
mod queue;
mod table;
mod timing;
mod tool;
mod waiting;

use std::path::PathBuf;
use std::{env, fs};

use clap::{Arg, ArgAction, ArgMatches, Command, value_parser};

use table::Comparison;

/// Prints a table, and returns the rows that belong in the chart.
type Section = fn() -> Vec<Comparison>;

const SECTIONS: &[(&str, Section)] = &[
    ("local-free", headline::local_free),
    ("local-hand-off", headline::local_hand_off),
    ("remote", headline::remote),
    ("commands", commands::commands),
    ("status", growth::status),
    ("used-store", growth::used_store),
    ("long-queue", growth::long_queue),
    ("waiting", waiting::waiting),
];

fn main() {
    if env::args_os().nth(1).is_some_and(|word| word == queue::JOB) {
        return queue::job();
    }
    let options = options();
    // `cargo test --all-targets` runs this too, on a debug build that is not worth timing.
    if !options.get_flag("bench") {
        return;
    }

    let filters: Vec<&String> = options.get_many("FILTER").unwrap_or_default().collect();
    let mut charted = Vec::new();
    for (name, section) in SECTIONS {
        if filters.is_empty() || filters.iter().any(|filter| name.contains(*filter)) {
            println!("\n### {name}\n");
            charted.extend(section());
        }
    }
    if let Some(file) = options.get_one::<PathBuf>("chart") {
        fs::write(file, chart::svg(&charted)).unwrap();
    }
}

fn options() -> ArgMatches {
    let names: Vec<&str> = SECTIONS.iter().map(|(name, _)| *name).collect();
    let filter = |word: &str| {
        let known = SECTIONS.iter().any(|(name, _)| name.contains(word));
        known.then(|| word.to_owned()).ok_or("no such section")
    };
    Command::new("compare")
        .bin_name("cargo bench --")
        .about("Times mutex beside flock, setlock and etcdctl lock")
        .args([
            Arg::new("FILTER")
                .help("Run only the sections with one of these in their names")
                .action(ArgAction::Append)
                .value_parser(filter),
            Arg::new("chart")
                .long("chart")
                .value_name("FILE")
                .help("Draw the local-* and remote figures as SVG")
                .value_parser(value_parser!(PathBuf)),
            Arg::new("bench").long("bench").action(ArgAction::SetTrue).hide(true),
        ])
        .after_help(format!(
            "Sections: {}\n\nMUTEX_BENCH_BINARY names a binary to time in place of the one built.",
            names.join(", ")
        ))
        .get_matches()
}
