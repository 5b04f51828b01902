//! The pages of a bucket file, and the records on them.
//!
//! Each page is written by one call that the kernel does not split, so a
//! killed writer leaves it old or new. One that fails its checksum reads as empty.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;

use anyhow::{Result, ensure};
use nix::errno::Errno;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh64::xxh64;

use super::directory::explain;
use crate::name::Name;
use crate::store::entry::Entry;
use crate::store::{FORMAT, unknown_format};

pub const PAGE_BYTES: usize = 4096;

/// A page begins with this, the format version and its complement (so that
/// garbage is not taken for a version), a checksum and the content's length.
const MAGIC: &[u8; 6] = b"mutex\n";
const HEAD_BYTES: usize = MAGIC.len() + 2 + 8 + 2;
pub const CONTENT_BYTES: usize = PAGE_BYTES - HEAD_BYTES;

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct Record {
    pub name: Name,
    /// The boot that the entry's times count from.
    pub boot: u64,
    pub entry: Entry,
}

impl Record {
    /// The most that it can grow to, so that it never has to move.
    pub fn room(&self) -> usize {
        const ALL_BUT_TEXT: usize = 208;
        let who = &self.entry.who;
        let texts =
            [Some(self.name.as_str()), Some(&who.program), Some(&who.host), who.user.as_deref(), who.note.as_deref()];
        ALL_BUT_TEXT + texts.into_iter().flatten().map(str::len).sum::<usize>()
    }
}

pub fn read<T: DeserializeOwned + Default>(file: &File, number: u16) -> Result<T> {
    let mut page = [0; PAGE_BYTES];
    let length = file.read_at(&mut page, u64::from(number) * PAGE_BYTES as u64).map_err(failure)?;
    let Some((&[version, complement], rest)) = page[..length].strip_prefix(MAGIC).and_then(<[u8]>::split_first_chunk)
    else {
        return Ok(T::default());
    };
    if version != FORMAT && complement == !version {
        return Err(unknown_format(version));
    }
    Ok(verified(rest).and_then(|content| postcard::from_bytes(content).ok()).unwrap_or_default())
}

fn verified(bytes: &[u8]) -> Option<&[u8]> {
    let (checksum, rest) = bytes.split_first_chunk()?;
    let (length, rest) = rest.split_first_chunk()?;
    rest.get(..u16::from_le_bytes(*length).into()).filter(|content| xxh64(content, 0).to_le_bytes() == *checksum)
}

pub fn write<T: Serialize>(file: &File, number: u16, value: &T) -> Result<()> {
    let content = postcard::to_stdvec(value)?;
    ensure!(content.len() <= CONTENT_BYTES, "a page of it is overfull");
    let (checksum, length) = (xxh64(&content, 0).to_le_bytes(), (content.len() as u16).to_le_bytes());
    let page = [MAGIC.as_slice(), &[FORMAT, !FORMAT], &checksum, &length, &content].concat();
    file.write_all_at(&page, u64::from(number) * PAGE_BYTES as u64).map_err(failure)
}

pub fn failure(error: io::Error) -> anyhow::Error {
    explain(Errno::from_raw(error.raw_os_error().unwrap_or(libc::EIO)))
}
