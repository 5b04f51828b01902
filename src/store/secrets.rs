//! Passwords and certificates. They are read once, since a file may be a pipe,
//! or gone by the time of a reconnection.

use std::{env, fs};

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};

/// The files that a URL names.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Files {
    pub password: Option<String>,
    pub cacert: Option<String>,
    pub cert: Option<String>,
    pub key: Option<String>,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Secrets {
    pub password: Option<String>,
    /// PEM. `None` for the system's.
    pub roots: Option<Vec<u8>>,
    /// A certificate and its key, as PEM.
    pub client: Option<(Vec<u8>, Vec<u8>)>,
}

impl Secrets {
    /// The password is the first given of: the URL's, its password-file, `MUTEX_PASSWORD`, `MUTEX_PASSWORD_FILE`.
    pub fn read(&mut self, files: &Files) -> Result<()> {
        self.password = match (
            self.password.take(),
            &files.password,
            env::var("MUTEX_PASSWORD"),
            env::var("MUTEX_PASSWORD_FILE"),
        ) {
            (Some(password), ..) | (_, None, Ok(password), _) => Some(password),
            (_, Some(path), ..) => Some(first_line(path)?),
            (.., Ok(path)) => Some(first_line(&path)?),
            _ => None,
        };
        ensure!(self.password.as_deref() != Some(""), "the password is empty; is a variable unset?");
        let pem = |path: &Option<String>| path.as_deref().map(read_pem).transpose();
        self.roots = pem(&files.cacert)?;
        self.client = pem(&files.cert)?.zip(pem(&files.key)?);
        Ok(())
    }
}

fn first_line(path: &str) -> Result<String> {
    let text = fs::read_to_string(path).with_context(|| format!("cannot read the password file '{path}'"))?;
    Ok(text.lines().next().unwrap_or_default().to_owned())
}

fn read_pem(path: &str) -> Result<Vec<u8>> {
    let pem = fs::read(path).with_context(|| format!("cannot read '{path}'"))?;
    ensure!(String::from_utf8_lossy(&pem).contains("-----BEGIN"), "'{path}' is not a PEM file");
    Ok(pem)
}
