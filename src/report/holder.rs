//! An entry in words.

use std::fmt;
use std::time::{Duration, SystemTime};

use crate::duration;
use crate::store::entry::{Care, Entry, Kind, Order, Stamp};
use crate::sys::user;

pub const FOREIGN: &str = "an unknown holder (another program has flock on the file)";

pub struct Holder<'a> {
    pub entry: &'a Entry,
    now: Stamp,
}

impl<'a> Holder<'a> {
    pub fn new(entry: &'a Entry, now: Stamp) -> Self {
        Self { entry, now }
    }

    pub fn pid(&self) -> Option<i32> {
        self.entry.process.filter(|_| !self.entry.is_done()).map(|process| process.pid)
    }

    pub fn user(&self) -> String {
        self.entry.who.user.clone().unwrap_or_else(|| user::name(self.entry.who.uid))
    }

    pub fn age(&self) -> Duration {
        self.now.since(self.entry.since)
    }

    /// The latest that the hold can end, if it has a limit.
    pub fn expires(&self) -> Option<Stamp> {
        if self.entry.is_done() {
            self.entry.stays_until
        } else {
            self.entry.term().map(|term| term.ends).map(|end| self.entry.stays_until.map_or(end, |stay| stay.max(end)))
        }
    }

    /// On this host's wall clock, within the years that RFC 3339 can show.
    pub fn time_of(&self, stamp: Stamp) -> SystemTime {
        const YEAR_9999: Duration = Duration::from_secs(253_370_764_800);
        let now = Stamp::wall_clock().since(Stamp(0));
        SystemTime::UNIX_EPOCH + (now + stamp.since(self.now)).saturating_sub(self.now.since(stamp)).min(YEAR_9999)
    }

    fn until(&self, stamp: Stamp) -> String {
        let left = stamp.since(self.now);
        let time = humantime::format_rfc3339_seconds(self.time_of(stamp)).to_string();
        let shown = if left.as_secs() < 12 * 3600 { &time[11..19] } else { &time[..19] };
        format!("{shown} UTC (in {})", duration::show(left))
    }

    /// Whatever is unusual about the hold, in words to act on.
    pub fn remarks(&self) -> Vec<String> {
        let Entry { kind, order, care, stays_until, .. } = *self.entry;
        if let Some(end) = stays_until.filter(|_| self.entry.is_done()) {
            let what = if matches!(kind, Kind::Run { .. }) && care == Care::Alone { "job ended" } else { "released" };
            return vec![format!("{what}, held until {} by --min-hold", self.until(end))];
        }
        let remarks = [
            (order == Some(Order::Stop)).then(|| "the job is being stopped".to_owned()),
            (care == Care::Orphaned)
                .then(|| "no mutex process answers for it, so it is held until that pid ends".to_owned()),
            (kind == Kind::Detached).then(|| "detached".to_owned()),
            self.expires().filter(|_| order.is_none()).map(|end| format!("expires at {}", self.until(end))),
            stays_until
                .filter(|_| kind != Kind::Detached)
                .map(|end| format!("held at least until {}", self.until(end))),
        ];
        remarks.into_iter().flatten().collect()
    }
}

impl fmt::Display for Holder<'_> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let who = &self.entry.who;
        let facts = [
            self.pid().map(|pid| format!("pid {pid}")),
            Some(format!("user {}", self.user())),
            Some(format!("host {}", who.host)),
            who.note.as_ref().map(|note| format!("note \"{note}\"")),
        ];
        let facts: Vec<_> = facts.into_iter().flatten().collect();
        write!(f, "{} ({}) for {}", who.program, facts.join(", "), duration::show(self.age()))?;
        self.remarks().iter().try_for_each(|remark| write!(f, ", {remark}"))
    }
}
