//! What a Redis means by its errors, and which of them pass with time.

use anyhow::anyhow;
use redis::{ServerError, Value};

use crate::store::interface::Outage;
use crate::store::server::driver::{LOGIN_FIX, outage};

/// What a restricted user must be allowed, as ACL rules.
const COMMANDS: &str = "+@connection +@scripting +@hash +@sortedset +@pubsub +info +time +select +asking";

/// An outage, since the address may be about to be switched over to the new primary.
pub fn replica() -> anyhow::Error {
    outage("it is a replica; give the address of the primary, or of Sentinels that know it")
}

pub fn no_hello() -> anyhow::Error {
    anyhow!("it does not take HELLO 3; mutex needs Redis 6.2 or later, with RESP3")
}

pub fn is_outage(error: &anyhow::Error) -> bool {
    error.is::<Outage>()
}

pub fn has_code(reply: &Value, code: &str) -> bool {
    matches!(reply, Value::ServerError(error) if error.code() == code)
}

pub fn explain(error: &ServerError) -> anyhow::Error {
    let text = format!("{} {}", error.code(), error.details().unwrap_or_default()).replace(char::is_control, " ");
    // Redis 6.2 puts the code of an error in a script after the script's name and line.
    let code = text.split(' ').find_map(|word| word.strip_prefix('-')).filter(|_| text.contains("@user_script"));
    match code.unwrap_or(error.code()) {
        "NOAUTH" | "WRONGPASS" => anyhow!("it refused the login; {LOGIN_FIX}"),
        // The server's own words for this quote the password.
        code if code == "NOPROTO" || text.to_uppercase().contains("HELLO") => no_hello(),
        code if code == "NOPERM" || text.contains("user executing") || text.contains("ACL") => {
            anyhow!("{text}; the user needs the keys and channels under the prefix, and {COMMANDS}")
        }
        "READONLY" => replica(),
        "OOM" => outage("it is out of memory; free some, or raise its maxmemory"),
        "MISCONF" => outage("it cannot save to its disk, and takes no writes until it can; see its log"),
        "BUSY" => outage("it is busy with a long script; wait, or end that with SCRIPT KILL"),
        "LOADING" => outage("it is loading its data"),
        "NOREPLICAS" => outage("it has too few replicas to take writes; mend them, or lower min-replicas-to-write"),
        "CLUSTERDOWN" => outage(format!("its cluster cannot serve ({text})")),
        "MOVED" | "ASK" | "TRYAGAIN" => outage("its cluster is moving the locks to another node"),
        "NEWERA" => outage("it has just been restarted, promoted or flushed"),
        "MASTERDOWN" | "UNBLOCKED" => outage(text),
        _ if text.contains("max number of clients") || text.contains("non local key") => outage(text),
        _ => anyhow!("{text}"),
    }
}
