//! `mutex pause` and `mutex resume`: let holders finish, and grant nothing new.

use anyhow::Result;

use crate::cli::action::{Pause, Resume};
use crate::exit::Exit;
use crate::hold::control;
use crate::model::name::{self, Name};
use crate::report;
use crate::report::as_word;
use crate::report::holder::Holder;

pub fn pause(Pause { address, names, note, ttl, wait }: Pause) -> Result<Exit> {
    let on_longer_pause = |name: &Name| {
        report::note(format_args!("{name} was already paused for longer than this --ttl, and stays paused that long"));
    };
    let Some(hold) = control::pause(&address, &names, note, ttl, wait, on_longer_pause)? else {
        report::step(format_args!("paused {}", name::list(&names)));
        return Ok(Exit::SUCCESS);
    };
    let holder = Holder::new(&hold.record, &hold.snapshot);
    report::note(format_args!(
        "{} is paused, but still held by {holder}; the pause stands until {}",
        hold.name,
        report::command(format_args!("resume {}", as_word(&hold.name)))
    ));
    Ok(Exit::LOCKED_OUT)
}

pub fn resume(Resume { address, names }: &Resume) -> Result<()> {
    control::resume(address, names)?.iter().for_each(|name| report::note(format_args!("{name} was not paused")));
    Ok(())
}
