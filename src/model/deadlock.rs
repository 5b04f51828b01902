//! Waits by callers that already hold a lock: whom they may pass, and which can never end.
//!
//! Each takes every lock in use, with all its waiters.

use std::collections::{BTreeMap, BTreeSet};

use super::acquire::Claim;
use super::entry::{Enclosing, Position};
use super::name::Name;
use super::queue::Ahead;
use super::snapshot::{Lock, Record, Snapshot};
use super::token::Token;

/// If a nested call could go only after the `runs` that enclose it have ended: one of its names that they hold.
pub fn behind_own_run<'a>(claim: &Claim, names: &[Name], runs: &[&Record], all: &'a Snapshot) -> Option<&'a Name> {
    let own: Vec<_> = all.locks.iter().filter(|lock| names.contains(&lock.name)).collect();
    let held = own.iter().find(|lock| lock.holders(all.now).any(|it| runs.iter().any(|run| run.token == it.token)))?;
    let stuck = stuck_behind(runs.iter().map(|run| run.hold()).collect(), all);
    let shut = own.iter().filter(|lock| claim.is_blocked_by(lock, all.now, |record| stuck.contains(&record.hold())));
    (shut.count() > names.len() - claim.needed(names.len())).then_some(&held.name)
}

/// The calls that cannot end before the holds in `lasting` do: those, and whoever waits for
/// them, directly or behind another waiter.
fn stuck_behind(mut lasting: BTreeSet<Token>, snapshot: &Snapshot) -> BTreeSet<Token> {
    let queues = Queues::of(snapshot);
    loop {
        let mut blocked = BTreeMap::<Token, usize>::new();
        let before = lasting.len();
        for queue in &queues.each {
            let mut ahead =
                Ahead::of(queue.holders.iter().filter(|it| lasting.contains(&it.token)).map(|it| it.limit()));
            for waiter in &queue.waiters {
                let count = blocked.entry(waiter.token).or_default();
                *count += usize::from(!ahead.admits(waiter.limit()));
                if *count > queues.spare_names(waiter) {
                    lasting.insert(waiter.token);
                }
                if lasting.contains(&waiter.token) {
                    ahead = ahead.and(waiter.limit());
                }
            }
        }
        if lasting.len() == before {
            return lasting;
        }
    }
}

/// These holds, and the calls that wait for one of them: directly, behind another waiter, or for
/// a script that does. Some might go first all the same, if another holder makes room.
fn waiting_for(mut found: BTreeSet<Token>, snapshot: &Snapshot) -> BTreeSet<Token> {
    let queues = Queues::of(snapshot);
    let mut blocked_names = BTreeMap::<Token, usize>::new();
    let mut blocked = BTreeSet::new();
    for lock in &snapshot.locks {
        let mut ahead = Ahead::of(lock.occupants(snapshot.now).iter().map(|it| it.limit()));
        for waiter in lock.waiters() {
            if !ahead.admits(waiter.limit()) {
                *blocked_names.entry(waiter.token).or_default() += 1;
                blocked.insert((&lock.name, waiter.token));
            }
            ahead = ahead.and(waiter.limit());
        }
    }
    loop {
        let before = found.len();
        for queue in &queues.each {
            let mut is_behind = queue.holders.iter().any(|holder| found.contains(&holder.token));
            for waiter in &queue.waiters {
                let is_blocked = blocked.contains(&(queue.name, waiter.token));
                if is_behind && is_blocked && blocked_names[&waiter.token] > queues.spare_names(waiter) {
                    let delayed = waiter.within.iter().filter(|hold| hold.position == Position::Foreground);
                    found.extend(delayed.map(|hold| hold.token).chain([waiter.token]));
                }
                is_behind |= found.contains(&waiter.token);
            }
        }
        if found.len() == before {
            return found;
        }
    }
}

/// The waiters that a call inside these holds passes, since they are waiting for those holds.
/// In the queue of a lock that one of those holds has, it passes nobody.
pub fn passes(within: &[Enclosing], snapshot: &Snapshot) -> BTreeSet<(Name, Token)> {
    let holds: BTreeSet<_> = within.iter().map(|hold| hold.token).collect();
    let others = snapshot.locks.iter().filter(|lock| !is_held_by(lock, within));
    let passed = waiting_for(holds, snapshot);
    let waiters = others.flat_map(|lock| lock.waiters().map(|waiter| (lock.name.clone(), waiter.token)));
    waiters.filter(|(_, token)| passed.contains(token)).collect()
}

fn is_held_by(lock: &Lock, within: &[Enclosing]) -> bool {
    within.iter().any(|hold| lock.find(hold.token).is_some_and(|holder| holder.is_working()))
}

/// One step of a cycle: a call waits for a lock, and a holder or an earlier waiter keeps it from it.
#[derive(Clone, Debug)]
pub struct CycleStep {
    pub waiter: Record,
    pub wants: Name,
    pub kept_by: Record,
}

/// The cycle that this waiter closes, beginning with its own wait. Of the nested calls in a
/// cycle only the last to come closes it, so that exactly one gives up.
pub fn cycle(token: Token, snapshot: &Snapshot) -> Option<Vec<CycleStep>> {
    let waits = endless_waits(snapshot);
    let own = &waits.get(&token)?.first()?.waiter;
    let mut paths = vec![(token, Vec::new())];
    let mut visited = BTreeSet::new();
    while let Some((waiter, path)) = paths.pop() {
        for link in waits.get(&waiter).into_iter().flatten() {
            if !link.waiter.within.is_empty() && (link.waiter.ticket, link.waiter.token) > (own.ticket, own.token) {
                continue;
            }
            let path = [path.as_slice(), std::slice::from_ref(link)].concat();
            let inside = waits.iter().filter(|(_, links)| delays(&links[0].waiter, link.kept_by.token));
            for next in inside.map(|(&call, _)| call).chain([link.kept_by.token]) {
                // A call for a lock that its own script holds is no cycle between scripts.
                if next == token && !delays(own, path[0].kept_by.token) {
                    return Some(path);
                }
                if visited.insert(next) {
                    paths.push((next, path.clone()));
                }
            }
        }
    }
    None
}

/// Whether the hold cannot end before this waiter has gone.
fn delays(waiter: &Record, hold: Token) -> bool {
    waiter.within.contains(&Enclosing { token: hold, position: Position::Foreground })
}

/// Lets every hold end that can, and every waiter go that then may. Returns what keeps each of the rest.
fn endless_waits(snapshot: &Snapshot) -> BTreeMap<Token, Vec<CycleStep>> {
    let mut queues = Queues::of(snapshot);
    let nested = snapshot.locks.iter().flat_map(Lock::waiters).filter(|waiter| !waiter.within.is_empty());
    let passed: BTreeMap<_, _> = nested.map(|waiter| (waiter.token, passes(&waiter.within, snapshot))).collect();
    loop {
        let awaited = queues.each.iter().flat_map(|queue| &queue.waiters).flat_map(|waiter| &waiter.within);
        let lasting: BTreeSet<_> =
            awaited.filter(|it| it.position == Position::Foreground).map(|it| it.token).collect();
        let mut waits = BTreeMap::<Token, Vec<CycleStep>>::new();
        let mut blocked_names = BTreeMap::<Token, usize>::new();
        for queue in &mut queues.each {
            queue.holders.retain(|holder| lasting.contains(&holder.token));
            for (index, &waiter) in queue.waiters.iter().enumerate() {
                let is_passed = |rival: &Record| {
                    passed.get(&waiter.token).is_some_and(|all| all.contains(&(queue.name.clone(), rival.token)))
                };
                let rivals = queue.waiters[..index].iter().rev().filter(|rival| !is_passed(rival));
                // Holders come first, since a cycle reads best without the waiters in between.
                let ahead = queue.holders.iter().chain(rivals).copied();
                let Some(blockers) = super::queue::blockers(waiter.limit(), ahead, |it| it.limit()) else { continue };
                *blocked_names.entry(waiter.token).or_default() += 1;
                let link =
                    |it: &Record| CycleStep { waiter: waiter.clone(), wants: queue.name.clone(), kept_by: it.clone() };
                waits.entry(waiter.token).or_default().extend(blockers.into_iter().map(link));
            }
        }
        waits.retain(|token, links| blocked_names[token] > queues.spare_names(&links[0].waiter));
        let before = queues.waiting();
        for queue in &mut queues.each {
            // With no lasting holder, a queue of plain calls for one name empties by itself.
            let drains = queue.holders.is_empty() && queue.waiters.iter().all(|it| queues.names[&it.token] == 1);
            queue.waiters.retain(|waiter| !drains && waits.contains_key(&waiter.token));
        }
        if queues.waiting() == before {
            return waits;
        }
    }
}

struct Queues<'a> {
    each: Vec<Queue<'a>>,
    /// How many names each waiter has.
    names: BTreeMap<Token, usize>,
}

struct Queue<'a> {
    name: &'a Name,
    holders: Vec<&'a Record>,
    waiters: Vec<&'a Record>,
}

impl<'a> Queues<'a> {
    fn of(snapshot: &'a Snapshot) -> Self {
        let queue = |lock: &'a Lock| Queue {
            name: &lock.name,
            holders: lock.holders(snapshot.now).collect(),
            waiters: lock.waiters().collect(),
        };
        let each: Vec<_> = snapshot.locks.iter().map(queue).collect();
        let mut names = BTreeMap::new();
        each.iter().flat_map(|queue| &queue.waiters).for_each(|waiter| *names.entry(waiter.token).or_default() += 1);
        Self { each, names }
    }

    /// How many of its names may stay blocked, with the waiter going all the same.
    fn spare_names(&self, waiter: &Record) -> usize {
        waiter.any.map_or(0, |needed| self.names[&waiter.token].saturating_sub(needed.into()))
    }

    fn waiting(&self) -> usize {
        self.each.iter().map(|queue| queue.waiters.len()).sum()
    }
}
