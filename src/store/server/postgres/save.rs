//! A commit, as one statement.
//!
//! It locks its shards, and then the rows that it replaces. Its part `guard` says whether all
//! conditions hold, and every write depends on that. A statement sees the rows that it locks as
//! they are now, but all others as they were at its start. So a commit that must find no new rows
//! also fails if it had to wait for another commit in its shards.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::{Context, Result};
use tokio_postgres::Row;
use tokio_postgres::error::SqlState;

use super::keys::Range;
use super::statement::{NOW, Parameters, Statement, is_of_this_era};
use super::{Postgres, keys, logs, micros};
use crate::model::entry::Key;
use crate::model::name::Name;
use crate::model::token::Token;
use crate::store::interface::Log;
use crate::store::server::driver::{Changes, LeaseChange, Leased, RowWrite, Saved, Shard, Timer, Version};

/// Another commit came first.
const CONFLICTS: [SqlState; 3] =
    [SqlState::UNIQUE_VIOLATION, SqlState::T_R_SERIALIZATION_FAILURE, SqlState::T_R_DEADLOCK_DETECTED];

struct Builder<'a> {
    changes: &'a Changes,
    schema: String,
    caller: Token,
    lease: Duration,
    parameters: Parameters,
    /// The parts of the `WITH`.
    parts: Vec<String>,
}

/// The version of the name's shard when it was loaded.
fn read_at(changes: &Changes, name: &Name) -> Version {
    let versions = changes.basis.as_ref().and_then(|basis| basis.versions.get(name));
    versions.map_or(0, |versions| versions[0])
}

/// The shards to lock, each with the version that its ledger was read at if the commit rests on that.
/// A removal breaks no condition, so it needs no shard.
fn shards(changes: &Changes) -> BTreeMap<Shard, Option<Version>> {
    let written = changes.writes.iter().filter(|write| write.after.is_some()).map(|write| Shard::of(&write.name));
    let unread = written.chain(changes.ledgers.keys().copied()).map(|shard| (shard, None));
    unread.chain(changes.ledgers_read.iter().map(|name| (Shard::of(name), Some(read_at(changes, name))))).collect()
}

/// The ranges that must have no row above a version. Two that touch are of one name, and are joined.
fn unwritten_ranges(changes: &Changes) -> Vec<(Range, Version)> {
    let mut ranges = Vec::<(Range, Version)>::new();
    for (name, condition) in &changes.conditions {
        let range = keys::covered_by(name, *condition);
        match ranges.last_mut().filter(|(last, _)| last.end == range.start) {
            Some((last, _)) => last.end = range.end,
            None => ranges.push((range, read_at(changes, name))),
        }
    }
    ranges
}

/// The ids and bytes of the rows that the commit replaces, in order.
fn old_rows(changes: &Changes) -> BTreeMap<Vec<u8>, (Key, &[u8])> {
    let old = changes.writes.iter().filter_map(|write| Some((&write.name, write.before.as_ref()?)));
    old.map(|(name, (key, bytes))| (keys::id(name, *key), (*key, bytes.as_slice()))).collect()
}

impl<'a> Builder<'a> {
    fn new(changes: &'a Changes, driver: &Postgres) -> Self {
        let (schema, lease) = (driver.schema(), driver.settings.lease);
        Self { changes, schema, caller: driver.token, lease, parameters: Parameters::default(), parts: Vec::new() }
    }

    /// The statement returns whether the commit went through, and then the position of each append.
    fn build(mut self, appends: &[(Log, Vec<u8>)]) -> Statement {
        let (changes, shards) = (self.changes, shards(self.changes));
        self.guard(&shards);
        shards.into_keys().for_each(|shard| self.write_shard(shard));
        changes.writes.iter().for_each(|write| self.write_row(write));
        self.change_lease_of_other_rows();
        let mut columns = vec!["passes".to_owned()];
        for (log, item) in appends {
            let append = logs::append(&self.schema, *log, item, &mut self.parameters);
            columns.push(format!("(SELECT position FROM {})", self.part(&append)));
        }
        columns.push(format!("set_config('synchronous_commit', {}, true)", self.durability(appends)));
        self.parameters.of(format!("WITH {} SELECT {} FROM guard", self.parts.join(",\n"), columns.join(", ")))
    }

    /// Returns its name.
    fn part(&mut self, sql: &str) -> String {
        let name = format!("part_{}", self.parts.len());
        self.parts.push(format!("{name} AS ({sql})"));
        name
    }

    /// One row: the time as `now`, the commit's version as `next`, and whether it `passes`.
    /// `CASE` takes the locks in order, so that commits do not deadlock.
    fn guard(&mut self, shards: &BTreeMap<Shard, Option<Version>>) {
        let locked: Vec<_> = shards.iter().map(|(&shard, &read_at)| self.lock_shard(shard, read_at)).collect();
        let mut failures: Vec<_> = locked.iter().map(|shard| format!("NOT EXISTS (SELECT FROM {shard})")).collect();
        for (id, (key, bytes)) in old_rows(self.changes) {
            failures.push(format!("NOT EXISTS ({})", self.lock_row(id, key, bytes)));
        }
        for (range, read_at) in unwritten_ranges(self.changes) {
            let (within, read_at) = (self.parameters.within(range), self.parameters.bind(read_at));
            failures
                .push(format!("EXISTS (SELECT FROM {}.entries WHERE {within} AND version > {read_at})", self.schema));
        }
        let cases: String = failures.iter().map(|failure| format!("WHEN {failure} THEN false ")).collect();
        // Following the clock keeps versions growing even if a crash loses the last commits.
        let versions: String = locked.iter().map(|shard| format!(", (SELECT next FROM {shard})")).collect();
        // The time limit keeps backends from piling up behind a lock, after their clients have given up.
        self.parts.push(format!(
            "guard AS (SELECT CASE WHEN now IS NULL THEN false {cases}ELSE true END AS passes, now, greatest(now{versions}) AS next
             FROM (SELECT {NOW} AS now, set_config('lock_timeout', '5s', true)) AS clock)"
        ));
    }

    /// Returns the name of a part that has a row if the shard is as it must be.
    fn lock_shard(&mut self, shard: Shard, read_at: Option<Version>) -> String {
        let (schema, number) = (&self.schema, self.parameters.bind(i64::from(shard.0)));
        let mut tests = format!("shard = {number}");
        if let Some(read_at) = read_at {
            tests += &format!(" AND {} AND ledger_version <= {}", is_of_this_era(), self.parameters.bind(read_at));
        }
        if !self.changes.conditions.is_empty() {
            tests += &format!(" AND version = (SELECT version FROM {schema}.shards WHERE shard = {number})");
        }
        let one = self.parameters.bind(1);
        self.part(&format!("SELECT version + {one} AS next FROM {schema}.shards WHERE {tests} FOR UPDATE"))
    }

    fn lock_row(&mut self, id: Vec<u8>, key: Key, bytes: &[u8]) -> String {
        let (id, bytes) = (self.parameters.bind(id), self.parameters.bind(bytes.to_vec()));
        let needs_lease = self.changes.lease == LeaseChange::Require && key.token() == self.caller;
        let lease = if needs_lease { " AND lease_ends > now" } else { "" };
        format!("SELECT FROM {}.entries WHERE id = {id} AND entry = {bytes}{lease} FOR UPDATE", self.schema)
    }

    fn write_shard(&mut self, shard: Shard) {
        let ledger = self.changes.ledgers.get(&shard).map(|ledger| self.parameters.bind(ledger.clone()));
        let ledger = ledger.map(|ledger| format!(", ledger = {ledger}, ledger_version = next")).unwrap_or_default();
        let (schema, number) = (&self.schema, self.parameters.bind(i64::from(shard.0)));
        self.part(&format!(
            "UPDATE {schema}.shards SET version = next{ledger} FROM guard WHERE passes AND shard = {number}"
        ));
    }

    fn write_row(&mut self, RowWrite { name, before, after }: &RowWrite) {
        let sql = match (before, after) {
            (Some((old, _)), None) => self.remove(name, *old),
            (Some((old, _)), Some(after)) => self.rewrite(name, *old, after),
            (None, Some(after)) => self.add(name, after),
            (None, None) => return,
        };
        self.part(&sql);
    }

    fn remove(&mut self, name: &Name, old: Key) -> String {
        let payload = if let Key::Holder(..) = old { keys::removal_payload(name) } else { String::new() };
        let rest = self.pick_and_announce(name, old, payload);
        format!("DELETE FROM {}.entries USING guard {rest}", self.schema)
    }

    fn rewrite(&mut self, name: &Name, old: Key, (key, bytes, timer): &(Key, Vec<u8>, Timer)) -> String {
        let (id, bytes) = (self.parameters.bind(keys::id(name, *key)), self.parameters.bind(bytes.clone()));
        let mut columns = format!("id = {id}, entry = {bytes}, version = next");
        columns.extend(self.timer_end(*timer).map(|end| format!(", retained_until = {end}")));
        if let Some(end) = (old.token() == self.caller).then(|| self.new_lease_end()).flatten() {
            columns += &format!(", lease_ends = CASE WHEN lease_ends > now THEN {end} ELSE lease_ends END");
        }
        let rest = self.pick_and_announce(name, old, String::new());
        format!("UPDATE {}.entries SET {columns} FROM guard {rest}", self.schema)
    }

    /// Nobody watches a row that is new, so it needs no notice.
    fn add(&mut self, name: &Name, (key, bytes, timer): &(Key, Vec<u8>, Timer)) -> String {
        let [id, token, bytes] =
            [keys::id(name, *key), key.token().0.to_vec(), bytes.clone()].map(|value| self.parameters.bind(value));
        let zero = self.parameters.bind(0);
        let lease_end = (key.token() == self.caller).then(|| self.new_lease_end()).flatten().unwrap_or(zero.clone());
        let timer_end = self.timer_end(*timer).unwrap_or(zero.clone());
        format!(
            "INSERT INTO {}.entries SELECT {id}, {token}, next, {lease_end}, {zero}, {timer_end}, {bytes} FROM guard WHERE passes",
            self.schema
        )
    }

    /// The end of a statement that changes this row.
    fn pick_and_announce(&mut self, name: &Name, old: Key, payload: String) -> String {
        let (id, channel) =
            (self.parameters.bind(keys::id(name, old)), self.parameters.bind(keys::channel(old.token())));
        format!("WHERE passes AND id = {id} RETURNING pg_notify({channel}, {})", self.parameters.bind(payload))
    }

    fn in_future(&mut self, time: Duration) -> String {
        format!("now + {}", self.parameters.bind(micros(time)))
    }

    /// `None` to leave it as it is.
    fn timer_end(&mut self, timer: Timer) -> Option<String> {
        match timer {
            Timer::Unchanged => None,
            Timer::None | Timer::For(Duration::ZERO) => Some(self.parameters.bind(0)),
            Timer::For(length) => Some(self.in_future(length)),
            Timer::Forever => Some(self.in_future(Duration::MAX)),
        }
    }

    /// `None` if the commit leaves the caller's lease as it is.
    fn new_lease_end(&mut self) -> Option<String> {
        match self.changes.lease {
            LeaseChange::None | LeaseChange::Require => None,
            LeaseChange::Begin => Some(self.in_future(self.lease)),
            LeaseChange::End => Some(self.parameters.bind(0)),
        }
    }

    fn change_lease_of_other_rows(&mut self) {
        let may_have_others = self.changes.leased == Leased::PerhapsOthers;
        let Some(end) = may_have_others.then(|| self.new_lease_end()).flatten() else { return };
        let (schema, caller) = (&self.schema, self.parameters.bind(self.caller.0.to_vec()));
        let written = self.parameters.bind(old_rows(self.changes).into_keys().collect::<Vec<_>>());
        self.part(&format!(
            "UPDATE {schema}.entries SET lease_ends = {end} FROM guard
             WHERE passes AND token = {caller} AND lease_ends > now AND id <> ALL({written})"
        ));
    }

    /// The commit waits for the disk, whatever the database's setting, unless a crash may lose it.
    /// That is so when a caller joins or leaves: a lost waiter joins again, and a row that comes
    /// back ends with its lease.
    fn durability(&self, appends: &[(Log, Vec<u8>)]) -> &'static str {
        let may_be_lost = |write: &RowWrite| match (&write.before, &write.after) {
            (None, Some((Key::Waiter(_), ..))) => true,
            (Some((key, _)), None) => key.token() == self.caller && self.changes.lease == LeaseChange::End,
            _ => false,
        };
        let has_success = appends.iter().any(|(log, _)| matches!(log, Log::Periods(_)));
        if self.changes.ledgers.is_empty() && self.changes.writes.iter().all(may_be_lost) && !has_success {
            return "'off'";
        }
        "CASE WHEN passes THEN replace(current_setting('synchronous_commit'), 'off', 'on') ELSE 'off' END"
    }
}

fn outcome(changes: &Changes, rows: &[Row]) -> Result<Saved> {
    let row = rows.first().context("the server returned no row")?;
    if !row.try_get(0)? {
        return Ok(Saved::Conflict);
    }
    let appends = changes.appends.iter().zip(1_usize..);
    let overgrown = appends.filter(|&(_, column)| row.try_get(column).is_ok_and(logs::is_due_for_compaction));
    Ok(Saved::Yes { overgrown: overgrown.map(|((log, _), _)| *log).collect() })
}

impl Postgres {
    pub(super) async fn write(&mut self, changes: &Changes) -> Result<Saved> {
        let is_conflict = |code: &SqlState| changes.basis.is_some() && CONFLICTS.contains(code);
        let statement = Builder::new(changes, self).build(&changes.appends);
        let mut result = self.connection().await?.run(&statement).await;
        // History that cannot be written must not keep a lock held.
        let was_refused = result.as_ref().is_err_and(|failure| failure.code().is_some_and(|code| !is_conflict(code)));
        if was_refused && !changes.appends.is_empty() && !changes.writes.is_empty() {
            let statement = Builder::new(changes, self).build(&[]);
            result = self.connection().await?.run(&statement).await;
        }
        match result {
            Ok(rows) => outcome(changes, &rows),
            Err(failure) if failure.code().is_some_and(is_conflict) => Ok(Saved::Conflict),
            Err(failure) => Err(self.connection().await?.explain(failure)),
        }
    }
}
