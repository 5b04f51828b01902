//! What a Redis says of itself. Managed services refuse `INFO` inside scripts, so the client asks.

use std::time::Duration;

use crate::store::url::Endpoint;

/// The value of one line of `INFO`.
pub fn field<'a>(info: &'a str, name: &str) -> Option<&'a str> {
    info.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(':'))
}

/// `HOST:PORT` as a server writes it, where an IPv6 address may lack its brackets.
pub fn endpoint(text: &str) -> Option<Endpoint> {
    let (host, port) = text.rsplit_once(':')?;
    Some(Endpoint { host: host.trim_matches(['[', ']']).to_owned(), port: port.parse().ok()? })
}

/// From `INFO server` and `CLIENT INFO`.
#[derive(Clone, Default)]
pub struct Server {
    /// New at each start.
    pub run: String,
    pub uptime: Duration,
    pub mode: Mode,
    /// The server's own end of this connection.
    pub address: Option<String>,
}

#[derive(Clone, Copy, Default, PartialEq)]
pub enum Mode {
    #[default]
    Standalone,
    Cluster,
    Sentinel,
}

impl Server {
    pub fn parse(info: &str, client_info: &str) -> Self {
        let seconds = field(info, "uptime_in_seconds").and_then(|seconds| seconds.parse().ok());
        Self {
            run: field(info, "run_id").unwrap_or_default().to_owned(),
            // It is a difference of whole seconds, so up to one too many.
            uptime: Duration::from_secs(seconds.unwrap_or(u64::MAX).saturating_sub(1)),
            mode: match field(info, "redis_mode").or_else(|| field(info, "server_mode")) {
                Some("cluster") => Mode::Cluster,
                Some("sentinel") => Mode::Sentinel,
                _ => Mode::Standalone,
            },
            address: client_info.split(' ').find_map(|pair| pair.strip_prefix("laddr=")).map(String::from),
        }
    }
}

/// From `INFO replication`.
#[derive(Clone, Default, PartialEq)]
pub struct Replication {
    pub is_replica: bool,
    pub id: String,
    /// The `id` of the primary that it was a replica of. Otherwise zeros.
    pub predecessor: String,
    pub replicas: Vec<Endpoint>,
    /// Whether it has had a replica, or been one, in the last hour or so.
    pub has_backlog: bool,
}

impl Replication {
    pub fn parse(info: &str) -> Self {
        let replica = |line: &str| {
            let (_number, pairs) = line.strip_prefix("slave")?.split_once(':')?;
            let value = |name| pairs.split(',').find_map(|pair| pair.strip_prefix(name));
            Some(Endpoint { host: value("ip=")?.to_owned(), port: value("port=")?.parse().ok()? })
        };
        Self {
            is_replica: field(info, "role").is_some_and(|role| role != "master"),
            id: field(info, "master_replid").unwrap_or_default().to_owned(),
            predecessor: field(info, "master_replid2").unwrap_or_default().to_owned(),
            replicas: info.lines().filter_map(replica).collect(),
            has_backlog: field(info, "repl_backlog_active") == Some("1"),
        }
    }

    pub fn was_promoted(&self) -> bool {
        self.predecessor.contains(|digit| digit != '0')
    }
}
