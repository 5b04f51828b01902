//! One look at the locks: a transaction in which the caller takes its turn or its place in the queue.

use std::os::fd::{AsFd, OwnedFd};

use anyhow::Result;

use super::entries::Entries;
use super::flocks::{Flocks, Taken};
use super::outcome::{Cause, Refusal};
use super::waiting::{Blockage, Claimant, Waiting};
use crate::model::acquire::{self, Claim, Granted, Obstacle, Verdict};
use crate::model::commit::Commit;
use crate::model::entry::Kind;
use crate::model::name::Name;
use crate::model::snapshot::{Liveness, Scope, Snapshot};
use crate::model::{release, sleepers};
use crate::store::{Renewal, Restart};

pub enum Acquired {
    Granted(Granted),
    Refused(Refusal),
}

/// What came of one look.
pub enum Look {
    Done(Acquired),
    Blocked(Box<Blockage>),
    QueueFull(Name),
    ReadMore,
    /// It has changed the queue, so what it read is out of date.
    Again,
}

/// `scope` is for a caller that must read more than usual.
pub fn look(waiting: &mut Waiting, scope: Option<Scope>) -> Result<Look> {
    let renewal = waiting.renew_if_due()?;
    let Waiting { entries, link, claimant, claim, deadline, .. } = waiting;
    let Entries { store, names, flocks, .. } = &mut **entries;
    let mut turn = Turn {
        flocks,
        claimant: &mut **claimant,
        proof_of_life: store.proof_of_life().map(|fd| fd.try_clone_to_owned()).transpose()?,
        may_wait: !deadline.has_passed(),
        is_suspended: false,
    };
    // The claim as it was last offered. If the reply is lost, the store may have it so.
    let mut offered = None;
    let look = store.change(names, scope.unwrap_or_else(|| claim.scope()), |snapshot, commit| {
        // Asked after the read, which may be slow.
        turn.is_suspended = claim.has_joined && link.is_front_suspended();
        let mut claim = claim.clone();
        acquire::take_ticket(&mut claim, snapshot);
        let look = turn.decide(&mut claim, snapshot, commit)?;
        offered = (claim.has_joined || matches!(look, Look::Done(_))).then_some(claim);
        Ok(look)
    });
    // A call with --replace must be the newest when it joins, so a failed try leaves it no ticket.
    if let Some(offered) = offered.filter(|_| look.is_ok() || claim.terms.replace.is_none()) {
        *claim = Claim { has_joined: claim.has_joined || look.is_ok(), ..offered };
    }
    match look? {
        look @ Look::Done(Acquired::Granted(_)) if claim.entry.kind == Kind::Detached => Ok(look),
        _ if renewal == Renewal::Over => Err(displaced()),
        look => Ok(look),
    }
}

fn displaced() -> anyhow::Error {
    Restart("the store keeps losing this call's place in the queue; check its health").into()
}

/// What one look needs besides the snapshot.
struct Turn<'a> {
    flocks: &'a mut Flocks,
    claimant: &'a mut dyn Claimant,
    proof_of_life: Option<OwnedFd>,
    may_wait: bool,
    /// A suspended caller neither goes nor answers, but keeps its place.
    is_suspended: bool,
}

impl Turn<'_> {
    fn decide(&mut self, claim: &mut Claim, snapshot: &Snapshot, commit: &mut Commit) -> Result<Look> {
        release::clear_dead(snapshot, commit);
        let first = snapshot.locks[0].name.clone();
        let unwatched = |name| Obstacle { name, blockers: Vec::new() };
        let (obstacle, cause) = match acquire::assess(claim, snapshot) {
            Verdict::Holding(granted) => return Ok(Look::Done(Acquired::Granted(granted))),
            Verdict::Conflict(read) => return Ok(Look::Done(Acquired::Refused(Refusal::Conflict(first, read)))),
            Verdict::Withdrawn(why) => return Ok(Look::Done(Acquired::Refused(Refusal::Withdrawn(why)))),
            Verdict::Displaced => return Err(displaced()),
            Verdict::ReadMore => return Ok(Look::ReadMore),
            Verdict::Settling => (unwatched(first), Cause::Settling),
            Verdict::Admitted(_) if self.is_suspended => {
                sleepers::call_self(claim, snapshot, commit);
                (unwatched(first), Cause::Queue)
            }
            Verdict::Admitted(names) => match self.flocks.take(names, claim.needed(snapshot.locks.len()))? {
                Taken::Busy(name) => (unwatched(name), Cause::Flock),
                Taken::Names(names) => {
                    let fds = self.proof_of_life.iter().map(AsFd::as_fd).chain(self.flocks.descriptors());
                    let process = self.claimant.holder_process(&fds.collect::<Vec<_>>())?;
                    acquire::replace_earlier(claim, snapshot, commit);
                    return Ok(Look::Done(Acquired::Granted(acquire::grant(claim, snapshot, names, process, commit))));
                }
            },
            Verdict::Blocked(obstacle) => {
                let has_vanished = claim
                    .could_go_without(snapshot, |it| matches!(it.liveness, Liveness::Vanished(_)) && !it.is_retained);
                (obstacle, if has_vanished { Cause::Settling } else { Cause::Queue })
            }
        };
        if cause != Cause::Flock {
            self.flocks.keep_only(&[]);
        }
        // Every caller waits out a server that is settling, but until then nobody can tell how long a queue is.
        let may_wait = self.may_wait || cause == Cause::Settling;
        let may_join = may_wait && (cause != Cause::Settling || claim.terms.max_queue.is_none());
        if may_join && !self.is_suspended {
            if let Some(full) = acquire::full_queue(claim, snapshot) {
                return Ok(Look::QueueFull(full.clone()));
            }
            let has_replaced = acquire::replace_earlier(claim, snapshot, commit);
            acquire::wait(claim, snapshot, commit);
            claim.has_joined = true;
            if has_replaced {
                return Ok(Look::Again);
            }
        }
        Ok(Look::Blocked(Box::new(Blockage { obstacle, cause, may_wait, snapshot: snapshot.clone() })))
    }
}
