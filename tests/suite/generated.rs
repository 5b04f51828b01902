//! The committed man page and completions are what the binary prints. `MUTEX_BLESS=1` rewrites them.

use std::path::Path;
use std::{env, fs};

use crate::harness::{binary, tests};

tests!(the_man_page_and_the_completions_have_not_drifted);

fn the_man_page_and_the_completions_have_not_drifted() {
    let files = [
        ("man/mutex.1", "manual"),
        ("completions/mutex.bash", "completions bash"),
        ("completions/_mutex", "completions zsh"),
        ("completions/mutex.fish", "completions fish"),
    ];
    for (file, words) in files {
        let printed =
            assert_cmd::Command::new(binary()).args(words.split(' ')).assert().success().get_output().stdout.clone();
        let path = Path::new(env!("CARGO_MANIFEST_DIR")).join(file);
        if env::var_os("MUTEX_BLESS").is_some() {
            fs::write(&path, &printed).unwrap();
        }
        assert!(fs::read(&path).unwrap() == printed, "{file} is out of date; run this test with MUTEX_BLESS=1");
    }
}
