//! The name of a lock: plain text, or the canonical form of a path.

use std::fmt;
use std::path::Path;

use anyhow::{Result, ensure};
use minicbor::{Decode, Encode};

pub const MAX_NAMES: usize = 64;
const MAX_BYTES: usize = 512;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Encode, Decode)]
#[cbor(transparent)]
pub struct Name(#[n(0)] String);

impl Name {
    /// Checks a name as it was typed. A path must then be resolved, and given to [`Self::unchecked`].
    pub fn parse(text: &str) -> Result<Self> {
        ensure!(!text.is_empty(), "the lock name is empty; is a variable unset?");
        ensure!(
            !text.contains('\r'),
            "the name {text:?} has a carriage return in it; does the script have Windows line endings?"
        );
        ensure!(!text.contains(char::is_control), "the name {text:?} has a control character in it; remove it");
        ensure!(text.trim() == text, "the name {text:?} has a space at one end; remove it");
        ensure!(text.len() <= MAX_BYTES, "a name may be {MAX_BYTES} bytes long, and this one is {}", text.len());
        Ok(Self(text.to_owned()))
    }

    /// A canonical path, or a name that a store gave back.
    pub fn unchecked(text: impl Into<String>) -> Self {
        Self(text.into())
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
