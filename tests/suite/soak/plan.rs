//! The calls of a soak run, drawn at random.

use std::time::Duration;

use fastrand::Rng;

use super::SOURCES;
use crate::harness::Store;

/// Workers compete in groups with names of their own, so that a dead caller's lease stalls
/// only a part of the run.
pub const GROUPS: usize = 8;

/// The names of one group. Each of the first two is a prefix of the next.
pub fn names(store: &Store, group: usize) -> Vec<String> {
    let third = if store.is_local() { "./" } else { "" };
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
    /// The same, with the child in a process group of its own.
    RunUnderTimeout,
    /// Fails at once, and leaves its child running.
    RunFailing,
    RunRenewing,
    RunReentrant,
    /// Takes its lowest name, and the others from inside that hold.
    RunNested,
    RunUnlocking,
    RunInBackground,
    Lock,
    LockRenewing,
    /// Exits without `unlock`.
    LockAndLeave,
    /// The same, after a command in the foreground has done the work.
    LockForking,
    Detached,
    /// A detached hold, with the work under `run --token`.
    Step,
    Status,
    History,
    Force,
    /// Of one waiter, which may have become a holder by then.
    Cancel,
    /// Pauses, and resumes a little later.
    Pause,
}

const STYLES: &[(usize, Style)] = &[
    (50, Style::Run),
    (12, Style::RunTidy),
    (12, Style::RunDeaf),
    (12, Style::RunForking),
    (8, Style::RunUnderTimeout),
    (8, Style::RunFailing),
    (6, Style::RunRenewing),
    (6, Style::RunReentrant),
    (8, Style::RunNested),
    (8, Style::RunUnlocking),
    (8, Style::RunInBackground),
    (15, Style::Lock),
    (6, Style::LockRenewing),
    (10, Style::LockAndLeave),
    (12, Style::LockForking),
    (8, Style::Detached),
    (8, Style::Step),
    (6, Style::Status),
    (2, Style::History),
    (3, Style::Force),
    (2, Style::Cancel),
    (3, Style::Pause),
];

impl Style {
    pub fn holds(self) -> bool {
        !matches!(self, Self::Status | Self::History | Self::Force | Self::Cancel | Self::Pause)
    }

    pub fn uses_lock(self) -> bool {
        matches!(self, Self::Lock | Self::LockRenewing | Self::LockAndLeave | Self::LockForking) || self.detaches()
    }

    pub fn detaches(self) -> bool {
        matches!(self, Self::Detached | Self::Step)
    }
}

/// The length of a period of `--once-per`, in seconds.
pub const PERIOD: u64 = 5;
/// Ends a pause whose `resume` went astray.
pub const PAUSE_TTL: Duration = Duration::from_secs(5);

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
    pub priority: i32,
    pub any: Option<usize>,
    pub replace: Option<&'static str>,
    pub once_per: bool,
    /// How long the job works.
    pub work: Duration,
}

impl Plan {
    pub fn draw(rng: &mut Rng, mut names: Vec<String>) -> Self {
        let style = weighted(rng, STYLES);
        rng.shuffle(&mut names);
        let count = weighted(rng, &[(7, 1), (2, 2), (1, 3)]);
        names.truncate(if style == Style::RunNested { count.max(2) } else { count });
        if style == Style::RunNested {
            names.sort_by(|one, other| other.cmp(one));
        }
        let has_path = names.iter().any(|name| name.starts_with("./"));
        let style = if style.detaches() && has_path { Style::Lock } else { style };
        let is_plain = style.holds() && style != Style::RunNested;

        let expires = rng.usize(..25) == 0;
        // For a detached hold, this is also how long the lock is out of use if the script is killed.
        let ttl = expires.then(|| rng.u64(10..40)).or(style.detaches().then_some(1000));
        let limit = weighted(rng, &[(6, 1), (1, 2), (1, 3), (2, UNLIMITED)]);
        let any = (is_plain && names.len() > 1 && rng.usize(..3) == 0).then(|| rng.usize(1..names.len()));
        let is_alone = is_plain && limit == 1 && any.is_none();
        let replace = if style.uses_lock() || rng.bool() { "waiters" } else { "all" };
        let impatience = ["--wait 0", "--wait 0.02", "--wait forever --max-queue 1"];
        Self {
            style,
            limit,
            impatience: rng.choice(impatience).filter(|_| rng.usize(..10) == 0),
            ttl: ttl.map(Duration::from_millis),
            min_hold: !has_path && rng.usize(..25) == 0,
            optimistic: is_plain && names.len() == 1 && rng.usize(..12) == 0,
            priority: weighted(rng, &[(18, 0), (1, 1), (1, -1)]),
            any,
            replace: (is_alone && rng.usize(..6) == 0).then_some(replace),
            once_per: is_alone && style == Style::Run && rng.usize(..4) == 0,
            work: Duration::from_millis(if expires || style == Style::Pause { 60 } else { rng.u64(1..10) }),
            names,
        }
    }

    pub fn shares_a_name_with(&self, other: &Self) -> bool {
        self.names.iter().any(|name| other.names.contains(name))
    }

    /// `job.sh` with these arguments.
    pub fn script(&self, arguments: &str) -> Vec<String> {
        [vec!["sh".into(), format!("{SOURCES}/job.sh"), format!("{:?}", self.style)], words(arguments)].concat()
    }

    /// The program and arguments of a call that holds a lock.
    pub fn command_line(&self, if_revision: Option<&str>) -> Vec<String> {
        let mode = match self.limit {
            1 => String::new(),
            UNLIMITED => "--shared".into(),
            slots => format!("--slots {slots}"),
        };
        let mut names = self.names.clone();
        let outer = names.pop_if(|_| self.style == Style::RunNested);
        let options = [
            Some(names.join(" ")),
            Some(format!("-v {mode} {}", self.impatience.unwrap_or("--wait forever"))),
            self.ttl.map(|ttl| format!("--ttl {}", ttl.as_secs_f64())),
            self.min_hold.then(|| "--min-hold 0.01".into()),
            if_revision.map(|revision| format!("--if-revision {revision}")),
            (self.priority != 0).then(|| format!("--priority {}", self.priority)),
            self.any.map(|any| format!("--any {any}")),
            self.replace.map(|whom| format!("--replace {whom}")),
            self.once_per.then(|| format!("--once-per {PERIOD}")),
            self.style.detaches().then(|| "--detach".into()),
            (self.style == Style::RunInBackground).then(|| "--background".into()),
        ];
        let options = options.into_iter().flatten().collect::<Vec<_>>().join(" ");
        if self.style.uses_lock() {
            return self.script(&options);
        }
        let outer = outer.map(|name| format!("mutex run {name} {mode} --wait forever --grace 1 --"));
        let run = format!("{} mutex run {options} --grace 0.03 --", outer.unwrap_or_default());
        [words(&run), self.script("")].concat()
    }
}

pub fn words(line: &str) -> Vec<String> {
    line.split_whitespace().map(String::from).collect()
}
