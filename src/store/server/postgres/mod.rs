//! PostgreSQL as a store.
//!
//! Each request is one unnamed statement. So it is one round trip and one transaction, which a
//! client that stalls cannot leave open, and it passes through a pooler. A row carries its token's lease.
//!
//! A new backend's caches are cold, and most of a free lock's time goes into its planning. That is
//! why a statement has only the parts that it needs, with a plain one for each row. Arrays cost
//! nearly half as much again, and stored functions more still.
//!
//! Connections are scarce here. A bounded number of callers stay connected and are woken by
//! `NOTIFY`; the others close their connection between looks. [`watch`] has that rule.

mod connection;
mod errors;
mod keys;
mod load;
mod logs;
mod passfile;
mod save;
mod settings;
mod statement;
mod target;
mod tidy;
mod tls;
mod watch;

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use tokio_postgres::Row;

use super::driver::{Changes, Driver, Loaded, LogItems, Notices, Query, RowId, Saved, Watching};
use crate::model::token::Token;
use crate::store::interface::{Log, Renewal};
use crate::store::url::Url;
use connection::Connection;
use settings::Settings;
use statement::{NOW, Parameters, Statement};
use target::Target;
use watch::Polls;

pub struct Postgres {
    settings: Arc<Settings>,
    token: Token,
    notices: Notices,
    /// The host to try first.
    host: usize,
    /// `None` between the looks of a caller that polls.
    connection: Option<Connection>,
    has_loaded: bool,
    polls: Polls,
}

impl Postgres {
    async fn connection(&mut self) -> Result<&mut Connection> {
        let connection = match self.connection.take() {
            Some(connection) => connection,
            None => Connection::open(&self.settings, self.host, self.token, &self.notices).await?,
        };
        self.host = connection.host;
        Ok(self.connection.insert(connection))
    }

    async fn run(&mut self, statement: &Statement) -> Result<Vec<Row>> {
        let connection = self.connection().await?;
        connection.run(statement).await.map_err(|failure| connection.explain(failure))
    }

    /// The schema's name, as SQL.
    fn schema(&self) -> String {
        self.settings.target.quoted_schema()
    }
}

/// Cut to a length that cannot overflow when it is added to the time, some 146,000 years.
fn micros(duration: Duration) -> i64 {
    duration.as_micros().min(i64::MAX as u128 / 2) as i64
}

impl Driver for Postgres {
    const SCHEMES: &'static [&'static str] = &["postgres", "postgresql"];
    const PARAMETERS: &'static [&'static str] = &[
        "host",
        "port",
        "dbname",
        "user",
        "password",
        "passfile",
        "sslmode",
        "sslrootcert",
        "sslcert",
        "sslkey",
        "channel_binding",
        "application_name",
        "connect_timeout",
        "target_session_attrs",
    ];
    type Settings = Arc<Settings>;

    fn check(url: &Url) -> Result<()> {
        Target::of(url)?;
        tls::check(url)
    }

    fn settings(url: &Url) -> Result<Self::Settings> {
        Settings::of(url).map(Arc::new)
    }

    async fn connect(settings: &mut Self::Settings, token: Token, attempt: usize, notices: Notices) -> Result<Self> {
        let settings = settings.clone();
        Ok(Self {
            settings,
            token,
            notices,
            host: attempt,
            connection: None,
            has_loaded: false,
            polls: Polls::default(),
        })
    }

    async fn load(&mut self, query: &Query) -> Result<Loaded> {
        let loaded = self.read(query).await?;
        self.polls.note_load();
        Ok(loaded)
    }

    async fn save(&mut self, changes: &Changes) -> Result<Saved> {
        self.write(changes).await
    }

    async fn renew(&mut self, own: &[RowId]) -> Result<Renewal> {
        if self.connection.is_none() {
            // The connection that this makes can serve for a look as well.
            self.polls.make_due();
        }
        let mut parameters = Parameters::default();
        let (token, lease) = (parameters.bind(self.token.0.to_vec()), parameters.bind(micros(self.settings.lease)));
        let schema = self.schema();
        // It locks rows in the order that a commit does. It does not wait for the disk or for a
        // standby, since neither may stop a job; if a crash loses it, `vanished_until` makes up for that.
        let sql = format!(
            "WITH own AS (SELECT id FROM {schema}.entries WHERE token = {token} ORDER BY id FOR UPDATE)
             UPDATE {schema}.entries SET lease_ends = {NOW} + {lease}
             WHERE id = ANY(ARRAY(SELECT id FROM own)) AND lease_ends > {NOW}
             RETURNING id, set_config('synchronous_commit', 'off', true)"
        );
        let rows = self.run(&parameters.of(sql)).await?;
        let renewed = rows.iter().map(|row| row.try_get("id")).collect::<Result<Vec<Vec<u8>>, _>>()?;
        let is_renewed = |row: &RowId| renewed.contains(&keys::id(&row.name, row.key));
        Ok(if !renewed.is_empty() && own.iter().all(is_renewed) { Renewal::Extended } else { Renewal::Over })
    }

    async fn watch(&mut self, rows: &[RowId]) -> Result<Watching> {
        self.listen_or_poll(rows).await
    }

    async fn read_log(&mut self, log: Log) -> Result<LogItems> {
        logs::items(&self.run(&logs::read(&self.schema(), log)).await?)
    }

    async fn compact_log(&mut self, log: Log, read: &LogItems, summary: Vec<u8>) -> Result<()> {
        self.run(&logs::compact(&self.schema(), log, read, summary)).await.map(drop)
    }
}
