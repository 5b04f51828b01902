//! Collects and runs the tests. The standard runner would report a test that cannot run as passed.

use std::process::ExitCode;
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;
use std::{env, panic, thread};

use clap::Parser;
use libtest_mimic::{Arguments, Completion, Failed, Trial};

use super::needs::{Unmet, skips_nothing};
use super::{Kind, Store};

pub struct Test {
    /// The module path, with the crate's name in front and the function's behind.
    pub path: &'static str,
    pub body: Body,
}

inventory::collect!(Test);

pub enum Body {
    Once(fn()),
    OnEveryStore(fn(&Store)),
    OnEveryReleasedStore(fn(&Store)),
    OnEveryServer(fn(Kind)),
}

macro_rules! register {
    ($body:ident: $($(#[$condition:meta])* $test:ident),+ $(,)?) => {$(
        $(#[$condition])*
        inventory::submit!($crate::harness::Test {
            path: concat!(module_path!(), "::", stringify!($test)),
            body: $crate::harness::Body::$body($test),
        });
    )+};
}

/// Makes a test of each `fn NAME()`.
macro_rules! tests {
    ($($list:tt)+) => { $crate::harness::register!(Once: $($list)+); };
}

/// Makes the tests `NAME::local`, `NAME::redis` and so on of each `fn NAME(&Store)`.
macro_rules! on_every_store {
    ($($list:tt)+) => { $crate::harness::register!(OnEveryStore: $($list)+); };
}

/// Like `on_every_store!`, for the kinds that 0.1.0 has.
macro_rules! on_every_released_store {
    ($($list:tt)+) => { $crate::harness::register!(OnEveryReleasedStore: $($list)+); };
}

/// Makes the tests `NAME::redis`, `NAME::etcd` and so on of each `fn NAME(Kind)`.
macro_rules! on_every_server {
    ($($list:tt)+) => { $crate::harness::register!(OnEveryServer: $($list)+); };
}

pub(crate) use {on_every_released_store, on_every_server, on_every_store, register, tests};

impl Test {
    fn trials(&self) -> Vec<Trial> {
        let (_crate, name) = self.path.split_once("::").unwrap();
        let name_on = |kind: Kind| format!("{name}::{}", kind.scheme());
        let stores = Kind::ALL.iter().copied();
        match self.body {
            Body::Once(test) => vec![trial(name.to_owned(), test)],
            Body::OnEveryStore(test) => {
                stores.map(|kind| trial(name_on(kind), move || test(&Store::of(kind)))).collect()
            }
            Body::OnEveryReleasedStore(test) => {
                let released = stores.filter(|kind| [Kind::Local, Kind::Redis, Kind::Etcd].contains(kind));
                released.map(|kind| trial(name_on(kind), move || test(&Store::of(kind)))).collect()
            }
            Body::OnEveryServer(test) => {
                let servers = stores.filter(|&kind| kind != Kind::Local);
                servers.map(|kind| trial(name_on(kind), move || test(kind))).collect()
            }
        }
    }
}

/// The tests of one round end before those of the next begin.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Round {
    /// These count what a server sends. While another test's `lock` has this process as its owner,
    /// every waiter would read the whole store, to look for a deadlock.
    Costs,
    Ordinary,
    /// These leave no CPU time for a test beside them.
    Soaks,
}

impl Round {
    fn of(test: &str) -> Self {
        match test {
            _ if test.contains("::cost::") => Self::Costs,
            _ if test.starts_with("soak::") => Self::Soaks,
            _ => Self::Ordinary,
        }
    }

    /// Waits until no test of another round is running. The result stands for a running test.
    fn join(self) -> Arc<Self> {
        static CURRENT: Mutex<Weak<Round>> = Mutex::new(Weak::new());
        let mut current = CURRENT.lock().unwrap();
        while current.upgrade().is_some_and(|round| *round != self) {
            thread::sleep(Duration::from_millis(20));
        }
        let round = current.upgrade().unwrap_or_else(|| Arc::new(self));
        *current = Arc::downgrade(&round);
        round
    }
}

/// Runs the test in a thread of its name, so that the message of a panic names the test.
fn trial(name: String, test: impl FnOnce() + Send + 'static) -> Trial {
    Trial::ignorable_test(name.clone(), move || {
        let _round = Round::of(&name).join();
        let Err(cause) = thread::Builder::new().name(name).spawn(test)?.join() else {
            return Ok(Completion::Completed);
        };
        match cause.downcast::<Unmet>() {
            Ok(need) if skips_nothing() => Err(Failed::from(need)),
            Ok(need) => Ok(Completion::ignored_with(need)),
            Err(failure) => panic::resume_unwind(failure),
        }
    })
}

/// Runs the black-box tests.
#[derive(Parser)]
struct CommandLine {
    #[command(flatten)]
    arguments: Arguments,
    /// A test runs if it matches any of the filters
    more_filters: Vec<String>,
}

pub fn run() -> ExitCode {
    let CommandLine { mut arguments, more_filters } = CommandLine::parse();
    let threads = env::var("RUST_TEST_THREADS").ok().map(|count| count.parse().expect("RUST_TEST_THREADS"));
    arguments.test_threads = arguments.test_threads.or(threads);

    let mut trials: Vec<Trial> = inventory::iter::<Test>().flat_map(Test::trials).collect();
    trials.sort_by_key(|trial| (Round::of(trial.name()), trial.name().to_owned()));
    // libtest-mimic takes one filter, where the standard runner takes several.
    if !more_filters.is_empty() {
        let filters = more_filters.into_iter().chain(arguments.filter.take());
        let choices: Vec<_> = filters.map(|filter| Arguments { filter: Some(filter), ..arguments.clone() }).collect();
        trials.retain(|trial| choices.iter().any(|choice| !choice.is_filtered_out(trial)));
    }
    libtest_mimic::run(&arguments, trials).exit_code()
}
