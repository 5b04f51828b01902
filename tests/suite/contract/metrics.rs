//! `status --prometheus`.

use std::time::SystemTime;

use crate::harness::{Launch, Store, needs_program, on_every_store};

on_every_store!(metrics_count_entries_and_remember_outcomes, promtool_accepts_any_name);

fn sample(metrics: &str, series: &str) -> Option<f64> {
    metrics.lines().find_map(|line| line.strip_prefix(&format!("mutex_{series} "))?.parse().ok())
}

fn metrics_count_entries_and_remember_outcomes(store: &Store) {
    let now = || SystemTime::UNIX_EPOCH.elapsed().unwrap().as_secs_f64();
    let before = now() - 1.0;
    store.assert_free("backup");
    store.mutex("run backup broken -- false").run().exits(1);
    let _holders = [store.hold("db --shared"), store.hold("db --shared")];
    let _waiter = store.queue("db");
    store.mutex("pause db").run().exits(0);

    let metrics = store.mutex("status --prometheus").run().exits(0).says_nothing().stdout;
    let value = |series| sample(&metrics, series).unwrap_or_else(|| panic!("no {series} in {metrics}"));
    for (series, expected) in [
        (r#"holders{name="db"}"#, 2.0),
        (r#"waiters{name="db"}"#, 1.0),
        (r#"paused{name="db"}"#, 1.0),
        (r#"holders{name="backup"}"#, 0.0),
        (r#"oldest_wait_age_seconds{name="backup"}"#, 0.0),
        (r#"last_outcome{name="backup",outcome="failed"}"#, 1.0),
    ] {
        assert_eq!(value(series), expected, "{series}");
    }
    let (hold, wait) = (value(r#"oldest_hold_age_seconds{name="db"}"#), value(r#"oldest_wait_age_seconds{name="db"}"#));
    assert!(0.0 < wait && wait <= hold && hold < now() - before, "{metrics}");
    assert!((before..now() + 1.0).contains(&value(r#"last_success_timestamp_seconds{name="backup"}"#)), "{metrics}");
    assert_eq!(sample(&metrics, r#"last_success_timestamp_seconds{name="broken"}"#), None);

    store.mutex("status --prometheus b*p new").run().exits(0).shows("backup").shows("new").never_shows("broken");
}

fn promtool_accepts_any_name(store: &Store) {
    needs_program("promtool");
    let check = || store.sh("mutex status --prometheus >metrics && promtool check metrics <metrics").run().exits(0);
    check();
    for name in [r#"a"} 1"#, r"back\slash\n", "ü {x} #"] {
        store.mutex("run").args([name, "--", "true"]).run().exits(0);
        store.mutex("lock --detach --ttl 1h").arg(name).run().exits(0);
    }
    check();
    assert_eq!(sample(&store.read("metrics"), r#"holders{name="a\"} 1"}"#), Some(1.0));
}
