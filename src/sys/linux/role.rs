//! What a process is called, and whether orphans come to it.

use std::ffi::{CStr, OsStr, OsString, c_char};
use std::os::unix::ffi::OsStrExt;
use std::sync::Mutex;

use nix::sys::prctl;

/// The processes that `mutex` forks. None has "mutex" in its name, so that `pkill mutex` takes only the first of a hold's.
#[derive(Clone, Copy, PartialEq)]
pub enum Role {
    Supervisor,
    Witness,
    Standby,
    /// The job's process, before its exec.
    Job,
}

impl Role {
    pub const ALL: [Self; 4] = [Self::Supervisor, Self::Witness, Self::Standby, Self::Job];

    pub fn name(self) -> &'static CStr {
        match self {
            Self::Supervisor => c"lock-supervisor",
            Self::Witness => c"lock-witness",
            Self::Standby => c"lock-standby",
            Self::Job => c"lock-job",
        }
    }
}

/// The memory of the program's arguments, which is what `ps` shows.
static TITLE: Mutex<Option<&'static mut [u8]>> = Mutex::new(None);

/// # Safety
///
/// These must be the program's own arguments, and nothing may read them afterwards.
pub unsafe fn reuse_for_title(arguments: &[*mut c_char]) {
    let Some(&start) = arguments.first() else { return };
    // SAFETY: the caller gives up these C strings. The slice covers those that lie end to end.
    let memory = unsafe {
        let mut end = start;
        for &argument in arguments {
            if argument == end {
                end = end.add(CStr::from_ptr(argument).count_bytes() + 1);
            }
        }
        std::slice::from_raw_parts_mut(start.cast(), end.offset_from(start) as usize)
    };
    *TITLE.lock().expect("nothing panics with the title") = Some(memory);
}

/// The first of the arguments, until [`rename`] replaces it.
pub fn argv0() -> OsString {
    let title = TITLE.lock().expect("nothing panics with the title");
    OsStr::from_bytes(title.iter().flat_map(|it| it.split(|&byte| byte == 0)).next().unwrap_or_default()).to_owned()
}

/// Changes both the name and the command line, so that `pkill -x` and `pkill -f` tell this process from its parent.
pub fn rename(role: Role) {
    let name = role.name();
    set_name(role);
    if let Some(title) = TITLE.lock().expect("nothing panics with the title").as_mut() {
        let length = name.count_bytes().min(title.len() - 1);
        title.fill(0);
        title[..length].copy_from_slice(&name.to_bytes()[..length]);
    }
}

/// The name alone. It is safe between fork and exec.
pub fn set_name(role: Role) {
    let _ = prctl::set_name(role.name());
}

/// Makes this process the parent of the orphans below it, so that it can find them and wait for them.
pub fn adopt_orphans() {
    let _ = prctl::set_child_subreaper(true);
}

/// False under qemu-user, which refuses.
pub fn adopts_orphans() -> bool {
    prctl::get_child_subreaper() == Ok(true)
}

/// Works even if this process is stopped then.
pub fn die_with_parent() {
    let _ = prctl::set_pdeathsig(nix::sys::signal::Signal::SIGKILL);
}

pub fn forbid_core_file() {
    let _ = prctl::set_dumpable(false);
}
