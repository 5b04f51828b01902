//! A store that is damaged or booby-trapped gives a clear error or heals: never a panic,
//! a hang or an unlocked job.

use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use crate::harness::{Launch, Outcome, Store, tests};

tests!(
    a_job_keeps_its_hold_and_the_store_heals_when_it_ends,
    status_never_shows_a_held_lock_as_free,
    a_script_keeps_its_hold_and_the_store_heals_when_it_ends,
    a_waiter_does_not_run_beside_the_holder,
    an_idle_store_heals_at_once,
    no_changed_byte_lets_a_second_job_in,
    the_files_of_another_version_are_refused_and_not_healed,
    nothing_planted_as_a_bucket_is_followed,
    nothing_planted_as_a_fifo_is_written_to,
    other_files_in_the_store_are_left_alone,
    control_characters_in_an_entry_are_not_printed,
    damage_to_one_lock_leaves_the_others_usable,
    an_unlock_that_cannot_reach_the_holder_is_no_success,
);

/// Ways to ruin the files, as shell lines run in the store.
const DAMAGE: [&str; 6] = [
    "rm -f ./*",
    "rm -f ./*.bucket",
    "rm -f ./*.fifo",
    "truncate -s 0 ./*.bucket",
    "truncate -s 30 ./*.bucket",
    "for file in ./*.bucket; do seq 1000 >$file; done",
];

fn in_store(store: &Store, script: &str) {
    store.sh(script).current_dir(&store.address).run().exits(0);
}

/// The one bucket of a store in which only `db` has been used.
pub fn bucket(store: &Store) -> PathBuf {
    let [bucket] = store.files(".bucket").try_into().unwrap();
    bucket
}

pub fn give_unknown_format(bucket: &Path) {
    let file = File::options().write(true).open(bucket).unwrap();
    // After the magic word come the format's number and its complement.
    file.write_all_at(&[200, !200], "mutex\n".len() as u64).unwrap();
}

fn try_job(store: &Store) -> Outcome {
    store.mutex("run db -- echo ran").run()
}

#[track_caller]
pub fn assert_refused(outcome: Outcome, damage: &str) {
    let refused = matches!(outcome.status.code(), Some(69 | 75)) && outcome.stdout.is_empty();
    assert!(refused, "after {damage}: {outcome}");
    outcome.says("mutex: ");
}

fn a_job_keeps_its_hold_and_the_store_heals_when_it_ends() {
    for damage in DAMAGE {
        let store = Store::local();
        let holder = store.hold("db");
        in_store(&store, damage);
        // Twice: the first refusal must not wipe out the evidence.
        for _ in 0..2 {
            assert_refused(try_job(&store), damage);
            let check = store.mutex("status --check db").run();
            assert!(matches!(check.status.code(), Some(69 | 75)), "{damage}: {check}");
        }
        let revision = holder.revision;
        holder.release();
        assert!(store.hold("db").revision > revision, "{damage}");
    }
}

fn status_never_shows_a_held_lock_as_free() {
    let store = Store::local();
    let _holder = store.hold("db");
    in_store(&store, "rm ./*");
    for words in ["status", "status db", "status --json", "status db --json"] {
        store.mutex(words).run().exits(69).says("deleted or damaged").prints("");
    }
    let _other = store.hold("other");
    let table = store.mutex("status db other").run().exits(69).stdout;
    assert!(table.contains("other") && !table.contains("free"), "{table}");
    store.mutex("status db other --json").run().exits(69).prints("");

    let file = fs::File::create(store.path("file")).unwrap();
    file.lock().unwrap();
    store.mutex("status db ./file").run().exits(69).shows("/file");
    store.mutex("status db ./file --check").run().exits(75);
}

fn a_script_keeps_its_hold_and_the_store_heals_when_it_ends() {
    for damage in DAMAGE {
        let store = Store::local();
        let mut owner = store.sh("mutex lock db; read -r _").start();
        owner.read_line();
        in_store(&store, damage);
        assert_refused(try_job(&store), damage);
        owner.close_stdin();
        store.wait_until_free("db");
        store.assert_free("db");
    }
}

/// Stack Overflow 17708885
fn a_waiter_does_not_run_beside_the_holder() {
    for damage in DAMAGE {
        let store = Store::local();
        let job = "touch busy; echo started; read -r _; rm busy";
        let mut holder = store.mutex("run db -c").arg(job).start();
        holder.read_line();
        let mut waiter = store.mutex("run db -v --wait forever -- test ! -e busy").start();
        waiter.wait_until_says(" queued");
        in_store(&store, damage);
        assert_refused(store.mutex("run db --wait 0.3 -- echo ran").run(), damage);
        holder.close_stdin();
        holder.finish().exits(0);
        let outcome = waiter.finish();
        if !outcome.status.success() {
            assert_refused(outcome, damage);
        }
        store.assert_free("db");
    }
}

fn an_idle_store_heals_at_once() {
    for damage in DAMAGE.into_iter().chain(["truncate -s 100G ./*.bucket", "rm -r \"$PWD\""]) {
        let store = Store::local();
        store.assert_free("db");
        in_store(&store, damage);
        assert!(store.holders("db").is_empty(), "{damage}");
        store.assert_free("db");
    }
}

fn no_changed_byte_lets_a_second_job_in() {
    let store = Store::local();
    let holder = store.hold("db --note intact");
    let bucket = bucket(&store);
    let intact = fs::read(&bucket).unwrap();
    for at in (0..intact.len()).filter(|&at| intact[at] != 0) {
        let mut changed = intact.clone();
        changed[at] = !changed[at];
        fs::write(&bucket, changed).unwrap();
        assert_refused(try_job(&store), &format!("changing byte {at}"));
    }
    fs::write(&bucket, intact).unwrap();
    holder.release();
    store.assert_free("db");
}

fn the_files_of_another_version_are_refused_and_not_healed() {
    let store = Store::local();
    store.detach("db");
    let bucket = bucket(&store);
    give_unknown_format(&bucket);
    let bytes = fs::read(&bucket).unwrap();
    for words in ["run db -E succeed -- echo ran", "unlock db --force", "status db"] {
        store.mutex(words).run().exits(69).says("version").prints("");
    }
    assert_eq!(fs::read(&bucket).unwrap(), bytes);
}

fn nothing_planted_as_a_bucket_is_followed() {
    for plant in ["ln -s ../victim", "ln -s ../absent", "ln -s /dev/zero", "ln ../victim", "mkfifo", "mkdir"] {
        let store = Store::local();
        fs::write(store.path("victim"), "precious").unwrap();
        store.assert_free("db");
        let bucket = bucket(&store);
        let name = bucket.file_name().unwrap().to_str().unwrap();
        in_store(&store, &format!("rm {name}; {plant} {name}"));
        for words in ["run db -E succeed -- echo ran", "lock db --detach --ttl 1h", "status db"] {
            store.mutex(words).run().exits(69).says(name).prints("");
        }
        assert_eq!(store.read("victim"), "precious", "{plant}");
        assert!(!store.path("absent").exists(), "{plant}");
    }
}

fn nothing_planted_as_a_fifo_is_written_to() {
    for plant in ["ln -s ../victim", "ln ../victim", "cp ../victim", "mkfifo", "mkdir"] {
        let store = Store::local();
        fs::write(store.path("victim"), "precious").unwrap();
        let holder = store.hold("db");
        in_store(&store, &format!("for file in *.fifo; do rm $file; {plant} $file; done"));
        let renew = store.mutex("renew --ttl 1h --token").arg(&holder.token).run();
        assert!(matches!(renew.status.code(), Some(0 | 69 | 77)), "{plant}: {renew}");
        assert_refused(try_job(&store), plant);
        holder.release();
        store.assert_free("db");
        assert_eq!(store.read("victim"), "precious", "{plant}");
    }
}

fn other_files_in_the_store_are_left_alone() {
    let store = Store::local();
    store.assert_free("db");
    in_store(&store, "echo precious >notes; mkfifo pipe; ln -s absent link");
    store.assert_free("db");
    store.mutex("status").run().exits(0);
    assert!(["notes", "pipe", "link"].iter().all(|name| store.files(&format!("/{name}")).len() == 1));
    assert_eq!(store.read("store/notes"), "precious\n");
}

fn control_characters_in_an_entry_are_not_printed() {
    let store = Store::local();
    store.install_script("a\x1b[2Jb", "#!/bin/sh\necho started; read -r _");
    let mut holder = store.mutex("run db --").arg("./a\x1b[2Jb").start();
    holder.read_line();
    try_job(&store).exits(75).never_shows("\x1b");
    store.mutex("status").run().exits(0).never_shows("\x1b");
    store.mutex("unlock db --force").run().exits(0).never_shows("\x1b");
}

fn damage_to_one_lock_leaves_the_others_usable() {
    let store = Store::local();
    let _damaged = store.hold("db");
    in_store(&store, "rm ./*");
    let token = store.detach("other");
    let nested = store.queue("outer -- mutex run other --wait forever");
    store.mutex("renew --ttl 2h --token").arg(&token).run().exits(0);
    store.mutex("unlock --token").arg(&token).run().exits(0);
    nested.granted().release();
}

fn an_unlock_that_cannot_reach_the_holder_is_no_success() {
    let script = "rm store/*.fifo; mutex unlock db; exit";
    let (run, lock) = (Store::local(), Store::local());
    run.mutex("run db -c").arg(script).run().exits(69);
    lock.sh(&format!("mutex lock db; {script}")).run().exits(69);
}
