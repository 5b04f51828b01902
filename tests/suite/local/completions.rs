//! The Tab key, in real shells, completes the names of locks in use.

use super::support::Terminal;
use crate::harness::{Holder, Launch, Store, needs_program, tests};

tests!(bash, zsh, fish);

/// What is typed, and the name that it stands for. Any user may choose a name, so one of them
/// would run a command if it were expanded.
const NAMES: [(&str, &str); 5] = [
    ("ni", "nightly-import"),
    ("team/", "team/deploy"),
    ("cron:s", "cron:sync"),
    ("tw", "two words"),
    ("ev", "evil$(touch expanded)"),
];

const COMMANDS: [&str; 3] = ["unlock", "renew", "status"];

fn store_in_use() -> (Store, Holder) {
    let store = Store::local();
    let holder = Holder::start(store.mutex("run").args(NAMES.map(|(_, name)| name)));
    (store, holder)
}

fn assert_tab_completes(shell: &str, set_up: &str) {
    let (store, _holder) = store_in_use();
    let mut terminal = Terminal::shell(&store, shell);
    terminal.enter(set_up);
    terminal.prompt();
    for command in COMMANDS {
        for (typed, name) in NAMES {
            // Ctrl-A goes to the start of the line, to print its words instead of running it.
            terminal.press(&format!("mutex {command} {typed}\t\x01printf '<%s>' \r"));
            terminal.expect(&format!("<mutex><{command}><"));
            assert_eq!(terminal.expect(">"), name);
            terminal.prompt();
        }
    }
    assert!(!store.path("expanded").exists());
}

fn bash() {
    assert_tab_completes("bash --norc", "source <(mutex completions bash)");
}

fn zsh() {
    needs_program("zsh");
    let set_up = "mutex completions zsh >_mutex; fpath+=$PWD; autoload compinit; compinit -u; bindkey -e";
    assert_tab_completes("zsh -f", set_up);
}

fn fish() {
    needs_program("fish");
    let (store, _holder) = store_in_use();
    for command in COMMANDS {
        for (typed, name) in NAMES {
            let script = format!("mutex completions fish | source; complete -C 'mutex {command} {typed}'");
            let mut fish = store.words("fish --no-config -c");
            let offers = fish.arg(script).env("HOME", store.scratch()).run().exits(0);
            assert_eq!(offers.stdout.split(['\t', '\n']).next(), Some(name), "{offers}");
        }
    }
    assert!(!store.path("expanded").exists());
}
