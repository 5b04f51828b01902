//! Time zones that put midnight where a test wants it, so that the clock can be left alone.

use std::time::{SystemTime, UNIX_EPOCH};

const DAY: u64 = 86_400;

/// In seconds since 1970.
pub fn now() -> u64 {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_secs()
}

/// A `TZ` in which this moment is midnight.
pub fn zone_with_midnight_at(moment: u64) -> String {
    let behind = moment % DAY;
    format!("LOC+{}:{:02}:{:02}", behind / 3600, behind / 60 % 60, behind % 60)
}

/// A `TZ` in which no day ends during a test.
pub fn zone_at_noon() -> String {
    zone_with_midnight_at(now() + DAY / 2)
}
