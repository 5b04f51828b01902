//! What outlasts holds and reboots: history, `--once-per` successes, and a copy of each pause.
//!
//! Each is a file of checksummed frames. A *base* frame stands for all frames before it. It is
//! appended before it is copied to the start, so a writer that is killed halfway loses nothing.

use std::cell::OnceCell;
use std::fs::{File, Metadata};
use std::io::{Read, Write};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use nix::fcntl::OFlag;
use nix::unistd::geteuid;
use xxhash_rust::xxh64::xxh64;

use super::bucket::BucketId;
use super::directory::{Access, Directory, Writers, explain_io};
use super::location::{Location, Origin};
use crate::model::stamp::Stamp;
use crate::store::interface::Log;
use crate::sys::flock::Flock;
use crate::sys::os::file_system::{self, FileSystem};

/// For the default store, which a reboot may empty. The first is used if it exists, and both are read.
/// Only root can make the first, so it may be a link.
const PACKAGED: &str = "/var/lib/mutex";
const OTHERWISE: &str = "/var/tmp/mutex";

/// A frame is one of these, the length of its item, a checksum, the time of its commit, and the item.
const ITEM: &[u8; 4] = b"\xf5mxi";
const BASE: &[u8; 4] = b"\xf5mxb";
const HEAD_BYTES: usize = 24;
/// The next holder can append before the last one has. Frames that are further out of order than this show that the clock was set.
const MOST_DELAY: Duration = Duration::from_secs(5);
/// A log is compacted when it has grown by this much, or by a fifth.
const SLACK_BYTES: u64 = 8 * 1024;
/// No log gets this long unless compacting it keeps failing.
const MAX_BYTES: u64 = 1024 * 1024;

#[derive(Clone, Copy)]
pub enum Topic {
    Log(Log),
    Pauses(BucketId),
}

impl Topic {
    fn file_name(self) -> String {
        match self {
            Self::Log(log @ Log::History(_)) => format!("mutex-{log}.log"),
            Self::Log(log @ Log::Periods(_)) => format!("mutex-{log}-uid{}.log", geteuid()),
            Self::Pauses(bucket) => format!("mutex-pauses-{:02}.log", bucket.0),
        }
    }

    /// History must never hold anybody up. The rest must not be lost.
    fn is_vital(self) -> bool {
        !matches!(self, Self::Log(Log::History(_)))
    }

    fn writers(self) -> Writers {
        if matches!(self, Self::Log(Log::Periods(_))) { Writers::Creator } else { Writers::Everyone }
    }

    /// A success counts only in a file that nobody else can have written.
    fn trusts(self, file: &Metadata) -> bool {
        self.writers() == Writers::Everyone || (file.uid() == geteuid().as_raw() && file.mode() & 0o022 == 0)
    }

    fn sync(self, file: &File) -> Result<()> {
        if self.is_vital() { file.sync_all().map_err(explain_io) } else { Ok(()) }
    }
}

#[derive(PartialEq)]
pub enum Growth {
    Fine,
    Overgrown,
}

pub struct Memory<'a> {
    location: &'a Location,
    sources: OnceCell<Vec<Directory>>,
}

impl<'a> Memory<'a> {
    pub fn of(location: &'a Location) -> Self {
        Self { location, sources: OnceCell::new() }
    }

    /// The directories to read, oldest first.
    fn sources(&self) -> &[Directory] {
        let places: &[_] = match self.location.origin {
            Origin::HostDefault => &[(OTHERWISE, Origin::HostDefault), (PACKAGED, Origin::Given)],
            Origin::Given => &[(self.location.path.as_str(), Origin::Given)],
        };
        let open = |&(path, origin)| Directory::open(Path::new(path), origin, Access::Read).ok()?;
        self.sources.get_or_init(|| places.iter().filter_map(open).collect())
    }

    fn destination(&self, topic: Topic) -> Result<Directory> {
        if self.location.origin == Origin::Given {
            return Ok(Directory(File::open(&self.location.path).map_err(explain_io)?));
        }
        if let Ok(directory) = File::open(PACKAGED) {
            return Ok(Directory(directory));
        }
        let fallback = || {
            let directory =
                Directory::open(Path::new(OTHERWISE), Origin::HostDefault, Access::Write).context(OTHERWISE)?;
            let directory = directory.context("it is missing")?;
            let is_lasting = || {
                file_system::of(&directory.0).is_ok_and(|kind| kind == FileSystem::Disk)
                    && !file_system::is_private_to_service(Path::new("/var/tmp"))
            };
            ensure!(!topic.is_vital() || is_lasting(), "/var/tmp is in memory, or private to this service");
            Ok(directory)
        };
        fallback().map_err(|error| {
            anyhow!(
                "it has nowhere to keep this through a reboot ({error:#}); as root, run: install -d -m 777 {PACKAGED}"
            )
        })
    }

    fn open_for_writing(&self, topic: Topic, flags: OFlag, flock: Flock) -> Result<(File, Metadata)> {
        let (directory, name) = (self.destination(topic)?, topic.file_name());
        let open = || {
            let (file, found) =
                directory.open_plain(&name, OFlag::O_RDWR | flags, Some(topic.writers()))?.context("it is missing")?;
            ensure!(topic.trusts(&found), "{name} belongs to another user; have them or root remove it");
            Ok((file, found))
        };
        let (file, found) = open().or_else(|error| {
            let is_planted = topic.writers() == Writers::Creator && directory.remove(&name).is_ok();
            if is_planted { open() } else { Err(error) }
        })?;
        let patience = if topic.is_vital() { Duration::from_secs(4) } else { Duration::from_millis(20) };
        ensure!(flock.take_within(&file, patience).map_err(explain_io)?, "another process keeps {name} locked");
        if found.len() == 0 {
            topic.sync(&directory.0)?;
        }
        Ok((file, found))
    }

    pub fn check_writable(&self, topic: Topic) -> Result<()> {
        self.open_for_writing(topic, OFlag::empty(), Flock::Shared).map(drop)
    }

    pub fn read(&self, topic: Topic) -> Result<Vec<Vec<u8>>> {
        let mut items = Vec::new();
        // What is planted in a log's place has no items.
        let files =
            self.sources().iter().filter_map(|it| it.open_plain(&topic.file_name(), OFlag::O_RDONLY, None).ok()?);
        for (file, _) in files.filter(|(_, found)| topic.trusts(found)) {
            let _ = Flock::Shared.take_within(&file, Duration::from_millis(200));
            items.extend(read_items(&file)?);
        }
        Ok(items)
    }

    pub fn append(&self, topic: Topic, time: Stamp, item: &[u8]) -> Result<Growth> {
        let (mut file, found) = self.open_for_writing(topic, OFlag::O_APPEND, Flock::Shared)?;
        if found.len() < MAX_BYTES || topic.is_vital() {
            file.write_all(&frame(ITEM, time, item)).map_err(explain_io)?;
            topic.sync(&file)?;
        }
        let mut head = [0; HEAD_BYTES];
        if found.len() < SLACK_BYTES || file.read_exact_at(&mut head, 0).is_err() {
            return Ok(Growth::Fine);
        }
        let base = head.strip_prefix(BASE).and_then(<[u8]>::first_chunk).map_or(0, |&it| u32::from_le_bytes(it).into());
        let limit = MAX_BYTES.min(base + SLACK_BYTES.max(base / 5));
        Ok(if found.len() >= limit { Growth::Overgrown } else { Growth::Fine })
    }

    /// Puts one item in place of all that the file has.
    pub fn replace(&self, topic: Topic, summarize: &dyn Fn(Vec<Vec<u8>>) -> Result<Vec<u8>>) -> Result<()> {
        let (file, _) = self.open_for_writing(topic, OFlag::empty(), Flock::Exclusive)?;
        let base = frame(BASE, Stamp(0), &summarize(read_items(&file)?)?);
        let end = file.metadata()?.len().min(MAX_BYTES).max(base.len() as u64);
        for offset in [end, 0] {
            file.write_all_at(&base, offset).map_err(explain_io)?;
            topic.sync(&file)?;
        }
        file.set_len(base.len() as u64).map_err(explain_io)
    }
}

fn frame(kind: &[u8; 4], time: Stamp, item: &[u8]) -> Vec<u8> {
    let (length, checksum) = ((item.len() as u32).to_le_bytes(), xxh64(item, 0).to_le_bytes());
    [kind.as_slice(), &length, &checksum, &time.0.to_le_bytes(), item].concat()
}

/// In the order of their commits. Skips what is damaged.
fn read_items(file: &File) -> Result<Vec<Vec<u8>>> {
    let mut bytes = Vec::with_capacity(2 * SLACK_BYTES as usize);
    file.take(2 * MAX_BYTES).read_to_end(&mut bytes).map_err(explain_io)?;
    let (mut items, mut rest) = (Vec::<(Stamp, &[u8])>::new(), bytes.as_slice());
    while !rest.is_empty() {
        match parse_frame(rest) {
            Some((kind, time, item)) => {
                if kind == BASE {
                    items.clear();
                }
                let overtook =
                    items.iter().rev().take_while(|&&(its, _)| time < its && its < time + MOST_DELAY).count();
                items.insert(items.len() - overtook, (time, item));
                rest = &rest[HEAD_BYTES + item.len()..];
            }
            None => rest = &rest[1..],
        }
    }
    Ok(items.into_iter().map(|(_, item)| item.to_vec()).collect())
}

fn parse_frame(bytes: &[u8]) -> Option<(&[u8; 4], Stamp, &[u8])> {
    let (kind, rest) = bytes.split_first_chunk().filter(|(kind, _)| [ITEM, BASE].contains(kind))?;
    let (&length, rest) = rest.split_first_chunk()?;
    let (&checksum, rest) = rest.split_first_chunk()?;
    let (&time, rest) = rest.split_first_chunk()?;
    let item = rest.get(..u32::from_le_bytes(length) as usize)?;
    (xxh64(item, 0).to_le_bytes() == checksum).then_some((kind, Stamp(i64::from_le_bytes(time)), item))
}

#[cfg(test)]
mod tests {
    use std::io::Seek;

    use super::*;

    #[test]
    fn a_frame_that_was_overtaken_is_put_back_and_one_after_a_step_of_the_clock_is_not() {
        let mut file = tempfile::tempfile().unwrap();
        for (seconds, item) in [(100, b"a"), (102, b"c"), (103, b"d"), (101, b"b"), (50, b"e")] {
            file.write_all(&frame(ITEM, Stamp::at(Duration::from_secs(seconds)), item)).unwrap();
        }
        file.rewind().unwrap();
        assert_eq!(read_items(&file).unwrap().concat(), b"abcde");
    }
}
