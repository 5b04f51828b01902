//! `mutex cancel`: withdraw waiters, and never touch a hold.

use anyhow::Result;

use crate::hold::control;
use crate::hold::request::Selection;
use crate::report;
use crate::report::holder::Holder;

pub fn execute(selection: &Selection) -> Result<()> {
    let withdrawn = control::cancel(selection)?;
    for waiter in &withdrawn {
        report::say(format_args!(
            "withdrew from the queue of {}: {}",
            waiter.name,
            Holder::new(&waiter.record, &waiter.snapshot)
        ));
    }
    for name in
        selection.names.iter().filter(|&name| selection.token.is_none() && withdrawn.iter().all(|it| it.name != *name))
    {
        report::say(format_args!("nobody is waiting for {name}"));
    }
    Ok(())
}
