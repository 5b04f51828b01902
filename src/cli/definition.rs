//! The one definition that parsing, `--help`, the manual and the completions come from.
//!
//! Doc comments here are the help text. The structs have none, since theirs would replace their
//! subcommand's. Options that contradict each other are refused in `request` and `settings`,
//! which can say why.

use std::ffi::OsString;
use std::time::Duration;

use clap::{Args, CommandFactory, Parser, Subcommand, ValueEnum, ValueHint};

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
const OWNER: &str = "The owner";
const OUTPUT: &str = "Output";

#[derive(Parser)]
#[command(name = "mutex", version, about, long_about = None, args_override_self = true, max_term_width = 100)]
#[command(before_help = "\
Examples:
  mutex run nightly-import -- ./job.sh          run it, unless it is running already
  mutex run deploy --wait 10m -- ./deploy.sh    queue for up to ten minutes
  mutex status                                  see who holds and who waits")]
#[command(after_help = "'mutex COMMAND --help' has each command's options, and 'mutex manual | man -l -' the rest.")]
#[group(skip)]
pub struct Cli {
    #[command(subcommand)]
    pub command: Option<Command>,
    #[command(flatten)]
    pub common: Common,
}

impl Cli {
    /// With the options of every subcommand, which parsing adds only to the one that is called.
    pub fn built() -> clap::Command {
        let mut command = Self::command().disable_help_subcommand(true);
        command.build();
        command
    }
}

/// Such as `--wait` and `-w`.
pub fn spellings(arg: &clap::Arg) -> impl Iterator<Item = String> {
    [arg.get_long().map(|long| format!("--{long}")), arg.get_short().map(|short| format!("-{short}"))]
        .into_iter()
        .flatten()
}

// These stand before or after the subcommand. clap's `global` would copy them into every
// subcommand on every call.
#[derive(Args)]
#[group(skip)]
pub struct Common {
    /// Where locks are kept: a directory, or the URL of a server. Beats MUTEX_STORE and /etc/mutex.conf
    #[arg(long, help_heading = COMMON, value_name = "DIR|URL", value_hint = ValueHint::DirPath)]
    pub store: Option<String>,
    /// Report each step, with a timestamp
    #[arg(short, long, help_heading = COMMON)]
    pub verbose: bool,
    /// Say nothing of waiting or of being locked out
    #[arg(short, long, help_heading = COMMON)]
    pub quiet: bool,
}

#[derive(Subcommand)]
#[command(defer = true)]
pub enum Command {
    /// Hold a lock while a command runs
    #[command(override_usage = "mutex run NAME... [OPTIONS] -- COMMAND [ARG]...
       mutex run NAME... [OPTIONS] -c 'SHELL LINE'
       mutex run [NAME]... --token TOKEN -- COMMAND [ARG]...")]
    #[command(before_help = "\
Examples:
  mutex run nightly-import --ttl 2h -- ./job.sh
  mutex run sync --on-locked succeed -c 'fetch && load'
  mutex run deploy --wait 10m -- ./deploy.sh")]
    Run(Run),
    /// Hold a lock until unlock or the end of the calling script, and print its token
    #[command(override_usage = "mutex lock NAME... [OPTIONS]")]
    #[command(before_help = "\
Examples:
  mutex lock db --wait 5m >/dev/null || exit
  token=$(mutex lock staging --detach --ttl 1h --wait 20m) || exit")]
    Lock(Lock),
    /// End a hold; with no NAME, all that the caller or the token holds
    #[command(override_usage = "mutex unlock [NAME]... [OPTIONS]")]
    #[command(before_help = "\
Examples:
  mutex unlock db
  mutex unlock --token \"$token\"
  mutex unlock nightly-import --force")]
    Unlock(Unlock),
    /// Give a hold a new time limit
    #[command(override_usage = "mutex renew [NAME]... --ttl DURATION [OPTIONS]")]
    #[command(before_help = "Example:\n  mutex renew --token \"$token\" --ttl 30m")]
    Renew(Renew),
    /// Withdraw the waiters of a lock, or one of them; holders are left alone
    #[command(override_usage = "mutex cancel NAME... [--token TOKEN]")]
    #[command(before_help = "Examples:\n  mutex cancel deploy\n  mutex cancel deploy --token 3f2a9c1e")]
    Cancel(Cancel),
    /// Grant a lock to nobody until resume; holders finish, and waiters keep their places
    #[command(override_usage = "mutex pause NAME... [OPTIONS]")]
    #[command(before_help = "Example:\n  mutex pause deploy --note 'database upgrade' --ttl 2h --wait 10m")]
    Pause(Pause),
    /// End a pause
    #[command(override_usage = "mutex resume NAME...")]
    #[command(before_help = "Example:\n  mutex resume deploy")]
    Resume(NamesOnly),
    /// Show the holders and waiters of the named locks, or of all; * and ? match names
    #[command(override_usage = "mutex status [NAME]... [OPTIONS]")]
    #[command(before_help = "\
Examples:
  mutex status
  mutex status 'deploy/*'
  mutex status db --check || echo busy")]
    Status(Status),
    /// List the recent holds of the named locks, or of all, and how each ended
    #[command(override_usage = "mutex history [NAME]... [OPTIONS]")]
    #[command(before_help = "\
Examples:
  mutex history nightly-import
  mutex history backup --succeeded-within 26h || alert")]
    History(History),
    /// Print a lock's revision, for --if-revision
    #[command(override_usage = "mutex revision NAME")]
    #[command(before_help = "\
Example:
  seen=$(mutex revision doc) && ./edit && mutex run doc --if-revision \"$seen\" -- ./save")]
    Revision(NamesOnly),
    /// Print the completion script for a shell
    #[command(override_usage = "mutex completions bash|zsh|fish")]
    #[command(before_help = "Example:\n  mutex completions bash > ~/.local/share/bash-completion/completions/mutex")]
    Completions {
        /// The shell
        #[arg(value_enum)]
        shell: Shell,
        #[command(flatten)]
        common: Common,
    },
    /// Print the man page
    #[command(override_usage = "mutex manual")]
    #[command(before_help = "Example:\n  mutex manual | man -l -")]
    Manual(Common),
}

// `names::given` reads these two from the matches, which know their order.
#[derive(Args)]
#[group(skip)]
pub struct Names {
    /// A lock. One that starts with /, ./ or ../ is that file
    #[arg(value_name = "NAME")]
    names: Vec<OsString>,
    /// A lock, even if it looks like a program, a file or another mistake; can be repeated
    #[arg(long, value_name = "NAME", allow_negative_numbers = true)]
    name: Vec<OsString>,
}

#[derive(Args)]
#[group(skip)]
pub struct NamesOnly {
    #[command(flatten)]
    names: Names,
    #[command(flatten)]
    common: Common,
}

// What `run` and `lock` share.
#[derive(Args)]
#[group(skip)]
pub struct Request {
    #[command(flatten)]
    names: Names,

    /// Queue for this long (30, 90s, 5m, 1h30m), or 'forever' [default: 0]
    #[arg(short, long, help_heading = WAITING, value_name = "DURATION", value_parser = values::wait)]
    #[arg(allow_negative_numbers = true)]
    pub wait: Option<Wait>,
    /// The exit status when locked out: 75, 0 or CODE [default: fail]
    #[arg(short = 'E', long, help_heading = WAITING, value_name = "fail|succeed|CODE")]
    #[arg(value_parser = values::on_locked, allow_negative_numbers = true)]
    pub on_locked: Option<Exit>,
    /// Be locked out at once if N others already wait
    #[arg(long, help_heading = WAITING, value_name = "N", allow_negative_numbers = true)]
    #[arg(value_parser = values::number(0..=1_000_000_usize))]
    pub max_queue: Option<usize>,
    /// Go before waiters with a lower N, which may be negative [default: 0]
    #[arg(long, help_heading = WAITING, value_name = "N", allow_negative_numbers = true)]
    #[arg(value_parser = values::number(i32::MIN..=i32::MAX))]
    pub priority: Option<i32>,
    /// Withdraw earlier waiters that gave --replace; 'all' also stops a job that gave it. Implies --wait forever
    #[arg(long, help_heading = WAITING, value_name = "waiters|all", hide_possible_values = true)]
    pub replace: Option<Replace>,

    /// Hold together with other shared holders
    #[arg(short, long, help_heading = SHARING)]
    pub shared: bool,
    /// Hold together with up to N-1 others; N is at most 256
    #[arg(long, help_heading = SHARING, value_name = "N", allow_negative_numbers = true)]
    #[arg(value_parser = values::number(1..=MAX_SLOTS))]
    pub slots: Option<u16>,
    /// Take N of the names, whichever are free first [default: all or none]
    #[arg(long, help_heading = SHARING, value_name = "N", allow_negative_numbers = true)]
    #[arg(value_parser = values::number(1..=MAX_NAMES as u16))]
    pub any: Option<u16>,

    /// End the hold this long after the grant. This stops the job of a run, but not the script of a lock
    #[arg(long, help_heading = HOLDING, value_name = "DURATION", value_parser = values::ttl)]
    #[arg(allow_negative_numbers = true)]
    pub ttl: Option<Ttl>,
    /// Keep the lock taken until this long after the grant, however soon the work ends
    #[arg(long, help_heading = HOLDING, value_name = "DURATION", value_parser = values::finite)]
    #[arg(allow_negative_numbers = true)]
    pub min_hold: Option<Duration>,
    /// If the lease on a server is lost: stop the work, or let it run on unlocked [default: stop]
    #[arg(long, help_heading = HOLDING, value_name = "stop|continue", hide_possible_values = true)]
    pub on_lost: Option<OnLost>,
    /// Shown to those who wait, and in status and history
    #[arg(long, help_heading = HOLDING, value_name = "TEXT", value_parser = values::note, allow_hyphen_values = true)]
    pub note: Option<String>,

    /// Go on only if no exclusive hold came since 'mutex revision' printed N
    #[arg(long, help_heading = CONDITIONS, value_name = "N", allow_negative_numbers = true)]
    #[arg(value_parser = values::number(0..=REVISION_LIMIT - 1))]
    pub if_revision: Option<Revision>,
    /// If one came: exit 65, do nothing and exit 0, or go on [default: fail]
    #[arg(long, help_heading = CONDITIONS, value_name = "fail|skip|overwrite", hide_possible_values = true)]
    pub on_conflict: Option<OnConflict>,
}

#[derive(Args)]
#[group(skip)]
pub struct Run {
    #[command(flatten)]
    pub request: Request,
    /// Do nothing if such a run has succeeded in this period of the local clock (15m, 1h, 1d, 1week)
    #[arg(long, help_heading = CONDITIONS, value_name = "PERIOD", value_parser = values::interval)]
    #[arg(allow_negative_numbers = true)]
    pub once_per: Option<Interval>,

    /// Run this line with /bin/sh
    #[arg(short = 'c', help_heading = JOB, value_name = "SHELL LINE", value_hint = ValueHint::CommandString)]
    pub line: Option<OsString>,
    /// The time between TERM and KILL when the job is stopped [default: 10s]
    #[arg(long, help_heading = JOB, value_name = "DURATION", value_parser = values::finite)]
    #[arg(allow_negative_numbers = true)]
    pub grace: Option<Duration>,
    /// Return once the lock or a place in its queue is taken; the job outlives the caller
    #[arg(long, help_heading = JOB)]
    pub background: bool,
    /// If an enclosing run or a script above holds the lock, run under that hold
    #[arg(long, help_heading = JOB)]
    pub reentrant: bool,
    /// Run under the hold that mutex lock printed this token for, or exit 77 if it is over
    #[arg(long, help_heading = JOB, value_parser = values::token)]
    pub token: Option<TokenPrefix>,
    /// The job, with its arguments, after --
    #[arg(last = true)]
    pub command: Vec<OsString>,
    #[command(flatten)]
    common: Common,
}

#[derive(Args)]
#[group(skip)]
pub struct Lock {
    #[command(flatten)]
    pub request: Request,
    /// Hold until this process ends, in place of the calling script
    #[arg(long, help_heading = OWNER, value_name = "PID", allow_negative_numbers = true)]
    #[arg(value_parser = values::number(1..=i32::MAX))]
    pub owner: Option<i32>,
    /// Hold with no owner, until unlock --token or --ttl
    #[arg(long, help_heading = OWNER)]
    pub detach: bool,
    /// Print the token, names, revision, slot and time waited as JSON
    #[arg(long, help_heading = OUTPUT)]
    pub json: bool,
    #[command(flatten)]
    common: Common,
}

#[derive(Args)]
#[group(skip)]
pub struct Unlock {
    #[command(flatten)]
    names: Names,
    /// End the hold with this token, from any process; its first 8 characters will do
    #[arg(long, value_parser = values::token)]
    pub token: Option<TokenPrefix>,
    /// End every hold of the names, whoever has it; a job is stopped first
    #[arg(long)]
    pub force: bool,
    #[command(flatten)]
    common: Common,
}

#[derive(Args)]
#[group(skip)]
pub struct Renew {
    #[command(flatten)]
    names: Names,
    /// Renew the hold with this token, from any process; its first 8 characters will do
    #[arg(long, value_parser = values::token)]
    pub token: Option<TokenPrefix>,
    /// End the hold this long from now, which stops the job of a run; or 'forever'
    #[arg(long, value_name = "DURATION", value_parser = values::ttl, allow_negative_numbers = true)]
    pub ttl: Option<Ttl>,
    #[command(flatten)]
    common: Common,
}

#[derive(Args)]
#[group(skip)]
pub struct Cancel {
    #[command(flatten)]
    names: Names,
    /// Withdraw only the waiter with this token, as status shows it
    #[arg(long, value_parser = values::token)]
    pub token: Option<TokenPrefix>,
    #[command(flatten)]
    common: Common,
}

#[derive(Args)]
#[group(skip)]
pub struct Pause {
    #[command(flatten)]
    names: Names,
    /// Why, for those who are kept out
    #[arg(long, value_name = "TEXT", value_parser = values::note, allow_hyphen_values = true)]
    pub note: Option<String>,
    /// End the pause after this long [default: forever]
    #[arg(long, value_name = "DURATION", value_parser = values::ttl, allow_negative_numbers = true)]
    pub ttl: Option<Ttl>,
    /// Return once the holders are gone, or with 75 after this long; the pause stands either way
    #[arg(short, long, value_name = "DURATION", value_parser = values::wait, allow_negative_numbers = true)]
    pub wait: Option<Wait>,
    #[command(flatten)]
    common: Common,
}

#[derive(Args)]
#[group(skip)]
pub struct Status {
    #[command(flatten)]
    names: Names,
    /// Print JSON
    #[arg(long, help_heading = OUTPUT)]
    pub json: bool,
    /// Print nothing; exit 0 if none is held, paused or waited for, else 75
    #[arg(long, help_heading = OUTPUT)]
    pub check: bool,
    /// Print the names alone
    #[arg(long, help_heading = OUTPUT)]
    pub names_only: bool,
    /// Print metrics in Prometheus's text format, with each name's last success and outcome
    #[arg(long, help_heading = OUTPUT)]
    pub prometheus: bool,
    #[command(flatten)]
    common: Common,
}

#[derive(Args)]
#[group(skip)]
pub struct History {
    #[command(flatten)]
    names: Names,
    /// List the last N holds of each name [default: 20]
    #[arg(short = 'n', help_heading = OUTPUT, value_name = "N", allow_negative_numbers = true)]
    #[arg(value_parser = values::number(0..=1_000_000_usize))]
    pub limit: Option<usize>,
    /// Print JSON
    #[arg(long, help_heading = OUTPUT)]
    pub json: bool,
    /// Exit 0 if a run of each name succeeded that recently, else 1 with a line on why not
    #[arg(long, help_heading = OUTPUT, value_name = "DURATION", value_parser = values::finite)]
    #[arg(allow_negative_numbers = true)]
    pub succeeded_within: Option<Duration>,
    #[command(flatten)]
    common: Common,
}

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
