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

use super::statement::{NOW, Parameters, Statement, is_of_this_era};
use super::{Postgres, keys, logs, micros};
use crate::model::entry::Key;
use crate::model::name::Name;
use crate::model::token::Token;
use crate::store::interface::Log;
use crate::store::server::driver::{Changes, LeaseChange, RowWrite, Saved, Shard, Timer, Version};

const CLOCK: &str = "(SELECT now FROM clock)";
const PASSES: &str = "(SELECT passes FROM guard)";
const VERSION: &str = "(SELECT version FROM next)";
/// The end of the timer whose length is in the column `timer`.
const TIMER_ENDS: &str = "CASE timer WHEN 0::bigint THEN timer ELSE (SELECT now FROM clock) + timer END";

/// Another commit came first.
const CONFLICTS: [SqlState; 3] =
    [SqlState::UNIQUE_VIOLATION, SqlState::T_R_SERIALIZATION_FAILURE, SqlState::T_R_DEADLOCK_DETECTED];

struct Builder<'a> {
    changes: &'a Changes,
    schema: String,
    caller: Token,
    lease: Duration,
    /// By their numbers, with the version that a shard's ledger was read at if the commit rests on that.
    /// A removal breaks no condition, so it needs no shard.
    shards: BTreeMap<Shard, Option<Version>>,
    parameters: Parameters,
    /// The parts of the `WITH`.
    parts: Vec<String>,
}

/// The version of the name's shard when it was loaded.
fn read_at(changes: &Changes, name: &Name) -> Version {
    let versions = changes.basis.as_ref().and_then(|basis| basis.versions.get(name));
    versions.map_or(0, |versions| versions[0])
}

fn old_id(write: &RowWrite) -> Option<Vec<u8>> {
    Some(keys::id(&write.name, write.before.as_ref()?.0))
}

/// Zero for no timer, and `None` to leave it as it is.
fn timer_length(timer: Timer) -> Option<i64> {
    match timer {
        Timer::None => Some(0),
        Timer::Unchanged => None,
        Timer::For(length) => Some(micros(length)),
        Timer::Forever => Some(micros(Duration::MAX)),
    }
}

impl<'a> Builder<'a> {
    fn new(changes: &'a Changes, driver: &Postgres) -> Self {
        let written = changes.writes.iter().filter(|write| write.after.is_some()).map(|write| Shard::of(&write.name));
        let unread = written.chain(changes.ledgers.keys().copied()).map(|shard| (shard, None));
        let read = changes.ledgers_read.iter().map(|name| (Shard::of(name), Some(read_at(changes, name))));
        Self {
            changes,
            schema: driver.schema(),
            caller: driver.token,
            lease: driver.settings.lease,
            shards: unread.chain(read).collect(),
            parameters: Parameters::default(),
            parts: Vec::new(),
        }
    }

    /// The statement returns whether the commit went through, and the logs that are overgrown.
    fn build(mut self, appends: &[(Log, Vec<u8>)]) -> Statement {
        // The time limit keeps backends from piling up behind a lock, after their clients have given up.
        self.part("clock", format!("SELECT {NOW} AS now, set_config('lock_timeout', '5s', true)"));
        let mut passes = format!("{CLOCK} IS NOT NULL");
        for test in [Self::lock_shards, Self::lock_old_rows, Self::find_no_new_rows] {
            passes = test(&mut self, &passes).unwrap_or(passes);
        }
        self.part("guard", format!("SELECT {passes} AS passes"));

        self.write_shards();
        self.remove_rows();
        self.rewrite_rows();
        self.add_rows();
        self.change_lease_of_other_rows();
        let mut overgrown = "'{}'::bigint[]";
        if !appends.is_empty() {
            let append = logs::append(&self.schema, appends, PASSES, &mut self.parameters);
            self.part("appended", append);
            overgrown = "ARRAY(SELECT * FROM appended)";
        }
        let (notify, durability) = (self.notify(), self.durability(appends));
        let parts = self.parts.join(",\n");
        self.parameters.of(format!(
            "WITH {parts} SELECT passes, {overgrown}, {notify}, set_config('synchronous_commit', {durability}, true) FROM guard"
        ))
    }

    fn part(&mut self, name: &str, sql: String) {
        self.parts.push(format!("{name} AS ({sql})"));
    }

    fn shard_numbers(&mut self) -> String {
        self.parameters.bind_each(self.shards.keys().map(|shard| i64::from(shard.0)))
    }

    /// Like the two tests below, it runs only if `earlier` holds, and returns what holds if it has passed too.
    /// Locks are taken in order, so that commits do not deadlock.
    fn lock_shards(&mut self, earlier: &str) -> Option<String> {
        self.shards.first_key_value()?;
        let (schema, numbers) = (self.schema.clone(), self.shard_numbers());
        let mut tests = format!("{earlier} AND shard = ANY({numbers})");
        if !self.changes.ledgers_read.is_empty() {
            let read_at = self.parameters.bind_each(self.shards.values().map(|read| read.unwrap_or(Version::MAX)));
            tests += &format!(
                " AND {} AND ledger_version <= ({read_at})[array_position({numbers}, shard)]",
                is_of_this_era()
            );
        }
        if !self.changes.conditions.is_empty() {
            tests += &format!(
                " AND version = (SELECT version FROM {schema}.shards AS seen WHERE seen.shard = shards.shard)"
            );
        }
        // Following the clock keeps versions growing even if a crash loses the last commits.
        let next = format!(
            "SELECT greatest(max(version) + 1, {CLOCK}) AS version, count(*)
             FROM (SELECT version FROM {schema}.shards WHERE {tests} ORDER BY shard FOR UPDATE) AS locked"
        );
        self.part("next", next);
        Some(format!("(SELECT count FROM next) = {}", self.parameters.bind(self.shards.len() as i64)))
    }

    fn lock_old_rows(&mut self, earlier: &str) -> Option<String> {
        let with_bytes = |write: &'a RowWrite| Some((old_id(write)?, &write.before.as_ref()?.1));
        let old: Vec<_> = self.changes.writes.iter().filter_map(with_bytes).collect();
        old.first()?;
        let ids = self.parameters.bind_each(old.iter().map(|(id, _)| id.clone()));
        let wholes = self.parameters.bind_each(old.iter().map(|(id, bytes)| [id.as_slice(), bytes].concat()));
        let mut tests = format!("{earlier} AND id = ANY({ids}) AND id || entry = ANY({wholes})");
        if self.changes.lease == LeaseChange::Require {
            tests += &format!(" AND (token <> {} OR lease_ends > {CLOCK})", self.caller());
        }
        let (schema, count) = (&self.schema, self.parameters.bind(old.len() as i64));
        Some(format!(
            "(SELECT count(*) FROM (SELECT FROM {schema}.entries WHERE {tests} ORDER BY id FOR UPDATE) AS old) = {count}"
        ))
    }

    fn find_no_new_rows(&mut self, earlier: &str) -> Option<String> {
        let (changes, schema) = (self.changes, &self.schema);
        changes.conditions.first()?;
        let ranges = || changes.conditions.iter().map(|(name, condition)| keys::covered_by(name, *condition));
        let starts = self.parameters.bind_each(ranges().map(|range| range.start));
        let ends = self.parameters.bind_each(ranges().map(|range| range.end));
        let versions = self.parameters.bind_each(changes.conditions.iter().map(|(name, _)| read_at(changes, name)));
        Some(format!(
            "{earlier} AND NOT EXISTS (
                 SELECT FROM unnest({starts}, {ends}, {versions}) AS ranges (start, beyond, read_at)
                 WHERE (SELECT true FROM {schema}.entries WHERE id >= start AND id < beyond AND version > read_at LIMIT 1))"
        ))
    }

    fn write_shards(&mut self) {
        if self.shards.is_empty() {
            return;
        }
        let numbers = self.shard_numbers();
        let ledgers =
            self.parameters.bind_each(self.shards.keys().map(|shard| self.changes.ledgers.get(shard).cloned()));
        let (schema, ledger) = (&self.schema, format!("({ledgers})[array_position({numbers}, shard)]"));
        let update = format!(
            "UPDATE {schema}.shards SET version = {VERSION}, ledger = coalesce({ledger}, ledger),
                 ledger_version = CASE WHEN {ledger} IS NULL THEN ledger_version ELSE {VERSION} END
             WHERE {PASSES} AND shard = ANY({numbers})"
        );
        self.part("versioned", update);
    }

    fn remove_rows(&mut self) {
        let ids: Vec<_> = self.changes.writes.iter().filter(|write| write.after.is_none()).filter_map(old_id).collect();
        if !ids.is_empty() {
            let ids = self.parameters.bind(ids);
            self.part("removed", format!("DELETE FROM {}.entries WHERE {PASSES} AND id = ANY({ids})", self.schema));
        }
    }

    /// The new ids, entries and timers of these writes, as arguments for `unnest`.
    fn new_rows(&mut self, writes: &[&RowWrite]) -> String {
        let new = || writes.iter().filter_map(|write| Some((&write.name, write.after.as_ref()?)));
        let ids = self.parameters.bind_each(new().map(|(name, (key, ..))| keys::id(name, *key)));
        let entries = self.parameters.bind_each(new().map(|(_, (_, bytes, _))| bytes.clone()));
        let timers = self.parameters.bind_each(new().map(|(_, (.., timer))| timer_length(*timer)));
        format!("{ids}, {entries}, {timers}")
    }

    fn rewrite_rows(&mut self) {
        let writes: Vec<_> =
            self.changes.writes.iter().filter(|it| it.before.is_some() && it.after.is_some()).collect();
        if writes.is_empty() {
            return;
        }
        let (ids, new_rows) =
            (self.parameters.bind_each(writes.iter().copied().filter_map(old_id)), self.new_rows(&writes));
        let lease = self.new_lease().map_or(String::new(), |(follows, ends)| {
            format!(", lease_ends = CASE WHEN {follows} THEN {ends} ELSE lease_ends END")
        });
        let update = format!(
            "UPDATE {}.entries SET version = {VERSION}{lease}, (id, entry, retained_until) = (
                 SELECT new_id, new_entry, coalesce({TIMER_ENDS}, retained_until)
                 FROM unnest({ids}, {new_rows}) AS writes (old_id, new_id, new_entry, timer) WHERE old_id = id)
             WHERE {PASSES} AND id = ANY({ids})",
            self.schema
        );
        self.part("rewritten", update);
    }

    fn add_rows(&mut self) {
        let writes: Vec<_> =
            self.changes.writes.iter().filter(|it| it.before.is_none() && it.after.is_some()).collect();
        if writes.is_empty() {
            return;
        }
        let tokens = || writes.iter().filter_map(|write| Some(write.after.as_ref()?.0.token()));
        let has_lease = |token| token == self.caller && self.changes.lease == LeaseChange::Begin;
        let leases: Vec<_> = tokens().map(|token| has_lease(token).then_some(micros(self.lease))).collect();
        let leases = self.parameters.bind(leases);
        let (tokens, new_rows) =
            (self.parameters.bind_each(tokens().map(|token| token.0.to_vec())), self.new_rows(&writes));
        let insert = format!(
            "INSERT INTO {}.entries
             SELECT id, token, {VERSION}, coalesce({CLOCK} + lease, 0), 0, coalesce({TIMER_ENDS}, 0), entry
             FROM unnest({tokens}, {leases}, {new_rows}) AS writes (token, lease, id, entry, timer) WHERE {PASSES}",
            self.schema
        );
        self.part("added", insert);
    }

    fn caller(&mut self) -> String {
        self.parameters.bind(self.caller.0.to_vec())
    }

    /// If the commit changes the caller's lease: the test for a row that follows it, and when it ends.
    fn new_lease(&mut self) -> Option<(String, String)> {
        let ends = match self.changes.lease {
            LeaseChange::None | LeaseChange::Require => return None,
            LeaseChange::Begin => format!("{CLOCK} + {}", self.parameters.bind(micros(self.lease))),
            LeaseChange::End => "0".into(),
        };
        Some((format!("token = {} AND lease_ends > {CLOCK}", self.caller()), ends))
    }

    fn change_lease_of_other_rows(&mut self) {
        let Some((follows, ends)) = self.new_lease() else { return };
        let (schema, ids) = (&self.schema, self.parameters.bind_each(self.changes.writes.iter().filter_map(old_id)));
        let update = format!(
            "UPDATE {schema}.entries SET lease_ends = {ends} WHERE {PASSES} AND {follows} AND id <> ALL({ids})"
        );
        self.part("leased", update);
    }

    /// Nobody watches a row that is new.
    fn notify(&mut self) -> String {
        let notice = |write: &RowWrite| {
            let (key, _) = write.before.as_ref()?;
            let removes_holder = matches!(key, Key::Holder(..)) && write.after.is_none();
            Some((
                keys::channel(key.token()),
                if removes_holder { keys::removal_payload(&write.name) } else { String::new() },
            ))
        };
        let (channels, payloads): (Vec<_>, Vec<_>) = self.changes.writes.iter().filter_map(notice).unzip();
        if channels.is_empty() {
            return "NULL".into();
        }
        let (channels, payloads) = (self.parameters.bind(channels), self.parameters.bind(payloads));
        format!(
            "(SELECT count(pg_notify(channel, payload)) FROM unnest({channels}, {payloads}) AS notices (channel, payload) WHERE passes)"
        )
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
    let overgrown: Vec<Option<i64>> = row.try_get(1)?;
    let logs = changes.appends.iter().map(|(log, _)| *log);
    Ok(Saved::Yes { overgrown: logs.filter(|log| overgrown.contains(&Some(logs::number(*log)))).collect() })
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
