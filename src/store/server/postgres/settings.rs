//! All that it takes to log in. The URL comes first, then libpq's variables, then its files.

use std::env;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;
use tokio_postgres::Config;

use super::passfile::Passfile;
use super::target::Target;
use super::tls::Tls;
use crate::model::token::Token;
use crate::store::url::Url;
use crate::sys::user;

pub struct Settings {
    pub target: Target,
    pub lease: Duration,
    pub user: String,
    /// One for each host.
    passwords: Vec<Option<String>>,
    /// A password file that others can read, to mention if the login fails.
    pub ignored_passfile: Option<PathBuf>,
    pub tls: Tls,
    application: String,
}

impl Settings {
    pub fn of(url: &Url) -> Result<Self> {
        let target = Target::of(url)?;
        let user = url.parameter("user").map(String::from).or(url.user.clone()).or_else(|| variable("PGUSER"));
        let user = user.unwrap_or_else(|| user::name(nix::unistd::geteuid().as_raw()));
        let password = url.parameter("password").map(String::from).or(url.secrets.password.clone());
        let password = password.or_else(|| variable("PGPASSWORD"));
        let passfile = if password.is_some() { Passfile::Missing } else { Passfile::read(passfile_path(url)) };
        let password_for = |host| password.clone().or_else(|| passfile.password(host, &target.database, &user));
        Ok(Self {
            passwords: target.hosts.iter().map(password_for).collect(),
            ignored_passfile: passfile.into_ignored_path(),
            lease: url.lease,
            tls: Tls::of(url)?,
            application: url.parameter("application_name").unwrap_or("mutex").to_owned(),
            target,
            user,
        })
    }

    pub fn login(&self, host: usize, token: Token) -> Config {
        let mut config = Config::new();
        config.user(&self.user).dbname(&self.target.database).application_name(self.application_name(token));
        config.channel_binding(self.tls.channel_binding);
        if let Some(password) = &self.passwords[host] {
            config.password(password);
        }
        config
    }

    /// It ends in the short token, and has nothing that the server would replace or cut off.
    pub fn application_name(&self, token: Token) -> String {
        let name: String = self.application.chars().filter(|&it| it == ' ' || it.is_ascii_graphic()).take(50).collect();
        format!("{name} {}", token.short())
    }
}

fn variable(name: &str) -> Option<String> {
    env::var(name).ok().filter(|value| !value.is_empty())
}

fn passfile_path(url: &Url) -> Option<PathBuf> {
    let given = url.parameter("passfile").map(String::from).or_else(|| variable("PGPASSFILE"));
    given.map(PathBuf::from).or_else(|| Some(user::home()?.join(".pgpass")))
}
