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
    #[prost(bytes, tag = "5")]
    pub value: Vec<u8>,
    #[prost(int64, tag = "6")]
    pub lease: i64,
}

/// To read, to delete or to watch. With no end, it is one key.
#[derive(Clone, Message)]
pub struct Range {
    #[prost(bytes, tag = "1")]
    pub key: Vec<u8>,
    #[prost(bytes, tag = "2")]
    pub end: Vec<u8>,
}

impl Range {
    pub fn key(key: String) -> Self {
        Self { key: key.into(), end: Vec::new() }
    }

    /// Every key that begins with `folder` and a slash.
    pub fn under(folder: &str) -> Self {
        Self { key: format!("{folder}/").into(), end: format!("{folder}0").into() }
    }
}

#[derive(Clone, Message)]
pub struct Found {
    #[prost(message, repeated, tag = "2")]
    pub pairs: Vec<KeyValue>,
}

#[derive(Clone, Message)]
pub struct Put {
    #[prost(bytes, tag = "1")]
    pub key: Vec<u8>,
    #[prost(bytes, tag = "2")]
    pub value: Vec<u8>,
    #[prost(int64, tag = "3")]
    pub lease: i64,
    /// Keep the key's lease, and fail the whole request if there is no such key.
    #[prost(bool, tag = "6")]
    pub ignore_lease: bool,
}

#[derive(Clone, Message)]
pub struct Compare {
    #[prost(int32, tag = "1")]
    result: i32,
    #[prost(int32, tag = "2")]
    target: i32,
    #[prost(bytes, tag = "3")]
    key: Vec<u8>,
    #[prost(int64, optional, tag = "6")]
    mod_revision: Option<i64>,
    #[prost(bytes, tag = "64")]
    end: Vec<u8>,
}

impl Compare {
    const MOD_REVISION: i32 = 2;
    const EQUAL: i32 = 0;
    const LESS: i32 = 2;

    fn new(range: Range, result: i32, revision: i64) -> Self {
        Self { result, target: Self::MOD_REVISION, key: range.key, mod_revision: Some(revision), end: range.end }
    }

    /// Zero is for a key that does not exist.
    pub fn written_at(key: String, revision: i64) -> Self {
        Self::new(Range::key(key), Self::EQUAL, revision)
    }

    pub fn not_written_after(range: Range, revision: i64) -> Self {
        Self::new(range, Self::LESS, revision + 1)
    }
}

/// Exactly one field is set.
#[derive(Clone, Message)]
pub struct Operation {
    #[prost(message, optional, tag = "1")]
    pub read: Option<Range>,
    #[prost(message, optional, tag = "2")]
    pub put: Option<Put>,
    #[prost(message, optional, tag = "3")]
    pub delete: Option<Range>,
    #[prost(message, optional, tag = "4")]
    pub nested: Option<Txn>,
}

#[derive(Clone, Message)]
pub struct Txn {
    #[prost(message, repeated, tag = "1")]
    pub conditions: Vec<Compare>,
    #[prost(message, repeated, tag = "2")]
    pub operations: Vec<Operation>,
}

#[derive(Clone, Message)]
pub struct Outcome {
    #[prost(message, optional, tag = "1")]
    pub found: Option<Found>,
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

#[derive(Clone, Message)]
pub struct LeaseGrant {
    #[prost(int64, tag = "1")]
    pub seconds: i64,
    /// Zero lets the server choose.
    #[prost(int64, tag = "2")]
    pub id: i64,
}

/// To revoke a lease, keep it alive, or list its keys.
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
