//! The man page: the options from the clap definition, and what a definition cannot say.

use anyhow::Result;
use clap::{Arg, Command};
use clap_mangen::Man;
use roff::{Roff, bold, roman};

use super::definition;
use super::options::COMMON;
use crate::process::owner::WRAPPERS;

/// Sections begin with `# `, a term of a list with `- `, and paragraphs are separated by blank lines.
const TEXT: &str = include_str!("manual.txt");

pub fn page() -> Result<String> {
    let command = definition::built();
    let mut page = Vec::new();
    let top = Man::new(command.clone());
    top.render_title(&mut page)?;
    top.render_name_section(&mut page)?;

    let mut roff = Roff::new();
    // A hyphen that breaks a line would look like a part of an option.
    roff.control("nh", []).control("ad", ["l"]);
    let usages = command.get_subcommands().map(|sub| sub.clone().render_usage().to_string().replace("Usage:", ""));
    verbatim(roff.control("SH", ["SYNOPSIS"]), &usages.collect::<Vec<_>>().join("\n"));
    for block in TEXT.replace("{wrappers}", &WRAPPERS.join(", ")).split("\n\n") {
        match block.trim_end().split_once(' ') {
            Some(("#", "OPTIONS")) => options(&mut roff, &command),
            Some(("#", "EXAMPLES")) => examples(&mut roff, &command),
            Some(("#", heading)) => _ = roff.control("SH", [heading]),
            Some(("-", rest)) => {
                let (term, meaning) = rest.split_once('\n').unwrap_or((rest, ""));
                item(&mut roff, term, meaning);
            }
            _ => _ = roff.control("PP", []).text([roman(unwrapped(block))]),
        }
    }
    roff.to_writer(&mut page)?;
    Ok(String::from_utf8(page)?)
}

fn unwrapped(text: &str) -> String {
    text.trim_end().replace('\n', " ")
}

fn verbatim(roff: &mut Roff, text: &str) {
    roff.control("nf", []);
    text.lines().for_each(|line| _ = roff.text([roman(line.trim())]));
    roff.control("fi", []);
}

fn item(roff: &mut Roff, term: &str, meaning: &str) {
    roff.control("TP", []).text([bold(term)]).text([roman(unwrapped(meaning))]);
}

/// Each option is listed once, if several subcommands have it with the same meaning.
fn options(roff: &mut Roff, command: &Command) {
    roff.control("SH", ["OPTIONS"]);
    command.get_arguments().for_each(|arg| option(roff, arg));
    roff.control("SH", ["COMMANDS"]);
    let mut listed: Vec<&Arg> = Vec::new();
    for sub in command.get_subcommands() {
        let own = sub.get_arguments().filter(|arg| arg.get_help_heading() != Some(COMMON) && arg.get_id() != "help");
        let (repeated, new): (Vec<_>, Vec<_>) = own.partition(|arg| {
            listed.iter().any(|earlier| earlier.get_id() == arg.get_id() && earlier.get_help() == arg.get_help())
        });
        let about = sub.get_about().map(ToString::to_string).unwrap_or_default();
        let repeated: Vec<_> =
            repeated.iter().filter_map(|arg| arg.get_long()).map(|long| format!("--{long}")).collect();
        let also =
            if repeated.is_empty() { String::new() } else { format!(" As above, it takes {}.", repeated.join(", ")) };
        roff.control("SS", [sub.get_name()]).text([roman(format!("{about}.{also}"))]);
        new.iter().for_each(|arg| option(roff, arg));
        listed.extend(new);
    }
}

fn option(roff: &mut Roff, arg: &Arg) {
    let short = arg.get_short().filter(|_| arg.get_long().is_some()).map(|short| format!("-{short}, "));
    let help = arg.get_help().map(ToString::to_string).unwrap_or_default();
    item(roff, &format!("{}{arg}", short.unwrap_or_default()), &help);
}

fn examples(roff: &mut Roff, command: &Command) {
    let examples: Vec<_> =
        command.get_subcommands().filter_map(Command::get_before_help).map(ToString::to_string).collect();
    let lines: Vec<_> = examples.iter().flat_map(|example| example.lines().skip(1)).collect();
    verbatim(roff.control("SH", ["EXAMPLES"]), &lines.join("\n"));
}
