//! The settings of the subcommands that take no lock.

use anyhow::{Context, Result, bail, ensure};

use super::action::{History, HistoryForm, Pause, Renew, Resume, Revision, Status, StatusForm, Unlock, Whose};
use super::call::{Call, Target};
use super::{definition, store};
use crate::hold::request::Selection;
use crate::model::history::HOLDS_KEPT;
use crate::model::token::TokenPrefix;

fn selection(token: Option<TokenPrefix>, call: &Call) -> Result<Selection> {
    let Target { address, source, names } = call.target()?;
    Ok(Selection { fallback: store::fallback(&address, source, &names), address, names, token })
}

pub fn unlock(options: definition::Unlock, call: &Call) -> Result<Unlock> {
    call.check().refuse_descriptors()?;
    if options.token.is_none() {
        call.check().refuse_tokens()?;
    }
    let selection = selection(options.token, call)?;
    ensure!(
        !options.force || selection.token.is_some() || !selection.names.is_empty(),
        "--force needs a name or a --token, to say whose hold to end"
    );
    Ok(Unlock { selection, whose: if options.force { Whose::Anyones } else { Whose::Callers } })
}

pub fn renew(options: definition::Renew, call: &Call) -> Result<Renew> {
    let ttl = options.ttl.context("--ttl is missing; write mutex renew NAME --ttl DURATION")?;
    Ok(Renew { ttl: ttl.0, selection: selection(options.token, call)? })
}

pub fn cancel(options: definition::Cancel, call: &Call) -> Result<Selection> {
    if options.token.is_none() {
        call.require_name("mutex cancel NAME")?;
    }
    call.check().refuse_patterns()?;
    selection(options.token, call)
}

pub fn pause(options: definition::Pause, call: &Call) -> Result<Pause> {
    call.require_name("mutex pause NAME")?;
    call.check().refuse_patterns()?;
    let Target { address, names, .. } = call.target_to_take()?;
    let note = options.note.filter(|note| !note.is_empty());
    Ok(Pause { address, names, note, ttl: options.ttl.and_then(|ttl| ttl.0), wait: options.wait })
}

pub fn resume(call: &Call) -> Result<Resume> {
    call.require_name("mutex resume NAME")?;
    call.check().refuse_patterns()?;
    let Target { address, names, .. } = call.target()?;
    Ok(Resume { address, names })
}

pub fn status(options: &definition::Status, call: &Call) -> Result<Status> {
    let forms = [
        (options.json, StatusForm::Json),
        (options.check, StatusForm::Check),
        (options.names_only, StatusForm::Names),
        (options.prometheus, StatusForm::Prometheus),
    ];
    let mut asked = forms.into_iter().filter_map(|(is_given, form)| is_given.then_some(form));
    let form = asked.next().unwrap_or(StatusForm::Table);
    ensure!(
        asked.next().is_none(),
        "--json, --check, --names-only and --prometheus each print in their own way; give one of them"
    );
    // A script would take "free" for the file's answer, and a person can see what was asked.
    if form == StatusForm::Check {
        call.check().refuse_files_as_plain_names()?;
    }
    let Target { address, source, names } = call.target()?;
    Ok(Status { address, source, names, form })
}

pub fn history(options: &definition::History, call: &Call) -> Result<History> {
    let form = match options.succeeded_within {
        Some(_) if options.json || options.limit.is_some() => {
            bail!("--succeeded-within answers with its exit status and lists nothing; leave out --json and -n")
        }
        Some(within) => {
            call.require_name("mutex history NAME --succeeded-within DURATION")?;
            HistoryForm::SucceededWithin(within)
        }
        None if options.json => HistoryForm::Json,
        None => HistoryForm::Table,
    };
    let Target { address, source, names } = call.target()?;
    Ok(History { address, source, names, limit: options.limit.unwrap_or(HOLDS_KEPT), form })
}

pub fn revision(call: &Call) -> Result<Revision> {
    let Target { address, names, .. } = call.target()?;
    let Ok([name]) = <[_; 1]>::try_from(names) else { bail!("give one name: mutex revision NAME") };
    Ok(Revision { address, name })
}
