//! However a signal is sent, the job gets it once.

use std::time::Duration;

use super::for_seeds;
use crate::model::signals::Receiver::{Front, Supervisor, Witness};
use crate::model::signals::{JobGroup, Relay, WINDOW};

#[test]
fn each_signal_reaches_the_job_once_and_within_the_window() {
    for_seeds(2000, |rng| {
        let group = if rng.bool() { JobGroup::Callers } else { JobGroup::Own };
        let (mut reports, mut missed) = (Vec::new(), Vec::new());
        // Different signals may cross. The same one comes again only after a pause.
        for (round, signal) in (0..4).flat_map(|round| [(round, 1), (round, 15)]) {
            let (receivers, has_reached_job): (&[_], _) = match rng.usize(..5) {
                0 => (&[Front], false),
                1 => (&[Front, Witness], group == JobGroup::Callers),
                2 => (&[Front, Front, Witness], group == JobGroup::Callers),
                3 => (&[Front, Witness, Supervisor], true),
                // The job signals its parent.
                _ => (&[Supervisor], true),
            };
            let sent = WINDOW * 4 * round + WINDOW.mul_f64(rng.f64());
            reports
                .extend(receivers.iter().map(|&receiver| (sent + WINDOW.mul_f64(rng.f64() * 0.9), receiver, signal)));
            missed.extend((!has_reached_job).then_some((round, signal)));
        }
        reports.sort_by_key(|&(at, ..)| at);

        let (mut relay, mut relayed) = (Relay::default(), Vec::new());
        for (at, receiver, signal) in reports.into_iter().chain([(Duration::from_secs(60), Witness, 1)]) {
            while let Some(due) = relay.next_due().filter(|&due| due <= at) {
                let round = (due.as_micros() / (WINDOW * 4).as_micros()) as u32;
                relayed.extend(relay.take_due(due, group).into_iter().map(|signal| (round, signal)));
            }
            relay.report(receiver, signal, at);
        }
        relayed.sort_unstable();
        assert_eq!(relayed, missed);
    });
}
