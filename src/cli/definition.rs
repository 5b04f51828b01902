//! The one definition that parsing, `--help`, the manual and the completions come from.
//!
//! Values stay text here. `settings` reads them, where it can see the rest of
//! the line and say what was probably meant.

use std::ffi::OsString;

use clap::builder::{Resettable, Str, ValueParser};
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

/// An argument as plain data, because a clap `Arg` takes a while to build.
#[derive(Clone, Copy)]
struct Spec {
    id: &'static str,
    long: Option<&'static str>,
    short: Option<char>,
    /// `None` for a flag.
    value: Option<&'static str>,
    help: &'static str,
    refine: fn(Arg) -> Arg,
}

const fn flag(long: &'static str, help: &'static str) -> Spec {
    Spec { id: long, long: Some(long), short: None, value: None, help, refine: |arg| arg }
}

const fn option(long: &'static str, value: &'static str, help: &'static str) -> Spec {
    Spec { value: Some(value), ..flag(long, help) }
}

const fn words(id: &'static str, value: &'static str, help: &'static str) -> Spec {
    Spec { long: None, ..option(id, value, help) }.refined(|arg| raw(arg).action(ArgAction::Append))
}

fn raw(arg: Arg) -> Arg {
    arg.value_parser(ValueParser::os_string())
}

impl Spec {
    const fn short(self, short: char) -> Self {
        Self { short: Some(short), ..self }
    }

    const fn refined(self, refine: fn(Arg) -> Arg) -> Self {
        Self { refine, ..self }
    }

    fn build(&self) -> Arg {
        let arg = Arg::new(self.id).long(Resettable::from(self.long.map(Str::from))).short(self.short).help(self.help);
        (self.refine)(match self.value {
            None => arg.action(ArgAction::SetTrue),
            Some(value) if self.long.is_none() => arg.value_name(value),
            Some(value) => arg.value_name(value).value_hint(ValueHint::Other).allow_negative_numbers(true),
        })
    }

    fn may_be_named_by(&self, word: &[u8]) -> bool {
        match word {
            _ if self.long.is_none() && self.short.is_none() => true,
            [b'-', b'-', rest @ ..] => self.long.is_some_and(|long| rest.starts_with(long.as_bytes())),
            [b'-', letters @ ..] => self.short.is_some_and(|short| letters.contains(&(short as u8))),
            _ => false,
        }
    }
}

const EVERYWHERE: &[Spec] = &[
    option("store", "DIR|URL", "Where locks are kept: a directory, or a redis:// or etcd:// URL [env: MUTEX_STORE]")
        .refined(|arg| arg.value_hint(ValueHint::DirPath)),
    flag("verbose", "Report each step, with a timestamp").short('v'),
    flag("quiet", "Say nothing of waiting or of being locked out").short('q'),
];

/// What `run` and `lock` share.
const REQUEST: &[Spec] = &[
    words("names", "NAME", "The lock. Several are taken all or none. One that starts with /, ./ or ../ is that file"),
    option("wait", "DURATION", "Queue for this long (30, 90s, 5m, 1h30m), or 'forever' [default: 0]").short('w'),
    option("on-locked", "fail|succeed|CODE", "The exit status when locked out: 75, 0 or CODE [default: fail]")
        .short('E'),
    option("ttl", "DURATION", "End the hold this long after the grant"),
    option("min-hold", "DURATION", "Keep the lock taken until this long after the grant, however soon the work ends"),
    flag("shared", "Hold together with other shared holders").short('s'),
    option("slots", "N", "Hold together with up to N-1 others; N is at most 256"),
    option("max-queue", "N", "Be locked out at once if N others already wait"),
    option("if-revision", "N", "Go on only if no exclusive hold came since 'mutex revision' printed N"),
    option(
        "on-conflict",
        "fail|skip|overwrite",
        "If one came: exit 65, do nothing and exit 0, or go on [default: fail]",
    )
    .refined(|arg| arg.value_parser(["fail", "skip", "overwrite"]).hide_possible_values(true)),
    option("note", "TEXT", "Shown to those who wait").refined(|arg| arg.allow_hyphen_values(true)),
];

const RUN: &[Spec] = &[
    option("grace", "DURATION", "The time between TERM and KILL when the job is stopped [default: 10s]"),
    flag("background", "Return once the lock or a place in its queue is taken; the job outlives the caller"),
    flag("reentrant", "If an enclosing run or a script above holds the lock, run under that hold"),
    words("line", "SHELL LINE", "Run this line with /bin/sh")
        .short('c')
        .refined(|arg| raw(arg).value_hint(ValueHint::CommandString)),
    words("command", "COMMAND", "The job, with its arguments")
        .refined(|arg| raw(arg).action(ArgAction::Append).last(true)),
];

const LOCK: &[Spec] = &[
    option("owner", "PID", "Hold until this process ends, in place of the calling script"),
    flag("detach", "Hold with no owner, until unlock --token or --ttl"),
    flag("json", "Print the token, revision, slot and time waited as JSON"),
];

const HELD_NAMES: Spec = words("names", "NAME", HELD_NAME_HELP);
const TOKEN: Spec = option("token", "TOKEN", "Act on the hold with this token, from any process");

struct Subcommand {
    name: &'static str,
    about: &'static str,
    usage: &'static str,
    examples: &'static str,
    arguments: &'static [&'static [Spec]],
}

const SUBCOMMANDS: &[Subcommand] = &[
    Subcommand {
        name: "run",
        about: "Hold a lock while a command runs",
        usage: "mutex run NAME... [OPTIONS] -- COMMAND [ARG]...\n       mutex run NAME... [OPTIONS] -c 'SHELL LINE'",
        examples: RUN_EXAMPLES,
        arguments: &[REQUEST, RUN],
    },
    Subcommand {
        name: "lock",
        about: "Hold a lock until unlock or the end of the calling script, and print its token",
        usage: "mutex lock NAME... [OPTIONS]",
        examples: LOCK_EXAMPLES,
        arguments: &[REQUEST, LOCK],
    },
    Subcommand {
        name: "unlock",
        about: "End a hold; with no NAME, all that the caller or the token holds",
        usage: "mutex unlock [NAME]... [OPTIONS]",
        examples: UNLOCK_EXAMPLES,
        arguments: &[&[
            HELD_NAMES,
            TOKEN,
            flag("force", "End every hold of the names, whoever has it; a job is stopped first"),
        ]],
    },
    Subcommand {
        name: "renew",
        about: "Give a hold a new time limit",
        usage: "mutex renew [NAME]... --ttl DURATION [OPTIONS]",
        examples: "Example:\n  mutex renew --token \"$token\" --ttl 30m",
        arguments: &[&[HELD_NAMES, TOKEN, option("ttl", "DURATION", "End the hold this long from now")]],
    },
    Subcommand {
        name: "status",
        about: "Show the holders and waiters of the named locks, or of all",
        usage: "mutex status [NAME]... [OPTIONS]",
        examples: "Examples:\n  mutex status\n  mutex status db --check || echo busy",
        arguments: &[&[
            HELD_NAMES,
            flag("json", "Print JSON"),
            flag("check", "Print nothing; exit 0 if none has a holder or a waiter, else 75"),
            flag("names-only", "Print the names alone"),
        ]],
    },
    Subcommand {
        name: "revision",
        about: "Print a lock's revision, for --if-revision",
        usage: "mutex revision NAME [OPTIONS]",
        examples: "Example:\n  seen=$(mutex revision doc) && ./prepare && mutex run doc --if-revision \"$seen\" -- ./commit",
        arguments: &[&[words("names", "NAME", "The lock; just one")]],
    },
    Subcommand {
        name: "completions",
        about: "Print the completion script for a shell",
        usage: "mutex completions bash|zsh|fish",
        examples: "Example:\n  mutex completions bash > ~/.local/share/bash-completion/completions/mutex",
        arguments: &[&[words("shell", "SHELL", "The shell")
            .refined(|arg| arg.required(true).value_parser(["bash", "zsh", "fish"]))]],
    },
    Subcommand {
        name: "manual",
        about: "Print the man page",
        usage: "mutex manual",
        examples: "Example:\n  mutex manual | man -l -",
        arguments: &[],
    },
];

fn build(subcommands: &[Subcommand], is_wanted: &dyn Fn(&&Spec) -> bool) -> Command {
    let everywhere = EVERYWHERE
        .iter()
        .filter(is_wanted)
        .map(|spec| spec.build().global(true).help_heading("Options of every command"));
    let subcommands = subcommands.iter().map(|it| {
        let arguments = it.arguments.iter().copied().flatten().filter(is_wanted).map(Spec::build);
        Command::new(it.name).about(it.about).override_usage(it.usage).after_help(it.examples).args(arguments)
    });
    Command::new("mutex").args_override_self(true).args(everywhere).subcommands(subcommands)
}

pub fn whole() -> Command {
    build(SUBCOMMANDS, &|_| true)
        .version(env!("CARGO_PKG_VERSION"))
        .about(env!("CARGO_PKG_DESCRIPTION"))
        .after_help(EXAMPLES)
}

/// Only the subcommand and the options that this line may name, which takes a fraction of
/// the time. It reads a good line as `whole` does. Errors and help need `whole`.
pub fn part_for(line: &[OsString]) -> Command {
    let words = || line.iter().map(|word| word.as_encoded_bytes()).take_while(|word| word != b"--");
    let named = SUBCOMMANDS.iter().find(|it| line.get(1).is_some_and(|first| first == it.name));
    let part = build(named.map_or(&[], std::slice::from_ref), &|spec| words().any(|word| spec.may_be_named_by(word)));
    part.disable_help_subcommand(true).disable_help_flag(true)
}
