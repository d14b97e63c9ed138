//! A live sweep's latest forecast, and when to make the next. Forecasts are made on another thread.

use std::sync::Arc;
use std::time::{Duration, Instant};

use gleaner_model::{Moment, Probability, Seconds, SweepId};
use gleaner_predict::{LoadForecast, PoolForecast};
use gleaner_scheduler::fairshare::SlotDemand;
use gleaner_scheduler::forecast::{Forecast, ForecastOptions, NoForecast, RunningForecast};

use super::troubles::AgedForecast;
use crate::{blocking, now};

const SHORTEST_REST: Duration = Duration::from_millis(500);
/// The rest after a forecast, in multiples of the time that it took. The submitter may be one of the hosts, so
/// forecasting gets a small share of one CPU.
const USUAL_REST: u32 = 30;
/// The rest if twice as many tasks are done since, other sweeps have changed, or the sweep should be over by now.
const REST_IF_STALE: u32 = 4;
/// Effort for each second that the sweep has left, as one that is over in seconds is not worth the whole effort.
const EFFORT_A_SECOND: f64 = 2000.0;

#[derive(Default)]
pub(crate) struct Forecaster {
    is_busy: bool,
    latest: Option<NewForecast>,
}

/// A forecast, with what it was made from.
pub(crate) struct NewForecast {
    result: Result<Arc<Forecast>, NoForecast>,
    /// What the sweep will take of its hosts, for the forecasts of other sweeps.
    demand: Option<SlotDemand>,
    /// The moment that the forecast's times count from.
    made: Moment,
    tasks_done: usize,
    assumptions: Assumptions,
    ready: Instant,
    took: Duration,
}

/// What a forecast assumes of hosts and of other sweeps. It is stale once this changes.
#[derive(PartialEq)]
pub(crate) struct Assumptions {
    /// How often share policies, accounts and reservations have changed.
    pub(super) sharing_changes: u64,
    /// The other sweeps that are at work, each with whether its demand has been forecast.
    pub(super) others: Vec<(SweepId, bool)>,
    /// Whether each of the sweep's hosts is in use.
    pub(super) hosts: Vec<bool>,
}

impl Forecaster {
    /// The latest forecast or why there could be none, with when it was made.
    pub(crate) fn latest(&self) -> Option<(&Result<Arc<Forecast>, NoForecast>, Moment)> {
        self.latest.as_ref().map(|latest| (&latest.result, latest.made))
    }

    pub(crate) fn forecast(&self) -> Option<(&Arc<Forecast>, Moment)> {
        let (result, made) = self.latest()?;
        Some((result.as_ref().ok()?, made))
    }

    /// The latest forecast as it stands `at` that moment.
    pub(crate) fn aged(&self, at: Moment) -> Option<AgedForecast<'_>> {
        self.forecast().map(|(forecast, made)| AgedForecast { forecast, age: at - made })
    }

    pub(crate) fn has_demand(&self) -> bool {
        self.latest.as_ref().is_some_and(|latest| latest.demand.is_some())
    }

    /// The forecast demand, less what a sweep that holds `held` slots has worked off since.
    pub(super) fn demand_left(&self, held: f64) -> Option<SlotDemand> {
        let latest = self.latest.as_ref()?;
        let SlotDemand { time, slots } = latest.demand?;
        let worked_off = (now() - latest.made) * (held / slots).min(1.0);
        Some(SlotDemand { time: (time - worked_off).max(Seconds::ZERO), slots })
    }

    pub(super) fn is_due(&self, tasks_done: usize, assumptions: &Assumptions) -> bool {
        if self.is_busy {
            return false;
        }
        let Some(latest) = &self.latest else { return true };
        let median = latest.result.as_ref().map(|forecast| forecast.distribution.quantile(Probability::P50));
        let is_overtaken = median.is_ok_and(|median| now() - latest.made > median);
        let is_stale = tasks_done > 2 * latest.tasks_done || is_overtaken || *assumptions != latest.assumptions;
        let rest = match is_stale {
            // With a host more or fewer, the figures that users see are not just old, but wrong.
            true if assumptions.hosts != latest.assumptions.hosts => latest.took,
            true => latest.took * REST_IF_STALE,
            false => latest.took * USUAL_REST,
        };
        latest.ready.elapsed() >= rest.max(SHORTEST_REST)
    }

    /// Returns the work of making a forecast, whose result is for `accept`. `loads` has one for each host in use.
    pub(super) fn start(
        &mut self,
        model: RunningForecast,
        loads: Vec<Option<LoadForecast>>,
        seed: u64,
        tasks_done: usize,
        assumptions: Assumptions,
    ) -> impl Future<Output = NewForecast> + use<> {
        self.is_busy = true;
        let made = now();
        let began = Instant::now();
        blocking(move || {
            let options = ForecastOptions::live(seed);
            let worthwhile = (model.engine.horizon().0 * EFFORT_A_SECOND) as usize;
            let effort = worthwhile.clamp(options.effort / 12, options.effort);
            let (result, demand) = model.forecast(&PoolForecast::new(loads), ForecastOptions { effort, ..options });
            let result = result.map(Arc::new);
            NewForecast { result, demand, made, tasks_done, assumptions, ready: Instant::now(), took: began.elapsed() }
        })
    }

    pub(super) fn accept(&mut self, new: NewForecast) {
        self.is_busy = false;
        self.latest = Some(new);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_forecast_is_made_again_as_soon_as_a_host_leaves() {
        let assuming = |hosts: [bool; 2]| Assumptions { sharing_changes: 0, others: Vec::new(), hosts: hosts.into() };
        let took = Duration::from_secs(20);
        let mut forecaster = Forecaster::default();
        forecaster.accept(NewForecast {
            result: Err(NoForecast::Turn),
            demand: None,
            made: now(),
            tasks_done: 1,
            assumptions: assuming([true, true]),
            ready: Instant::now().checked_sub(took).unwrap(),
            took,
        });
        assert_eq!([[true, true], [true, false]].map(|hosts| forecaster.is_due(1, &assuming(hosts))), [false, true]);
    }
}
