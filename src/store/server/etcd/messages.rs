//! The few messages and fields of etcd's v3 API that this store uses. Declaring
//! them here spares the build a protobuf compiler. The numbers are those of
//! etcd's rpc.proto and kv.proto.

use prost::Message;

#[derive(Clone, Message)]
pub struct Header {
    #[prost(uint64, tag = "1")]
    pub cluster_id: u64,
    #[prost(int64, tag = "3")]
    pub revision: i64,
}

#[derive(Clone, Message)]
pub struct KeyValue {
    #[prost(bytes, tag = "1")]
    pub key: Vec<u8>,
    #[prost(int64, tag = "2")]
    pub create_revision: i64,
    #[prost(int64, tag = "3")]
    pub mod_revision: i64,
    /// How often it has been written since it was created.
    #[prost(int64, tag = "4")]
    pub version: i64,
    #[prost(bytes, tag = "5")]
    pub value: Vec<u8>,
    #[prost(int64, tag = "6")]
    pub lease: i64,
}

/// With no end, it is one key.
#[derive(Clone, Message)]
pub struct Range {
    #[prost(bytes, tag = "1")]
    pub key: Vec<u8>,
    #[prost(bytes, tag = "2")]
    pub end: Vec<u8>,
    /// Zero is for no limit. This field and the next two are only for reading.
    #[prost(int64, tag = "3")]
    pub limit: i64,
    /// Zero is for the latest.
    #[prost(int64, tag = "4")]
    pub revision: i64,
    #[prost(bool, tag = "8")]
    pub keys_only: bool,
}

impl Range {
    pub fn key(key: String) -> Self {
        Self { key: key.into(), ..Self::default() }
    }

    /// Without `end` itself.
    pub fn between(start: String, end: String) -> Self {
        Self { key: start.into(), end: end.into(), ..Self::default() }
    }

    /// Every key that begins with `folder` and a slash.
    pub fn under(folder: &str) -> Self {
        Self::between(format!("{folder}/"), format!("{folder}0"))
    }

    /// Only the first `count` keys, of which there must be at least one.
    pub fn first(self, count: usize) -> Self {
        Self { limit: i32::try_from(count).unwrap_or(0).into(), ..self }
    }

    pub fn contains(&self, key: &[u8]) -> bool {
        key == self.key || (&self.key[..]..&self.end[..]).contains(&key)
    }
}

#[derive(Clone, Message)]
pub struct Found {
    #[prost(message, required, tag = "1")]
    pub header: Header,
    #[prost(message, repeated, tag = "2")]
    pub pairs: Vec<KeyValue>,
    /// Whether the limit left some out.
    #[prost(bool, tag = "3")]
    pub more: bool,
}

#[derive(Clone, Message)]
pub struct Put {
    #[prost(bytes, tag = "1")]
    key: Vec<u8>,
    #[prost(bytes, tag = "2")]
    value: Vec<u8>,
    #[prost(int64, tag = "3")]
    lease: i64,
    #[prost(bool, tag = "4")]
    return_previous: bool,
    #[prost(bool, tag = "6")]
    ignore_lease: bool,
}

#[derive(Clone, Message)]
pub struct Delete {
    #[prost(bytes, tag = "1")]
    key: Vec<u8>,
    #[prost(bytes, tag = "2")]
    end: Vec<u8>,
    #[prost(bool, tag = "3")]
    return_previous: bool,
}

/// A condition on every key of a range. An empty range counts as one key whose revisions are zero.
#[derive(Clone, Message)]
pub struct Compare {
    #[prost(int32, tag = "1")]
    result: i32,
    #[prost(int32, tag = "2")]
    target: i32,
    #[prost(bytes, tag = "3")]
    pub key: Vec<u8>,
    #[prost(int64, optional, tag = "6")]
    mod_revision: Option<i64>,
    #[prost(bytes, optional, tag = "7")]
    value: Option<Vec<u8>>,
    #[prost(bytes, tag = "64")]
    end: Vec<u8>,
}

impl Compare {
    const MOD_REVISION: i32 = 2;
    const VALUE: i32 = 3;
    const EQUAL: i32 = 0;
    const GREATER: i32 = 1;
    const LESS: i32 = 2;

    fn revision(Range { key, end, .. }: Range, result: i32, revision: i64) -> Self {
        Self { result, target: Self::MOD_REVISION, key, end, mod_revision: Some(revision), value: None }
    }

    /// Zero is for a key that does not exist.
    pub fn written_at(key: String, revision: i64) -> Self {
        Self::revision(Range::key(key), Self::EQUAL, revision)
    }

    pub fn absent(key: String) -> Self {
        Self::written_at(key, 0)
    }

    pub fn not_empty(range: Range) -> Self {
        Self::revision(range, Self::GREATER, 0)
    }

    pub fn not_written_after(range: Range, revision: i64) -> Self {
        Self::revision(range, Self::LESS, revision + 1)
    }

    pub fn has_value(key: String, value: Vec<u8>) -> Self {
        Self { result: Self::EQUAL, target: Self::VALUE, key: key.into(), value: Some(value), ..Self::default() }
    }
}

/// The lease that a key is put under.
#[derive(Clone, Copy)]
pub enum Under {
    NoLease,
    Lease(i64),
    /// The key must exist.
    SameLease,
}

/// Exactly one field is set.
#[derive(Clone, Message)]
pub struct Operation {
    #[prost(message, optional, tag = "1")]
    read: Option<Range>,
    #[prost(message, optional, tag = "2")]
    put: Option<Put>,
    #[prost(message, optional, tag = "3")]
    delete: Option<Delete>,
    #[prost(message, optional, tag = "4")]
    nested: Option<Txn>,
}

impl Operation {
    pub fn read(range: Range) -> Self {
        Self { read: Some(range), ..Self::default() }
    }

    pub fn put(key: String, value: Vec<u8>, under: Under) -> Self {
        let lease = if let Under::Lease(id) = under { id } else { 0 };
        let ignore_lease = matches!(under, Under::SameLease);
        Self {
            put: Some(Put { key: key.into(), value, lease, return_previous: false, ignore_lease }),
            ..Self::default()
        }
    }

    pub fn delete(Range { key, end, .. }: Range) -> Self {
        Self { delete: Some(Delete { key, end, return_previous: false }), ..Self::default() }
    }

    pub fn nested(txn: Txn) -> Self {
        Self { nested: Some(txn), ..Self::default() }
    }

    /// Asks for the keys that it overwrites or deletes, as they were.
    pub fn returning_previous(mut self) -> Self {
        self.put.iter_mut().for_each(|put| put.return_previous = true);
        self.delete.iter_mut().for_each(|delete| delete.return_previous = true);
        self
    }

    pub fn is_delete(&self) -> bool {
        self.delete.is_some()
    }
}

#[derive(Clone, Message)]
pub struct Txn {
    #[prost(message, repeated, tag = "1")]
    pub conditions: Vec<Compare>,
    #[prost(message, repeated, tag = "2")]
    pub then: Vec<Operation>,
    #[prost(message, repeated, tag = "3")]
    pub otherwise: Vec<Operation>,
}

impl Txn {
    pub fn new(conditions: Vec<Compare>, then: Vec<Operation>) -> Self {
        Self { conditions, then, otherwise: Vec::new() }
    }
}

#[derive(Clone, Message)]
pub struct PutReply {
    #[prost(message, optional, tag = "2")]
    previous: Option<KeyValue>,
}

#[derive(Clone, Message)]
pub struct DeleteReply {
    #[prost(message, repeated, tag = "3")]
    previous: Vec<KeyValue>,
}

#[derive(Clone, Message)]
pub struct Outcome {
    #[prost(message, optional, tag = "1")]
    pub found: Option<Found>,
    #[prost(message, optional, tag = "2")]
    put: Option<PutReply>,
    #[prost(message, optional, tag = "3")]
    delete: Option<DeleteReply>,
    #[prost(message, optional, tag = "4")]
    nested: Option<TxnReply>,
}

#[derive(Clone, Message)]
pub struct TxnReply {
    #[prost(message, required, tag = "1")]
    pub header: Header,
    #[prost(bool, tag = "2")]
    pub succeeded: bool,
    #[prost(message, repeated, tag = "3")]
    pub outcomes: Vec<Outcome>,
}

impl TxnReply {
    /// All that [`Operation::returning_previous`] asked for.
    pub fn into_previous(self) -> Vec<KeyValue> {
        let mut previous = Vec::new();
        for Outcome { put, delete, nested, .. } in self.outcomes {
            previous.extend(put.and_then(|put| put.previous));
            previous.extend(delete.into_iter().flat_map(|delete| delete.previous));
            previous.extend(nested.into_iter().flat_map(Self::into_previous));
        }
        previous
    }
}

#[derive(Clone, Message)]
pub struct LeaseGrant {
    #[prost(int64, tag = "1")]
    pub seconds: i64,
    /// Zero lets the server choose.
    #[prost(int64, tag = "2")]
    pub id: i64,
}

/// To revoke a lease, keep it alive, or ask for its time and its keys.
#[derive(Clone, Message)]
pub struct LeaseRequest {
    #[prost(int64, tag = "1")]
    pub id: i64,
    #[prost(bool, tag = "2")]
    pub list_keys: bool,
}

#[derive(Clone, Message)]
pub struct LeaseReply {
    #[prost(int64, tag = "2")]
    pub id: i64,
    #[prost(int64, tag = "3")]
    pub seconds: i64,
    #[prost(bytes, repeated, tag = "5")]
    pub keys: Vec<Vec<u8>>,
}

#[derive(Clone, Message)]
pub struct WatchRequest {
    #[prost(message, required, tag = "1")]
    pub create: Range,
}

#[derive(Clone, Message)]
pub struct Event {
    #[prost(bool, tag = "1")]
    pub is_delete: bool,
    #[prost(message, required, tag = "2")]
    pub pair: KeyValue,
}

#[derive(Clone, Message)]
pub struct WatchReply {
    #[prost(bool, tag = "3")]
    pub created: bool,
    #[prost(bool, tag = "4")]
    pub canceled: bool,
    #[prost(string, tag = "6")]
    pub cancel_reason: String,
    #[prost(message, repeated, tag = "11")]
    pub events: Vec<Event>,
}

#[derive(Clone, Message)]
pub struct Login {
    #[prost(string, tag = "1")]
    pub user: String,
    #[prost(string, tag = "2")]
    pub password: String,
}

#[derive(Clone, Message)]
pub struct LoginReply {
    #[prost(string, tag = "2")]
    pub token: String,
}
