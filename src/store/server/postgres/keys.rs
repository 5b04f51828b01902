//! How rows and notices are spelled on the server.

use percent_encoding::{NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};
use tokio_postgres::Notification;

use crate::model::commit::Condition;
use crate::model::entry::Key;
use crate::model::name::Name;
use crate::model::queue::Place;
use crate::model::token::Token;
use crate::store::server::driver::Notice;

const HOLDER: u8 = 0;
const WAITER: u8 = 1;
const CHANNEL_PREFIX: &str = "mutex-";

/// The first id of a range, and the first beyond it.
pub type Range = std::ops::Range<Vec<u8>>;

/// The name, a zero, and bytes that sort as keys do. The database's encoding and collation play no part.
pub fn id(name: &Name, key: Key) -> Vec<u8> {
    match key {
        Key::Holder(slot, token) => [&start(name, HOLDER)[..], &slot.to_be_bytes(), &token.0].concat(),
        Key::Waiter(place) => [&start(name, WAITER)[..], &place.to_bytes()].concat(),
    }
}

fn start(name: &Name, kind: u8) -> Vec<u8> {
    [name.as_str().as_bytes(), &[0, kind]].concat()
}

pub fn name_of(id: &[u8]) -> Name {
    Name::unchecked(String::from_utf8_lossy(id.split(|&byte| byte == 0).next().unwrap_or_default()))
}

pub fn is_waiter(id: &[u8]) -> bool {
    id.iter().skip_while(|&&byte| byte != 0).nth(1) == Some(&WAITER)
}

/// [`is_waiter`], as SQL.
pub const IS_WAITER: &str = "get_byte(id, position(decode('00', 'hex') IN id)) = 1";

pub fn everything() -> Range {
    // UTF-8 never has this byte.
    Vec::new()..vec![u8::MAX]
}

pub fn only(name: &Name, key: Key) -> Range {
    id(name, key)..[id(name, key), vec![0]].concat()
}

pub fn lock(name: &Name) -> Range {
    start(name, HOLDER)..start(name, WAITER + 1)
}

pub fn holders(name: &Name) -> Range {
    start(name, HOLDER)..start(name, WAITER)
}

pub fn waiters(name: &Name) -> Range {
    start(name, WAITER)..start(name, WAITER + 1)
}

pub fn waiters_before(name: &Name, place: Place) -> Range {
    start(name, WAITER)..id(name, Key::Waiter(place))
}

pub fn waiters_through(name: &Name, place: Place) -> Range {
    start(name, WAITER)..only(name, Key::Waiter(place)).end
}

pub fn covered_by(name: &Name, condition: Condition) -> Range {
    let first_in = |slot| id(name, Key::Holder(slot, Token::NONE));
    match condition {
        Condition::NoNewHolder => holders(name),
        Condition::NoNewHolderInSlot(slot) => first_in(slot)..first_in(slot + 1),
        Condition::NoNewWaiterAheadOf(place) => waiters_before(name, place),
    }
}

/// Where the changes to a token's rows are announced.
pub fn channel(token: Token) -> String {
    format!("{CHANNEL_PREFIX}{token}")
}

/// The payload that announces the removal of a holder. Any other change has an empty one.
pub fn removal_payload(name: &Name) -> String {
    utf8_percent_encode(name.as_str(), NON_ALPHANUMERIC).to_string()
}

pub fn notice(notification: &Notification) -> Option<Notice> {
    let token = notification.channel().strip_prefix(CHANNEL_PREFIX)?.parse().ok()?;
    Some(match notification.payload() {
        "" => Notice::Changed(token),
        payload => Notice::HolderRemoved(Name::unchecked(percent_decode_str(payload).decode_utf8_lossy()), token),
    })
}
