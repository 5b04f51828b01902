//! etcd as a store.
//!
//! Each call has one etcd lease. A waiter's keys are under it, and go when it ends. A holder's row
//! is not, so its end is always seen: [`holders`] tells how. A load is one read of a few key ranges
//! ([`keys`]), and a commit is one transaction, on the condition that those have not been written since.

mod client;
mod format1;
mod grpc;
mod holders;
mod keys;
mod load;
mod logs;
mod messages;
mod save;
mod watch;

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use futures_util::future::{try_join, try_join_all};
use tokio::task::JoinHandle;
use tokio_rustls::TlsConnector;

use super::driver::{Changes, Driver, LeaseChange, Loaded, LogItems, Notices, Query, RowId, Saved, Watching};
use super::tls;
use crate::model::entry::Key;
use crate::model::queue::Ticket;
use crate::model::token::Token;
use crate::store::interface::{Log, Renewal};
use crate::store::url::{Endpoint, Url};
use client::Client;
use grpc::{Channel, says};
use holders::Holder;
use keys::Keys;
use messages::{Login, LoginReply};
use save::lease_id;
use watch::Watches;

const DEFAULT_PORT: u16 = 2379;

pub struct Settings {
    endpoints: Vec<Endpoint>,
    tls: Option<TlsConnector>,
    login: Option<Login>,
    keys: Keys,
    lease: Duration,
}

pub struct Etcd {
    client: Client,
    keys: Keys,
    token: Token,
    lease: Duration,
    /// The grant of the caller's lease, if it was sent beside the last load.
    early_grant: Option<JoinHandle<Result<Renewal>>>,
    watches: Watches,
}

impl Etcd {
    fn grant_lease(&self) -> JoinHandle<Result<Renewal>> {
        let (client, id, length) = (self.client.clone(), lease_id(self.token), self.lease);
        tokio::spawn(async move { client.grant_or_extend(id, length).await })
    }
}

impl Driver for Etcd {
    const SCHEMES: &'static [&'static str] = &["etcd", "etcds"];
    const PARAMETERS: &'static [&'static str] = &[];
    type Settings = Settings;

    fn check(url: &Url) -> Result<()> {
        url.endpoints(DEFAULT_PORT)?;
        ensure!(url.path()?.is_empty(), "an etcd URL has no path; keep locks apart with ?prefix=NAME");
        ensure!(
            url.lease.as_secs() >= 2 && url.lease.subsec_nanos() == 0,
            "an etcd lease must be whole seconds, and at least 2s"
        );
        if url.scheme == "etcd" { url.refuse_certificates("etcds") } else { Ok(()) }
    }

    fn settings(url: &Url) -> Result<Settings> {
        let login = match (url.user.clone(), url.secrets.password.clone()) {
            (None, None) => None,
            (user, password) => {
                let both = user.zip(password).context("etcd needs both a user and a password; write etcd://USER@HOST");
                Some(both.map(|(user, password)| Login { user, password })?)
            }
        };
        let tls = (url.scheme == "etcds").then(|| tls::config(&url.secrets)).transpose()?.map(|mut config| {
            config.alpn_protocols = vec![b"h2".into()];
            Arc::new(config).into()
        });
        let keys = Keys { prefix: url.prefix.clone() };
        Ok(Settings { endpoints: url.endpoints(DEFAULT_PORT)?, tls, login, keys, lease: url.lease })
    }

    async fn connect(settings: &mut Settings, token: Token, attempt: usize, notices: Notices) -> Result<Self> {
        let endpoint = &settings.endpoints[attempt % settings.endpoints.len()];
        let mut channel = Channel::open(endpoint, settings.tls.as_ref()).await?;
        if let Some(login) = settings.login.clone() {
            channel.login = match channel.call::<LoginReply>("Auth/Authenticate", login).await {
                Err(error) if says(&error, "authentication is not enabled") => None,
                reply => Some(reply?.token),
            };
        }
        let (keys, lease, watches) = (settings.keys.clone(), settings.lease, Watches::new(notices));
        Ok(Self { client: Client(channel), keys, token, lease, early_grant: None, watches })
    }

    async fn load(&mut self, query: &Query) -> Result<Loaded> {
        // A newcomer is about to need its lease. If it is locked out instead, the lease just expires.
        let is_newcomer = matches!(query, Query::Locks { before: Some((place, _)), .. } if place.ticket == Ticket::MAX);
        self.early_grant = is_newcomer.then(|| self.grant_lease());
        load::load(&self.client, &self.keys, query, self.lease, is_newcomer.then(|| self.token.bits())).await
    }

    async fn save(&mut self, changes: &Changes) -> Result<Saved> {
        let early_grant = self.early_grant.take();
        if changes.lease == LeaseChange::Begin
            && early_grant.unwrap_or_else(|| self.grant_lease()).await?? == Renewal::Over
        {
            return Ok(Saved::Conflict);
        }
        save::save(&self.client, &self.keys, self.token, changes).await
    }

    async fn renew(&mut self, own: &[RowId]) -> Result<Renewal> {
        // Some versions renew a lease that was revoked, and a deposed leader renews without a quorum.
        // So a holder also reads its keys. A waiter need not, since its grant is a commit.
        let reads = own.iter().filter_map(|row| match row.key {
            Key::Holder(slot, token) => Some(self.client.get(self.keys.holder(&row.name, slot, token).all())),
            Key::Waiter(_) => None,
        });
        let (renewal, found) = try_join(self.client.keep_alive(lease_id(self.token)), try_join_all(reads)).await?;
        let all_stand =
            found.into_iter().all(|found| holders::group(&self.keys, found.pairs).iter().any(Holder::is_alive));
        Ok(if all_stand { renewal } else { Renewal::Over })
    }

    async fn watch(&mut self, rows: &[RowId]) -> Result<Watching> {
        // After a sleep it would be older than the caller takes it to be.
        self.early_grant = None;
        self.watches.set(&self.client.0, &self.keys, rows).await
    }

    async fn read_log(&mut self, log: Log) -> Result<LogItems> {
        logs::read(&self.client, &self.keys, log).await
    }

    async fn compact_log(&mut self, log: Log, read: &LogItems, summary: Vec<u8>) -> Result<()> {
        logs::compact(&self.client, &self.keys, log, read, summary).await
    }
}
