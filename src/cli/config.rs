//! `/etc/mutex.conf`: one store for the whole host, also for `sudo` and cron, which drop variables.
//!
//! No error here quotes a value or a line, since either may hold a password.

use std::fs;
use std::io::ErrorKind;
use std::path::PathBuf;

use anyhow::{Context, Result, anyhow, bail, ensure};

use crate::exit::Exit;
use crate::store::address::Address;

pub const PATH: &str = "/etc/mutex.conf";

#[derive(Default)]
pub struct Config {
    pub store: Option<Address>,
    pub password_file: Option<PathBuf>,
}

impl Config {
    pub fn read() -> Result<Self> {
        // A link that leads nowhere is not a missing file.
        if fs::symlink_metadata(PATH).is_err_and(|error| error.kind() == ErrorKind::NotFound) {
            return Ok(Self::default());
        }
        let text = fs::read_to_string(PATH).map_err(|error| {
            Exit::UNAVAILABLE.because(format!("cannot read {PATH}, which names the store: {error}"))
        })?;
        Self::parse(&text).context(PATH)
    }

    fn parse(text: &str) -> Result<Self> {
        // dotenvy would expand `$NAME` from the caller's environment, and so give each caller a
        // store of their own. It does not get to see the dollar signs.
        const DOLLAR: &str = "\u{e000}";
        let text = text.trim_start_matches('\u{feff}').replace('$', DOLLAR);
        // With carriage returns alone for line ends, a first comment would hide the whole file.
        let text = text.replace('\r', "\n");
        let mut config = Self::default();
        for item in dotenvy::from_read_iter(text.as_bytes()) {
            let (key, value) = item.map_err(|_| anyhow!("a line is not KEY=VALUE; quote a value that has spaces"))?;
            let value = value.replace(DOLLAR, "$");
            match key.as_str() {
                "MUTEX_STORE" => config.store = Some(store(&value).context(key)?),
                "MUTEX_PASSWORD_FILE" => config.password_file = Some(absolute(&value).context(key)?.into()),
                _ => bail!("unknown key {key}; the file takes MUTEX_STORE and MUTEX_PASSWORD_FILE"),
            }
        }
        Ok(config)
    }
}

fn store(value: &str) -> Result<Address> {
    let address = Address::parse(value)?;
    if let Address::Directory(_) = address {
        absolute(value)?;
    }
    Ok(address)
}

/// Any other path would depend on the caller.
fn absolute(value: &str) -> Result<&str> {
    ensure!(!value.contains('$'), "variables are not expanded in this file; write the value out");
    ensure!(value.starts_with('/'), "a path in this file must start with /");
    Ok(value)
}
