//! `mutex lock`: hold the lock for the calling script, or for a time.

use anyhow::Result;
use serde::Serialize;

use crate::cli::action::{self, Lock};
use crate::exit::Exit;
use crate::hold;
use crate::hold::lock::{Output, Receipt};
use crate::hold::outcome::{Conclusion, Refusal};
use crate::report::waiting::{Logging, Progress};
use crate::report::{self, refusal};

#[derive(Serialize)]
struct JsonReceipt<'a> {
    token: String,
    revision: u64,
    slot: u32,
    waited_seconds: f64,
    names: Vec<&'a str>,
}

pub fn execute(settings: &Lock) -> Result<Exit> {
    let output = Output {
        display: &mut Progress::new(Logging::Everywhere),
        print_receipt: &|receipt| print(receipt, settings.receipt),
        lost_line: &|on_lost| report::line(refusal::script_lost(&settings.request, on_lost)),
    };
    let conclude = |concluded| match concluded {
        Ok(Conclusion::Refused(refused)) => refuse(settings, &refused),
        Ok(_) => Exit::SUCCESS,
        Err(error) => super::fail(&error),
    };
    hold::lock::lock(&settings.request, settings.ownership, output, &conclude)
}

fn print(receipt: &Receipt, form: action::Receipt) -> Result<()> {
    let Receipt { token, names, grant, waited } = *receipt;
    report::print(&match form {
        action::Receipt::Token => format!("{token}\n"),
        action::Receipt::Json => report::json(&JsonReceipt {
            token: token.to_string(),
            revision: grant.revision,
            slot: grant.slot,
            waited_seconds: waited.as_millis() as f64 / 1000.0,
            names: names.iter().map(|name| name.as_str()).collect(),
        })?,
    })
}

fn refuse(settings: &Lock, refused: &Refusal) -> Exit {
    let (exit, reason) = (settings.fallback.exit_for(refused), refusal::explain(refused, &settings.request));
    match refused {
        // A script that goes on must learn that it has no lock.
        _ if exit == Exit::SUCCESS => report::say(format_args!("the lock was not taken: {reason}")),
        Refusal::Conflict(..) | Refusal::Cycle(..) => report::say(reason),
        _ => report::note(reason),
    }
    exit
}
