//! This boot of this machine, and the clock that counts from it.

use std::fs::File;
use std::io::Read;
use std::os::fd::AsFd;
use std::sync::LazyLock;
use std::time::Duration;

use nix::poll::{PollFd, PollFlags, ppoll};
use nix::sys::statfs::{PROC_SUPER_MAGIC, fstatfs};
use nix::sys::timerfd::{ClockId, Expiration, TimerFd, TimerFlags, TimerSetTimeFlags};
use nix::time::clock_gettime;
use xxhash_rust::xxh64::xxh64;

use super::pidfd::{self, Namespace};

/// The start of a file of /proc in one read, where `fs::read` would have the kernel compose it three times.
fn read_short(path: &str) -> Option<(File, Vec<u8>)> {
    let (mut file, mut bytes) = (File::open(path).ok()?, [0; 128]);
    let length = file.read(&mut bytes).ok()?;
    Some((file, bytes[..length].to_vec()))
}

#[derive(Clone, Copy)]
pub enum BootId {
    Kernels(u64),
    /// Some containers mount an id of their own over the kernel's.
    Containers(u64),
    /// systemd's `ProcSubset=pid` hides it.
    Hidden,
}

impl BootId {
    pub fn get() -> Self {
        static ID: LazyLock<BootId> = LazyLock::new(|| match read_short("/proc/sys/kernel/random/boot_id") {
            Some((file, id)) if fstatfs(&file).is_ok_and(|it| it.filesystem_type() == PROC_SUPER_MAGIC) => {
                BootId::Kernels(xxh64(&id, 0))
            }
            Some((_, id)) => BootId::Containers(xxh64(&id, 0)),
            None => BootId::Hidden,
        });
        *ID
    }

    /// The id, if a different one means a reboot.
    pub fn reliable(self) -> Option<u64> {
        if let Self::Kernels(id) = self { Some(id) } else { None }
    }
}

/// How many nanoseconds this process's time namespace is ahead of the machine.
static OFFSET: LazyLock<i128> = LazyLock::new(|| {
    /// The kernel's PROC_TIME_INIT_INO: the number of the time namespace that it starts with.
    const INITIAL_NAMESPACE: u64 = 0xefff_fffa;
    if pidfd::own_namespace(Namespace::Time) == Some(INITIAL_NAMESPACE) {
        return 0;
    }
    // A kernel without time namespaces has no such file.
    let offsets = read_short("/proc/self/timens_offsets").map(|(_, bytes)| bytes).unwrap_or_default();
    let offsets = String::from_utf8_lossy(&offsets);
    let fields = offsets.split_whitespace().skip_while(|&field| field != "boottime").skip(1);
    fields.zip([1_000_000_000, 1]).map(|(field, unit)| field.parse().unwrap_or(0) * unit).sum()
});

pub fn uptime() -> Duration {
    machine_time(clock_gettime(nix::time::ClockId::CLOCK_BOOTTIME).expect("Linux has a boot clock").into())
}

/// From the boot clock as this process's namespace shows it.
pub(super) fn machine_time(shown: Duration) -> Duration {
    Duration::from_nanos((shown.as_nanos() as i128 - *OFFSET).max(0) as u64)
}

/// Readable after that long. Unlike the time limit of `poll`, it counts time in suspend.
pub fn timer(after: Duration) -> nix::Result<TimerFd> {
    let timer = TimerFd::new(ClockId::CLOCK_BOOTTIME, TimerFlags::TFD_CLOEXEC)?;
    // Zero would disarm it.
    let after = after.clamp(Duration::from_nanos(1), Duration::from_secs(u32::MAX.into()));
    timer.set(Expiration::OneShot(after.into()), TimerSetTimeFlags::empty())?;
    Ok(timer)
}

/// `poll`, with a time limit that counts time in suspend unless it is too short for that to matter.
pub fn poll(fds: &mut [PollFd], limit: Option<Duration>) -> nix::Result<()> {
    let Some(long) = limit.filter(|limit| limit.as_millis() > 50) else {
        return ppoll(fds, limit.map(Into::into), None).map(drop);
    };
    let timer = timer(long)?;
    let mut all: Vec<_> = fds.iter().map(|fd| PollFd::new(fd.as_fd(), fd.events())).collect();
    all.push(PollFd::new(timer.as_fd(), PollFlags::POLLIN));
    ppoll(&mut all, None, None)?;
    ppoll(fds, Some(Duration::ZERO.into()), None).map(drop)
}
