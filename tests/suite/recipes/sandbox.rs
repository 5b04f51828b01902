//! Takes recipes from the page, and gives them a place to run.

use std::fs;
use std::process::Command;

use crate::harness::clock::zone_at_noon;
use crate::harness::{Launch, Process, Store};

const PAGE: &str = include_str!("../../../docs/recipes.md");

/// Stands in for the user's programs: it says how it was called, and runs until a line or
/// the end arrives on its stdin.
const STAND_IN: &str = "#!/bin/sh\necho \"${0##*/}\" \"$@\"\nread -r _ || :";

pub fn section(heading: &str) -> &'static str {
    let mut sections = PAGE.split("\n## ");
    let text = sections.find_map(|text| text.strip_prefix(heading)?.strip_prefix('\n'));
    text.unwrap_or_else(|| panic!("no recipe is called {heading:?}"))
}

/// All the code blocks under a heading, so that a new one cannot go untested.
pub fn blocks<const N: usize>(heading: &str) -> [&'static str; N] {
    let fenced = section(heading).split("```").skip(1).step_by(2);
    let code = fenced.map(|block| block.split_once('\n').unwrap().1);
    code.collect::<Vec<_>>().try_into().unwrap()
}

/// A store, and a directory in which recipes find `mutex` and stand-ins for other programs.
pub struct Sandbox {
    pub store: Store,
}

impl Sandbox {
    pub fn with(programs: &[&str]) -> Self {
        let store = Store::local();
        for program in programs {
            store.install_script(&format!("bin/{program}"), STAND_IN);
        }
        Self { store }
    }

    /// Runs `recipe` as a file that `interpreter` is given.
    pub fn by(&self, interpreter: &str, recipe: &str) -> Command {
        let file = self.store.path(&format!("recipe-{}", fastrand::u32(..)));
        fs::write(&file, recipe).unwrap();
        let mut command = self.store.sh(r#"PATH=$PWD/bin:$PATH; exec "$@""#);
        command.args(interpreter.split(' ')).arg(file);
        command
    }

    pub fn sh(&self, recipe: &str) -> Command {
        self.by("sh", recipe)
    }

    /// The command of a crontab line.
    pub fn cron(&self, line: &str) -> Command {
        assert!(!line.contains('%'), "cron reads % as a newline");
        let mut command = self.sh(line.splitn(6, ' ').nth(5).unwrap());
        command.env("TZ", zone_at_noon());
        command
    }

    /// Starts a recipe, and asserts that it reaches `call` with `name` held.
    #[track_caller]
    pub fn start_holding(&self, mut recipe: Command, name: &str, call: &str) -> Process {
        let mut process = recipe.start();
        assert_eq!(process.read_line(), call);
        self.store.assert_taken(name);
        process
    }

    /// Asserts that a recipe makes `call` with `name` held, succeeds, and frees it.
    #[track_caller]
    pub fn assert_holds(&self, recipe: Command, name: &str, call: &str) {
        finish(self.start_holding(recipe, name, call));
        self.store.wait_until_free(name);
    }

    /// Makes `mutex lock` fail at once, where a holder would only make it wait.
    pub fn break_store(&self) {
        fs::remove_dir_all(&self.store.address).unwrap();
        fs::write(&self.store.address, "").unwrap();
    }
}

#[track_caller]
pub fn finish(mut recipe: Process) -> String {
    recipe.close_stdin();
    recipe.finish().exits(0).stdout
}
