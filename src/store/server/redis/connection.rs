//! One connection, which both asks and listens.
//!
//! The redis crate packs the commands and parses the replies. Its own connections would spend a
//! round trip on the login alone, and cannot be given this program's TLS settings.

use std::fmt::Display;

use anyhow::{Context, Result};
use redis::{Cmd, FromRedisValue, PushKind, Value};
use rustls::pki_types::ServerName;
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt};
use tokio::net::{TcpStream, UnixStream};
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};
use tokio::task::JoinHandle;
use tokio_rustls::TlsConnector;

use super::errors;
use super::settings::{Address, Tls};
use crate::store::server::driver::unreachable;
use crate::store::server::tls;
use crate::store::url::Endpoint;

pub enum Event {
    /// What was published on a channel that the connection has subscribed to.
    Message(Vec<u8>),
    Closed,
}

pub struct Connection {
    writer: Box<dyn AsyncWrite + Send + Unpin>,
    replies: UnboundedReceiver<Result<Value>>,
    reader: JoinHandle<()>,
}

impl Connection {
    pub async fn open(address: &Address, tls: Option<&Tls>, on_event: impl Fn(Event) + Send + 'static) -> Result<Self> {
        Ok(match (address, tls) {
            (Address::Socket(path), _) => {
                Self::over(UnixStream::connect(path).await.map_err(unreachable)?, "", on_event)
            }
            (Address::Tcp(endpoint), None) => Self::over(connect(endpoint).await?, &endpoint.host, on_event),
            (Address::Tcp(endpoint), Some(tls)) => {
                let mut stream = connect_securely(endpoint, tls, &endpoint.host).await;
                // Sentinels and clusters give IP addresses, where the certificate often has only the name in the URL.
                if endpoint.host != tls.host && stream.as_ref().is_err_and(|error| !errors::is_outage(error)) {
                    stream = connect_securely(endpoint, tls, &tls.host).await.or(stream);
                }
                Self::over(stream?, &endpoint.host, on_event)
            }
        })
    }

    fn over(
        stream: impl AsyncRead + AsyncWrite + Send + 'static,
        host: &str,
        on_event: impl Fn(Event) + Send + 'static,
    ) -> Self {
        let (reader, writer) = tokio::io::split(stream);
        let (sender, replies) = unbounded_channel();
        Self {
            writer: Box::new(writer),
            replies,
            reader: tokio::spawn(read(reader, host.to_owned(), sender, on_event)),
        }
    }

    /// Sends them in one round trip. Each must have exactly one reply, which may be an error.
    pub async fn send(&mut self, commands: &[Cmd]) -> Result<Vec<Value>> {
        let mut bytes = Vec::new();
        commands.iter().for_each(|command| command.write_packed_command(&mut bytes));
        self.writer.write_all(&bytes).await.map_err(unreachable)?;
        self.writer.flush().await.map_err(unreachable)?;
        let mut replies = Vec::with_capacity(commands.len());
        for _ in commands {
            match self.replies.recv().await.unwrap_or_else(|| Err(unreachable("the connection is closed"))) {
                Ok(reply) => replies.push(reply),
                // A server that hangs up may have said why.
                Err(error) => return Err(replies.into_iter().find_map(|it| parse::<Value>(it).err()).unwrap_or(error)),
            }
        }
        Ok(replies)
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        self.reader.abort();
    }
}

/// The value of a reply, or what its error means.
pub fn parse<T: FromRedisValue>(reply: Value) -> Result<T> {
    match reply {
        Value::ServerError(error) => Err(errors::explain(&error)),
        reply => T::from_redis_value(reply).ok().context("its reply is not understood; is it a Redis?"),
    }
}

/// A command of plain words.
pub fn command<const N: usize>(words: [&str; N]) -> Cmd {
    let mut command = Cmd::new();
    command.arg(&words[..]);
    command
}

async fn connect(endpoint: &Endpoint) -> Result<TcpStream> {
    let stream = TcpStream::connect((endpoint.host.as_str(), endpoint.port)).await.map_err(unreachable)?;
    stream.set_nodelay(true).map_err(unreachable)?;
    Ok(stream)
}

async fn connect_securely(
    endpoint: &Endpoint,
    tls: &Tls,
    name: &str,
) -> Result<tokio_rustls::client::TlsStream<TcpStream>> {
    let server_name =
        ServerName::try_from(name.to_owned()).context("its host is no name that a certificate can have")?;
    let handshake = TlsConnector::from(tls.config.clone()).connect(server_name, connect(endpoint).await?);
    handshake.await.map_err(|error| broken(error, name))
}

fn broken(error: impl Display, host: &str) -> anyhow::Error {
    tls::explain(&error, host).unwrap_or_else(|| unreachable(error))
}

async fn read(
    mut stream: impl AsyncRead + Unpin,
    host: String,
    replies: UnboundedSender<Result<Value>>,
    on_event: impl Fn(Event),
) {
    let mut decoder = Default::default();
    loop {
        match redis::parse_redis_value_async(&mut decoder, &mut stream).await {
            Ok(Value::Push { kind: PushKind::Message, mut data }) => {
                if let Some(Value::BulkString(message)) = data.pop() {
                    on_event(Event::Message(message));
                }
            }
            // SUBSCRIBE and UNSUBSCRIBE are answered with a push.
            Ok(Value::Push { kind, .. }) if !matches!(kind, PushKind::Subscribe | PushKind::Unsubscribe) => {}
            Ok(reply) => _ = replies.send(Ok(reply)),
            Err(error) => {
                _ = replies.send(Err(broken(error, &host)));
                return on_event(Event::Closed);
            }
        }
    }
}
