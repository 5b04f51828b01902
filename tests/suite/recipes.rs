//! Runs docs/recipes.md as it is written.

use std::fs;
use std::process::Command;

use yaml_rust2::{Yaml, YamlLoader};

use crate::harness::{Launch, Process, Store, binary, eventually, is_alive, needs_program, tests};

tests!(
    cron,
    once_per_period,
    systemd_timer,
    script_that_locks_itself,
    early_unlock,
    github_actions,
    gitlab_ci,
    gpu_pool,
    make,
    one_lock_per_document,
    optimistic_update,
    stuck_lock,
    moving_from_flock,
);

const PAGE: &str = include_str!("../../docs/recipes.md");

/// Stands in for the user's programs: it says how it was called, and runs until a line or
/// the end arrives on its stdin.
const STAND_IN: &str = "#!/bin/sh\necho \"${0##*/}\" \"$@\"\nread -r _ || :";

fn section(heading: &str) -> &'static str {
    let mut sections = PAGE.split("\n## ");
    let text = sections.find_map(|text| text.strip_prefix(heading)?.strip_prefix('\n'));
    text.unwrap_or_else(|| panic!("no recipe is called {heading:?}"))
}

/// All the code blocks under a heading, so that a new one cannot go untested.
fn blocks<const N: usize>(heading: &str) -> [&'static str; N] {
    let fenced = section(heading).split("```").skip(1).step_by(2);
    let code = fenced.map(|block| block.split_once('\n').unwrap().1);
    code.collect::<Vec<_>>().try_into().unwrap()
}

/// A store, and a directory in which recipes find `mutex` and stand-ins for other programs.
struct Kitchen {
    store: Store,
}

impl Kitchen {
    fn with(programs: &[&str]) -> Self {
        let store = Store::local();
        for program in programs {
            store.install_script(&format!("bin/{program}"), STAND_IN);
        }
        Self { store }
    }

    /// Runs `recipe` as a file that `interpreter` is given.
    fn by(&self, interpreter: &str, recipe: &str) -> Command {
        let file = self.store.path(&format!("recipe-{}", fastrand::u32(..)));
        fs::write(&file, recipe).unwrap();
        let mut command = self.store.sh(r#"PATH=$PWD/bin:$PATH; exec "$@""#);
        command.args(interpreter.split(' ')).arg(file);
        command
    }

    fn sh(&self, recipe: &str) -> Command {
        self.by("sh", recipe)
    }

    /// The command of a crontab line that fires every five minutes.
    fn cron(&self, line: &str) -> Command {
        assert!(!line.contains('%'), "cron reads % as a newline");
        self.sh(line.strip_prefix("*/5 * * * * ").unwrap())
    }

    /// Starts a recipe, and asserts that it reaches `call` with `name` held.
    #[track_caller]
    fn start_holding(&self, mut recipe: Command, name: &str, call: &str) -> Process {
        let mut process = recipe.start();
        assert_eq!(process.read_line(), call);
        self.store.assert_taken(name);
        process
    }

    /// Asserts that a recipe makes `call` with `name` held, succeeds, and frees it.
    #[track_caller]
    fn assert_holds(&self, recipe: Command, name: &str, call: &str) {
        finish(self.start_holding(recipe, name, call));
        self.store.wait_until_free(name);
    }

    fn wait_for_waiters(&self, name: &str, count: usize) {
        eventually("the others queue", || self.store.waiters(name).len() == count);
    }

    /// Makes `mutex lock` fail at once, where a holder would only make it wait.
    fn break_store(&self) {
        fs::remove_dir_all(&self.store.address).unwrap();
        fs::write(&self.store.address, "").unwrap();
    }
}

#[track_caller]
fn finish(mut recipe: Process) -> String {
    recipe.close_stdin();
    recipe.finish().exits(0).stdout
}

fn yaml(text: &str) -> Yaml {
    YamlLoader::load_from_str(text).unwrap().remove(0)
}

fn cron() {
    let [line] = blocks("Cron");
    let kitchen = Kitchen::with(&["sync-orders"]);
    let first = kitchen.start_holding(kitchen.cron(line), "sync", "sync-orders");
    kitchen.cron(line).run().exits(0).prints("").says_nothing();

    // The job hangs. Its deadline is brought forward, to spare the half hour.
    let hold = &kitchen.store.holders("sync")[0];
    assert!(hold["expires"].is_string());
    let mut renew = kitchen.store.mutex("renew --ttl 0.1 --token");
    renew.arg(hold["token"].as_str().unwrap()).run().exits(0);
    first.finish().exits(124).says("--ttl");
    kitchen.assert_holds(kitchen.cron(line), "sync", "sync-orders");
}

fn once_per_period() {
    let [line] = blocks("Once per period");
    let kitchen = Kitchen::with(&["send-digest"]);
    for expected in ["send-digest\n", ""] {
        kitchen.cron(line).run().exits(0).prints(expected).says_nothing();
    }
}

fn systemd_timer() {
    let units = blocks("A systemd timer").map(|unit| unit.replace("/usr/bin/mutex", binary()));
    let [service, timer] = &units;
    let kitchen = Kitchen::with(&["take-backup"]);
    let command = service.lines().find_map(|line| line.strip_prefix("ExecStart="));
    kitchen.assert_holds(kitchen.sh(command.unwrap()), "backup", "take-backup");

    needs_program("systemd-analyze");
    fs::write(kitchen.store.path("backup.service"), service).unwrap();
    fs::write(kitchen.store.path("backup.timer"), timer).unwrap();
    let mut verify = kitchen.store.words("systemd-analyze verify backup.service backup.timer");
    // An unknown key is only a warning, which names the unit.
    verify.run().exits(0).never_shows("backup.");
}

fn script_that_locks_itself() {
    let [script] = blocks("A script that locks itself");
    let kitchen = Kitchen::with(&["build-report"]);
    let first = kitchen.start_holding(kitchen.sh(script), "report", "build-report");
    let second = kitchen.sh(script).start();
    kitchen.wait_for_waiters("report", 1);
    finish(first);
    assert_eq!(finish(second), "build-report\n");

    kitchen.store.wait_until_free("report");
    eventually("the keeper is gone", || kitchen.store.processes().is_empty());
    kitchen.break_store();
    kitchen.sh(script).run().exits(69).prints("");
}

fn early_unlock() {
    let [line] = blocks("Early unlock");
    let kitchen = Kitchen::with(&["upload"]);
    kitchen.store.install_script("bin/dump-db", "#!/bin/sh\nmutex status --check db; echo $?");
    let mut recipe = kitchen.sh(line).start();
    assert_eq!(recipe.read_line(), "upload dump.sql");
    assert_eq!(kitchen.store.read("dump.sql"), "75\n");
    kitchen.store.assert_free("db");
    finish(recipe);
}

fn github_actions() {
    let [workflow] = blocks("GitHub Actions").map(yaml);
    let steps = workflow["jobs"]["deploy"]["steps"].as_vec().unwrap();
    let kitchen = Kitchen::with(&["deploy"]);
    let store = &kitchen.store;
    let step = |index: usize| {
        let mut shell = kitchen.by("bash -e", steps[index]["run"].as_str().unwrap());
        let exported = store.read("github-env");
        shell.env("GITHUB_ENV", "github-env");
        shell.envs(exported.lines().map(|line| line.split_once('=').unwrap()));
        shell
    };

    fs::write(store.path("github-env"), "").unwrap();
    step(0).run().exits(0);
    store.kill_processes();
    finish(kitchen.start_holding(step(1), "staging", "deploy staging"));
    step(2).run().exits(0);
    store.assert_free("staging");

    fs::write(store.path("github-env"), "").unwrap();
    kitchen.break_store();
    step(0).run().exits(69);
    assert_eq!(store.read("github-env"), "");
}

fn gitlab_ci() {
    let [pipeline] = blocks("GitLab CI").map(yaml);
    let kitchen = Kitchen::with(&["deploy"]);
    let part = |key: &str| {
        let lines = pipeline["deploy"][key].as_vec().unwrap().iter();
        let lines: Vec<_> = lines.map(|line| line.as_str().unwrap()).collect();
        kitchen.by("bash -eo pipefail", &lines.join("\n"))
    };

    finish(kitchen.start_holding(part("script"), "staging", "deploy staging"));
    kitchen.store.kill_processes();
    kitchen.store.assert_taken("staging");
    part("after_script").run().exits(0);
    kitchen.store.assert_free("staging");

    kitchen.break_store();
    part("script").run().exits(69).prints("");
    part("after_script").run().exits(0);
}

fn gpu_pool() {
    let [script] = blocks("A GPU pool");
    let kitchen = Kitchen::with(&[]);
    // A background job's stdin is /dev/null, so the stand-in gets the test's on 3.
    let pytest = "#!/bin/sh\ntest -f \"$1\" && echo $CUDA_VISIBLE_DEVICES; read -r _ <&3";
    kitchen.store.install_script("bin/pytest", pytest);
    for number in 0..6 {
        kitchen.store.install_script(&format!("tests/{number}.py"), "");
    }
    let mut pool = kitchen.sh(&format!("exec 3<&0\n{script}")).start();
    let mut devices = [(); 4].map(|()| pool.read_line());
    devices.sort();
    assert_eq!(devices, ["0", "1", "2", "3"]);
    kitchen.wait_for_waiters("gpu", 2);
    assert_eq!(finish(pool).lines().count(), 6);
}

fn make() {
    needs_program("make");
    let [makefile] = blocks("Make");
    let kitchen = Kitchen::with(&["run-tests"]);
    let holder = kitchen.store.hold("test-db");
    let make = kitchen.by("make -s -j -f", makefile).start();
    kitchen.wait_for_waiters("test-db", 2);
    holder.release();
    let output = finish(make);
    let mut calls: Vec<_> = output.lines().collect();
    calls.sort_unstable();
    assert_eq!(calls, ["run-tests test-api", "run-tests test-web"]);
}

fn one_lock_per_document() {
    let [script] = blocks("One lock per document");
    let kitchen = Kitchen::with(&["reindex"]);
    let reindex = |id: &str| {
        let mut command = kitchen.sh(script);
        command.arg(id);
        command
    };
    let first = kitchen.start_holding(reindex("7"), "doc/7", "reindex 7");
    kitchen.assert_holds(reindex("/8"), "doc//8", "reindex /8");
    let second = reindex("7").start();
    kitchen.wait_for_waiters("doc/7", 1);
    finish(first);
    assert_eq!(finish(second), "reindex 7\n");
}

fn optimistic_update() {
    let [script] = blocks("An optimistic update");
    let kitchen = Kitchen::with(&[]);
    kitchen.store.install_script("bin/edit-config", "#!/bin/sh\necho $(($(cat) + 1))");
    fs::write(kitchen.store.path("config"), "0\n").unwrap();
    for writer in [(); 8].map(|()| kitchen.sh(script).start()) {
        finish(writer);
    }
    assert_eq!(kitchen.store.read("config"), "8\n");
}

fn stuck_lock() {
    let [look, force] = blocks("A stuck lock");
    let kitchen = Kitchen::with(&[]);
    let stuck = kitchen.store.hold("sync");
    let status = kitchen.sh(look).run().exits(0);
    assert!(status.stdout.contains(&stuck.job.to_string()), "{status}");
    kitchen.sh(force).run().exits(0);
    assert!(!is_alive(stuck.job));
    stuck.mutex.finish().exits(76);
    kitchen.store.assert_free("sync");
}

fn moving_from_flock() {
    let rows = section("Moving from flock").lines().filter(|line| line.starts_with("| `"));
    let rows: Vec<Vec<_>> = rows.map(|row| row.split('`').skip(1).step_by(2).collect()).collect();
    assert_eq!(rows.len(), 6);
    for row in rows {
        let [flock, mutex] = row[..].try_into().unwrap();
        let kitchen = Kitchen::with(&["job"]);
        for line in [flock, mutex] {
            kitchen.assert_holds(kitchen.sh(line), "./app.lock", "job");
        }

        let holder = kitchen.start_holding(kitchen.sh("flock app.lock job"), "./app.lock", "job");
        if flock.contains(" -n ") {
            let (theirs, ours) = if flock.contains("-E 0") { (0, 0) } else { (1, 75) };
            kitchen.sh(flock).run().exits(theirs).prints("");
            kitchen.sh(mutex).run().exits(ours).prints("");
        } else {
            let waiter = kitchen.sh(mutex).start();
            kitchen.wait_for_waiters("./app.lock", 1);
            finish(holder);
            assert_eq!(finish(waiter), "job\n");
        }
    }
}
