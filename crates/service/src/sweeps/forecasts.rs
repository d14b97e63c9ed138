//! A live sweep's latest forecast, and when to make the next. Forecasts are made on another thread.

use std::sync::Arc;
use std::time::{Duration, Instant};

use gleaner_model::{Moment, Probability, SweepId};
use gleaner_predict::{LoadForecast, PoolForecast};
use gleaner_scheduler::fairshare::SlotDemand;
use gleaner_scheduler::forecast::{Forecast, ForecastOptions, NoForecast, RunningForecast};
use gleaner_scheduler::tasks::{TaskState, TaskStates};

use super::hosts::SweepHosts;
use crate::queries::basis::FEW_TASKS;
use crate::{blocking, now};

const SHORTEST_REST: Duration = Duration::from_millis(500);
/// The rest after a forecast, in multiples of the time that it took. The submitter may be one of the hosts, so
/// forecasting gets a small share of one CPU.
const USUAL_REST: u32 = 30;
/// The rest if much more is known of costs since, other sweeps have changed, or the sweep should be over by now.
const REST_IF_STALE: u32 = 4;
/// Effort for each second that the sweep has left, as one that is over in seconds is not worth the whole effort.
const EFFORT_A_SECOND: f64 = 2000.0;
/// A forecast is not shown once this share of its slots or tasks has changed. Hosts of a large pool come and go all the
/// time, so that would never have a forecast if any change counted.
const OUTDATING_SHARE: f64 = 0.05;

#[derive(Default)]
pub(crate) struct Forecaster {
    is_busy: bool,
    latest: Option<NewForecast>,
}

/// A forecast, with what it was made from.
pub(crate) struct NewForecast {
    result: Result<Arc<Forecast>, NoForecast>,
    /// What the sweep will take of its hosts, for the forecasts of other sweeps.
    demand: SlotDemand,
    /// The moment that the forecast's times count from.
    made: Moment,
    tasks_done: usize,
    assumptions: Assumptions,
    ready: Instant,
    took: Duration,
}

/// What a forecast assumes of its sweep and of others. It is stale once this changes.
pub(crate) struct Assumptions {
    /// How often share policies, accounts and reservations have changed.
    pub(super) sharing_changes: u64,
    /// The other sweeps that are at work, each with whether its demand has been forecast.
    pub(super) others: Vec<(SweepId, bool)>,
    pub(super) scope: Scope,
}

/// The hosts and tasks that a forecast is for.
pub(crate) struct Scope {
    /// The slots of each of the sweep's hosts, which are none unless it is in use.
    slots: Vec<u32>,
    open: usize,
    cancelled: usize,
}

impl Scope {
    pub(super) fn of(hosts: &SweepHosts, states: &TaskStates) -> Self {
        Self {
            slots: hosts.iter().map(|(_, host)| host.estimate().map_or(0, |it| it.capacity.slots)).collect(),
            open: states.open_count(),
            cancelled: states.count(TaskState::Cancelled),
        }
    }

    /// Whether a forecast for this scope is wrong for the `present` one, and not just old.
    fn is_outdated_by(&self, present: &Self) -> bool {
        let slots: f64 = self.slots.iter().copied().map(f64::from).sum();
        let changed: f64 = self.slots.iter().zip(&present.slots).map(|(&was, &is)| f64::from(was.abs_diff(is))).sum();
        let cancelled = present.cancelled.abs_diff(self.cancelled) as f64;
        changed >= OUTDATING_SHARE * slots.max(1.0) || cancelled >= OUTDATING_SHARE * self.open.max(1) as f64
    }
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

    /// The same, unless it is known to be wrong for the `present` hosts and tasks.
    pub(super) fn current(&self, present: &Scope) -> Option<(&Arc<Forecast>, Moment)> {
        self.latest.as_ref().filter(|latest| !latest.assumptions.scope.is_outdated_by(present))?;
        self.forecast()
    }

    /// Whether the sweep's demand comes from a forecast, and is not guessed.
    pub(crate) fn knows_demand(&self) -> bool {
        self.latest.as_ref().is_some_and(|latest| !latest.demand.is_guess)
    }

    /// The latest demand, less what a sweep that holds `held` slots has worked off since.
    pub(super) fn demand_left(&self, held: f64) -> Option<SlotDemand> {
        let latest = self.latest.as_ref()?;
        let worked_off = (now() - latest.made) * (held / latest.demand.slots).min(1.0);
        Some(latest.demand.clone().after(worked_off))
    }

    pub(super) fn is_due(&self, tasks_done: usize, assumptions: &Assumptions) -> bool {
        if self.is_busy {
            return false;
        }
        let Some(latest) = &self.latest else { return true };
        let median = latest.result.as_ref().map(|forecast| forecast.distribution.quantile(Probability::P50));
        let is_overtaken = median.is_ok_and(|median| now() - latest.made > median);
        let Assumptions { sharing_changes, others, scope } = &latest.assumptions;
        let is_sharing_new = (sharing_changes, others) != (&assumptions.sharing_changes, &assumptions.others);
        let knows_more =
            tasks_done > if latest.tasks_done < FEW_TASKS { latest.tasks_done } else { 2 * latest.tasks_done };
        let rest = if scope.is_outdated_by(&assumptions.scope) {
            // Users see no forecast until the next is made.
            Duration::ZERO
        } else if scope.slots != assumptions.scope.slots {
            latest.took
        } else if knows_more || is_overtaken || is_sharing_new {
            latest.took * REST_IF_STALE
        } else {
            latest.took * USUAL_REST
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

    fn scope(slots: [u32; 2], cancelled: usize) -> Scope {
        Scope { slots: slots.into(), open: 100 - cancelled, cancelled }
    }

    #[test]
    fn a_forecast_is_outdated_by_a_change_of_hosts_or_tasks_unless_that_is_slight() {
        let is_outdated = |slots, cancelled| scope([40, 1], 0).is_outdated_by(&scope(slots, cancelled));
        assert!(is_outdated([0, 1], 0) && is_outdated([40, 1], 5));
        assert!(!is_outdated([40, 1], 0) && !is_outdated([40, 0], 4));
        assert!(scope([0, 1], 0).is_outdated_by(&scope([1, 0], 0)));
    }

    fn assuming(slots: [u32; 2]) -> Assumptions {
        Assumptions { sharing_changes: 0, others: Vec::new(), scope: scope(slots, 0) }
    }

    /// A forecaster that has rested for so many times as long as its forecast took.
    fn after_forecast(tasks_done: usize, rest: u32) -> Forecaster {
        let took = Duration::from_secs(20);
        let mut forecaster = Forecaster::default();
        forecaster.accept(NewForecast {
            result: Err(NoForecast::Turn),
            demand: SlotDemand { futures: Vec::new(), slots: 1.0, computing: 1.0, is_guess: true },
            made: now(),
            tasks_done,
            assumptions: assuming([1, 1]),
            ready: Instant::now().checked_sub(took * rest).unwrap(),
            took,
        });
        forecaster
    }

    #[test]
    fn a_forecast_that_rests_on_few_tasks_is_stale_once_one_more_is_done() {
        let is_due = |(then, since)| after_forecast(then, REST_IF_STALE).is_due(then + since, &assuming([1, 1]));
        assert_eq!([(4, 0), (4, 1), (5, 1), (5, 6)].map(is_due), [false, true, false, true]);
    }

    #[test]
    fn a_forecast_is_made_again_as_soon_as_a_host_leaves() {
        let forecaster = after_forecast(1, 1);
        assert_eq!([[1, 1], [1, 0]].map(|hosts| forecaster.is_due(1, &assuming(hosts))), [false, true]);
    }
}
