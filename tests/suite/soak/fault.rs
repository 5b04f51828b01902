//! What goes wrong with a call, or with the local store. A call gets one fault at most.

use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::process::Child;
use std::time::Duration;
use std::{fs, thread};

use fastrand::Rng;
use rustix::process::Signal;

use super::plan::weighted;
use super::victims::{Target, Victims};
use crate::harness::{LEASE, Store};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Harm {
    Kill,
    /// Kill every `mutex` process of the call, and leave its work running.
    Orphan,
    Signal,
    Suspend,
    /// Ctrl-Z, for long enough that a waiter is passed.
    Sleep,
    /// Stop the whole call for longer than a lease, as if its host froze.
    Freeze,
    Damage,
}

/// What `job.sh` prints once it has the lock.
pub const WORKING: &str = "working\n";
const QUEUED: &str = " queued";

/// Longer than a lease, and than a waiter may leave its turn unused.
const LONG_STOP: Duration = LEASE.saturating_add(Duration::from_secs(2));

#[derive(Clone, Copy, PartialEq)]
enum Moment {
    /// Soon after this output. The call runs on meanwhile, so the fault may hit it at any step.
    Racing(&'static str),
    /// After this output, while the job is kept from finishing.
    Standing(&'static str),
}

/// Whom any signal may go to, and when.
const AIMS: &[(usize, (Moment, Target))] = &[
    (2, (Moment::Racing(""), Target::First)),
    (1, (Moment::Racing(WORKING), Target::First)),
    (2, (Moment::Racing(""), Target::Group)),
    (2, (Moment::Standing(WORKING), Target::Group)),
    (2, (Moment::Standing(QUEUED), Target::One("mutex"))),
    (1, (Moment::Standing(QUEUED), Target::One("lock-"))),
    (2, (Moment::Standing(WORKING), Target::One("mutex"))),
    (3, (Moment::Standing(WORKING), Target::One("lock-"))),
    (2, (Moment::Standing(WORKING), Target::One("sh"))),
    (2, (Moment::Standing(WORKING), Target::First)),
    (1, (Moment::Standing(WORKING), Target::FrontAndShell)),
];

pub struct Fault {
    pub harm: Harm,
    moment: Moment,
    target: Target,
    delay: Duration,
}

impl Fault {
    pub fn draw(rng: &mut Rng, store: &Store) -> Self {
        // On a server, the death of all its `mutex` processes keeps a lock out of use for a lease.
        let (fatal, rare) = if store.is_local() { (12, (12, Harm::Damage)) } else { (3, (2, Harm::Freeze)) };
        let harms =
            [(60, Harm::Kill), (fatal, Harm::Orphan), (70, Harm::Signal), (50, Harm::Suspend), (2, Harm::Sleep)];
        let harm = weighted(rng, &[&harms[..], &[rare]].concat());
        let standing = Moment::Standing(if rng.bool() { QUEUED } else { WORKING });
        let (moment, target) = match harm {
            Harm::Kill if rng.usize(..60) < fatal => (Moment::Standing(WORKING), Target::All),
            Harm::Signal if rng.usize(..10) == 0 => (standing, Target::All),
            Harm::Orphan => (standing, Target::Mutex),
            Harm::Sleep => (standing, Target::Group),
            Harm::Freeze => (standing, Target::All),
            _ => weighted(rng, AIMS),
        };
        Self { harm, moment, target, delay: Duration::from_micros(rng.u64(..10_000)) }
    }

    pub fn is_due(&self, output: &str) -> bool {
        let (Moment::Racing(cue) | Moment::Standing(cue)) = self.moment;
        output.contains(cue) || output.contains(WORKING)
    }

    pub fn holds_up_the_job(&self) -> bool {
        matches!(self.moment, Moment::Standing(_))
    }

    /// How long the job must work on after the fault, for a second holder to be noticed.
    pub fn work(&self) -> Duration {
        Duration::from_millis(if self.holds_up_the_job() { 80 } else { 0 })
    }

    /// Says what it did, or nothing if it came too late. Closes the call's stdin, which the
    /// job may be waiting for.
    pub fn inflict(&self, rng: &mut Rng, call: &mut Child, mark: &str, store: &str) -> Option<String> {
        let stdin = call.stdin.take();
        thread::sleep(self.delay);
        let stop = if self.target == Target::Group { Signal::TSTP } else { Signal::STOP };
        let (signal, suspension) = match self.harm {
            Harm::Damage => return damage(rng, Path::new(store)),
            Harm::Kill | Harm::Orphan => (Signal::KILL, None),
            Harm::Signal => (rng.choice([Signal::TERM, Signal::INT, Signal::HUP, Signal::USR1])?, None),
            Harm::Suspend => (stop, Some(Duration::from_millis(rng.u64(..150)))),
            Harm::Sleep | Harm::Freeze => (stop, Some(LONG_STOP)),
        };
        let victims = Victims::find(rng, self.target, call, mark)?;
        if signal == Signal::KILL {
            // None may react to the end of another.
            victims.signal(Signal::STOP);
        }
        victims.signal(signal);
        drop(stdin);
        if let Some(suspension) = suspension {
            thread::sleep(suspension);
            victims.signal(Signal::CONT);
        }
        Some(format!("{signal:?} to {victims}"))
    }
}

fn damage(rng: &mut Rng, store: &Path) -> Option<String> {
    let entries = fs::read_dir(store).ok()?.flatten();
    let files: Vec<_> = entries.map(|entry| entry.path()).collect();
    let how =
        weighted(rng, &[(4, "deleted"), (2, "cut"), (3, "overwrote"), (1, "emptied"), (2, "removed"), (1, "moved")]);
    match how {
        "emptied" => files.iter().for_each(|file| _ = fs::remove_file(file)),
        // It fails if a caller adds a file meanwhile, and has done its damage all the same.
        "removed" => _ = fs::remove_dir_all(store),
        "moved" => fs::rename(store, store.with_extension(rng.u64(..).to_string())).ok()?,
        _ => return damage_one(rng, files, how),
    }
    Some(format!("{how} the store"))
}

fn damage_one(rng: &mut Rng, mut files: Vec<PathBuf>, how: &str) -> Option<String> {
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
