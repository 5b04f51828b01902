//! `history` as a table, as JSON and as an exit status.

use serde_json::json;

use crate::harness::{Launch, Store, on_every_store};
use crate::local::support::Terminal;

on_every_store!(
    the_table_lists_the_newest_first_with_outcomes_and_counts,
    the_table_shows_how_a_call_queued,
    only_a_terminal_gets_bars,
    json_has_the_last_n_of_every_name_asked_for,
    an_alert_gets_one_line_on_why_not,
);

fn the_table_lists_the_newest_first_with_outcomes_and_counts(store: &Store) {
    store.mutex("history").run().exits(0).shows("No hold");
    store.mutex("run nightly-import -- true").run().exits(0);
    store.mutex("run deploy/production --note").args(["\x1b[2Jv2", "-c", "exit 3"]).run().exits(3);
    let holder = store.hold("nightly-import");
    store.assert_taken("nightly-import");
    store.mutex("unlock --force nightly-import").run().exits(0);
    holder.mutex.finish().exits(76);
    let _holder = store.hold("nightly-import");
    (0..2).for_each(|_| store.assert_taken("nightly-import"));

    store.mutex("history -n 0").run().exits(0).never_shows("No hold");
    let table = store.mutex("history").run().exits(0).says_nothing().never_shows("\x1b");
    let table = table.shows("exit 3").shows("v2").shows("forced by ").shows("1 call locked out");
    let table = table.shows("'nightly-import': 2 calls locked out");
    let places = ["forced", "failed", "succeeded"].map(|outcome| table.stdout.find(outcome).unwrap());
    assert!(places.is_sorted(), "{table}");
    assert!(table.stdout.lines().skip(1).all(|line| line.chars().count() <= 100), "{table}");
}

fn the_table_shows_how_a_call_queued(store: &Store) {
    store.mutex("run a b --any 1 --priority -2 -- true").run().exits(0);
    let replaced = store.hold("a --replace all");
    store.mutex("run a --replace all -- true").run().exits(0);
    replaced.mutex.finish().exits(76);
    store.mutex(&format!("run --token {} -- true", store.detach("b"))).run().exits(0);
    store.sh("mutex pause c --note upgrade && mutex resume c").run().exits(0);
    let mut table = store.mutex("history").run().exits(0);
    for text in ["--any 1", "--priority -2", "--replace all", "replaced by true", "a step", "a pause", "resumed by"] {
        table = table.shows(text);
    }
}

fn only_a_terminal_gets_bars(store: &Store) {
    store.mutex("run a -- sleep 0.1").run().exits(0);
    store.mutex("history").run().exits(0).never_shows("█");
    let mut terminal = Terminal::start(store, &["mutex", "history"]);
    terminal.expect("succeeded");
    assert!(terminal.expect("\n").contains("████"));
}

fn json_has_the_last_n_of_every_name_asked_for(store: &Store) {
    for code in 1..=3 {
        store.mutex("run job/a job/b other -c").arg(format!("exit {code}")).run().exits(code);
    }
    let history = store.mutex("history --json -n 2 new job/*").run().exits(0).json();
    let [new, a, b] = &history["locks"].as_array().unwrap()[..] else { panic!("{history}") };
    assert_eq!(new, &json!({"name": "new", "locked_out": 0, "skipped": 0, "holds": []}));
    assert_eq!([&a["name"], &b["name"]], ["job/a", "job/b"]);
    let codes: Vec<_> = b["holds"].as_array().unwrap().iter().map(|hold| &hold["exit_code"]).collect();
    assert_eq!(codes, [3, 2]);
    let fields: Vec<_> = a["holds"][0].as_object().unwrap().keys().map(String::as_str).collect();
    assert_eq!(
        fields.join(" "),
        "ended_by exit_code held_seconds host locked_out note outcome program signal skipped started token user \
         waited_seconds"
    );
}

fn an_alert_gets_one_line_on_why_not(store: &Store) {
    let why_not = |within: &str| {
        let outcome = store.mutex(&format!("history a --succeeded-within {within}")).run().exits(1).prints("");
        assert_eq!(outcome.stderr.lines().count(), 1, "{outcome}");
        outcome
    };
    why_not("1h").says("no successful run");
    store.mutex("run a -- false").run().exits(1);
    why_not("1h").says("failed, exit 1");
    store.assert_free("a");
    store.mutex("history a --succeeded-within 1h").run().exits(0).prints("").says_nothing();
    why_not("0").says("last succeeded");
    store.mutex("history a b --succeeded-within 1h").run().exits(1).says("'b'").never_shows("'a'");
}
