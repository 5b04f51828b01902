//! The settings of the subcommands that take no lock.

use anyhow::{Context, Result, bail, ensure};

use super::action::{History, HistoryForm, Pause, Renew, Resume, Revision, Status, StatusForm, Unlock, Whose};
use super::call::{Call, Target};
use super::options::*;
use super::store;
use crate::hold::request::Selection;
use crate::model::history::HOLDS_KEPT;
use crate::model::token::TokenPrefix;

fn selection(token: Option<TokenPrefix>, call: &Call) -> Result<Selection> {
    let Target { address, source, names } = call.target()?;
    Ok(Selection { fallback: store::fallback(&address, source, &names), address, names, token })
}

pub fn unlock(call: &Call) -> Result<Unlock> {
    call.check().refuse_descriptors()?;
    let token = call.value(&UNLOCK_TOKEN);
    if token.is_none() {
        call.check().refuse_tokens()?;
    }
    let selection = selection(token, call)?;
    let whose = if call.has(&FORCE) { Whose::Anyones } else { Whose::Callers };
    ensure!(
        whose == Whose::Callers || selection.token.is_some() || !selection.names.is_empty(),
        "--force needs a name or a --token, to say whose hold to end"
    );
    Ok(Unlock { selection, whose })
}

pub fn renew(call: &Call) -> Result<Renew> {
    let ttl = call.value(&RENEW_TTL).context("--ttl is missing; write mutex renew NAME --ttl DURATION")?;
    Ok(Renew { ttl: ttl.0, selection: selection(call.value(&RENEW_TOKEN), call)? })
}

pub fn cancel(call: &Call) -> Result<Selection> {
    let token = call.value(&CANCEL_TOKEN);
    if token.is_none() {
        call.require_name("mutex cancel NAME")?;
    }
    call.check().refuse_patterns()?;
    selection(token, call)
}

pub fn pause(call: &Call) -> Result<Pause> {
    call.require_name("mutex pause NAME")?;
    call.check().refuse_patterns()?;
    let Target { address, names, .. } = call.target_to_take()?;
    let note = call.value(&PAUSE_NOTE).filter(|note| !note.is_empty());
    let ttl = call.value(&PAUSE_TTL).and_then(|ttl| ttl.0);
    Ok(Pause { address, names, note, ttl, wait: call.value(&PAUSE_WAIT) })
}

pub fn resume(call: &Call) -> Result<Resume> {
    call.require_name("mutex resume NAME")?;
    call.check().refuse_patterns()?;
    let Target { address, names, .. } = call.target()?;
    Ok(Resume { address, names })
}

pub fn status(call: &Call) -> Result<Status> {
    let forms = [
        (JSON, StatusForm::Json),
        (CHECK, StatusForm::Check),
        (NAMES_ONLY, StatusForm::Names),
        (PROMETHEUS, StatusForm::Prometheus),
    ];
    let mut asked = forms.into_iter().filter_map(|(flag, form)| call.has(&flag).then_some(form));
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

pub fn history(call: &Call) -> Result<History> {
    let form = match call.value(&SUCCEEDED_WITHIN) {
        Some(_) if call.has(&JSON) || call.value(&LIMIT).is_some() => {
            bail!("--succeeded-within answers with its exit status and lists nothing; leave out --json and -n")
        }
        Some(within) => {
            call.require_name("mutex history NAME --succeeded-within DURATION")?;
            HistoryForm::SucceededWithin(within)
        }
        None if call.has(&JSON) => HistoryForm::Json,
        None => HistoryForm::Table,
    };
    let Target { address, source, names } = call.target()?;
    Ok(History { address, source, names, limit: call.value(&LIMIT).unwrap_or(HOLDS_KEPT), form })
}

pub fn revision(call: &Call) -> Result<Revision> {
    let Target { address, names, .. } = call.target()?;
    let Ok([name]) = <[_; 1]>::try_from(names) else { bail!("give one name: mutex revision NAME") };
    Ok(Revision { address, name })
}
