//! One call's dealings with a server: connecting, time limits, optimistic commits, and the lease.

use std::collections::BTreeSet;
use std::os::fd::BorrowedFd;
use std::time::Duration;

use anyhow::{Context, Result};
use tokio::runtime::Runtime;
use tokio::sync::mpsc::{UnboundedReceiver, unbounded_channel};

use super::driver::{Changes, Driver, LeaseChange, Leased, Notice, Query, RowId, Saved, Watching, outage};
use super::rows::{Unreadable, View};
use crate::model::commit::{Commit, Write};
use crate::model::entry::{Entry, Key};
use crate::model::lease::Milestone;
use crate::model::name::Name;
use crate::model::snapshot::{Record, Scope, Snapshot};
use crate::model::token::Token;
use crate::store::interface::{Decide, Lease, Log, Outage, Reach, Renewal, Store, Upkeep, Wakeup, Watched};
use crate::store::url::Url;
use crate::sys::clock::{Instant, earliest};
use crate::sys::{poll, thread, user};

/// For one request, unless the lease calls for less.
const TIMEOUT: Duration = Duration::from_millis(1500);
/// A waiter ahead that has changed has most likely been granted. A look just then would compete with the start of its job.
const LOOK_DELAY: Duration = Duration::from_millis(1);

pub struct Session<D: Driver> {
    /// The store as messages name it.
    shown: String,
    settings: D::Settings,
    token: Token,
    lease_length: Duration,
    lease: Option<Lease>,
    /// The caller's rows, as far as it knows.
    own: BTreeSet<RowId>,
    /// Comes before `runtime`, so that it is dropped first.
    connection: Option<Connection<D>>,
    runtime: Option<Runtime>,
    failed_connections: usize,
    failing_since: Option<Instant>,
    /// What was last read, with the caller's commits since.
    last_view: Option<View>,
    /// Whether all that has happened since is that holders have left. The next in line can then
    /// commit its grant without reading again.
    only_holders_left: bool,
    upkeep: Upkeep,
}

struct Connection<D> {
    driver: D,
    notices: UnboundedReceiver<Notice>,
}

impl<D: Driver> Session<D> {
    pub fn new(url: &Url, token: Token) -> Result<Self> {
        user::confine_lookups();
        Ok(Self {
            shown: url.to_string(),
            settings: D::settings(url).with_context(|| format!("cannot use the store {url}"))?,
            token,
            lease_length: url.lease,
            lease: None,
            own: BTreeSet::new(),
            connection: None,
            runtime: None,
            failed_connections: 0,
            failing_since: None,
            last_view: None,
            only_holders_left: false,
            upkeep: Upkeep::default(),
        })
    }

    fn time_limit(&self) -> Duration {
        match (self.lease, self.failing_since) {
            // There must be time to try again, perhaps at another endpoint, before the lease ends.
            (Some(lease), _) if !lease.at(Milestone::End).has_passed() => (lease.length / 6).min(TIMEOUT * 4),
            // Callers that give up on a slow server at a fixed pace keep it slow.
            (_, since) => since.map_or(TIMEOUT, |since| (since.elapsed() * 2 / 3).clamp(TIMEOUT, TIMEOUT * 8)),
        }
    }

    /// One try, on a new connection if there is none.
    fn call<T>(&mut self, request: impl AsyncFnOnce(&mut D) -> Result<T>) -> Result<T> {
        self.call_beside(std::future::pending(), request)
    }

    /// [`Self::call`], unless an `earlier` request is answered first.
    fn call_beside<T>(
        &mut self,
        earlier: impl Future<Output = Result<T>>,
        request: impl AsyncFnOnce(&mut D) -> Result<T>,
    ) -> Result<T> {
        let limit = self.time_limit();
        let runtime = match &mut self.runtime {
            Some(runtime) => runtime,
            none => none.insert(start_runtime()?),
        };
        let (slot, settings) = (&mut self.connection, &mut self.settings);
        let attempt = async {
            let mut connection = match slot.take() {
                Some(connection) => connection,
                None => {
                    let (sender, notices) = unbounded_channel();
                    Connection {
                        driver: D::connect(settings, self.token, self.failed_connections, sender).await?,
                        notices,
                    }
                }
            };
            let answer = request(&mut connection.driver).await?;
            *slot = Some(connection);
            Ok(answer)
        };
        let result = runtime.block_on(async {
            tokio::select! {
                biased;
                Ok(answer) = earlier => Ok(Ok(answer)),
                result = tokio::time::timeout(limit, attempt) => result,
            }
        });
        let result = result.unwrap_or_else(|_| Err(outage("it does not answer; check the server and the network")));
        if result.is_ok() {
            self.failing_since = None;
        } else {
            self.note_failure();
        }
        self.in_context(result)
    }

    fn note_failure(&mut self) {
        self.failed_connections += 1;
        self.failing_since.get_or_insert_with(Instant::now);
        self.last_view = None;
    }

    /// An old connection may have died unnoticed, and this may be the last chance, so a new one is tried too.
    /// The server may also be only slow, and then it answers the first request first.
    fn ask_to_renew(&mut self, own: &[RowId]) -> Result<Renewal> {
        let (limit, renew) = (self.time_limit(), async |driver: &mut D| driver.renew(own).await);
        let (Some(mut old), Some(runtime)) = (self.connection.take(), &self.runtime) else { return self.call(renew) };
        let mut first = Box::pin(old.driver.renew(own));
        let answer = runtime.block_on(async { tokio::time::timeout(limit, &mut first).await });
        if !matches!(answer, Ok(Ok(_))) {
            self.note_failure();
        }
        let renewal = match answer {
            Ok(Ok(renewal)) => renewal,
            Ok(Err(_)) => self.call(renew)?,
            Err(_) => self.call_beside(&mut first, renew)?,
        };
        drop(first);
        self.connection.get_or_insert(old);
        Ok(renewal)
    }

    fn in_context<T>(&self, result: Result<T>) -> Result<T> {
        result.with_context(|| format!("cannot use the store {}", self.shown))
    }

    fn load(&mut self, query: &Query) -> Result<View> {
        let mut loaded = self.call(async |driver| driver.load(query).await)?;
        if !loaded.neglected.is_empty() {
            self.upkeep.neglected = std::mem::take(&mut loaded.neglected);
        }
        let unreadable =
            if matches!(query, Query::Everything { .. }) { Unreadable::LeaveOut } else { Unreadable::Refuse };
        self.in_context(View::decode(loaded, unreadable))
    }

    fn query(&self, names: &[Name], scope: Scope) -> Query {
        let names = names.to_vec();
        match scope {
            Scope::Own => Query::Rows(self.own.iter().filter(|row| names.contains(&row.name)).cloned().collect()),
            Scope::Turn { place, front, ahead } => Query::Locks { names, front, before: Some((place, ahead)) },
            Scope::Front(front) => Query::Locks { names, front, before: None },
        }
    }

    /// The last view, if a commit that was decided on it is likely to succeed.
    fn reusable_view(&mut self, scope: Scope) -> Option<View> {
        let only_holders_left = std::mem::take(&mut self.only_holders_left);
        self.last_view.take().filter(|view| match scope {
            Scope::Own => self.own.iter().all(|row| view.has(&row.name, row.key)),
            Scope::Turn { .. } => only_holders_left && view.settling.is_none(),
            Scope::Front(_) => false,
        })
    }

    fn own_rows_after(&self, commit: &Commit) -> Vec<RowId> {
        let written = commit.writes.iter().filter_map(|write| Some((&write.name, write.after.as_ref()?)));
        let own = written.filter(|(_, entry)| entry.token == self.token && !entry.is_pause());
        own.map(|(name, entry)| RowId { name: name.clone(), key: entry.key() }).collect()
    }

    /// Returns whether the commit went through. `asked` is from before the view was read.
    fn save(&mut self, mut view: View, snapshot: &Snapshot, commit: Commit, asked: Instant) -> Result<bool> {
        let written = self.own_rows_after(&commit);
        let joins = commit.writes.iter().any(|write| write.before.is_none()) && !written.is_empty();
        let write_of = |row: &RowId| {
            let is_row =
                |write: &&Write| write.name == row.name && write.before.as_ref().map(Entry::key) == Some(row.key);
            commit.writes.iter().find(is_row)
        };
        let is_removed = |row: &RowId| write_of(row).is_some_and(|write| write.after.is_none());
        let lease = match () {
            () if commit.leaves => LeaseChange::End,
            () if written.is_empty() && !self.own.is_empty() && self.own.iter().all(is_removed) => LeaseChange::End,
            () if joins => LeaseChange::Begin,
            () if written.is_empty() => LeaseChange::None,
            () => LeaseChange::Require,
        };
        // After a failure, the caller may have rows that it does not know of.
        let may_have_other_rows = self.failed_connections > 0 || self.own.iter().any(|row| write_of(row).is_none());
        let leased = if may_have_other_rows { Leased::PerhapsOthers } else { Leased::OnlyTheWritten };
        let changes = self.in_context(view.changes(&commit, snapshot.now, lease, leased))?;
        if lease == LeaseChange::Begin {
            self.lease = Some(Lease { length: self.lease_length, renewed: asked });
        }
        // If the reply is lost, they may be there all the same.
        let added: Vec<_> = written.into_iter().filter(|row| self.own.insert(row.clone())).collect();
        let sent = self.send(&changes);
        if sent.is_err() && !commit.leaves {
            // And those that it removes may be gone, which must not fail the next renewal.
            let removed = changes.writes.iter().filter(|write| write.after.is_none());
            for (name, key) in removed.filter_map(|write| Some((&write.name, write.before.as_ref()?.0))) {
                self.own.remove(&RowId { name: name.clone(), key });
            }
        }
        if !sent? {
            self.own.retain(|row| !added.contains(row));
            self.lease.take_if(|_| self.own.is_empty());
            return Ok(false);
        }
        view.apply(commit, changes);
        self.forget_missing_rows(&view, snapshot);
        self.lease.take_if(|_| lease == LeaseChange::End);
        self.last_view = Some(view);
        Ok(true)
    }

    /// A row that the caller has moved or removed is no longer its own. One that has gone missing
    /// still is, so that the next renewal fails.
    fn forget_missing_rows(&mut self, view: &View, snapshot: &Snapshot) {
        let was_there =
            |name: &Name| snapshot.locks.iter().any(|lock| lock.name == *name && lock.find(self.token).is_some());
        self.own.retain(|row| view.has(&row.name, row.key) || !was_there(&row.name));
    }

    fn send(&mut self, changes: &Changes) -> Result<bool> {
        match self.call(async |driver| driver.save(changes).await)? {
            Saved::Yes { overgrown } => self.upkeep.overgrown.extend(overgrown),
            Saved::Conflict => return Ok(false),
        }
        Ok(true)
    }

    /// Sleeps until a notice about one of these tokens, or as [`Store::wait`] does.
    fn listen(&mut self, tokens: &BTreeSet<Token>, fds: &[BorrowedFd], until: Option<Instant>) -> Result<Vec<Notice>> {
        let (Some(runtime), Some(connection)) = (&self.runtime, &mut self.connection) else {
            return Ok(vec![Notice::Disconnected]);
        };
        let matters = |notice: &Notice| match notice {
            Notice::HolderRemoved(_, token) | Notice::Changed(token) => tokens.contains(token),
            Notice::Disconnected => true,
        };
        let notices = &mut connection.notices;
        let next = async {
            loop {
                let notice = notices.recv().await.unwrap_or(Notice::Disconnected);
                if matters(&notice) {
                    return notice;
                }
            }
        };
        let first = runtime.block_on(async {
            anyhow::Ok(tokio::select! {
                notice = next => Some(notice),
                ready = poll::ready(fds, until) => ready.map(|()| None)?,
            })
        })?;
        Ok(first.into_iter().chain(std::iter::from_fn(|| notices.try_recv().ok()).filter(matters)).collect())
    }
}

fn start_runtime() -> Result<Runtime> {
    let mut builder = tokio::runtime::Builder::new_current_thread();
    // Host names are looked up on a thread, which must be gone before the next fork.
    builder.thread_keep_alive(Duration::ZERO);
    thread::note_may_have_others();
    Ok(builder.enable_all().max_io_events_per_tick(16).build()?)
}

impl<D: Driver> Store for Session<D> {
    fn read(&mut self, names: &[Name], scope: Scope) -> Result<Snapshot> {
        Ok(self.load(&self.query(names, scope))?.snapshot(Some(names)))
    }

    fn list(&mut self, waiters: usize) -> Result<Snapshot> {
        Ok(self.load(&Query::Everything { front: waiters })?.snapshot(None))
    }

    fn transact(&mut self, names: &[Name], scope: Scope, decide: Decide) -> Result<()> {
        if let Some(view) = self.reusable_view(scope) {
            let snapshot = view.snapshot(Some(names));
            let commit = decide(&snapshot)?;
            // Only a commit that the server has checked shows that the view was good enough.
            let is_checked = commit.leaves || !commit.conditions.is_empty();
            if is_checked && !commit.is_empty() && self.save(view, &snapshot, commit, Instant::now())? {
                return Ok(());
            }
        }
        let began = Instant::now();
        for conflicts in 0_u32.. {
            let asked = Instant::now();
            let view = self.load(&self.query(names, scope))?;
            let snapshot = view.snapshot(Some(names));
            let commit = decide(&snapshot)?;
            if commit.is_empty() {
                self.forget_missing_rows(&view, &snapshot);
                self.last_view = Some(view);
                return Ok(());
            }
            if self.save(view, &snapshot, commit, asked)? {
                return Ok(());
            }
            if began.elapsed() > self.lease_length / 20 {
                break;
            }
            // Another commit came first. A crowd spreads out, each by its clock's last digits.
            let spread = (asked.elapsed() * ((1 << conflicts.min(10)) - 1)).min(self.lease_length / 10);
            std::thread::sleep(spread / 1024 * (asked.since_boot().subsec_nanos() % 1024));
        }
        // The caller may need to renew before its next try.
        let message = format!("the store {} is too busy; try again", self.shown);
        Err(Outage { patience: Duration::from_secs(60), message }.into())
    }

    fn wait(&mut self, watched: &Watched, fds: &[BorrowedFd], until: Option<Instant>) -> Result<Wakeup> {
        let others = watched.all().map(|(name, record)| RowId { name: name.clone(), key: record.key() });
        let rechecks = others.clone().map(|row| self.last_view.as_ref()?.recheck_at(&row.name, row.key));
        let mut recheck = earliest(rechecks);
        let rows: Vec<_> = self.own.iter().cloned().chain(others).collect();
        match self.call(async |driver| driver.watch(&rows).await)? {
            Watching::AsBefore => {}
            Watching::JustBegun => return Ok(Wakeup::Changed),
            Watching::Polling(interval) => recheck = earliest([recheck, Some(Instant::now() + interval)]),
        }
        let tokens = rows.iter().map(|row| row.key.token()).collect();
        let mut notices = self.listen(&tokens, fds, earliest([until, recheck]))?;
        let is_about =
            |entry: &(Name, Record), it: &Notice| entry.1.is_waiting() && *it == Notice::Changed(entry.1.token);
        let is_distant = |notice| watched.distant.iter().any(|it| !watched.near.contains(it) && is_about(it, notice));
        if !notices.is_empty() && notices.iter().all(is_distant) {
            return Ok(Wakeup::Distant);
        }
        if !notices.is_empty() && notices.iter().all(|notice| watched.all().any(|it| is_about(it, notice))) {
            notices.extend(self.listen(&tokens, fds, earliest([until, Some(Instant::after(LOOK_DELAY))]))?);
        }
        self.only_holders_left = !notices.is_empty();
        for notice in &notices {
            match (notice, &mut self.last_view) {
                (Notice::HolderRemoved(name, token), Some(view)) => view.remove_holder(name, *token),
                _ => self.only_holders_left = false,
            }
        }
        if notices.contains(&Notice::Disconnected) {
            self.connection = None;
        }
        let has_changed = !notices.is_empty() || recheck.is_some_and(Instant::has_passed);
        Ok(if has_changed { Wakeup::Changed } else { Wakeup::Unchanged })
    }

    fn reach(&self) -> Reach {
        Reach::ManyHosts(self.lease_length)
    }

    fn lease(&self) -> Option<Lease> {
        self.lease
    }

    fn renew(&mut self) -> Result<Renewal> {
        // After a grant whose reply was lost, the caller cannot know which of a name's two rows is there.
        let is_certain = |row: &&RowId| self.own.iter().filter(|other| other.name == row.name).count() == 1;
        let own: Vec<_> = self.own.iter().filter(is_certain).cloned().collect();
        let sent = Instant::now();
        let renewal = self.ask_to_renew(&own)?;
        self.lease.iter_mut().filter(|_| renewal == Renewal::Extended).for_each(|lease| lease.renewed = sent);
        Ok(renewal)
    }

    fn take_over(&mut self, own: Vec<(Name, Key)>, lease: Option<Lease>) {
        self.own = own.into_iter().map(|(name, key)| RowId { name, key }).collect();
        self.lease = lease;
    }

    fn own(&self) -> Vec<(Name, Key)> {
        self.own.iter().map(|row| (row.name.clone(), row.key)).collect()
    }

    fn disconnect(&mut self) {
        if let Some((connection, runtime)) = self.connection.take().zip(self.runtime.as_ref()) {
            drop(connection);
            // Its task can then close it in good order, or the server would log each call as a fault.
            runtime.block_on(tokio::task::yield_now());
        }
        // A plain drop would wait for a host lookup that hangs.
        self.runtime.take().into_iter().for_each(Runtime::shutdown_background);
    }

    fn read_log(&mut self, log: Log) -> Result<Vec<Vec<u8>>> {
        Ok(self.call(async |driver| driver.read_log(log).await)?.items)
    }

    fn append(&mut self, log: Log, item: Vec<u8>) -> Result<()> {
        let changes = Changes {
            basis: None,
            writes: Vec::new(),
            conditions: Vec::new(),
            ledgers_read: Vec::new(),
            ledgers: Default::default(),
            appends: vec![(log, item)],
            lease: LeaseChange::None,
            leased: Leased::PerhapsOthers,
        };
        self.send(&changes).map(drop)
    }

    fn compact(&mut self, log: Log, summarize: &dyn Fn(Vec<Vec<u8>>) -> Result<Vec<u8>>) -> Result<()> {
        let read = self.call(async |driver| driver.read_log(log).await)?;
        let summary = summarize(read.items.clone())?;
        self.call(async |driver| driver.compact_log(log, &read, summary).await)
    }

    fn take_upkeep(&mut self) -> Upkeep {
        std::mem::take(&mut self.upkeep)
    }
}

impl<D: Driver> Drop for Session<D> {
    fn drop(&mut self) {
        self.disconnect();
    }
}
