//! The calls of a soak run, drawn at random.

use std::time::Duration;

use fastrand::Rng;

use super::SOURCES;
use crate::harness::Store;

/// Workers compete in groups with names of their own, so that a dead caller's lease stalls
/// only a part of the run.
pub const GROUPS: usize = 8;

pub fn is_local(store: &Store) -> bool {
    store.address.starts_with('/')
}

/// The names of one group. Each of the first two is a prefix of the next.
pub fn names(store: &Store, group: usize) -> Vec<String> {
    let third = if is_local(store) { "./" } else { "" };
    let name = format!("group-{group}");
    vec![name.clone(), format!("{name}/db"), format!("{third}{name}.lock")]
}

pub fn all_names(store: &Store) -> impl Iterator<Item = String> {
    (0..GROUPS).flat_map(|group| names(store, group))
}

/// One of `choices`, each as often as its weight says.
pub fn weighted<T: Copy>(rng: &mut Rng, choices: &[(usize, T)]) -> T {
    let tickets = choices.iter().flat_map(|&(weight, choice)| vec![choice; weight]);
    rng.choice(tickets.collect::<Vec<_>>()).unwrap()
}

/// What a call does. `job.sh` knows those that hold a lock by these names.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Style {
    Run,
    /// Cleans up after TERM.
    RunTidy,
    /// Ignores TERM.
    RunDeaf,
    /// Leaves the work to a child.
    RunForking,
    RunRenewing,
    RunNested,
    RunUnlocking,
    RunInBackground,
    Lock,
    LockRenewing,
    /// Exits without `unlock`.
    LockAndLeave,
    Detached,
    Status,
    Force,
    /// `unlock --token` of a waiter, which may have become a holder by then.
    Withdraw,
}

const STYLES: &[(usize, Style)] = &[
    (60, Style::Run),
    (15, Style::RunTidy),
    (15, Style::RunDeaf),
    (15, Style::RunForking),
    (6, Style::RunRenewing),
    (6, Style::RunNested),
    (10, Style::RunUnlocking),
    (10, Style::RunInBackground),
    (20, Style::Lock),
    (6, Style::LockRenewing),
    (15, Style::LockAndLeave),
    (10, Style::Detached),
    (8, Style::Status),
    (3, Style::Force),
    (1, Style::Withdraw),
];

impl Style {
    pub fn holds(self) -> bool {
        !matches!(self, Self::Status | Self::Force | Self::Withdraw)
    }

    pub fn uses_lock(self) -> bool {
        use Style::*;
        matches!(self, Lock | LockRenewing | LockAndLeave | Detached)
    }
}

/// The limit of a shared holder.
pub const UNLIMITED: usize = usize::MAX;

#[derive(Debug)]
pub struct Plan {
    pub style: Style,
    pub names: Vec<String>,
    /// How many may hold together.
    pub limit: usize,
    /// The options, if any, that let the call be locked out.
    pub impatience: Option<&'static str>,
    pub ttl: Option<Duration>,
    pub min_hold: bool,
    /// Whether the call reads the revision first, and passes it to `--if-revision`.
    pub optimistic: bool,
    /// How long the job works.
    pub pause: Duration,
}

impl Plan {
    pub fn draw(rng: &mut Rng, mut names: Vec<String>) -> Self {
        let style = weighted(rng, STYLES);
        rng.shuffle(&mut names);
        names.truncate(weighted(rng, &[(7, 1), (2, 2), (1, 3)]));
        let has_path = names.iter().any(|name| name.starts_with("./"));
        let style = match style {
            Style::Detached if has_path => Style::Lock,
            other => other,
        };

        let expires = rng.usize(..25) == 0;
        let ttl = match style {
            // Also how long the lock is out of use if the script is killed.
            Style::Detached => Some(1000),
            _ => expires.then(|| rng.u64(10..40)),
        };
        let impatience = ["--wait 0", "--wait 0.02", "--wait forever --max-queue 1"];
        Self {
            style,
            limit: weighted(rng, &[(6, 1), (1, 2), (1, 3), (2, UNLIMITED)]),
            impatience: rng.choice(impatience).filter(|_| rng.usize(..10) == 0),
            ttl: ttl.map(Duration::from_millis),
            min_hold: !has_path && rng.usize(..25) == 0,
            optimistic: style.holds() && names.len() == 1 && rng.usize(..12) == 0,
            pause: Duration::from_millis(if expires { 60 } else { rng.u64(1..10) }),
            names,
        }
    }

    pub fn shares_a_name_with(&self, other: &Self) -> bool {
        self.names.iter().any(|name| other.names.contains(name))
    }

    /// The program and arguments of a call that holds a lock.
    pub fn command_line(&self, if_revision: Option<&str>) -> Vec<String> {
        let job = ["sh".into(), format!("{SOURCES}/job.sh"), format!("{:?}", self.style)];
        let options = [
            Some(self.names.join(" ")),
            Some(format!("-v {}", self.impatience.unwrap_or("--wait forever"))),
            match self.limit {
                1 => None,
                UNLIMITED => Some("--shared".into()),
                slots => Some(format!("--slots {slots}")),
            },
            self.ttl.map(|ttl| format!("--ttl {}", ttl.as_secs_f64())),
            self.min_hold.then(|| "--min-hold 0.01".into()),
            if_revision.map(|revision| format!("--if-revision {revision}")),
            (self.style == Style::Detached).then(|| "--detach".into()),
            (self.style == Style::RunInBackground).then(|| "--background".into()),
        ];
        let options = options.into_iter().flatten().collect::<Vec<_>>().join(" ");
        if self.style.uses_lock() {
            [&job[..], &words(&options)].concat()
        } else {
            [&words(&format!("mutex run {options} --grace 0.03 --")), &job[..]].concat()
        }
    }
}

pub fn words(line: &str) -> Vec<String> {
    line.split_whitespace().map(String::from).collect()
}
