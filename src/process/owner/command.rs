//! What a command line runs.

use std::ffi::OsString;
use std::path::Path;

use super::line;
use crate::sys::os::proc::{self, Info};

pub const SHELLS: [&str; 11] = ["ash", "bash", "dash", "fish", "hush", "ksh", "mksh", "rbash", "sh", "yash", "zsh"];
/// They run one command and end with it. The manual lists them.
pub const WRAPPERS: [&str; 25] = [
    "chroot", "chrt", "doas", "env", "faketime", "flock", "ionice", "ltrace", "mutex", "nice", "nohup", "nsenter",
    "runuser", "setlock", "setpriv", "setsid", "stdbuf", "strace", "su", "sudo", "taskset", "time", "timeout",
    "unshare", "xargs",
];
const INTERPRETERS: [&str; 7] = ["lua", "node", "perl", "php", "python", "ruby", "tclsh"];
const MAX_PROGRAM_CHARS: usize = 64;

pub struct Command(Vec<String>);

enum Script<'a> {
    File(&'a str),
    Line(&'a str),
}

fn file_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}

impl Command {
    pub fn new(arguments: &[OsString]) -> Self {
        Self::from_words(arguments.iter().map(|argument| argument.to_string_lossy().into_owned()).collect())
    }

    pub fn of(process: &Info) -> Self {
        let words = proc::command_line(process.pid);
        // A program that rewrote its title may have put its arguments in the first word.
        match words.first().is_some_and(|first| !first.is_empty() && !first.contains(' ')) {
            true => Self::from_words(words),
            false => Self(vec![process.name.clone()]),
        }
    }

    fn from_words(mut words: Vec<String>) -> Self {
        if words.len() > 1 && file_name(&words[0]) == "busybox" {
            words.remove(0);
        }
        Self(words)
    }

    /// A login shell has a dash in front.
    pub fn name(&self) -> &str {
        file_name(&self.0[0]).trim_start_matches('-')
    }

    /// `python` for `python3.11`.
    fn family(&self) -> &str {
        self.name().trim_end_matches(|c: char| c.is_ascii_digit() || ".-".contains(c))
    }

    pub fn is_shell(&self) -> bool {
        SHELLS.contains(&self.family())
    }

    pub fn is_interpreter(&self) -> bool {
        self.is_shell() || INTERPRETERS.contains(&self.family())
    }

    fn script(&self) -> Option<Script<'_>> {
        let mut arguments = self.0[1..].iter().map(String::as_str);
        if INTERPRETERS.contains(&self.family()) {
            // After any other option, the next word may be code or a secret.
            let first = arguments.find(|word| !["-u", "-B", "-O", "-w", "-T"].contains(word));
            return first.filter(|word| !word.starts_with('-')).map(Script::File);
        }
        let mut is_line = false;
        while let Some(word) = arguments.next().filter(|_| self.is_shell()) {
            match word.strip_prefix(['-', '+']) {
                None => return Some(if is_line { Script::Line(word) } else { Script::File(word) }),
                Some("-command") => is_line = true,
                Some("-rcfile" | "-init-file" | "-init-command" | "C") => _ = arguments.next(),
                Some(long) if long.starts_with('-') => {}
                // The script comes on stdin, and the rest are its arguments.
                Some(letters) if letters.contains('s') && !letters.contains('c') => return None,
                Some(letters) => {
                    is_line |= letters.contains('c');
                    letters.matches(['o', 'O']).for_each(|_| _ = arguments.next());
                }
            }
        }
        None
    }

    /// The file that it runs, as it was named.
    pub fn script_file(&self) -> Option<&str> {
        if let Some(Script::File(path)) = self.script() { Some(path) } else { None }
    }

    /// Whether this is a shell that takes its commands from a person. `stdin` is its standard input.
    pub fn is_interactive_shell(&self, stdin: Option<&Path>) -> bool {
        let mut options = self.0[1..].iter().take_while(|word| word.starts_with('-'));
        let is_terminal = stdin.is_none_or(|path| {
            ["/dev/pts/", "/dev/tty", "/dev/console"].iter().any(|it| path.to_string_lossy().starts_with(it))
        });
        self.is_shell()
            && (options.any(|word| !word.starts_with("--") && word.contains('i'))
                || (self.script().is_none() && is_terminal))
    }

    /// Whether this is an `sh -c` whose whole script is the call that made `child`.
    pub fn is_only_call_of(&self, child: &Self) -> bool {
        let Some(Script::Line(text)) = self.script() else { return false };
        // Many wrappers exec, and a variable could name anything.
        let is_call = |word: &str| {
            word.contains('$') || [child.name(), "busybox"].iter().chain(&WRAPPERS).any(|name| *name == file_name(word))
        };
        line::only_command(line::without_failure_branch(text)).is_some_and(|word| is_call(&word))
    }

    /// The command's or the script's file name. Never an argument, which could be a secret.
    pub fn program(&self) -> String {
        let script = match self.script() {
            Some(Script::File(path)) => Some(path.to_owned()),
            Some(Script::Line(text)) => line::only_command(text).filter(|word| !word.contains('$')),
            None => None,
        };
        script.as_deref().map_or(self.name(), file_name).chars().take(MAX_PROGRAM_CHARS).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_program_is_the_script_and_never_an_argument() {
        let cases: [(&[&str], &str); 10] = [
            (&["./job.sh", "secret"], "job.sh"),
            (&["/bin/bash", "-euo", "pipefail", "ci/deploy.sh", "secret"], "deploy.sh"),
            (&["busybox", "sh", "a.sh"], "a.sh"),
            (&["-zsh"], "zsh"),
            (&["sh", "-s", "secret"], "sh"),
            (&["sh", "-c", "KEY=secret ./sync secret"], "sync"),
            (&["sh", "-ec", "a secret; b"], "sh"),
            (&["python3.11", "-u", "etl.py"], "etl.py"),
            (&["python3", "-c", "secret"], "python3"),
            (&["mysql", "secret"], "mysql"),
        ];
        for (words, program) in cases {
            assert_eq!(Command::new(&words.iter().map(OsString::from).collect::<Vec<_>>()).program(), program);
        }
    }
}
