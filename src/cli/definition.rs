//! The one definition that parsing, `--help`, the manual and the completions come from.
//!
//! Values stay text here. `settings` reads them, where it can see the rest of
//! the line and say what was probably meant.

use std::ffi::OsString;

use clap::builder::{PossibleValuesParser, ValueParser};
use clap::{Arg, ArgAction, Command, ValueHint};

const SUBCOMMANDS: [&str; 8] = ["run", "lock", "unlock", "renew", "status", "revision", "completions", "manual"];

pub const HELD_NAME_HELP: &str = "A lock in use";

const EXAMPLES: &str = "\
Examples:
  mutex run nightly-import -- ./job.sh          run it, unless it is running already
  mutex run deploy --wait 10m -- ./deploy.sh    queue for up to ten minutes
  mutex lock db --wait forever >/dev/null       hold db until this script ends
  mutex status                                  see who holds and who waits

'mutex COMMAND --help' has each command's options, and 'mutex manual | man -l -' the rest.";

const RUN_EXAMPLES: &str = "\
Examples:
  mutex run nightly-import --ttl 2h -- ./job.sh
  mutex run sync --on-locked succeed -c 'fetch && load'
  mutex run gpu --slots 4 --wait forever -c './test.sh --device $MUTEX_SLOT'
  mutex run ./app.lock --shared --wait 30 -- ./report.sh";

const LOCK_EXAMPLES: &str = "\
Examples:
  mutex lock db --wait 5m >/dev/null || exit
  token=$(mutex lock staging --detach --ttl 1h --wait 20m) || exit";

const UNLOCK_EXAMPLES: &str = "\
Examples:
  mutex unlock db
  mutex unlock --token \"$token\"
  mutex unlock nightly-import --force";

fn flag(name: &'static str, help: &'static str) -> Arg {
    Arg::new(name).long(name).action(ArgAction::SetTrue).help(help)
}

fn option(name: &'static str, value: &'static str, help: &'static str) -> Arg {
    Arg::new(name).long(name).value_name(value).value_hint(ValueHint::Other).allow_negative_numbers(true).help(help)
}

fn names(help: &'static str) -> Arg {
    Arg::new("names").value_name("NAME").action(ArgAction::Append).value_parser(ValueParser::os_string()).help(help)
}

fn token() -> Arg {
    option("token", "TOKEN", "Act on the hold with this token, from any process")
}

/// What `run` and `lock` share.
fn request() -> [Arg; 11] {
    [
        names("The lock. Several are taken all or none. One that starts with /, ./ or ../ is that file"),
        option("wait", "DURATION", "Queue for this long (30, 90s, 5m, 1h30m), or 'forever' [default: 0]").short('w'),
        option("on-locked", "fail|succeed|CODE", "The exit status when locked out: 75, 0 or CODE [default: fail]")
            .short('E'),
        option("ttl", "DURATION", "End the hold this long after the grant"),
        option(
            "min-hold",
            "DURATION",
            "Keep the lock taken until this long after the grant, however soon the work ends",
        ),
        flag("shared", "Hold together with other shared holders").short('s'),
        option("slots", "N", "Hold together with up to N-1 others; N is at most 256"),
        option("max-queue", "N", "Be locked out at once if N others already wait"),
        option("if-revision", "N", "Go on only if no exclusive hold came since 'mutex revision' printed N"),
        option("on-conflict", "ACTION", "If one came: exit 65, do nothing and exit 0, or go on [default: fail]")
            .value_parser(PossibleValuesParser::new(["fail", "skip", "overwrite"])),
        option("note", "TEXT", "Shown to those who wait").allow_hyphen_values(true),
    ]
}

fn run() -> impl Iterator<Item = Arg> {
    let line = || Arg::new("line").short('c').value_name("SHELL LINE").value_hint(ValueHint::CommandString);
    let command = || Arg::new("command").value_name("COMMAND").last(true).action(ArgAction::Append);
    request().into_iter().chain([
        option("grace", "DURATION", "The time between TERM and KILL when the job is stopped [default: 10s]"),
        flag("background", "Return once the lock or a place in its queue is taken; the job outlives the caller"),
        flag("reentrant", "If an enclosing run or a script above holds the lock, run under that hold"),
        line().value_parser(ValueParser::os_string()).help("Run this line with /bin/sh"),
        command().value_parser(ValueParser::os_string()).help("The job, with its arguments"),
    ])
}

fn lock() -> impl Iterator<Item = Arg> {
    request().into_iter().chain([
        option("owner", "PID", "Hold until this process ends, in place of the calling script"),
        flag("detach", "Hold with no owner, until unlock --token or --ttl"),
        flag("json", "Print the token, revision, slot and time waited as JSON"),
    ])
}

fn subcommand(name: &'static str, is_wanted: &dyn Fn(&Arg) -> bool) -> Command {
    let command = Command::new(name);
    match name {
        "run" => command
            .about("Hold a lock while a command runs")
            .override_usage("mutex run NAME... [OPTIONS] -- COMMAND [ARG]...\n       mutex run NAME... [OPTIONS] -c 'SHELL LINE'")
            .after_help(RUN_EXAMPLES)
            .args(run().filter(is_wanted)),
        "lock" => command
            .about("Hold a lock until unlock or the end of the calling script, and print its token")
            .override_usage("mutex lock NAME... [OPTIONS]")
            .after_help(LOCK_EXAMPLES)
            .args(lock().filter(is_wanted)),
        "unlock" => command
            .about("End a hold; with no NAME, all that the caller or the token holds")
            .after_help(UNLOCK_EXAMPLES)
            .args([names(HELD_NAME_HELP), token()])
            .arg(flag("force", "End every hold of the names, whoever has it; a job is stopped first")),
        "renew" => command
            .about("Give a hold a new time limit")
            .after_help("Example:\n  mutex renew --token \"$token\" --ttl 30m")
            .args([names(HELD_NAME_HELP), token()])
            .arg(option("ttl", "DURATION", "End the hold this long from now").required(true)),
        "status" => command
            .about("Show the holders and waiters of the named locks, or of all")
            .after_help("Examples:\n  mutex status\n  mutex status db --check || echo busy")
            .args([names(HELD_NAME_HELP), flag("json", "Print JSON")])
            .arg(flag("check", "Print nothing; exit 0 if none has a holder or a waiter, else 75").conflicts_with("json"))
            .arg(flag("names-only", "Print the names alone").conflicts_with_all(["json", "check"])),
        "revision" => command
            .about("Print a lock's revision, for --if-revision")
            .override_usage("mutex revision NAME [OPTIONS]")
            .after_help("Example:\n  seen=$(mutex revision doc) && ./prepare && mutex run doc --if-revision \"$seen\" -- ./commit")
            .arg(names("The lock")),
        "completions" => command
            .about("Print the completion script for a shell")
            .after_help("Example:\n  mutex completions bash > ~/.local/share/bash-completion/completions/mutex")
            .arg(Arg::new("shell").required(true).value_name("SHELL").value_parser(["bash", "zsh", "fish"]).help("The shell")),
        _ => command.about("Print the man page").after_help("Example:\n  mutex manual | man -l -"),
    }
}

fn with(subcommands: impl Iterator<Item = &'static str>, is_wanted: &dyn Fn(&Arg) -> bool) -> Command {
    let everywhere = [
        option(
            "store",
            "DIR|URL",
            "Where locks are kept: a directory, or a redis:// or etcd:// URL [env: MUTEX_STORE]",
        )
        .value_hint(ValueHint::DirPath),
        flag("verbose", "Report each step, with a timestamp").short('v'),
        flag("quiet", "Say nothing of waiting or of being locked out").short('q'),
    ];
    Command::new("mutex")
        .args_override_self(true)
        .args(
            everywhere
                .into_iter()
                .filter(is_wanted)
                .map(|arg| arg.global(true).help_heading("Options of every command")),
        )
        .subcommands(subcommands.map(|name| subcommand(name, is_wanted)))
}

pub fn whole() -> Command {
    let command = with(SUBCOMMANDS.into_iter(), &|_| true);
    command.version(env!("CARGO_PKG_VERSION")).about(env!("CARGO_PKG_DESCRIPTION")).after_help(EXAMPLES)
}

/// Only the subcommand and the options that this line may name, which clap builds in half
/// the time. It reads a good line as `whole` does. Errors and help need `whole`.
pub fn part_for(line: &[OsString]) -> Command {
    let words = || line.iter().map(|word| word.as_encoded_bytes()).take_while(|word| word != b"--");
    let names = |word: &[u8], arg: &Arg| match word {
        [b'-', b'-', rest @ ..] => arg.get_long().is_some_and(|long| rest.starts_with(long.as_bytes())),
        [b'-', letters @ ..] => arg.get_short().is_some_and(|short| letters.contains(&(short as u8))),
        _ => false,
    };
    let subcommands = SUBCOMMANDS.into_iter().filter(|name| line.get(1).is_some_and(|first| first == name));
    let part = with(subcommands, &|arg| arg.is_positional() || words().any(|word| names(word, arg)));
    part.disable_help_subcommand(true).disable_help_flag(true)
}
