//! `mutex status`: who holds and who waits.

use anyhow::Result;

use crate::exit::Exit;
use crate::hold::foreign_holder;
use crate::name::Name;
use crate::report;
use crate::store::address::Address;
use crate::store::entry::Token;
use crate::store::{self, Lock};

pub struct Status {
    pub address: Address,
    /// Empty for every lock in use.
    pub names: Vec<Name>,
    pub form: Form,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Form {
    Table,
    Json,
    Check,
    /// One name a line, for completions.
    Names,
}

impl Status {
    pub fn execute(self) -> Result<Exit> {
        let mut store = store::open(&self.address, Token::nil())?;
        let waiters = if matches!(self.form, Form::Table | Form::Json) { usize::MAX } else { 0 };
        let mut snapshot = store.survey(&self.names, waiters)?;
        // Damage that passes was only a holder in the act of dying.
        let intact = store::retry(|| {
            if snapshot.damage.is_some() {
                snapshot = store.survey(&self.names, waiters)?;
            }
            snapshot.check_intact()
        });
        if self.names.is_empty() {
            snapshot.locks.retain(|lock| lock.queue().next().is_some());
            snapshot.locks.sort_by(|one, other| one.name.cmp(&other.name));
        }
        let locks = snapshot.locks.into_iter().map(|lock| {
            let foreign = foreign_holder(&lock);
            (lock, foreign)
        });
        let mut status =
            report::status::Status { store: self.address.to_string(), locks: locks.collect(), now: snapshot.now };
        let is_in_use = |(lock, foreign): &(Lock, bool)| *foreign || lock.queue().next().is_some();
        if intact.is_err() {
            // A lock that looks free may not be.
            status.locks.retain(is_in_use);
            // A person can use a part of the answer, but a program would take it for the whole.
            if self.form == Form::Json || status.locks.is_empty() {
                return intact.map(|()| Exit::SUCCESS);
            }
        }
        report::page(&match self.form {
            Form::Table => status.table(),
            Form::Json => status.json()?,
            Form::Names => status.locks.iter().map(|(lock, _)| report::printable(lock.name.as_str()) + "\n").collect(),
            Form::Check if status.locks.iter().any(is_in_use) => return Ok(Exit::LOCKED_OUT),
            Form::Check => return Ok(Exit::SUCCESS),
        })?;
        intact.map(|()| Exit::SUCCESS)
    }
}
