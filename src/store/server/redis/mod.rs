//! Redis and Valkey: one script, `store.lua`, and a channel per caller.

use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use redis::aio::{MultiplexedConnection, SendError};
use redis::io::tcp::TcpSettings;
use redis::{
    AsyncConnectionConfig, Client, ClientTlsConfig, ConnectionAddr, ErrorKind, FromRedisValue, IntoConnectionInfo,
    ProtocolVersion, PushInfo, PushKind, RedisConnectionInfo, RedisError, Script, ScriptInvocation, TlsCertificates,
};

use super::rows::{Changes, Loaded, Row, Shelf, Stay, Version};
use super::{Bell, LOGIN_FIX, Ring, Server, broken, cryptography, outage};
use crate::name::Name;
use crate::store::address::{Endpoint, Url};
use crate::store::entry::{Stamp, Token};

/// What a restricted user must be allowed, as ACL rules.
const COMMANDS: &str = "+@connection +@scripting +@hash +@sortedset +@pubsub +info +time";

pub struct Redis {
    connection: MultiplexedConnection,
    script: Script,
    /// Begins every key and channel. The braces keep them on one node of a cluster.
    stem: String,
    token: Token,
    lease: Duration,
    is_checked: bool,
    /// After a failure, a replica may be a failover under way rather than a wrong address.
    is_retry: bool,
}

/// Id, ticket, version, milliseconds left of the lease and of the stay, and bytes.
type RawRow = (String, Version, Version, u64, u64, Vec<u8>);

fn millis(duration: Duration) -> u64 {
    duration.as_micros().div_ceil(1000) as u64
}

fn client(url: &Url) -> Result<Client> {
    let address = match url.endpoints[0].clone() {
        Endpoint::Socket(path) => ConnectionAddr::Unix(path.into()),
        Endpoint::Tcp { host, port } if url.tls => {
            ConnectionAddr::TcpTls { host, port, insecure: false, tls_params: None }
        }
        Endpoint::Tcp { host, port } => ConnectionAddr::Tcp(host, port),
    };
    // RESP3 lets one connection both listen and ask.
    let mut login = RedisConnectionInfo::default()
        .set_protocol(ProtocolVersion::RESP3)
        .set_db(url.database.into())
        .set_skip_set_lib_name();
    if let Some(user) = &url.user {
        login = login.set_username(user);
    }
    match &url.secrets.password {
        Some(password) => login = login.set_password(password),
        None => anyhow::ensure!(
            url.user.is_none(),
            "its URL has a user and no password; a password alone is written redis://:PASSWORD@HOST"
        ),
    }
    let info = address
        .into_connection_info()?
        .set_redis_settings(login)
        .set_tcp_settings(TcpSettings::default().set_nodelay(true));
    if !url.tls {
        return Ok(Client::open(info)?);
    }
    let _ = cryptography().install_default();
    let found = url.secrets.clone();
    let client_tls = found.client.map(|(client_cert, client_key)| ClientTlsConfig { client_cert, client_key });
    Ok(Client::build_with_tls(info, TlsCertificates { client_tls, root_cert: found.roots })?)
}

fn explain(error: &RedisError, is_retry: bool) -> anyhow::Error {
    let detail = error.detail().unwrap_or_default();
    match (error.code().unwrap_or_default(), error.kind()) {
        ("EVICTS", _) => anyhow!(
            "its maxmemory-policy is {detail}, which could evict a held lock; set it to noeviction or volatile-lru"
        ),
        ("READONLY", _) if is_retry => outage("it is a replica; give the address of the primary"),
        ("READONLY", _) => anyhow!("it is a replica; give the address of the primary"),
        ("MOVED" | "ASK", _) => {
            anyhow!("it is a cluster node that does not serve these keys ({detail}); give that node's address")
        }
        ("CLUSTERDOWN", _) if !is_retry => {
            anyhow!("it is a cluster node that cannot serve ({detail}); mend the cluster, or use a plain Redis")
        }
        ("NOAUTH" | "WRONGPASS", _) | (_, ErrorKind::AuthenticationFailed) => {
            anyhow!("it refused the login; {LOGIN_FIX}")
        }
        // The server's own words for this quote the password.
        _ if error.kind() == ErrorKind::RESP3NotSupported || detail.to_uppercase().contains("HELLO") => {
            anyhow!("it does not take HELLO 3; mutex needs Redis 6.2 or later, with RESP3")
        }
        (code, _) if code == "NOPERM" || detail.contains("user executing") || detail.contains("ACL") => {
            anyhow!("{detail}; the user needs the keys and channels under the prefix, and {COMMANDS}")
        }
        ("OOM", _) => anyhow!("it is out of memory; free some, or raise its maxmemory"),
        ("NOREPLICAS", _) => {
            outage("it has too few replicas to take writes; mend them, or lower min-replicas-to-write")
        }
        ("LOADING" | "BUSY" | "TRYAGAIN" | "MASTERDOWN" | "CLUSTERDOWN" | "NOSCRIPT", _) => outage(detail),
        (_, ErrorKind::Io) => broken(error),
        _ if detail.contains("max number of clients") => outage(detail),
        _ => anyhow!("{error}"),
    }
}

impl Redis {
    async fn run<T: FromRedisValue>(&mut self, operation: &str, more: impl FnOnce(&mut ScriptInvocation)) -> Result<T> {
        let mut call = self.script.prepare_invoke();
        for key in ["index", "rows", "ends", "meta"] {
            call.key([&self.stem, key].concat());
        }
        more(call.arg(operation).arg(&self.stem).arg(self.token.to_string()).arg(millis(self.lease)));
        call.invoke_async(&mut self.connection).await.map_err(|error| explain(&error, self.is_retry))
    }
}

/// As the script reads a list: its length, then its items.
fn add_names(call: &mut ScriptInvocation, names: &[Name]) {
    call.arg(names.len()).arg(names.iter().map(Name::as_str).collect::<Vec<_>>());
}

fn add_shelves(call: &mut ScriptInvocation, names: &[Name]) {
    let shelves: Vec<_> = Shelf::all_of(names).into_iter().map(|shelf| shelf.0).collect();
    call.arg(shelves.len()).arg(shelves);
}

fn parse_id(id: &str) -> Result<(Name, Token)> {
    let (name, token) = id.split_once('\0').context("a row's id has no token")?;
    Ok((Name::stored(name), token.parse()?))
}

fn row((id, ticket, version, attended, stays, bytes): RawRow) -> Result<Row> {
    let (name, token) = parse_id(&id)?;
    let lapses_in = [attended, stays].into_iter().filter(|&left| left > 0).min().map(Duration::from_millis);
    Ok(Row { name, token, ticket, version, attended: attended > 0, stay: (stays > 0).then_some(0), lapses_in, bytes })
}

impl Server for Redis {
    async fn connect(url: &Url, token: Token, attempt: usize, bell: Bell) -> Result<Self> {
        let on_push = move |push: PushInfo| match push.kind {
            // A message is empty, or the id of a row that its caller has left.
            PushKind::Message => {
                let id = push.data.into_iter().nth(1).and_then(|id| String::from_redis_value(id).ok());
                let left = id.and_then(|id| parse_id(&id).ok());
                bell.send(left.map_or(Ring::Changed, |(name, token)| Ring::Left(token, name))).map_err(|_| SendError)
            }
            PushKind::Disconnection => bell.send(Ring::Deaf).map_err(|_| SendError),
            _ => Ok(()),
        };
        let config = AsyncConnectionConfig::new()
            .set_connection_timeout(None)
            .set_response_timeout(None)
            .set_push_sender(on_push);
        let connection = client(url)?.get_multiplexed_async_connection_with_config(&config).await;
        Ok(Self {
            connection: connection.map_err(|error| explain(&error, attempt > 0))?,
            script: Script::new(include_str!("store.lua")),
            stem: format!("{}:{{locks}}:", url.prefix),
            token,
            lease: url.lease,
            is_checked: false,
            is_retry: attempt > 0,
        })
    }

    async fn load(&mut self, names: Option<&[Name]>) -> Result<Loaded> {
        let is_new = !self.is_checked;
        let (micros, since, version, rows, ledgers): (u64, u64, Version, Vec<RawRow>, Vec<_>) = self
            .run("load", |call| {
                call.arg(is_new).arg(names.is_none());
                add_names(call, names.unwrap_or_default());
                add_shelves(call, names.unwrap_or_default());
            })
            .await?;
        (self.is_checked, self.is_retry) = (true, true);
        let settling = (Stamp(since * 1000) + self.lease).since(Stamp(micros));
        Ok(Loaded {
            rows: rows.into_iter().map(row).collect::<Result<_>>()?,
            ledgers: Shelf::all_of(names.unwrap_or_default()).into_iter().zip(ledgers).collect(),
            version,
            era: since,
            now: Stamp(micros),
            settling: Some(settling).filter(|left| !left.is_zero()),
        })
    }

    async fn save(&mut self, loaded: &Loaded, changes: &Changes<'_>) -> Result<bool> {
        self.run("save", |call| {
            call.arg(loaded.era).arg(loaded.version);
            add_names(call, if changes.exact { &changes.names } else { &[] });
            add_shelves(call, if changes.rest_on_ledgers() { &changes.names } else { &[] });
            call.arg(changes.writes.len());
            for write in &changes.writes {
                let stay = match write.stay {
                    Stay::Unchanged => -1,
                    Stay::None => 0,
                    Stay::For(time) => millis(time) as i64,
                };
                let version = write.before.map_or(0, |row| row.version);
                call.arg(write.name.as_str()).arg(write.token.to_string()).arg(version).arg(stay).arg(&write.bytes);
            }
            call.arg(changes.ledgers.len());
            changes.ledgers.iter().for_each(|(shelf, bytes)| _ = call.arg(shelf.0).arg(bytes));
        })
        .await
    }

    async fn renew(&mut self, names: &[Name]) -> Result<bool> {
        self.run("renew", |call| add_names(call, names)).await
    }

    async fn leave(&mut self, names: &[Name], _: bool) -> Result<()> {
        self.run("leave", |call| add_names(call, names)).await
    }

    async fn watch(&mut self, callers: &[(Shelf, Token)]) -> Result<()> {
        let channels: std::collections::BTreeSet<_> =
            callers.iter().map(|(_, token)| format!("{}{token}", self.stem)).collect();
        // The server takes them all in one step, so its first confirmation stands for all.
        self.connection.subscribe(channels).await.map_err(|error| explain(&error, self.is_retry))
    }
}
