//! One lock across users and `sudo`.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use crate::harness::{Holder, Launch, Store, Waiter, is_alive, needs_program, needs_root, tests};

tests!(
    users_exclude_and_wake_each_other_whoever_made_the_store,
    a_user_clears_away_the_dead_hold_of_another,
    another_user_sees_a_job_whose_mutex_processes_were_killed,
    token_and_force_are_refused_to_other_users,
    token_and_force_work_for_the_same_user_and_for_root,
    a_store_that_exists_keeps_its_permissions_and_they_decide,
    a_user_who_has_no_name_can_hold,
    sudo_outside_or_inside_keeps_the_lock,
    cancel_needs_the_waiters_user_or_root,
);

const PAIRS: [(&str, &str); 3] = [("root", "nobody"), ("nobody", "root"), ("nobody", "daemon")];

fn hold(store: &Store, user: &str) -> Holder {
    Holder::start(&mut store.as_user(user, "./mutex run db"))
}

fn mutex(store: &Store, user: &str, words: &str) -> Command {
    store.as_user(user, &format!("./mutex {words}"))
}

/// thin-edge/thin-edge.io#1740
fn users_exclude_and_wake_each_other_whoever_made_the_store() {
    needs_root();
    for (first, second) in PAIRS {
        let store = Store::for_all_users();
        let holder = hold(&store, first);
        mutex(&store, second, "run db -- true").run().exits(75).says(first);
        let status = mutex(&store, second, "status --json db").run().exits(0).json();
        assert_eq!(status["locks"][0]["holders"][0]["user"], first);

        let waiter = Waiter::start(&mut mutex(&store, second, "run db --wait forever"));
        holder.release();
        let holder = waiter.granted();
        mutex(&store, first, "run db -- true").run().exits(75).says(second);
        holder.release();
        mutex(&store, first, "run db -- true").run().exits(0);
    }
}

fn a_user_clears_away_the_dead_hold_of_another() {
    needs_root();
    for (first, second) in PAIRS {
        let store = Store::for_all_users();
        let _holder = hold(&store, first);
        store.kill_processes();
        mutex(&store, second, "run db --wait 30 -- true").run().exits(0);
        assert!(store.files(".fifo").is_empty());
    }
}

fn another_user_sees_a_job_whose_mutex_processes_were_killed() {
    needs_root();
    let store = Store::for_all_users();
    let mut holder = hold(&store, "root");
    store.kill_mutex_processes();
    mutex(&store, "nobody", "run db -- true").run().exits(75);
    holder.mutex.close_stdin();
    mutex(&store, "nobody", "run db --wait 30 -- true").run().exits(0);
}

fn token_and_force_are_refused_to_other_users() {
    needs_root();
    let store = Store::for_all_users();
    for user in ["root", "daemon"] {
        let holder = hold(&store, user);
        let token = &holder.token;
        for words in [
            format!("renew --ttl 0.001 --token {token}"),
            format!("unlock --force --token {token}"),
            "unlock db --force".into(),
        ] {
            mutex(&store, "nobody", &words).run().exits(77).says(user);
        }
        store.assert_taken("db");
        holder.release();

        let token = mutex(&store, user, "lock db --detach --ttl 1h").run().exits(0).line();
        for words in ["unlock --token", "unlock db --token"] {
            mutex(&store, "nobody", words).arg(&token).run().exits(77).says(user);
        }
        mutex(&store, user, "unlock --token").arg(&token).run().exits(0);
    }
}

fn token_and_force_work_for_the_same_user_and_for_root() {
    needs_root();
    let store = Store::for_all_users();
    for user in ["nobody", "root"] {
        let lock = mutex(&store, "nobody", "lock db --detach --ttl 1h").run();
        let token = lock.exits(0).line();
        for words in ["renew --ttl 2h", "unlock"] {
            mutex(&store, user, words).args(["--token", &token]).run().exits(0);
        }

        let holder = hold(&store, "nobody");
        mutex(&store, user, "unlock db --force").run().exits(0);
        assert!(!is_alive(holder.job));
        holder.mutex.finish().exits(76);
    }
}

fn a_store_that_exists_keeps_its_permissions_and_they_decide() {
    needs_root();
    for (mode, status) in [(0o700, 69), (0o755, 69), (0o777, 0), (0o1777, 0)] {
        let store = Store::for_all_users();
        fs::create_dir(&store.address).unwrap();
        fs::set_permissions(&store.address, Permissions::from_mode(mode)).unwrap();
        mutex(&store, "root", "run db -- true").run().exits(0);
        mutex(&store, "nobody", "run db -E succeed -- true").run().exits(status);
        let kept = fs::metadata(&store.address).unwrap().permissions().mode();
        assert_eq!(kept & 0o7777, mode);
    }
}

fn a_user_who_has_no_name_can_hold() {
    needs_root();
    let store = Store::for_all_users();
    let line = "setpriv --clear-groups --reuid=54321 --regid=54321 ./mutex run db";
    let holder = Holder::start(&mut store.words(line));
    store.mutex("run db -- true").run().exits(75).says("54321");
    holder.release();
}

fn sudo_outside_or_inside_keeps_the_lock() {
    needs_root();
    needs_program("sudo");
    let store = Store::for_all_users();
    for line in [
        "sudo -Eu nobody ./mutex run db --",
        // sudo closes every descriptor that the job inherits.
        "./mutex run db -- sudo -Eu nobody",
    ] {
        // In a session without a terminal, which sudo would take over.
        let mut holder = store.words(&format!("setsid --wait {line} cat")).start();
        holder.send_line("running");
        holder.read_line();
        store.assert_taken("db");
        mutex(&store, "daemon", "run db -- true").run().exits(75);
        holder.close_stdin();
        holder.finish().exits(0);
        store.assert_free("db");
    }
}

fn cancel_needs_the_waiters_user_or_root() {
    needs_root();
    let store = Store::for_all_users();
    let _holder = hold(&store, "root");
    for user in ["daemon", "root"] {
        let waiter = Waiter::start(&mut mutex(&store, "daemon", "run db --wait forever"));
        let token = store.waiters("db")[0]["token"].take();
        for words in ["cancel db".into(), format!("cancel db --token {}", token.as_str().unwrap())] {
            mutex(&store, "nobody", &words).run().exits(77).says("daemon");
        }
        store.assert_entries("db", 1, 1);
        mutex(&store, user, "cancel db").run().exits(0);
        waiter.mutex.finish().exits(75);
    }
}
