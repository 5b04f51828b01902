//! What every store on a server has in common: leases, optimistic commits,
//! time limits on requests, and watching.

#[cfg(feature = "etcd")]
mod etcd;
#[cfg(feature = "redis")]
mod redis;
mod rows;

use std::collections::BTreeSet;
use std::os::fd::{BorrowedFd, OwnedFd};
use std::time::Duration;

use anyhow::{Context, Result};
use nix::sys::signal::SigSet;
use tokio::runtime::Runtime;
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};

use super::address::{Product, Url};
use super::entry::Token;
use super::{Decide, Lease, Outage, Scope, Snapshot, Store, Watch};
use crate::name::Name;
use crate::sys::clock::{Instant, earliest};
use crate::sys::{poll, user};
use rows::{Changes, Loaded, Shelf};

#[cfg(test)]
pub(super) use rows::{decode, encode};

/// For one request, unless the lease calls for less.
const TIMEOUT: Duration = Duration::from_millis(1500);
/// Rides out an election, and still says "unreachable" within a few seconds.
const PATIENCE: Duration = Duration::from_millis(3500);
/// A job that is over by then never pays for a watch.
const NAP: Duration = Duration::from_millis(5);

pub fn open(url: &Url, token: Token) -> Result<Box<dyn Store>> {
    user::confine_lookups();
    match url.product {
        #[cfg(feature = "redis")]
        Product::Redis => Ok(Box::new(Remote::<redis::Redis>::new(url, token))),
        #[cfg(feature = "etcd")]
        Product::Etcd => Ok(Box::new(Remote::<etcd::Etcd>::new(url, token))),
        #[allow(unreachable_patterns)]
        product => anyhow::bail!("this mutex was built without {product:?}; install the default build"),
    }
}

/// A connection to a server. It is dropped after any failure.
trait Server: Sized {
    /// `attempt` counts the connections made before, to choose an endpoint by.
    async fn connect(url: &Url, token: Token, attempt: usize, bell: Bell) -> Result<Self>;

    /// The rows of these names, or of all.
    async fn load(&mut self, names: Option<&[Name]>) -> Result<Loaded>;

    /// All or nothing. False if what the changes rest on is no longer as loaded.
    async fn save(&mut self, loaded: &Loaded, changes: &Changes) -> Result<bool>;

    async fn renew(&mut self, names: &[Name]) -> Result<bool>;

    /// `last` if the caller attends nothing else.
    async fn leave(&mut self, names: &[Name], last: bool) -> Result<()>;

    /// From its return on, rings when one of these callers' entries changes or ends.
    async fn watch(&mut self, callers: &[(Shelf, Token)]) -> Result<()>;
}

type Bell = UnboundedSender<Ring>;

#[derive(PartialEq)]
enum Ring {
    /// This caller has stopped attending this name.
    Left(Token, Name),
    Changed,
    /// Some changes may never be heard of.
    Deaf,
}

/// A failure that another try may get past.
fn outage(message: impl ToString) -> anyhow::Error {
    Outage { patience: PATIENCE, message: message.to_string() }.into()
}

const LOGIN_FIX: &str = "check the user and the password (in the URL, MUTEX_PASSWORD or MUTEX_PASSWORD_FILE)";

/// A connection that failed. The client crates keep only the text of a TLS error.
fn broken(error: impl std::fmt::Display) -> anyhow::Error {
    match error.to_string().to_lowercase().contains("certificate") {
        true => {
            anyhow::anyhow!("{error}; give ?cacert=FILE for a private CA, and cert and key if the server wants them")
        }
        false => outage(format!("{error}; check that the server runs at that address, and whether it wants TLS")),
    }
}

/// rustls deprecates ring for having no post-quantum key exchange. The alternative,
/// AWS-LC, is a large C library that every local lock would have to load as well.
#[allow(deprecated)]
fn cryptography() -> rustls::crypto::CryptoProvider {
    rustls::crypto::ring::default_provider()
}

struct Link<S> {
    server: S,
    rings: UnboundedReceiver<Ring>,
    watched: BTreeSet<(Shelf, Token)>,
}

/// What a waiter last saw. Nobody can get ahead of it, so once it hears that the holder
/// has left, it can commit its grant without reading again.
struct Recent {
    loaded: Loaded,
    at: Instant,
    has_advanced: bool,
}

struct Remote<S> {
    url: Url,
    token: Token,
    link: Option<Link<S>>,
    runtime: Option<Runtime>,
    connections: usize,
    failing_since: Option<Instant>,
    /// Commits in a row that lost to another caller's.
    conflicts: u32,
    /// Whether the server may have entries of the caller's.
    has_joined: bool,
    /// The names that the caller attends, or may: a commit's reply can be lost.
    names: Vec<Name>,
    lease: Option<Lease>,
    /// When each caller last loaded would lapse, where the server does not announce that.
    lapses: Vec<(Token, Instant)>,
    napped: bool,
    recent: Option<Recent>,
}

impl<S: Server> Remote<S> {
    fn new(url: &Url, token: Token) -> Self {
        let (names, lapses) = (Vec::new(), Vec::new());
        Self {
            url: url.clone(),
            token,
            link: None,
            runtime: None,
            connections: 0,
            failing_since: None,
            conflicts: 0,
            has_joined: false,
            names,
            lease: None,
            lapses,
            napped: false,
            recent: None,
        }
    }

    /// One try, cut short so that it cannot keep a holder from stopping its job in time.
    fn call<T>(&mut self, request: impl AsyncFnOnce(&mut Link<S>) -> Result<T>) -> Result<T> {
        let limit = match (self.lease, self.failing_since) {
            (Some(lease), _) => lease.doubtful().remaining().clamp(lease.retry_after(), lease.length / 6).min(TIMEOUT),
            // Callers that give up on a slow server at a fixed pace keep it slow.
            (None, since) => since.map_or(TIMEOUT, |since| (since.elapsed() * 2 / 3).clamp(TIMEOUT, TIMEOUT * 8)),
        };
        let runtime = match &mut self.runtime {
            Some(runtime) => runtime,
            none => none.insert(start_runtime()?),
        };
        let mut link = self.link.take();
        let attempt = async {
            if link.is_none() {
                let (bell, rings) = unbounded_channel();
                let server = S::connect(&self.url, self.token, self.connections, bell).await?;
                link = Some(Link { server, rings, watched: BTreeSet::new() });
            }
            request(link.as_mut().context("not connected")?).await
        };
        let result = runtime.block_on(async { tokio::time::timeout(limit, attempt).await });
        let result = result.unwrap_or_else(|_| Err(outage("it does not answer; check the server and the network")));
        match result {
            Ok(_) => (self.link, self.failing_since) = (link, None),
            Err(_) => {
                self.connections += 1;
                self.failing_since.get_or_insert_with(Instant::now);
            }
        }
        result.with_context(|| format!("cannot use the store {}", self.url))
    }

    fn load(&mut self, names: Option<&[Name]>) -> Result<(Loaded, Snapshot)> {
        let loaded = self.call(async |link| link.server.load(names).await)?;
        self.lapses = loaded.rows.iter().filter_map(|row| Some((row.token, Instant::now() + row.lapses_in?))).collect();
        let snapshot = loaded.snapshot(names).with_context(|| format!("cannot use the store {}", self.url))?;
        Ok((loaded, snapshot))
    }

    /// Returns whether a ring came first.
    fn listen(&mut self, fds: &[BorrowedFd], until: Option<Instant>) -> Result<bool> {
        let (Some(runtime), Some(link)) = (&self.runtime, &mut self.link) else { return Ok(true) };
        let first = runtime.block_on(async {
            anyhow::Ok(tokio::select! {
                ring = link.rings.recv() => Some(ring.unwrap_or(Ring::Deaf)),
                ready = poll::ready(fds, until) => ready.map(|()| None)?,
            })
        })?;
        let rings: Vec<_> = first.into_iter().chain(std::iter::from_fn(|| link.rings.try_recv().ok())).collect();
        for ring in &rings {
            self.recent = self.recent.take().and_then(|mut recent| {
                recent.has_advanced =
                    matches!(ring, Ring::Left(token, name) if recent.loaded.drop_holder(*token, name));
                recent.has_advanced.then_some(recent)
            });
        }
        if rings.contains(&Ring::Deaf) {
            self.link = None;
            self.connections += 1;
        }
        Ok(!rings.is_empty())
    }

    /// Returns whether it committed. Any other decision needs a fresh read.
    fn commit_on_recent(&mut self, names: &[Name], decide: Decide) -> Result<bool> {
        let Some(Recent { mut loaded, at, has_advanced: true }) = self.recent.take() else { return Ok(false) };
        loaded.now = loaded.now + at.elapsed();
        let snapshot = loaded.snapshot(Some(names))?;
        match loaded.changes(&snapshot, decide(&snapshot)?)? {
            Some(changes) if !changes.exact => self.call(async |link| link.server.save(&loaded, &changes).await),
            _ => Ok(false),
        }
    }
}

fn start_runtime() -> Result<Runtime> {
    let mut builder = tokio::runtime::Builder::new_current_thread();
    // Host names are looked up on a thread, which must not take the job's signals.
    builder.on_thread_start(|| _ = SigSet::all().thread_block()).thread_keep_alive(Duration::ZERO);
    Ok(builder.enable_all().max_io_events_per_tick(16).build()?)
}

impl<S: Server> Store for Remote<S> {
    fn read(&mut self, names: &[Name], _: Scope) -> Result<Snapshot> {
        Ok(self.load(Some(names))?.1)
    }

    fn list(&mut self, _: usize) -> Result<Snapshot> {
        Ok(self.load(None)?.1)
    }

    fn transact(&mut self, names: &[Name], scope: Scope, decide: Decide) -> Result<()> {
        if matches!(scope, Scope::Turn(_)) && self.commit_on_recent(names, decide)? {
            return Ok(());
        }
        let began = Instant::now();
        loop {
            let asked = Instant::now();
            let (loaded, snapshot) = self.load(Some(names))?;
            let Some(changes) = loaded.changes(&snapshot, decide(&snapshot)?)? else {
                let is_waiting = matches!(scope, Scope::Turn(_)) && loaded.settling.is_none();
                self.recent = is_waiting.then(|| Recent { loaded, at: Instant::now(), has_advanced: false });
                return Ok(());
            };
            if changes.joins() {
                self.adopt(names, Vec::new(), Some(Lease { length: self.url.lease, renewed: asked }))?;
            }
            if self.call(async |link| link.server.save(&loaded, &changes).await)? {
                self.conflicts = 0;
                return Ok(());
            }
            // Someone else's commit came first. A crowd spreads out, each by its clock's last digits.
            self.conflicts += 1;
            let spread = (asked.elapsed() * (1 << self.conflicts.min(10))).min(self.url.lease / 10) / 1024;
            std::thread::sleep(spread * (asked.since_boot().subsec_nanos() % 1024));
            if began.elapsed() > self.url.lease / 20 {
                // The caller may need to renew before the next try.
                let message = format!("the store {} is too busy; try again", self.url);
                return Err(Outage { patience: Duration::from_secs(60), message }.into());
            }
        }
    }

    fn wait(&mut self, watch: Watch, fds: &[BorrowedFd], until: Option<Instant>) -> Result<bool> {
        let (own, others) = match watch {
            Watch::Own if self.names.is_empty() => return Ok(poll::wait(fds, until).map(|_| false)?),
            Watch::Own if !std::mem::replace(&mut self.napped, true) => {
                return Ok(poll::wait(fds, earliest([until, Some(Instant::now() + NAP)])).map(|_| false)?);
            }
            Watch::Own => (&self.names, Vec::new()),
            Watch::Others(name, entries) => {
                (&self.names, entries.iter().map(|entry| (Shelf::of(name), entry.token)).collect())
            }
        };
        let lapse =
            earliest(self.lapses.iter().map(|&(token, at)| others.iter().any(|other| other.1 == token).then_some(at)));
        let mut new: BTreeSet<_> = own.iter().map(|name| (Shelf::of(name), self.token)).chain(others).collect();
        new.retain(|caller| self.link.as_ref().is_none_or(|link| !link.watched.contains(caller)));
        if new.is_empty() {
            return Ok(self.listen(fds, earliest([until, lapse]))? || lapse.is_some_and(Instant::has_passed));
        }
        self.call(async |link| {
            link.server.watch(&Vec::from_iter(new.clone())).await?;
            link.watched.extend(new);
            // Whatever happened before the watch began is found by reading again.
            Ok(true)
        })
    }

    fn leave(&mut self, names: &[Name]) -> Result<()> {
        // They are the caller's no more, whether or not the server hears of it.
        self.names.retain(|name| !names.contains(name));
        let last = self.names.is_empty();
        self.lease.take_if(|_| last);
        if self.has_joined { self.call(async |link| link.server.leave(names, last).await) } else { Ok(()) }
    }

    fn lease(&self) -> Option<Lease> {
        self.lease
    }

    fn renew(&mut self) -> Result<bool> {
        let (sent, names) = (Instant::now(), self.names.clone());
        let was_connected = self.link.is_some();
        let mut attempt = || self.call(async |link| link.server.renew(&names).await);
        // An old connection may have died unnoticed, and this may be the last chance.
        let renewed = attempt().or_else(|error| if was_connected { attempt() } else { Err(error) })?;
        self.lease.iter_mut().filter(|_| renewed).for_each(|lease| lease.renewed = sent);
        Ok(renewed)
    }

    fn adopt(&mut self, names: &[Name], _: Vec<OwnedFd>, lease: Option<Lease>) -> Result<()> {
        (self.names, self.lease, self.has_joined) = (names.to_vec(), lease, true);
        Ok(())
    }

    fn rest(&mut self) {
        self.link = None;
        self.runtime.take().into_iter().for_each(Runtime::shutdown_background);
    }
}

impl<S> Drop for Remote<S> {
    fn drop(&mut self) {
        // A plain drop would wait for a host lookup that hangs.
        self.runtime.take().into_iter().for_each(Runtime::shutdown_background);
    }
}
