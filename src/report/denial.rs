//! Why `unlock`, `renew`, `cancel` or `run --token` did not act: the words of exit status 77.

use super::as_word;
use super::holder::{self, FOREIGN, Holder};
use super::{command, time};
use crate::hold::outcome::{Denial, FoundEntry, NotHeld};
use crate::model::duration;
use crate::model::entry::Ending;
use crate::model::history::{Outcome, PastHold};
use crate::model::token::TokenPrefix;

const NO_OWNER_HINT: &str = "a lock ends with the script that took it, so one that must outlive a CI step or a \
                             subshell needs --detach --ttl D, and then unlock --token";

fn shown(found_entry: &FoundEntry) -> Holder<'_> {
    Holder::new(&found_entry.record, &found_entry.snapshot)
}

pub fn explain(denial: &Denial) -> String {
    match denial {
        Denial::OtherUsers(it) => {
            let relation = if it.record.is_waiting() { "awaited" } else { "held" };
            format!("{} is {relation} by {}; only that user or root may change that", it.name, shown(it))
        }
        Denial::StillWaiting(it) => format!(
            "that token is still waiting for {}, so it has no hold; to withdraw it, run {}",
            it.name,
            command(format_args!("cancel {} --token {}", as_word(&it.name), it.record.token))
        ),
        Denial::AlreadyGranted(it) => {
            format!(
                "that token has been granted {}, and cancel never touches a hold; it is held by {}",
                it.name,
                shown(it)
            )
        }
        Denial::RunningJob(it) => format!(
            "{} is held by a running job, {}; to stop the job and free the lock, add --force",
            it.name,
            shown(it)
        ),
        Denial::AmbiguousToken(prefix) => {
            format!("more than one token begins with {prefix}; give more of it (status --json has all)")
        }
        Denial::NotWaiting(prefix) => {
            format!("nobody is waiting with the token {prefix}; that call has left, or is in another store")
        }
        Denial::NotHeld(why) => not_held(why),
    }
}

fn not_held(NotHeld { store, name, token, past, holder, has_foreign_flock }: &NotHeld) -> String {
    if let Some(it) = holder.as_ref().filter(|it| !it.record.is_at_work(it.snapshot.now)) {
        return format!("{} is kept by the --min-hold of {}; only unlock --force cuts that short", it.name, shown(it));
    }
    if let Some((name, hold)) = past {
        let now = holder.as_ref().map(|it| format!("; it is now held by {}", shown(it))).unwrap_or_default();
        return format!("the hold on {name} is over: {}{now}", ending(hold));
    }
    match (name, holder, token) {
        (Some(name), ..) if *has_foreign_flock => format!("{name} is held by {FOREIGN}, not by this script"),
        (_, Some(it), Some(_)) => format!("{} is not held with that token; it is held by {}", it.name, shown(it)),
        (_, Some(it), None) => format!(
            "{} is held by {}, not by this script; give that hold's --token, or end it with unlock --force",
            it.name,
            shown(it)
        ),
        (Some(name), None, Some(_)) => {
            format!("{name} is not held, and its history in {store} has no hold with that token")
        }
        (Some(name), None, None) if TokenPrefix::parse(name.as_str()).is_ok() => {
            format!("no lock called {name} is held; if that is a token, write --token {}", name.as_str())
        }
        (Some(name), None, None) => format!("{name} is not held; {NO_OWNER_HINT}"),
        (None, None, Some(token)) => {
            format!(
                "nothing is held with the token {token} in {store}; the hold ended long ago, or is in another store"
            )
        }
        (None, None, None) => format!("this script holds no lock; {NO_OWNER_HINT}"),
    }
}

fn ending(hold: &PastHold) -> String {
    let at = format!("{}Z", &time::rfc3339(hold.ended())[..19]);
    match &hold.outcome {
        Outcome::Released | Outcome::Resumed(_) => format!("it was released at {at}"),
        Outcome::Exited(_) | Outcome::Killed(_) => format!("its job ended at {at}"),
        Outcome::OwnerEnded => format!("its owner ended at {at} ({NO_OWNER_HINT})"),
        Outcome::Stopped(Ending::Expired(ttl)) => {
            format!("it expired at {at}, when its --ttl of {} ran out", duration::show(*ttl))
        }
        Outcome::Stopped(Ending::Lost) => format!("it was lost at {at}, with its lease or its mutex processes"),
        Outcome::Stopped(other) => format!("it was {} at {at}", holder::cause(other)),
    }
}
