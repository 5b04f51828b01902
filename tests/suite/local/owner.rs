//! Whom a `lock` belongs to. A wrong owner drops the lock in silence.
//!
//! In each form, `CALL` stands for a call of `mutex`.

use super::support::Terminal;
use crate::harness::{Launch, Process, Signal, Store, binary, needs_program, needs_root, signal, tests};

tests!(
    a_fish_script_owns_its_calls,
    a_shell_that_only_makes_the_call_is_passed_over,
    quoted_punctuation_does_not_make_a_second_command,
    sudo_is_passed_over,
    the_owner_is_the_same_for_a_call_as_another_user,
    an_interactive_shell_owns_its_calls,
    make_owns_the_lock_of_a_recipe_line,
    a_program_owns_the_lock_of_its_system_call,
    a_script_that_is_run_by_its_name_is_not_mistaken_for_a_wrapper,
    cron_and_sshd_are_refused_as_owners,
    owner_names_a_process_exactly,
    an_unlock_in_a_later_step_points_to_detach,
);

/// Forms in which the script is the owner, in every Bourne shell.
const BOURNE: &[&str] = &[
    "CALL >/dev/null || exit",
    "if CALL; then :; fi",
    "{ CALL; } >/dev/null",
    "eval 'CALL'",
    "command CALL",
    "f() { CALL; }; f",
    "echo 'CALL' >library; . ./library",
    "CALL & wait",
    "t=$(CALL)",
    "t=`CALL`",
    "t=$(CALL) || exit",
    "t=$(CALL || exit)",
    "t=$(CALL; :)",
    "t=$(CALL 2>/dev/null)",
    "t=$(CALL 2>&1)",
    "t=$(CALL | cat)",
    "t=$(CALL >/dev/null && echo locked)",
    "t=$({ CALL; } >/dev/null; :)",
    "t=$(cd / && CALL && :)",
    "t=$(u=$(CALL || exit); echo \"$u\")",
    "t=$(echo \"$(CALL)\")",
    "export t=\"$(CALL || exit)\"",
    "f() { CALL || return; }; t=$(f)",
    "f() { local t; t=$(CALL || exit); }; f",
    "read -r t <<END\n$(CALL || exit)\nEND",
    "trap : EXIT INT; t=$(CALL)",
    "t=$(CALL & wait)",
    "{ t=$(CALL || exit); } <&-",
    "{ t=$(CALL || exit); } >&-",
    "CALL 2>&1 >/dev/null | cat",
    "t=$(CALL 2>&1 >/dev/null)",
    "for i in $(CALL || exit); do :; done",
    "t=$(sh -c 'CALL' || exit)",
    "t=$(timeout 60 CALL || exit)",
];

const FISH: &[&str] = &[
    "CALL >/dev/null; or exit",
    "if CALL; end",
    "begin; CALL; end >/dev/null",
    "eval 'CALL'",
    "function f; CALL; end; f",
    "set t (CALL)",
    "set t $(CALL; or exit)",
    "set t (CALL 2>/dev/null | cat)",
    "set t (echo (CALL))",
    "CALL | read t",
];

/// Forms in which the script is the owner, and which fish reads as the others do.
const ANY_SHELL: &[&str] = &[
    "CALL",
    "CALL | cat",
    "sh -c 'CALL'",
    "sh -c 'CALL >/dev/null'",
    "sh -c 'CALL 2>&1'",
    "sh -c 'A=b CALL'",
    "sh -c 'exec CALL'",
    "sh -c 'CALL || exit'",
    "sh -c 'CALL >/dev/null || exit 1'",
    "sh -c '\"$@\"' sh CALL",
    "/bin/sh -ec 'CALL'",
    "bash -c 'CALL >/dev/null'",
    "bash -o pipefail -c 'CALL >/dev/null'",
    "env A=b CALL",
    "nice CALL",
    "nohup CALL",
    "time CALL",
    "/usr/bin/time CALL",
    "timeout 60 CALL",
    "timeout 60 /usr/bin/time sh -c 'CALL'",
    "sh -c 'timeout 60 CALL'",
];

/// Forms in which `WORK` runs in the owner, and the script does not own the lock.
const WORKERS: &[&str] = &[
    "( CALL; WORK ) & wait",
    "( t=$(CALL); WORK ) & wait",
    "( t=$(CALL || exit); WORK ) & wait",
    "( sh -c 'CALL'; WORK ) & wait",
    "( timeout 60 CALL; WORK ) & wait",
    "( CALL; WORK ) >/dev/null & wait",
    "{ CALL; WORK; } & wait",
    "f() { CALL; WORK; }; f & wait",
    "( CALL; WORK )",
    "( ( CALL; WORK ); : )",
    "( CALL; WORK ) | cat",
    "echo | ( CALL; WORK ) | cat",
    "echo | while read x; do t=$(CALL || exit); WORK; done | cat",
    "t=$( ( CALL; WORK ) & wait )",
    "t=$( ( CALL; WORK ) | cat )",
    "sh -c 'CALL; WORK'",
    "sh -c 'CALL && WORK'",
    "sh -c 'CALL\nWORK'",
    "t=$(sh -c 'CALL; WORK')",
];

fn start(store: &Store, shell: &str, script: &str) -> Process {
    store.install_script("deploy.sh", script);
    let mut command = store.words(&format!("{shell} deploy.sh"));
    command.env("HOME", store.scratch()).start()
}

fn await_line(process: &mut Process, start: &str) -> String {
    loop {
        if let Some(rest) = process.read_line().strip_prefix(start) {
            return rest.into();
        }
    }
}

/// The pid and the program of each holder.
fn owners(store: &Store) -> Vec<(u32, String)> {
    let owner = |holder: &serde_json::Value| {
        serde_json::from_value(serde_json::json!([holder["pid"], holder["program"]])).unwrap()
    };
    store.holders("db").iter().map(owner).collect()
}

/// The script locks, unlocks and locks again in the one form, and is then killed.
fn is_owned_by_the_script(shell: &str, form: &str) -> bool {
    let store = Store::local();
    let step = |verb| {
        let call = form.replace("CALL", &format!("{} {verb} db", binary()));
        format!("{call}\necho paused\nread line\n")
    };
    let mut script = start(&store, shell, &["lock", "unlock", "lock"].map(step).concat());
    let held = vec![(script.pid(), "deploy.sh".to_owned())];
    for (step, expected) in [held.clone(), vec![], held].into_iter().enumerate() {
        if step > 0 {
            script.send_line("");
        }
        await_line(&mut script, "paused");
        let found = owners(&store);
        if found != expected {
            eprintln!("{form}: expected {expected:?} at step {step}, found {found:?}");
            return false;
        }
    }
    script.signal(Signal::SIGKILL);
    store.wait_until_free("db");
    true
}

/// The worker locks and is killed, while the script lives on.
fn is_owned_by_the_worker(shell: &str, form: &str) -> bool {
    let store = Store::local();
    let form = form.replace("CALL", "mutex lock db").replace("WORK", "sh announce >&4; read line <&3");
    let text = format!("exec 3<&0 4>&1\n{form}\nread line");
    store.install_script("announce", "echo worker $PPID");
    let mut script = start(&store, shell, &text);
    let worker: u32 = await_line(&mut script, "worker ").parse().unwrap();
    assert_ne!(worker, script.pid(), "{form}");
    if !matches!(owners(&store)[..], [(pid, _)] if pid == worker) {
        return false;
    }
    signal(worker, Signal::SIGKILL);
    store.wait_until_free("db");
    script.is_running()
}

#[track_caller]
fn assert_all(shell: &str, forms: &[&str], is_right: fn(&str, &str) -> bool) {
    let program = shell.split(' ').next().unwrap();
    needs_program(program);
    needs_program("/usr/bin/time");
    let wrong: Vec<_> = forms.iter().filter(|form| !is_right(shell, form)).collect();
    assert!(wrong.is_empty(), "wrong owner in {shell}: {wrong:#?}");
}

fn workers_count_to_200(shell: &str) {
    needs_program(shell.split(' ').next().unwrap());
    let store = Store::local();
    let script = "
        echo 0 >count
        for worker in 1 2 3 4 5 6 7 8; do
            for round in $(seq 25); do
                (
                    token=$(mutex lock db --wait forever || exit)
                    count=$(cat count)
                    echo $((count + 1)) >count
                )
            done &
        done
        wait
        cat count";
    start(&store, shell, script).finish().prints("200\n").exits(0);
}

macro_rules! in_bourne_shells {
    ($($module:ident: $shell:literal),+) => {$(
        mod $module {
            use super::*;

            tests!(the_script_owns_its_calls, a_subshell_owns_its_own, subshells_exclude_each_other);

            fn the_script_owns_its_calls() {
                assert_all($shell, &[BOURNE, ANY_SHELL].concat(), is_owned_by_the_script);
            }

            fn a_subshell_owns_its_own() {
                assert_all($shell, WORKERS, is_owned_by_the_worker);
            }

            fn subshells_exclude_each_other() {
                workers_count_to_200($shell);
            }
        }
    )+};
}
in_bourne_shells!(bash: "bash", dash: "dash", zsh: "zsh", busybox: "busybox sh");

fn a_fish_script_owns_its_calls() {
    let forms = [FISH, ANY_SHELL].concat();
    assert_all("fish --no-config", &forms, is_owned_by_the_script);
}

fn a_shell_that_only_makes_the_call_is_passed_over() {
    for shell in ["dash", "zsh", "busybox", "fish"] {
        needs_program(shell);
    }
    let forms = [
        "dash -c 'CALL'",
        "zsh -c 'CALL >/dev/null'",
        "busybox sh -c 'CALL >/dev/null'",
        "HOME=. fish --no-config -c 'CALL'",
    ];
    assert_all("sh", &forms, is_owned_by_the_script);
}

fn quoted_punctuation_does_not_make_a_second_command() {
    let store = Store::local();
    let mut script = store.sh(r#"sh -c "mutex lock db --note 'a; b && c | d'"; echo paused; read line"#).start();
    await_line(&mut script, "paused");
    assert_eq!(store.holders("db")[0]["pid"], script.pid());
}

fn sudo_is_passed_over() {
    needs_root();
    needs_program("sudo");
    let forms = ["sudo -E CALL", "t=$(sudo -E CALL || exit)", "sudo -E sh -c 'CALL'", "sudo -E timeout 60 CALL"];
    assert_all("bash", &forms, is_owned_by_the_script);
}

fn the_owner_is_the_same_for_a_call_as_another_user() {
    needs_root();
    needs_program("sudo");
    // That user cannot look at the descriptors of root's subshells.
    let forms = [
        "t=$(CALL || exit); WORK",
        "t=$(CALL >/dev/null || exit); WORK",
        "( CALL >/dev/null; WORK ) & wait",
        "( CALL; WORK ) & wait",
        "( t=$(CALL || exit); WORK ) & wait",
    ];
    assert_all("bash", &forms, |shell, form| {
        let store = Store::for_all_users();
        let text = form.replace("CALL", "sudo -Eu nobody ./mutex lock db");
        let text = text.replace("WORK", "echo owner $BASHPID; read line <&3");
        let mut script = start(&store, shell, &format!("exec 3<&0; {text}"));
        let owner = await_line(&mut script, "owner ").parse().unwrap();
        owners(&store) == [(owner, "deploy.sh".into())]
    });
}

fn an_interactive_shell_owns_its_calls() {
    needs_root();
    needs_program("sudo");
    let store = Store::local();
    let mut terminal = Terminal::bash(&store);
    // On a terminal, sudo may put a second process and a terminal of its own in between.
    for form in ["t=$(CALL || exit)", "CALL | cat", "sudo -E CALL", "t=$(sudo -E CALL || exit)"] {
        for (verb, expected) in [("lock", vec![(terminal.pid(), "bash".into())]), ("unlock", vec![])] {
            terminal.enter(&form.replace("CALL", &format!("{} {verb} db", binary())));
            terminal.prompt();
            assert_eq!(owners(&store), expected, "{form}");
        }
    }
}

fn make_owns_the_lock_of_a_recipe_line() {
    needs_program("make");
    // Make runs the first itself, and the others through a shell.
    for call in ["mutex lock db", "mutex lock db >/dev/null", "mutex lock db || exit"] {
        let store = Store::local();
        let makefile = format!("all:\n\t{call}\n\techo paused; read line\n\tmutex unlock db\n");
        let mut make = start(&store, "make -s -f", &makefile);
        await_line(&mut make, "paused");
        assert_eq!(store.holders("db")[0]["pid"], make.pid());
        make.send_line("");
        make.finish().exits(0);
    }
}

fn a_program_owns_the_lock_of_its_system_call() {
    needs_program("perl");
    for call in ["system 'mutex lock db >/dev/null'", "$t = `mutex lock db 2>&1`"] {
        let store = Store::local();
        let text = format!(r#"$| = 1; {call}; print "paused\n"; <STDIN>"#);
        let mut perl = start(&store, "perl", &text);
        await_line(&mut perl, "paused");
        assert_eq!(store.holders("db")[0]["pid"], perl.pid());
        perl.close_stdin();
        store.wait_until_free("db");
    }
}

fn a_script_that_is_run_by_its_name_is_not_mistaken_for_a_wrapper() {
    for name in ["deploy.sh", "timeout", "cron"] {
        let store = Store::local();
        store.install_script(name, "#!/bin/sh\nmutex lock db; echo paused; read line");
        let mut script = store.command(store.path(name)).arg("--password=secret").start();
        await_line(&mut script, "paused");
        assert_eq!(owners(&store), [(script.pid(), name.into())]);
    }
}

fn cron_and_sshd_are_refused_as_owners() {
    needs_program("dash");
    for daemon in ["cron", "crond", "sshd"] {
        let store = Store::local();
        store.install("/bin/dash", daemon);
        let outcome = start(&store, &format!("./{daemon}"), "sh -c 'mutex lock db'; exit $?").finish();
        outcome.exits(64).says("run").says("--detach").prints("");
        store.assert_free("db");
    }
}

fn owner_names_a_process_exactly() {
    let store = Store::local();
    let mut owner = store.command("cat").start();
    store.sh("mutex lock db --owner $1").arg(owner.pid().to_string()).run().exits(0);
    assert_eq!(store.holders("db")[0]["pid"], owner.pid());
    // Not reaped: a zombie has ended too.
    owner.close_stdin();
    store.wait_until_free("db");

    owner.wait();
    let outcome = store.mutex(&format!("lock db --owner {}", owner.pid())).run();
    outcome.exits(64).says(&owner.pid().to_string()).prints("");
}

fn an_unlock_in_a_later_step_points_to_detach() {
    let store = Store::local();
    store.sh("mutex lock db; exit $?").run().exits(0);
    store.wait_until_free("db");
    store.sh("mutex unlock db; exit $?").run().exits(77).says("--detach");
}
