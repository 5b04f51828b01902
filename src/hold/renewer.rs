//! The supervisor's second thread, which does all the talking to the store while the work runs.
//! So a slow store delays neither a signal nor a `--ttl`.

use std::io::{self, Read, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::UnixStream;
use std::sync::mpsc::{self, Receiver, Sender};
use std::time::Duration;

use anyhow::Result;

use super::entries::Entries;
use super::event::{Event, emit};
use crate::model::entry::Kind;
use crate::model::lease::Milestone;
use crate::model::name::Name;
use crate::model::release::{self, News, WorkState};
use crate::model::snapshot::Scope;
use crate::store::{Lease, Renewal, Wakeup, Watched, logs};
use crate::sys::clock::Instant;
use crate::sys::poll;

pub enum Update {
    Renewed(Lease),
    News(News),
    /// The server has let go of the hold.
    Lost,
}

/// One end of a two-way queue between threads, with a descriptor to sleep on.
pub struct Mailbox<Out, In> {
    outgoing: Sender<Out>,
    incoming: Receiver<In>,
    wakeup: UnixStream,
}

pub fn mailboxes<A, B>() -> io::Result<(Mailbox<A, B>, Mailbox<B, A>)> {
    let ((a_out, a_in), (b_out, b_in), (one, other)) = (mpsc::channel(), mpsc::channel(), UnixStream::pair()?);
    one.set_nonblocking(true)?;
    other.set_nonblocking(true)?;
    Ok((
        Mailbox { outgoing: a_out, incoming: b_in, wakeup: one },
        Mailbox { outgoing: b_out, incoming: a_in, wakeup: other },
    ))
}

impl<Out, In> Mailbox<Out, In> {
    pub fn send(&self, message: Out) {
        let _ = self.outgoing.send(message);
        let _ = (&self.wakeup).write(&[0]);
    }

    /// `None` once the other end has been dropped.
    pub fn take(&self) -> Option<Vec<In>> {
        let is_closed = (&self.wakeup)
            .read(&mut [0; 64])
            .map_or_else(|error| error.kind() != io::ErrorKind::WouldBlock, |count| count == 0);
        (!is_closed).then(|| self.incoming.try_iter().collect())
    }
}

impl<Out, In> AsFd for Mailbox<Out, In> {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.wakeup.as_fd()
    }
}

/// Runs until the supervisor drops its mailbox. `held` are the names that have not been released.
pub fn run(entries: &mut Entries, held: Vec<Name>, kind: Kind, mailbox: &Mailbox<Update, WorkState>) {
    let mut renewer = Renewer {
        entries,
        held,
        kind,
        mailbox,
        work_state: WorkState::default(),
        watched: Watched::default(),
        is_unread: true,
    };
    while let Some(mut states) = mailbox.take() {
        if let Some(work_state) = states.pop() {
            (renewer.work_state, renewer.is_unread) = (work_state, true);
        }
        let pause = match renewer.step() {
            Ok(Continuation::GoOn) => continue,
            Ok(Continuation::NothingLeft) => None,
            Err(error) => {
                emit(Event::Retrying(&error));
                renewer.is_unread = true;
                Some(Instant::after(
                    renewer.entries.store.lease().map_or(Duration::from_secs(1), Lease::retry_interval),
                ))
            }
        };
        let _ = poll::wait(&[mailbox.as_fd()], pause);
    }
}

struct Renewer<'a> {
    entries: &'a mut Entries,
    held: Vec<Name>,
    kind: Kind,
    mailbox: &'a Mailbox<Update, WorkState>,
    work_state: WorkState,
    /// For a step, the hold that it runs under.
    watched: Watched,
    is_unread: bool,
}

enum Continuation {
    GoOn,
    NothingLeft,
}

impl Renewer<'_> {
    /// Renews, reads or sleeps, whichever is due.
    fn step(&mut self) -> Result<Continuation> {
        let store = &mut self.entries.store;
        let due = store.lease().map(|lease| lease.at(Milestone::Renew));
        if self.held.is_empty() {
            return Ok(Continuation::NothingLeft);
        } else if due.is_some_and(Instant::has_passed) {
            match (store.renew()?, store.lease()) {
                (Renewal::Extended, Some(lease)) => self.mailbox.send(Update::Renewed(lease)),
                _ => self.lose(),
            }
        } else if self.is_unread {
            self.read()?;
        } else {
            self.is_unread = store.wait(&self.watched, &[self.mailbox.as_fd()], due)? == Wakeup::Changed;
        }
        Ok(Continuation::GoOn)
    }

    fn lose(&mut self) {
        self.held.clear();
        self.mailbox.send(Update::Lost);
    }

    fn read(&mut self) -> Result<()> {
        let Entries { token, store, flocks, .. } = &mut *self.entries;
        let under = self.kind.under();
        let has_lease = store.lease().is_some();
        // What was read holds even if the commit's reply is lost.
        let mut news = None;
        let has_written =
            store.change(&self.held, if under.is_some() { Scope::HOLDERS } else { Scope::Own }, |snapshot, commit| {
                if under.is_some() {
                    // Nobody else may be there to notice that the hold has expired.
                    release::clear_dead(snapshot, commit);
                }
                let read = news.insert(release::read_news(*token, snapshot, commit));
                if !read.released.is_empty() {
                    flocks.keep_only(&[read.held.as_slice(), &read.missing].concat());
                }
                let holds =
                    snapshot.locks.iter().filter_map(|lock| Some((lock.name.clone(), lock.find(under?)?.clone())));
                self.watched.near = holds.filter(|(_, hold)| hold.is_working()).collect();
                for (lock, own) in snapshot.locks.iter().filter_map(|lock| Some((lock, lock.find(*token)?))) {
                    self.work_state.write(&lock.name, own, commit);
                }
                Ok(!commit.is_empty())
            });
        if let Some(mut news) = news {
            if has_lease && !news.missing.is_empty() {
                let histories = logs::read_history(&mut **store, &news.missing).unwrap_or_default();
                news.explain_missing(*token, &histories);
            }
            self.held.retain(|name| !news.released.contains(name));
            // Locally the kernel keeps a hold whose entry is gone.
            let is_lost = has_lease && !news.missing.is_empty();
            self.mailbox.send(Update::News(news));
            if is_lost {
                self.lose();
            }
        }
        self.is_unread = has_written?;
        Ok(())
    }
}
