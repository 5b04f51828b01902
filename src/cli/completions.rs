//! clap's completion scripts, with what clap cannot know: examples of each value, the names and
//! tokens in use, and the command after `--`.

use std::collections::BTreeSet;

use anyhow::Result;
use clap::builder::PossibleValuesParser;
use clap::{Arg, Command, ValueHint};
use clap_complete::{Generator, shells};

use super::definition;
use super::options::Shell;

pub fn script(shell: Shell) -> Result<String> {
    Ok(match shell {
        Shell::Bash => {
            let lint = "# shellcheck disable=SC2207 # it splits only option names and fixed values\n";
            let extra = include_str!("completions/extra.bash").replace("VALUE_OPTIONS", &options_with_values());
            [lint, &generate(shells::Bash)?, &extra].concat()
        }
        Shell::Fish => generate(shells::Fish)? + include_str!("completions/extra.fish"),
        Shell::Zsh => generate(shells::Zsh)?
            .replace(":NAME:_default", ":NAME:_mutex_names")
            .replace(":TOKEN:_default", ":TOKEN:_mutex_tokens")
            .replace(":PID:_default", ":PID:_pids")
            // With two colons, zsh would offer no option after a name.
            .replace("'*::names:_default", "'*:NAME:_mutex_names")
            .replacen("_mutex() {\n", include_str!("completions/extra.zsh"), 1),
    })
}

fn generate(generator: impl Generator) -> Result<String> {
    let mut command = definition::built().mut_subcommands(|subcommand| subcommand.mut_args(with_examples));
    let mut script = Vec::new();
    clap_complete::generate(generator, &mut command, "mutex", &mut script);
    Ok(String::from_utf8(script)?)
}

/// As the alternatives of a bash pattern. `--name` is left out, since its value is like a bare name.
fn options_with_values() -> String {
    let command = definition::built();
    let arguments = command.get_subcommands().flat_map(Command::get_arguments);
    let options = arguments.filter(|arg| arg.get_action().takes_values() && arg.get_id() != "name");
    Vec::from_iter(options.flat_map(definition::spellings).collect::<BTreeSet<_>>()).join("|")
}

/// Without these, a shell would offer file names.
fn with_examples(arg: Arg) -> Arg {
    let examples: &[&str] = match arg.get_id().as_str() {
        "wait" | "ttl" => &["30s", "5m", "1h", "forever"],
        "min-hold" | "grace" | "succeeded-within" => &["30s", "5m", "1h", "1d"],
        "once-per" => &["15m", "1h", "1d", "1week"],
        "on-locked" => &["fail", "succeed"],
        "slots" | "any" | "max-queue" | "priority" | "limit" => &["1", "2", "4", "8"],
        "note" | "if-revision" => return arg.value_hint(ValueHint::Other),
        "names" => return arg.help(None),
        _ => return arg,
    };
    arg.value_parser(PossibleValuesParser::new(examples))
}
