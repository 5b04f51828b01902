//! etcd's reads, transactions and leases, without its limit on the size of a transaction.

use std::time::Duration;

use anyhow::{Result, ensure};
use futures_util::future::try_join_all;

use super::grpc::{Channel, says};
use super::messages::{
    Compare, Found, Header, KeyValue, LeaseGrant, LeaseReply, LeaseRequest, Operation, Range, Txn, TxnReply,
};
use crate::store::interface::Renewal;

/// etcd's default for the conditions, and for the operations, of a transaction. A nested one gets
/// what its parent leaves over.
const MAX_OPERATIONS: usize = 128;
/// This many nested transactions of this size each stay within the limit.
pub const BATCH: usize = MAX_OPERATIONS / 2;
const MAX_LEASE_SECONDS: f64 = 9e9;

const NO_LEASE: &str = "lease not found";
const FUTURE_REVISION: &str = "is a future revision";

#[derive(Clone)]
pub struct Client(pub Channel);

impl Client {
    /// Unlike a transaction, this works on a server that is over its quota.
    pub async fn get(&self, range: Range) -> Result<Found> {
        self.0.call("KV/Range", range).await
    }

    /// What each range has, as of one revision that a quorum has confirmed.
    pub async fn read(&self, ranges: &[Range]) -> Result<(Header, Vec<Found>)> {
        // Nesting would make this a write, so the further parts ask for the revision of the first.
        let read_at = async |ranges: &[Range], revision| {
            let reads = ranges.iter().map(|range| Operation::read(Range { revision, ..range.clone() }));
            self.0.call::<TxnReply>("KV/Txn", Txn::new(Vec::new(), reads.collect())).await
        };
        let mut parts = ranges.chunks(MAX_OPERATIONS);
        let TxnReply { header, outcomes, .. } = read_at(parts.next().unwrap_or_default(), 0).await?;
        let further = try_join_all(parts.map(|part| read_at(part, header.revision))).await?;
        let outcomes = outcomes.into_iter().chain(further.into_iter().flat_map(|reply| reply.outcomes));
        let found: Vec<_> = outcomes.filter_map(|outcome| outcome.found).collect();
        ensure!(found.len() == ranges.len(), "it does not answer as etcd does");
        Ok((header, found))
    }

    /// Does all or nothing. Returns the previous keys that were asked for, or `None` if a
    /// condition failed or a lease has ended.
    pub async fn commit(&self, conditions: Vec<Compare>, operations: Vec<Operation>) -> Result<Option<Vec<KeyValue>>> {
        match self.0.call::<TxnReply>("KV/Txn", transaction(conditions, operations)).await {
            Err(error) if says(&error, NO_LEASE) || says(&error, FUTURE_REVISION) => Ok(None),
            reply => reply.map(|reply| reply.succeeded.then(|| reply.into_previous())),
        }
    }

    /// A new lease that lasts at least this long. With an `id` of zero the server chooses one.
    pub async fn grant(&self, id: i64, length: Duration) -> Result<i64> {
        let seconds = length.as_secs_f64().ceil().min(MAX_LEASE_SECONDS) as i64;
        Ok(self.0.call::<LeaseReply>("Lease/LeaseGrant", LeaseGrant { seconds, id }).await?.id)
    }

    /// Makes the lease, or extends it if an earlier try has made it.
    pub async fn grant_or_extend(&self, id: i64, length: Duration) -> Result<Renewal> {
        match self.grant(id, length).await {
            Err(error) if says(&error, "lease already exists") => self.keep_alive(id).await,
            granted => granted.map(|_| Renewal::Extended),
        }
    }

    pub async fn keep_alive(&self, id: i64) -> Result<Renewal> {
        // grpc-proxy gives no answer once the call is closed, and renews by itself while it is open.
        let mut replies = self.0.stream("Lease/LeaseKeepAlive", &[LeaseRequest { id, list_keys: false }]).await?;
        let reply: LeaseReply = replies.next().await?;
        replies.close();
        Ok(if reply.seconds > 0 { Renewal::Extended } else { Renewal::Over })
    }

    /// Rounded up, since etcd counts whole seconds.
    pub async fn time_left(&self, id: i64) -> Result<Duration> {
        let lease: LeaseReply = self.0.call("Lease/LeaseTimeToLive", LeaseRequest { id, list_keys: false }).await?;
        Ok(Duration::from_secs(lease.seconds.max(0).cast_unsigned() + 1))
    }

    /// Only for a lease that will get no more keys.
    pub async fn revoke_if_unused(&self, id: i64) -> Result<()> {
        let lease: LeaseReply = self.0.call("Lease/LeaseTimeToLive", LeaseRequest { id, list_keys: true }).await?;
        if lease.keys.is_empty() {
            self.0.call::<LeaseReply>("Lease/LeaseRevoke", LeaseRequest { id, list_keys: false }).await?;
        }
        Ok(())
    }
}

/// One that is too large is made of nested ones. The conditions of those govern only their own
/// operations, so each has a read that etcd must refuse if they fail. etcd checks every
/// operation before it applies any, so that refusal stops the whole transaction.
fn transaction(conditions: Vec<Compare>, operations: Vec<Operation>) -> Txn {
    if conditions.len().max(operations.len()) <= MAX_OPERATIONS {
        return Txn::new(conditions, operations);
    }
    let checks = conditions.chunks(BATCH).map(|batch| {
        let refused = Operation::read(Range { key: batch[0].key.clone(), revision: i64::MAX, ..Range::default() });
        Txn { conditions: batch.to_vec(), then: Vec::new(), otherwise: vec![refused] }
    });
    let writes = operations.chunks(BATCH).map(|batch| Txn::new(Vec::new(), batch.to_vec()));
    Txn::new(Vec::new(), checks.chain(writes).map(Operation::nested).collect())
}
