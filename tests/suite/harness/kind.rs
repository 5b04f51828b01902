//! The kinds of store. A new kind needs a variant, a line in [`Kind::ALL`] and an arm in [`Kind::start_shared_server`].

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
}

impl Kind {
    /// The kinds that are compiled in.
    pub const ALL: &[Self] = &[
        Self::Local,
        #[cfg(feature = "redis")]
        Self::Redis,
        #[cfg(feature = "etcd")]
        Self::Etcd,
    ];

    /// The server, and what its URLs have between `://` and the query. `ADDRESS` stands for its address.
    fn start_shared_server(self) -> (Server, &'static str) {
        match self {
            Self::Local => unreachable!("a local store has no server"),
            Self::Redis => {
                let server = Server::redis(unused_address(), "").started();
                server.outlast(LEASE);
                (server, "ADDRESS")
            }
            Self::Etcd => (Server::etcd(unused_address(), "").started(), "ADDRESS"),
        }
    }

    /// How the URL of a server begins, and how the names of its tests end.
    pub fn scheme(self) -> String {
        format!("{self:?}").to_lowercase()
    }

    /// The URL, with no query, of the server that all tests share. The first call starts it.
    pub fn shared_url(self) -> &'static str {
        static SHARED: [OnceLock<(String, Mutex<Server>)>; Kind::ALL.len()] = [const { OnceLock::new() }; _];
        let index = Self::ALL.iter().position(|&kind| kind == self).expect("this kind is not compiled in");
        let (url, _server) = SHARED[index].get_or_init(|| {
            let (server, place) = self.start_shared_server();
            let place = place.replace("ADDRESS", &server.address.to_string());
            (format!("{}://{place}", self.scheme()), Mutex::new(server))
        });
        url
    }
}
