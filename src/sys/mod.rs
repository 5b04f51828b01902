//! Everything unsafe, and the Linux calls that need a word of explanation.

pub mod clock;
pub mod daemon;
pub mod lock;
pub mod poll;
pub mod process;
pub mod signal;
pub mod spawn;
pub mod start;
pub mod user;

/// A short file of /proc in one read, where `fs::read` would have the kernel compose it three times.
fn read_short(path: &str) -> std::io::Result<Vec<u8>> {
    let mut bytes = Vec::with_capacity(256);
    rustix::io::read(std::fs::File::open(path)?, rustix::buffer::spare_capacity(&mut bytes))?;
    Ok(bytes)
}
