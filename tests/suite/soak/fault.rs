//! What goes wrong. A call gets one fault at most, as the contract covers any one process.

use std::os::fd::OwnedFd;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::process::Child;
use std::time::Duration;
use std::{fs, thread};

use fastrand::Rng;
use rustix::process::{Pid, PidfdFlags, Signal, pidfd_open, pidfd_send_signal};

use super::plan::weighted;
use crate::harness::LEASE;

/// Set in the environment of the call that a fault is meant for, to a value that no other has.
pub const MARK: &str = "SOAK_VICTIM";

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Harm {
    Kill,
    Signal,
    Suspend,
    /// Suspend for longer than a lease.
    Freeze,
    Damage,
}

/// What `job.sh` prints once it has the lock.
pub const WORKING: &str = "working\n";

pub struct Fault {
    pub harm: Harm,
    /// The fault follows the first output with this in it.
    cue: &'static str,
    delay: Duration,
    /// The program to look for among the call's processes, while the job is kept from
    /// finishing. Without one the fault races the first process, and may hit it at any step.
    target: Option<&'static str>,
}

impl Fault {
    pub fn draw(rng: &mut Rng, local: bool) -> Self {
        let rare = if local { (12, Harm::Damage) } else { (2, Harm::Freeze) };
        let harm = weighted(rng, &[(60, Harm::Kill), (70, Harm::Signal), (70, Harm::Suspend), rare]);
        let moments = [
            (2, ("", None)),
            (1, (WORKING, None)),
            (3, (" queued", Some("mutex"))),
            (4, (WORKING, Some("mutex"))),
            (2, (WORKING, Some("sh"))),
        ];
        let (cue, target) = weighted(rng, &moments);
        Self { harm, cue, delay: Duration::from_micros(rng.u64(..10_000)), target }
    }

    pub fn is_due(&self, output: &str) -> bool {
        output.contains(self.cue) || output.contains(WORKING)
    }

    pub fn holds_up_the_job(&self) -> bool {
        self.target.is_some()
    }

    /// How long the job must work on after the fault, for a second holder to be noticed.
    pub fn pause(&self) -> Duration {
        match self.harm {
            Harm::Freeze => LEASE + Duration::from_secs(1),
            _ if self.holds_up_the_job() => Duration::from_millis(30),
            _ => Duration::ZERO,
        }
    }

    /// Says what it did, or nothing if it came too late. Closes the call's stdin, which the
    /// job may be waiting for.
    pub fn inflict(&self, rng: &mut Rng, call: &mut Child, mark: &str, store: &str) -> Option<String> {
        let stdin = call.stdin.take();
        thread::sleep(self.delay);
        let (signal, suspension) = match self.harm {
            Harm::Damage => return damage(rng, Path::new(store)),
            Harm::Kill => (Signal::KILL, None),
            Harm::Signal => (rng.choice([Signal::TERM, Signal::INT, Signal::HUP, Signal::USR1])?, None),
            Harm::Suspend => (Signal::STOP, Some(Duration::from_millis(rng.u64(..150)))),
            Harm::Freeze => (Signal::STOP, Some(LEASE + Duration::from_secs(2))),
        };
        let first = call.id().cast_signed();
        let victim = match self.target {
            Some(program) => {
                let candidates = pids_from(first).filter_map(|pid| Victim::open(pid, program, mark));
                rng.choice(candidates.collect::<Vec<_>>())?
            }
            None => Victim::open(first, "", mark)?,
        };
        pidfd_send_signal(&victim.handle, signal).ok()?;
        drop(stdin);
        if let Some(suspension) = suspension {
            thread::sleep(suspension);
            let _ = pidfd_send_signal(&victim.handle, Signal::CONT);
        }
        Some(format!("{signal:?} to {}", victim.description))
    }
}

/// Passes over older processes, for speed. When pids wrap around, a fault just misses.
fn pids_from(first: i32) -> impl Iterator<Item = i32> {
    let entries = fs::read_dir("/proc").unwrap().flatten();
    entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).filter(move |&pid| pid >= first)
}

struct Victim {
    handle: OwnedFd,
    description: String,
}

impl Victim {
    /// The process, if it has the mark and its name starts with `program`.
    fn open(pid: i32, program: &str, mark: &str) -> Option<Self> {
        // Opened before the mark is read, so that a reused pid is never signalled.
        let handle = pidfd_open(Pid::from_raw(pid)?, PidfdFlags::empty()).ok()?;
        let read = |file| fs::read_to_string(format!("/proc/{pid}/{file}")).ok();
        let name = read("comm").filter(|name| name.starts_with(program))?;
        read("environ").filter(|variables| variables.contains(&format!("{MARK}={mark}\0")))?;
        Some(Self { handle, description: format!("{} {pid}", name.trim()) })
    }
}

fn damage(rng: &mut Rng, store: &Path) -> Option<String> {
    let entries = fs::read_dir(store).ok()?.flatten();
    let mut files: Vec<_> = entries.map(|entry| entry.path()).collect();
    let how = weighted(rng, &[(4, "deleted"), (2, "cut"), (3, "overwrote"), (1, "emptied")]);
    if how == "emptied" {
        let deleted = files.iter().filter(|file| fs::remove_file(file).is_ok());
        return Some(format!("deleted all {} files", deleted.count()));
    }
    files.retain(|file| how == "deleted" || file.is_file());
    let path = rng.choice(files)?;
    if how == "deleted" {
        fs::remove_file(&path).ok()?;
    } else {
        let file = fs::File::options().write(true).open(&path).ok()?;
        let offset = rng.u64(..=file.metadata().unwrap().len());
        match how {
            "cut" => file.set_len(offset).unwrap(),
            _ => file.write_all_at(&rng.u128(..).to_le_bytes(), offset).unwrap(),
        }
    }
    Some(format!("{how} {}", path.display()))
}
