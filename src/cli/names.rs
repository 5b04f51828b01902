//! The lock names of a command line.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::{fs, io};

use anyhow::{Context, Result, anyhow, ensure};
use clap::ArgMatches;

use super::options::{NAME, NAMES};
use crate::model::name::{MAX_NAMES, Name};

const MAX_PATH_BYTES: usize = 1024;

/// A name as it was typed.
pub struct Word<'a> {
    pub text: &'a OsStr,
    /// Orders it among the other values of the line.
    pub index: usize,
    pub form: Form,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Form {
    /// On its own, after this many others that are. It may have been meant as something else.
    Bare(usize),
    /// The value of `--name`.
    Explicit,
}

/// In the order of the line.
pub fn given(matches: &ArgMatches) -> Vec<Word<'_>> {
    let bare =
        NAMES.values(matches).enumerate().map(|(rank, (text, index))| Word { text, index, form: Form::Bare(rank) });
    let explicit = NAME.values(matches).map(|(text, index)| Word { text, index, form: Form::Explicit });
    let mut words: Vec<_> = bare.chain(explicit).collect();
    words.sort_by_key(|word| word.index);
    words
}

pub fn is_path(text: &OsStr) -> bool {
    ["/", "./", "../"].iter().any(|start| text.as_encoded_bytes().starts_with(start.as_bytes()))
}

/// One name for each word.
pub fn parse(words: &[Word]) -> Result<Vec<Name>> {
    words.iter().map(|word| parse_one(word.text)).collect()
}

/// In the order given, each once.
pub fn distinct(names: Vec<Name>) -> Result<Vec<Name>> {
    let mut distinct = Vec::new();
    for name in names {
        if !distinct.contains(&name) {
            distinct.push(name);
        }
        ensure!(distinct.len() <= MAX_NAMES, "one call takes at most {MAX_NAMES} names");
    }
    Ok(distinct)
}

fn parse_one(word: &OsStr) -> Result<Name> {
    let text = word.to_str().with_context(|| format!("the name {word:?} is not UTF-8"))?;
    let name = Name::parse(text)?;
    if !is_path(word) {
        return Ok(name);
    }
    let path = resolve(Path::new(text)).map_err(|error| {
        anyhow!("cannot lock the path '{text}' ({}); its directory must exist and be open to you", error.kind())
    })?;
    let path = path.into_os_string().into_string().map_err(|path| anyhow!("the path {path:?} is not UTF-8"))?;
    ensure!(path.len() <= MAX_PATH_BYTES, "the full path of '{text}' is over {MAX_PATH_BYTES} bytes long");
    Ok(Name::unchecked(path))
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
                // A link in /proc can lead to a file that has been deleted, and has no path.
                Ok(_) if path.exists() => fs::canonicalize(path),
                Ok(dangling) => resolve(&parent.join(dangling)),
                Err(_) => Ok(parent.join(file)),
            }
        }
        (resolved, ..) => resolved,
    }
}
