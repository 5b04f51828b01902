//! With every `mutex` process of a hold killed at once, the lock lasts as long as the work.

use crate::harness::{Launch, Signal, Store, eventually, is_alive, kill_at_once, signal, tests};

tests!(
    the_job_keeps_the_lock,
    any_process_with_the_jobs_descriptors_keeps_the_lock,
    a_job_that_closed_its_descriptors_keeps_the_lock,
    the_owner_of_a_lock_keeps_it,
    what_keeps_the_lock_is_named,
    descriptors_keep_nothing_after_a_release,
);

fn the_job_keeps_the_lock() {
    let store = Store::local();
    let host = Store::at(&store.address);
    let mut holder = host.hold("db");
    let waiter = store.queue("db");
    host.kill_mutex_processes();
    store.assert_taken("db --wait 0.2");
    store.assert_entries("db", 1, 1);
    assert_eq!(store.holders("db")[0]["token"], holder.token);
    assert!(is_alive(holder.job));
    holder.mutex.close_stdin();
    waiter.granted().release();
}

fn any_process_with_the_jobs_descriptors_keeps_the_lock() {
    let store = Store::local();
    let mut holder = store.mutex("run db -c").arg("echo $$; sleep 600 & echo $!; wait").start();
    let [job, worker] = [(); 2].map(|()| holder.read_line().parse().unwrap());
    store.kill_mutex_processes();
    kill_at_once(&[job]);
    store.assert_taken("db --wait 0.2");
    let waiter = store.queue("db");
    signal(worker, Signal::SIGKILL);
    waiter.granted().release();
}

fn a_job_that_closed_its_descriptors_keeps_the_lock() {
    let store = Store::local();
    let job = r#"for fd in $(ls /proc/$$/fd); do [ $fd -gt 2 ] && eval "exec $fd>&-"; done; echo; read -r _"#;
    let mut holder = store.mutex("run db -- bash -c").arg(job).start();
    holder.read_line();
    store.kill_mutex_processes();
    store.assert_taken("db --wait 0.2");
    let waiter = store.queue("db");
    holder.close_stdin();
    waiter.granted().release();
}

fn the_owner_of_a_lock_keeps_it() {
    let store = Store::local();
    let mut script = store.sh("mutex lock db >/dev/null; echo; read -r _").start();
    script.read_line();
    store.kill_mutex_processes();
    store.assert_taken("db --wait 0.2");
    let waiter = store.queue("db");
    script.close_stdin();
    waiter.granted().release();
}

fn what_keeps_the_lock_is_named() {
    let store = Store::local();
    let holder = store.hold("db");
    store.kill_mutex_processes();
    let job = holder.job.to_string();
    let remedy = format!("kill {job}");
    store.mutex("run db -- true").run().exits(75).says(&remedy);
    store.mutex("status").run().exits(0).shows(&remedy);
    // Nothing is left that could stop the job, so the hold must stand.
    store.mutex("unlock --force db").run().exits(75).says(&job);
    store.mutex("status").run().exits(0).shows(&remedy).never_shows("being stopped");
    store.assert_taken("db");
}

fn descriptors_keep_nothing_after_a_release() {
    let store = Store::local();
    store.mutex("run finished -c").arg("sleep 600 >/dev/null 2>&1 &").run().exits(0);
    let mut early = store.mutex("run released -c").arg("mutex unlock; echo; read -r _").start();
    early.read_line();
    store.kill_mutex_processes();
    store.assert_free("finished released");
    // Nor do they look like the hold of a store that was deleted.
    std::fs::remove_dir_all(&store.address).unwrap();
    eventually("no process of mutex is left", || store.mutex_processes().is_empty());
    store.assert_free("finished released");
}
