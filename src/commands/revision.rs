//! `mutex revision`: the number to give `--if-revision` later.

use anyhow::Result;

use crate::name::Name;
use crate::queue::Mode;
use crate::report;
use crate::store::address::Address;
use crate::store::entry::Token;
use crate::store::{self, Scope};

pub struct Revision {
    pub address: Address,
    pub name: Name,
}

impl Revision {
    pub fn execute(self) -> Result<()> {
        let mut store = store::open(&self.address, Token::nil())?;
        loop {
            let read = store::retry(|| {
                store.change(std::slice::from_ref(&self.name), Scope::HOLDERS, |snapshot, commit| {
                    if let Some(settling) = snapshot.settling {
                        return Ok(Err(settling));
                    }
                    snapshot.check_intact()?;
                    let lock = &snapshot.locks[0];
                    // What is read during a write must never pass, and no later revision is lower.
                    if let Some(grant) =
                        lock.holders().find(|holder| holder.mode == Mode::Exclusive).and_then(|writer| writer.grant)
                    {
                        return Ok(Ok(grant.revision.saturating_sub(1)));
                    }
                    // Recorded, so that the name is remembered until the commit.
                    let revision = lock.revision.unwrap_or(lock.next_revision);
                    commit.revisions.push((self.name.clone(), revision));
                    Ok(Ok(revision))
                })
            })?;
            match read {
                Ok(revision) => return report::print(&format!("{revision}\n")),
                // A writer that the server has forgotten may still be at work.
                Err(settling) => std::thread::sleep(settling),
            }
        }
    }
}
