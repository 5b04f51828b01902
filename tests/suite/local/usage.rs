//! Usage errors that teach: each names the mistake or its fix, and nothing runs.

use crate::harness::{Launch, Store, tests};

tests!(
    a_forgotten_separator,
    wait_swallows_the_name,
    the_options_of_flock,
    an_unset_variable,
    a_name_with_something_unseen,
    a_doubtful_duration,
    a_misspelling,
    on_locked_does_not_hide_a_usage_error,
    options_that_make_no_sense_together,
    an_option_in_the_wrong_place,
    help_begins_with_examples_and_fits_100_columns,
    a_command_after_lock,
    what_only_looks_like_a_mistake_is_accepted,
    a_name_given_twice,
    a_doubtful_on_lost_or_cancel,
);

#[track_caller]
fn assert_teaches(lessons: &[(&str, &str)]) {
    let store = Store::local();
    for (line, lesson) in lessons {
        let outcome = store.sh(&format!("{line}\nexit $?")).run();
        outcome.exits(64).prints("").says(lesson);
    }
    store.mutex("status --check").run().exits(0);
}

fn a_forgotten_separator() {
    assert_teaches(&[
        ("mutex run db echo ran", "db -- echo"),
        ("mutex run db ./job.sh", "db -- ./job.sh"),
        ("mutex run db ls -l", "--"),
        ("mutex run db", "--"),
        ("mutex run db --", "command"),
    ]);
}

fn wait_swallows_the_name() {
    assert_teaches(&[
        ("mutex run --wait db -- echo ran", "name"),
        ("mutex lock -w db", "name"),
        ("mutex run db --wait -- echo ran", "--wait"),
    ]);
}

fn the_options_of_flock() {
    assert_teaches(&[
        ("mutex run -n db -- echo ran", "does not wait"),
        ("mutex run --nonblock db -- echo ran", "does not wait"),
        ("mutex run --timeout 5 db -- echo ran", "--wait"),
        ("mutex lock --timeout=5 db", "--wait"),
    ]);
}

fn an_unset_variable() {
    assert_teaches(&[
        (r#"mutex run "$unset" -- echo ran"#, "variable"),
        ("mutex run $unset -- echo ran", "variable"),
        (r#"mutex lock "$unset""#, "variable"),
        (r#"mutex unlock "$unset""#, "variable"),
        (r#"mutex unlock --token "$unset""#, "variable"),
        (r#"mutex run db --store "$unset" -- echo ran"#, "variable"),
        ("MUTEX_STORE= mutex run db -- echo ran", "MUTEX_STORE"),
    ]);
}

fn a_name_with_something_unseen() {
    assert_teaches(&[
        ("mutex run 'db\r' -- echo ran", "Windows"),
        ("mutex run 'db\x1b[2J' -- echo ran", "control"),
        ("mutex run 'db ' -- echo ran", "space"),
        ("mutex run ' db' -- echo ran", "space"),
        (r#"mutex run "$(printf '\377')" -- echo ran"#, "UTF-8"),
        ("mutex run $(printf %0513d 0) -- echo ran", "512"),
    ]);
}

fn a_doubtful_duration() {
    assert_teaches(&[
        ("mutex run db --ttl 5M -- echo ran", "ambiguous"),
        ("mutex run db --ttl soon -- echo ran", "soon"),
    ]);
}

fn a_misspelling() {
    assert_teaches(&[
        ("mutex stauts", "status"),
        ("mutex list", "status"),
        ("mutex ls", "status"),
        ("mutex run db --shard -- echo ran", "--shared"),
    ]);
}

fn on_locked_does_not_hide_a_usage_error() {
    assert_teaches(&[("mutex run '' -q --on-locked succeed -- echo ran", "empty")]);
}

fn options_that_make_no_sense_together() {
    assert_teaches(&[
        ("mutex run a --once-per 1d --shared -- echo ran", "--shared"),
        ("mutex run a --once-per 1d --slots 2 -- echo ran", "--slots"),
        ("mutex run a b --once-per 1d --any 1 -- echo ran", "--any"),
        ("mutex run a --once-per 1d --reentrant -- echo ran", "--reentrant"),
        ("mutex run a --once-per 7h -- echo ran", "divide a day"),
        ("mutex run a --once-per 0 -- echo ran", "divide a day"),
        ("mutex run a --replace all --shared -- echo ran", "--shared"),
        ("mutex run a --replace all --reentrant -- echo ran", "--reentrant"),
        ("mutex lock a b --replace waiters --any 1", "--any"),
        ("mutex lock a b --any 3", "3 names"),
        ("mutex lock a --any 0", "from 1"),
        ("mutex lock a --any 1 --if-revision 5", "--if-revision"),
        ("mutex run a b --any 1 --reentrant -- echo ran", "--reentrant"),
        ("mutex run --token 5d3c1c1e --wait 5 -- echo ran", "--wait"),
        ("mutex run a --token 5d3c1c1e --once-per 1d -- echo ran", "--once-per"),
        ("mutex lock a --detach --ttl 1h --on-lost stop", "--on-lost"),
        ("mutex status --json --prometheus", "--prometheus"),
        ("mutex history --succeeded-within 1h", "name"),
        ("mutex history a --succeeded-within 1h --json", "--json"),
        ("mutex cancel", "name"),
        ("mutex pause", "name"),
        ("mutex resume", "name"),
    ]);
}

fn an_option_in_the_wrong_place() {
    assert_teaches(&[
        ("mutex lock a --once-per 1d", "only of mutex run"),
        ("mutex --ttl 1h run a -- echo ran", "mutex run --ttl"),
        ("mutex -w 5 run a -- echo ran", "mutex run -w"),
        ("mutex lock --name $unset --detach", "--name"),
    ]);
    Store::local().mutex("--store ./other -v run a -- echo ran").run().exits(0).prints("ran\n").says("mutex: 20");
}

fn help_begins_with_examples_and_fits_100_columns() {
    let store = Store::local();
    for command in ["", "run", "lock", "unlock", "renew", "cancel", "pause", "resume", "status", "history", "revision"]
    {
        let help = store.mutex(&format!("{command} --help")).run().exits(0);
        assert!(help.stdout.starts_with("Example") && help.stdout.lines().all(|line| line.len() <= 100), "{help}");
    }
    store.mutex("run --help").run().shows("\nWaiting:\n").shows("stops the job");
}

fn a_command_after_lock() {
    assert_teaches(&[("mutex lock a -- ./job", "mutex run")]);
}

fn what_only_looks_like_a_mistake_is_accepted() {
    let store = Store::local();
    store.mutex("run node1 node2 -c").arg("echo ran").run().exits(0).prints("ran\n");
    store.mutex("run db --note").args(["- x", "--", "mutex", "status"]).run().exits(0).shows("- x");
}

fn a_name_given_twice() {
    assert_teaches(&[("mutex run gpu gpu --slots 4 -- echo ran", "twice"), ("mutex lock a b a", "twice")]);
}

fn a_doubtful_on_lost_or_cancel() {
    assert_teaches(&[("mutex run db --on-lost ignore -- echo ran", "continue"), ("mutex cancel", "mutex cancel")]);
}
