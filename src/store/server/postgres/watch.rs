//! Who stays connected and listens, and how often the others poll.
//!
//! Holders and the front of each queue may listen, on up to 40% of the server's connections, but
//! nobody behind a pooler. The rest look the more often the nearer they are to the front, and
//! apply again each time.

use std::collections::BTreeMap;
use std::mem;
use std::time::Duration;

use anyhow::{Context, Result};

use super::statement::Parameters;
use super::{Postgres, keys};
use crate::model::acquire::NEAR;
use crate::model::commit::Condition;
use crate::model::entry::Key;
use crate::model::name::Name;
use crate::model::queue::Place;
use crate::store::interface::Log;
use crate::store::server::driver::{Changes, LeaseChange, Leased, RowId, RowWrite, Shard, Timer, Watching};
use crate::sys::clock::Instant;

/// Each notification wakes every backend that listens, so only this many of a queue do.
const LISTENING_WAITERS: u32 = 32;
/// The permits to listen, in percent of `max_connections`.
const PERMITS: u32 = 30;
/// More are there for holders and those near the front, so that long queues cannot take them all.
const PERMITS_AT_FRONT: u32 = 40;
/// A permit is an advisory lock that ends with the session. This is their class, "mutx" in ASCII.
const PERMIT_CLASS: u32 = 0x6d75_7478;
/// Counting further would not change [`LONGEST_INTERVAL`].
const MOST_COUNTED: u32 = 100;

/// The time between looks, for each place in the queue.
const INTERVAL_PER_PLACE: Duration = Duration::from_millis(20);
/// Looks that come faster than this keep their connection, which only a pooler can afford.
const SHORTEST_RECONNECTION: Duration = Duration::from_millis(250);
const HOLDER_INTERVAL: Duration = Duration::from_secs(1);
/// A waiter with the default lease connects this often anyway, to renew it.
const LONGEST_INTERVAL: Duration = Duration::from_secs(2);

#[derive(Default)]
pub struct Polls {
    /// When the next look is due, and the interval that led to it.
    next: Option<(Instant, Duration)>,
    /// How many waiters are ahead, and since when.
    position: Option<(u32, Instant)>,
}

impl Polls {
    pub fn note_load(&mut self) {
        self.next.take_if(|(due, _)| due.has_passed());
    }

    pub fn make_due(&mut self) {
        self.next.iter_mut().for_each(|(due, _)| *due = Instant::now());
    }

    /// A queue that stands still is looked at less often, down to a quarter.
    fn waiter_interval(&mut self, ahead: u32, shortest: Duration) -> Duration {
        self.position.take_if(|(before, _)| *before != ahead);
        let (_, since) = self.position.get_or_insert_with(|| (ahead, Instant::now()));
        let usual = (INTERVAL_PER_PLACE * (ahead + 1)).max(shortest);
        (since.elapsed() / 4).clamp(usual, usual * 4).min(LONGEST_INTERVAL)
    }
}

impl Postgres {
    pub(super) async fn listen_or_poll(&mut self, rows: &[RowId]) -> Result<Watching> {
        if self.polls.next.is_none() && !self.connection().await?.may_listen() {
            self.polls.next = self.apply_to_listen(rows).await?.map(|interval| (Instant::after(interval), interval));
        }
        if let Some((due, interval)) = self.polls.next {
            self.connection.take_if(|_| interval >= SHORTEST_RECONNECTION && !due.has_passed());
            return Ok(Watching::Polling(due.remaining()));
        }
        let connection = self.connection().await?;
        let watching = connection.listen(rows.iter().map(|row| row.key.token()).collect()).await?;
        // The caller is about to sleep, so now there is time.
        if matches!(watching, Watching::AsBefore) && !mem::replace(&mut connection.has_planned_hand_off, true) {
            self.plan_hand_off(rows).await?;
        }
        Ok(watching)
    }

    /// Planning is most of what a commit costs, so this sends a grant and a release ahead of time.
    /// They have the usual form and are for no lock, so they fail.
    async fn plan_hand_off(&mut self, rows: &[RowId]) -> Result<()> {
        let (name, holder) = (Name::unchecked(""), Key::Holder(1, self.token));
        let write = |after| vec![RowWrite { name: name.clone(), before: Some((holder, Vec::new())), after }];
        let release = || Changes {
            basis: None,
            writes: write(None),
            conditions: Vec::new(),
            ledgers_read: Vec::new(),
            ledgers: BTreeMap::new(),
            appends: vec![(Log::History(0), Vec::new())],
            lease: LeaseChange::End,
            leased: Leased::OnlyTheWritten,
        };
        if let Some((_, place)) = self.own_place(rows) {
            let conditions = [Condition::NoNewHolder, Condition::NoNewWaiterAheadOf(place)];
            let grant = Changes {
                writes: write(Some((holder, Vec::new(), Timer::None))),
                conditions: conditions.map(|condition| (name.clone(), condition)).into(),
                ledgers: [(Shard::of(&name), Vec::new())].into(),
                ledgers_read: vec![name.clone()],
                appends: Vec::new(),
                lease: LeaseChange::Require,
                ..release()
            };
            self.write(&grant).await?;
        }
        self.write(&release()).await.map(drop)
    }

    /// In the first of its queues, if the caller waits.
    fn own_place<'a>(&self, rows: &'a [RowId]) -> Option<(&'a Name, Place)> {
        rows.iter().find_map(|row| match row.key {
            Key::Waiter(place) if place.token == self.token => Some((&row.name, place)),
            _ => None,
        })
    }

    /// Returns how soon to look again, if the caller may not listen.
    async fn apply_to_listen(&mut self, rows: &[RowId]) -> Result<Option<Duration>> {
        let waiting = self.own_place(rows).map(|(name, place)| keys::waiters_before(name, place));
        let (schema, mut parameters) = (self.schema(), Parameters::default());
        let is_ahead = parameters.within(waiting.clone().unwrap_or_default());
        let application = parameters.bind(self.settings.application_name(self.token));
        // Setting null gives the value that the session began with. A pooler's was not begun for this caller.
        let sql = format!(
            "WITH standing AS (
                 SELECT count(*) AS ahead, set_config('application_name', NULL, true) <> {application} AS is_pooled
                 FROM (SELECT FROM {schema}.entries WHERE {is_ahead} LIMIT {MOST_COUNTED}) AS waiters)
             SELECT ahead, is_pooled, (
                 SELECT pg_backend_pid()
                 FROM generate_series(current_setting('max_connections')::int * CASE
                     WHEN is_pooled OR ahead >= {LISTENING_WAITERS} THEN 0
                     WHEN ahead >= {NEAR} THEN {PERMITS}
                     ELSE {PERMITS_AT_FRONT} END / 100, 1, -1) AS permit
                 WHERE pg_try_advisory_lock({PERMIT_CLASS}, permit) LIMIT 1) AS listener
             FROM standing"
        );
        let answer = self.run(&parameters.of(sql)).await?;
        let answer = answer.first().context("the server returned no row")?;
        if let Some(backend) = answer.try_get("listener")? {
            self.connection().await?.allow_listening(backend);
            return Ok(None);
        }
        let ahead = answer.try_get::<_, i64>("ahead")?.try_into()?;
        let shortest = if answer.try_get("is_pooled")? { Duration::ZERO } else { SHORTEST_RECONNECTION };
        Ok(Some(waiting.map_or(HOLDER_INTERVAL, |_| self.polls.waiter_interval(ahead, shortest))))
    }
}
