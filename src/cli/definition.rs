//! The one definition that parsing, `--help`, the manual and the completions come from.
//!
//! Values stay text here. `settings` reads them, where it can see the rest of
//! the line and say what was probably meant.

use std::ffi::OsStr;

use clap::builder::{PossibleValuesParser, ValueParser};
use clap::{Arg, ArgAction, Command, ValueHint};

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

/// If `first`, the first argument, names a subcommand, the others are left out: building them takes time.
pub fn command(first: Option<&OsStr>) -> Command {
    let subcommands = [
        Command::new("run").about("Hold a lock while a command runs").defer(|run| {
            run.override_usage("mutex run NAME... [OPTIONS] -- COMMAND [ARG]...\n       mutex run NAME... [OPTIONS] -c 'SHELL LINE'")
                .after_help(RUN_EXAMPLES)
                .args(request())
                .args([
                    option("grace", "DURATION", "The time between TERM and KILL when the job is stopped [default: 10s]"),
                    flag("background", "Return once the lock or a place in its queue is taken; the job outlives the caller"),
                    flag("reentrant", "If an enclosing run or a script above holds the lock, run under that hold"),
                    Arg::new("line")
                        .short('c')
                        .value_name("SHELL LINE")
                        .value_parser(ValueParser::os_string())
                        .value_hint(ValueHint::CommandString)
                        .help("Run this line with /bin/sh"),
                    Arg::new("command")
                        .value_name("COMMAND")
                        .last(true)
                        .action(ArgAction::Append)
                        .value_parser(ValueParser::os_string())
                        .help("The job, with its arguments"),
                ])
        }),
        Command::new("lock").about("Hold a lock until unlock or the end of the calling script, and print its token").defer(|lock| {
            lock.override_usage("mutex lock NAME... [OPTIONS]").after_help(LOCK_EXAMPLES).args(request()).args([
                option("owner", "PID", "Hold until this process ends, in place of the calling script"),
                flag("detach", "Hold with no owner, until unlock --token or --ttl"),
                flag("json", "Print the token, revision, slot and time waited as JSON"),
            ])
        }),
        Command::new("unlock").about("End a hold; with no NAME, all that the caller or the token holds").defer(|unlock| {
            unlock.after_help(UNLOCK_EXAMPLES).args([
                names(HELD_NAME_HELP),
                token(),
                flag("force", "End every hold of the names, whoever has it; a job is stopped first"),
            ])
        }),
        Command::new("renew").about("Give a hold a new time limit").defer(|renew| {
            renew.after_help("Example:\n  mutex renew --token \"$token\" --ttl 30m").args([
                names(HELD_NAME_HELP),
                option("ttl", "DURATION", "End the hold this long from now").required(true),
                token(),
            ])
        }),
        Command::new("status").about("Show the holders and waiters of the named locks, or of all").defer(|status| {
            status.after_help("Examples:\n  mutex status\n  mutex status db --check || echo busy").args([
                names(HELD_NAME_HELP),
                flag("json", "Print JSON"),
                flag("check", "Print nothing; exit 0 if none has a holder or a waiter, else 75").conflicts_with("json"),
                flag("names-only", "Print the names alone").conflicts_with_all(["json", "check"]),
            ])
        }),
        Command::new("revision").about("Print a lock's revision, for --if-revision").defer(|revision| {
            revision
                .override_usage("mutex revision NAME [OPTIONS]")
                .after_help("Example:\n  seen=$(mutex revision doc) && ./prepare && mutex run doc --if-revision \"$seen\" -- ./commit")
                .arg(names("The lock"))
        }),
        Command::new("completions").about("Print the completion script for a shell").defer(|completions| {
            completions
                .after_help("Example:\n  mutex completions bash > ~/.local/share/bash-completion/completions/mutex")
                .arg(Arg::new("shell").value_name("SHELL").required(true).value_parser(["bash", "zsh", "fish"]).help("The shell"))
        }),
        Command::new("manual").about("Print the man page").after_help("Example:\n  mutex manual | man -l -"),
    ];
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
    let is_named = |subcommand: &Command| first.is_some_and(|first| first == subcommand.get_name());
    let any_named = subcommands.iter().any(is_named);
    Command::new("mutex")
        .disable_help_subcommand(any_named)
        .version(env!("CARGO_PKG_VERSION"))
        .about(env!("CARGO_PKG_DESCRIPTION"))
        .after_help(EXAMPLES)
        .args_override_self(true)
        .args(everywhere.map(|arg| arg.global(true).help_heading("Options of every command")))
        .subcommands(subcommands.into_iter().filter(|subcommand| !any_named || is_named(subcommand)))
}
