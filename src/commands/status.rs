//! `mutex status`: who holds and who waits.

use anyhow::Result;

use crate::exit::Exit;
use crate::hold::foreign_holder;
use crate::name::Name;
use crate::report;
use crate::store;
use crate::store::address::Address;
use crate::store::entry::Token;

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
        // In a damaged store, a lock that looks free may not be.
        if self.names.is_empty() || intact.is_err() {
            snapshot.locks.retain(|lock| lock.queue().next().is_some());
            snapshot.locks.sort_by(|one, other| one.name.cmp(&other.name));
        }
        // A person can use a part of the answer, but a program would take it for the whole.
        if intact.is_err() && (self.form == Form::Json || snapshot.locks.is_empty()) {
            return intact.map(|()| Exit::SUCCESS);
        }
        let locks = snapshot.locks.into_iter().map(|lock| {
            let foreign = foreign_holder(&lock);
            (lock, foreign)
        });
        let status =
            report::status::Status { store: self.address.to_string(), locks: locks.collect(), now: snapshot.now };
        report::page(&match self.form {
            Form::Table => status.table(),
            Form::Json => status.json()?,
            Form::Names => status.locks.iter().map(|(lock, _)| report::printable(lock.name.as_str()) + "\n").collect(),
            Form::Check => {
                let in_use = status.locks.iter().any(|(lock, foreign)| *foreign || lock.queue().next().is_some());
                return if in_use { Ok(Exit::LOCKED_OUT) } else { intact.map(|()| Exit::SUCCESS) };
            }
        })?;
        intact.map(|()| Exit::SUCCESS)
    }
}
