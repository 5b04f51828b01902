//! The subcommands. Each asks `hold` to act, has `report` word the result, and picks the exit status.

mod cancel;
mod history;
mod lock;
mod pause;
mod run;
mod status;
mod unlock;

use anyhow::Result;

use crate::cli::action::Action;
use crate::exit::Exit;
use crate::hold::outcome::Denial;
use crate::hold::{control, inspect};
use crate::model::name;
use crate::model::token::Token;
use crate::{report, store};

pub fn execute(action: Action) -> Result<Exit> {
    match action {
        Action::Run(settings) => return run::execute(&settings),
        Action::Lock(settings) => return lock::execute(&settings),
        Action::Unlock(settings) => return unlock::execute(&settings),
        Action::Pause(settings) => return pause::pause(settings),
        Action::Status(settings) => return status::execute(settings),
        Action::History(settings) => return history::execute(settings),
        Action::Cancel(selection) => cancel::execute(&selection)?,
        Action::Resume(settings) => pause::resume(&settings)?,
        Action::Renew(settings) => {
            let renewed = control::renew(&settings.selection, settings.ttl)?;
            report::step(format_args!("renewed {}", name::list(&renewed)));
        }
        Action::Revision(settings) => {
            let revision = inspect::revision(&mut *store::open(&settings.address, Token::NONE)?, &settings.name)?;
            report::print(&format!("{revision}\n"))?;
        }
        Action::Print(text) => report::page(&text)?,
    }
    Ok(Exit::SUCCESS)
}

/// Reports an error, and gives its exit status.
pub fn fail(error: &anyhow::Error) -> Exit {
    if let Some(denial) = error.downcast_ref::<Denial>() {
        report::say(report::denial::explain(denial));
        return Exit::NOT_HOLDER;
    }
    report::error(error);
    // Any other error came from the store or the system.
    Exit::of(error).unwrap_or(Exit::UNAVAILABLE)
}
