//! Runs docs/recipes.md as it is written.

mod sandbox;

use std::fs;

use yaml_rust2::{Yaml, YamlLoader};

use crate::harness::{Launch, binary, eventually, is_alive, needs_program, tests};
use sandbox::{Sandbox, blocks, finish, section};

tests!(
    cron,
    once_a_day,
    alert,
    systemd_timer,
    script_that_locks_itself,
    early_unlock,
    github_actions,
    gitlab_ci,
    deploy_only_the_newest,
    hot_fix,
    maintenance,
    any_free_devices,
    gpu_pool,
    make,
    one_lock_per_document,
    two_locks,
    optimistic_update,
    stuck_lock,
    moving_from_flock,
    habits_from_flock,
);

fn yaml(text: &str) -> Yaml {
    YamlLoader::load_from_str(text).unwrap().remove(0)
}

fn cron() {
    let [line] = blocks("Cron");
    let sandbox = Sandbox::with(&["sync-orders"]);
    let first = sandbox.start_holding(sandbox.cron(line), "sync", "sync-orders");
    sandbox.cron(line).run().exits(0).prints("").says_nothing();

    // The job hangs. Its deadline is brought forward, to spare the half hour.
    let hold = &sandbox.store.holders("sync")[0];
    assert!(hold["expires"].is_string());
    let mut renew = sandbox.store.mutex("renew --ttl 0.1 --token");
    renew.arg(hold["token"].as_str().unwrap()).run().exits(0);
    first.finish().exits(124).says("--ttl");
    sandbox.assert_holds(sandbox.cron(line), "sync", "sync-orders");
}

fn once_a_day() {
    let [line] = blocks("Once a day, until it succeeds");
    let sandbox = Sandbox::with(&[]);
    sandbox.store.install_script("bin/send-digest", "#!/bin/sh\necho try; ! mkdir failed-once 2>&-");
    for (status, output) in [(1, "try\n"), (0, "try\n"), (0, "")] {
        sandbox.cron(line).run().exits(status).prints(output).says_nothing();
    }
}

fn alert() {
    let [check, export] = blocks("An alert when a job stops succeeding");
    let sandbox = Sandbox::with(&[]);
    sandbox.store.mutex("run digest -- false").run().exits(1);
    let alert = sandbox.cron(check).run().exits(1);
    assert_eq!((alert.stdout + &alert.stderr).lines().count(), 1);
    sandbox.store.assert_free("digest");
    sandbox.cron(check).run().exits(0).prints("").says_nothing();

    sandbox.cron(&export.replace("/var/lib/prometheus/node-exporter", ".")).run().exits(0);
    assert!(sandbox.store.read("mutex.prom").contains(r#""digest""#));
}

fn systemd_timer() {
    let units = blocks("A systemd timer").map(|unit| unit.replace("/usr/bin/mutex", binary()));
    let [service, timer] = &units;
    let sandbox = Sandbox::with(&["take-backup"]);
    let command = service.lines().find_map(|line| line.strip_prefix("ExecStart="));
    sandbox.assert_holds(sandbox.sh(command.unwrap()), "backup", "take-backup");

    needs_program("systemd-analyze");
    fs::write(sandbox.store.path("backup.service"), service).unwrap();
    fs::write(sandbox.store.path("backup.timer"), timer).unwrap();
    let mut verify = sandbox.store.words("systemd-analyze verify backup.service backup.timer");
    // An unknown key is only a warning, which names the unit.
    verify.run().exits(0).never_shows("backup.");
}

fn script_that_locks_itself() {
    let [script] = blocks("A script that locks itself");
    let sandbox = Sandbox::with(&["build-report"]);
    let first = sandbox.start_holding(sandbox.sh(script), "report", "build-report");
    let second = sandbox.sh(script).start();
    sandbox.store.wait_for_waiters("report", 1);
    finish(first);
    assert_eq!(finish(second), "build-report\n");

    sandbox.store.wait_until_free("report");
    eventually("no process is left", || sandbox.store.processes().is_empty());
    sandbox.break_store();
    sandbox.sh(script).run().exits(69).prints("");
}

fn early_unlock() {
    let [line] = blocks("Early unlock");
    let sandbox = Sandbox::with(&["upload"]);
    sandbox.store.install_script("bin/dump-db", "#!/bin/sh\nmutex status --check db; echo $?");
    let mut recipe = sandbox.sh(line).start();
    assert_eq!(recipe.read_line(), "upload dump.sql");
    assert_eq!(sandbox.store.read("dump.sql"), "75\n");
    sandbox.store.assert_free("db");
    finish(recipe);
}

fn github_actions() {
    let [workflow] = blocks("GitHub Actions").map(yaml);
    let steps = workflow["jobs"]["deploy"]["steps"].as_vec().unwrap();
    let sandbox = Sandbox::with(&["deploy"]);
    let store = &sandbox.store;
    let step = |index: usize| {
        let mut shell = sandbox.by("bash -e", steps[index]["run"].as_str().unwrap());
        let exported = store.read("github-env");
        shell.env("GITHUB_ENV", "github-env");
        shell.envs(exported.lines().map(|line| line.split_once('=').unwrap()));
        shell
    };

    fs::write(store.path("github-env"), "").unwrap();
    step(0).run().exits(0);
    store.kill_processes();
    finish(sandbox.start_holding(step(1), "staging", "deploy staging"));
    step(2).run().exits(0);
    store.assert_free("staging");
    step(1).run().exits(77).prints("");

    fs::write(store.path("github-env"), "").unwrap();
    sandbox.break_store();
    step(0).run().exits(69);
    assert_eq!(store.read("github-env"), "");
}

fn gitlab_ci() {
    let [pipeline] = blocks("GitLab CI").map(yaml);
    let sandbox = Sandbox::with(&["deploy"]);
    let part = |key: &str| {
        let lines = pipeline["deploy"][key].as_vec().unwrap().iter();
        let lines: Vec<_> = lines.map(|line| line.as_str().unwrap()).collect();
        sandbox.by("bash -eo pipefail", &lines.join("\n"))
    };

    finish(sandbox.start_holding(part("script"), "staging", "deploy staging"));
    sandbox.store.kill_processes();
    sandbox.store.assert_taken("staging");
    part("after_script").run().exits(0);
    sandbox.store.assert_free("staging");

    sandbox.break_store();
    part("script").run().exits(69).prints("");
    part("after_script").run().exits(0);
}

fn deploy_only_the_newest() {
    let [deploy, preview] = blocks("Deploy only the newest");
    let sandbox = Sandbox::with(&["deploy", "build-preview"]);
    let of = |recipe, commit| sandbox.sh(&format!("COMMIT={commit}\n{recipe}"));
    let running = sandbox.start_holding(of(deploy, 1), "deploy", "deploy 1");
    let replaced = of(deploy, 2).start();
    sandbox.store.wait_for_waiters("deploy", 1);
    let newest = of(deploy, 3).start();
    replaced.finish().exits(0).prints("");
    finish(running);
    assert_eq!(finish(newest), "deploy 3\n");

    let stopped = sandbox.start_holding(of(preview, 1), "preview", "build-preview 1");
    sandbox.assert_holds(of(preview, 2), "preview", "build-preview 2");
    stopped.finish().exits(76);
}

fn hot_fix() {
    let [line] = blocks("A hot fix goes first");
    let sandbox = Sandbox::with(&["build"]);
    let running = sandbox.store.hold("build");
    let earlier = sandbox.store.queue("build");
    let fix = sandbox.sh(line).start();
    sandbox.store.wait_for_waiters("build", 2);
    running.release();
    assert_eq!(finish(fix), "build hotfix\n");
    earlier.granted().release();
}

fn maintenance() {
    let [script] = blocks("Maintenance");
    let sandbox = Sandbox::with(&["swap-disk"]);
    let running = sandbox.store.hold("jobs");
    let waiter = sandbox.store.queue("jobs");
    let mut maintenance = sandbox.sh(script).start();
    eventually("it is paused", || sandbox.store.mutex("status jobs").run().stdout.contains("disk swap"));
    running.release();
    assert_eq!(maintenance.read_line(), "swap-disk");
    assert_eq!(sandbox.store.waiters("jobs").len(), 1);
    finish(maintenance);
    waiter.granted().release();
}

fn any_free_devices() {
    let [line] = blocks("Any free devices");
    let sandbox = Sandbox::with(&[]);
    sandbox.store.install_script("bin/train", "#!/bin/sh\necho $CUDA_VISIBLE_DEVICES");
    let _busy = sandbox.store.hold("gpu0");
    sandbox.store.mutex("pause gpu2").run().exits(0);
    sandbox.sh(line).run().exits(0).prints("1,3\n");
}

fn gpu_pool() {
    let [script] = blocks("A GPU pool");
    let sandbox = Sandbox::with(&[]);
    // A background job's stdin is /dev/null, so the stand-in gets the test's on 3.
    let pytest = "#!/bin/sh\ntest -f \"$1\" && echo $CUDA_VISIBLE_DEVICES; read -r _ <&3";
    sandbox.store.install_script("bin/pytest", pytest);
    for number in 0..6 {
        sandbox.store.install_script(&format!("tests/{number}.py"), "");
    }
    let mut pool = sandbox.sh(&format!("exec 3<&0\n{script}")).start();
    let mut devices = [(); 4].map(|()| pool.read_line());
    devices.sort();
    assert_eq!(devices, ["0", "1", "2", "3"]);
    sandbox.store.wait_for_waiters("gpu", 2);
    assert_eq!(finish(pool).lines().count(), 6);
}

fn make() {
    needs_program("make");
    let [makefile] = blocks("Make");
    let sandbox = Sandbox::with(&["run-tests"]);
    let holder = sandbox.store.hold("test-db");
    let make = sandbox.by("make -s -j -f", makefile).start();
    sandbox.store.wait_for_waiters("test-db", 2);
    holder.release();
    let output = finish(make);
    let mut calls: Vec<_> = output.lines().collect();
    calls.sort_unstable();
    assert_eq!(calls, ["run-tests test-api", "run-tests test-web"]);
}

fn one_lock_per_document() {
    let [script] = blocks("One lock per document");
    let sandbox = Sandbox::with(&["reindex"]);
    let reindex = |id: &str| {
        let mut command = sandbox.sh(script);
        command.arg(id);
        command
    };
    let first = sandbox.start_holding(reindex("7"), "doc/7", "reindex 7");
    sandbox.assert_holds(reindex("/8"), "doc//8", "reindex /8");
    let second = reindex("7").start();
    sandbox.store.wait_for_waiters("doc/7", 1);
    finish(first);
    assert_eq!(finish(second), "reindex 7\n");
}

fn two_locks() {
    let [script] = blocks("Two locks");
    let sandbox = Sandbox::with(&["check-accounts", "post-entries"]);
    let mut orderly = sandbox.start_holding(sandbox.sh(script), "accounts", "check-accounts");
    let both = sandbox.store.queue("accounts ledger");
    orderly.send_line("");
    assert_eq!(finish(orderly), "check-accounts\npost-entries\n");
    both.granted().release();

    let mut orderly = sandbox.start_holding(sandbox.sh(script), "accounts", "check-accounts");
    let contrary = sandbox.store.queue("ledger -- mutex run accounts --wait forever");
    orderly.send_line("");
    orderly.finish().exits(75).says("'accounts'").says("'ledger'");
    contrary.granted().release();
}

fn optimistic_update() {
    let [script] = blocks("An optimistic update");
    let sandbox = Sandbox::with(&[]);
    sandbox.store.install_script("bin/edit-config", "#!/bin/sh\necho $(($(cat) + 1))");
    fs::write(sandbox.store.path("config"), "0\n").unwrap();
    for writer in [(); 8].map(|()| sandbox.sh(script).start()) {
        finish(writer);
    }
    assert_eq!(sandbox.store.read("config"), "8\n");
}

fn stuck_lock() {
    let [look, force] = blocks("A stuck lock");
    let sandbox = Sandbox::with(&[]);
    let stuck = sandbox.store.hold("sync");
    let status = sandbox.sh(look).run().exits(0);
    assert!(status.stdout.contains(&stuck.job.to_string()), "{status}");
    sandbox.sh(force).run().exits(0);
    assert!(!is_alive(stuck.job));
    stuck.mutex.finish().exits(76);
    sandbox.store.assert_free("sync");
}

fn moving_from_flock() {
    let rows = section("Moving from flock").lines().filter(|line| line.starts_with("| `"));
    let rows: Vec<Vec<_>> = rows.map(|row| row.split('`').skip(1).step_by(2).collect()).collect();
    assert_eq!(rows.len(), 7);
    for row in rows {
        let [flock, mutex] = row[..].try_into().unwrap();
        let sandbox = Sandbox::with(&["job"]);
        for line in [flock, mutex] {
            sandbox.assert_holds(sandbox.sh(line), "./app.lock", "job");
        }

        let holder = sandbox.start_holding(sandbox.sh("flock app.lock job"), "./app.lock", "job");
        if flock.contains("flock -n ") {
            let (theirs, ours) = if flock.contains("-E 0") { (0, 0) } else { (1, 75) };
            sandbox.sh(flock).run().exits(theirs).prints("");
            sandbox.sh(mutex).run().exits(ours).prints("");
        } else {
            let waiter = sandbox.sh(mutex).start();
            sandbox.store.wait_for_waiters("./app.lock", 1);
            finish(holder);
            assert_eq!(finish(waiter), "job\n");
        }
    }
}

fn habits_from_flock() {
    let [descriptor, shell, background, pipeline] = blocks("Moving from flock");
    let sandbox = Sandbox::with(&["job"]);
    sandbox.assert_holds(sandbox.sh(descriptor), "./app.lock", "job");
    sandbox.assert_holds(sandbox.sh(shell), "./app.lock", "job 1 2 3");
    sandbox.assert_holds(sandbox.by("bash", pipeline), "./app.lock", "job");
    assert_eq!(sandbox.store.read("log"), "locked\n");

    sandbox.store.install_script("bin/job", "#!/bin/sh\necho job; exec sleep 600");
    let mut caller = sandbox.start_holding(sandbox.sh(background), "./app.lock", "job");
    assert!(caller.wait().success());
    sandbox.sh("flock -n app.lock true").run().exits(1);
}
