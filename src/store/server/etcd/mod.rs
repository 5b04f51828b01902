//! etcd: keys under leases, ordered by the revision that made them.

mod grpc;
mod keys;
mod messages;

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use anyhow::{Context, Result, bail};

use super::rows::{Changes, Loaded, Shelf, Stay, Write};
use super::{Bell, Ring, Server, outage};
use crate::name::Name;
use crate::store::address::{Endpoint, Url};
use crate::store::entry::{Stamp, Token};
use grpc::{Channel, Refusal};
use keys::{ATTENDED, Keys, STAYS};
use messages::*;

/// etcd allows a transaction 128 conditions or operations, counting down into those nested in it.
const BATCH: usize = 64;
const NO_LEASE: &str = "lease not found";

pub struct Etcd {
    channel: Channel,
    keys: Keys,
    token: Token,
    lease: Duration,
    bell: Bell,
}

fn put(key: String, value: Vec<u8>, lease: Option<i64>) -> Operation {
    let put = Put { key: key.into(), value, lease: lease.unwrap_or(0), ignore_lease: lease.is_none() };
    Operation { put: Some(put), ..Operation::default() }
}

fn delete(key: String) -> Operation {
    Operation { delete: Some(Range::key(key)), ..Operation::default() }
}

impl Etcd {
    /// Follows from the token, so that a repeated grant makes no second lease, and a guard knows it.
    fn lease_id(&self) -> i64 {
        let (high, low) = self.token.as_u64_pair();
        ((high ^ low) >> 1) as i64 | 1
    }

    async fn grant(&self, id: i64, time: Duration) -> Result<LeaseReply> {
        self.channel.call("Lease/LeaseGrant", LeaseGrant { seconds: time.as_secs_f64().ceil() as i64, id }).await
    }

    async fn keep_alive(&self) -> Result<bool> {
        let request = LeaseRequest { id: self.lease_id(), list_keys: false };
        Ok(self.channel.call::<LeaseReply>("Lease/LeaseKeepAlive", request).await?.seconds > 0)
    }

    async fn revoke(&self, id: i64) -> Result<()> {
        match self.channel.call::<LeaseReply>("Lease/LeaseRevoke", LeaseRequest { id, list_keys: false }).await {
            Err(error) if !Refusal::says(&error, NO_LEASE) => Err(error),
            _ => Ok(()),
        }
    }

    /// A stay's lease gets its keys in one commit, so once it has none it is of no more use.
    async fn revoke_if_unused(&self, id: i64) -> Result<()> {
        let lease: LeaseReply =
            self.channel.call("Lease/LeaseTimeToLive", LeaseRequest { id, list_keys: true }).await?;
        if lease.keys.is_empty() { self.revoke(id).await } else { Ok(()) }
    }

    async fn txn(&self, conditions: Vec<Compare>, mut operations: Vec<Operation>) -> Result<TxnReply> {
        if operations.len() > BATCH {
            let nest = |batch: &[Operation]| Operation {
                nested: Some(Txn { conditions: Vec::new(), operations: batch.to_vec() }),
                ..Operation::default()
            };
            operations = operations.chunks(BATCH).map(nest).collect();
        }
        self.channel.call("KV/Txn", Txn { conditions, operations }).await
    }

    /// As of one moment, confirmed by a quorum.
    async fn read(&self, ranges: Vec<Range>) -> Result<(Header, Vec<KeyValue>)> {
        let reads = ranges.into_iter().map(|range| Operation { read: Some(range), ..Operation::default() });
        let reply = self.txn(Vec::new(), reads.collect()).await?;
        Ok((
            reply.header,
            reply.outcomes.into_iter().filter_map(|outcome| outcome.found).flat_map(|found| found.pairs).collect(),
        ))
    }

    fn conditions(&self, loaded: &Loaded, changes: &Changes) -> Vec<Compare> {
        let shelves = Shelf::all_of(if changes.rest_on_ledgers() { &changes.names } else { &[] });
        let unchanged = |range| Compare::not_written_after(range, loaded.version);
        // These do not notice a deletion, but then the put of the caller's own key fails.
        if changes.exact || shelves.len() + changes.writes.len() > BATCH {
            return shelves.into_iter().map(|shelf| unchanged(self.keys.shelf(shelf))).collect();
        }
        let rows = changes.writes.iter().map(|write| {
            let part = if write.before.is_some_and(|row| row.stay.is_some()) { STAYS } else { ATTENDED };
            Compare::written_at(
                self.keys.row(&write.name, write.token, part),
                write.before.map_or(0, |row| row.version),
            )
        });
        rows.chain(shelves.into_iter().map(|shelf| unchanged(Range::key(self.keys.ledger(shelf))))).collect()
    }

    fn operations(&self, write: &Write, stays: &BTreeMap<Duration, i64>) -> impl Iterator<Item = Operation> + use<> {
        let key = |part| self.keys.row(&write.name, write.token, part);
        let value = || keys::value(&write.bytes, write.before.map_or(0, |row| row.ticket));
        let attended = match write.before {
            None => Some(put(key(ATTENDED), value(), Some(self.lease_id()))),
            Some(row) => row.attended.then(|| put(key(ATTENDED), value(), None)),
        };
        let stay = match write.stay {
            Stay::For(time) => Some(put(key(STAYS), value(), Some(stays[&time]))),
            Stay::Unchanged => Some(put(key(STAYS), value(), None)),
            Stay::None => write.before.and_then(|row| row.stay).map(|_| delete(key(STAYS))),
        };
        attended.into_iter().chain(stay)
    }
}

impl Server for Etcd {
    async fn connect(url: &Url, token: Token, attempt: usize, bell: Bell) -> Result<Self> {
        let Endpoint::Tcp { host, port } = &url.endpoints[attempt % url.endpoints.len()] else {
            bail!("etcd needs a host")
        };
        let password = url.secrets.password.clone();
        let mut channel = Channel::open(url, host, *port).await?;
        if url.user.is_some() || password.is_some() {
            let (user, password) = url
                .user
                .clone()
                .zip(password)
                .context("etcd needs both a user and a password; write etcd://USER@HOST")?;
            channel.login = match channel.call("Auth/Authenticate", Login { user, password }).await {
                Err(error) if Refusal::says(&error, "authentication is not enabled") => None,
                reply => Some(reply.map(|reply: LoginReply| reply.token)?),
            };
        }
        Ok(Self { channel, keys: Keys { prefix: url.prefix.clone() }, token, lease: url.lease, bell })
    }

    async fn load(&mut self, names: Option<&[Name]>) -> Result<Loaded> {
        let shelves = Shelf::all_of(names.unwrap_or_default());
        let ranges = names.map_or_else(
            || vec![self.keys.everything()],
            |_| shelves.iter().map(|&shelf| self.keys.shelf(shelf)).collect(),
        );
        let (header, pairs) = self.read(ranges).await?;
        let ledgers = shelves.into_iter().filter_map(|shelf| {
            let key = self.keys.ledger(shelf);
            pairs
                .iter()
                .find(|pair| pair.key == key.as_bytes())
                .map(|pair| (shelf, (pair.mod_revision, pair.value.clone())))
        });
        Ok(Loaded {
            ledgers: ledgers.collect(),
            rows: self.keys.rows(&pairs),
            version: header.revision,
            // A restore from a backup changes it only if given a new cluster token.
            era: header.cluster_id,
            // etcd tells no time. What must be timed safely is a lease.
            now: Stamp::wall_clock(),
            settling: None,
        })
    }

    async fn save(&mut self, loaded: &Loaded, changes: &Changes<'_>) -> Result<bool> {
        if changes.joins() {
            match self.grant(self.lease_id(), self.lease).await {
                // An earlier try made it, and its time must count from this one.
                Err(error) if Refusal::says(&error, "lease already exists") => _ = self.keep_alive().await?,
                granted => _ = granted?,
            }
        }
        let mut stays = BTreeMap::new();
        for write in &changes.writes {
            if let Stay::For(time) = write.stay
                && !stays.contains_key(&time)
            {
                stays.insert(time, self.grant(0, time).await?.id);
            }
        }
        let ledgers =
            changes.ledgers.iter().map(|(&shelf, bytes)| put(self.keys.ledger(shelf), bytes.clone(), Some(0)));
        let operations = changes.writes.iter().flat_map(|write| self.operations(write, &stays)).chain(ledgers);
        let saved = match self.txn(self.conditions(loaded, changes), operations.collect()).await {
            Err(error) if Refusal::says(&error, "key not found") || Refusal::says(&error, NO_LEASE) => false,
            reply => reply?.succeeded,
        };
        let replaced =
            changes.writes.iter().filter(|write| write.stay != Stay::Unchanged).filter_map(|write| write.before?.stay);
        let spare: BTreeSet<_> = if saved { replaced.collect() } else { stays.into_values().collect() };
        for id in spare {
            // One that is missed holds no key, and ends by itself.
            let _ = self.revoke_if_unused(id).await;
        }
        Ok(saved)
    }

    async fn renew(&mut self, names: &[Name]) -> Result<bool> {
        // Some versions renew a lease that was revoked, and a deposed leader renews without a quorum.
        let own = names.iter().map(|name| Range::key(self.keys.row(name, self.token, ATTENDED)));
        Ok(self.keep_alive().await? && self.read(own.collect()).await?.1.len() == names.len())
    }

    async fn leave(&mut self, names: &[Name], last: bool) -> Result<()> {
        if last {
            return self.revoke(self.lease_id()).await;
        }
        self.txn(Vec::new(), names.iter().map(|name| delete(self.keys.row(name, self.token, ATTENDED))).collect())
            .await
            .map(drop)
    }

    async fn watch(&mut self, callers: &[(Shelf, Token)]) -> Result<()> {
        // From now, and not from the revision that was read: etcd replays history only ten times a second.
        let requests: Vec<_> =
            callers.iter().map(|&(shelf, token)| WatchRequest { create: self.keys.caller(shelf, token) }).collect();
        let mut replies = self.channel.start("Watch/Watch", &requests, true).await?;
        let mut pending = requests.len();
        while pending > 0 {
            let reply: WatchReply = replies.next().await?;
            anyhow::ensure!(!reply.canceled, outage(format!("it cancelled a watch: {}", reply.cancel_reason)));
            pending -= usize::from(reply.created);
        }
        let (keys, bell) = (self.keys.clone(), self.bell.clone());
        tokio::spawn(async move {
            while let Ok(WatchReply { canceled: false, events, .. }) = replies.next().await {
                for event in events {
                    let left = keys.parse(&event.pair.key).filter(|(_, part, _)| event.is_delete && *part == ATTENDED);
                    let _ = bell.send(left.map_or(Ring::Changed, |(token, _, name)| Ring::Left(token, name)));
                }
            }
            let _ = bell.send(Ring::Deaf);
        });
        Ok(())
    }
}
