//! The holds that a call runs inside of: those of enclosing runs and of scripts above it.

use std::cell::RefCell;

use anyhow::Result;
use procfs::process::Stat;

use crate::job::Watched;
use crate::name::Name;
use crate::queue::{self, Mode};
use crate::store::entry::{Entry, Kind, Token};
use crate::store::{Lock, Snapshot, Store};
use crate::sys::process;

/// How far above this process a holder is; the nearest is the smallest.
pub type Distance = usize;

#[derive(Default)]
pub struct Kin {
    /// As far up as has been needed.
    lineage: RefCell<Vec<Stat>>,
}

/// Reaches where ancestry cannot, such as into a PID namespace. Ancestry in
/// turn survives `sudo` and `env -i`.
fn inherited_token() -> Option<Token> {
    std::env::var("MUTEX_TOKEN").ok()?.parse().ok()
}

impl Kin {
    fn distance(&self, holder: &Entry) -> Option<Distance> {
        let process = holder.process?;
        let mut known = self.lineage.borrow_mut();
        for distance in 0.. {
            if distance == known.len() {
                let next = known.last().map_or(std::process::id() as i32, |below| below.ppid);
                known.push(process::stat(next)?);
            }
            if process.is(&known[distance]) {
                return Some(distance);
            }
        }
        None
    }

    pub fn enclosing_run(&self, holder: &Entry) -> Option<Distance> {
        match holder.kind {
            _ if holder.grant.is_none() || holder.is_done() => None,
            Kind::Run { .. } => {
                self.distance(holder).or((inherited_token() == Some(holder.token)).then_some(Distance::MAX))
            }
            Kind::Lock | Kind::Detached => None,
        }
    }

    pub fn script_above(&self, holder: &Entry) -> Option<Distance> {
        (holder.kind == Kind::Lock && holder.grant.is_some() && !holder.is_done()).then(|| self.distance(holder))?
    }

    /// For a `lock`, only its own owner counts: its parent's hold is anyone's to it.
    pub fn own_script_holds(&self, lock: &Lock, owner: Option<&Watched>) -> bool {
        let same_owner = |holder: &Entry| owner.zip(holder.process).is_none_or(|(own, its)| own.process.pid == its.pid);
        lock.holders().any(|holder| same_owner(holder) && self.script_above(holder).is_some())
    }

    /// A hold above this call that gives at least `mode` and is not on its way out.
    pub fn cover<'a>(&self, lock: &'a Lock, mode: Mode) -> Option<&'a Entry> {
        let above = |holder: &Entry| self.enclosing_run(holder).or_else(|| self.script_above(holder));
        lock.holders().find(|holder| holder.order.is_none() && holder.mode.covers(mode) && above(holder).is_some())
    }

    /// Whether the enclosing runs alone leave no room for a call in this mode.
    pub fn shuts_out(&self, lock: &Lock, mode: Mode) -> bool {
        queue::blockers(mode, lock.holders().filter(|holder| self.enclosing_run(holder).is_some()), |holder| {
            holder.mode
        })
        .is_some()
    }

    /// A name held by an enclosing run, if the waiter with `token` can go only after such runs.
    pub fn deadlock(&self, store: &mut dyn Store, own_names: &Snapshot, token: Token) -> Result<Option<Name>> {
        let enclosing = |snapshot: &Snapshot| -> Vec<(Name, Token)> {
            let held = snapshot.locks.iter().flat_map(|lock| lock.holders().map(move |holder| (lock, holder)));
            held.filter(|(_, holder)| self.enclosing_run(holder).is_some())
                .map(|(lock, holder)| (lock.name.clone(), holder.token))
                .collect()
        };
        let direct = enclosing(own_names);
        if direct.is_empty() && inherited_token().is_none() {
            return Ok(None);
        }
        let all = store.list(usize::MAX)?;
        let runs = enclosing(&all);
        let queues: Vec<_> =
            all.locks.iter().map(|lock| lock.queue().map(|entry| (entry.token, entry.mode)).collect()).collect();
        let stuck = queue::stuck_behind(runs.iter().map(|run| run.1).collect(), &queues);
        Ok(direct.into_iter().chain(runs).next().filter(|_| stuck.contains(&token)).map(|run| run.0))
    }
}
