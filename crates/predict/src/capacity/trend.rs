//! A host's expected load over the coming time, in a form that is quick to read and to copy.

use std::ops::Range;

use gleaner_model::Seconds;

use super::open_hours::OpenHours;
use crate::{LoadForecast, LoadPath, MAX_UTILIZATION, OutageOutlook};

const HORIZONS: [f64; 11] = [20.0, 60.0, 180.0, 600.0, 1800.0, 4500.0, 1e4, 2e4, 4e4, 86400.0, 604_800.0];
/// A departure from the usual load is taken to have faded by half, on average, over three times this.
const PERSISTENCE: f64 = 3600.0;
/// The load that stands for a closed host. The formulas need less than 1.
const CLOSED: f64 = 0.9999;

/// The mean load from now until each horizon, and its deviation.
#[derive(Clone, Copy, Debug)]
pub struct Trend {
    loads: [f32; HORIZONS.len()],
    doubts: [f32; HORIZONS.len()],
    /// When the host is open. `loads` and `doubts` are of owners alone, but the methods count closed hours as load too.
    hours: Option<OpenHours>,
    /// When the host is expected to be off, if it ever has been. `hours` count that too.
    outlook: Option<OutageOutlook>,
}

impl Trend {
    /// Summarizes a forecast. `None` if it is a stationary queue.
    pub fn of(forecast: &LoadForecast) -> Option<Self> {
        let doubts = HORIZONS.map(|horizon| forecast.doubt(Seconds(horizon)) as f32);
        let loads = HORIZONS.map(|horizon| forecast.load(Seconds(horizon)).clamp(0.0, MAX_UTILIZATION) as f32);
        let hours = forecast.hours().map(|hours| OpenHours::of(hours, Seconds::ZERO));
        let trend = doubts.iter().any(|&doubt| doubt > 0.0).then_some(Self { loads, doubts, hours, outlook: None })?;
        Some(trend.with_outages(forecast.outages().map(|outages| outages.expected_now())))
    }

    /// The trend with other expected outages. With none, the hours stay as they are.
    pub(crate) fn with_outages(self, expected: Option<(OpenHours, OutageOutlook)>) -> Self {
        let (hours, outlook) = expected.unzip();
        Self { hours: hours.or(self.hours), outlook, ..self }
    }

    /// The trend of the owners' load alone.
    pub(super) fn while_open(self) -> Self {
        Self { hours: None, outlook: None, ..self }
    }

    pub(crate) fn with_outlook(self, outlook: Option<OutageOutlook>) -> Self {
        Self { outlook, ..self }
    }

    pub fn outlook(&self) -> Option<&OutageOutlook> {
        self.outlook.as_ref()
    }

    /// A stand-in for predicting afresh, where that would be too slow: the load is `present`, and returns to `usual`.
    pub fn after_observing(&self, present: f64, usual: f64) -> Self {
        let load = |horizon: f64| usual + (present - usual) / (1.0 + horizon / PERSISTENCE).sqrt();
        Self { loads: HORIZONS.map(|horizon| load(horizon).min(MAX_UTILIZATION) as f32), ..*self }
    }

    /// Like `seeing`, for a host with hours, at the end of the `recent` time in which its load was `present`.
    pub fn after_observing_within(&self, hours: &LoadPath, recent: Range<Seconds>, present: f64) -> Self {
        let was_open = hours.spare_by(recent.end) - hours.spare_by(recent.start) > (recent.end - recent.start) * 0.99;
        let seen = if was_open { self.after_observing(present, self.loads[HORIZONS.len() - 1].into()) } else { *self };
        // The hours of a host that goes off hold its drawn outages, which nobody can know beforehand.
        if self.outlook.is_some() { seen } else { Self { hours: Some(OpenHours::of(hours, recent.end)), ..seen } }
    }

    pub fn has_hours(&self) -> bool {
        self.hours.is_some()
    }

    /// The expected share of the time until `horizon` in which the host is neither closed nor off.
    pub fn open_share(&self, horizon: Seconds) -> f64 {
        self.hours.map_or(1.0, |hours| hours.share(horizon))
    }

    /// The expected mean load from now until `horizon`.
    pub fn load(&self, horizon: Seconds) -> f64 {
        let owners = mean_until(&self.loads, horizon.0);
        self.hours.map_or(owners, |hours| (1.0 - (1.0 - owners) * hours.share(horizon)).min(CLOSED))
    }

    /// The standard deviation of the mean load until `horizon`.
    pub fn doubt(&self, horizon: Seconds) -> f64 {
        mean_until(&self.doubts, horizon.0) * self.open_share(horizon).max(1.0 - CLOSED)
    }

    /// The expected time to get `idle` seconds of a CPU.
    pub fn time_for(&self, idle: Seconds) -> Seconds {
        let open = self.open_time_for(idle);
        self.hours.map_or(open, |hours| hours.time_for(open))
    }

    /// The same for a host that stays open.
    pub(super) fn open_time_for(&self, idle: Seconds) -> Seconds {
        let mut time = 0.0;
        let mut spare = 0.0;
        for (horizon, load) in HORIZONS.into_iter().zip(self.loads) {
            let by_then = horizon * (1.0 - f64::from(load));
            if by_then > idle.0 {
                return Seconds(time + (horizon - time) * (idle.0 - spare) / (by_then - spare));
            }
            time = horizon;
            spare = by_then;
        }
        idle * (time / spare)
    }
}

fn mean_until(means: &[f32; HORIZONS.len()], horizon: f64) -> f64 {
    match HORIZONS.iter().position(|&knot| horizon < knot) {
        Some(0) => f64::from(means[0]),
        Some(next) => {
            let [from, to] = [next - 1, next].map(|knot| HORIZONS[knot] * f64::from(means[knot]));
            (from + (to - from) * (horizon - HORIZONS[next - 1]) / (HORIZONS[next] - HORIZONS[next - 1])) / horizon
        }
        None => f64::from(means[HORIZONS.len() - 1]),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_busy_spell_slows_short_tasks_most_and_time_agrees_with_load() {
        let trend = Trend { loads: [0.0; _], doubts: [0.1; _], hours: None, outlook: None }.after_observing(0.9, 0.2);
        let stretches = [10.0, 1e3, 1e6].map(|idle| {
            let time = trend.time_for(Seconds(idle));
            assert!((time.0 * (1.0 - trend.load(time)) / idle - 1.0).abs() < 1e-9);
            time.0 / idle
        });
        assert!(stretches[0] > 8.5 && stretches[1] < 5.0 && stretches[2] < 1.4, "{stretches:?}");
    }
}
