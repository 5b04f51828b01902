//! The one definition that parsing, `--help`, the manual and the completions come from.

use std::ffi::{OsStr, OsString};

use clap::{Arg, Command};

use super::lazy_arg::AnyOpt;
use super::options::*;

#[derive(Clone, Copy)]
pub enum Verb {
    Run,
    Lock,
    Unlock,
    Renew,
    Cancel,
    Pause,
    Resume,
    Status,
    History,
    Revision,
    Completions,
    Manual,
}

pub struct Subcommand {
    pub verb: Verb,
    name: &'static str,
    about: &'static str,
    usage: &'static str,
    examples: &'static str,
    options: &'static [Options],
}

type Options = &'static [&'static dyn AnyOpt];

/// These stand before or after the subcommand.
const EVERYWHERE: Options = &[&STORE, &VERBOSE, &QUIET];
const NAMING: Options = &[&NAMES, &NAME];
const REQUEST: Options = &[
    &WAIT,
    &ON_LOCKED,
    &MAX_QUEUE,
    &PRIORITY,
    &REPLACE,
    &SHARED,
    &SLOTS,
    &ANY,
    &TTL,
    &MIN_HOLD,
    &ON_LOST,
    &NOTE,
    &IF_REVISION,
    &ON_CONFLICT,
];

const SUBCOMMANDS: &[Subcommand] = &[
    Subcommand {
        verb: Verb::Run,
        name: "run",
        about: "Hold a lock while a command runs",
        usage: "mutex run NAME... [OPTIONS] -- COMMAND [ARG]...
       mutex run NAME... [OPTIONS] -c 'SHELL LINE'
       mutex run [NAME]... --token TOKEN -- COMMAND [ARG]...",
        examples: "\
Examples:
  mutex run nightly-import --ttl 2h -- ./job.sh
  mutex run sync --on-locked succeed -c 'fetch && load'
  mutex run deploy --wait 10m -- ./deploy.sh",
        options: &[NAMING, REQUEST, &[&ONCE_PER, &LINE, &GRACE, &BACKGROUND, &REENTRANT, &RUN_TOKEN, &COMMAND]],
    },
    Subcommand {
        verb: Verb::Lock,
        name: "lock",
        about: "Hold a lock until unlock or the end of the calling script, and print its token",
        usage: "mutex lock NAME... [OPTIONS]",
        examples: "\
Examples:
  mutex lock db --wait 5m >/dev/null || exit
  token=$(mutex lock staging --detach --ttl 1h --wait 20m) || exit",
        options: &[NAMING, REQUEST, &[&OWNER, &DETACH, &LOCK_JSON]],
    },
    Subcommand {
        verb: Verb::Unlock,
        name: "unlock",
        about: "End a hold; with no NAME, all that the caller or the token holds",
        usage: "mutex unlock [NAME]... [OPTIONS]",
        examples: "\
Examples:
  mutex unlock db
  mutex unlock --token \"$token\"
  mutex unlock nightly-import --force",
        options: &[NAMING, &[&UNLOCK_TOKEN, &FORCE]],
    },
    Subcommand {
        verb: Verb::Renew,
        name: "renew",
        about: "Give a hold a new time limit",
        usage: "mutex renew [NAME]... --ttl DURATION [OPTIONS]",
        examples: "Example:\n  mutex renew --token \"$token\" --ttl 30m",
        options: &[NAMING, &[&RENEW_TOKEN, &RENEW_TTL]],
    },
    Subcommand {
        verb: Verb::Cancel,
        name: "cancel",
        about: "Withdraw the waiters of a lock, or one of them; holders are left alone",
        usage: "mutex cancel NAME... [--token TOKEN]",
        examples: "Examples:\n  mutex cancel deploy\n  mutex cancel deploy --token 3f2a9c1e",
        options: &[NAMING, &[&CANCEL_TOKEN]],
    },
    Subcommand {
        verb: Verb::Pause,
        name: "pause",
        about: "Grant a lock to nobody until resume; holders finish, and waiters keep their places",
        usage: "mutex pause NAME... [OPTIONS]",
        examples: "Example:\n  mutex pause deploy --note 'database upgrade' --ttl 2h --wait 10m",
        options: &[NAMING, &[&PAUSE_NOTE, &PAUSE_TTL, &PAUSE_WAIT]],
    },
    Subcommand {
        verb: Verb::Resume,
        name: "resume",
        about: "End a pause",
        usage: "mutex resume NAME...",
        examples: "Example:\n  mutex resume deploy",
        options: &[NAMING],
    },
    Subcommand {
        verb: Verb::Status,
        name: "status",
        about: "Show the holders and waiters of the named locks, or of all; * and ? match names",
        usage: "mutex status [NAME]... [OPTIONS]",
        examples: "\
Examples:
  mutex status
  mutex status 'deploy/*'
  mutex status db --check || echo busy",
        options: &[NAMING, &[&JSON, &CHECK, &NAMES_ONLY, &PROMETHEUS]],
    },
    Subcommand {
        verb: Verb::History,
        name: "history",
        about: "List the recent holds of the named locks, or of all, and how each ended",
        usage: "mutex history [NAME]... [OPTIONS]",
        examples: "\
Examples:
  mutex history nightly-import
  mutex history backup --succeeded-within 26h || alert",
        options: &[NAMING, &[&LIMIT, &JSON, &SUCCEEDED_WITHIN]],
    },
    Subcommand {
        verb: Verb::Revision,
        name: "revision",
        about: "Print a lock's revision, for --if-revision",
        usage: "mutex revision NAME",
        examples: "\
Example:
  seen=$(mutex revision doc) && ./edit && mutex run doc --if-revision \"$seen\" -- ./save",
        options: &[NAMING],
    },
    Subcommand {
        verb: Verb::Completions,
        name: "completions",
        about: "Print the completion script for a shell",
        usage: "mutex completions bash|zsh|fish",
        examples: "Example:\n  mutex completions bash > ~/.local/share/bash-completion/completions/mutex",
        options: &[&[&SHELL]],
    },
    Subcommand {
        verb: Verb::Manual,
        name: "manual",
        about: "Print the man page",
        usage: "mutex manual",
        examples: "Example:\n  mutex manual | man -l -",
        options: &[],
    },
];

impl Subcommand {
    pub fn named(name: impl AsRef<OsStr>) -> Option<&'static Self> {
        SUBCOMMANDS.iter().find(|subcommand| name.as_ref() == subcommand.name)
    }

    fn options(&self) -> impl Iterator<Item = &'static dyn AnyOpt> {
        self.options.iter().copied().flatten().chain(EVERYWHERE).copied()
    }

    /// With no help, and only the options that these words may have. clap refuses any other, so a line
    /// that this accepts means what it would to [`whole`].
    pub fn with_options_in(&self, words: &[OsString]) -> Command {
        let before_job = words.split(|word| word == "--").next().unwrap_or_default();
        let mut command = Command::new(self.name).args_override_self(true).disable_help_flag(true);
        for option in self.options().filter(|option| option.may_be_among(before_job)) {
            command = command.arg(option.to_arg());
        }
        command
    }

    fn to_command(&self) -> Command {
        let command = Command::new(self.name).about(self.about).override_usage(self.usage).before_help(self.examples);
        command.defer(|command| {
            let options = Self::named(command.get_name()).into_iter().flat_map(Self::options);
            command.args(options.map(AnyOpt::to_arg))
        })
    }
}

/// The options of a subcommand are added when it is parsed.
pub fn whole() -> Command {
    Command::new("mutex")
        .version(env!("CARGO_PKG_VERSION"))
        .about(env!("CARGO_PKG_DESCRIPTION"))
        .before_help(
            "\
Examples:
  mutex run nightly-import -- ./job.sh          run it, unless it is running already
  mutex run deploy --wait 10m -- ./deploy.sh    queue for up to ten minutes
  mutex status                                  see who holds and who waits",
        )
        .after_help("'mutex COMMAND --help' has each command's options, and 'mutex manual | man -l -' the rest.")
        .args_override_self(true)
        .max_term_width(100)
        .args(EVERYWHERE.iter().map(|option| option.to_arg()))
        .subcommands(SUBCOMMANDS.iter().map(Subcommand::to_command))
}

/// With the options of every subcommand.
pub fn built() -> Command {
    let mut command = whole().disable_help_subcommand(true);
    command.build();
    command
}

/// Such as `--wait` and `-w`.
pub fn spellings(arg: &Arg) -> impl Iterator<Item = String> {
    [arg.get_long().map(|long| format!("--{long}")), arg.get_short().map(|short| format!("-{short}"))]
        .into_iter()
        .flatten()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A miss would only make the call slower, which no other test can see.
    #[test]
    fn every_spelling_of_an_option_gets_it_defined() {
        for whole in built().get_subcommands() {
            let subcommand = Subcommand::named(whole.get_name()).unwrap();
            for option in whole.get_arguments().filter(|option| option.get_id() != "help") {
                for word in spellings(option).flat_map(|it| [format!("{it}=1"), it]) {
                    let command = subcommand.with_options_in(&[word.clone().into()]);
                    assert!(command.get_arguments().any(|it| it.get_id() == option.get_id()), "{word}");
                }
            }
        }
    }
}
