//! Nothing piles up, and a process that waits does no work.

use std::os::unix::fs::MetadataExt;
use std::time::Duration;
use std::{fs, thread};

use crate::contract::rerun;
use crate::harness::{Launch, Store, eventually, tests};

tests!(
    a_hundred_thousand_names_leave_a_small_store_and_no_process,
    no_way_of_ending_leaves_a_process_or_an_entry,
    what_killed_callers_leave_is_cleared_though_their_names_are_never_used_again,
    holders_and_waiters_sleep,
    a_script_that_has_ended_leaves_nothing_for_the_next_command_to_see,
    expired_min_holds_are_cleared_though_most_names_are_never_used_again,
);

fn use_names(store: &Store, count: usize, options: &str) {
    let names: Vec<_> = (0..count).map(|number| format!("doc/{number}")).collect();
    for batch in names.chunks(64) {
        store.mutex(&format!("run {options}")).args(batch).args(["--", "true"]).run().exits(0);
    }
}

fn size(store: &Store, suffix: &str) -> u64 {
    let sizes = store.files(suffix).into_iter().map(|file| {
        let metadata = fs::metadata(file).unwrap();
        metadata.len().max(metadata.blocks() * 512)
    });
    sizes.sum()
}

fn a_hundred_thousand_names_leave_a_small_store_and_no_process() {
    let store = Store::local();
    use_names(&store, 100_000, "");
    let total = size(&store, ".bucket");
    assert!(total < 1_000_000, "{total} bytes are left");
    let with_history = size(&store, "");
    assert!(with_history < 17_000_000, "{with_history} bytes are left");
    assert!(store.files("").len() < 200 && store.files(".fifo").is_empty());
    eventually("no process is left", || store.processes().is_empty());
}

fn no_way_of_ending_leaves_a_process_or_an_entry() {
    for script in [
        "mutex run db -- true",
        "mutex run db -- ./missing",
        "mutex run db -c 'kill -KILL $$'",
        "mutex run db --ttl 0.1 -- sleep 600",
        "mutex run db -- mutex run db -- true",
        "mutex run db --background -- true",
        "mutex lock db",
        "mutex lock db; mutex unlock",
        "mutex lock db; mutex lock db --wait 0.1",
        "mutex lock db; mutex unlock db --force",
        "mutex unlock --token $(mutex lock db --detach --ttl 1h)",
    ] {
        let store = Store::local();
        store.sh(&format!("{script}; exit 0")).run().exits(0);
        eventually(&format!("{script} leaves no process"), || store.processes().is_empty());
        assert!(store.files(".fifo").is_empty(), "{script}");
    }
}

fn what_killed_callers_leave_is_cleared_though_their_names_are_never_used_again() {
    let store = Store::local();
    let _callers: Vec<_> =
        (0..10).map(|number| format!("once/{number}")).map(|name| (store.hold(&name), store.queue(&name))).collect();
    store.kill_processes();
    use_names(&store, 2000, "");
    assert_eq!(store.files(".fifo").len(), 0);
}

/// A `lock` is left out, since it looks at its script's traps once a second.
fn holders_and_waiters_sleep() {
    let store = Store::local();
    let _holder = store.hold("db --ttl 1h");
    let _waiters = [store.queue("db"), store.queue("db --shared")];

    let wake_ups = || -> u64 {
        let of = |pid: u32| {
            let status = procfs::process::Process::new(pid.cast_signed()).ok()?.status().ok()?;
            Some(status.voluntary_ctxt_switches? + status.nonvoluntary_ctxt_switches?)
        };
        store.processes().into_iter().filter_map(of).sum()
    };
    eventually("no process wakes for two seconds", || {
        let before = wake_ups();
        thread::sleep(Duration::from_secs(2));
        wake_ups() == before
    });
}

fn a_script_that_has_ended_leaves_nothing_for_the_next_command_to_see() {
    rerun(&Store::local(), "db", "sh job && mutex status --check");
}

fn expired_min_holds_are_cleared_though_most_names_are_never_used_again() {
    let store = Store::local();
    // Long notes spread the records over many pages of each bucket.
    use_names(&store, 1000, &format!("--min-hold 3 --note {}", "n".repeat(1000)));
    store.wait_until_free("");
    use_names(&store, 256, "");
    let total = size(&store, ".bucket");
    assert!(total < 600_000, "{total} bytes are left");
}
