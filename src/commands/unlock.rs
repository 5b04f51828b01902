//! `mutex unlock`: end the caller's hold, or with `--force` anyone's.

use anyhow::Result;

use crate::cli::action::{Unlock, Whose};
use crate::exit::Exit;
use crate::hold::control::{self, Forced};
use crate::hold::request::Selection;
use crate::model::entry::Kind;
use crate::model::name::Name;
use crate::report;
use crate::report::holder::{FOREIGN, Holder};

pub fn execute(settings: &Unlock) -> Result<Exit> {
    if settings.whose == Whose::Anyones {
        return force(&settings.selection);
    }
    control::unlock(&settings.selection)?.iter().for_each(|name| report::step(format_args!("released {name}")));
    Ok(Exit::SUCCESS)
}

fn force(selection: &Selection) -> Result<Exit> {
    let Forced { ended, remaining, free, in_use, after } = control::force(selection)?;
    for hold in &ended {
        let runs_on = hold.record.kind == Kind::Lock && hold.record.is_working();
        let warning = if runs_on { "; that script was not stopped, and runs on without the lock" } else { "" };
        report::say(format_args!(
            "ended the hold on {} of {}{warning}",
            hold.name,
            Holder::new(&hold.record, &hold.snapshot)
        ));
    }
    for hold in &remaining {
        let pid = hold.record.process.map_or_else(|| "its job".into(), |process| format!("pid {}", process.pid));
        let holder = Holder::new(&hold.record, &hold.snapshot);
        report::say(format_args!(
            "{} is still held by {holder}, which could not be stopped; end {pid} yourself",
            hold.name
        ));
    }
    if let Some(token) = selection.token.as_ref().filter(|_| ended.is_empty() && remaining.is_empty()) {
        report::say(format_args!("nothing is held with the token {token}, so there was nothing to end"));
    }
    let mut is_held = !remaining.is_empty();
    for (survey, lock) in after
        .iter()
        .filter(|_| selection.token.is_none())
        .flat_map(|it| it.snapshot.locks.iter().map(move |lock| (it, lock)))
    {
        let name = &lock.name;
        if survey.foreign.contains(name) {
            is_held = true;
            report::say(format_args!("{name} is held by {FOREIGN}; end that program yourself (lslocks shows it)"));
        } else if let Some(pause) = lock.holders(survey.snapshot.now).find(|holder| holder.is_pause()) {
            let pause = Holder::new(pause, &survey.snapshot);
            report::say(format_args!(
                "{name} is kept by {pause}; --force does not lift that, but {} does",
                pause.remedy(name)
            ));
        } else if free.contains(name) {
            let hint = similar(name, &in_use)
                .map(|other| format!("; did you mean {other}, which is in use?"))
                .unwrap_or_default();
            report::say(format_args!("{name} is not held, so there was nothing to end{hint}"));
        }
    }
    Ok(if is_held { Exit::LOCKED_OUT } else { Exit::SUCCESS })
}

fn similar<'a>(name: &Name, in_use: &'a [Name]) -> Option<&'a Name> {
    const SIMILAR: f64 = 0.8;
    let typed = name.as_str().to_lowercase();
    let score = |other: &Name| {
        let other = other.as_str().to_lowercase();
        let is_part = typed.len() > 2 && other.len() > 2 && (other.contains(&typed) || typed.contains(&other));
        strsim::jaro_winkler(&typed, &other).max(if is_part { SIMILAR } else { 0.0 })
    };
    let scored = in_use.iter().filter(|&other| other != name).map(|other| (score(other), other));
    scored.filter(|(score, _)| *score >= SIMILAR).max_by(|one, other| one.0.total_cmp(&other.0)).map(|(_, name)| name)
}
