//! What callers ask for, checked and complete.

use std::ffi::OsString;
use std::time::Duration;

use crate::model::acquire::Terms;
pub use crate::model::lease::OnLost;
use crate::model::name::Name;
use crate::model::period::Interval;
use crate::model::token::TokenPrefix;
use crate::store::address::Address;

/// What `run` and `lock` have in common.
#[derive(Clone)]
pub struct Request {
    pub address: Address,
    pub names: Vec<Name>,
    pub terms: Terms,
    pub wait: Wait,
    pub note: Option<String>,
    pub on_lost: OnLost,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Wait {
    No,
    For(Duration),
    Forever,
}

/// What `run` adds.
#[derive(Clone)]
pub struct JobSpec {
    pub command: Vec<OsString>,
    pub grace: Duration,
    pub once_per: Option<Interval>,
    pub manner: Manner,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Manner {
    Plain,
    Background,
    /// Under a hold of an enclosing job or script, where there is one.
    Reentrant,
    /// Under the hold with this token. The request's names may be empty, and only its `--ttl` applies.
    Step(TokenPrefix),
}

/// What a `lock` lasts for.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Ownership {
    Caller,
    Pid(i32),
    Detached,
}

/// Which entries `unlock`, `renew` or `cancel` means.
#[derive(Clone)]
pub struct Selection {
    pub address: Address,
    /// The enclosing run's store, where to look if there is nothing in the first.
    pub fallback: Option<Address>,
    /// Empty for all that the token, or the caller, has.
    pub names: Vec<Name>,
    pub token: Option<TokenPrefix>,
}

/// Tells `unlock` and `renew` inside a job which store its hold is in.
pub const STORE_VARIABLE: &str = "MUTEX_RUN_STORE";
