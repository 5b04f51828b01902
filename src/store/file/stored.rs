//! An entry as an item of a bucket: its key, and the boot that its times count from.

use std::time::Duration;

use anyhow::Result;
use minicbor::{Decode, Encode};

use super::table::{Item, ItemKey, KEY_BYTES};
use crate::model::entry::{Entry, Key, Retention};
use crate::model::name::Name;
use crate::model::stamp::Stamp;
use crate::store::codec;
use crate::sys::clock::{self, Instant};
use crate::sys::os::boot::BootId;

const HOLDER: u8 = 0;
const WAITER: u8 = 1;

/// The name's hash, and then bytes that sort as [`Key`] does.
pub fn item_key(name: &Name, key: Key) -> ItemKey {
    let mut bytes = first_key(name.hash());
    match key {
        Key::Holder(slot, token) => {
            bytes[9..13].copy_from_slice(&slot.to_be_bytes());
            bytes[KEY_BYTES - 16..].copy_from_slice(&token.0);
        }
        Key::Waiter(place) => {
            bytes[8] = WAITER;
            bytes[9..].copy_from_slice(&place.to_bytes());
        }
    }
    bytes
}

/// Not above any key of the name with this hash.
pub fn first_key(name_hash: u64) -> ItemKey {
    let mut bytes = [HOLDER; KEY_BYTES];
    bytes[..8].copy_from_slice(&name_hash.to_be_bytes());
    bytes
}

pub fn name_hash(item: &Item) -> u64 {
    u64::from_be_bytes(*item.key.first_chunk().expect("a key begins with a hash"))
}

pub fn is_waiter(item: &Item) -> bool {
    item.key[8] == WAITER
}

pub fn is_pause(item: &Item) -> bool {
    !is_waiter(item) && item.key[9..13] == [0; 4]
}

/// One moment on both clocks. Entries follow the one since boot, so the wall clock has no part in exclusion.
#[derive(Clone, Copy)]
pub struct Now {
    pub since_boot: Stamp,
    pub wall_clock: Stamp,
}

impl Now {
    pub fn read() -> Self {
        Self { since_boot: Stamp::at(Instant::now().since_boot()), wall_clock: Stamp::at(clock::wall_clock()) }
    }

    /// When this boot was, on the wall clock.
    fn booted(self) -> Stamp {
        Stamp(0).convert(self.since_boot, self.wall_clock)
    }
}

#[derive(Encode, Decode)]
#[cbor(map)]
pub struct Stored {
    #[n(0)]
    pub name: Name,
    #[n(1)]
    pub entry: Entry,
    /// `None` if its writer could not tell.
    #[n(2)]
    pub boot: Option<u64>,
    /// When that boot was, on the wall clock.
    #[n(3)]
    pub booted: Stamp,
    /// Set for a hold that 0.1.0 granted: the slot by which it marks itself.
    #[n(4)]
    pub format1_slot: Option<u32>,
}

impl Stored {
    pub fn new(name: &Name, entry: Entry, now: Now) -> Self {
        Self { name: name.clone(), entry, boot: BootId::get().reliable(), booted: now.booted(), format1_slot: None }
    }

    pub fn to_item(&self) -> Item {
        Item { key: item_key(&self.name, self.entry.key()), value: codec::encode(self) }
    }

    /// Returns it with its times on this boot's clock, and whether its retention is running.
    /// Only a pause is retained through a reboot.
    pub fn read(item: &Item, now: Now) -> Result<(Self, bool)> {
        let mut stored: Self = codec::decode(&item.value)?;
        let (then, booted) = (stored.booted, now.booted());
        let is_same_boot = match (stored.boot, BootId::get().reliable()) {
            (Some(its), Some(current)) => its == current,
            _ if stored.entry.is_pause() => booted.since(then).max(then.since(booted)) < Duration::from_secs(1),
            // In doubt, a hold had better last until its time is up.
            _ => stored.entry.since <= now.since_boot,
        };
        if !is_same_boot {
            stored.entry.convert_stamps(|stamp| stamp.convert(booted, then));
        }
        let is_retained = match stored.entry.retention() {
            Retention::None => false,
            Retention::Until(end) => now.since_boot < end && (is_same_boot || stored.entry.is_pause()),
            Retention::Forever => true,
        };
        Ok((stored, is_retained))
    }
}
