//! Changing holds and queues from outside: `unlock`, `renew`, `cancel`, `pause` and `resume`.
//!
//! Each rewrites entries, which wakes their supervisors. A supervisor stops its own job, so nobody
//! ever signals a pid that was read from a store.

use std::collections::BTreeSet;
use std::time::Duration;

use anyhow::{Result, anyhow, ensure};

use super::entries::{self, own_user};
use super::inspect::{self, Survey};
use super::outcome::{Denial, FoundEntry};
use super::request::{Selection, Wait};
use super::retry::{Deadline, retry};
use super::select::Selected;
use crate::exit::Exit;
use crate::model::commit::Commit;
use crate::model::entry::{Entry, Kind, Who};
use crate::model::history::Outcome;
use crate::model::name::{MAX_NAMES, Name};
use crate::model::release;
use crate::model::snapshot::{Liveness, Lock, Record, Scope, Snapshot};
use crate::model::token::Token;
use crate::store::address::Address;
use crate::store::{self, Reach, Store};
use crate::sys::clock::{Instant, backoff};

/// Beyond a job's grace, for its supervisor to notice a change and clear up.
const REACTION: Duration = Duration::from_secs(3);

/// What became of the entries that [`edit`] was given.
#[derive(Default)]
struct Edited {
    done: Vec<FoundEntry>,
    /// A commit for these got no reply, and afterwards there was nothing left to do.
    perhaps_done: Vec<FoundEntry>,
}

/// Applies `change` to each target as it stands now. It returns whether there was anything to do.
fn edit(
    store: &mut dyn Store,
    targets: &[FoundEntry],
    scope: Scope,
    change: impl Fn(&Snapshot, &Lock, &Record, &mut Commit) -> bool,
) -> Result<Edited> {
    let mut edited = Edited::default();
    // No larger than the largest commit that a single call makes.
    for targets in targets.chunks(MAX_NAMES) {
        let names: Vec<_> =
            targets.iter().map(|target| target.name.clone()).collect::<BTreeSet<_>>().into_iter().collect();
        let mut unanswered = BTreeSet::new();
        let done = retry(|| {
            let mut sent = Vec::new();
            let result = store.change(&names, scope, |snapshot, commit| {
                let mut apply = |target: &FoundEntry| {
                    let lock = snapshot.lock(&target.name)?;
                    change(snapshot, lock, lock.find(target.record.token)?, commit).then_some(())
                };
                sent = (0..targets.len()).filter(|&index| apply(&targets[index]).is_some()).collect();
                Ok(())
            });
            result.map(|()| sent.clone()).inspect_err(|_| unanswered.extend(sent))
        })?;
        edited.perhaps_done.extend(unanswered.iter().filter(|it| !done.contains(it)).map(|&it| targets[it].clone()));
        edited.done.extend(done.into_iter().map(|index| targets[index].clone()));
    }
    Ok(edited)
}

/// Reads these names until `is_done`, or until the deadline. Returns the last reading.
fn poll_until(
    store: &mut dyn Store,
    names: &[Name],
    deadline: Deadline,
    is_done: impl Fn(&Snapshot) -> bool,
) -> Result<Snapshot> {
    let began = Instant::now();
    loop {
        let snapshot = inspect::read(store, names, 0)?;
        if is_done(&snapshot) || deadline.has_passed() {
            return Ok(snapshot);
        }
        std::thread::sleep(backoff(began, Duration::from_millis(200)));
    }
}

/// Waits until the target is out of everyone's way. Returns it if it is not by the deadline, or if nobody is there to stop it.
fn await_end(store: &mut dyn Store, target: &FoundEntry, deadline: Deadline) -> Result<Option<Record>> {
    let in_the_way = |snapshot: &Snapshot| {
        // A supervisor that has not noticed yet still has the path's flock.
        let has_flock = |left: &Record| target.name.as_path().is_some() && left.has_reader();
        snapshot.locks[0]
            .find(target.record.token)
            .filter(|left| left.is_at_work(snapshot.now) || has_flock(left))
            .cloned()
    };
    let is_settled = |snapshot: &Snapshot| in_the_way(snapshot).is_none_or(|left| left.liveness == Liveness::Orphaned);
    Ok(in_the_way(&poll_until(store, std::slice::from_ref(&target.name), deadline, is_settled)?))
}

/// Fails if one of these names has a holder that no change of its entry can reach.
fn check_reachable(selected: &mut Selected, names: &[Name]) -> Result<Survey> {
    let survey = inspect::survey(&mut *selected.store, names, 0)?;
    match &survey.snapshot.damage {
        Some(damage) => Err(anyhow!("cannot use the store {}: {damage}", selected.selection.address)),
        None => Ok(survey),
    }
}

/// Returns the names that it released.
pub fn unlock(selection: &Selection) -> Result<Vec<Name>> {
    let (mut selected, holds) = Selected::find(selection, Selected::callers_holds)?;
    let is_strangers_job = |hold: &&FoundEntry| {
        hold.record.kind.grace().is_some() && selected.nesting.enclosing_run(&hold.record).is_none()
    };
    if let Some(job) = holds.iter().find(is_strangers_job) {
        return Err(Denial::RunningJob(Box::new(job.clone())).into());
    }
    let Edited { mut done, perhaps_done } =
        edit(&mut *selected.store, &holds, Scope::HOLDERS, |snapshot, lock, holder, commit| {
            holder.is_at_work(snapshot.now).then(|| release::unlock(snapshot, lock, holder, commit)).is_some()
        })?;
    done.extend(perhaps_done);
    for hold in &done {
        if hold.name.as_path().is_some() {
            await_end(&mut *selected.store, hold, Deadline(Some(Instant::after(REACTION))))?;
        }
        if hold.record.liveness == Liveness::Orphaned {
            check_reachable(&mut selected, std::slice::from_ref(&hold.name))?;
        }
    }
    for name in selected.missing(&done) {
        let why = selected.explain(name)?;
        // A second unlock, as under an EXIT trap, has nothing left to do.
        ensure!(
            why.past.as_ref().is_some_and(|(_, hold)| hold.outcome == Outcome::Released),
            Denial::NotHeld(Box::new(why))
        );
    }
    entries::run_upkeep(&mut *selected.store);
    Ok(done.into_iter().map(|hold| hold.name).collect())
}

/// What `unlock --force` did, and what it could not.
pub struct Forced {
    pub ended: Vec<FoundEntry>,
    /// Jobs that could not be stopped.
    pub remaining: Vec<FoundEntry>,
    /// The names that had no holder.
    pub free: Vec<Name>,
    /// Every lock in use, if some name was free, to find a similar one among.
    pub in_use: Vec<Name>,
    /// The named locks afterwards.
    pub after: Option<Survey>,
}

pub fn force(selection: &Selection) -> Result<Forced> {
    let (mut selected, holds) = Selected::find(selection, Selected::anyones_holds)?;
    if holds.is_empty() && selection.token.is_some() {
        selected.snapshot = inspect::read(&mut *selected.store, &selection.names, usize::MAX)?;
        selected.refuse_waiters_token()?;
    }
    let by = own_user(&*selected.store);
    let store = &mut *selected.store;
    edit(store, &holds, Scope::HOLDERS, |snapshot, lock, holder, commit| {
        release::force(snapshot, lock, holder, &by, commit);
        true
    })?;
    // A dead host never reads its entry, and goes with its lease.
    let leases = if let Reach::ManyHosts(lease) = store.reach() { lease * 2 } else { Duration::ZERO };
    let (began, mut ended, mut remaining) = (Instant::now(), Vec::new(), Vec::new());
    for hold in &holds {
        let deadline = began + hold.record.kind.grace().unwrap_or_default() + leases + REACTION;
        match await_end(store, hold, Deadline(Some(deadline)))? {
            None => ended.push(hold.clone()),
            Some(record) => remaining.push(FoundEntry { record, ..hold.clone() }),
        }
    }
    let free: Vec<_> = selected.missing(&holds).into_iter().flatten().collect();
    let all = if free.is_empty() { None } else { inspect::read(&mut *selected.store, &[], 1).ok() };
    let in_use = all
        .iter()
        .flat_map(|all| all.locks.iter().filter(|lock| lock.is_in_use(all.now)))
        .map(|lock| lock.name.clone())
        .collect();
    let after = (!selection.names.is_empty()).then(|| check_reachable(&mut selected, &selection.names)).transpose()?;
    entries::run_upkeep(&mut *selected.store);
    Ok(Forced { ended, remaining, free, in_use, after })
}

/// Returns the names that it renewed. `None` lifts the limit.
pub fn renew(selection: &Selection, ttl: Option<Duration>) -> Result<Vec<Name>> {
    let (mut selected, named) = Selected::find(selection, Selected::callers_holds)?;
    if let Some(missing) = selected.missing(&named).pop() {
        return Err(selected.deny(missing));
    }
    // The names of one hold end together.
    selected.snapshot = inspect::read(&mut *selected.store, &[], 0)?;
    let whole = selected.all(|_, record| named.iter().any(|hold| hold.record.token == record.token));
    // A step ends with the hold that it runs under, so its job would gain nothing from renewing the step alone.
    let is_under_step = |record: &Record| {
        selection.token.is_none() && named.iter().any(|it| it.record.kind.under() == Some(record.token))
    };
    let under_steps = selected.all(|_, record| is_under_step(record) && record.is_working());
    if ttl.is_none() && named.iter().chain(&under_steps).any(|hold| hold.record.kind == Kind::Detached) {
        return Err(Exit::USAGE.because("nothing else would end a detached hold, so its --ttl cannot be forever"));
    }
    let renew = |snapshot: &Snapshot, lock: &Lock, holder: &Record, commit: &mut Commit| {
        release::renew(snapshot, lock, holder, ttl, commit)
    };
    let mut renew_all = |targets: &[FoundEntry], required: &[FoundEntry]| {
        let renewed = edit(&mut *selected.store, targets, Scope::HOLDERS, renew)?.done;
        match required.iter().find(|hold| renewed.iter().all(|done| done.name != hold.name)) {
            Some(late) => Err(selected.deny(Some(late.name.clone()))),
            None => Ok(renewed.into_iter().map(|hold| hold.name).collect()),
        }
    };
    // Renewing a hold writes its steps too, so the two cannot share a commit.
    renew_all(&under_steps, &under_steps)?;
    renew_all(&whole, &named)
}

/// Returns the waiters that it withdrew.
pub fn cancel(selection: &Selection) -> Result<Vec<FoundEntry>> {
    let mut selected = Selected::read(selection, usize::MAX)?;
    let waiters = selected.permitted(|record| record.is_waiting() && record.liveness == Liveness::Attended)?;
    let by = own_user(&*selected.store);
    // From the back, so that none gets its turn because those ahead have gone.
    let from_the_back: Vec<_> = waiters.into_iter().rev().collect();
    let mut done = Vec::new();
    for batch in from_the_back.chunk_by(|one, other| one.name == other.name).flat_map(|queue| queue.chunks(MAX_NAMES)) {
        // Newcomers with a priority may have come between them.
        let scope = Scope::Turn { place: batch[0].record.place(), front: 0, ahead: 2 * MAX_NAMES };
        let edited = edit(&mut *selected.store, batch, scope, |_, lock, waiter, commit| {
            waiter.is_waiting().then(|| release::cancel(&lock.name, waiter, &by, commit)).is_some()
        })?;
        done.extend(edited.done);
        if !edited.perhaps_done.is_empty() {
            // They are out of the queue, but that may be because their turn came first.
            let now = inspect::read(&mut *selected.store, std::slice::from_ref(&batch[0].name), 0)?;
            let is_granted =
                |it: &FoundEntry| now.locks[0].find(it.record.token).is_some_and(|it| it.grant().is_some());
            done.extend(edited.perhaps_done.into_iter().filter(|it| !is_granted(it)));
        }
    }
    done.reverse();
    if let Some(prefix) = selection.token.as_ref().filter(|_| done.is_empty()) {
        selected.snapshot = inspect::read(&mut *selected.store, &selection.names, 0)?;
        let hold = selected.all(|_, record| record.grant().is_some() && prefix.matches(record.token)).pop();
        return Err(hold
            .map_or_else(|| Denial::NotWaiting(prefix.clone()), |hold| Denial::AlreadyGranted(Box::new(hold)))
            .into());
    }
    Ok(done)
}

/// Pauses the names, and waits as long as `wait` for their holders to finish. Returns one that has not.
/// Fails if the pause ends during that wait.
pub fn pause(
    address: &Address,
    names: &[Name],
    note: Option<String>,
    ttl: Option<Duration>,
    wait: Option<Wait>,
    on_longer_pause: impl Fn(&Name),
) -> Result<Option<FoundEntry>> {
    let (began, token) = (Instant::now(), entries::new_token()?);
    let mut store = store::open(address, token)?;
    let who = Who { program: "pause".into(), user: own_user(&*store), note };
    let entry = Entry { ticket: 0, ..entries::plain_entry(token, Kind::Detached, who) };
    let longer = retry(|| {
        store.change(names, Scope::HOLDERS, |snapshot, commit| {
            release::clear_dead(snapshot, commit);
            Ok(release::pause(snapshot, &entry, ttl, commit))
        })
    })?;
    longer.iter().for_each(on_longer_pause);
    let Some(wait) = wait else { return Ok(None) };
    let at_work = |snapshot: &Snapshot| {
        let mut all = snapshot.locks.iter().flat_map(|lock| lock.records.iter().map(move |record| (lock, record)));
        let (lock, record) = all.find(|(_, record)| record.is_at_work(snapshot.now))?;
        Some(FoundEntry { name: lock.name.clone(), record: record.clone(), snapshot: snapshot.times_only() })
    };
    let is_idle =
        |snapshot: &Snapshot| at_work(snapshot).is_none() && snapshot.damage.is_none() && snapshot.settling.is_none();
    // Any pause will do, since a later one takes the place of this one.
    let unpaused = |snapshot: &Snapshot| {
        let is_open = |lock: &&Lock| !lock.holders(snapshot.now).any(|holder| holder.is_pause());
        snapshot.locks.iter().find(is_open).map(|lock| lock.name.clone())
    };
    let is_settled = |snapshot: &Snapshot| is_idle(snapshot) || unpaused(snapshot).is_some();
    let last = poll_until(&mut *store, names, Deadline::of(wait, began), is_settled)?;
    match (&last.damage, unpaused(&last)) {
        (Some(damage), _) => Err(anyhow!("cannot use the store {address}: {damage}")),
        (None, Some(name)) => Err(Exit::LOST.because(format!(
            "{name} is no longer paused: the pause ran out or was resumed while this call waited for the holders"
        ))),
        (None, None) => Ok(at_work(&last)),
    }
}

/// Returns the names that were not paused.
pub fn resume(address: &Address, names: &[Name]) -> Result<Vec<Name>> {
    let mut store = store::open(address, Token::NONE)?;
    let by = own_user(&*store);
    let mut resumed = BTreeSet::new();
    retry(|| {
        store.change(names, Scope::HOLDERS, |snapshot, commit| {
            release::clear_dead(snapshot, commit);
            resumed.extend(
                snapshot
                    .locks
                    .iter()
                    .filter(|lock| release::resume(snapshot, lock, &by, commit))
                    .map(|lock| lock.name.clone()),
            );
            Ok(())
        })
    })?;
    entries::run_upkeep(&mut *store);
    Ok(names.iter().filter(|&name| !resumed.contains(name)).cloned().collect())
}
