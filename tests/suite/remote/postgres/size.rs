//! The tables stay small, however many holds and names they have seen.

use super::start;
use crate::harness::{Launch, tests};

tests!(rows_are_bounded_and_their_space_is_used_again);

fn rows_are_bounded_and_their_space_is_used_again() {
    let site = start("");
    let store = site.store();
    let number = |sql: &str| site.server.psql(sql).parse::<u64>().unwrap();
    // 2,560 holds, each of a new name. VACUUM is what autovacuum would do within a minute.
    let size_after_round = |round| {
        let script = format!("set -e; for n in $(seq 40); do mutex run $(seq -f {round}-$n-%g 64) -- true; done");
        store.sh(&script).run().exits(0);
        site.server.psql("VACUUM");
        assert_eq!(number("SELECT count(*) FROM mutex.entries"), 0);
        assert_eq!(number("SELECT count(*) FROM mutex.shards"), 1024);
        number("SELECT sum(pg_total_relation_size(relid)) FROM pg_stat_user_tables")
    };
    let sizes = [1, 2, 3, 4, 5, 6].map(size_after_round);
    assert!(sizes[5] < sizes[2] * 3 / 2 && sizes[5] < 16 << 20, "{sizes:?}");
    // Without compaction each of the 64 logs would have about 150 items.
    assert!(number("SELECT count(*) FROM mutex.logs") < 64 * 64);
}
