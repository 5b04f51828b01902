//! The Tab key, in real shells, completes the names of locks in use, the values of options and the job.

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

const COMMANDS: [&str; 3] = ["unlock", "status", "run db --wait 5"];

/// What is typed, and what its last word becomes.
const WORDS: [(&str, &str); 15] = [
    ("hist", "history"),
    ("--store ./other hist", "history"),
    ("completions z", "zsh"),
    ("run db --once", "--once-per"),
    ("run db --wait f", "forever"),
    ("run db --wait=f", "--wait=forever"),
    ("lock db -E s", "succeed"),
    ("run db --on-lost c", "continue"),
    ("run db --replace a", "all"),
    ("run db --once-per 1w", "1week"),
    ("resume --name ni", "nightly-import"),
    ("run ./app.l", "./app.lock"),
    ("run db -- printen", "printenv"),
    ("run db -c printen", "printenv"),
    ("run db --ttl 5 -- cat app.l", "app.lock"),
];

fn cases(holder: &Holder) -> Vec<(String, &str)> {
    let names = COMMANDS.iter().flat_map(|command| NAMES.map(|(typed, name)| (format!("{command} {typed}"), name)));
    let token = (format!("unlock --token {}", &holder.token[..2]), holder.token.as_str());
    names.chain(WORDS.map(|(typed, word)| (typed.to_owned(), word))).chain([token]).collect()
}

fn store_in_use() -> (Store, Holder) {
    let store = Store::local();
    let holder = Holder::start(store.mutex("run").args(NAMES.map(|(_, name)| name)));
    std::fs::write(store.path("app.lock"), "").unwrap();
    (store, holder)
}

fn assert_tab_completes(shell: &str, set_up: &str) {
    let (store, holder) = store_in_use();
    let mut terminal = Terminal::shell(&store, shell);
    terminal.enter(set_up);
    terminal.prompt();
    for (typed, word) in cases(&holder) {
        // Ctrl-A goes to the start of the line, to print its words instead of running it.
        terminal.press(&format!("mutex {typed}\t\x01printf '<%s>' \r"));
        terminal.expect("<mutex>");
        let words = terminal.prompt();
        assert!(words.contains(&format!("<{word}>")), "{typed} became {words}");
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
    let (store, holder) = store_in_use();
    for (typed, word) in cases(&holder) {
        let script = format!("mutex completions fish | source; complete -C 'mutex {typed}'");
        let mut fish = store.words("fish --no-config -c");
        let offers = fish.arg(script).env("HOME", store.scratch()).run().exits(0);
        assert_eq!(offers.stdout.split(['\t', '\n']).next(), Some(word), "{offers}");
    }
    assert!(!store.path("expanded").exists());
}
