//! However a signal is sent, the job gets it once.

use std::time::Duration;

use super::for_seeds;
use crate::model::signals::Receiver::{Front, Supervisor, Witness};
use crate::model::signals::{JobGroup, Relay, WINDOW};

#[test]
fn each_signal_reaches_the_job_once_and_within_the_window() {
    for_seeds(2000, |rng| {
        let group = if rng.bool() { JobGroup::Callers } else { JobGroup::Own };
        let mut relay = Relay::default();
        // Different signals may cross. The same one comes again only after a pause.
        for round in 0..4 {
            let start = Duration::from_secs(round);
            let (mut reports, mut missed) = (Vec::new(), Vec::new());
            for signal in [libc::SIGHUP, libc::SIGTERM] {
                let (receivers, has_reached_job): (&[_], _) = match rng.usize(..5) {
                    0 => (&[Front], false),
                    1 => (&[Front, Witness], group == JobGroup::Callers),
                    2 => (&[Front, Front, Witness], group == JobGroup::Callers),
                    3 => (&[Front, Witness, Supervisor], true),
                    // The job signals its parent.
                    _ => (&[Supervisor], true),
                };
                let sent = start + WINDOW.mul_f64(rng.f64());
                reports.extend(receivers.iter().map(|&it| (sent + WINDOW.mul_f64(rng.f64() * 0.9), it, signal)));
                missed.extend((!has_reached_job).then_some(signal));
            }
            reports.sort_by_key(|&(at, ..)| at);
            let mut relayed = Vec::new();
            for &(at, receiver, signal) in &reports {
                relayed.extend(relay.take_due(at, group));
                relay.report(receiver, signal, at);
            }
            relayed.extend(relay.take_due(reports.last().unwrap().0 + WINDOW, group));
            relayed.sort_unstable();
            assert_eq!(relayed, missed);
        }
    });
}

/// The CONT has dropped the TSTP before the witness could read it.
#[test]
fn a_quick_stop_and_continue_of_the_group_leaves_the_job_running() {
    for (continued, expected) in [(WINDOW / 2, &[][..]), (WINDOW * 2, &[libc::SIGTSTP, libc::SIGCONT])] {
        let mut relay = Relay::default();
        relay.report(Front, libc::SIGTSTP, Duration::ZERO);
        let mut relayed = relay.take_due(continued, JobGroup::Callers);
        [Front, Witness].into_iter().for_each(|receiver| relay.report(receiver, libc::SIGCONT, continued));
        relayed.extend(relay.take_due(continued + WINDOW, JobGroup::Callers));
        assert_eq!(relayed, expected);
    }
}
