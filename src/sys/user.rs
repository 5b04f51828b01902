//! User and host names.

use std::sync::Once;

use nix::unistd::{Uid, User, gethostname};

/// Call before any lookup. A static glibc crashes in the NSS modules that it
/// loads, so this confines it to the ones built in.
pub fn confine_lookups() {
    static ONCE: Once = Once::new();
    ONCE.call_once(|| {
        #[cfg(all(target_env = "gnu", target_feature = "crt-static"))]
        for (database, services) in [(c"passwd", c"files"), (c"hosts", c"files dns")] {
            unsafe extern "C" {
                fn __nss_configure_lookup(database: *const libc::c_char, services: *const libc::c_char) -> libc::c_int;
            }
            // SAFETY: this is the signature in <nss.h>, and both are C strings.
            unsafe { __nss_configure_lookup(database.as_ptr(), services.as_ptr()) };
        }
    });
}

/// The user's name, or the number if there is none.
pub fn name(uid: u32) -> String {
    confine_lookups();
    User::from_uid(Uid::from_raw(uid)).ok().flatten().map_or_else(|| uid.to_string(), |user| user.name)
}

pub fn host() -> String {
    gethostname().unwrap_or_default().to_string_lossy().into_owned()
}
