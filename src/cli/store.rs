//! Which store a call uses, and with which password.
//!
//! `--store` beats `MUTEX_STORE`, which beats `/etc/mutex.conf`, which beats the host's default.

use std::env;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};

use super::config::Config;
use super::line::quote;
use super::names;
use crate::exit::Exit;
use crate::hold::request::STORE_VARIABLE;
use crate::model::name::Name;
use crate::report::status::Source;
use crate::store::address::Address;
use crate::store::url::{Password, Url};

pub fn choose(flag: Option<&str>, names: &[Name]) -> Result<(Address, Source)> {
    let path = names.iter().find(|name| name.as_path().is_some());
    let has_only_paths = path.is_some() && names.iter().all(|name| name.as_path().is_some());
    let (address, source) = match (flag, env::var_os("MUTEX_STORE")) {
        (Some(text), _) => (parse(text, "--store ").context("--store")?, Source::Flag),
        (None, Some(text)) => {
            let address = text.to_str().context("it is not UTF-8").and_then(|text| parse(text, "MUTEX_STORE="));
            (address.context("MUTEX_STORE")?, Source::Variable)
        }
        (None, None) => match Config::read()?.store {
            Some(Address::Server(_)) if has_only_paths => (Address::host_default(), Source::Default),
            Some(address) => (address, Source::File),
            None => (Address::host_default(), Source::Default),
        },
    };
    if let (Address::Server(_), Some(path)) = (&address, path) {
        bail!("{path} is a path, which means nothing on another host; with a URL store, use a plain name");
    }
    Ok((with_secrets(address)?, source))
}

/// Where else the caller's own hold may be: in the store of the enclosing `run`, or, for a path
/// that was locked while the file gives a URL, in the host's default store.
pub fn fallback(address: &Address, source: Source, names: &[Name]) -> Option<Address> {
    let enclosing = env::var(STORE_VARIABLE).ok().filter(|text| source != Source::Flag && text != address.text());
    match (enclosing, address) {
        (Some(text), _) => Address::parse(&text).and_then(with_secrets).ok(),
        (None, Address::Server(_)) if source == Source::File && names.is_empty() => Some(Address::host_default()),
        (None, _) => None,
    }
}

/// `--store localhost` would make a directory that no other caller shares.
fn parse(text: &str, setting: &str) -> Result<Address> {
    let address = Address::parse(text)?;
    if matches!(address, Address::Directory(_)) && !names::is_path(text.as_ref()) && !Path::new(text).is_dir() {
        // It is not repeated, since it may hold a password.
        ensure!(
            !text.contains(['@', '=']),
            "the store looks like a server's address; write it as a URL, such as redis://HOST or postgres://HOST/DATABASE"
        );
        ensure!(!text.starts_with('$'), "the shell did not expand '{text}'; write {setting}\"{text}\"");
        bail!(
            "'{text}' is no URL, no explicit path and no existing directory; for a server write a URL such as \
             {setting}{}, and for a new directory write {setting}{}",
            quote(format!("redis://{text}").as_ref()),
            quote(format!("./{text}").as_ref())
        );
    }
    Ok(address)
}

fn with_secrets(mut address: Address) -> Result<Address> {
    if let Address::Server(url) = &mut address {
        let file = env::var_os("MUTEX_PASSWORD_FILE").map(Into::into).or_else(|| configured_password_file(url));
        let password = match (env::var("MUTEX_PASSWORD"), &file) {
            (Ok(password), _) => Password::Text(password),
            (_, Some(file)) => Password::File(file),
            (_, None) => Password::None,
        };
        let read = url.read_secrets(password);
        read.map_err(|error| Exit::UNAVAILABLE.because(format!("cannot use the store {url}: {error:#}")))?;
    }
    Ok(address)
}

/// The file's password goes only to the file's store, however the call came by that URL.
fn configured_password_file(url: &Url) -> Option<std::path::PathBuf> {
    // If the file chose the store, it has been read without error. Otherwise it has no say.
    let Config { store: Some(Address::Server(configured)), password_file } = Config::read().ok()? else { return None };
    let identity = |url: &Url| (url.scheme.clone(), url.user.clone(), url.location.clone(), url.prefix.clone());
    password_file.filter(|_| identity(url) == identity(&configured))
}
