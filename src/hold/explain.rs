//! Finding out what to tell a caller that cannot have its lock.

use super::kin::Kin;
use super::turn::Obstacle;
use super::{Claimant, Hold, Request};
use crate::duration;
use crate::name::Name;
use crate::report::waiting::{SHOWN_PLACES, Standing};
use crate::store::Scope;

/// Only for a message, so a store that fails just now only makes it vaguer.
pub fn standing(hold: &mut Hold, name: &Name) -> Standing {
    let snapshot = hold.store.read(std::slice::from_ref(name), Scope::Front(SHOWN_PLACES)).ok();
    let found = snapshot.and_then(|mut snapshot| Some((snapshot.locks.pop()?, snapshot.now)));
    Standing { name: name.clone(), token: hold.token, found, foreign: false, settling: false }
}

pub fn standing_behind(hold: &mut Hold, obstacle: &Obstacle) -> Standing {
    let (foreign, settling) = (matches!(obstacle, Obstacle::File(_)), matches!(obstacle, Obstacle::Settling(..)));
    Standing { foreign, settling, ..standing(hold, obstacle.name()) }
}

pub fn lock_out(standing: &Standing, request: &Request, claimant: &dyn Claimant) -> String {
    let (kin, lock) = (Kin::default(), standing.found.as_ref().map(|(lock, _)| lock));
    match request.wait.filter(|wait| !wait.is_zero()) {
        Some(wait) => format!("gave up after --wait {}: {standing}", duration::show(wait)),
        None if lock.is_some_and(|lock| kin.shuts_out(lock, request.mode)) => nested(&standing.name),
        None if lock.is_some_and(|lock| kin.own_script_holds(lock, claimant.owner())) => {
            format!("{standing}; that is this call's own script, so unlock first (--wait would queue behind it)")
        }
        None => format!("{standing}; --wait would queue for it"),
    }
}

pub fn nested(name: &Name) -> String {
    format!(
        "this nested call could go only after the enclosing mutex run that holds {name} has ended, so waiting would \
         deadlock; use --reentrant to run under that hold (if it is as strict as this call's mode), or \
         --background --wait forever to run after it"
    )
}
