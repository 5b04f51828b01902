//! What `mutex history` has to say.

use serde_json::Value;

use super::{Launch, Store, eventually};

impl Store {
    /// The one lock of `mutex history --json WORDS`.
    #[track_caller]
    pub fn history(&self, words: &str) -> Value {
        self.mutex(&format!("history --json {words}")).run().exits(0).json()["locks"][0].take()
    }

    /// Newest first.
    #[track_caller]
    pub fn past_holds(&self, words: &str) -> Vec<Value> {
        self.history(words)["holds"].as_array().unwrap().clone()
    }

    /// Waits until the hold with this token is in the history of `name`.
    #[track_caller]
    pub fn past_hold(&self, name: &str, token: &str) -> Value {
        let mut found = None;
        eventually("the hold is in history", || {
            found = self.past_holds(name).into_iter().find(|hold| hold["token"] == token);
            found.is_some()
        });
        found.unwrap()
    }
}

/// One field of each of these holds or entries.
pub fn column(rows: &[Value], field: &str) -> Value {
    rows.iter().map(|row| row[field].clone()).collect()
}

/// The name of the user who runs the tests.
pub fn user_name() -> String {
    nix::unistd::User::from_uid(nix::unistd::geteuid()).unwrap().unwrap().name
}
