//! The system says no: a full disk, a read-only store, failing calls, and nowhere to print.

use std::fs::File;
use std::process::Command;

use crate::harness::{Launch, Store, needs, needs_namespaces, needs_program, tests};

tests!(
    a_store_that_cannot_be_a_directory_is_an_error,
    a_full_disk_is_an_error_until_there_is_room,
    a_disk_that_fills_up_neither_ends_a_hold_nor_keeps_it,
    a_read_only_store_is_an_error,
    a_failing_lock_call_is_an_error,
    whichever_call_fails_no_job_runs_beside_the_holder,
    whichever_call_fails_or_kills_mutex_a_job_runs_locked_or_not_at_all,
    a_store_on_a_network_file_system_is_refused,
    closed_streams_do_not_end_up_as_the_stores_files,
    a_token_that_cannot_be_printed_leaves_no_hold_behind,
    output_that_cannot_be_written_is_an_error_and_not_a_panic,
    a_pipe_that_nobody_reads_does_not_disturb_a_job,
    a_store_on_fuse_overlayfs_is_accepted,
);

const CALLS: [&str; 3] = [
    "mutex run db --on-locked succeed -- echo ran",
    "mutex lock db --on-locked succeed",
    "mutex lock db --detach --ttl 1h",
];

/// Runs `script` with the store on a small file system of its own.
fn on_small_disk(store: &Store, script: &str) -> Command {
    store.with_private_mounts(&format!("mkdir store; mount -n -t tmpfs -o size=64k,nr_inodes=64 tmpfs store\n{script}"))
}

/// `line` under strace, which tampers with system calls as `injection` says.
fn with_fault(store: &Store, injection: &str, line: &str) -> Command {
    store.words(&format!("strace -f -o /dev/null -e inject={injection} {line}"))
}

/// jaxxstorm/sensu-wrapper#33
fn a_store_that_cannot_be_a_directory_is_an_error() {
    let store = Store::local();
    store.sh("touch file; mkfifo fifo; ln -s loop loop").run().exits(0);
    for address in ["./file", "./fifo", "./loop", "./missing/store"] {
        for call in CALLS {
            let outcome = store.words(call).env("MUTEX_STORE", address).run();
            outcome.exits(69).prints("").says(&address[2..]);
        }
    }
}

fn a_full_disk_is_an_error_until_there_is_room() {
    needs_namespaces();
    for fill in ["cat /dev/zero >store/filler", "(cd store; seq -f filler%g 64 | xargs touch)"] {
        for call in CALLS {
            let script = format!(
                "{fill} 2>/dev/null || :
                {call} || echo $?
                rm store/filler*
                mutex run db -- echo ran"
            );
            let outcome = on_small_disk(&Store::local(), &script).run();
            outcome.prints("69\nran\n").says("No space");
        }
    }
}

fn a_disk_that_fills_up_neither_ends_a_hold_nor_keeps_it() {
    needs_namespaces();
    // The long notes make the bucket outgrow the space that it has.
    let script = r#"
        mutex lock db >/dev/null
        cat /dev/zero >store/filler 2>/dev/null || :
        for i in 1 2 3 4 5 6; do
            mutex run db --background --wait forever --note "$(printf %01000d 0)" -- true || :
        done
        mutex run db -- echo overlap || echo refused
        mutex unlock db
        mutex run db --wait 30 -- echo ran || { rm store/filler; mutex run db --wait 30 -- echo ran; }"#;
    let store = Store::local();
    on_small_disk(&store, script).run().prints("refused\nran\n").says("No space");
}

fn a_read_only_store_is_an_error() {
    needs_namespaces();
    for earlier in [":", "mutex run db -- true"] {
        for call in CALLS {
            let script = format!("mkdir store; {earlier}; mount -n --bind -o ro store store; {call} || echo $?");
            let store = Store::local();
            store.with_private_mounts(&script).run().prints("69\n").says("Read-only");
        }
    }
}

/// flutter/flutter#6549
fn a_failing_lock_call_is_an_error() {
    needs_program("strace");
    let store = Store::local();
    for call in ["flock", "fcntl"] {
        for name in ["db", "./file"] {
            let line = format!("mutex run {name} --on-locked succeed -- echo ran");
            let outcome = with_fault(&store, &format!("{call}:error=ENOLCK"), &line).run();
            outcome.exits(69).prints("").says("locks available");
            store.assert_free(name);
        }
    }
}

fn whichever_call_fails_no_job_runs_beside_the_holder() {
    needs_program("strace");
    let store = Store::local();
    let holder = store.hold("db");
    for call in ["%file", "%desc"] {
        for nth in 2..30 {
            let injection = format!("{call}:error=EIO:when={nth}");
            let outcome = with_fault(&store, &injection, "mutex run db -- echo ran").run();
            assert!(!outcome.status.success(), "{outcome}");
            outcome.prints("").never_shows("panicked");
        }
    }
    holder.release();
    store.assert_free("db");
}

fn whichever_call_fails_or_kills_mutex_a_job_runs_locked_or_not_at_all() {
    needs_program("strace");
    let store = Store::local();
    store.install_script("job", "#!/bin/sh\nmutex run db -q -- echo overlap || echo alone");
    for call in ["openat", "flock", "fcntl", "pread64", "pwrite64", "mknodat", "unlinkat", "clone", "pidfd_open"] {
        for fault in ["error=EIO", "signal=KILL"] {
            for nth in 1..=8 {
                // strace lets go of the job when it starts, so that the job is spared.
                let line = format!(
                    "strace -f -b execve -o /dev/null -e inject={call}:{fault}:when={nth} mutex run db -- ./job"
                );
                let outcome = store.words(&line).run();
                assert!(
                    outcome.stdout == "alone\n" || outcome.stdout.is_empty() && !outcome.status.success(),
                    "{outcome}"
                );
                outcome.never_shows("panicked");
                store.assert_free("db --wait 30");
            }
        }
    }
}

fn a_store_on_a_network_file_system_is_refused() {
    needs_program("strace");
    let store = Store::local();
    // The last is FUSE, of no type that is known to be local.
    let kinds = [
        (0x6969_i64, "NFS"),
        (0x1983_0326, "BeeGFS"),
        (0xaad7_aaea, "PanFS"),
        (0x786f_4256, "vboxsf"),
        (0x6573_5546, "network"),
    ];
    for (magic, name) in kinds {
        let injection = format!("statfs,fstatfs:poke_exit=@arg2={}", hex::encode(magic.to_ne_bytes()));
        let outcome = with_fault(&store, &injection, "mutex run db -- echo ran").run();
        outcome.exits(69).prints("").says(name).says("redis://");
    }
}

fn closed_streams_do_not_end_up_as_the_stores_files() {
    let store = Store::local();
    let holder = store.hold("db");
    for closed in [">&-", "2>&-", "<&- >&- 2>&-"] {
        for (words, status) in [("run db -v -- true", 75), ("run other -v -c 'exit 7'", 7)] {
            store.sh(&format!("mutex {words} {closed}")).run().exits(status);
        }
        assert_eq!(store.holders("db")[0]["token"], holder.token);
    }
    holder.release();
}

fn a_token_that_cannot_be_printed_leaves_no_hold_behind() {
    let store = Store::local();
    for nowhere in [">/dev/full", ">&-"] {
        let outcome = store.sh(&format!("mutex lock db --detach --ttl 1h {nowhere}")).run();
        assert!(!outcome.status.success(), "{nowhere}: {outcome}");
        outcome.says("mutex: ").never_shows("panicked");
        store.assert_free("db");
    }
}

fn output_that_cannot_be_written_is_an_error_and_not_a_panic() {
    let store = Store::local();
    for words in ["status", "status --json", "revision db", "completions bash", "manual"] {
        let outcome = store.sh(&format!("mutex {words} >/dev/full")).run();
        assert!(!outcome.status.success(), "{words}: {outcome}");
        outcome.says("No space").never_shows("panicked");
    }
}

fn a_pipe_that_nobody_reads_does_not_disturb_a_job() {
    let store = Store::local();
    // Opening the FIFO both ways first, and closing that, leaves a writer with no reader.
    let broken_pipe = "rm -f pipe; mkfifo pipe; exec 3<>pipe 4>pipe 3<&-";
    let run = |line: &str| store.sh(&format!("{broken_pipe}; {line}")).run();
    run("mutex run db -v -c 'echo ran; exit 7' 2>&4").exits(7).prints("ran\n");
    run("mutex status >&4").says_nothing();
    run("mutex lock db --detach --ttl 1h >&4").never_shows("panicked");
    store.assert_free("db");
}

fn a_store_on_fuse_overlayfs_is_accepted() {
    needs_namespaces();
    needs_program("fuse-overlayfs");
    needs("/dev/fuse", File::options().read(true).write(true).open("/dev/fuse").is_ok());
    let script = "mkdir lower upper work store
        fuse-overlayfs -o lowerdir=lower,upperdir=upper,workdir=work store >/dev/null 2>&1
        mutex lock db >/dev/null
        mutex run db -- echo overlap || echo $?
        mutex run db --background --wait forever -- echo waiter
        mutex unlock db
        mutex run db --wait 30 -- echo free";
    let store = Store::local();
    store.with_private_mounts(script).run().prints("75\nwaiter\nfree\n");
}
