//! Times `mutex` beside its peers, and prints Markdown tables. See `cargo bench -- --help`.

mod bench;
mod chart;
mod commands;
mod growth;
#[allow(dead_code, unused_imports, unused_macros)]
#[path = "../../tests/suite/harness/mod.rs"]
mod harness;
mod headline;
mod job;
mod proxy;
mod queue;
mod queues;
mod table;
mod timing;
mod tool;
mod waiting;

use std::panic::{self, AssertUnwindSafe};
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Instant;
use std::{env, fs};

use clap::{Parser, ValueEnum};

use bench::{Bench, Effort, Store};

/// Times mutex beside flock, setlock, etcdctl lock and psql
#[derive(Parser)]
#[command(bin_name = "cargo bench --")]
struct Options {
    /// The sections to run [default: all]
    sections: Vec<Section>,
    /// Take fewer samples, and leave out the largest sizes
    #[arg(long)]
    quick: bool,
    /// Time this binary, such as target/dist/mutex, in place of the one that Cargo built
    #[arg(long, value_name = "FILE")]
    binary: Option<PathBuf>,
    /// Time a free lock with this binary from `cargo install` as well
    #[arg(long, value_name = "FILE")]
    installed: Option<PathBuf>,
    /// The store for the sections from `commands` to `long-queue`
    #[arg(long, default_value = "local")]
    store: Store,
    /// Draw the first three sections as SVG
    #[arg(long, value_name = "FILE")]
    chart: Option<PathBuf>,
    /// Cargo passes this under `cargo bench`, but not under `cargo test --all-targets`.
    #[arg(long, hide = true)]
    bench: bool,
}

#[derive(Clone, Copy, ValueEnum)]
enum Section {
    /// A free lock, and lock with unlock, beside flock and setlock
    LocalFree,
    /// A hand-off with 30 and 1,000 waiters, beside flock and setlock
    LocalHandOff,
    /// A free lock and a hand-off on Redis and etcd, beside etcdctl lock
    Remote,
    /// A free lock and a hand-off on PostgreSQL, beside psql and Redis
    Postgres,
    /// Queues of 100 and 2,000 waiters on Redis and etcd
    ServerQueue,
    /// 100 shared holders behind a writer, 50 ms from each server
    Distant,
    /// The CPU and memory of a waiter, on each store
    Waiting,
    /// Each mode and option on a free lock, beside a plain run
    Commands,
    /// Calls with 6 and 60 names
    Names,
    /// status, with 100 and 1,000 locks held
    Status,
    /// history, with 100 and 1,000 names remembered
    History,
    /// A free lock and --once-per, after many names have been used
    UsedStore,
    /// Calls that meet a queue of 100 and 1,000 waiters, cancel and pause among them
    BusyLock,
    /// Queues of 100 to 10,000 waiters, plain and with --priority, --any and --replace
    LongQueue,
}

impl Section {
    fn run(self, bench: &Bench, charted: &mut Vec<table::Comparison>) {
        match self {
            Self::LocalFree => charted.extend(headline::local_free(bench)),
            Self::LocalHandOff => charted.extend(headline::local_hand_off(bench)),
            Self::Remote => charted.extend(headline::remote(bench)),
            Self::Postgres => headline::postgres(bench),
            Self::ServerQueue => queues::server_queue(bench),
            Self::Distant => queues::distant(bench),
            Self::Waiting => waiting::waiting(bench),
            Self::Commands => commands::commands(bench),
            Self::Names => growth::names(bench),
            Self::Status => growth::status(bench),
            Self::History => growth::history(bench),
            Self::UsedStore => growth::used_store(bench),
            Self::BusyLock => queues::busy_lock(bench),
            Self::LongQueue => queues::long_queue(bench),
        }
    }
}

fn main() -> ExitCode {
    if env::args_os().nth(1).is_some_and(|word| word == job::FLAG) {
        job::run();
        return ExitCode::SUCCESS;
    }
    let options = Options::parse();
    let mut status = ExitCode::SUCCESS;
    if !options.bench {
        return status;
    }

    let binary = options.binary.unwrap_or_else(|| harness::binary().into());
    let effort = if options.quick { Effort::Quick } else { Effort::Full };
    let bench = Bench::new(binary, options.installed, options.store, effort);
    let sections = if options.sections.is_empty() { Section::value_variants() } else { &options.sections };
    let mut charted = Vec::new();
    for section in sections {
        println!("\n### {}\n", section.to_possible_value().unwrap().get_name());
        let start = Instant::now();
        // A section that fails does not cost the figures of the others.
        if panic::catch_unwind(AssertUnwindSafe(|| section.run(&bench, &mut charted))).is_err() {
            eprintln!("This section failed, or lacks a program that .ci/run installs.");
            status = ExitCode::FAILURE;
        }
        eprintln!("\n({:.0?})", start.elapsed());
    }
    if let Some(file) = options.chart {
        fs::write(file, chart::svg(&charted)).unwrap();
    }
    status
}
