//! The kinds of store. A new kind needs a variant, a line in [`Kind::ALL`] and an arm in [`Kind::start_shared_server`].

use std::net::SocketAddr;
use std::sync::{Mutex, OnceLock};
use std::time::Duration;

use super::{Server, unused_address};

/// The lease on the shared servers: long enough for a busy machine to renew it in time.
pub const LEASE: Duration = Duration::from_secs(5);

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    Local,
    Redis,
    Etcd,
    Postgres,
}

impl Kind {
    /// The kinds that are compiled in.
    pub const ALL: &[Self] = &[
        Self::Local,
        #[cfg(feature = "redis")]
        Self::Redis,
        #[cfg(feature = "etcd")]
        Self::Etcd,
        #[cfg(feature = "postgres")]
        Self::Postgres,
    ];

    fn start_shared_server(self) -> Server {
        match self {
            Self::Local => unreachable!("a local store has no server"),
            Self::Redis => {
                let server = Server::redis(unused_address(), "").started();
                server.outlast(LEASE);
                server
            }
            Self::Etcd => Server::etcd(unused_address(), "").started(),
            Self::Postgres => {
                let server = Server::postgres(unused_address(), "-c max_connections=400").started();
                // Some tests call as that user, who may also be the one that runs them.
                server.psql(
                    "DO $$ BEGIN CREATE ROLE nobody LOGIN SUPERUSER; EXCEPTION WHEN duplicate_object THEN END $$",
                );
                server
            }
        }
    }

    /// How the URL of a server begins, and how the names of its tests end.
    pub fn scheme(self) -> String {
        format!("{self:?}").to_lowercase()
    }

    /// The URL, with no query, of a server of this kind.
    pub fn url(self, address: SocketAddr) -> String {
        format!("{}://{address}{}", self.scheme(), if self == Self::Postgres { "/postgres" } else { "" })
    }

    /// The URL, with no query, of the server that all tests share. The first call starts it.
    pub fn shared_url(self) -> &'static str {
        static SHARED: [OnceLock<(String, Mutex<Server>)>; Kind::ALL.len()] = [const { OnceLock::new() }; _];
        let index = Self::ALL.iter().position(|&kind| kind == self).expect("this kind is not compiled in");
        let (url, _server) = SHARED[index].get_or_init(|| {
            let server = self.start_shared_server();
            (self.url(server.address), Mutex::new(server))
        });
        url
    }
}
