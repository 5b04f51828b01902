//! `mutex renew`: give a hold a new `--ttl`, counted from now.

use std::time::Duration;

use anyhow::Result;

use crate::exit::Exit;
use crate::hold::amend::{Amender, Selection};
use crate::report;
use crate::store::entry::{Kind, Term};

pub struct Renew {
    pub selection: Selection,
    /// `None` lifts the limit.
    pub ttl: Option<Duration>,
}

impl Renew {
    pub fn execute(self) -> Result<()> {
        let (mut amender, named) = Amender::find(&self.selection, Amender::callers)?;
        amender.insist(&named)?;
        if named.iter().any(|target| target.entry.grant.is_none()) {
            return Err(Exit::NOT_HOLDER.because("that token is still waiting, so it has no hold to renew"));
        }
        if self.ttl.is_none() && named.iter().any(|target| target.entry.kind == Kind::Detached) {
            return Err(Exit::USAGE.because("nothing else would end a detached hold, so its --ttl cannot be forever"));
        }
        // The names of one hold end together.
        let whole = amender.whole(&named)?;
        let renewed = amender.rewrite(&whole, |entry, now| {
            entry.grant.iter_mut().for_each(|grant| grant.term = self.ttl.map(|ttl| Term::starting(now, ttl)));
            let stands = entry.order.is_none() && !entry.is_done();
            entry.replan_stay(now);
            stands
        })?;
        match named.iter().find(|target| !renewed.iter().any(|done| done.name == target.name)) {
            Some(late) => Err(Exit::NOT_HOLDER
                .because(format!("the hold on {} is over: its --ttl ran out, or it was forced away", late.name))),
            None => {
                report::step(format_args!("renewed {}", crate::name::list(renewed.iter().map(|target| &target.name))));
                Ok(())
            }
        }
    }
}
