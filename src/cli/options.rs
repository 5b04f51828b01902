//! Every option, with its help. Those that contradict each other are refused in `request` and
//! `settings`, which can say why.

use std::ffi::OsString;
use std::time::Duration;

use clap::builder::{EnumValueParser, IntoResettable, ValueParser};
use clap::{Arg, ArgAction, ValueEnum, ValueHint, value_parser};

use super::lazy_arg::Opt;
use super::lazy_arg::Spelling::{Long, LongOrShort, Positional, Short};
use super::values::{self, Ttl};
use crate::exit::Exit;
use crate::hold::request::Wait;
use crate::model::name::MAX_NAMES;
use crate::model::period::Interval;
use crate::model::queue::MAX_SLOTS;
use crate::model::revision::{REVISION_LIMIT, Revision};
use crate::model::token::TokenPrefix;

pub const COMMON: &str = "Options of every command";
const WAITING: &str = "Waiting";
const SHARING: &str = "Sharing";
const HOLDING: &str = "Holding";
const CONDITIONS: &str = "Conditions";
const JOB: &str = "The job";
const THE_OWNER: &str = "The owner";
const OUTPUT: &str = "Output";

fn flag(arg: Arg) -> Arg {
    arg.action(ArgAction::SetTrue)
}

/// A negative value reaches the parser, which can say what is wrong with it.
fn number(arg: Arg, name: &'static str, parser: impl IntoResettable<ValueParser>) -> Arg {
    arg.value_name(name).value_parser(parser).allow_negative_numbers(true)
}

fn duration(arg: Arg, parser: impl IntoResettable<ValueParser>) -> Arg {
    number(arg, "DURATION", parser)
}

fn choice<T: ValueEnum + Send + Sync + 'static>(arg: Arg, choices: &'static str) -> Arg {
    arg.value_name(choices).value_parser(EnumValueParser::<T>::new()).hide_possible_values(true)
}

fn words(arg: Arg, name: &'static str) -> Arg {
    arg.value_name(name).value_parser(value_parser!(OsString)).action(ArgAction::Append)
}

fn token(arg: Arg) -> Arg {
    arg.value_name("TOKEN").value_parser(values::token)
}

fn note(arg: Arg) -> Arg {
    arg.value_name("TEXT").value_parser(values::note).allow_hyphen_values(true)
}

// Of every command.

pub const STORE: Opt<String> = Opt::new("store", Long, |arg| {
    arg.value_name("DIR|URL")
        .value_hint(ValueHint::DirPath)
        .help_heading(COMMON)
        .help("Where locks are kept: a directory, or the URL of a server. Beats MUTEX_STORE and /etc/mutex.conf")
});
pub const VERBOSE: Opt<bool> = Opt::new("verbose", LongOrShort('v'), |arg| {
    flag(arg).help_heading(COMMON).help("Report each step, with a timestamp")
});
pub const QUIET: Opt<bool> = Opt::new("quiet", LongOrShort('q'), |arg| {
    flag(arg).help_heading(COMMON).help("Say nothing of waiting or of being locked out")
});
pub const NAMES: Opt<OsString> = Opt::new("names", Positional, |arg| {
    words(arg, "NAME").num_args(1..).help("A lock. One that starts with /, ./ or ../ is that file")
});
pub const NAME: Opt<OsString> = Opt::new("name", Long, |arg| {
    words(arg, "NAME")
        .allow_negative_numbers(true)
        .help("A lock, even if it looks like a program, a file or another mistake; can be repeated")
});

// Of `run` and `lock`.

pub const WAIT: Opt<Wait> = Opt::new("wait", LongOrShort('w'), |arg| {
    duration(arg, values::wait)
        .help_heading(WAITING)
        .help("Queue for this long (30, 90s, 5m, 1h30m), or 'forever' [default: 0]")
});
pub const ON_LOCKED: Opt<Exit> = Opt::new("on-locked", LongOrShort('E'), |arg| {
    number(arg, "fail|succeed|CODE", values::on_locked)
        .help_heading(WAITING)
        .help("The exit status when locked out: 75, 0 or CODE [default: fail]")
});
pub const MAX_QUEUE: Opt<usize> = Opt::new("max-queue", Long, |arg| {
    number(arg, "N", values::number(0..=1_000_000_usize))
        .help_heading(WAITING)
        .help("Be locked out at once if N others already wait")
});
pub const PRIORITY: Opt<i32> = Opt::new("priority", Long, |arg| {
    number(arg, "N", values::number(i32::MIN..=i32::MAX))
        .help_heading(WAITING)
        .help("Go before waiters with a lower N, which may be negative [default: 0]")
});
pub const REPLACE: Opt<Replace> = Opt::new("replace", Long, |arg| {
    choice::<Replace>(arg, "waiters|all").help_heading(WAITING).help(
        "Withdraw earlier waiters that gave --replace; 'all' also stops a job that gave it. Implies --wait forever",
    )
});
pub const SHARED: Opt<bool> = Opt::new("shared", LongOrShort('s'), |arg| {
    flag(arg).help_heading(SHARING).help("Hold together with other shared holders")
});
pub const SLOTS: Opt<u16> = Opt::new("slots", Long, |arg| {
    number(arg, "N", values::number(1..=MAX_SLOTS))
        .help_heading(SHARING)
        .help("Hold together with up to N-1 others; N is at most 256")
});
pub const ANY: Opt<u16> = Opt::new("any", Long, |arg| {
    number(arg, "N", values::number(1..=MAX_NAMES as u16))
        .help_heading(SHARING)
        .help("Take N of the names, whichever are free first [default: all or none]")
});
pub const TTL: Opt<Ttl> = Opt::new("ttl", Long, |arg| {
    duration(arg, values::ttl)
        .help_heading(HOLDING)
        .help("End the hold this long after the grant. This stops the job of a run, but not the script of a lock")
});
pub const MIN_HOLD: Opt<Duration> = Opt::new("min-hold", Long, |arg| {
    duration(arg, values::finite)
        .help_heading(HOLDING)
        .help("Keep the lock taken until this long after the grant, however soon the work ends")
});
pub const ON_LOST: Opt<OnLost> = Opt::new("on-lost", Long, |arg| {
    choice::<OnLost>(arg, "stop|continue")
        .help_heading(HOLDING)
        .help("If the lease on a server is lost: stop the work, or let it run on unlocked [default: stop]")
});
pub const NOTE: Opt<String> = Opt::new("note", Long, |arg| {
    note(arg).help_heading(HOLDING).help("Shown to those who wait, and in status and history")
});
pub const IF_REVISION: Opt<Revision> = Opt::new("if-revision", Long, |arg| {
    number(arg, "N", values::number(0..=REVISION_LIMIT - 1))
        .help_heading(CONDITIONS)
        .help("Go on only if no exclusive hold came since 'mutex revision' printed N")
});
pub const ON_CONFLICT: Opt<OnConflict> = Opt::new("on-conflict", Long, |arg| {
    choice::<OnConflict>(arg, "fail|skip|overwrite")
        .help_heading(CONDITIONS)
        .help("If one came: exit 65, do nothing and exit 0, or go on [default: fail]")
});

// Of `run`.

pub const ONCE_PER: Opt<Interval> = Opt::new("once-per", Long, |arg| {
    number(arg, "PERIOD", values::interval)
        .help_heading(CONDITIONS)
        .help("Do nothing if such a run has succeeded in this period of the local clock (15m, 1h, 1d, 1week)")
});
pub const LINE: Opt<OsString> = Opt::new("line", Short('c'), |arg| {
    arg.value_name("SHELL LINE")
        .value_parser(value_parser!(OsString))
        .value_hint(ValueHint::CommandString)
        .help_heading(JOB)
        .help("Run this line with /bin/sh")
});
pub const GRACE: Opt<Duration> = Opt::new("grace", Long, |arg| {
    duration(arg, values::finite)
        .help_heading(JOB)
        .help("The time between TERM and KILL when the job is stopped [default: 10s]")
});
pub const BACKGROUND: Opt<bool> = Opt::new("background", Long, |arg| {
    flag(arg)
        .help_heading(JOB)
        .help("Return once the lock or a place in its queue is taken; the job outlives the caller")
});
pub const REENTRANT: Opt<bool> = Opt::new("reentrant", Long, |arg| {
    flag(arg).help_heading(JOB).help("If an enclosing run or a script above holds the lock, run under that hold")
});
pub const RUN_TOKEN: Opt<TokenPrefix> = Opt::new("token", Long, |arg| {
    token(arg)
        .help_heading(JOB)
        .help("Run under the hold that mutex lock printed this token for, or exit 77 if it is over")
});
pub const COMMAND: Opt<OsString> = Opt::new("command", Positional, |arg| {
    words(arg, "COMMAND").num_args(1..).last(true).help("The job, with its arguments, after --")
});

// Of `lock`.

pub const OWNER: Opt<i32> = Opt::new("owner", Long, |arg| {
    number(arg, "PID", values::number(1..=i32::MAX))
        .help_heading(THE_OWNER)
        .help("Hold until this process ends, in place of the calling script")
});
pub const DETACH: Opt<bool> = Opt::new("detach", Long, |arg| {
    flag(arg).help_heading(THE_OWNER).help("Hold with no owner, until unlock --token or --ttl")
});
pub const LOCK_JSON: Opt<bool> = Opt::new("json", Long, |arg| {
    flag(arg).help_heading(OUTPUT).help("Print the token, names, revision, slot and time waited as JSON")
});

// Of `unlock`, `renew`, `cancel` and `pause`.

pub const UNLOCK_TOKEN: Opt<TokenPrefix> = Opt::new("token", Long, |arg| {
    token(arg).help("End the hold with this token, from any process; its first 8 characters will do")
});
pub const FORCE: Opt<bool> = Opt::new("force", Long, |arg| {
    flag(arg).help("End every hold of the names, whoever has it; a job is stopped first")
});
pub const RENEW_TOKEN: Opt<TokenPrefix> = Opt::new("token", Long, |arg| {
    token(arg).help("Renew the hold with this token, from any process; its first 8 characters will do")
});
pub const RENEW_TTL: Opt<Ttl> = Opt::new("ttl", Long, |arg| {
    duration(arg, values::ttl).help("End the hold this long from now, which stops the job of a run; or 'forever'")
});
pub const CANCEL_TOKEN: Opt<TokenPrefix> =
    Opt::new("token", Long, |arg| token(arg).help("Withdraw only the waiter with this token, as status shows it"));
pub const PAUSE_NOTE: Opt<String> = Opt::new("note", Long, |arg| note(arg).help("Why, for those who are kept out"));
pub const PAUSE_TTL: Opt<Ttl> =
    Opt::new("ttl", Long, |arg| duration(arg, values::ttl).help("End the pause after this long [default: forever]"));
pub const PAUSE_WAIT: Opt<Wait> = Opt::new("wait", LongOrShort('w'), |arg| {
    duration(arg, values::wait)
        .help("Return once the holders are gone, or with 75 after this long; the pause stands either way")
});

// Of `status`, `history` and `completions`.

pub const JSON: Opt<bool> = Opt::new("json", Long, |arg| flag(arg).help_heading(OUTPUT).help("Print JSON"));
pub const CHECK: Opt<bool> = Opt::new("check", Long, |arg| {
    flag(arg).help_heading(OUTPUT).help("Print nothing; exit 0 if none is held, paused or waited for, else 75")
});
pub const NAMES_ONLY: Opt<bool> =
    Opt::new("names-only", Long, |arg| flag(arg).help_heading(OUTPUT).help("Print the names alone"));
pub const PROMETHEUS: Opt<bool> = Opt::new("prometheus", Long, |arg| {
    flag(arg)
        .help_heading(OUTPUT)
        .help("Print metrics in Prometheus's text format, with each name's last success and outcome")
});
pub const LIMIT: Opt<usize> = Opt::new("limit", Short('n'), |arg| {
    number(arg, "N", values::number(0..=1_000_000_usize))
        .help_heading(OUTPUT)
        .help("List the last N holds of each name [default: 20]")
});
pub const SUCCEEDED_WITHIN: Opt<Duration> = Opt::new("succeeded-within", Long, |arg| {
    duration(arg, values::finite)
        .help_heading(OUTPUT)
        .help("Exit 0 if a run of each name succeeded that recently, else 1 with a line on why not")
});
pub const SHELL: Opt<Shell> = Opt::new("shell", Positional, |arg| {
    arg.value_name("SHELL").value_parser(value_parser!(Shell)).required(true).help("The shell")
});

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Replace {
    Waiters,
    All,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum OnLost {
    Stop,
    Continue,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum OnConflict {
    Fail,
    Skip,
    Overwrite,
}

#[derive(Clone, Copy, ValueEnum)]
pub enum Shell {
    Bash,
    Zsh,
    Fish,
}
