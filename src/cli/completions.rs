//! clap's completion scripts, taught to offer the names of locks in use.

use anyhow::Result;
use clap::CommandFactory;
use clap_complete::Shell;

use super::definition::{self, Cli};

const HELD_NAME_HELP: &str = "is that file";

pub fn script(shell: definition::Shell) -> Result<String> {
    let shell: Shell = match shell {
        definition::Shell::Bash => Shell::Bash,
        definition::Shell::Zsh => Shell::Zsh,
        definition::Shell::Fish => Shell::Fish,
    };
    let mut generated = Vec::new();
    clap_complete::generate(shell, &mut Cli::command(), "mutex", &mut generated);
    let generated = String::from_utf8(generated)?;
    Ok(match shell {
        Shell::Bash => [
            "# shellcheck disable=SC2207 # it splits only option names\n",
            &generated,
            include_str!("completions/names.bash"),
        ]
        .concat(),
        Shell::Fish => generated + include_str!("completions/names.fish"),
        _ => generated
            .replace(&format!("{HELD_NAME_HELP}:_default"), &format!("{HELD_NAME_HELP}:_mutex_names"))
            .replacen("_mutex() {", &[include_str!("completions/names.zsh"), "\n_mutex() {"].concat(), 1),
    })
}
