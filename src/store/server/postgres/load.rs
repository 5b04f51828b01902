//! Reading entries, and what their times say of them.

use std::collections::{BTreeMap, BTreeSet};
use std::mem;
use std::time::Duration;

use anyhow::Result;

use super::keys::{self, Range};
use super::statement::{NOW, Parameters, Statement, is_of_this_era};
use super::{Postgres, tidy};
use crate::model::name::Name;
use crate::model::snapshot::{Coverage, Liveness};
use crate::model::stamp::Stamp;
use crate::model::token::Token;
use crate::store::server::driver::{Basis, Loaded, LoadedLock, Query, Row, Shard, Version, outage};

/// One call in this many also looks at a sample of all rows, for dead ones.
const SAMPLING: u64 = 8;
/// On each side of the caller's token.
const SAMPLE_ROWS: usize = 32;
const MOST_NEGLECTED: usize = 24;
/// A caller's first read takes whole locks, if they have fewer rows than this. That is quicker to plan.
const SMALL_LOCK: usize = 8;
/// So that a look at the end of a time finds it over.
const SLACK: Duration = Duration::from_millis(2);

#[derive(Default)]
struct Request {
    names: Vec<Name>,
    /// Ranges to read from their start, with the most rows of each.
    forward: Vec<(Range, usize)>,
    /// Ranges to read from their end.
    backward: Vec<(Range, usize)>,
    sample_near: Option<Token>,
}

impl Request {
    fn of(query: &Query) -> Self {
        let mut request = Self::default();
        match query {
            Query::Everything { .. } => request.forward.push((keys::everything(), usize::MAX)),
            Query::Rows(rows) => {
                request.names.extend(rows.iter().map(|row| row.name.clone()));
                request.forward.extend(rows.iter().map(|row| (keys::only(&row.name, row.key), 1)));
            }
            Query::Locks { names, front, before } => {
                request.names.clone_from(names);
                for name in names {
                    request.forward.extend([(keys::holders(name), usize::MAX), (keys::waiters(name), *front)]);
                    // With the waiter at that place, and one more to show whether any is left out.
                    let ahead =
                        before.map(|(place, ahead)| (keys::waiters_through(name, place), ahead.saturating_add(2)));
                    request.backward.extend(ahead);
                }
            }
        }
        request
    }

    fn whole_if_small(names: &[Name]) -> Self {
        let forward = names.iter().map(|name| (keys::lock(name), SMALL_LOCK)).collect();
        Self { names: names.to_vec(), forward, ..Self::default() }
    }

    /// Any shard tells the time and the era, so there is always one.
    fn shards(&self) -> BTreeSet<Shard> {
        if self.names.is_empty() { [Shard(0)].into() } else { self.names.iter().map(Shard::of).collect() }
    }

    /// The rows of shards and of entries share its columns, and `part` tells them apart.
    fn statement(&self, schema: &str) -> Statement {
        let mut parameters = Parameters::default();
        let shards: Vec<_> = self.shards().iter().map(|shard| parameters.bind(i64::from(shard.0))).collect();
        let mut parts = vec![format!(
            "SELECT 'shard'::text, NULL::bytea, ledger, shard, version, settled_at, {NOW}
             FROM {schema}.shards WHERE shard IN ({}) AND {}",
            shards.join(", "),
            is_of_this_era()
        )];
        let entries = |part: &str, rest: &str| {
            format!(
                "SELECT '{part}'::text, id, entry, version, lease_ends, vanished_until, retained_until
                 FROM {schema}.entries WHERE {rest}"
            )
        };
        for (part, ranges, order) in [("front", &self.forward, "ASC"), ("ahead", &self.backward, "DESC")] {
            for (range, most) in ranges.iter().filter(|(_, most)| *most > 0) {
                let mut rest = parameters.within(range.clone());
                rest.extend(
                    i64::try_from(*most).map(|most| format!(" ORDER BY id {order} LIMIT {}", parameters.bind(most))),
                );
                parts.push(entries(part, &rest));
            }
        }
        if let Some(token) = self.sample_near {
            let token = parameters.bind(token.0.to_vec());
            parts.push(entries("sample", &format!("token >= {token} ORDER BY token LIMIT {SAMPLE_ROWS}")));
            parts.push(entries("sample", &format!("token < {token} ORDER BY token DESC LIMIT {SAMPLE_ROWS}")));
        }
        parameters.of(format!("({})", parts.join(") UNION ALL (")))
    }
}

/// A row of the table `shards`.
struct StoredShard {
    ledger: Option<Vec<u8>>,
    version: Version,
    settled_at: Stamp,
}

/// A row of the table `entries`.
struct Stored {
    id: Vec<u8>,
    bytes: Vec<u8>,
    lease_ends: Stamp,
    vanished_until: Stamp,
    retained_until: Stamp,
}

impl Stored {
    fn of(row: &tokio_postgres::Row) -> Result<Self> {
        Ok(Self {
            id: row.try_get(1)?,
            bytes: row.try_get(2)?,
            lease_ends: Stamp(row.try_get(4)?),
            vanished_until: Stamp(row.try_get(5)?),
            retained_until: Stamp(row.try_get(6)?),
        })
    }

    fn has_lapsed(&self, now: Stamp) -> bool {
        self.lease_ends <= now && (self.lease_ends != Stamp(0) || keys::is_waiter(&self.id))
    }

    /// A lease counts as ended only once [`tidy::end_leases`] has recorded that, since until then
    /// a renewal may be about to commit.
    fn liveness(&self, now: Stamp) -> Liveness {
        if self.lease_ends != Stamp(0) {
            Liveness::Attended
        } else if self.vanished_until > now {
            Liveness::Vanished(self.vanished_until.since(now))
        } else {
            Liveness::Gone
        }
    }

    fn is_dead(&self, now: Stamp) -> bool {
        self.liveness(now) == Liveness::Gone && self.retained_until <= now
    }

    fn into_row(self, now: Stamp) -> Row {
        let (liveness, is_retained) = (self.liveness(now), self.retained_until > now);
        let liveness_changes = (liveness != Liveness::Gone).then(|| self.lease_ends.max(self.vanished_until));
        let next_change = liveness_changes.into_iter().chain(is_retained.then_some(self.retained_until)).min();
        Row { bytes: self.bytes, liveness, is_retained, recheck_in: next_change.map(|time| time.since(now) + SLACK) }
    }
}

#[derive(Default)]
struct Queue {
    /// From the forward ranges.
    front: Vec<Stored>,
    /// From the backward range.
    ahead: Vec<Stored>,
}

impl Queue {
    fn into_lock(self, request: &Request, now: Stamp) -> LoadedLock {
        let was_cut_short = request.backward.first().is_some_and(|&(_, most)| self.ahead.len() == most);
        let furthest = self.ahead.iter().map(|row| &row.id).min();
        let has_gap = was_cut_short && self.front.iter().all(|row| Some(&row.id) != furthest);
        LoadedLock {
            rows: self.front.into_iter().chain(self.ahead).map(|row| row.into_row(now)).collect(),
            coverage: if has_gap { Coverage::Partial } else { Coverage::Complete },
        }
    }
}

#[derive(Default)]
struct Reply {
    now: Stamp,
    shards: BTreeMap<Shard, StoredShard>,
    queues: BTreeMap<Name, Queue>,
    sample: Vec<Stored>,
}

impl Reply {
    fn of(rows: &[tokio_postgres::Row]) -> Result<Self> {
        let mut reply = Self::default();
        for row in rows {
            let part: &str = row.try_get(0)?;
            if part == "shard" {
                let shard = StoredShard {
                    ledger: row.try_get(2)?,
                    version: row.try_get(4)?,
                    settled_at: Stamp(row.try_get(5)?),
                };
                reply.shards.insert(Shard(row.try_get::<_, i64>(3)?.try_into()?), shard);
                reply.now = Stamp(row.try_get(6)?);
                continue;
            }
            let row = Stored::of(row)?;
            match part {
                "sample" => reply.sample.push(row),
                "ahead" => reply.queues.entry(keys::name_of(&row.id)).or_default().ahead.push(row),
                _ => reply.queues.entry(keys::name_of(&row.id)).or_default().front.push(row),
            }
        }
        Ok(reply)
    }

    /// A shard is missing if the store is new, or its row is of an earlier era.
    fn lacks_shards(&self, request: &Request) -> bool {
        self.shards.len() < request.shards().len()
    }

    fn has_lapsed_rows(&self) -> bool {
        let asked_for = self.queues.values().flat_map(|queue| queue.front.iter().chain(&queue.ahead));
        asked_for.chain(&self.sample).any(|row| row.has_lapsed(self.now))
    }

    fn into_loaded(self, request: &Request) -> Result<Loaded> {
        if self.lacks_shards(request) {
            return Err(outage("it has just failed over"));
        }
        let Self { now, shards, queues, sample } = self;
        let settled_at = shards.values().map(|shard| shard.settled_at).max().unwrap_or_default();
        let versions =
            request.names.iter().map(|name| (name.clone(), vec![shards[&Shard::of(name)].version])).collect();
        // Versions keep tickets growing if the clock steps back.
        let next_ticket = shards.values().fold(now.0, |next, shard| next.max(shard.version + 1));
        let dead: BTreeSet<_> =
            sample.iter().filter(|row| row.is_dead(now)).map(|row| keys::name_of(&row.id)).collect();
        Ok(Loaded {
            locks: queues.into_iter().map(|(name, queue)| (name, queue.into_lock(request, now))).collect(),
            ledgers: shards.into_iter().filter_map(|(shard, stored)| Some((shard, stored.ledger?))).collect(),
            basis: Basis { era: settled_at.0.cast_unsigned(), version: 0, versions },
            now,
            next_ticket: next_ticket.cast_unsigned(),
            settling: (settled_at > now).then(|| settled_at.since(now)),
            neglected: dead.into_iter().take(MOST_NEGLECTED).collect(),
        })
    }
}

impl Postgres {
    pub(super) async fn read(&mut self, query: &Query) -> Result<Loaded> {
        if let (Query::Locks { names, .. }, false) = (query, mem::replace(&mut self.has_loaded, true)) {
            let sample_near = self.token.bits().is_multiple_of(SAMPLING).then_some(self.token);
            let request = Request { sample_near, ..Request::whole_if_small(names) };
            let reply = self.ask(&request).await?;
            if reply.queues.values().all(|queue| queue.front.len() < SMALL_LOCK) {
                return reply.into_loaded(&request);
            }
        }
        let request = Request::of(query);
        self.ask(&request).await?.into_loaded(&request)
    }

    /// Records first what it comes upon: a new era, or leases that have run out.
    async fn ask(&mut self, request: &Request) -> Result<Reply> {
        let (schema, lease) = (self.schema(), self.settings.lease);
        let statement = request.statement(&schema);
        let mut reply = Reply::of(&self.run(&statement).await?)?;
        if reply.lacks_shards(request) {
            self.run(&tidy::begin_era(&schema, lease)).await?;
            reply = Reply::of(&self.run(&statement).await?)?;
        }
        if reply.has_lapsed_rows() {
            self.run(&tidy::end_leases(&schema, lease)).await?;
            reply = Reply::of(&self.run(&statement).await?)?;
        }
        Ok(reply)
    }
}
