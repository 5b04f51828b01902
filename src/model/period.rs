//! `--once-per`: the periods of the local calendar, and which successes use one up.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use anyhow::{Result, ensure};
use jiff::civil::Time;
use jiff::tz::TimeZone;
use jiff::{SignedDuration, Timestamp};
use minicbor::{Decode, Encode};

use super::name::Name;
use super::stamp::Stamp;

const HOUR: u64 = 3600;
const DAY: u64 = 24 * HOUR;
const WEEK: u64 = 7 * DAY;
/// How many periods to look at on either side. Two are needed, and a change of the clock can drop some.
const REACH: i64 = 5;

/// Successes are spread over as many logs as history is. Of 10,000 names a log gets 156 on
/// average, and this many less than once in a trillion.
const NAMES_PER_LOG: usize = 256;
/// More than one, so that a success from a wrong clock does not push out a right one.
const SUCCESSES_PER_NAME: usize = 3;

/// The length of a period, in seconds of the calendar.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Interval(u64);

/// The period in which a run was called. All are on the wall clock.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Period {
    pub called: Stamp,
    pub start: Stamp,
    pub end: Stamp,
    pub end_of_next: Stamp,
}

impl Interval {
    pub fn new(length: Duration) -> Result<Self> {
        let seconds = length.as_secs();
        ensure!(
            length.subsec_nanos() == 0 && (seconds == WEEK || DAY.is_multiple_of(seconds)),
            "a period must divide a day into whole seconds (such as 15m, 1h or 6h), or be 1d or 1week"
        );
        Ok(Self(seconds))
    }

    pub fn period_at(self, now: Stamp, zone: &TimeZone) -> Result<Period> {
        let boundaries = self.boundaries(Timestamp::from_microsecond(now.0)?, zone)?;
        let mut later = boundaries.iter().copied().filter(|&boundary| boundary > now);
        let start = boundaries.iter().copied().rfind(|&boundary| boundary <= now);
        match (start, later.next(), later.next()) {
            (Some(start), Some(end), Some(end_of_next)) => Ok(Period { called: now, start, end, end_of_next }),
            _ => anyhow::bail!("the time zone has no such period"),
        }
    }

    /// Where the periods around `now` begin.
    fn boundaries(self, now: Timestamp, zone: &TimeZone) -> Result<BTreeSet<Stamp>> {
        let starts = if self.0 <= HOUR { self.ticks(now, zone)? } else { self.calendar_starts(now, zone)? };
        Ok(starts.into_iter().map(|start| Stamp(start.as_microsecond())).collect())
    }

    /// The moments at which the clock shows a multiple of the length. An hour that the clock
    /// repeats has its short periods again, as it has cron's ticks.
    fn ticks(self, now: Timestamp, zone: &TimeZone) -> Result<Vec<Timestamp>> {
        let (length, mut ticks) = (self.0 as i64, Vec::new());
        for side in [-REACH, REACH] {
            let offset = zone.to_offset(Timestamp::from_second(now.as_second() + side * length)?);
            let last = now.as_second() - (now.as_second() + i64::from(offset.seconds())).rem_euclid(length);
            for index in -REACH..=REACH {
                let tick = Timestamp::from_second(last + index * length)?;
                ticks.extend((zone.to_offset(tick) == offset).then_some(tick));
            }
        }
        Ok(ticks)
    }

    /// A longer period begins once, even if the clock repeats or skips that time.
    fn calendar_starts(self, now: Timestamp, zone: &TimeZone) -> Result<Vec<Timestamp>> {
        let length = self.0 as i64;
        let local = zone.to_datetime(now);
        let days_into_week = if self.0 == WEEK { i64::from(local.weekday().to_monday_zero_offset()) } else { 0 };
        let into_day = local.time().duration_since(Time::midnight()).as_secs();
        let into_period = (days_into_week * DAY as i64 + into_day) % length;
        let start = local.with().subsec_nanosecond(0).build()?.checked_sub(SignedDuration::from_secs(into_period))?;
        let nth = |index| Ok(zone.to_timestamp(start.checked_add(SignedDuration::from_secs(index * length))?)?);
        (-REACH..=REACH).map(nth).collect()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Encode, Decode)]
#[cbor(map)]
pub struct Success {
    #[n(0)]
    name_hash: u64,
    #[n(1)]
    called: Stamp,
    #[n(2)]
    period_end: Stamp,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Due {
    Yes,
    AlreadyDone,
    /// The name is new, and the store could not keep its success.
    NoRoom,
}

impl Period {
    pub fn success(self, name: &Name) -> Success {
        Success { name_hash: name.hash(), called: self.called, period_end: self.end }
    }

    /// A success in the next period counts, since it comes from a clock that is a little ahead.
    pub fn is_due(self, name: &Name, log: &[Success]) -> Due {
        let hash = name.hash();
        let current: BTreeSet<_> = log.iter().filter(|it| it.period_end > self.called).map(|it| it.name_hash).collect();
        if log.iter().any(|it| it.name_hash == hash && (self.start..self.end_of_next).contains(&it.called)) {
            Due::AlreadyDone
        } else if current.len() >= NAMES_PER_LOG && !current.contains(&hash) {
            Due::NoRoom
        } else {
            Due::Yes
        }
    }
}

/// The successes to keep in place of a log. A name's last ones stay until their period has ended
/// and room is needed.
pub fn summary(log: Vec<Success>, now: Stamp) -> Vec<Success> {
    let mut seen = BTreeMap::<u64, usize>::new();
    let mut room_for_ended = NAMES_PER_LOG;
    let mut kept = Vec::new();
    for success in log.into_iter().rev() {
        let count = seen.entry(success.name_hash).or_default();
        *count += 1;
        let has_ended = success.period_end <= now;
        let mut later = kept.iter().filter(|it: &&Success| it.name_hash == success.name_hash && it.called <= now);
        let mut outlasts_later = || success.called <= now && later.all(|it| it.period_end < success.period_end);
        if (*count <= SUCCESSES_PER_NAME || outlasts_later()) && (!has_ended || room_for_ended > 0) {
            room_for_ended -= usize::from(has_ended);
            kept.push(success);
        }
    }
    kept.reverse();
    kept
}
