//! What `--store` names: a directory or a server.

use std::fmt;
use std::path;

use anyhow::{Context, Result, anyhow, ensure};

use super::file::Location;
use super::server;
use super::url::Url;

#[derive(Clone)]
pub enum Address {
    Directory(Location),
    Server(Box<Url>),
}

impl Address {
    /// Depends on the host alone, so that every caller comes to the same one.
    pub fn host_default() -> Self {
        Self::Directory(Location::host_default())
    }

    /// Reads no file. A URL's passwords and certificates come with [`Url::read_secrets`].
    pub fn parse(text: &str) -> Result<Self> {
        ensure!(!text.is_empty(), "the store is empty; is a variable unset?");
        ensure!(
            text.trim() == text && !text.contains(char::is_control),
            "the store has a control character in it or a space at one end; does the script have Windows line endings?"
        );
        if let Some((scheme, _)) = text.split_once("://").filter(|(scheme, _)| !scheme.contains('/')) {
            return Ok(Self::Server(Box::new(server::parse(scheme, text)?)));
        }
        // Taken for a directory, each of these would be a store that no other host shares.
        ensure!(
            !text.split('/').next().is_some_and(|first| first.contains(':')),
            "the store looks like a server's address; begin it with {} (or with ./ for a directory)",
            server::schemes()
        );
        ensure!(!text.starts_with('~'), "the shell did not expand the ~ in the store; write $HOME");
        let path = path::absolute(text).context("cannot find the current directory")?;
        let path = path.into_os_string().into_string().map_err(|path| anyhow!("the path {path:?} is not UTF-8"))?;
        Ok(Self::Directory(Location::given(path)))
    }

    /// What [`Self::parse`] would read as this address. It may hold a password.
    pub fn text(&self) -> &str {
        match self {
            Self::Directory(location) => &location.path,
            Self::Server(url) => &url.text,
        }
    }
}

/// Never shows a password.
impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Directory(location) => f.write_str(&location.path),
            Self::Server(url) => url.fmt(f),
        }
    }
}
