//! Moments on the wall clock, and durations, as text and as numbers.

use std::time::Duration;

use jiff::Timestamp;
use jiff::tz::TimeZone;

use crate::model::stamp::Stamp;

/// Within the years that RFC 3339 can show, whatever a store says.
fn timestamp(stamp: Stamp) -> Timestamp {
    Timestamp::from_microsecond(stamp.0.max(0)).unwrap_or(Timestamp::MAX)
}

/// In UTC, to the millisecond.
pub fn rfc3339(stamp: Stamp) -> String {
    format!("{:.3}", timestamp(stamp))
}

pub fn local(stamp: Stamp, zone: &TimeZone) -> String {
    zone.to_datetime(timestamp(stamp)).strftime("%F %T").to_string()
}

/// To the millisecond.
pub fn seconds(duration: Duration) -> f64 {
    duration.as_millis() as f64 / 1000.0
}
