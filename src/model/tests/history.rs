//! What history keeps, and how much room that takes.

use std::collections::BTreeMap;
use std::time::Duration;

use super::{for_seeds, who};
use crate::model::history::{self, Counts, Event, HOLDS_KEPT, LOGS, Outcome, PastHold};
use crate::model::name::Name;
use crate::model::stamp::Stamp;
use crate::model::token::Token;

fn hold(number: usize, outcome: Outcome) -> PastHold {
    PastHold {
        token: Token((number as u128).to_be_bytes()),
        who: who(1000),
        started: Stamp::at(Duration::from_secs(1_800_000_000 + number as u64)),
        waited: Duration::from_micros(1_234_567),
        held: Duration::from_micros(7_654_321),
        outcome,
        counts: Counts::default(),
        origin: None,
        process: None,
        priority: None,
        any: None,
        replace: None,
    }
}

#[test]
fn a_summary_changes_nothing_that_it_keeps() {
    for_seeds(50, |rng| {
        let (mut whole, mut summarized) = (Vec::new(), Vec::new());
        for number in 0..400 {
            let name = Name::unchecked(format!("job-{}", rng.usize(..4)));
            let event = match rng.usize(..40) {
                0 => Event::Hold(name, hold(number, Outcome::Exited(0))),
                1..20 => Event::Hold(name, hold(number, Outcome::Exited(1))),
                20..30 => Event::LockedOut(name),
                _ => Event::Skipped(name),
            };
            whole.push(event.clone());
            summarized.push(event);
            if rng.usize(..30) == 0 {
                summarized = history::summary(summarized);
            }
        }
        let [expected, found] = [whole, summarized].map(|events| {
            let mut histories = history::fold(events);
            histories.iter_mut().for_each(|it| _ = it.holds.drain(..it.holds.len().saturating_sub(HOLDS_KEPT)));
            histories
        });
        assert_eq!(found, expected);
    });
}

#[test]
fn the_last_thousand_names_keep_twenty_holds_each_in_under_16_megabytes() {
    for (name_bytes, note) in [(12, None), (512, Some("\u{1f512}".repeat(200)))] {
        let names: Vec<_> = (0..4000).map(|number| Name::unchecked(format!("{number:x>name_bytes$}"))).collect();
        let mut logs = BTreeMap::<_, Vec<_>>::new();
        for name in &names {
            for number in 0..=HOLDS_KEPT {
                let mut hold = hold(number, Outcome::Exited(0));
                hold.who.note.clone_from(&note);
                logs.entry(history::log_of(name)).or_default().push(Event::Hold(name.clone(), hold));
            }
        }
        // A few logs show as much as all of them, and take less time.
        for (log, events) in logs.into_iter().step_by(16) {
            let summary = history::summary(events);
            assert!(minicbor::to_vec(&summary).unwrap().len() * usize::from(LOGS) < 14_000_000);
            let kept = history::fold(summary);
            for name in names[3000..].iter().filter(|name| history::log_of(name) == log) {
                let holds = &kept.iter().find(|history| history.name == *name).unwrap().holds;
                assert_eq!(holds.len(), HOLDS_KEPT);
                assert_eq!(holds.last().unwrap().token, hold(HOLDS_KEPT, Outcome::Released).token);
            }
        }
    }
}
