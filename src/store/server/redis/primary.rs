//! A connection to the server that has the locks, which keeps checking that it still does.

use anyhow::{Result, bail, ensure};
use redis::{Cmd, FromRedisValue, Value};

use super::connection::{Connection, Event, command, parse};
use super::era::{Era, Millis, Observation, Record};
use super::errors::{self, has_code};
use super::info::{self, Mode, Replication, Server};
use super::script::{Caller, Form, Operation};
use super::settings::{Address, Settings};
use crate::store::codec;
use crate::store::server::driver::{Notice, Notices, outage};
use crate::store::url::Endpoint;

/// A server to try.
#[derive(Clone)]
pub struct Target {
    pub address: Address,
    /// Whether a cluster is moving the keys to it, so that it serves them only when asked to.
    pub is_importing: bool,
}

pub enum Opened {
    Primary(Box<Primary>),
    /// A node of a cluster has named the one to go to.
    Elsewhere(Target),
}

pub struct Primary {
    pub connection: Connection,
    pub caller: Caller,
    pub target: Target,
    pub server: Server,
    pub replication: Replication,
    /// Zero until the first survey.
    pub era: Millis,
    /// As of the last survey: see [`Record::may_be_replaced`].
    pub may_be_replaced: bool,
    /// Whether it has subscribed to the caller's own channels. A full Redis 8 refuses that.
    pub is_listening: bool,
}

/// The replies to [`Primary::survey_commands`].
struct Survey {
    time: Value,
    client: Value,
    server: Value,
    replication: Value,
    sentinels: Value,
    stored: Value,
}

impl Survey {
    fn of(replies: &mut impl Iterator<Item = Value>) -> Self {
        let mut next = || replies.next().unwrap_or_default();
        Self {
            time: next(),
            client: next(),
            server: next(),
            replication: next(),
            sentinels: next(),
            stored: replies.last().unwrap_or_default(),
        }
    }

    fn server(&self) -> Result<Server> {
        // Without CLIENT INFO a failover only takes longer.
        Ok(Server::parse(
            &parse::<String>(self.server.clone())?,
            &parse::<String>(self.client.clone()).unwrap_or_default(),
        ))
    }

    fn redirection(&self, from: &Address) -> Option<Target> {
        let (Value::ServerError(error), Address::Tcp(from)) = (&self.stored, from) else { return None };
        let (_slot, node) = error.details().filter(|_| matches!(error.code(), "MOVED" | "ASK"))?.split_once(' ')?;
        let Endpoint { host, port } = info::endpoint(node)?;
        // A cluster that does not know how clients reach it leaves the host out.
        let host = if host.is_empty() { from.host.clone() } else { host };
        Some(Target { address: Address::Tcp(Endpoint { host, port }), is_importing: error.code() == "ASK" })
    }
}

impl Primary {
    /// Takes one round trip, unless the server has changed since the store was last used.
    pub async fn open(target: Target, settings: &Settings, caller: &Caller, notices: Notices) -> Result<Opened> {
        let listener = caller.clone();
        let on_event = move |event| match event {
            Event::Message(message) => {
                listener.notice(&message).into_iter().for_each(|notice| _ = notices.send(notice))
            }
            Event::Closed => _ = notices.send(Notice::Disconnected),
        };
        let mut primary = Self {
            connection: Connection::open(&target.address, settings.tls.as_ref(), on_event).await?,
            caller: caller.clone(),
            target,
            server: Server::default(),
            replication: Replication::default(),
            era: 0,
            may_be_replaced: false,
            is_listening: false,
        };
        let mut login = vec![command(["HELLO", "3"])];
        if let Some(given) = &settings.login {
            login[0].arg("AUTH").arg(&given.user).arg(&given.password);
        }
        if settings.location.database != 0 {
            login.push(command(["SELECT", &settings.location.database.to_string()]));
        }
        // A user who may not use channels is refused now, and not at the release.
        let subscribe = caller.own_channels().map(|channel| command(["SUBSCRIBE", &channel]));
        let commands = [&login[..], &[command(["INFO", "memory"])], &primary.survey_commands(), &subscribe].concat();
        let mut replies = primary.connection.send(&commands).await?;
        let subscribed = replies.split_off(replies.len() - subscribe.len());
        let replies = &mut replies.into_iter();
        let logged_in: Vec<_> = replies.take(login.len()).collect();
        let memory = replies.next().unwrap_or_default();
        let survey = Survey::of(replies);

        ensure!(
            !survey.server().is_ok_and(|server| server.mode == Mode::Sentinel),
            "it is a Sentinel; write the store as redis+sentinel://HOST[:PORT][,HOST...]/SERVICE"
        );
        // Valkey asks for a login even when it does not know the command that carries one.
        ensure!(settings.login.is_none() || !has_code(&logged_in[0], "NOAUTH"), errors::no_hello());
        logged_in.into_iter().try_for_each(parse::<()>)?;
        if let Some(target) = survey.redirection(&primary.target.address) {
            return Ok(Opened::Elsewhere(target));
        }
        let memory: String = parse(memory)?;
        if let Some(policy) = info::field(&memory, "maxmemory_policy").filter(|policy| policy.starts_with("allkeys")) {
            bail!(
                "its maxmemory-policy is {policy}, which could evict a held lock; set it to noeviction or volatile-lru"
            );
        }
        primary.is_listening = are_subscribed(subscribed)?;
        if !primary.record(survey).await? {
            primary.survey().await?;
        }
        Ok(Opened::Primary(Box::new(primary)))
    }

    /// A command that names keys.
    fn keyed(&self, keyed: Cmd) -> impl Iterator<Item = Cmd> {
        self.target.is_importing.then(|| command(["ASKING"])).into_iter().chain([keyed])
    }

    fn survey_commands(&self) -> Vec<Cmd> {
        let stored = command(["HMGET", &self.caller.key("meta"), "since", "run", "predecessor", "server"]);
        let about =
            [command(["TIME"]), command(["CLIENT", "INFO"]), command(["INFO", "server"]), replication_command()];
        let sentinels = command(["PUBSUB", "NUMSUB", "__sentinel__:hello"]);
        about.into_iter().chain([sentinels]).chain(self.keyed(stored)).collect()
    }

    /// Looks at the server, and brings the store's record of it up to date.
    pub async fn survey(&mut self) -> Result<()> {
        loop {
            let commands = self.survey_commands();
            let survey = Survey::of(&mut self.connection.send(&commands).await?.into_iter());
            if self.record(survey).await? {
                return Ok(());
            }
        }
    }

    /// Returns false if another caller has changed the record meanwhile.
    async fn record(&mut self, survey: Survey) -> Result<bool> {
        self.server = survey.server()?;
        let (since, run, predecessor, bytes): (Option<Millis>, Option<String>, Option<String>, Option<Vec<u8>>) =
            parse(survey.stored)?;
        self.replication = replication(survey.replication)?;
        let (seconds, micros): (Millis, Millis) = parse(survey.time)?;
        let seen = Observation {
            now: seconds * 1000 + micros / 1000,
            server: self.server.clone(),
            replication: self.replication.clone(),
            has_sentinels: parse::<(String, u32)>(survey.sentinels).is_ok_and(|(_channel, listeners)| listeners > 0),
            was_flushed: since.is_none() && (self.era != 0 || self.has_run_flush().await?),
        };
        let stored_era = since.map(|since| Era {
            since,
            run: run.unwrap_or_default(),
            predecessor: predecessor.unwrap_or_default(),
        });
        let stored: Option<Record> = bytes.as_deref().map(codec::decode).transpose()?;
        let record = Record::current(stored.as_ref(), Era::current(stored_era.as_ref(), &seen), &seen);
        (self.era, self.may_be_replaced) = (record.era.since, record.may_be_replaced(seen.now));
        if stored.as_ref() == Some(&record) && stored_era.as_ref() == Some(&record.era) {
            return Ok(true);
        }
        let mut operation = Operation::new("record_server");
        operation.arg((since.map(|since| since.to_string()).unwrap_or_default(), bytes.unwrap_or_default()));
        operation.arg((&record.era.run, &record.era.predecessor, codec::encode(&record), record.renewed_until));
        operation.arg(self.server.mode == Mode::Cluster);
        parse(self.evaluate(&operation).await?.0)
    }

    async fn has_run_flush(&mut self) -> Result<bool> {
        let statistics = self.connection.send(&[command(["INFO", "commandstats"])]).await?.remove(0);
        Ok(parse::<String>(statistics).is_ok_and(|text| text.contains("cmdstat_flush")))
    }

    /// Returns the script's reply, and that of an `INFO replication` just after it.
    async fn evaluate(&mut self, operation: &Operation) -> Result<(Value, Value)> {
        let replies = self.evaluate_as(Form::Hash, operation).await?;
        if has_code(&replies.0, "NOSCRIPT") { self.evaluate_as(Form::Source, operation).await } else { Ok(replies) }
    }

    async fn evaluate_as(&mut self, form: Form, operation: &Operation) -> Result<(Value, Value)> {
        let script = self.keyed(self.caller.command(form, self.era, operation));
        let commands: Vec<_> = script.chain([replication_command()]).collect();
        let mut replies = self.connection.send(&commands).await?;
        let replication = replies.pop().unwrap_or_default();
        Ok((replies.pop().unwrap_or_default(), replication))
    }

    pub async fn run<T: FromRedisValue>(&mut self, operation: &Operation) -> Result<T> {
        let mut replies = self.evaluate(operation).await?;
        if has_code(&replies.0, "NEWERA") {
            self.survey().await?;
            replies = self.evaluate(operation).await?;
        }
        let reply = parse(replies.0)?;
        // A connection can outlast a failover, and a replica can be writable.
        if replication(replies.1)? != self.replication {
            let era = self.era;
            self.survey().await?;
            ensure!(self.era == era, outage("it has just failed over"));
        }
        Ok(reply)
    }
}

fn replication_command() -> Cmd {
    command(["INFO", "replication"])
}

fn replication(reply: Value) -> Result<Replication> {
    let replication = Replication::parse(&parse::<String>(reply)?);
    if replication.is_replica { Err(errors::replica()) } else { Ok(replication) }
}

/// False if the server is too full for that.
pub fn are_subscribed(replies: Vec<Value>) -> Result<bool> {
    if replies.iter().any(|reply| has_code(reply, "OOM")) {
        return Ok(false);
    }
    replies.into_iter().try_for_each(parse::<()>).map(|()| true)
}
