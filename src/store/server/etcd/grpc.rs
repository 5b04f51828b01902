//! gRPC calls to one etcd endpoint, over HTTP/2.

use std::fmt;
use std::sync::Arc;

use anyhow::{Context, Result};
use bytes::{Buf, BufMut, Bytes, BytesMut};
use h2::client::SendRequest;
use h2::{RecvStream, SendStream};
use http::{HeaderMap, Request};
use percent_encoding::percent_decode;
use prost::Message;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;

use crate::store::address::Url;
use crate::store::remote::{LOGIN_FIX, broken, cryptography, outage};

/// Wide enough that a long queue arrives without a pause.
const WINDOW_BYTES: u32 = 1 << 24;
/// Each message has a flag and its length in front.
const PREFIX_BYTES: usize = 5;

/// etcd said no, and will again.
#[derive(Debug)]
pub struct Refusal(String);

impl Refusal {
    /// etcd tells its errors apart by their text.
    pub fn says(error: &anyhow::Error, text: &str) -> bool {
        error.downcast_ref::<Self>().is_some_and(|refusal| refusal.0.contains(text))
    }
}

impl fmt::Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match ["authentication failed", "user name is empty", "permission denied"]
            .iter()
            .any(|text| self.0.contains(text))
        {
            true => write!(f, "{}; {LOGIN_FIX}, and that the user may write under the prefix", self.0),
            false => f.write_str(&self.0),
        }
    }
}

impl std::error::Error for Refusal {}

pub struct Channel {
    requests: SendRequest<Bytes>,
    origin: String,
    pub login: Option<String>,
}

impl Channel {
    pub async fn open(url: &Url, host: &str, port: u16) -> Result<Self> {
        let tls = url.tls.then(|| tls(url)).transpose()?;
        let stream = TcpStream::connect((host, port)).await.map_err(broken)?;
        stream.set_nodelay(true)?;
        let requests = match tls {
            Some(tls) => {
                handshake(tls.connect(ServerName::try_from(host.to_owned())?, stream).await.map_err(broken)?).await?
            }
            None => handshake(stream).await?,
        };
        let host = if host.contains(':') { format!("[{host}]") } else { host.to_owned() };
        Ok(Self {
            requests,
            origin: format!("{}://{host}:{port}", if url.tls { "https" } else { "http" }),
            login: None,
        })
    }

    /// Sends the messages. With `stay_open`, the call lasts as long as its `Replies`.
    pub async fn start(&self, method: &str, messages: &[impl Message], stay_open: bool) -> Result<Replies> {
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
        sending.send_data(body.freeze(), !stay_open).map_err(broken)?;
        let (head, body) = response.await.map_err(broken)?.into_parts();
        anyhow::ensure!(head.status.is_success(), broken(format!("it answered with HTTP status {}", head.status)));
        check_status(&head.headers)?;
        Ok(Replies { body, buffer: BytesMut::new(), _sending: sending })
    }

    pub async fn call<R: Message + Default>(&self, method: &str, request: impl Message) -> Result<R> {
        let mut replies = self.start(method, &[request], false).await?;
        let reply = replies.next().await?;
        // Dropping a call before its end would reset it, and servers limit resets.
        while let Some(Ok(_)) = replies.body.data().await {}
        Ok(reply)
    }
}

pub struct Replies {
    body: RecvStream,
    buffer: BytesMut,
    _sending: SendStream<Bytes>,
}

impl Replies {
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
    match header("grpc-status").as_deref() {
        None | Some("0") => Ok(()),
        // Cancelled, unknown, timed out, internal, unavailable, and a login that has expired.
        Some("1" | "2" | "4" | "13" | "14" | "16") => Err(outage(message)),
        _ if message.contains("too many requests") || message.contains("auth store is old") => Err(outage(message)),
        _ => Err(Refusal(message).into()),
    }
}

async fn handshake(stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static) -> Result<SendRequest<Bytes>> {
    let mut builder = h2::client::Builder::new();
    builder.initial_window_size(WINDOW_BYTES).initial_connection_window_size(WINDOW_BYTES);
    let (requests, connection) = builder.handshake(stream).await.map_err(broken)?;
    tokio::spawn(connection);
    Ok(requests)
}

fn tls(url: &Url) -> Result<tokio_rustls::TlsConnector> {
    let found = url.secrets.clone();
    let chain = |pem: &[u8]| {
        CertificateDer::pem_slice_iter(pem).collect::<Result<Vec<_>, _>>().context("a certificate file is malformed")
    };
    let mut roots = rustls::RootCertStore::empty();
    roots.add_parsable_certificates(
        found.roots.map_or_else(|| Ok(rustls_native_certs::load_native_certs().certs), |pem| chain(&pem))?,
    );
    let builder = rustls::ClientConfig::builder_with_provider(cryptography().into());
    let builder = builder.with_safe_default_protocol_versions()?.with_root_certificates(roots);
    let mut config = match found.client {
        Some((cert, key)) => builder.with_client_auth_cert(
            chain(&cert)?,
            PrivateKeyDer::from_pem_slice(&key).context("the key file has no key")?,
        )?,
        None => builder.with_no_client_auth(),
    };
    config.alpn_protocols = vec![b"h2".into()];
    Ok(Arc::new(config).into())
}
