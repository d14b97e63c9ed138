//! When a host will be of no use at all: off, out of reach or closed by its owner.
//!
//! Start with [`Availability`], which learns from a host's `record`. `sorting` tells the outages of a `habit`, which
//! keep to the clock, from `crashes`, which come at any time. A `forecast` adds the host's present state. Futures are
//! drawn from that, for a pool `together`, and it is summed up for the engine in an `outlook`. `summary` is for people.
//!
//! Times in what is learned are on the host's wall clock, in seconds since 1970 began there.

mod crashes;
mod forecast;
mod habit;
mod outlook;
mod record;
mod sorting;
mod summary;
mod together;

use crashes::Crashes;
pub(crate) use forecast::OutageForecast;
pub use forecast::{DrawnOutages, OutageKind, Presence};
use gleaner_model::{History, Host, Hours, Moment, Span, Zone};
use habit::{Habit, Habits};
pub use outlook::{Break, CheckpointedRun, OutageOutlook};
use record::{Record, SeenOutage};
pub use summary::{AvailabilitySummary, CrashSummary, Routine};
pub(crate) use together::PoolOutages;

const HOUR: f64 = 3600.0;
const DAY: f64 = 24.0 * HOUR;
const WEEK: f64 = 7.0 * DAY;

/// What is looked at to learn when a host goes off.
#[derive(Clone, Copy)]
pub struct Observed<'a> {
    pub history: &'a History,
    /// The part of the history that may be used. It ends now.
    pub span: Span,
    pub zone: &'a Zone,
    /// The host's declared hours, which need not be learned.
    pub hours: Option<&'a Hours>,
    /// Whether the host can be used now, if that is known better than the history shows it.
    pub presence: Option<Presence>,
}

impl<'a> Observed<'a> {
    /// All of the host's history that predictions look at.
    pub fn of(host: &'a Host, history: &'a History, now: Moment) -> Self {
        Self { hours: host.hours.as_ref(), ..Self::until(now, history, &host.zone) }
    }

    /// All of the history that predictions look at, for a host with no declared hours.
    pub fn until(now: Moment, history: &'a History, zone: &'a Zone) -> Self {
        // A history that has ended long ago still shows its host's ways.
        let last = history.extent().map_or(now, |extent| Moment(extent.end.0.min(now.0)));
        Self { history, span: Span { start: last - History::RECALLED, end: now }, zone, hours: None, presence: None }
    }
}

/// What has been learned of a host's outages. It stays good for hours, unless an outage begins or ends.
#[derive(Debug)]
pub struct Availability {
    habits: Option<Habits>,
    crashes: Crashes,
    /// The outages that the habit was learned from, and the others, each in order.
    habitual: Vec<SeenOutage>,
    sudden: Vec<SeenOutage>,
    /// Whether any of those outages was a closure.
    has_closures: bool,
    /// The seconds in which the host was seen to be up.
    uptime: f64,
    /// The share of the time in which the host can be used, in the long run.
    usual_share: f64,
}

impl Availability {
    /// `None` for a host that was never seen to go off, which is then expected to stay on.
    pub fn learn(observed: &Observed) -> Option<Self> {
        let record = Record::of(observed)?;
        let (habitual, sudden) = sorting::sort(&record.outages);
        let habits = Habits::learn(&record, &habitual);
        let crashes = Crashes::learn(&record, &sudden);
        let usual_share = habits.as_ref().map_or(1.0, |it| it.likeliest().usual_share()) * (1.0 - crashes.share());
        let has_closures = record.outages.iter().any(|outage| outage.is_closure);
        Some(Self { habits, crashes, habitual, sudden, has_closures, uptime: record.uptime(), usual_share })
    }

    /// The likeliest habit, if the host has any.
    fn habit(&self) -> Option<&Habit> {
        self.habits.as_ref().map(Habits::likeliest)
    }
}

#[cfg(test)]
mod tests;
