//! The man page: the options from the clap definition, and what a definition cannot say.

use anyhow::Result;
use clap::CommandFactory;
use clap_mangen::Man;
use roff::{Roff, bold, roman};

use super::definition::Cli;
use crate::process::owner::WRAPPERS;

const DESCRIPTION: [&str; 5] = [
    "mutex run holds a lock for exactly as long as a job. mutex lock holds one until mutex unlock, its --ttl, or the \
     end of the calling script. A caller that finds the lock taken exits 75, unless --wait lets it queue. The queue is \
     first come, first served, in every mode.",
    "A NAME is case-sensitive UTF-8 of up to 512 bytes, with no control character and no space at either end. One that \
     starts with /, ./ or ../ is that file or directory: mutex also holds flock(2) on it, and creates it if it is \
     missing. A call may give up to 64 names, and takes all or none.",
    "A DURATION is seconds (30, 0.5), has units (90s, 5m, 1h30m, 1.5h), or is forever.",
    "When a job dies of a signal, or exits after being told to stop, its remaining descendants get TERM, and KILL \
     after --grace, before the lock goes. Daemons (orphaned, and in a session of their own) are left alone. If mutex \
     itself is killed, the lock is held until the job has ended.",
    "The store is a directory, or a server that several hosts share: redis://, rediss://, redis+unix://, \
     etcd://HOST[,HOST...] or etcds://. A URL takes the parameters lease (10s), prefix (mutex), cacert, cert, key and \
     password-file. All callers must use the same lease and prefix.",
];

const EXIT_STATUS: [(&str, &str); 9] = [
    ("the job's own", "The job ran. If a signal killed it, mutex releases the lock and dies of that signal."),
    ("64", "Usage error."),
    ("65", "Revision conflict."),
    ("69", "The store cannot be used or reached."),
    ("75", "Locked out (see --on-locked). Also status --check on a lock in use, and a job that --force cannot stop."),
    ("76", "The lock was lost or forced away, and the job was stopped."),
    ("77", "unlock or renew of a hold that is not the caller's, or is over."),
    ("124", "--ttl ran out, and the job was stopped."),
    ("126, 127", "The command is not executable, or was not found."),
];

const ENVIRONMENT: [(&str, &str); 4] = [
    ("MUTEX_STORE", "The default for --store."),
    (
        "MUTEX_PASSWORD, MUTEX_PASSWORD_FILE",
        "The server's password, or a file whose first line it is, if the URL gives none.",
    ),
    (
        "MUTEX_NAME, MUTEX_TOKEN, MUTEX_REVISION, MUTEX_SLOT",
        "Set for a job: its first name, its hold's token, a fencing token, and its number among the holders.",
    ),
    ("MUTEX_RUN_STORE", "Set for a job, so that unlock and renew inside it find its hold."),
];

const FILES: [(&str, &str); 2] = [
    ("/run/lock/mutex", "The default store, if it exists or /run/lock is writable by all."),
    ("/tmp/mutex", "The default store otherwise."),
];

const LIMITS: [&str; 6] = [
    "Linux 5.4 or later. A local lock takes about 30,000 waiters, or 6,000 with notes of the greatest length, 1,024 \
     bytes. Past that, a call exits 69.",
    "Any user of a store can take any name, as with flock, and tokens are public. A private --store keeps others out.",
    "Removing the store's directory makes a separate store, and so does a container's own /run/lock. Deleting its \
     files can end a hold that has no process (--detach, --min-hold).",
    "mutex lock does not cover children that outlive a killed owner, and never stops an owner whose hold has ended. \
     mutex run does both for its job.",
    "A suspended waiter keeps its place, and so holds up the queue.",
    "Across hosts, a frozen host can overrun its lease, and a partitioned Redis primary can grant twice. Fence with \
     MUTEX_REVISION, and prefer etcd where that matters. A Redis that loses its data loses its detached holds.",
];

pub fn page() -> Result<String> {
    let mut command = Cli::command().disable_help_subcommand(true);
    command.build();
    let mut page = Vec::new();
    let top = Man::new(command.clone());
    top.render_title(&mut page)?;
    top.render_name_section(&mut page)?;

    let mut text = Roff::new();
    text.control("SH", ["SYNOPSIS"]);
    let usages: Vec<_> =
        command.get_subcommands().map(|sub| sub.clone().render_usage().to_string().replace("Usage:", "")).collect();
    verbatim(&mut text, usages.iter().flat_map(|usage| usage.lines()));
    text.control("SH", ["DESCRIPTION"]);
    for paragraph in DESCRIPTION.into_iter().chain([owners().as_str()]) {
        text.control("PP", []).text([roman(paragraph)]);
    }
    options(text.control("SH", ["OPTIONS"]), command.get_arguments());
    text.control("SH", ["COMMANDS"]);
    for sub in command.get_subcommands() {
        text.control("SS", [sub.get_name()])
            .text([roman(sub.get_about().map(ToString::to_string).unwrap_or_default())]);
        options(&mut text, sub.get_arguments().filter(|arg| !arg.is_global_set() && arg.get_id() != "help"));
    }
    for (heading, items) in [("EXIT STATUS", &EXIT_STATUS[..]), ("ENVIRONMENT", &ENVIRONMENT), ("FILES", &FILES)] {
        text.control("SH", [heading]);
        items.iter().for_each(|(term, meaning)| item(&mut text, term, meaning));
    }
    text.control("SH", ["LIMITS"]);
    for paragraph in LIMITS {
        text.control("PP", []).text([roman(paragraph)]);
    }
    let examples: Vec<_> =
        command.get_subcommands().filter_map(|sub| sub.get_before_help()).map(ToString::to_string).collect();
    verbatim(text.control("SH", ["EXAMPLES"]), examples.iter().flat_map(|example| example.lines().skip(1)));
    text.control("SH", ["SEE ALSO"]).text([bold("flock"), roman("(1), "), bold("timeout"), roman("(1)")]);
    text.to_writer(&mut page)?;
    Ok(String::from_utf8(page)?)
}

fn owners() -> String {
    format!(
        "The owner of a mutex lock is the calling script, subshell or program: the nearest ancestor other than the \
         subshell of a $(...), an sh -c whose whole script is that call, or one of these wrappers: {}.",
        WRAPPERS.join(", ")
    )
}

fn verbatim<'a>(text: &mut Roff, lines: impl Iterator<Item = &'a str>) {
    text.control("nf", []);
    lines.for_each(|line| _ = text.text([roman(line.trim())]));
    text.control("fi", []);
}

fn item(text: &mut Roff, term: &str, meaning: &str) {
    text.control("TP", []).text([bold(term)]).text([roman(meaning)]);
}

fn options<'a>(text: &mut Roff, arguments: impl Iterator<Item = &'a clap::Arg>) {
    for argument in arguments {
        let short = argument.get_short().filter(|_| argument.get_long().is_some()).map(|short| format!("-{short}, "));
        let help = argument.get_help().map(ToString::to_string).unwrap_or_default();
        item(text, &format!("{}{argument}", short.unwrap_or_default()), &help);
    }
}
