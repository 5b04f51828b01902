//! Noticing that a Redis may have lost writes, and for how long that makes it unsafe to grant.
//!
//! The store records which server it was last seen on. A restart, a promotion or a flush begins a
//! new era, and leases that the new era knows nothing of may still be running:
//!
//! - After a restart or a flush, they were last renewed before it.
//! - After a promotion, the old primary may go on renewing and granting. `SENTINEL FAILOVER` leaves
//!   it a primary for about 12 seconds, during which it can tell only that a replica has gone. So
//!   the new primary waits until the old one is among its replicas, or [`STEP_DOWN`] is over.
//!
//! Nothing is granted, and no lease ends, until one lease after that.

use std::time::Duration;

use minicbor::{Decode, Encode};

use super::info::{self, Mode, Replication, Server};

/// Twice what Sentinel takes to turn the old primary into a replica.
pub const STEP_DOWN: Duration = Duration::from_secs(25);

/// Milliseconds on the server's wall clock.
pub type Millis = u64;

/// Which server the store is on. 0.1.0 keeps this too, by the same rules.
#[derive(Clone, Debug, PartialEq, Encode, Decode)]
#[cbor(map)]
pub struct Era {
    /// Since when the server has had every write. It also tells this era from others.
    #[n(0)]
    pub since: Millis,
    #[n(1)]
    pub run: String,
    #[n(2)]
    pub predecessor: String,
}

/// What the store knows about its server.
#[derive(Clone, Debug, PartialEq, Encode, Decode)]
#[cbor(map)]
pub struct Record {
    #[n(0)]
    pub era: Era,
    /// The last moment at which a lease may have been renewed without this server knowing.
    #[n(1)]
    pub renewed_until: Millis,
    /// The address of the primary before, until it has been seen as a replica.
    #[n(2)]
    old_primary: Option<String>,
    /// By these two, the next primary will know this one.
    #[n(3)]
    replication_id: String,
    #[n(4)]
    address: Option<String>,
    #[n(5)]
    replicas: usize,
    #[n(6)]
    replica_lost_at: Option<Millis>,
    /// It stays set, since Sentinels disconnect for a moment in a failover.
    #[n(7)]
    has_sentinels: bool,
}

/// One look at a server.
pub struct Observation {
    pub now: Millis,
    pub server: Server,
    pub replication: Replication,
    /// Whether its keys may have been deleted since it started.
    pub was_flushed: bool,
    /// Whether Sentinels are connected to it.
    pub has_sentinels: bool,
}

fn millis(duration: Duration) -> Millis {
    duration.as_millis().try_into().unwrap_or(Millis::MAX)
}

impl Era {
    pub fn current(stored: Option<&Self>, seen: &Observation) -> Self {
        let Observation { now, server, replication, .. } = seen;
        let has_same_predecessor = stored.is_some_and(|stored| stored.predecessor == replication.predecessor);
        let since = match stored {
            Some(stored) if has_same_predecessor && stored.run == server.run && stored.since <= now + 1000 => {
                return stored.clone();
            }
            _ if seen.was_flushed || (replication.was_promoted() && !has_same_predecessor) => *now,
            _ => stored.map_or(0, |stored| stored.since).min(*now) + 1,
        };
        let started = now.saturating_sub(millis(server.uptime));
        Self { since: since.max(started), run: server.run.clone(), predecessor: replication.predecessor.clone() }
    }
}

impl Record {
    pub fn current(stored: Option<&Self>, era: Era, seen: &Observation) -> Self {
        let Observation { now, server, replication, .. } = seen;
        let mut record =
            stored.filter(|stored| stored.era == era).cloned().unwrap_or_else(|| Self::begin(stored, era, seen));
        if record.replication_id != replication.id {
            // A primary takes a new id for its first replica, which may have come and gone unseen.
            record.replicas = record.replicas.max(replication.has_backlog.into());
            record.replication_id.clone_from(&replication.id);
            record.address.clone_from(&server.address);
        }
        let is_replica =
            |address: &mut String| info::endpoint(address).is_some_and(|it| replication.replicas.contains(&it));
        if record.old_primary.take_if(is_replica).is_some() {
            record.renewed_until = record.renewed_until.min(*now);
        }
        if replication.replicas.len() < record.replicas {
            record.replica_lost_at = Some(*now);
        }
        record.replicas = replication.replicas.len();
        record.has_sentinels |= seen.has_sentinels;
        record
    }

    fn begin(before: Option<&Self>, era: Era, seen: &Observation) -> Self {
        let Observation { server, replication, .. } = seen;
        let is_promotion =
            replication.was_promoted() && before.is_none_or(|before| before.era.predecessor != era.predecessor);
        // The old primary of a cluster steps down as soon as it hears of the new one.
        let step_down = if is_promotion && server.mode != Mode::Cluster { millis(STEP_DOWN) } else { 0 };
        let old_primary = before.filter(|before| before.replication_id == replication.predecessor);
        let own_limit = era.since + step_down;
        // A failover can come before the one before it is over, and then two old primaries are in doubt.
        let earlier_limit = before.map_or(0, |before| before.renewed_until).min(era.since + millis(STEP_DOWN));
        Self {
            renewed_until: own_limit.max(earlier_limit),
            old_primary: old_primary.filter(|_| earlier_limit <= era.since).and_then(|it| it.address.clone()),
            era,
            replication_id: replication.id.clone(),
            address: server.address.clone(),
            replicas: 0,
            replica_lost_at: None,
            has_sentinels: false,
        }
    }

    /// Whether a replica that has gone may be the new primary, with this one about to step down.
    pub fn may_be_replaced(&self, now: Millis) -> bool {
        self.has_sentinels && self.replica_lost_at.is_some_and(|lost| now.abs_diff(lost) < millis(STEP_DOWN))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const DAY: Millis = 86_400_000;
    const WAIT: Millis = STEP_DOWN.as_millis() as Millis;

    /// The server `name` has been up for a day, and was promoted from `predecessor` unless that is "0".
    fn seen(now: Millis, name: &str, predecessor: &str, replicas: &[&str]) -> Observation {
        Observation {
            now,
            server: Server {
                run: name.into(),
                uptime: Duration::from_millis(DAY),
                mode: Mode::Standalone,
                address: Some(format!("{name}:1")),
            },
            replication: Replication {
                is_replica: false,
                id: name.into(),
                predecessor: predecessor.into(),
                replicas: replicas.iter().filter_map(|name| info::endpoint(&format!("{name}:1"))).collect(),
                has_backlog: !replicas.is_empty(),
            },
            was_flushed: false,
            has_sentinels: true,
        }
    }

    fn after(stored: Option<&Record>, seen: &Observation) -> Record {
        Record::current(stored, Era::current(stored.map(|stored| &stored.era), seen), seen)
    }

    fn on_a() -> Record {
        after(None, &seen(2 * DAY, "a", "0", &["b", "c"]))
    }

    #[test]
    fn a_server_that_has_not_changed_keeps_its_record() {
        assert_eq!(on_a().renewed_until, DAY);
        assert_eq!(after(Some(&on_a()), &seen(3 * DAY, "a", "0", &["b", "c"])), on_a());
    }

    #[test]
    fn a_promoted_server_waits_for_the_old_primary_and_no_other_replica() {
        let promoted = after(Some(&on_a()), &seen(3 * DAY, "b", "a", &["c"]));
        assert_eq!(promoted.renewed_until, 3 * DAY + WAIT);
        let joined = after(Some(&promoted), &seen(3 * DAY + 5, "b", "a", &["c", "a"]));
        assert_eq!((joined.renewed_until, joined.era), (3 * DAY + 5, promoted.era));
    }

    #[test]
    fn a_second_failover_is_waited_out_in_full() {
        let unseen_between = after(Some(&on_a()), &seen(3 * DAY, "c", "b", &["a"]));
        assert_eq!(unseen_between.renewed_until, 3 * DAY + WAIT);
        let on_b = after(Some(&on_a()), &seen(3 * DAY, "b", "a", &["c"]));
        assert_eq!(after(Some(&on_b), &seen(3 * DAY + 5, "c", "b", &["b"])).renewed_until, 3 * DAY + 5 + WAIT);
    }

    #[test]
    fn a_lost_replica_is_a_doubt_for_a_while_and_no_new_era() {
        let record = after(Some(&on_a()), &seen(3 * DAY, "a", "0", &["c"]));
        assert_eq!((&record.era, record.renewed_until), (&on_a().era, DAY));
        assert!(record.may_be_replaced(3 * DAY + WAIT - 1) && !record.may_be_replaced(3 * DAY + WAIT));
    }
}
