//! Redis and Valkey, alone, under Sentinel or as a cluster.
//!
//! Every request is one run of the script in `lua/`, on keys that share a slot. A write is
//! published on a channel of the row's token, which is how waiters are woken. [`discovery`] finds
//! the primary, and [`era`] says how long it must wait after a restart or a failover.

mod connection;
mod discovery;
mod era;
mod errors;
mod info;
mod load;
mod primary;
mod save;
mod script;
mod settings;

use std::collections::BTreeSet;
use std::time::Duration;

use anyhow::{Result, ensure};

use super::driver::{Changes, Driver, Loaded, LogItems, Notices, Query, RowId, Saved, Watching};
use crate::model::token::Token;
use crate::store::interface::{Log, Outage, Renewal};
use crate::store::url::Url;
use connection::{Connection, command};
use primary::Primary;
use script::{Caller, Operation};
use settings::{Location, Settings};

/// For a waiter on a server that is too full to take a subscription.
const POLL_INTERVAL: Duration = Duration::from_millis(250);

pub struct Redis {
    primary: Box<Primary>,
    _sentinel: Option<Connection>,
    lease: Duration,
    channels: BTreeSet<String>,
    /// Whether the caller has loaded, or been told to, since the last of those was subscribed to.
    has_caught_up: bool,
}

impl Driver for Redis {
    const SCHEMES: &'static [&'static str] = settings::SCHEMES;
    const PARAMETERS: &'static [&'static str] = settings::PARAMETERS;
    type Settings = Settings;

    fn check(url: &Url) -> Result<()> {
        Location::of(url).map(drop)
    }

    fn settings(url: &Url) -> Result<Settings> {
        Settings::of(url)
    }

    async fn connect(settings: &mut Settings, token: Token, attempt: usize, notices: Notices) -> Result<Self> {
        let caller = Caller::new(settings, token)?;
        let (primary, sentinel) = discovery::find(settings, &caller, attempt, &notices).await?;
        let channels = caller.own_channels().into_iter().filter(|_| primary.is_listening).collect();
        Ok(Self { primary, _sentinel: sentinel, lease: settings.lease, channels, has_caught_up: false })
    }

    async fn load(&mut self, query: &Query) -> Result<Loaded> {
        let reply = self.primary.run(&load::operation(query)).await?;
        self.has_caught_up = true;
        Ok(load::loaded(query, reply, self.primary.era, self.lease))
    }

    async fn save(&mut self, changes: &Changes) -> Result<Saved> {
        if save::starts_timer(changes) {
            self.rule_out_failover().await?;
        }
        let reply = self.primary.run(&save::operation(changes)).await?;
        // An extension is made at once, lest the hold expire, but is confirmed only when it is sure to last.
        if save::extends_timer(changes) && self.primary.may_be_replaced {
            self.rule_out_failover().await?;
        }
        Ok(save::saved(changes, reply))
    }

    async fn renew(&mut self, own: &[RowId]) -> Result<Renewal> {
        let mut operation = Operation::new("renew");
        operation.list(own.iter().map(|row| script::row_id(&row.name, row.key)));
        Ok(if self.primary.run(&operation).await? { Renewal::Extended } else { Renewal::Over })
    }

    async fn watch(&mut self, rows: &[RowId]) -> Result<Watching> {
        let caller = &self.primary.caller;
        let wanted = rows.iter().map(|row| caller.rows_channel(row.key.token()));
        let wanted: BTreeSet<_> = wanted.chain(caller.own_channels()).collect();
        if !wanted.is_subset(&self.channels) {
            let unsubscribe = self.channels.difference(&wanted).map(|channel| command(["UNSUBSCRIBE", channel]));
            let subscribe = wanted.difference(&self.channels).map(|channel| command(["SUBSCRIBE", channel]));
            let commands: Vec<_> = unsubscribe.chain(subscribe).collect();
            self.channels.retain(|channel| wanted.contains(channel));
            if !primary::are_subscribed(self.primary.connection.send(&commands).await?)? {
                return Ok(Watching::Polling(POLL_INTERVAL));
            }
            (self.channels, self.has_caught_up) = (wanted, false);
        }
        Ok(if std::mem::replace(&mut self.has_caught_up, true) { Watching::AsBefore } else { Watching::JustBegun })
    }

    async fn read_log(&mut self, log: Log) -> Result<LogItems> {
        let (items, first, last) = self.primary.run(Operation::new("read_log").arg(log.to_string())).await?;
        Ok(LogItems { items, cursor: (first, last) })
    }

    async fn compact_log(&mut self, log: Log, read: &LogItems, summary: Vec<u8>) -> Result<()> {
        self.primary.run(Operation::new("compact_log").arg((log.to_string(), read.cursor, summary))).await
    }
}

impl Redis {
    /// A primary that Sentinel has replaced takes writes for a while, and then loses them. A job
    /// that it granted is stopped in time, but nothing would tell of the loss of a row that has a timer.
    async fn rule_out_failover(&mut self) -> Result<()> {
        if !self.primary.replication.has_backlog {
            return Ok(());
        }
        self.primary.survey().await?;
        let message = "it has just lost a replica, which its Sentinels may have promoted".to_owned();
        ensure!(!self.primary.may_be_replaced, Outage { patience: era::STEP_DOWN * 2, message });
        Ok(())
    }
}
