//! The name of a lock: plain text, or the one true spelling of a path.

use std::path::{Path, PathBuf};
use std::{fmt, fs, io};

use anyhow::{Result, anyhow, ensure};
use serde::{Deserialize, Serialize};

pub const MAX_NAMES: usize = 64;
const MAX_BYTES: usize = 512;
const MAX_PATH_BYTES: usize = 1024;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Name(String);

impl Name {
    /// Checks a name as typed, and resolves it if it is a path.
    pub fn parse(text: &str) -> Result<Self> {
        ensure!(!text.is_empty(), "the lock name is empty; is a variable unset?");
        ensure!(
            !text.contains('\r'),
            "the name {text:?} has a carriage return in it; does the script have Windows line endings?"
        );
        ensure!(!text.contains(char::is_control), "the name {text:?} has a control character in it; remove it");
        ensure!(text.trim() == text, "the name {text:?} has a space at one end; remove it");
        ensure!(text.len() <= MAX_BYTES, "a name may be {MAX_BYTES} bytes long, and this one is {}", text.len());
        if !["/", "./", "../"].iter().any(|start| text.starts_with(start)) {
            return Ok(Self(text.to_owned()));
        }
        let path = resolve(Path::new(text)).map_err(|error| {
            anyhow!("cannot lock the path '{text}' ({}); its directory must exist and be open to you", error.kind())
        })?;
        let path = path.into_os_string().into_string().map_err(|path| anyhow!("the path {path:?} is not UTF-8"))?;
        ensure!(path.len() <= MAX_PATH_BYTES, "the full path of '{text}' is over {MAX_PATH_BYTES} bytes long");
        Ok(Self(path))
    }

    /// A name that a server gave back, which was checked before it was stored.
    #[cfg(any(test, feature = "remote"))]
    pub fn stored(text: &str) -> Self {
        Self(text.to_owned())
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }

    pub fn as_path(&self) -> Option<&Path> {
        self.0.starts_with('/').then(|| Path::new(&self.0))
    }

    /// Says where a store files this name, so it is part of the stored format.
    pub fn hash(&self) -> u64 {
        xxhash_rust::xxh64::xxh64(self.0.as_bytes(), 0)
    }
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "'{}'", self.0)
    }
}

/// The names, quoted, for a message.
pub fn list<'a>(names: impl IntoIterator<Item = &'a Name>) -> String {
    names.into_iter().map(Name::to_string).collect::<Vec<_>>().join(", ")
}

/// The canonical path that a file has, or will have once it is created.
fn resolve(path: &Path) -> io::Result<PathBuf> {
    match (fs::canonicalize(path), path.parent(), path.file_name()) {
        (Err(error), Some(parent), Some(file)) if error.kind() == io::ErrorKind::NotFound => {
            if path.as_os_str().as_encoded_bytes().ends_with(b"/") {
                return Err(error);
            }
            let parent = fs::canonicalize(parent)?;
            match fs::read_link(path) {
                Ok(dangling) => resolve(&parent.join(dangling)),
                Err(_) => Ok(parent.join(file)),
            }
        }
        (resolved, ..) => resolved,
    }
}
