//! Passwords and certificates, from wherever the user put them.

use std::{env, fs};

use anyhow::{Context, Result, ensure};
use rustls::crypto::CryptoProvider;

use crate::store::address::Url;

/// From the URL, its password-file, `MUTEX_PASSWORD` or `MUTEX_PASSWORD_FILE`: the first that is given.
pub fn password(url: &Url) -> Result<Option<String>> {
    let from_file = |path: &str| {
        let text = fs::read_to_string(path).with_context(|| format!("cannot read the password file {path}"))?;
        anyhow::Ok(text.lines().next().unwrap_or_default().to_owned())
    };
    let password = match (&url.password, &url.password_file, env::var("MUTEX_PASSWORD"), &url.fallback_password_file) {
        (Some(password), ..) => password.clone(),
        (_, Some(path), ..) | (_, _, Err(_), Some(path)) => from_file(path)?,
        (_, _, Ok(password), _) => password,
        _ => return Ok(None),
    };
    ensure!(!password.is_empty(), "the password is empty; is a variable unset?");
    Ok(Some(password))
}

/// As PEM.
pub struct Certificates {
    /// `None` for the system's.
    pub roots: Option<Vec<u8>>,
    /// The certificate and its key.
    pub client: Option<(Vec<u8>, Vec<u8>)>,
}

/// rustls deprecates ring for having no post-quantum key exchange. The alternative,
/// AWS-LC, is a large C library that every local lock would have to load as well.
#[allow(deprecated)]
pub fn cryptography() -> CryptoProvider {
    rustls::crypto::ring::default_provider()
}

pub fn certificates(url: &Url) -> Result<Certificates> {
    let read = |path: &Option<String>| {
        let read_one = |path: &String| {
            let pem = fs::read(path).with_context(|| format!("cannot read {path}"))?;
            ensure!(String::from_utf8_lossy(&pem).contains("-----BEGIN"), "{path} is not a PEM file");
            Ok(pem)
        };
        path.as_ref().map(read_one).transpose()
    };
    Ok(Certificates { roots: read(&url.cacert)?, client: read(&url.cert)?.zip(read(&url.key)?) })
}

pub const LOGIN_FIX: &str = "check the user and the password (in the URL, MUTEX_PASSWORD or MUTEX_PASSWORD_FILE)";
pub const TLS_FIX: &str =
    "check that the server speaks TLS, and give ?cacert=FILE for a private CA, or cert and key if it wants them";
pub const REACH_FIX: &str = "check that the server runs at that address, and whether it wants TLS";
