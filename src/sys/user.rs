//! User and host names.

use std::sync::{LazyLock, Once};

use nix::unistd::{Uid, User, geteuid, gethostname};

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

/// The user that this process acts as, if it has an account.
fn account() -> Option<&'static User> {
    static ACCOUNT: LazyLock<Option<User>> = LazyLock::new(|| look_up(geteuid()));
    ACCOUNT.as_ref()
}

fn look_up(uid: Uid) -> Option<User> {
    confine_lookups();
    User::from_uid(uid).ok()?
}

/// The user's name, or the number if there is none.
pub fn name(uid: u32) -> String {
    let user = if uid == geteuid().as_raw() { account().cloned() } else { look_up(uid.into()) };
    user.map_or_else(|| uid.to_string(), |user| user.name)
}

/// `$HOME`, or else the account's.
#[cfg(feature = "postgres")]
pub fn home() -> Option<std::path::PathBuf> {
    std::env::var_os("HOME").filter(|home| !home.is_empty()).map(Into::into).or_else(|| Some(account()?.dir.clone()))
}

pub fn host() -> String {
    gethostname().unwrap_or_default().to_string_lossy().into_owned()
}
