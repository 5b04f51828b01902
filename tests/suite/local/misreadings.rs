//! Lines that would do something else than their writer meant are refused, with the line to use.

use std::fs;

use crate::harness::{Launch, Outcome, Store, tests};

tests!(
    a_command_among_the_names,
    a_command_after_the_names_of_lock,
    an_argument_after_the_shell_line,
    an_open_descriptor,
    a_lock_file_as_a_plain_name,
    the_calling_script_as_a_plain_name,
    a_name_given_twice,
    a_token_as_a_name,
    a_pattern_to_pause,
    a_unit_apart_from_its_number,
    a_store_that_is_no_place,
    the_arguments_of_flock,
    the_line_to_use_has_no_password,
    a_remedy_names_the_store_of_the_option,
    honest_lines_are_accepted,
    the_name_option_takes_anything,
    the_name_option_keeps_the_order,
);

/// With a script `job.sh`, and a file `app.lock`.
fn store() -> Store {
    let store = Store::local();
    store.install_script("job.sh", "#!/bin/sh\necho ran \"$@\"");
    fs::write(store.path("app.lock"), "").unwrap();
    store
}

fn run(store: &Store, line: &str) -> Outcome {
    store.sh(&format!("{line}\nexit $?")).run()
}

/// Each mistake must end with its line to use, in which `$PWD` is the scratch directory.
#[track_caller]
fn assert_corrected(cases: &[(&str, &str)]) {
    let store = store();
    for (mistake, correction) in cases {
        let correction = correction.replace("$PWD", store.scratch().canonicalize().unwrap().to_str().unwrap());
        run(&store, mistake).exits(64).prints("").says(&format!("write: {correction}\n"));
    }
    assert!(!store.path("store").exists());
}

fn a_command_among_the_names() {
    assert_corrected(&[
        ("mutex run ./f env - app -c 'echo ran'", "mutex run ./f -- env - app -c 'echo ran'"),
        ("mutex run db --wait 5 sh -c 'echo ran'", "mutex run db --wait 5 -- sh -c 'echo ran'"),
        ("mutex run db ksh -c 'echo ran'", "mutex run db -- ksh -c 'echo ran'"),
        ("mutex run db sudo -s -- job", "mutex run db -- sudo -s -- job"),
        ("mutex run db env -u HOME -- job", "mutex run db -- env -u HOME -- job"),
        ("mutex run db -w 5 sh -x job.sh", "mutex run db -w 5 -- sh -x job.sh"),
        ("mutex run a b env A -- echo ran", "mutex run a b -- env A -- echo ran"),
        ("mutex run db ./job.sh -- full", "mutex run db -- ./job.sh -- full"),
        ("mutex run db job.sh -- full", "mutex run db -- job.sh -- full"),
        ("mutex -q run --name db env -c true", "mutex -q run --name db -- env -c true"),
        ("mutex run db --note env env -c true", "mutex run db --note env -- env -c true"),
    ]);
}

fn a_command_after_the_names_of_lock() {
    assert_corrected(&[
        (r#"mutex lock db "$PWD/job.sh""#, "mutex run db -- $PWD/job.sh"),
        ("mutex lock db -w 5 echo ran", "mutex run db -w 5 -- echo ran"),
        ("mutex lock db -- not-installed", "mutex run db -- not-installed"),
        ("mutex lock db --owner $$ -- job", "mutex run NAME -- COMMAND"),
        ("mutex lock db --detach --ttl 1h echo ran", "mutex run NAME -- COMMAND"),
    ]);
}

fn an_argument_after_the_shell_line() {
    assert_corrected(&[
        ("mutex run db -c ./job.sh full", "mutex run db -c './job.sh full'"),
        ("mutex run --name db -c ./job.sh x -w 5 y", "mutex run --name db -c './job.sh x y' -w 5"),
    ]);
}

fn a_unit_apart_from_its_number() {
    assert_corrected(&[
        ("mutex run db --ttl 2 hours -- echo ran", "mutex run db --ttl 2hours -- echo ran"),
        ("mutex run db --once-per 1 day -- echo ran", "mutex run db --once-per 1day -- echo ran"),
        ("mutex lock db --detach --ttl=30 min", "mutex lock db --detach '--ttl=30min'"),
        ("mutex pause db -w 1.5 h", "mutex pause db -w 1.5h"),
        ("mutex renew --ttl 2 Hours", "mutex renew --ttl 2Hours"),
    ]);
    let store = store();
    for words in ["--ttl 9 db", "--ttl 9 d", "db --ttl 2h hours", "db --ttl 9 --name hours", "db --once-per 1day"] {
        run(&store, &format!("mutex run {words} -- echo ran")).exits(0).prints("ran\n");
    }
}

fn a_pattern_to_pause() {
    let store = store();
    for command in ["pause", "resume", "cancel"] {
        store.mutex(&format!("{command} db deploy/*")).run().exits(64).says("'deploy/*' is a pattern");
    }
    store.assert_free("db");
    store.mutex("pause --name deploy/*").run().exits(0);
    let remedy = "mutex resume --name='deploy/*'";
    store.mutex("run deploy/* -- true").run().exits(75).says(remedy);
    run(&store, remedy).exits(0);
    store.assert_free("deploy/*");
}

fn an_open_descriptor() {
    assert_corrected(&[
        ("exec 9>f; mutex lock 9", "mutex lock $PWD/f"),
        ("exec 3<app.lock; mutex lock -w 3 3", "mutex lock -w 3 $PWD/app.lock"),
        ("exec 9>f; mutex unlock 9", "mutex unlock $PWD/f"),
        ("exec 9<.; mutex lock 9", "mutex lock $PWD"),
    ]);
}

fn a_lock_file_as_a_plain_name() {
    assert_corrected(&[
        ("mutex run app.lock -- echo ran", "mutex run ./app.lock -- echo ran"),
        ("mkdir var; : >var/a.lock; mutex lock db var/a.lock", "mutex lock db ./var/a.lock"),
        ("mutex pause app.lock", "mutex pause ./app.lock"),
        ("mutex status --check app.lock", "mutex status --check ./app.lock"),
    ]);
}

fn the_calling_script_as_a_plain_name() {
    let store = store();
    for call in [r#"mutex lock "$0""#, r#"token=$(mutex lock "$0")"#, r#"mutex run "$0" -- echo ran"#] {
        for script in ["nightly.sh", "bin/nightly"] {
            store.install_script(script, &format!("{call}\nexit $?"));
            let outcome = store.command("sh").arg(script).run().exits(64).prints("");
            outcome.says("the calling script").says(&format!(" ./{script}"));
            store.command("sh").arg(format!("./{script}")).run().exits(0);
        }
    }
    store.install_script("bin/moved.sh", "cd bin; mutex lock \"$0\"\nexit $?");
    store.command("sh").arg("bin/moved.sh").run().exits(64).says("the calling script");
}

fn a_name_given_twice() {
    assert_corrected(&[
        ("mutex run gpu gpu --slots 4 -- echo ran", "mutex run gpu --slots 4 -- echo ran"),
        ("mutex lock a b a", "mutex lock a b"),
        (r#"mutex lock ./f "$PWD/f""#, "mutex lock ./f"),
    ]);
}

fn a_token_as_a_name() {
    let token = "5d3c1c1e-7d0b-4a59-9a55-0c6f4c8f3a11";
    assert_corrected(&[(&format!("mutex unlock {token}"), &format!("mutex unlock --token {token}"))]);
}

fn a_store_that_is_no_place() {
    let store = store();
    for (line, fix) in [
        ("mutex run db --store localhost -- echo ran", "--store redis://localhost"),
        ("mutex status --store locks/here", "--store ./locks/here"),
        ("mutex run db --store '$REDIS_URL' -- echo ran", r#"--store "$REDIS_URL""#),
        ("MUTEX_STORE=localhost mutex run db -- echo ran", "MUTEX_STORE=./localhost"),
    ] {
        run(&store, line).exits(64).prints("").says(fix);
    }
    assert!(!store.path("localhost").exists());
    run(&store, "mutex run db --store ./locks -- true && mutex run db --store locks -- echo ran")
        .exits(0)
        .prints("ran\n");
}

fn the_arguments_of_flock() {
    let cases = [
        ("mutex -n ./f ./job.sh", "mutex run ./f -- ./job.sh"),
        ("mutex run -xn ./f ./job.sh -l", "mutex run ./f -- ./job.sh -l"),
        ("mutex ./f ./job.sh", "mutex run ./f --wait forever -- ./job.sh"),
        ("mutex run ./f ./job.sh", "mutex run ./f --wait forever -- ./job.sh"),
        ("mutex run -s ./f ./job.sh run", "mutex run ./f --wait forever --shared -- ./job.sh run"),
        ("mutex -x app.lock ./job.sh status", "mutex run ./app.lock --wait forever -- ./job.sh status"),
        ("mutex -w 30 -E 0 f -c 'echo ran'", "mutex run ./f --wait 30 --on-locked 0 -c 'echo ran'"),
        ("mutex -s ./f ./job.sh lock", "mutex run ./f --wait forever --shared -- ./job.sh lock"),
        ("mutex run --timeout=2.5 db ./job.sh", "mutex run db --wait 2.5 -- ./job.sh"),
    ];
    assert_corrected(&cases);
    let store = store();
    for (_, correction) in cases {
        run(&store, correction).exits(0).shows("ran");
    }
    run(&store, "mutex run db sync --timeout 5 -- true").exits(64).says("--wait DURATION");
    assert_corrected(&[
        ("exec 9>f; mutex -n 9", "mutex lock $PWD/f"),
        ("exec 9>f; mutex lock -x 9", "mutex lock $PWD/f --wait forever"),
        ("exec 9>f; mutex -u 9", "mutex unlock $PWD/f"),
    ]);
}

fn the_line_to_use_has_no_password() {
    assert_corrected(&[
        ("mutex run a a --store redis://:hunter2@db -- true", "mutex run a --store URL -- true"),
        ("mutex run a a --store=redis://db?password=hunter2 -- true", "mutex run a --store=URL -- true"),
        ("mutex run a a --store 'Host=db;Pwd=hunter2' -- true", "mutex run a --store URL -- true"),
        ("mutex run a a --store user:hunter2@db -- true", "mutex run a --store URL -- true"),
        ("mutex run a a -- grep password f", "mutex run a -- grep password f"),
    ]);
    run(&store(), "mutex status --store 'host=db password=hunter2'")
        .exits(64)
        .says("postgres://")
        .never_shows("hunter2");
}

fn a_remedy_names_the_store_of_the_option() {
    let store = store();
    let option = format!("--store '{}'", store.path("other store").display());
    let mutex = |words: &str| run(&store, &format!("mutex {option} {words}"));
    mutex("lock db --detach --ttl 1h").exits(0);
    mutex("run db -- true").exits(75).says(&format!("mutex unlock --force db {option} would"));
    mutex("pause db --wait 0").exits(75).says(&format!("mutex resume db {option}"));
    mutex("status").shows(&format!("mutex unlock --force NAME {option}")).shows(&format!("mutex resume db {option}"));
    store.detach("db");
    store.mutex("run db -- true").run().exits(75).never_shows("--store");
}

fn honest_lines_are_accepted() {
    let store = store();
    for line in [
        "mutex run test -- echo ran",
        "mutex run 7 -- echo ran",
        "exec 7>f; mutex run 7 -- echo ran",
        "mutex run db sync -- echo ran",
        "mutex run ./job.sh -- ./job.sh",
        "mutex run db ./app.lock . -- echo ran",
        "mutex run other.lock job.txt -- echo ran",
        "mutex run -c 'echo ran' db cache",
        "mutex lock 9 >/dev/null && mutex unlock 9 && echo ran",
        "mutex lock 1 >out && echo ran",
        "mutex lock job.sh >/dev/null && echo ran",
        "mutex run db --min-hold 23h --ttl 2h -- echo ran",
    ] {
        run(&store, line).exits(0).prints("ran\n");
    }
}

fn the_name_option_takes_anything() {
    let store = store();
    let names = "--name db --name env --name ./job.sh --name app.lock --name 9 --name db";
    run(
        &store,
        &format!("exec 9>f; mutex lock {names} >/dev/null && mutex status --names-only && mutex unlock {names}"),
    )
    .exits(0)
    .shows("/job.sh\n9\napp.lock\ndb\nenv\n");
    run(&store, "mutex run db -c 'echo ran' --name env").exits(0).prints("ran\n");
}

fn the_name_option_keeps_the_order() {
    let store = store();
    run(&store, "mutex run --name b a --name c -- printenv MUTEX_NAME").exits(0).prints("b\n");
    run(&store, "mutex run c --name b a -- printenv MUTEX_NAME").exits(0).prints("c\n");
}
