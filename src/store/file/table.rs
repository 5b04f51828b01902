//! A sorted table of small items in the pages of one file.
//!
//! Page 0 lists the other pages in the order of their keys, so an item is found by binary search.
//! A change to one page overwrites it. A larger one goes to free pages, and counts once the list does.

use std::ops::ControlFlow;

use anyhow::{Context, Result};

use super::directory::explain_io;
use super::page::{self, CONTENT_BYTES, Page, PageId};
use crate::sys::flock::Locked;

pub const INDEX: PageId = 0;
/// Page 1 is left to the table's owner.
const FIRST_LEAF: PageId = 2;

pub const KEY_BYTES: usize = 37;
pub type ItemKey = [u8; KEY_BYTES];

#[derive(Clone)]
pub struct Item {
    pub key: ItemKey,
    pub value: Vec<u8>,
}

impl Item {
    /// The key, the value's length, and the value.
    pub fn encode(&self) -> Vec<u8> {
        [&self.key[..], &(self.value.len() as u16).to_le_bytes(), &self.value].concat()
    }

    pub fn decode_all(mut bytes: &[u8]) -> Vec<Self> {
        let next = || {
            let (&key, rest) = bytes.split_first_chunk()?;
            let (&length, rest) = rest.split_first_chunk()?;
            let (value, rest) = rest.split_at_checked(u16::from_le_bytes(length).into())?;
            bytes = rest;
            Some(Self { key, value: value.to_vec() })
        };
        std::iter::from_fn(next).collect()
    }
}

enum Leaf {
    Unread(PageId),
    Read(PageId, Vec<Item>),
    /// With its page, unless it is new.
    Changed(Option<PageId>, Vec<Item>),
}

impl Leaf {
    fn page(&self) -> Option<PageId> {
        match *self {
            Self::Unread(page) | Self::Read(page, _) => Some(page),
            Self::Changed(page, _) => page,
        }
    }

    fn items(&self) -> Option<&[Item]> {
        match self {
            Self::Unread(_) => None,
            Self::Read(_, items) | Self::Changed(_, items) => Some(items),
        }
    }
}

pub struct Table {
    /// `None` for a table that is only in memory.
    pub file: Option<Locked>,
    /// There is always one.
    leaves: Vec<Leaf>,
    /// The pages that the file's index lists.
    listed: Vec<PageId>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Direction {
    Forward,
    Backward,
}

impl Table {
    pub fn open(file: Locked, index: &[u8]) -> Self {
        let pages = index.as_chunks().0.iter().map(|&bytes| PageId::from_le_bytes(bytes));
        let listed: Vec<_> = pages.filter(|&page| page >= FIRST_LEAF).collect();
        if listed.is_empty() {
            return Self::replacing(Some(file), listed, Vec::new());
        }
        Self { file: Some(file), leaves: listed.iter().copied().map(Leaf::Unread).collect(), listed }
    }

    /// A table that takes the place of whatever the file has in these pages, once it is saved.
    pub fn replacing(file: Option<Locked>, listed: Vec<PageId>, mut items: Vec<Item>) -> Self {
        items.sort_by_key(|item| item.key);
        Self { file, leaves: vec![Leaf::Changed(None, items)], listed }
    }

    fn items(&mut self, leaf: usize) -> Result<&[Item]> {
        if let (Leaf::Unread(id), Some(file)) = (&self.leaves[leaf], &self.file) {
            let items = if let Page::Current(content) = page::read(file, *id)? {
                Item::decode_all(&content)
            } else {
                Vec::new()
            };
            self.leaves[leaf] = Leaf::Read(*id, items);
        }
        Ok(self.leaves[leaf].items().unwrap_or_default())
    }

    /// The leaf that has this key, or would have.
    fn leaf_for(&mut self, key: &ItemKey) -> Result<usize> {
        let (mut low, mut high) = (0, self.leaves.len());
        while high - low > 1 {
            let middle = low.midpoint(high);
            match self.items(middle)?.first().map(|first| first.key <= *key) {
                Some(true) => low = middle,
                Some(false) => high = middle,
                None => {
                    self.leaves.remove(middle);
                    high -= 1;
                }
            }
        }
        Ok(low)
    }

    /// Visits the items from this key on, or from it back, until `visit` has had enough.
    pub fn scan(
        &mut self,
        from: &ItemKey,
        direction: Direction,
        mut visit: impl FnMut(&Item) -> Result<ControlFlow<()>>,
    ) -> Result<()> {
        let mut next = Some(self.leaf_for(from)?);
        while let Some(leaf) = next.filter(|&leaf| leaf < self.leaves.len()) {
            let items = self.items(leaf)?;
            let part: &mut dyn Iterator<Item = &Item> = match direction {
                Direction::Forward => &mut items.iter().filter(|item| item.key >= *from),
                Direction::Backward => &mut items.iter().rev().filter(|item| item.key <= *from),
            };
            for item in part {
                if visit(item)?.is_break() {
                    return Ok(());
                }
            }
            next = if direction == Direction::Forward { Some(leaf + 1) } else { leaf.checked_sub(1) };
        }
        Ok(())
    }

    /// The first item from this key on.
    pub fn first_from(&mut self, key: &ItemKey) -> Result<Option<Item>> {
        let mut first = None;
        self.scan(key, Direction::Forward, |item| {
            first = Some(item.clone());
            Ok(ControlFlow::Break(()))
        })?;
        Ok(first)
    }

    /// Sets or removes an item.
    pub fn set(&mut self, key: ItemKey, value: Option<Vec<u8>>) -> Result<()> {
        let index = self.leaf_for(&key)?;
        self.items(index)?;
        let leaf = &mut self.leaves[index];
        if let Leaf::Read(page, items) = leaf {
            *leaf = Leaf::Changed(Some(*page), std::mem::take(items));
        }
        if let Leaf::Changed(_, items) = leaf {
            let place = items.partition_point(|item| item.key < key)..items.partition_point(|item| item.key <= key);
            items.splice(place, value.map(|value| Item { key, value }));
        }
        Ok(())
    }

    /// The items that have been read so far.
    pub fn known_items(&self) -> impl Iterator<Item = &Item> {
        self.leaves.iter().filter_map(Leaf::items).flatten()
    }

    /// After this the table is of no further use.
    pub fn save(&mut self) -> Result<()> {
        let file = self.file.as_ref().context("the table is not open for writing")?;
        // The only leaf stays even if it is empty, so that a quiet table is never resized.
        if self.leaves.len() > 1 {
            self.leaves.retain(|leaf| leaf.items().is_none_or(|items| !items.is_empty()));
        }
        let contents_of = |leaf: &Leaf| if let Leaf::Changed(_, items) = leaf { split(items) } else { Vec::new() };
        let contents: Vec<_> = self.leaves.iter().map(contents_of).collect();
        let in_place = contents.iter().flatten().count() == 1
            && self.leaves.iter().map(Leaf::page).eq(self.listed.iter().copied().map(Some));
        let mut used = if in_place { Vec::new() } else { self.listed.clone() };
        used.sort_unstable();
        let mut free = (FIRST_LEAF..PageId::MAX).filter(|page| used.binary_search(page).is_err());
        let mut pages = Vec::new();
        for (leaf, contents) in self.leaves.iter().zip(contents) {
            pages.extend(leaf.page().filter(|_| contents.is_empty()));
            for content in contents {
                let page = leaf.page().filter(|_| in_place).or_else(|| free.next()).context("no page is free")?;
                page::write(file, page, &content)?;
                pages.push(page);
            }
        }
        if pages != self.listed {
            page::write(file, INDEX, &pages.iter().flat_map(|page| page.to_le_bytes()).collect::<Vec<_>>())?;
            let last = pages.iter().max().unwrap_or(&FIRST_LEAF);
            if self.listed.iter().any(|page| page > last) {
                file.set_len(page::offset(last + 1)).map_err(explain_io)?;
            }
        }
        Ok(())
    }
}

/// The contents of as many pages as the items need. The first are filled, since queues grow at the end.
fn split(items: &[Item]) -> Vec<Vec<u8>> {
    let mut contents = vec![Vec::new()];
    for bytes in items.iter().map(Item::encode) {
        match contents.last_mut().filter(|content| content.len() + bytes.len() <= CONTENT_BYTES) {
            Some(content) => content.extend(bytes),
            None => contents.push(bytes),
        }
    }
    contents
}
