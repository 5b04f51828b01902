//! TLS with a private CA, the system's roots, and client certificates.

use std::net::SocketAddr;

use tempfile::TempDir;

use super::site::SHORT_LEASE;
use crate::harness::{Kind, Launch, Server, Store, command, needs_program, on_every_server, tests, unused_address};

tests!(
    #[cfg(feature = "etcd")]
    etcd_knows_the_user_by_the_client_certificate,
);

on_every_server!(the_server_is_verified, a_client_certificate_is_presented);

/// Makes `NAME.pem` and `NAME.key` for each party. The server's IP is `$0`.
const MAKE_CERTIFICATES: &str = r#"set -e
make() {
    name=$1; shift
    openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 1 \
        -subj "/CN=$name" -keyout "$name.key" -out "$name.pem" "$@"
}
leaf='-CA ca.pem -CAkey ca.key -addext basicConstraints=CA:FALSE'
make ca
make stranger
make client $leaf
make server $leaf -addext "subjectAltName=IP:$0"
make elsewhere $leaf -addext subjectAltName=DNS:elsewhere.invalid"#;

struct Secured {
    kind: Kind,
    address: SocketAddr,
    files: TempDir,
}

impl Secured {
    fn new(kind: Kind) -> Self {
        needs_program("openssl");
        let (address, files) = (unused_address(), TempDir::new().unwrap());
        let mut make = command("sh");
        make.args(["-c", MAKE_CERTIFICATES, &address.ip().to_string()]).current_dir(&files).run().exits(0);
        Self { kind, address, files }
    }

    /// Puts the directory of the certificates in place of each `@`.
    fn located(&self, text: &str) -> String {
        text.replace('@', &format!("{}/", self.files.path().display()))
    }

    fn serve(&self, identity: &str, verify_clients: bool) -> Server {
        let address = self.address;
        let server = if self.kind == Kind::Redis {
            let (port, verify) = (address.port(), if verify_clients { "yes" } else { "no" });
            let options = format!(
                "--port 0 --tls-port {port} --tls-cert-file @{identity}.pem --tls-key-file @{identity}.key \
                 --tls-ca-cert-file @ca.pem --tls-auth-clients {verify}"
            );
            Server::redis(address, &self.located(&options))
        } else {
            let verify = if verify_clients { "--client-cert-auth --trusted-ca-file @ca.pem" } else { "" };
            let options = format!(
                "--listen-client-urls https://{address} --advertise-client-urls https://{address} \
                 --cert-file @{identity}.pem --key-file @{identity}.key {verify}"
            );
            Server::etcd(address, &self.located(&options))
        };
        server.started()
    }

    fn store(&self, parameters: &str) -> Store {
        let (scheme, address) = (self.kind.scheme(), self.address);
        Store::at(format!("{scheme}s://{address}?lease={SHORT_LEASE}s{}", self.located(parameters)))
    }
}

fn assert_hands_over(store: &Store) {
    let holder = store.hold("a");
    let waiter = store.queue("a");
    holder.release();
    waiter.granted().release();
    // The keeper of a `lock` has to carry on over a connection of its own or an inherited one.
    store.sh("mutex lock a && mutex renew --ttl 1h && mutex unlock && mutex status --check").run().exits(0);
}

fn assert_refused(store: &Store, cause: &str) {
    store.mutex("run a -- echo ran").run().exits(69).prints("").says(cause);
}

fn the_server_is_verified(kind: Kind) {
    let secured = Secured::new(kind);
    let mut server = secured.serve("server", false);
    assert_hands_over(&secured.store("&cacert=@ca.pem"));
    let trusting = secured.store("");
    trusting.mutex("run a -- true").env("SSL_CERT_FILE", secured.located("@ca.pem")).run().exits(0);

    assert_refused(&trusting, "certificate");
    assert_refused(&secured.store("&cacert=@stranger.pem"), "certificate");
    assert_refused(&secured.store("&cacert=@missing.pem"), "missing.pem");
    assert_refused(&Store::at(format!("{}://{}", kind.scheme(), secured.address)), "mutex: ");

    server.kill();
    let _impostor = secured.serve("elsewhere", false);
    assert_refused(&secured.store("&cacert=@ca.pem"), "certificate");
}

fn a_client_certificate_is_presented(kind: Kind) {
    let secured = Secured::new(kind);
    let _server = secured.serve("server", true);
    assert_hands_over(&secured.store("&cacert=@ca.pem&cert=@client.pem&key=@client.key"));
    assert_refused(&secured.store("&cacert=@ca.pem"), "mutex: ");
    assert_refused(&secured.store("&cacert=@ca.pem&cert=@stranger.pem&key=@stranger.key"), "mutex: ");
}

#[cfg(feature = "etcd")]
fn etcd_knows_the_user_by_the_client_certificate() {
    let secured = Secured::new(Kind::Etcd);
    let _server = secured.serve("server", true);
    for step in ["user add client:unused", "user add root:unused", "user grant-role client root", "auth enable"] {
        let words = format!(
            "--endpoints https://{} --cacert @ca.pem --cert @client.pem --key @client.key {step}",
            secured.address
        );
        command("etcdctl").args(secured.located(&words).split(' ')).run().exits(0);
    }
    assert_hands_over(&secured.store("&cacert=@ca.pem&cert=@client.pem&key=@client.key"));
}
