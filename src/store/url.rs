//! A server's URL, split into its parts. What they mean is each server's own business.
//!
//! No error here quotes a URL, since a mistyped one can have its password anywhere.

use std::collections::BTreeMap;
use std::path::Path;
use std::time::Duration;
use std::{fmt, fs};

use anyhow::{Context, Result, ensure};
use percent_encoding::percent_decode_str;

use crate::model::duration;

/// The parameters that every server takes.
const PARAMETERS: [&str; 6] = ["lease", "prefix", "cacert", "cert", "key", "password-file"];

#[derive(Clone)]
pub struct Url {
    /// As it was given, with any password.
    pub text: String,
    /// In lower case.
    pub scheme: String,
    pub user: Option<String>,
    /// The hosts and the path, not yet decoded.
    pub location: String,
    pub parameters: BTreeMap<String, String>,
    pub lease: Duration,
    pub prefix: String,
    pub secrets: Secrets,
}

/// Read once, at the start, since a file may be a pipe, or gone by the time of a reconnection.
#[derive(Clone, Default)]
pub struct Secrets {
    pub password: Option<String>,
    /// PEM. `None` for the system's.
    pub roots: Option<Vec<u8>>,
    /// A certificate and its key, as PEM.
    pub client: Option<(Vec<u8>, Vec<u8>)>,
}

/// Where the password comes from if the URL gives none.
pub enum Password<'a> {
    None,
    Text(String),
    File(&'a Path),
}

#[derive(Clone, Debug, PartialEq)]
pub struct Endpoint {
    pub host: String,
    pub port: u16,
}

impl Url {
    /// General URL parsers refuse a list of hosts. `more` are the parameters that this server adds.
    pub fn parse(text: &str, more: &[&str]) -> Result<Self> {
        let known = [&PARAMETERS, more].concat();
        let (scheme, rest) = text.split_once("://").context("the store is not a URL")?;
        let (login, location, query) = split(rest, &known);
        let (user, password) = login.split_once(':').unwrap_or((login, ""));
        let given = |part: &str| (!part.is_empty()).then(|| decode(part)).transpose();
        let mut parameters = BTreeMap::new();
        for pair in query.split('&').filter(|pair| !pair.is_empty()) {
            let (name, value) = pair.split_once('=').unwrap_or((pair, ""));
            ensure!(known.contains(&name), "the store's URL has an unknown parameter; it takes {}", known.join(", "));
            ensure!(!value.is_empty(), "{name} is empty in the store's URL; is a variable unset?");
            parameters.insert(name.to_owned(), decode(value)?);
        }
        let lease = parameters.get("lease").map_or(Some(Duration::from_secs(10)), |text| duration::parse(text).ok()?);
        let url = Self {
            text: text.to_owned(),
            scheme: scheme.to_lowercase(),
            user: given(user)?,
            location: location.to_owned(),
            lease: lease.context("lease must be a duration such as 10s or 1m in the store's URL")?,
            prefix: parameters.get("prefix").map_or("mutex", String::as_str).to_owned(),
            secrets: Secrets { password: given(password)?, ..Secrets::default() },
            parameters,
        };
        ensure!(url.lease.as_secs() >= 1, "the lease must be at least 1s");
        ensure!(!url.prefix.contains(char::is_control), "the prefix has a control character in it");
        ensure!(
            url.parameter("cert").is_some() == url.parameter("key").is_some(),
            "a client certificate needs both cert and key"
        );
        ensure!(
            url.secrets.password.is_none() || url.parameter("password-file").is_none(),
            "the store's URL has both a password and a password-file; give one"
        );
        Ok(url)
    }

    pub fn parameter(&self, name: &str) -> Option<&str> {
        self.parameters.get(name).map(String::as_str)
    }

    /// The hosts of `HOST[:PORT][,HOST...][/PATH]`.
    pub fn endpoints(&self, default_port: u16) -> Result<Vec<Endpoint>> {
        let hosts = self.location.split('/').next().unwrap_or_default();
        hosts.split(',').map(|host| endpoint(host, default_port)).collect()
    }

    /// What follows the hosts and their slash.
    pub fn path(&self) -> Result<String> {
        decode(self.location.split_once('/').map_or("", |(_, path)| path))
    }

    /// For a scheme without TLS, where a certificate would be ignored in silence.
    pub fn refuse_certificates(&self, scheme_with_tls: &str) -> Result<()> {
        ensure!(
            self.parameter("cacert").or(self.parameter("cert")).is_none(),
            "certificates are for TLS; begin the URL with {scheme_with_tls}://"
        );
        Ok(())
    }

    /// The password is the URL's own, or that of its `password-file`, or else `otherwise`.
    pub fn read_secrets(&mut self, otherwise: Password) -> Result<()> {
        self.secrets.password = match (self.secrets.password.take(), self.parameter("password-file"), otherwise) {
            (Some(password), ..) | (_, None, Password::Text(password)) => Some(password),
            (_, Some(path), _) => Some(first_line(Path::new(path))?),
            (.., Password::File(path)) => Some(first_line(path)?),
            (.., Password::None) => None,
        };
        ensure!(self.secrets.password.as_deref() != Some(""), "the password is empty; is a variable unset?");
        let pem = |name| self.parameter(name).map(read_pem).transpose();
        (self.secrets.roots, self.secrets.client) = (pem("cacert")?, pem("cert")?.zip(pem("key")?));
        Ok(())
    }
}

/// Without user, password or parameters.
impl fmt::Display for Url {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        // A socket's path may have an @ in it, but so may a misplaced password.
        match self.location.rsplit_once('@') {
            Some((_, end)) => write!(f, "{}://...@{end}", self.scheme),
            None => write!(f, "{}://{}", self.scheme, self.location),
        }
    }
}

/// Into login, location and query. People paste passwords with `@`, `/` or `?` in them.
fn split<'a>(rest: &'a str, parameters: &[&str]) -> (&'a str, &'a str, &'a str) {
    let known = parameters.iter().filter_map(|name| rest.find(&format!("?{name}="))).min();
    let login_end = rest[..known.unwrap_or(rest.len())].rfind('@').filter(|_| !rest.starts_with('/'));
    let (login, rest) = login_end.map_or(("", rest), |end| (&rest[..end], &rest[end + 1..]));
    let (location, query) = rest.split_once('?').unwrap_or((rest, ""));
    (login, location, query)
}

/// Reads `HOST[:PORT]`.
pub fn endpoint(text: &str, default_port: u16) -> Result<Endpoint> {
    let (host, port) = match text.strip_prefix('[').and_then(|rest| rest.split_once(']')) {
        Some((host, port)) if host.parse::<std::net::Ipv6Addr>().is_ok() => (host, port),
        _ => text.split_at(text.find(|c: char| !c.is_ascii_alphanumeric() && !"-._".contains(c)).unwrap_or(text.len())),
    };
    ensure!(!host.is_empty(), "the store's URL lacks a host; is a variable unset?");
    let port =
        if port.is_empty() { Some(default_port) } else { port.strip_prefix(':').and_then(|port| port.parse().ok()) };
    let port = port.context("the store's URL has a bad host or port; write HOST, HOST:PORT or [IPv6]:PORT")?;
    Ok(Endpoint { host: host.to_owned(), port })
}

pub fn decode(text: &str) -> Result<String> {
    let decoded = percent_decode_str(text).decode_utf8();
    Ok(decoded.context("a %XX escape in the store's URL is not UTF-8; write % as %25")?.into())
}

pub fn first_line(path: &Path) -> Result<String> {
    let text =
        fs::read_to_string(path).with_context(|| format!("cannot read the password file '{}'", path.display()))?;
    Ok(text.trim_start_matches('\u{feff}').split(['\r', '\n']).next().unwrap_or_default().to_owned())
}

pub fn read_pem(path: &str) -> Result<Vec<u8>> {
    let pem = fs::read(path).with_context(|| format!("cannot read '{path}'"))?;
    ensure!(String::from_utf8_lossy(&pem).contains("-----BEGIN"), "'{path}' is not a PEM file");
    Ok(pem)
}
