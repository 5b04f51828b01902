//! Turning etcd's events into notices.

use std::collections::BTreeSet;

use anyhow::{Result, ensure};
use tokio::task::JoinHandle;

use super::grpc::{Channel, Replies};
use super::keys::{Keys, Part};
use super::messages::{Event, Range, WatchReply, WatchRequest};
use crate::model::entry::Key;
use crate::store::server::driver::{Notice, Notices, RowId, Watching, outage};

pub struct Watches {
    notices: Notices,
    streams: Vec<Stream>,
}

/// The rows whose watches began together. They end together too.
struct Stream {
    rows: BTreeSet<RowId>,
    listener: JoinHandle<()>,
}

impl Drop for Stream {
    fn drop(&mut self) {
        self.listener.abort();
    }
}

impl Watches {
    pub fn new(notices: Notices) -> Self {
        Self { notices, streams: Vec::new() }
    }

    /// Watches these rows, and stops watching what is no longer needed.
    pub async fn set(&mut self, channel: &Channel, keys: &Keys, rows: &[RowId]) -> Result<Watching> {
        let is_new = |row: &&RowId| !self.streams.iter().any(|stream| stream.rows.contains(row));
        let new: BTreeSet<_> = rows.iter().filter(is_new).flat_map(with_likely_grant).collect();
        if new.is_empty() {
            return Ok(Watching::AsBefore);
        }
        self.streams.retain(|stream| rows.iter().any(|row| stream.rows.contains(row)));

        // From now, and not from the revision that was read: etcd replays history only ten times a second.
        let watched: Vec<_> = new.iter().map(|row| (row.clone(), range(keys, row))).collect();
        let requests: Vec<_> = watched.iter().map(|(_, range)| WatchRequest { create: range.clone() }).collect();
        let mut replies = channel.stream("Watch/Watch", &requests).await?;
        let mut pending = requests.len();
        while pending > 0 {
            let reply: WatchReply = replies.next().await?;
            ensure!(!reply.canceled, outage(format!("it cancelled a watch: {}", reply.cancel_reason)));
            pending -= usize::from(reply.created);
        }
        let listener = tokio::spawn(listen(replies, keys.clone(), watched, self.notices.clone()));
        self.streams.push(Stream { rows: new, listener });
        Ok(Watching::JustBegun)
    }
}

/// A waiter most often becomes the holder of the first slot. Watching that row in advance
/// spares the next in line two round trips in each hand-off.
fn with_likely_grant(row: &RowId) -> impl Iterator<Item = RowId> + use<> {
    let granted = match row.key {
        Key::Waiter(place) => Some(RowId { name: row.name.clone(), key: Key::Holder(1, place.token) }),
        Key::Holder(..) => None,
    };
    granted.into_iter().chain([row.clone()])
}

fn range(keys: &Keys, row: &RowId) -> Range {
    match row.key {
        Key::Holder(slot, token) => keys.holder(&row.name, slot, token).all(),
        Key::Waiter(place) => Range::key(keys.waiter(&row.name, place)),
    }
}

async fn listen(mut replies: Replies, keys: Keys, watched: Vec<(RowId, Range)>, notices: Notices) {
    // A reply has the events of one watch, and never only some of a commit's.
    while let Ok(WatchReply { canceled: false, events, .. }) = replies.next().await {
        for commit in events.chunk_by(|a, b| a.pair.mod_revision == b.pair.mod_revision) {
            let row = watched.iter().find(|(_, range)| range.contains(&commit[0].pair.key));
            if let Some(notice) = row.and_then(|(row, _)| notice(&keys, row, commit)) {
                let _ = notices.send(notice);
            }
        }
    }
    let _ = notices.send(Notice::Disconnected);
}

/// For what one commit did to the keys of one row.
fn notice(keys: &Keys, row: &RowId, events: &[Event]) -> Option<Notice> {
    let is_holder_row = |event: &&Event| keys.parse_holder(&event.pair.key).is_some_and(|(.., part)| part == Part::Row);
    match events.iter().find(is_holder_row) {
        Some(event) if event.is_delete => Some(Notice::HolderRemoved(row.name.clone(), row.key.token())),
        // The waiter's row went in the same commit, and one notice will do.
        Some(event) if event.pair.version == 1 => None,
        _ => Some(Notice::Changed(row.key.token())),
    }
}
