//! `mutex unlock`: end the caller's hold, or with `--force` anyone's.

use std::time::Duration;

use anyhow::Result;

use crate::exit::Exit;
use crate::hold::amend::{Amender, Selection};
use crate::report;
use crate::report::holder::Holder;
use crate::store::address::Address;
use crate::store::entry::{Care, Kind, Order};

/// Beyond a job's grace, for its `mutex` to notice the order and clear up.
const REACTION: Duration = Duration::from_secs(3);

pub struct Unlock {
    pub selection: Selection,
    pub force: bool,
}

impl Unlock {
    pub fn execute(self) -> Result<()> {
        let mut amender = Amender::open(&self.selection)?;
        if self.force {
            return self.force(amender);
        }
        let released = amender.rewrite(&amender.callers()?, |entry, now| {
            let was_held = !entry.is_done();
            entry.order = Some(Order::Release);
            entry.replan_stay(now);
            was_held
        })?;
        for target in &released {
            if target.name.as_path().is_some() {
                amender.await_end(target, REACTION)?;
            }
            report::step(format_args!("released {}", target.name));
        }
        amender.insist(&released)
    }

    fn force(&self, mut amender: Amender) -> Result<()> {
        let forced = amender.rewrite(&amender.anyones()?, |entry, _| {
            let has_job = matches!(entry.kind, Kind::Run { .. }) && entry.grant.is_some() && entry.care != Care::Alone;
            entry.order = Some(if has_job && !entry.is_done() { Order::Stop } else { Order::Release });
            entry.stays_until = None;
            entry.grant.iter_mut().for_each(|grant| grant.min_hold_ends = None);
            true
        })?;
        // A dead host never reads its order, and goes with its lease.
        let lease = match &self.selection.address {
            Address::Server(url) => url.lease,
            Address::Directory(_) => Duration::ZERO,
        };
        let mut outcome = Ok(());
        for target in &forced {
            let grace = if let Kind::Run { grace } = target.entry.kind { grace } else { Duration::ZERO };
            let holder = Holder::new(&target.entry, amender.seen.now);
            match amender.await_end(target, grace + lease + REACTION)? {
                None if target.entry.grant.is_none() => {
                    report::say(format_args!("withdrew from the queue of {}: {holder}", target.name))
                }
                None => report::say(format_args!("ended the hold on {} of {holder}", target.name)),
                Some(left) => {
                    let pid = left.process.map_or_else(|| "its job".into(), |process| format!("pid {}", process.pid));
                    let reason = format!(
                        "{} is still held by {holder}, which could not be stopped; end {pid} yourself",
                        target.name
                    );
                    outcome = Err(Exit::LOCKED_OUT.because(reason));
                }
            }
        }
        outcome
    }
}
