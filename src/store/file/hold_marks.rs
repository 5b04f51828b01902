//! The marks by which a live hold shows even after its files are gone.
//!
//! A holder marks one byte of the store's directory. A mark there with no entry means that files
//! were deleted or damaged. It also marks a byte of some directories outside the store, its
//! *anchors*, with the identity of the store's directory. A mark there with another identity
//! means that the store was removed, moved or split while the hold went on.

use std::fs::File;
use std::ops::Range;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use anyhow::Result;
use nix::fcntl::OFlag;
use xxhash_rust::xxh64::xxh64;

use super::bucket::{BUCKET_BITS, BucketId};
use super::directory::{Directory, Writers, explain};
use super::location::{Location, Origin};
use crate::model::name::Name;
use crate::model::token::Token;
use crate::sys::os::marks::{self, Found, OFFSET_BITS};

/// On the store's directory, an offset is the top of the name's hash, and then these bits for the holder.
const HOLDER_BITS: u32 = 16;

pub fn range_of(name: &Name) -> Range<u64> {
    let start = name.hash() >> (64 - OFFSET_BITS + HOLDER_BITS) << HOLDER_BITS;
    start..start + (1 << HOLDER_BITS)
}

pub fn range_of_bucket(id: BucketId) -> Range<u64> {
    let start = |id: u64| id << (OFFSET_BITS - BUCKET_BITS);
    start(id.0.into())..start(u64::from(id.0) + 1)
}

pub fn byte_of(name: &Name, token: Token, format1_slot: Option<u32>) -> u64 {
    range_of(name).start + format1_slot.map_or(token.bits(), u64::from) % (1 << HOLDER_BITS)
}

pub fn is_marked(directory: &Directory, bytes: Range<u64>) -> Result<bool> {
    Ok(matches!(marks::find(directory, bytes).map_err(explain)?, Found::At(_)))
}

/// Whether this range has a mark besides the `known` ones.
pub fn has_unknown(directory: &Directory, range: Range<u64>, mut known: Vec<u64>) -> Result<bool> {
    known.sort_unstable();
    let mut from = range.start;
    for known in known.into_iter().chain([range.end]) {
        if is_marked(directory, from..known)? {
            return Ok(true);
        }
        from = known + 1;
    }
    Ok(false)
}

/// On an anchor, an offset is the top of the hash of the store's path, and then these two.
const IDENTITY_BITS: u32 = 16;
const NAME_BITS: u32 = 24;

/// A store with this file has been seen with no holder left from an earlier directory. It no
/// longer heeds its anchors, on which anyone can put marks. A copy of the store has another inode, and so is new.
fn settled_file(directory_inode: u64) -> String {
    format!("mutex-settled-{directory_inode}")
}

struct Anchor {
    directory: File,
    /// The first of this store's offsets on it.
    start: u64,
}

impl Anchor {
    fn open(directory: &Path, store: &Path) -> Option<Self> {
        let store = xxh64(store.as_os_str().as_encoded_bytes(), 0) >> (64 - OFFSET_BITS + IDENTITY_BITS + NAME_BITS);
        Some(Self { directory: File::open(directory).ok()?, start: store << (IDENTITY_BITS + NAME_BITS) })
    }

    fn byte(&self, identity: u64, name: &Name) -> u64 {
        self.start + (identity << NAME_BITS) + name.hash() % (1 << NAME_BITS)
    }

    fn find(&self, bytes: Range<u64>) -> Option<u64> {
        if let Ok(Found::At(byte)) = marks::find(&self.directory, bytes) { Some(byte) } else { None }
    }

    /// The identities other than `own` that have marks.
    fn identities_besides(&self, own: Option<u64>) -> Vec<u64> {
        let own = own.unwrap_or(1 << IDENTITY_BITS);
        let (mut found, mut unsearched) = (Vec::new(), vec![0..own, own + 1..1 << IDENTITY_BITS]);
        while let Some(Range { start, end }) = unsearched.pop() {
            if let Some(byte) = self.find(self.start + (start << NAME_BITS)..self.start + (end << NAME_BITS)) {
                let identity = (byte - self.start) >> NAME_BITS;
                found.push(identity);
                unsearched.extend([start..identity, identity + 1..end]);
            }
        }
        found
    }
}

pub struct Anchors {
    anchors: Vec<Anchor>,
    /// `None` if the store's directory does not exist.
    identity: Option<u64>,
    /// `None` for a store that always heeds its anchors.
    settled_file: Option<String>,
}

impl Anchors {
    pub fn open(location: &Location, directory: Option<&Directory>) -> Result<Self> {
        // A service with a /tmp of its own still shares /run.
        let on_host =
            |store: &Path| Anchor::open(Path::new("/run"), store).or_else(|| Anchor::open(Path::new("/"), store));
        let anchors = match location.origin {
            Origin::HostDefault => on_host(Path::new("")).into_iter().collect(),
            Origin::Given => {
                let path = Path::new(&location.path);
                let path = crate::sys::path::canonical(path).unwrap_or_else(|| path.into());
                // Containers that share the parent directory need not share /run.
                let on_parent =
                    path.parent().zip(path.file_name()).and_then(|(parent, it)| Anchor::open(parent, it.as_ref()));
                on_host(&path).into_iter().chain(on_parent).collect()
            }
        };
        let found = directory.map(|directory| directory.0.metadata()).transpose()?;
        let identity = found.as_ref().map(|it| (xxh64(&it.dev().to_le_bytes(), 0) ^ it.ino()) % (1 << IDENTITY_BITS));
        // Every user may take any name in the default store, so its anchors give nobody more power.
        let settled_file = found.filter(|_| location.origin == Origin::Given).map(|it| settled_file(it.ino()));
        Ok(Self { anchors, identity, settled_file })
    }

    fn own_bytes(&self, name: &Name) -> impl Iterator<Item = (&File, u64)> {
        self.anchors.iter().filter_map(|anchor| Some((&anchor.directory, anchor.byte(self.identity?, name))))
    }

    pub fn mark(&self, name: &Name) {
        // The directory above may be on a file system that has no such locks.
        self.own_bytes(name).for_each(|(file, byte)| _ = marks::mark(file, byte));
    }

    pub fn unmark(&self, name: &Name) {
        self.own_bytes(name).for_each(|(file, byte)| marks::unmark(file, byte..byte + 1));
    }

    /// Whether another directory of this store has a holder of one of these names, or of any if none is given.
    pub fn is_held_elsewhere(&self, directory: Option<&Directory>, names: &[&Name]) -> bool {
        let may_settle = directory.zip(self.settled_file.as_deref());
        if may_settle.is_some_and(|(directory, file)| directory.open_any(file, OFlag::O_RDONLY).is_ok()) {
            return false;
        }
        let each = self.anchors.iter().map(|anchor| (anchor, anchor.identities_besides(self.identity)));
        let others: Vec<_> = each.flat_map(|(anchor, found)| found.into_iter().map(move |it| (anchor, it))).collect();
        if let Some((directory, file)) = may_settle.filter(|_| others.is_empty()) {
            let _ = directory.open_plain(file, OFlag::O_RDONLY, Some(Writers::Everyone));
        }
        others.into_iter().any(|(anchor, identity)| {
            let mut bytes = names.iter().map(|name| anchor.byte(identity, name));
            names.is_empty() || bytes.any(|byte| anchor.find(byte..byte + 1).is_some())
        })
    }
}
