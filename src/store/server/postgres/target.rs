//! Which store a URL names. Nothing but the URL has a say in that, so it is the same for every caller.

use std::fmt;

use anyhow::{Context, Result, ensure};

use crate::store::url::{self, Endpoint, Url};

const DEFAULT_PORT: u16 = 5432;
/// The server would cut a longer name short, which could make two stores one.
const LONGEST_IDENTIFIER: usize = 63;

pub struct Target {
    pub hosts: Vec<Host>,
    pub database: String,
    pub schema: String,
}

#[derive(Debug, PartialEq)]
pub enum Host {
    Tcp(Endpoint),
    Socket { directory: String, port: u16 },
}

impl Target {
    pub fn of(url: &Url) -> Result<Self> {
        let hosts = hosts(url)?;
        let database = url.parameter("dbname").map_or_else(|| url.path(), |name| Ok(name.to_owned()))?;
        ensure!(
            !database.is_empty(),
            "the store's URL must name a database, as in postgres://HOST/DATABASE, so that every caller uses the same one"
        );
        ensure!(
            url.prefix.len() <= LONGEST_IDENTIFIER,
            "the prefix names a schema, so it may be {LONGEST_IDENTIFIER} bytes long"
        );
        ensure!(
            !url.prefix.starts_with("pg_") && url.prefix != "$user",
            "the prefix names a schema, and PostgreSQL reserves $user and all that begin with pg_"
        );
        ensure!(
            url.parameter("target_session_attrs").is_none_or(|kind| ["any", "read-write", "primary"].contains(&kind)),
            "locks are kept on the primary, so leave target_session_attrs out of the store's URL"
        );
        Ok(Self { hosts, database, schema: url.prefix.clone() })
    }

    /// The schema's name, as SQL.
    pub fn quoted_schema(&self) -> String {
        format!("\"{}\"", self.schema.replace('"', "\"\""))
    }
}

/// As in libpq, the parameters `host` and `port` override what stands before the path.
fn hosts(url: &Url) -> Result<Vec<Host>> {
    let authority = url.location.split('/').next().unwrap_or_default();
    let (names, ports): (Vec<_>, Vec<_>) = authority.split(',').map(split_port).unzip();
    let names = match url.parameter("host") {
        Some(list) => list.split(',').map(String::from).collect(),
        None => names.into_iter().map(url::decode).collect::<Result<Vec<_>>>()?,
    };
    let ports = url.parameter("port").map_or(ports, |list| list.split(',').collect());
    ensure!(ports.len() == 1 || ports.len() == names.len(), "the store's URL must have one port, or one for each host");
    names.into_iter().zip(ports.into_iter().cycle()).map(|(name, port)| Host::of(name, port)).collect()
}

fn split_port(text: &str) -> (&str, &str) {
    text.rsplit_once(':').filter(|_| !text.ends_with(']')).unwrap_or((text, ""))
}

impl Host {
    fn of(name: String, port: &str) -> Result<Self> {
        ensure!(
            !name.is_empty(),
            "the store's URL must name a host, as in postgres://HOST/DATABASE or \
             postgres:///DATABASE?host=/run/postgresql; is a variable unset?"
        );
        let port = if port.is_empty() { Some(DEFAULT_PORT) } else { port.parse().ok() };
        let port = port.context("the store's URL has a bad host or port; write HOST, HOST:PORT or [IPv6]:PORT")?;
        if name.starts_with('/') {
            return Ok(Self::Socket { directory: name, port });
        }
        let is_bare_ipv6 = name.parse::<std::net::Ipv6Addr>().is_ok();
        Ok(Self::Tcp(if is_bare_ipv6 { Endpoint { host: name, port } } else { url::endpoint(&name, port)? }))
    }

    /// The host's name or address, or the socket's directory.
    pub fn name(&self) -> &str {
        match self {
            Self::Tcp(Endpoint { host: name, .. }) | Self::Socket { directory: name, .. } => name,
        }
    }

    pub fn port(&self) -> u16 {
        match self {
            Self::Tcp(Endpoint { port, .. }) | Self::Socket { port, .. } => *port,
        }
    }
}

/// `HOST:PORT`, or the socket's path.
impl fmt::Display for Host {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Tcp(Endpoint { host, port }) if host.contains(':') => write!(f, "[{host}]:{port}"),
            Self::Tcp(Endpoint { host, port }) => write!(f, "{host}:{port}"),
            Self::Socket { directory, port } => write!(f, "{directory}/.s.PGSQL.{port}"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn hosts_of(rest: &str) -> Result<String> {
        let target = Target::of(&Url::parse(&format!("postgres://{rest}"), &["host", "port", "dbname"])?)?;
        assert_eq!(target.database, "db");
        Ok(target.hosts.iter().map(Host::to_string).collect::<Vec<_>>().join(" "))
    }

    #[test]
    fn hosts_are_read_as_libpq_reads_them() {
        for (rest, hosts) in [
            ("one/db", "one:5432"),
            ("user:secret@one:1,two/db", "one:1 two:5432"),
            ("[2001:db8::1234]/db", "[2001:db8::1234]:5432"),
            ("[::1]:7,[::2]/db", "[::1]:7 [::2]:5432"),
            ("/db?host=one,::1&port=7", "one:7 [::1]:7"),
            ("?host=one,two&port=1,2&dbname=db", "one:1 two:2"),
            ("user@/db?host=/run/postgresql", "/run/postgresql/.s.PGSQL.5432"),
            ("%2Frun%2Fpostgresql:7/db", "/run/postgresql/.s.PGSQL.7"),
            (":7/db?host=/tmp", "/tmp/.s.PGSQL.7"),
        ] {
            assert_eq!(hosts_of(rest).unwrap(), hosts, "{rest}");
        }
    }

    #[test]
    fn a_url_that_leaves_the_store_open_is_refused() {
        for rest in ["/db", "one", "one/", "one,/db", "one:x/db", "/db?host=a,b,c&port=1,2", "one/db?prefix=$user"] {
            assert!(hosts_of(rest).is_err(), "{rest}");
        }
    }
}
