//! Where a local store is.

use std::os::unix::fs::MetadataExt;
use std::path::Path;

#[derive(Clone)]
pub struct Location {
    /// Absolute.
    pub path: String,
    pub origin: Origin,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Origin {
    /// It is open to all users, and may be lost at a reboot.
    HostDefault,
    Given,
}

const PREFERRED: &str = "/run/lock/mutex";
const OTHERWISE: &str = "/tmp/mutex";

impl Location {
    pub fn host_default() -> Self {
        let is_preferred = Path::new(PREFERRED).symlink_metadata().is_ok()
            || Path::new("/run/lock").metadata().is_ok_and(|parent| parent.mode() & 0o002 != 0);
        Self { path: if is_preferred { PREFERRED } else { OTHERWISE }.into(), origin: Origin::HostDefault }
    }

    /// The default store is the same store by whichever way it is reached.
    pub fn given(path: String) -> Self {
        let may_be_default = [PREFERRED, OTHERWISE].map(Path::new).contains(&Path::new(&path));
        let default = may_be_default.then(Self::host_default).filter(|it| Path::new(&it.path) == Path::new(&path));
        default.unwrap_or(Self { path, origin: Origin::Given })
    }

    pub fn is_default_in_tmp(&self) -> bool {
        self.origin == Origin::HostDefault && self.path == OTHERWISE
    }
}
