//! libpq's `sslmode` and its files of certificates, on rustls.

use std::env;
use std::sync::Arc;

use anyhow::{Result, bail, ensure};
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::{self, WebPkiSupportedAlgorithms};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::{CertificateError, DigitallySignedStruct, Error, SignatureScheme};
use tokio_postgres::config::{ChannelBinding, SslMode};
use tokio_postgres_rustls::MakeRustlsConnect;
use x509_cert::Certificate;
use x509_cert::der::{Decode, Encode};

use super::target::Host;
use crate::store::server::tls;
use crate::store::url::{Secrets, Url, read_pem};
use crate::sys::user;

/// The value of `sslrootcert` that stands for the system's roots.
const SYSTEM: &str = "system";

#[derive(Clone, Copy, PartialEq)]
enum Mode {
    Disable,
    Allow,
    Prefer,
    Require,
    VerifyCa,
    VerifyFull,
}

impl Mode {
    fn parse(text: &str) -> Result<Self> {
        Ok(match text {
            "disable" => Self::Disable,
            "allow" => Self::Allow,
            "prefer" => Self::Prefer,
            "require" => Self::Require,
            "verify-ca" => Self::VerifyCa,
            "verify-full" => Self::VerifyFull,
            _ => bail!("sslmode must be disable, allow, prefer, require, verify-ca or verify-full"),
        })
    }
}

fn channel_binding(text: &str) -> Result<ChannelBinding> {
    Ok(match text {
        "disable" => ChannelBinding::Disable,
        "prefer" => ChannelBinding::Prefer,
        "require" => ChannelBinding::Require,
        _ => bail!("channel_binding must be disable, prefer or require"),
    })
}

/// Checks the URL's own words.
pub fn check(url: &Url) -> Result<()> {
    let mode = url.parameter("sslmode").map(Mode::parse).transpose()?;
    url.parameter("channel_binding").map(channel_binding).transpose()?;
    for (ours, libpqs) in [("cacert", "sslrootcert"), ("cert", "sslcert"), ("key", "sslkey")] {
        ensure!(url.parameter(ours).and(url.parameter(libpqs)).is_none(), "give {ours} or {libpqs}, not both");
        ensure!(
            url.parameter(ours).is_none() || mode != Some(Mode::Disable),
            "certificates are for TLS, which sslmode=disable turns off"
        );
    }
    Ok(())
}

/// A parameter of the URL, or else its variable: `PGSSLMODE` for `sslmode`.
fn setting(url: &Url, name: &str) -> Option<String> {
    let variable = || env::var(format!("PG{}", name.replace('_', "").to_uppercase())).ok();
    url.parameter(name).map(String::from).or_else(variable).filter(|value| !value.is_empty())
}

/// The file that a setting names, or else the one in `~/.postgresql` if it exists.
fn pem(url: &Url, name: &str, default: &str) -> Result<Option<Vec<u8>>> {
    let default = || Some(user::home()?.join(".postgresql").join(default)).filter(|path| path.exists());
    let path = setting(url, name).or_else(|| Some(default()?.to_str()?.to_owned()));
    path.map(|path| read_pem(&path)).transpose()
}

pub struct Tls {
    mode: Mode,
    pub channel_binding: ChannelBinding,
    connector: MakeRustlsConnect,
}

impl Tls {
    pub fn of(url: &Url) -> Result<Self> {
        let has_cacert = url.secrets.roots.is_some();
        let trusts_system = !has_cacert && setting(url, "sslrootcert").is_some_and(|roots| roots == SYSTEM);
        // With cacert the server is verified, as it is on the other stores.
        let default = if has_cacert || trusts_system { Mode::VerifyFull } else { Mode::Prefer };
        let mode = setting(url, "sslmode").map_or(Ok(default), |text| Mode::parse(&text))?;
        ensure!(!trusts_system || mode == Mode::VerifyFull, "sslrootcert=system needs sslmode=verify-full");

        let mut secrets = Secrets::default();
        if mode != Mode::Disable {
            secrets = url.secrets.clone();
            if !has_cacert && !trusts_system {
                secrets.roots = pem(url, "sslrootcert", "root.crt")?;
            }
            if secrets.client.is_none() {
                secrets.client = client_certificate(url)?;
            }
        }
        let verifier = match (mode, &secrets.roots) {
            (Mode::VerifyFull, _) => tls::verifier(&secrets)?,
            (Mode::VerifyCa, None) => bail!("sslmode=verify-ca needs the certificate of a CA; give sslrootcert=FILE"),
            (_, roots) => Arc::new(AnyName {
                issuer: roots.as_ref().map(|_| tls::verifier(&secrets)).transpose()?,
                algorithms: tls::provider().signature_verification_algorithms,
            }),
        };
        Ok(Self {
            mode,
            channel_binding: channel_binding(setting(url, "channel_binding").as_deref().unwrap_or("prefer"))?,
            connector: MakeRustlsConnect::new(tls::config_with(&secrets, verifier)?),
        })
    }

    /// Whether to ask for TLS at first, and at a second try if there is one.
    pub fn attempts(&self, host: &Host) -> (SslMode, Option<SslMode>) {
        match (self.mode, host) {
            (Mode::Disable, _) | (_, Host::Socket { .. }) => (SslMode::Disable, None),
            (Mode::Allow, _) => (SslMode::Disable, Some(SslMode::Prefer)),
            (Mode::Prefer, _) => (SslMode::Prefer, Some(SslMode::Disable)),
            (Mode::Require | Mode::VerifyCa | Mode::VerifyFull, _) => (SslMode::Require, None),
        }
    }

    pub fn connector(&self) -> MakeRustlsConnect {
        self.connector.clone()
    }
}

fn client_certificate(url: &Url) -> Result<Option<(Vec<u8>, Vec<u8>)>> {
    let Some(certificate) = pem(url, "sslcert", "postgresql.crt")? else { return Ok(None) };
    let Some(key) = pem(url, "sslkey", "postgresql.key")? else {
        bail!("the client certificate has no key; give sslkey=FILE");
    };
    Ok(Some((certificate, key)))
}

/// For the modes below `verify-full`, which check who issued a certificate only if there are roots,
/// and never whose it is.
#[derive(Debug)]
struct AnyName {
    issuer: Option<Arc<dyn ServerCertVerifier>>,
    algorithms: WebPkiSupportedAlgorithms,
}

impl ServerCertVerifier for AnyName {
    fn verify_server_cert(
        &self,
        cert: &CertificateDer,
        intermediates: &[CertificateDer],
        name: &ServerName,
        ocsp_response: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        use CertificateError::{NotValidForName, NotValidForNameContext};
        match self.issuer.as_ref().map(|it| it.verify_server_cert(cert, intermediates, name, ocsp_response, now)) {
            // The name is checked last, so all else was in order.
            None | Some(Err(Error::InvalidCertificate(NotValidForName | NotValidForNameContext { .. }))) => {
                Ok(ServerCertVerified::assertion())
            }
            Some(verdict) => verdict,
        }
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        cert: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        crypto::verify_tls12_signature(message, cert, signature, &self.algorithms)
    }

    /// By the bare key, since rustls reads no certificate of version 1, which PostgreSQL's manual has people make.
    fn verify_tls13_signature(
        &self,
        message: &[u8],
        cert: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        let key = Certificate::from_der(cert).and_then(|cert| cert.tbs_certificate.subject_public_key_info.to_der());
        let key = key.map_err(|_| CertificateError::BadEncoding)?;
        crypto::verify_tls13_signature_with_raw_key(message, &key.into(), signature, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
