//! Finding the server that has the locks: by asking Sentinels, or by following a cluster's redirections.

use anyhow::{Result, anyhow};
use redis::Value;

use super::connection::{Connection, Event, command, parse};
use super::errors::{has_code, is_outage};
use super::info::Mode;
use super::primary::{Opened, Primary, Target};
use super::script::Caller;
use super::settings::{Address, Settings};
use crate::store::server::driver::{Notice, Notices, outage};
use crate::store::url::Endpoint;

/// More than this, and the nodes of the cluster disagree for the moment.
const MOST_REDIRECTIONS: usize = 4;
const MOST_NODES_REMEMBERED: usize = 8;

/// With the connection to the Sentinel that named it, which is kept open to hear of a failover.
type Found = (Box<Primary>, Option<Connection>);

/// Tries each address in turn. Each attempt begins at another, since one that hangs uses up an attempt.
pub async fn find(settings: &mut Settings, caller: &Caller, attempt: usize, notices: &Notices) -> Result<Found> {
    let mut addresses = settings.location.addresses.clone();
    addresses.rotate_left(attempt % settings.location.addresses.len());
    let mut errors = Vec::new();
    for address in addresses {
        match find_through(address, settings, caller, notices).await {
            Ok(found) => {
                remember_nodes(&found.0, &mut settings.location.addresses);
                return Ok(found);
            }
            Err(error) => errors.push(error),
        }
    }
    // While any of them may yet answer, there is reason to try again.
    Err(errors.swap_remove(errors.iter().position(is_outage).unwrap_or(0)))
}

async fn find_through(address: Address, settings: &Settings, caller: &Caller, notices: &Notices) -> Result<Found> {
    let (address, sentinel) = match &settings.location.service {
        Some(service) => {
            let (primary, sentinel) = ask_sentinel(&address, service, settings, notices.clone()).await?;
            (Address::Tcp(primary), Some(sentinel))
        }
        None => (address, None),
    };
    let mut target = Target { address, is_importing: false };
    for _ in 0..=MOST_REDIRECTIONS {
        match Primary::open(target, settings, caller, notices.clone()).await? {
            Opened::Primary(primary) => return Ok((primary, sentinel)),
            Opened::Elsewhere(next) => target = next,
        }
    }
    Err(outage("the nodes of its cluster do not agree on which of them has the locks"))
}

/// The node in the URL may be the one that fails. The locks are then on this primary or one of its replicas.
fn remember_nodes(primary: &Primary, addresses: &mut Vec<Address>) {
    if primary.server.mode != Mode::Cluster {
        return;
    }
    let given = addresses.pop();
    let replicas = primary.replication.replicas.iter().cloned().map(Address::Tcp);
    let nodes = [primary.target.address.clone()].into_iter().chain(replicas);
    *addresses = nodes.filter(|node| Some(node) != given.as_ref()).take(MOST_NODES_REMEMBERED).collect();
    addresses.extend(given);
}

async fn ask_sentinel(
    address: &Address,
    service: &str,
    settings: &Settings,
    notices: Notices,
) -> Result<(Endpoint, Connection)> {
    // The old primary would keep its callers for several seconds more.
    let announcement = format!("{service} ");
    let on_event = move |event| {
        if matches!(event, Event::Message(message) if message.starts_with(announcement.as_bytes())) {
            _ = notices.send(Notice::Disconnected);
        }
    };
    let mut sentinel = Connection::open(address, settings.tls.as_ref(), on_event).await?;
    // Sentinels often have no password where the servers have one, so only the last reply counts.
    let login = settings.sentinel_login.iter().map(|login| command(["AUTH", &login.user, &login.password]));
    let questions = [
        command(["HELLO", "3"]),
        command(["SUBSCRIBE", "+switch-master"]),
        command(["SENTINEL", "GET-MASTER-ADDR-BY-NAME", service]),
    ];
    let answer = sentinel.send(&login.chain(questions).collect::<Vec<_>>()).await?.pop().unwrap_or_default();
    match answer {
        Value::Nil => Err(anyhow!("its Sentinel knows no service of that name; `SENTINEL MASTERS` lists them")),
        _ if has_code(&answer, "NOAUTH") => Err(anyhow!(
            "its Sentinel refused the login; give the password, or ?sentinel-password-file=FILE if it has its own"
        )),
        Value::ServerError(error) if error.details().is_some_and(|text| text.starts_with("unknown command")) => {
            Err(anyhow!("it is not a Sentinel; give the Sentinels' addresses, or begin the URL with redis://"))
        }
        answer => parse(answer).map(|(host, port)| (Endpoint { host, port }, sentinel)),
    }
}
