//! `--background` makes a lock a job queue.

use crate::harness::{Launch, Store, on_every_store};

on_every_store!(
    background_jobs_run_in_the_order_submitted,
    a_background_job_outlives_the_caller_and_keeps_its_output,
    a_background_call_is_locked_out_like_any_other,
    a_nested_background_call_queues_behind_its_enclosing_run,
);

fn background_jobs_run_in_the_order_submitted(store: &Store) {
    let holder = store.hold("a");
    let submit = r#"for n in $(seq 10); do
        mutex run a --background --wait forever -- echo "$n" >>log 2>&1 || exit
    done"#;
    store.sh(submit).run().exits(0);
    store.assert_entries("a", 1, 10);
    holder.release();
    store.mutex("run a --wait forever -q -- true").run().exits(0);
    assert_eq!(store.read("log"), "1\n2\n3\n4\n5\n6\n7\n8\n9\n10\n");
}

fn a_background_job_outlives_the_caller_and_keeps_its_output(store: &Store) {
    let job = "cat; until [ -e go ]; do sleep 0.05; done; echo out; echo err >&2; exit 7";
    let mut caller = store.mutex("run a --background -c").arg(job).start();
    assert!(caller.wait().success());
    store.assert_taken("a");
    std::fs::write(store.path("go"), "").unwrap();
    caller.finish().prints("out\n").says("err");
    store.wait_until_free("a");
}

fn a_background_call_is_locked_out_like_any_other(store: &Store) {
    let _holder = store.hold("a");
    store.assert_taken("a --background");
    let _pending = store.queue("a");
    store.assert_taken("a --background --wait forever --max-queue 1");
    // The caller has returned by the time this wait runs out.
    store.mutex("run a --background --wait 1 -- echo ran").run().exits(0).prints("");
    store.assert_entries("a", 1, 1);
}

fn a_nested_background_call_queues_behind_its_enclosing_run(store: &Store) {
    let job = "mutex run a --background --wait forever -- echo second && echo first";
    store.mutex("run a -c").arg(job).run().exits(0).prints("first\nsecond\n");
}
