//! TLS with a private CA, the system's roots, and client certificates.

use std::net::SocketAddr;

use tempfile::TempDir;

use super::site::SHORT_LEASE;
use crate::harness::{
    Kind, Launch, Server, Store, command, needs, needs_program, on_every_server, tests, unused_address,
};

tests!(
    #[cfg(feature = "etcd")]
    etcd_knows_the_user_by_the_client_certificate,
);

on_every_server!(
    the_server_is_verified,
    a_client_certificate_is_presented,
    a_self_signed_certificate_can_be_its_own_ca,
    an_unacceptable_certificate_comes_with_the_command_that_mends_it,
);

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
make elsewhere $leaf -addext subjectAltName=DNS:elsewhere.invalid
make alone -addext "subjectAltName=IP:$0"
make alone-elsewhere -addext subjectAltName=DNS:elsewhere.invalid
make nameless $leaf
make alone-nameless"#;

/// Replaces `server.pem` with one of version 1, which is what OpenSSL before 3.2 signs by default.
pub const MAKE_VERSION_1: &str = "openssl req -new -key server.key -subj /CN=server |
    openssl x509 -req -CA ca.pem -CAkey ca.key -out server.pem && openssl x509 -in server.pem -noout -text";

pub struct Secured {
    kind: Kind,
    pub address: SocketAddr,
    files: TempDir,
}

impl Secured {
    pub fn new(kind: Kind) -> Self {
        needs_program("openssl");
        let (address, files) = (unused_address(), TempDir::new().unwrap());
        let mut make = command("sh");
        make.args(["-c", MAKE_CERTIFICATES, &address.ip().to_string()]).current_dir(&files).run().exits(0);
        Self { kind, address, files }
    }

    #[track_caller]
    pub fn sh(&self, script: &str) -> String {
        command("sh").args(["-c", script]).current_dir(&self.files).run().exits(0).stdout
    }

    /// Puts the directory of the certificates in place of each `@`.
    pub fn located(&self, text: &str) -> String {
        text.replace('@', &format!("{}/", self.files.path().display()))
    }

    /// Not yet started. It reads no key that others can.
    pub fn postgres(&self, identity: &str) -> Server {
        let server = Server::postgres(self.address, "-c ssl=on -c ssl_ca_file=ca.crt");
        for (from, to) in [
            (&*format!("{identity}.pem"), "server.crt"),
            (&format!("{identity}.key"), "server.key"),
            ("ca.pem", "ca.crt"),
        ] {
            server.write_file(&format!("data/{to}"), &std::fs::read_to_string(self.files.path().join(from)).unwrap());
        }
        server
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
        } else if self.kind == Kind::Postgres {
            let server = self.postgres(identity);
            server.admit(if verify_clients {
                "hostssl all all all trust clientcert=verify-ca"
            } else {
                "hostssl all all all trust"
            });
            server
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
        let url = self.kind.url(self.address);
        let url =
            if self.kind == Kind::Postgres { url + "?sslmode=verify-full&" } else { url.replace("://", "s://") + "?" };
        Store::at(format!("{url}lease={SHORT_LEASE}s{}", self.located(parameters)))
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
    let without_tls = if kind == Kind::Postgres { "?sslmode=disable" } else { "" };
    assert_refused(&Store::at(kind.url(secured.address) + without_tls), "mutex: ");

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

fn a_self_signed_certificate_can_be_its_own_ca(kind: Kind) {
    let secured = Secured::new(kind);
    let server = secured.serve("alone", false);
    assert_hands_over(&secured.store("&cacert=@alone.pem"));
    assert_refused(&secured.store("&cacert=@stranger.pem"), "it is self-signed");
    drop(server);
    let _impostor = secured.serve("alone-elsewhere", false);
    assert_refused(&secured.store("&cacert=@alone-elsewhere.pem"), "not valid for name");
}

fn an_unacceptable_certificate_comes_with_the_command_that_mends_it(kind: Kind) {
    let secured = Secured::new(kind);
    let assert_mended = |flaw, cacert, more_options| {
        let store = secured.store(&format!("&cacert=@{cacert}"));
        let server = secured.serve("server", false);
        let refusal = store.mutex("run a --wait forever -- true").run().exits(69).says(flaw).stderr;
        drop(server);
        secured.sh(&format!("{} {more_options}", refusal.split('`').nth(1).unwrap()));
        let _server = secured.serve("server", false);
        store.mutex("status").run().exits(0);
    };
    secured.sh("cp alone-nameless.pem server.pem; cp alone-nameless.key server.key");
    assert_mended("no subject alternative name", "server.pem", "");
    secured.sh("cp nameless.pem server.pem; cp nameless.key server.key");
    assert_mended("no subject alternative name", "ca.pem", "-CA ca.pem -CAkey ca.key");
    needs("an openssl that makes version 1 certificates", secured.sh(MAKE_VERSION_1).contains("Version: 1"));
    assert_mended("version 1", "ca.pem", "-CA ca.pem -CAkey ca.key");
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
