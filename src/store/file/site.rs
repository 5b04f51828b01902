//! The store's directory as one call has opened it, and whether that is still the store.

use std::path::Path;

use anyhow::{Context, Result, bail, ensure};

use super::directory::{Access, Directory, explain};
use super::hold_marks::{self, Anchors};
use super::location::Location;
use crate::model::name::{self, Name};
use crate::model::token::Token;
use crate::sys::os::file_system::{self, FileSystem};
use crate::sys::os::marks;
use crate::sys::path::identity;

pub struct Site {
    pub location: Location,
    /// `None` if it has only been read, and does not exist.
    pub directory: Option<Directory>,
    anchors: Anchors,
}

impl Site {
    pub fn open(location: &Location, access: Access) -> Result<Self> {
        ensure!(
            !(location.is_default_in_tmp() && file_system::is_private_to_service(Path::new("/tmp"))),
            "/tmp is private to this service, so others would not see its locks; \
             as root, run: install -d -m 777 /run/lock/mutex"
        );
        let directory = Directory::open(Path::new(&location.path), location.origin, access)?;
        if let Some(FileSystem::Network(kind)) = directory.as_ref().map(|it| file_system::of(&it.0)).transpose()? {
            bail!(
                "it is on a network file system ({kind}); lock a path there instead (mutex run /mnt/job.lock ...), \
                 or give --store a server's URL, such as redis://HOST"
            );
        }
        Ok(Self { anchors: Anchors::open(location, directory.as_ref())?, location: location.clone(), directory })
    }

    pub fn directory(&self) -> Result<&Directory> {
        self.directory.as_ref().context("the store is not open for writing")
    }

    /// False if the directory has been removed or moved, or the host's default is now another.
    pub fn is_current(&self) -> Result<bool> {
        let (open, named) = (self.directory()?.0.metadata()?, std::fs::metadata(&self.location.path));
        Ok(named.is_ok_and(|named| identity(&named) == identity(&open))
            && (!self.location.is_default_in_tmp() || Location::host_default().is_default_in_tmp()))
    }

    pub fn mark(&self, name: &Name, token: Token) -> Result<()> {
        self.anchors.mark(name);
        marks::mark(self.directory()?, hold_marks::byte_of(name, token, None)).map_err(explain)
    }

    pub fn unmark(&self, name: &Name) {
        self.directory.iter().for_each(|directory| marks::unmark(directory, hold_marks::range_of(name)));
        self.anchors.unmark(name);
    }

    /// Why a hold may be missing from what was read of these names, or of all if none is given.
    pub fn held_elsewhere(&self, names: &[&Name]) -> Option<String> {
        self.anchors.is_held_elsewhere(self.directory.as_ref(), names).then(|| {
            let what = match names {
                [] => "a lock".into(),
                [name] => name.to_string(),
                _ => format!("one of {}", name::list(names.iter().copied())),
            };
            format!(
                "{what} is held through another directory of this store, which was deleted, moved or is private to a \
                 service; it will be free when that job or script ends"
            )
        })
    }
}
