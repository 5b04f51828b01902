//! What `--store` names: a directory or a server.
//!
//! No error here quotes a URL, since a mistyped one can have its password anywhere.

use std::fmt;
use std::path::{self, Path};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use percent_encoding::percent_decode_str;
use serde::{Deserialize, Serialize};

use super::secrets::{Files, Secrets};
use crate::duration;
use crate::exit::Exit;

const SCHEMES: &str = "redis://, rediss://, redis+unix://, etcd:// or etcds://";
const PARAMETERS: [&str; 6] = ["lease", "prefix", "cacert", "cert", "key", "password-file"];

#[derive(Clone, Serialize, Deserialize)]
pub enum Address {
    Directory(Place),
    Server(Box<Url>),
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Place {
    /// Absolute.
    pub path: String,
    pub is_default: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Product {
    Redis,
    Etcd,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Endpoint {
    Tcp { host: String, port: u16 },
    Socket(String),
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Url {
    text: String,
    /// Without user, password or parameters.
    shown: String,
    pub product: Product,
    pub tls: bool,
    pub endpoints: Vec<Endpoint>,
    pub database: u32,
    pub user: Option<String>,
    pub lease: Duration,
    pub prefix: String,
    files: Files,
    pub secrets: Secrets,
}

impl Address {
    /// Depends on the host alone, so that every caller comes to the same one.
    pub fn host_default() -> Self {
        use std::os::unix::fs::MetadataExt;
        let preferred = Path::new("/run/lock/mutex").symlink_metadata().is_ok()
            || Path::new("/run/lock").metadata().is_ok_and(|parent| parent.mode() & 0o002 != 0);
        Self::Directory(Place {
            path: if preferred { "/run/lock/mutex" } else { "/tmp/mutex" }.into(),
            is_default: true,
        })
    }

    pub fn parse(text: &str) -> Result<Self> {
        ensure!(!text.is_empty(), "the store is empty; is a variable unset?");
        ensure!(
            text.trim() == text && !text.contains(char::is_control),
            "the store has a control character in it or a space at one end; does the script have Windows line endings?"
        );
        if let Some((scheme, rest)) = text.split_once("://").filter(|(scheme, _)| !scheme.contains('/')) {
            return Ok(Self::Server(Box::new(Url::parse(text, scheme, rest)?)));
        }
        // Taken for a directory, each of these would be a store that no other host shares.
        ensure!(
            !text.split('/').next().is_some_and(|first| first.contains(':')),
            "the store looks like a server's address; begin it with {SCHEMES} (or with ./ for a directory)"
        );
        ensure!(!text.starts_with('~'), "the shell did not expand the ~ in the store; write $HOME");
        Ok(Self::Directory(Place { path: absolute(text)?, is_default: false }))
    }

    pub fn with_secrets(mut self) -> Result<Self> {
        if let Self::Server(url) = &mut self {
            let read = url.secrets.read(&url.files);
            read.map_err(|error| Exit::UNAVAILABLE.because(format!("cannot use the store {url}: {error:#}")))?;
        }
        Ok(self)
    }

    /// What `parse` would read as this address. May hold a password.
    pub fn text(&self) -> &str {
        match self {
            Self::Directory(place) => &place.path,
            Self::Server(url) => &url.text,
        }
    }

    pub fn is_remote(&self) -> bool {
        matches!(self, Self::Server(_))
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Directory(place) => f.write_str(&place.path),
            Self::Server(url) => url.fmt(f),
        }
    }
}

impl fmt::Display for Url {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.shown)
    }
}

impl Url {
    // General URL parsers refuse etcd's list of hosts.
    fn parse(text: &str, scheme: &str, rest: &str) -> Result<Self> {
        let scheme = scheme.to_lowercase();
        let (product, tls, port) = match scheme.as_str() {
            "redis" | "redis+unix" => (Product::Redis, false, 6379),
            "rediss" => (Product::Redis, true, 6379),
            "etcd" => (Product::Etcd, false, 2379),
            "etcds" => (Product::Etcd, true, 2379),
            _ => bail!("the store's URL must begin with {SCHEMES}"),
        };
        let (login, location, query) = split(rest);
        let (user, password) = login.split_once(':').unwrap_or((login, ""));
        let given = |part: &str| (!part.is_empty()).then(|| decode(part)).transpose();
        let mut url = Self {
            text: text.to_owned(),
            // A socket's path may have an @ in it, but so may a misplaced password.
            shown: format!(
                "{scheme}://{}",
                location.rsplit_once('@').map_or(location.into(), |(_, end)| format!("...@{end}"))
            ),
            product,
            tls,
            endpoints: Vec::new(),
            database: 0,
            user: given(user)?,
            lease: Duration::from_secs(10),
            prefix: "mutex".into(),
            files: Files::default(),
            secrets: Secrets { password: given(password)?, ..Secrets::default() },
        };
        if scheme == "redis+unix" {
            ensure!(location.starts_with('/'), "write a socket as redis+unix:///PATH, with three slashes");
            url.endpoints.push(Endpoint::Socket(decode(location)?));
        } else {
            let (hosts, database) = location.split_once('/').unwrap_or((location, ""));
            url.endpoints = hosts.split(',').map(|host| endpoint(host, port)).collect::<Result<_>>()?;
            if !database.is_empty() {
                ensure!(product == Product::Redis, "an etcd URL has no path; keep locks apart with ?prefix=NAME");
                url.database = database.parse().ok().context("the path of a Redis URL must be a database number")?;
            }
        }
        query.split('&').filter(|pair| !pair.is_empty()).try_for_each(|pair| url.set(pair))?;
        url.check()?;
        Ok(url)
    }

    fn set(&mut self, pair: &str) -> Result<()> {
        let (name, value) = pair.split_once('=').unwrap_or((pair, ""));
        ensure!(
            PARAMETERS.contains(&name),
            "the store's URL has an unknown parameter; it takes {}",
            PARAMETERS.join(", ")
        );
        ensure!(!value.is_empty(), "{name} is empty in the store's URL; is a variable unset?");
        let value = decode(value)?;
        match name {
            "lease" => {
                let lease = duration::parse(&value).ok().flatten();
                self.lease = lease.context("lease must be a duration such as 10s or 1m in the store's URL")?;
            }
            "prefix" => self.prefix = value,
            "cacert" => self.files.cacert = Some(value),
            "cert" => self.files.cert = Some(value),
            "key" => self.files.key = Some(value),
            _ => self.files.password = Some(value),
        }
        Ok(())
    }

    fn check(&self) -> Result<()> {
        match self.product {
            Product::Redis => {
                ensure!(self.endpoints.len() == 1, "a Redis URL names one server, the primary");
                ensure!(self.lease.as_secs() >= 1, "the lease must be at least 1s");
            }
            Product::Etcd => ensure!(
                self.lease.as_secs() >= 2 && self.lease.subsec_nanos() == 0,
                "an etcd lease must be whole seconds, and at least 2s"
            ),
        }
        ensure!(!self.prefix.contains(char::is_control), "the prefix has a control character in it");
        ensure!(self.files.cert.is_some() == self.files.key.is_some(), "a client certificate needs both cert and key");
        ensure!(
            self.tls || (self.files.cacert.is_none() && self.files.cert.is_none()),
            "certificates are for TLS; begin the URL with rediss:// or etcds://"
        );
        ensure!(
            self.secrets.password.is_none() || self.files.password.is_none(),
            "the store's URL has both a password and a password-file; give one"
        );
        Ok(())
    }
}

/// Into login, location and query. People paste passwords with `@`, `/` or `?` in them.
fn split(rest: &str) -> (&str, &str, &str) {
    let known = PARAMETERS.iter().filter_map(|name| rest.find(&format!("?{name}="))).min();
    let login_end = rest[..known.unwrap_or(rest.len())].rfind('@').filter(|_| !rest.starts_with('/'));
    let (login, rest) = login_end.map_or(("", rest), |end| (&rest[..end], &rest[end + 1..]));
    let (location, query) = rest.split_once('?').unwrap_or((rest, ""));
    (login, location, query)
}

fn endpoint(text: &str, default_port: u16) -> Result<Endpoint> {
    let (host, port) = match text.strip_prefix('[').and_then(|rest| rest.split_once(']')) {
        Some((host, port)) if host.parse::<std::net::Ipv6Addr>().is_ok() => (host, port),
        _ => text.split_at(text.find(|c: char| !c.is_ascii_alphanumeric() && !"-._".contains(c)).unwrap_or(text.len())),
    };
    ensure!(!host.is_empty(), "the store's URL lacks a host; is a variable unset?");
    let port =
        if port.is_empty() { Some(default_port) } else { port.strip_prefix(':').and_then(|port| port.parse().ok()) };
    let port = port.context("the store's URL has a bad host or port; write HOST, HOST:PORT or [IPv6]:PORT")?;
    Ok(Endpoint::Tcp { host: host.to_owned(), port })
}

fn decode(text: &str) -> Result<String> {
    Ok(percent_decode_str(text)
        .decode_utf8()
        .context("a %XX escape in the store's URL is not UTF-8; write % as %25")?
        .into())
}

fn absolute(path: &str) -> Result<String> {
    let path = path::absolute(path).context("cannot find the current directory")?;
    path.into_os_string().into_string().map_err(|path| anyhow!("the path {path:?} is not UTF-8"))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn url(text: &str) -> Url {
        let Address::Server(url) = Address::parse(text).unwrap() else { panic!("{text} is no URL") };
        *url
    }

    #[test]
    fn reads_hosts_and_parameters() {
        let etcd = url("ETCDS://a,b:1,[::1]:2/?lease=1m&prefix=x%2Fy&cacert=/at@home");
        let hosts = [("a", 2379), ("b", 1), ("::1", 2)].map(|(host, port)| Endpoint::Tcp { host: host.into(), port });
        assert_eq!(etcd.endpoints, hosts);
        assert_eq!((etcd.tls, etcd.lease.as_secs(), etcd.prefix.as_str()), (true, 60, "x/y"));
        assert_eq!(etcd.files.cacert.as_deref(), Some("/at@home"));
        assert_eq!(url("redis://h/3").database, 3);
        assert_eq!(url("redis+unix:///run/a@b.sock").endpoints, [Endpoint::Socket("/run/a@b.sock".into())]);
    }

    #[test]
    fn takes_a_password_as_pasted_and_never_shows_it() {
        let redis = url("redis://me:s3c/r?e@t#%21@host?lease=5");
        assert_eq!((redis.user.as_deref(), redis.secrets.password.as_deref()), (Some("me"), Some("s3c/r?e@t#!")));
        assert_eq!(redis.to_string(), "redis://host");
        for bad in [
            "redis://:s3cret",
            "redis://me:s3cret",
            "redis:/:s3cret@h",
            "redis://h?password=s3cret",
            "s3cret://h",
            "~/:s3cret@h",
        ] {
            let error = Address::parse(bad).err().expect(bad);
            assert!(!format!("{error:#}").contains("s3cret"), "{error:#}");
        }
    }
}
