//! What the URL of a Redis says.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use rustls::ClientConfig;

use crate::store::server::tls;
use crate::store::url::{self, Endpoint, Url};

pub const SCHEMES: &[&str] = &[
    "redis",
    "rediss",
    "redis+sentinel",
    "rediss+sentinel",
    "redis+unix",
    "valkey",
    "valkeys",
    "valkey+sentinel",
    "valkeys+sentinel",
    "valkey+unix",
    "unix",
];
pub const PARAMETERS: &[&str] = &["db", SENTINEL_PASSWORD_FILE];
const SENTINEL_PASSWORD_FILE: &str = "sentinel-password-file";
const PORT: u16 = 6379;
const SENTINEL_PORT: u16 = 26379;

#[derive(Clone, Debug, PartialEq)]
pub enum Address {
    Tcp(Endpoint),
    Socket(String),
}

/// Where the locks are.
#[derive(Debug, PartialEq)]
pub struct Location {
    /// Whom to ask: the Sentinels, or else the URL's server, after any nodes of its cluster that have been seen.
    pub addresses: Vec<Address>,
    /// The name under which Sentinels know the primary.
    pub service: Option<String>,
    pub database: u32,
}

#[derive(Clone)]
pub struct Login {
    pub user: String,
    pub password: String,
}

pub struct Tls {
    pub config: Arc<ClientConfig>,
    /// The URL's first host.
    pub host: String,
}

pub struct Settings {
    pub location: Location,
    pub login: Option<Login>,
    pub sentinel_login: Option<Login>,
    pub tls: Option<Tls>,
    /// Begins every key and channel. The braces keep them on one node of a cluster.
    pub stem: String,
    pub lease: Duration,
}

fn has_tls(url: &Url) -> bool {
    matches!(url.scheme.split('+').next(), Some("rediss" | "valkeys"))
}

impl Location {
    pub fn of(url: &Url) -> Result<Self> {
        if !has_tls(url) {
            url.refuse_certificates(if url.scheme.ends_with("+sentinel") { "rediss+sentinel" } else { "rediss" })?;
        }
        let tcp = |port| anyhow::Ok(url.endpoints(port)?.into_iter().map(Address::Tcp).collect::<Vec<_>>());
        let (addresses, service, path) = if url.scheme.ends_with("unix") {
            ensure!(url.location.starts_with('/'), "write a socket as {}:///PATH, with three slashes", url.scheme);
            (vec![Address::Socket(url::decode(&url.location)?)], None, String::new())
        } else if url.scheme.ends_with("+sentinel") {
            let path = url.path()?;
            let (service, database) = path.split_once('/').unwrap_or((&path, ""));
            ensure!(
                !service.is_empty(),
                "the store's URL lacks the primary's name; write {}://HOST/SERVICE",
                url.scheme
            );
            (tcp(SENTINEL_PORT)?, Some(service.to_owned()), database.to_owned())
        } else {
            (tcp(PORT)?, None, url.path()?)
        };
        if service.is_none() {
            ensure!(
                addresses.len() == 1,
                "a Redis URL has one host; give any one node of a cluster, or list Sentinels after redis+sentinel://"
            );
            ensure!(
                url.parameter(SENTINEL_PASSWORD_FILE).is_none(),
                "{SENTINEL_PASSWORD_FILE} is for a URL that begins with redis+sentinel://"
            );
        }
        Ok(Self { addresses, service, database: database(&path, url.parameter("db"))? })
    }
}

fn database(path: &str, parameter: Option<&str>) -> Result<u32> {
    let in_path = (!path.is_empty()).then(|| path.parse()).transpose();
    let in_path = in_path.ok().context("the path of a Redis URL must be a database number")?;
    let in_query = parameter.map(str::parse).transpose().ok().context("db must be a number in the store's URL")?;
    ensure!(in_path.zip(in_query).is_none_or(|(a, b)| a == b), "the store's URL names two databases; give one");
    Ok(in_path.or(in_query).unwrap_or(0))
}

impl Login {
    fn of_default_user(password: String) -> Self {
        Self { user: "default".into(), password }
    }

    fn of(url: &Url) -> Option<Self> {
        match (url.user.clone(), url.secrets.password.clone()) {
            (Some(user), Some(password)) => Some(Self { user, password }),
            // redis-cli, too, reads `redis://WORD@HOST` as a password.
            (Some(password), None) | (None, Some(password)) => Some(Self::of_default_user(password)),
            (None, None) => None,
        }
    }
}

impl Settings {
    pub fn of(url: &Url) -> Result<Self> {
        let location = Location::of(url)?;
        let tls = match &location.addresses[0] {
            Address::Tcp(first) if has_tls(url) => {
                Some(Tls { config: tls::config(&url.secrets)?.into(), host: first.host.clone() })
            }
            _ => None,
        };
        let sentinel_password = url.parameter(SENTINEL_PASSWORD_FILE).map(|path| url::first_line(Path::new(path)));
        Ok(Self {
            location,
            login: Login::of(url),
            sentinel_login: sentinel_password.transpose()?.map(Login::of_default_user).or_else(|| Login::of(url)),
            tls,
            stem: format!("{}:{{locks}}:", url.prefix),
            lease: url.lease,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn location(text: &str) -> Result<Location> {
        Location::of(&Url::parse(text, PARAMETERS)?)
    }

    fn tcp(host: &str, port: u16) -> Address {
        Address::Tcp(Endpoint { host: host.into(), port })
    }

    #[test]
    fn reads_each_form() {
        for (text, addresses, service, database) in [
            ("redis://h", vec![tcp("h", 6379)], None, 0),
            ("valkeys://[::1]:7/3?db=3", vec![tcp("::1", 7)], None, 3),
            ("unix:///run/a@b.sock?db=2", vec![Address::Socket("/run/a@b.sock".into())], None, 2),
            ("redis+sentinel://:pw@a,b:5/main/4", vec![tcp("a", 26379), tcp("b", 5)], Some("main".to_owned()), 4),
        ] {
            assert_eq!(location(text).unwrap(), Location { addresses, service, database });
        }
    }

    #[test]
    fn refuses_what_could_never_work() {
        for (text, cause) in [
            ("redis://a,b", "one host"),
            ("redis://h/main", "database number"),
            ("redis://h/1?db=2", "two databases"),
            ("redis://h?db=x", "db must be"),
            ("unix://run/redis.sock", "three slashes"),
            ("redis+sentinel://h", "/SERVICE"),
            ("redis+sentinel://h/main?cacert=ca.pem", "rediss+sentinel://"),
            ("redis://h?sentinel-password-file=f", "redis+sentinel://"),
        ] {
            assert!(location(text).unwrap_err().to_string().contains(cause), "{text}");
        }
    }
}
