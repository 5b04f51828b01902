//! What the sections share: the binary to time, how long to spend, and the servers.

use std::cell::OnceCell;
use std::path::{Path, PathBuf};

use clap::ValueEnum;

use crate::harness::{Server, unused_address};
use crate::timing::TRUE;
use crate::tool::{Pages, Tool, succeed};

#[derive(Clone, Copy, PartialEq)]
pub enum Effort {
    Quick,
    Full,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Store {
    Local,
    Redis,
    Etcd,
    Postgres,
}

impl Store {
    pub fn title(self) -> &'static str {
        match self {
            Self::Local => "Local",
            Self::Redis => "Redis",
            Self::Etcd => "etcd",
            Self::Postgres => "PostgreSQL",
        }
    }
}

pub struct Bench {
    binary: PathBuf,
    pub installed: Option<PathBuf>,
    /// For the sections that work on any store.
    pub store: Store,
    pub effort: Effort,
    redis: OnceCell<Server>,
    etcd: OnceCell<Server>,
    postgres: OnceCell<Server>,
}

impl Bench {
    pub fn new(binary: PathBuf, installed: Option<PathBuf>, store: Store, effort: Effort) -> Self {
        let (redis, etcd, postgres) = Default::default();
        Self { binary, installed, store, effort, redis, etcd, postgres }
    }

    /// How many samples to take, where a full run takes `full`.
    pub fn rounds(&self, full: usize) -> usize {
        match self.effort {
            Effort::Quick => full.div_ceil(5),
            Effort::Full => full,
        }
    }

    /// The server of a store, which the first call starts. Those that keep their data on disk sync it.
    pub fn server(&self, store: Store) -> &Server {
        let address = unused_address();
        match store {
            Store::Local => unreachable!("a local store has no server"),
            Store::Redis => self.redis.get_or_init(|| Server::redis(address, "").started()),
            Store::Etcd => self.etcd.get_or_init(|| Server::etcd(address, "--unsafe-no-fsync=false").started()),
            Store::Postgres => self.postgres.get_or_init(|| Server::postgres(address, "-c fsync=on").started()),
        }
    }

    /// `mutex` on an empty store of the chosen kind.
    pub fn mutex(&self) -> Tool {
        self.mutex_on(self.store, Pages::Small)
    }

    pub fn mutex_on(&self, store: Store, pages: Pages) -> Tool {
        self.binary_on(&self.binary, store, pages)
    }

    pub fn binary_on(&self, binary: &Path, store: Store, pages: Pages) -> Tool {
        let url = (store != Store::Local).then(|| format!("{}?prefix=bench{}", self.url(store), fastrand::u32(..)));
        let mutex = Tool::mutex(binary, pages, url);
        // A new Redis grants nothing at first, and on PostgreSQL the first call creates the tables.
        succeed(&mut mutex.call(&format!("run first -q --wait 1m -- {TRUE}")));
        mutex
    }

    pub fn etcdctl(&self) -> Tool {
        Tool::etcdctl(self.server(Store::Etcd).address)
    }

    pub fn psql(&self) -> Tool {
        Tool::psql(self.url(Store::Postgres))
    }

    fn url(&self, store: Store) -> String {
        let address = self.server(store).address;
        match store {
            Store::Local => unreachable!("a local store has no URL"),
            Store::Redis => format!("redis://{address}"),
            Store::Etcd => format!("etcd://{address}"),
            Store::Postgres => format!("postgres://{address}/postgres"),
        }
    }
}
