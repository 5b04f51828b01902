//! The pages of a bucket file.
//!
//! Each is written by one call that the kernel does not split, so a killed writer leaves it old or new.

use std::fs::File;
use std::os::unix::fs::FileExt;

use anyhow::{Result, ensure};
use xxhash_rust::xxh64::xxh64;

use super::directory::explain_io;
use crate::store::codec::{FORMAT, unknown_format};
use crate::store::format1;

const PAGE_BYTES: usize = 4096;

/// A page begins with this, the format version and its complement (so that garbage is not taken
/// for a version), a checksum and the content's length.
const MAGIC: &[u8; 6] = b"mutex\n";
pub const CONTENT_BYTES: usize = PAGE_BYTES - (MAGIC.len() + 2 + 8 + 2);

pub type PageId = u16;

pub enum Page {
    Current(Vec<u8>),
    Format1(Vec<u8>),
    /// Never written, or damaged. A hold with a live process still shows, through its mark.
    Blank,
}

pub fn offset(id: PageId) -> u64 {
    u64::from(id) * PAGE_BYTES as u64
}

pub fn read(file: &File, id: PageId) -> Result<Page> {
    let mut page = [0; PAGE_BYTES];
    let length = file.read_at(&mut page, offset(id)).map_err(explain_io)?;
    let header = page[..length].strip_prefix(MAGIC).and_then(<[u8]>::split_first_chunk);
    Ok(match header.filter(|([version, complement], _)| *complement == !version) {
        Some((&[FORMAT, _], rest)) => verified(rest).map_or(Page::Blank, Page::Current),
        Some((&[format1::VERSION, _], rest)) => verified(rest).map_or(Page::Blank, Page::Format1),
        Some((&[version, _], _)) => return Err(unknown_format(version)),
        None => Page::Blank,
    })
}

fn verified(bytes: &[u8]) -> Option<Vec<u8>> {
    let (checksum, rest) = bytes.split_first_chunk()?;
    let (length, rest) = rest.split_first_chunk()?;
    let content = rest.get(..u16::from_le_bytes(*length).into())?;
    (xxh64(content, 0).to_le_bytes() == *checksum).then(|| content.to_vec())
}

pub fn write(file: &File, id: PageId, content: &[u8]) -> Result<()> {
    ensure!(content.len() <= CONTENT_BYTES, "too many callers are queued in it; let some of them finish");
    let (checksum, length) = (xxh64(content, 0).to_le_bytes(), (content.len() as u16).to_le_bytes());
    let page = [MAGIC.as_slice(), &[FORMAT, !FORMAT], &checksum, &length, content].concat();
    file.write_all_at(&page, offset(id)).map_err(explain_io)
}
