//! What only Redis and etcd face: connections, credentials, leases and failures.
#![cfg(all(feature = "redis", feature = "etcd"))]

mod clocks;
mod credentials;
mod etcd;
mod leases;
mod outages;
mod proxy;
mod redis;
mod site;
mod tls;
mod upkeep;

/// Makes the tests `NAME::redis` and `NAME::etcd` of each `fn NAME(Kind)`.
macro_rules! on_every_server {
    ($($test:ident),+ $(,)?) => {$(
        mod $test {
            use $crate::harness::{Kind, lacks_program};

            #[test]
            fn redis() {
                if !lacks_program("redis-server") {
                    super::$test(Kind::Redis);
                }
            }

            #[test]
            fn etcd() {
                if !lacks_program("etcd") {
                    super::$test(Kind::Etcd);
                }
            }
        }
    )+};
}
use on_every_server;
