//! Whatever a store holds is shown without a panic, and with no control character.

use std::collections::BTreeSet;

use super::history::{Bars, Listing};
use super::prometheus;
use super::status::{Source, Status};
use crate::model::history;
use crate::model::name::Name;
use crate::model::revision::Revisions;
use crate::model::snapshot::{Coverage, Liveness, Lock, Record, Snapshot};
use crate::model::stamp::Stamp;
use crate::model::tests::for_seeds;
use crate::model::tests::samples::{Sample, mutate_text};
use crate::store::address::Address;

#[test]
fn any_entry_and_any_history_is_shown_safely() {
    let address = Address::parse("/nowhere").unwrap();
    for_seeds(200, |rng| {
        let pieces = ["\0", "\r", "\u{1b}[2J", "\u{7f}", "\u{9b}", "\"", "\\", "\u{1f512}", ""];
        let text = mutate_text(rng, &["a", "nightly import"], &pieces);
        let sample = Sample { n: (u64::MAX >> rng.u32(..64)) ^ rng.u64(..2), text: &text };
        let record = |entry| Record { entry, liveness: Liveness::Attended, is_retained: rng.bool() };
        let lock = Lock {
            name: Name::unchecked(&text),
            records: sample.entries().into_iter().map(record).collect(),
            coverage: Coverage::Complete,
            revisions: Revisions { last: None, next: 1 },
        };
        let now = Stamp(1_800_000_000_000_000);
        let snapshot =
            Snapshot { locks: vec![lock], now, wall_clock: now, next_ticket: 1, settling: None, damage: None };
        let status = Status { address: &address, source: Source::Flag, snapshot: &snapshot, foreign: &BTreeSet::new() };
        let histories = history::fold(sample.events());
        let listing = Listing { address: &address, source: Source::Flag, histories: &histories, limit: 20 };
        for shown in [
            status.table(),
            status.json().unwrap(),
            listing.table(Bars::Drawn),
            listing.json().unwrap(),
            prometheus::metrics(&status, &histories),
        ] {
            assert!(!shown.contains(|c: char| c.is_control() && c != '\n'), "{shown:?}");
        }
    });
}
