//! One connection to the primary: making it, running statements, and hearing notifications.

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, BTreeSet};
use std::future::poll_fn;
use std::sync::{Arc, OnceLock};

use anyhow::Result;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpStream, UnixStream};
use tokio_postgres::error::SqlState;
use tokio_postgres::tls::MakeTlsConnect;
use tokio_postgres::types::Type;
use tokio_postgres::{AsyncMessage, Client, Config, Row};

use super::errors::{self, Failure};
use super::keys;
use super::settings::Settings;
use super::statement::Statement;
use super::target::Host;
use crate::model::token::Token;
use crate::store::interface::Outage;
use crate::store::server::driver::{Notice, Notices, Watching};

/// A plan that is made while a table is small must still do when it has grown.
const PLAN_ONCE: &str =
    "SET plan_cache_mode = force_generic_plan; SET enable_seqscan = off; SET enable_bitmapscan = off; SET jit = off;";

trait Socket: AsyncRead + AsyncWrite + Unpin + Send {}
impl<T: AsyncRead + AsyncWrite + Unpin + Send> Socket for T {}

pub struct Connection {
    settings: Arc<Settings>,
    /// Which of the URL's hosts it goes to.
    pub host: usize,
    pub has_planned_hand_off: bool,
    client: Client,
    /// The backend's pid, once it may listen.
    listener: Arc<OnceLock<i32>>,
    watched: BTreeSet<Token>,
    prepared: BTreeMap<String, tokio_postgres::Statement>,
}

impl Connection {
    /// Connects to the first host that takes writes, going round from `first`.
    pub async fn open(settings: &Arc<Settings>, first: usize, token: Token, notices: &Notices) -> Result<Self> {
        let hosts = &settings.target.hosts;
        let mut failures = Vec::new();
        for host in (0..hosts.len()).map(|step| (first + step) % hosts.len()) {
            match Self::open_host(settings, host, token, notices).await {
                Ok(connection) => return Ok(connection),
                Err(failure) => {
                    let error = errors::explain(failure, settings, &hosts[host]);
                    if hosts.len() == 1 || !error.is::<Outage>() {
                        return Err(error);
                    }
                    failures.push(format!("{}: {error}", hosts[host]));
                }
            }
        }
        Err(errors::no_host_serves(&failures))
    }

    async fn open_host(
        settings: &Arc<Settings>,
        host: usize,
        token: Token,
        notices: &Notices,
    ) -> Result<Self, Failure> {
        let address = &settings.target.hosts[host];
        let mut config = settings.login(host, token);
        let (first, second) = settings.tls.attempts(address);
        let connection = match (Self::log_in(settings, host, config.ssl_mode(first), notices).await, second) {
            (Err(failure), Some(second)) if failure.may_depend_on_tls() => {
                // The first failure says more, unless the second try got further.
                let retry = Self::log_in(settings, host, config.ssl_mode(second), notices).await;
                retry.map_err(|again| if again.may_depend_on_tls() { failure } else { again })?
            }
            (result, _) => result?,
        };
        // A single host is spared this round trip, since a standby fails the first request too.
        if settings.target.hosts.len() > 1 {
            let answer = connection.client.query_typed_one("SHOW transaction_read_only", &[]).await?;
            if answer.try_get::<_, &str>(0)? == "on" {
                return Err(Failure::ReadOnly);
            }
        }
        Ok(connection)
    }

    async fn log_in(
        settings: &Arc<Settings>,
        host: usize,
        config: &Config,
        notices: &Notices,
    ) -> Result<Self, Failure> {
        let address = &settings.target.hosts[host];
        let socket: Box<dyn Socket> = match address {
            Host::Tcp(endpoint) => {
                let socket = TcpStream::connect((endpoint.host.as_str(), endpoint.port)).await?;
                socket.set_nodelay(true)?;
                Box::new(socket)
            }
            Host::Socket { .. } => Box::new(UnixStream::connect(address.to_string()).await?),
        };
        let Ok(tls) =
            MakeTlsConnect::<Box<dyn Socket>>::make_tls_connect(&mut settings.tls.connector(), address.name());
        let (client, mut messages) = config.connect_raw(socket, tls).await?;

        let listener = Arc::new(OnceLock::new());
        let (own_backend, notices) = (Arc::clone(&listener), notices.clone());
        tokio::spawn(async move {
            // The messages end without an error when the client is dropped.
            while let Some(message) = poll_fn(|context| messages.poll_message(context)).await {
                match message {
                    Ok(AsyncMessage::Notification(it)) if own_backend.get() != Some(&it.process_id()) => {
                        _ = keys::notice(&it).map(|notice| notices.send(notice));
                    }
                    Ok(_) => {}
                    Err(_) => {
                        _ = notices.send(Notice::Disconnected);
                        return;
                    }
                }
            }
        });
        Ok(Self {
            settings: settings.clone(),
            host,
            has_planned_hand_off: false,
            client,
            listener,
            watched: BTreeSet::new(),
            prepared: BTreeMap::new(),
        })
    }

    /// Creates the tables if they are missing.
    pub async fn run(&mut self, statement: &Statement) -> Result<Vec<Row>, Failure> {
        Ok(match self.query(statement).await {
            Err(error) if error.code() == Some(&SqlState::UNDEFINED_TABLE) => {
                self.create_tables().await.map_err(Failure::SetUp)?;
                self.query(statement).await?
            }
            result => result?,
        })
    }

    /// A listener has its backend to itself and for long, so it has each statement planned only once.
    async fn query(&mut self, statement: &Statement) -> Result<Vec<Row>, tokio_postgres::Error> {
        if !self.may_listen() {
            return self.client.query_typed(&statement.sql, &statement.parameters()).await;
        }
        let (values, types): (Vec<_>, Vec<_>) = statement.parameters().into_iter().unzip();
        let prepared = match self.prepared.entry(statement.sql.clone()) {
            Entry::Occupied(entry) => entry.into_mut(),
            Entry::Vacant(entry) => entry.insert(self.client.prepare_typed(&statement.sql, &types).await?),
        };
        self.client.query(prepared, &values).await
    }

    /// One transaction, so of callers that race, the losers wait for the winner and find it all there.
    async fn create_tables(&self) -> Result<(), tokio_postgres::Error> {
        let (name, schema) = (&self.settings.target.schema, self.settings.target.quoted_schema());
        // IF NOT EXISTS would need the right to create schemas even if this one is there.
        let search = "SELECT FROM pg_catalog.pg_namespace WHERE nspname = $1";
        let found = self.client.query_typed(search, &[(name, Type::TEXT)]).await?;
        let create = if found.is_empty() { format!("CREATE SCHEMA {schema};") } else { String::new() };
        let script = format!("{create} SET LOCAL search_path = {schema};\n{}", include_str!("schema.sql"));
        let duplicates = [
            SqlState::UNIQUE_VIOLATION,
            SqlState::DUPLICATE_SCHEMA,
            SqlState::DUPLICATE_TABLE,
            SqlState::DUPLICATE_OBJECT,
        ];
        match self.client.batch_execute(&script).await {
            Err(error) if error.code().is_some_and(|code| duplicates.contains(code)) => Ok(()),
            result => result,
        }
    }

    pub fn may_listen(&self) -> bool {
        self.listener.get().is_some()
    }

    /// The pid tells the caller's own commits, which need not wake it, from those of others.
    pub fn allow_listening(&self, backend: i32) {
        self.listener.get_or_init(|| backend);
    }

    pub async fn listen(&mut self, tokens: BTreeSet<Token>) -> Result<Watching> {
        if tokens.is_subset(&self.watched) {
            return Ok(Watching::AsBefore);
        }
        let command = |verb, token: &Token| format!("{verb} \"{}\";", keys::channel(*token));
        let dropped = self.watched.difference(&tokens).map(|token| command("UNLISTEN", token));
        let added = tokens.difference(&self.watched).map(|token| command("LISTEN", token));
        let set_up = self.watched.is_empty().then(|| PLAN_ONCE.to_owned());
        let script: String = set_up.into_iter().chain(dropped).chain(added).collect();
        self.client.batch_execute(&script).await.map_err(|error| self.explain(error.into()))?;
        self.watched = tokens;
        Ok(Watching::JustBegun)
    }

    pub fn explain(&self, failure: Failure) -> anyhow::Error {
        errors::explain(failure, &self.settings, &self.settings.target.hosts[self.host])
    }
}
