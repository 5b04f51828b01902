//! gRPC calls to one etcd endpoint, over HTTP/2.

use std::fmt::Display;

use anyhow::{Result, anyhow, ensure};
use bytes::{Buf, BufMut, Bytes, BytesMut};
use h2::client::SendRequest;
use h2::{RecvStream, SendStream};
use http::{HeaderMap, Request};
use percent_encoding::percent_decode;
use prost::Message;
use rustls::pki_types::ServerName;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;

use crate::store::server::driver::{LOGIN_FIX, outage, unreachable};
use crate::store::server::tls;
use crate::store::url::Endpoint;

/// Wide enough that a long queue arrives without a pause.
const WINDOW_BYTES: u32 = 1 << 24;
/// Each message has a flag and its length in front.
const PREFIX_BYTES: usize = 5;

pub const OVER_QUOTA: &str = "database space exceeded";

/// etcd tells its errors apart by their text.
pub fn says(error: &anyhow::Error, text: &str) -> bool {
    error.to_string().contains(text)
}

#[derive(Clone)]
pub struct Channel {
    requests: SendRequest<Bytes>,
    origin: String,
    pub login: Option<String>,
}

impl Channel {
    pub async fn open(Endpoint { host, port }: &Endpoint, connector: Option<&TlsConnector>) -> Result<Self> {
        let stream = TcpStream::connect((host.as_str(), *port)).await.map_err(unreachable)?;
        stream.set_nodelay(true)?;
        let (scheme, requests) = match connector {
            Some(connector) => {
                let stream = connector.connect(ServerName::try_from(host.clone())?, stream).await;
                let stream =
                    stream.map_err(|error| tls::explain(&error, host).unwrap_or_else(|| unreachable(error)))?;
                ("https", handshake(stream).await?)
            }
            None => ("http", handshake(stream).await?),
        };
        let host = if host.contains(':') { format!("[{host}]") } else { host.clone() };
        Ok(Self { requests, origin: format!("{scheme}://{host}:{port}"), login: None })
    }

    /// Sends the messages, and leaves the call open for as long as its `Replies` last.
    pub async fn stream(&self, method: &str, messages: &[impl Message]) -> Result<Replies> {
        self.start(method, messages, Sending::StaysOpen).await
    }

    async fn start(&self, method: &str, messages: &[impl Message], then: Sending) -> Result<Replies> {
        let mut request = Request::post(format!("{}/etcdserverpb.{method}", self.origin))
            .header("content-type", "application/grpc")
            .header("te", "trailers")
            // A member that is cut off from its leader then fails instead of falling silent.
            .header("hasleader", "true");
        if let Some(login) = &self.login {
            request = request.header("token", login);
        }
        let mut body = BytesMut::new();
        for message in messages {
            body.put_u8(0);
            body.put_u32(message.encoded_len() as u32);
            message.encode(&mut body)?;
        }
        let mut requests = self.requests.clone().ready().await.map_err(broken)?;
        let (response, mut sending) = requests.send_request(request.body(())?, false).map_err(broken)?;
        sending.send_data(body.freeze(), then == Sending::Ends).map_err(broken)?;
        let (head, body) = response.await.map_err(broken)?.into_parts();
        ensure!(head.status.is_success(), broken(format!("it answered with HTTP status {}", head.status)));
        check_status(&head.headers)?;
        Ok(Replies { body, buffer: BytesMut::new(), sending })
    }

    pub async fn call<R: Message + Default>(&self, method: &str, request: impl Message) -> Result<R> {
        let mut replies = self.start(method, &[request], Sending::Ends).await?;
        let reply = replies.next().await?;
        replies.drain().await;
        Ok(reply)
    }
}

#[derive(PartialEq)]
enum Sending {
    Ends,
    StaysOpen,
}

pub struct Replies {
    body: RecvStream,
    buffer: BytesMut,
    sending: SendStream<Bytes>,
}

impl Replies {
    /// Ends a call that was left open, without waiting for the server to do the same.
    pub fn close(mut self) {
        let _ = self.sending.send_data(Bytes::new(), true);
        tokio::spawn(self.drain());
    }

    /// Dropping a call before its end would reset it, and servers limit resets.
    async fn drain(mut self) {
        while let Some(Ok(_)) = self.body.data().await {}
    }

    pub async fn next<R: Message + Default>(&mut self) -> Result<R> {
        loop {
            let length = self.buffer.get(1..PREFIX_BYTES).map(|mut length| length.get_u32() as usize);
            if let Some(length) = length.filter(|length| self.buffer.len() >= PREFIX_BYTES + length) {
                return Ok(R::decode(&self.buffer.split_to(PREFIX_BYTES + length)[PREFIX_BYTES..])?);
            }
            let Some(data) = self.body.data().await.transpose().map_err(broken)? else {
                check_status(&self.body.trailers().await.map_err(broken)?.unwrap_or_default())?;
                return Err(outage("it ended a call without an answer"));
            };
            self.body.flow_control().release_capacity(data.len()).map_err(broken)?;
            self.buffer.extend_from_slice(&data);
        }
    }
}

fn check_status(headers: &HeaderMap) -> Result<()> {
    let header =
        |name| headers.get(name).map(|value| percent_decode(value.as_bytes()).decode_utf8_lossy().into_owned());
    let message = header("grpc-message").unwrap_or_default();
    let says_any = |texts: &[&str]| texts.iter().any(|text| message.contains(text));
    Err(match header("grpc-status").as_deref() {
        None | Some("0") => return Ok(()),
        _ if says_any(&[OVER_QUOTA]) => {
            outage(format!("{message}; compact and defragment it, and then run `etcdctl alarm disarm`"))
        }
        _ if says_any(&["authentication failed", "user name is empty", "permission denied"]) => {
            anyhow!("{message}; {LOGIN_FIX}, and that the user may write under the prefix")
        }
        _ if says_any(&["too many operations"]) => {
            anyhow!("{message}; mutex needs etcd's default --max-txn-ops of 128")
        }
        _ if says_any(&["too many requests", "auth store is old", "has been compacted"]) => outage(message),
        // Cancelled, unknown, timed out, internal, unavailable, and a login that has expired.
        Some("1" | "2" | "4" | "13" | "14" | "16") => outage(message),
        Some(_) => anyhow!(message),
    })
}

/// In TLS 1.3 a server refuses the client's certificate only after the handshake.
fn broken(error: impl Display) -> anyhow::Error {
    tls::explain(&error, "HOST").unwrap_or_else(|| unreachable(error))
}

async fn handshake(stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static) -> Result<SendRequest<Bytes>> {
    let mut builder = h2::client::Builder::new();
    builder.initial_window_size(WINDOW_BYTES).initial_connection_window_size(WINDOW_BYTES);
    let (requests, connection) = builder.handshake(stream).await.map_err(broken)?;
    tokio::spawn(connection);
    Ok(requests)
}
