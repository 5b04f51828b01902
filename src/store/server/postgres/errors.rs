//! Which failures may pass, and what to do about the others.

use std::error::Error as _;
use std::io;

use anyhow::{Error, anyhow};
use tokio_postgres::error::{DbError, SqlState};

use super::settings::Settings;
use super::target::Host;
use crate::store::server::driver::{LOGIN_FIX, outage};
use crate::store::server::tls;

const MANUAL: &str = "the SQL under \"Rights\" in docs/stores/postgres.md";

pub enum Failure {
    Socket(io::Error),
    ReadOnly,
    Request(tokio_postgres::Error),
    SetUp(tokio_postgres::Error),
}

impl From<io::Error> for Failure {
    fn from(error: io::Error) -> Self {
        Self::Socket(error)
    }
}

impl From<tokio_postgres::Error> for Failure {
    fn from(error: tokio_postgres::Error) -> Self {
        Self::Request(error)
    }
}

impl Failure {
    /// Set if the server refused the request, which then changed nothing.
    pub fn code(&self) -> Option<&SqlState> {
        match self {
            Self::Request(error) | Self::SetUp(error) => error.code(),
            Self::Socket(_) | Self::ReadOnly => None,
        }
    }

    /// Whether the handshake failed, or pg_hba.conf has no line for this kind of connection.
    pub fn may_depend_on_tls(&self) -> bool {
        let Self::Request(error) = self else { return false };
        error.code() == Some(&SqlState::INVALID_AUTHORIZATION_SPECIFICATION)
            || io_cause(error).is_some_and(is_tls_failure)
    }
}

fn io_cause(error: &tokio_postgres::Error) -> Option<&io::Error> {
    error.source()?.downcast_ref()
}

fn is_tls_failure(error: &io::Error) -> bool {
    error.get_ref().is_some_and(|cause| cause.is::<rustls::Error>())
}

pub fn no_host_serves(failures: &[String]) -> Error {
    outage(format!("none of its hosts serves ({})", failures.join("; ")))
}

pub fn explain(failure: Failure, settings: &Settings, host: &Host) -> Error {
    match failure {
        Failure::Socket(error) => outage(format!("{error}; check that the server runs at {host}")),
        Failure::ReadOnly => read_only(),
        Failure::SetUp(error) if error.code() == Some(&SqlState::INSUFFICIENT_PRIVILEGE) => anyhow!(
            "the role {:?} may not create its tables in the schema {:?}; have an administrator run {MANUAL}",
            settings.user,
            settings.target.schema
        ),
        Failure::Request(error) | Failure::SetUp(error) => match error.as_db_error() {
            Some(refusal) => explain_refusal(refusal, settings),
            None => explain_client_error(&error, settings, host),
        },
    }
}

/// It passes if the standby is promoted.
fn read_only() -> Error {
    outage("it is a standby, or read-only; give the address of the primary")
}

fn explain_refusal(error: &DbError, settings: &Settings) -> Error {
    let (code, message) = (error.code(), error.message());
    // The classes are listed in appendix A of PostgreSQL's manual.
    let class = code.code().get(..2).unwrap_or_default();
    // PgBouncer gives one code for everything.
    let pooler_says =
        |words: &[&str]| *code == SqlState::PROTOCOL_VIOLATION && words.iter().any(|it| message.contains(it));
    if class == "28" || pooler_says(&["authentication failed", "no such user", "login rejected"]) {
        login_refused(message, settings)
    } else if pooler_says(&["no such database", "SSL required"]) {
        anyhow!("{message}")
    } else if [SqlState::READ_ONLY_SQL_TRANSACTION, SqlState::OBJECT_NOT_IN_PREREQUISITE_STATE].contains(code) {
        read_only()
    } else if *code == SqlState::INSUFFICIENT_PRIVILEGE {
        anyhow!("{message}; for the role {:?}, have an administrator run {MANUAL}", settings.user)
    } else if [SqlState::UNDEFINED_TABLE, SqlState::UNDEFINED_COLUMN].contains(code) {
        anyhow!(
            "{message}; the schema {:?} has lost some of mutex's tables, or has others of the same names, \
             so give another ?prefix=",
            settings.target.schema
        )
    } else if ["08", "40", "53", "55", "57", "58"].contains(&class) {
        outage(message)
    } else {
        anyhow!("{message}")
    }
}

fn explain_client_error(error: &tokio_postgres::Error, settings: &Settings, host: &Host) -> Error {
    let text = error.source().map_or_else(|| error.to_string(), ToString::to_string);
    match io_cause(error) {
        Some(cause) if is_tls_failure(cause) => tls::explain(&text, host.name()).unwrap_or_else(|| anyhow!("{text}")),
        None if text == "password missing" => login_refused("the server wants a password", settings),
        None if !error.is_closed() && error.source().is_some() => anyhow!("{text}"),
        _ => outage(format!("{text}; check that PostgreSQL runs at {host}")),
    }
}

fn login_refused(reason: &str, settings: &Settings) -> Error {
    let ignored = settings
        .ignored_passfile
        .as_ref()
        .map(|path| format!("; '{}' was ignored because others can read it, so run chmod 600 on it", path.display()));
    anyhow!("{reason}; {LOGIN_FIX}, or PGPASSWORD or ~/.pgpass{}", ignored.unwrap_or_default())
}
