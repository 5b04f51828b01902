//! Real PostgreSQL and PgBouncer servers. Their superuser is whoever runs the tests, with no
//! password, so `postgres://ADDRESS/postgres` is a whole URL.

use std::fs;
use std::net::SocketAddr;
use std::os::unix::fs::{PermissionsExt, chown};
use std::path::Path;
use std::process::Command;

use nix::unistd::{User, geteuid};

use super::{Launch, Server, Signal, command, needs};

/// Both servers refuse to run as root.
const NOBODY: u32 = 65534;

impl Server {
    /// A new cluster in `data`, with its socket in [`Self::dir`]. It does not sync its files.
    /// `options`, such as `-c fsync=on`, override the defaults.
    pub fn postgres(address: SocketAddr, options: &str) -> Self {
        let server = Self::postgres_without_data(address, options);
        server.create_cluster();
        server
    }

    /// A copy of this running PostgreSQL, which follows it asynchronously.
    pub fn standby(&self, address: SocketAddr) -> Self {
        let standby = Self::postgres_without_data(address, "");
        let (ip, port, user) = (self.address.ip(), self.address.port(), superuser());
        let options = format!("-h {ip} -p {port} -U {user} -D data --write-recovery-conf --checkpoint fast --no-sync");
        standby.run_as_server(&format!("{} {options}", program("pg_basebackup")));
        standby
    }

    /// A PgBouncer in front of this PostgreSQL, with its defaults but for the pool mode and the manual's one setting.
    pub fn pgbouncer(&self, address: SocketAddr, pool_mode: &str) -> Self {
        let line = format!("{} {} pgbouncer.ini", as_server(), program("pgbouncer"));
        let pooler = Self::new(address, &line, "process up");
        let settings = [
            "[databases]".into(),
            format!("* = host={} port={}", self.address.ip(), self.address.port()),
            "[pgbouncer]".into(),
            format!("listen_addr = {}\nlisten_port = {}\nunix_socket_dir =", address.ip(), address.port()),
            format!("auth_type = trust\nauth_file = users\npool_mode = {pool_mode}\nserver_login_retry = 1\n"),
        ];
        pooler.write_file("pgbouncer.ini", &settings.join("\n"));
        pooler.write_file("users", &format!("\"{}\" \"\"\n", superuser()));
        give_to_server(pooler.dir());
        pooler
    }

    fn postgres_without_data(address: SocketAddr, options: &str) -> Self {
        let (ip, port) = (address.ip(), address.port());
        let line = format!(
            "{} {} -D data -h {ip} -p {port} -k .. -c fsync=off -c dynamic_shared_memory_type=mmap {options}",
            as_server(),
            program("postgres")
        );
        let mut server = Self::new(address, &line, "database system is ready to accept");
        // KILL would leave its children and its shared memory behind.
        server.crash_signal = Signal::SIGQUIT;
        give_to_server(server.dir());
        server
    }

    /// Fills `data`, which must not exist.
    pub fn create_cluster(&self) {
        let options = format!("-D data -U {} --auth trust --no-locale --encoding UTF8 --no-sync", superuser());
        self.run_as_server(&format!("{} {options}", program("initdb")));
        self.admit("host all all all trust\nhost replication all all trust");
    }

    /// Sets the lines of pg_hba.conf for the next start. [`Self::psql`] keeps its way in.
    pub fn admit(&self, rules: &str) {
        self.write_file("data/pg_hba.conf", &format!("local all all trust\n{rules}\n"));
    }

    /// Writes a file in [`Self::dir`] that only the server may read.
    pub fn write_file(&self, name: &str, text: &str) {
        let path = self.dir().join(name);
        fs::write(&path, text).unwrap();
        fs::set_permissions(&path, fs::Permissions::from_mode(0o600)).unwrap();
        give_to_server(&path);
    }

    #[track_caller]
    fn run_as_server(&self, line: &str) {
        command("env")
            .args(format!("{} {line}", as_server()).split_whitespace())
            .current_dir(self.dir())
            .run()
            .exits(0);
    }

    /// The path of the real `psql`. Debian has a slow script of that name on `PATH`.
    pub fn psql_program() -> String {
        program("psql")
    }

    /// `psql` on this server's socket, printing bare values.
    pub fn psql_command(&self) -> Command {
        let mut client = command(Self::psql_program());
        client.arg("-h").arg(self.dir()).args(["-p", &self.address.port().to_string(), "-U", &superuser()]);
        client.args(["-d", "postgres", "-XqAt", "-v", "ON_ERROR_STOP=1"]);
        client
    }

    /// What these statements print, without the last newline.
    #[track_caller]
    pub fn psql(&self, sql: &str) -> String {
        self.psql_command().args(["-c", sql]).run().exits(0).stdout.trim_end().to_owned()
    }
}

fn superuser() -> String {
    User::from_uid(geteuid()).unwrap().unwrap().name
}

/// The words that make a command run as the server's user.
fn as_server() -> String {
    if geteuid().is_root() { format!("setpriv --reuid {NOBODY} --regid {NOBODY} --clear-groups") } else { "env".into() }
}

fn give_to_server(path: &Path) {
    if geteuid().is_root() {
        chown(path, Some(NOBODY), Some(NOBODY)).unwrap();
    }
}

/// From the directory of the `postgres` on `PATH`, or else from where Debian keeps it.
fn program(name: &str) -> String {
    let search = r#"server=$(command -v postgres || ls -v /usr/lib/postgresql/*/bin/postgres | tail -n 1)
        PATH=$(dirname "$(readlink -f "$server")"):$PATH:/usr/sbin
        command -v "$0""#;
    let found = command("sh").args(["-c", search, name]).run();
    needs(name, found.status.success());
    found.line()
}
