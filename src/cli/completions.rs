//! clap's completion scripts, taught to offer the names of locks in use.

use anyhow::{Result, anyhow};
use clap_complete::Shell;

use super::definition::{self, HELD_NAME_HELP};

pub fn script(shell: &str) -> Result<String> {
    let shell: Shell = shell.parse().map_err(|error| anyhow!("{error}"))?;
    let mut generated = Vec::new();
    clap_complete::generate(shell, &mut definition::whole(), "mutex", &mut generated);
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
