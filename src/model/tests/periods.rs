//! `--once-per`, on calendars whose clocks change.

use std::time::Duration;

use jiff::Timestamp;
use jiff::tz::TimeZone;

use super::for_seeds;
use crate::model::history;
use crate::model::name::Name;
use crate::model::period::{self, Due, Interval, Period};
use crate::model::stamp::Stamp;

const MINUTE: u64 = 60;
const HOUR: u64 = 60 * MINUTE;
const DAY: u64 = 24 * HOUR;

const BERLIN: &str = "CET-1CEST,M3.5.0,M10.5.0/3";
/// Its clocks change at midnight, so one day has no 00:00.
const HAVANA: &str = "CST5CDT,M3.2.0/0,M11.1.0/1";
/// Its clocks change by half an hour.
const LORD_HOWE: &str = "<+1030>-10:30<+11>-11,M10.1.0,M4.1.0";
const KATHMANDU: &str = "<+0545>-5:45";

fn stamp(text: &str) -> Stamp {
    Stamp(text.parse::<Timestamp>().unwrap().as_microsecond())
}

fn period(zone: &str, seconds: u64, at: Stamp) -> Period {
    Interval::new(Duration::from_secs(seconds)).unwrap().period_at(at, &TimeZone::posix(zone).unwrap()).unwrap()
}

#[test]
fn periods_follow_the_local_calendar() {
    for (zone, seconds, at, start, end) in [
        (BERLIN, DAY, "2027-03-28T12:00+02", "2027-03-28T00:00+01", "2027-03-29T00:00+02"),
        (BERLIN, DAY, "2027-10-31T23:30+01", "2027-10-31T00:00+02", "2027-11-01T00:00+01"),
        (BERLIN, 7 * DAY, "2027-10-31T23:30+01", "2027-10-25T00:00+02", "2027-11-01T00:00+01"),
        (BERLIN, 6 * HOUR, "2027-03-28T03:30+02", "2027-03-28T00:00+01", "2027-03-28T06:00+02"),
        (BERLIN, 15 * MINUTE, "2027-10-31T02:20+01", "2027-10-31T02:15+01", "2027-10-31T02:30+01"),
        (HAVANA, DAY, "2027-03-14T01:00-04", "2027-03-14T01:00-04", "2027-03-15T00:00-04"),
        (HAVANA, DAY, "2027-11-07T00:30-05", "2027-11-07T00:00-04", "2027-11-08T00:00-05"),
        (KATHMANDU, HOUR, "2027-01-01T10:10+05:45", "2027-01-01T10:00+05:45", "2027-01-01T11:00+05:45"),
    ] {
        let found = period(zone, seconds, stamp(at));
        assert_eq!((found.start, found.end), (stamp(start), stamp(end)), "{seconds} s at {at}");
    }
}

#[test]
fn periods_leave_no_gap_and_do_not_overlap_when_the_clocks_change() {
    let lengths =
        [1, 32, 90, 15 * MINUTE, 20 * MINUTE, 32 * MINUTE, 45 * MINUTE, HOUR, 90 * MINUTE, 2 * HOUR, DAY, 7 * DAY];
    for_seeds(2000, |rng| {
        let (zone, seconds) = (rng.choice([BERLIN, HAVANA, LORD_HOWE]).unwrap(), rng.choice(lengths).unwrap());
        let changes = TimeZone::posix(zone).unwrap();
        let change = changes.following("2027-01-01T00:00Z".parse().unwrap()).nth(rng.usize(..2)).unwrap().timestamp();
        let reach = 3 * seconds.max(rng.u64(..HOUR)) as i64;
        let at = Stamp((change.as_second() + rng.i64(-reach..=reach)) * 1_000_000 + rng.i64(0..1_000_000));
        let own = period(zone, seconds, at);
        let context = format!("{seconds} s in {zone}, {} s from {change}", at.0 / 1_000_000 - change.as_second());
        assert!(own.start <= at && at < own.end, "{context}");
        for within in [own.start, Stamp(own.end.0 - 1)] {
            let same = period(zone, seconds, within);
            assert_eq!((same.start, same.end), (own.start, own.end), "{context}");
        }
        let next = period(zone, seconds, own.end);
        assert_eq!((next.start, next.end), (own.end, own.end_of_next), "{context}");
    });
}

#[test]
fn a_success_counts_from_this_period_and_the_next_alone() {
    let (name, other) = (Name::unchecked("report"), Name::unchecked("other"));
    let today = period(BERLIN, DAY, stamp("2027-06-15T12:00+02"));
    for (called, due) in [
        ("2027-06-14T23:59:59+02", Due::Yes),
        ("2027-06-15T00:00+02", Due::AlreadyDone),
        ("2027-06-16T00:00:05+02", Due::AlreadyDone),
        ("2027-06-17T00:00+02", Due::Yes),
    ] {
        let log = [period(BERLIN, DAY, stamp(called)).success(&name)];
        assert_eq!(today.is_due(&name, &log), due, "{called}");
        assert_eq!(today.is_due(&other, &log), Due::Yes);
    }
}

#[test]
fn successes_from_a_wrong_clock_push_out_no_right_one() {
    let name = Name::unchecked("report");
    let today = period(BERLIN, DAY, stamp("2027-06-15T12:00+02"));
    for years in [2001..2010, 2031..2040] {
        let wrong = years.map(|year| period(BERLIN, DAY, stamp(&format!("{year}-01-01T12:00Z"))).success(&name));
        let log = period::summary([today.success(&name)].into_iter().chain(wrong).collect(), today.called);
        assert_eq!(today.is_due(&name, &log), Due::AlreadyDone);
    }
}

#[test]
fn ten_thousand_names_keep_their_successes_and_a_full_log_refuses_only_new_ones() {
    let names = || (0..).map(|number| Name::unchecked(format!("tenant/{number}")));
    let mut per_log = [0; history::LOGS as usize];
    names().take(10_000).for_each(|name| per_log[usize::from(history::log_of(&name))] += 1);

    let mut log = Vec::new();
    for day in 1..=5 {
        let today = period(BERLIN, DAY, stamp(&format!("2027-06-0{day}T12:00+02")));
        let mut done = Vec::new();
        for name in names().skip(day * 1000) {
            match today.is_due(&name, &log) {
                Due::NoRoom => break,
                due => assert_eq!(due, Due::Yes),
            }
            log.push(today.success(&name));
            done.push(name);
        }
        log = period::summary(log, today.called);
        assert!(done.len() > *per_log.iter().max().unwrap() && log.len() <= 2 * done.len());
        assert!(done.iter().all(|name| today.is_due(name, &log) == Due::AlreadyDone));
    }
}
