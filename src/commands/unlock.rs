//! `mutex unlock`: end the caller's hold, or with `--force` anyone's.

use std::time::Duration;

use anyhow::Result;

use crate::exit::Exit;
use crate::hold::amend::{Amender, Selection};
use crate::hold::foreign_holder;
use crate::report;
use crate::report::holder::{FOREIGN, Holder};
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
        if self.force {
            return self.force();
        }
        let (mut amender, targets) = Amender::find(&self.selection, Amender::callers)?;
        let released = amender.rewrite(&targets, |entry, now| {
            let was_held = !entry.is_done();
            entry.order = Some(Order::Release);
            entry.replan_stay(now);
            was_held
        })?;
        for target in &released {
            if target.name.as_path().is_some() {
                amender.await_end(target, REACTION)?;
            }
            if target.entry.care == Care::Orphaned {
                amender.check_reachable(std::slice::from_ref(&target.name))?;
            }
            report::step(format_args!("released {}", target.name));
        }
        amender.insist(&released)
    }

    fn force(&self) -> Result<()> {
        let (mut amender, targets) = Amender::find(&self.selection, Amender::anyones)?;
        let forced = amender.rewrite(&targets, |entry, _| {
            let has_job = matches!(entry.kind, Kind::Run { .. }) && entry.grant.is_some() && entry.care != Care::Alone;
            entry.order = Some(if has_job && !entry.is_done() { Order::Stop } else { Order::Release });
            entry.stays_until = None;
            entry.grant.iter_mut().for_each(|grant| grant.min_hold_ends = None);
            true
        })?;
        // A dead host never reads its order, and goes with its lease.
        let lease = match &amender.address {
            Address::Server(url) => url.lease,
            Address::Directory(_) => Duration::ZERO,
        };
        let mut outcome = Ok(());
        for target in &forced {
            let grace = if let Kind::Run { grace } = target.entry.kind { grace } else { Duration::ZERO };
            let holder = Holder::new(&target.entry, amender.seen.now);
            match amender.await_end(target, grace.saturating_add(lease + REACTION))? {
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
        if let Some(lock) =
            amender.seen.locks.iter().find(|lock| self.selection.token.is_none() && foreign_holder(lock))
        {
            return Err(Exit::LOCKED_OUT
                .because(format!("{} is held by {FOREIGN}; end that program yourself (lslocks shows it)", lock.name)));
        }
        if !amender.address.is_remote() {
            amender.check_reachable(&self.selection.names)?;
        }
        outcome
    }
}
