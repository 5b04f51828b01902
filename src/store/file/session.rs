//! Reading a snapshot from locked buckets, and committing to them.

use std::collections::BTreeMap;
use std::fs::File;

use anyhow::{Context, Result};

use super::bucket::{Bucket, BucketId, PageId};
use super::life;
use super::view::{Located, View};
use crate::name::Name;
use crate::store::entry::{Stamp, Token};
use crate::store::ledger::Ledger;
use crate::store::{Commit, Lock, Scope, Snapshot};

/// One of the caller's entries.
pub struct Own {
    pub fifo: File,
    /// Records never move, so this saves a search.
    pub page: Option<PageId>,
    /// The waiter that the grant made next in line. It is told once the job is under way.
    pub successor: Option<Token>,
}

/// The store while some of its buckets are locked.
pub struct Session<'a> {
    pub buckets: BTreeMap<BucketId, Bucket<'a>>,
    pub token: Token,
    pub own: &'a mut BTreeMap<Name, Own>,
    pub now: Stamp,
}

/// The page that each entry of a snapshot was found on.
type Pages = BTreeMap<(u64, Token), PageId>;

impl<'a> Session<'a> {
    pub fn view<'b>(&'b mut self, name: &'b Name) -> Option<View<'b, 'a>> {
        let own = (self.token, self.own.get(name).map(|own| own.page));
        Some(View::new(self.buckets.get_mut(&BucketId::of(name))?, name, own, self.now))
    }

    pub fn snapshot(&mut self, names: &[Name], scope: Scope) -> Result<(Snapshot, Pages)> {
        let (mut pages, mut damage) = (Pages::new(), None);
        let mut describe = |name| -> Result<Lock> {
            let Some(mut view) = self.view(name) else {
                return Ok(Ledger::default().describe(name, Vec::new(), Stamp::wall_clock()));
            };
            let found = view.select(scope)?;
            if matches!(scope, Scope::Front(_)) && damage.is_none() {
                damage = life::unrecorded(view.bucket.directory, name, found.iter().map(|it| &it.entry))?;
            }
            pages.extend(found.iter().map(|it| ((name.hash(), it.entry.token), it.page)));
            let entries = found.into_iter().map(|it| it.entry).collect();
            Ok(view.bucket.ledger()?.describe(name, entries, Stamp::wall_clock()))
        };
        let locks = names.iter().map(&mut describe).collect::<Result<_>>()?;
        Ok((Snapshot { locks, now: self.now, settling: None, damage }, pages))
    }

    /// A grant first takes its marks, which is the last thing that can refuse it.
    pub fn claim(&mut self, snapshot: &Snapshot, commit: &Commit) -> Result<()> {
        let mut granted = snapshot.locks.iter().filter_map(|lock| {
            let (_, entry) =
                commit.entries.iter().find(|(name, entry)| *name == lock.name && entry.token == self.token)?;
            let is_new = lock.find(self.token).is_none_or(|before| before.grant.is_none());
            Some((lock, entry.slot().filter(|_| is_new)?))
        });
        let claimed = granted.clone().try_for_each(|(lock, slot)| {
            let bucket = &self.buckets[&BucketId::of(&lock.name)];
            life::mark(bucket.directory, &lock.name, slot)?;
            life::unrecorded(bucket.directory, &lock.name, lock.entries.iter())?
                .map_or_else(|| bucket.check_linked(), |damage| Err(damage.into()))
        });
        if claimed.is_err() {
            granted.try_for_each(|(lock, _)| {
                life::unmark(self.buckets[&BucketId::of(&lock.name)].directory, &lock.name)
            })?;
        }
        claimed
    }

    /// Revisions go first: a crash halfway may waste one, but never gives one twice.
    pub fn apply(&mut self, commit: Commit, pages: &Pages) -> Result<()> {
        for (name, revision) in &commit.revisions {
            self.buckets.get_mut(&BucketId::of(name)).context("no such bucket")?.record_revision(name, *revision)?;
        }
        for (name, entry) in commit.entries {
            let is_own = entry.token == self.token;
            let page = pages.get(&(name.hash(), entry.token)).copied();
            let mut view = self.view(&name).context("no such bucket")?;
            match page {
                Some(page) if is_own => {
                    let it = Located { page, entry };
                    view.write(&it)?;
                    let successor = view.successor(&it)?;
                    self.own.entry(name).and_modify(|own| own.successor = successor);
                }
                Some(page) => view.amend(&Located { page, entry })?,
                None => {
                    let (page, fifo) = view.join(entry)?;
                    self.own.insert(name, Own { fifo, page: Some(page), successor: None });
                }
            }
        }
        Ok(())
    }
}
