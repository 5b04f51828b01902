//! TLS for every server: whom to trust, and what to say when a certificate is refused.

use std::fmt::Display;
use std::net::IpAddr;
use std::sync::Arc;

use anyhow::{Context, Result, anyhow, ensure};
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{WebPkiServerVerifier, verify_server_name};
use rustls::crypto::CryptoProvider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::{
    CertificateError, ClientConfig, DigitallySignedStruct, Error, InconsistentKeys, RootCertStore, SignatureScheme,
};

use crate::store::url::Secrets;

/// Trusts the certificates of `cacert`, or else the system's, and presents the client's if there is one.
pub fn config(secrets: &Secrets) -> Result<ClientConfig> {
    config_with(secrets, verifier(secrets)?)
}

/// The checks that [`config`] makes of a server.
pub fn verifier(secrets: &Secrets) -> Result<Arc<dyn ServerCertVerifier>> {
    let trusted = match &secrets.roots {
        Some(pem) => certificates(pem).context("the cacert file is malformed")?,
        None => rustls_native_certs::load_native_certs().certs,
    };
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(trusted.iter().cloned());
    let standard = WebPkiServerVerifier::builder_with_provider(roots.into(), provider()).build();
    let standard =
        standard.ok().context("there is no certificate to trust; give ?cacert=FILE with that of the server's CA")?;
    Ok(Arc::new(Verifier { standard, trusted }))
}

pub fn config_with(secrets: &Secrets, verifier: Arc<dyn ServerCertVerifier>) -> Result<ClientConfig> {
    let provider = provider();
    let builder = ClientConfig::builder_with_provider(provider.clone())
        .with_safe_default_protocol_versions()?
        .dangerous()
        .with_custom_certificate_verifier(verifier);
    Ok(match &secrets.client {
        Some((cert, key)) => builder.with_client_cert_resolver(Arc::new(identity(cert, key, &provider)?)),
        None => builder.with_no_client_auth(),
    })
}

/// The error with its cure, if it is about a certificate. No further try gets past such an error.
///
/// It goes by the text, which is all that the client crates keep of a TLS error.
pub fn explain(error: impl Display, host: &str) -> Option<anyhow::Error> {
    let text = error.to_string();
    let flaw = if text.contains("UnsupportedCertVersion") {
        "is of version 1"
    } else if text.contains("not valid for any names") {
        "has no subject alternative name"
    } else {
        let cure = "give ?cacert=FILE for a private CA or a self-signed certificate, and cert and key if the server wants them";
        let text = text.replace("Other(OtherError(CaUsedAsEndEntity))", "it is self-signed, and not trusted");
        return text.to_lowercase().contains("certificate").then(|| anyhow!("{text}; {cure}"));
    };
    let kind = if host.parse::<IpAddr>().is_ok() { "IP" } else { "DNS" };
    Some(anyhow!(
        "the server's certificate {flaw}; make it a new one with `openssl req -x509 -key server.key -out server.pem -days 3650 \
         -subj /CN=server -addext subjectAltName={kind}:{host} -addext basicConstraints=CA:FALSE`, adding `-CA ca.pem -CAkey ca.key` \
         if a CA signs it"
    ))
}

/// rustls deprecates ring for having no post-quantum key exchange. The alternative,
/// AWS-LC, is a large C library that every local lock would have to load as well.
#[allow(deprecated)]
pub fn provider() -> Arc<CryptoProvider> {
    rustls::crypto::ring::default_provider().into()
}

fn certificates(pem: &[u8]) -> Result<Vec<CertificateDer<'static>>> {
    Ok(CertificateDer::pem_slice_iter(pem).collect::<Result<_, _>>()?)
}

/// Whether the certificate is good enough is for the server to say, so one of version 1 passes here.
fn identity(cert: &[u8], key: &[u8], provider: &CryptoProvider) -> Result<SingleCertAndKey> {
    let chain =
        certificates(cert).ok().filter(|chain| !chain.is_empty()).context("the cert file has no certificate")?;
    let key = PrivateKeyDer::from_pem_slice(key).ok().context("the key file has no key, or one with a passphrase")?;
    let identity = CertifiedKey::new(chain, provider.key_provider.load_private_key(key)?);
    ensure!(identity.keys_match() != Err(InconsistentKeys::KeyMismatch.into()), "the key is not that of the cert file");
    Ok(identity.into())
}

/// The standard checks, except that a server may present the very certificate that is trusted
/// even though it is marked as a CA's, as those from `openssl req -x509` are.
#[derive(Debug)]
struct Verifier {
    standard: Arc<WebPkiServerVerifier>,
    trusted: Vec<CertificateDer<'static>>,
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        cert: &CertificateDer,
        intermediates: &[CertificateDer],
        name: &ServerName,
        ocsp_response: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        match self.standard.verify_server_cert(cert, intermediates, name, ocsp_response, now) {
            // webpki has checked the dates by the time it gives this error, but not yet the name.
            Err(Error::InvalidCertificate(CertificateError::Other(other)))
                if other.0.downcast_ref() == Some(&webpki::Error::CaUsedAsEndEntity) && self.trusted.contains(cert) =>
            {
                verify_server_name(&ParsedCertificate::try_from(cert)?, name)?;
                Ok(ServerCertVerified::assertion())
            }
            verdict => verdict,
        }
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        cert: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.standard.verify_tls12_signature(message, cert, signature)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        cert: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.standard.verify_tls13_signature(message, cert, signature)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.standard.supported_verify_schemes()
    }
}
