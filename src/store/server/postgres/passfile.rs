//! libpq's password file, with lines of `host:port:database:user:password`.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;

use super::target::Host;

pub enum Passfile {
    Missing,
    /// Others can read it, so libpq would ignore it too.
    Exposed(PathBuf),
    Text(String),
}

impl Passfile {
    pub fn read(path: Option<PathBuf>) -> Self {
        let Some(path) = path else { return Self::Missing };
        match fs::metadata(&path) {
            Ok(file) if file.is_file() && file.permissions().mode() & 0o077 != 0 => Self::Exposed(path),
            _ => fs::read(path).map_or(Self::Missing, |bytes| Self::Text(String::from_utf8_lossy(&bytes).into())),
        }
    }

    /// That of the first line that matches. `localhost` also stands for a socket.
    pub fn password(&self, host: &Host, database: &str, user: &str) -> Option<String> {
        let Self::Text(text) = self else { return None };
        let port = host.port().to_string();
        let matches = |field: &str, value: &str| field == "*" || unescape(field) == value;
        let is_socket = matches!(host, Host::Socket { .. });
        let mut lines = text.trim_start_matches('\u{feff}').lines().filter(|line| !line.starts_with('#'));
        lines.find_map(|line| {
            let [its_host, its_port, its_database, its_user, password, ..] = fields(line)[..] else { return None };
            let is_host = matches(its_host, host.name()) || (is_socket && its_host == "localhost");
            let applies =
                is_host && matches(its_port, &port) && matches(its_database, database) && matches(its_user, user);
            applies.then(|| unescape(password))
        })
    }

    pub fn into_ignored_path(self) -> Option<PathBuf> {
        if let Self::Exposed(path) = self { Some(path) } else { None }
    }
}

/// Splits at each colon that no backslash escapes.
fn fields(line: &str) -> Vec<&str> {
    let mut is_escaped = false;
    let is_separator = |character| {
        let separates = character == ':' && !is_escaped;
        is_escaped = character == '\\' && !is_escaped;
        separates
    };
    line.split(is_separator).collect()
}

fn unescape(field: &str) -> String {
    let mut characters = field.chars();
    let next = || characters.next().map(|it| if it == '\\' { characters.next().unwrap_or(it) } else { it });
    std::iter::from_fn(next).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::store::url::Endpoint;

    #[test]
    fn the_first_line_that_matches_gives_the_password() {
        let lines = [
            "\u{feff}#*:*:*:*:comment",
            "*:*:*:short",
            r"\*:*:*:*:only for a host called *",
            r"\:\:1:7:db:alice:a\:b\\:more",
            "localhost:7:*:*:local",
            "*:*:db:*:any",
        ];
        let file = Passfile::Text(lines.join("\r\n"));
        let tcp = Host::Tcp(Endpoint { host: "::1".into(), port: 7 });
        let socket = Host::Socket { directory: "/run/postgresql".into(), port: 7 };
        assert_eq!(file.password(&tcp, "db", "alice").unwrap(), r"a:b\");
        assert_eq!(file.password(&tcp, "db", "bob").unwrap(), "any");
        assert_eq!(file.password(&socket, "db", "bob").unwrap(), "local");
        assert_eq!(file.password(&tcp, "other", "alice"), None);
    }
}
