//! A live sweep's latest forecast, and when to make the next. Forecasts are made on another thread.

use std::sync::Arc;
use std::time::{Duration, Instant};

use gleaner_model::{Moment, Probability, Seconds, SweepId};
use gleaner_predict::{LoadForecast, PoolForecast};
use gleaner_scheduler::fairshare::SlotDemand;
use gleaner_scheduler::forecast::{Forecast, ForecastOptions, NoForecast, RunningForecast};
use gleaner_scheduler::tasks::{TaskState, TaskStates};

use super::hosts::SweepHosts;
use super::likely_growth::GrowingForecaster;
use crate::queries::basis::FEW_TASKS;
use crate::queries::preview::EFFORT_IF_UNDER_WAY;
use crate::{blocking, now};

const SHORTEST_REST: Duration = Duration::from_millis(500);
/// The rest after a forecast, in multiples of the time that it took. The submitter may be one of the hosts, so
/// forecasting gets a small share of one CPU.
const USUAL_REST: u32 = 30;
/// The rest if much more is known of costs since, other sweeps have changed, or the sweep should be over by now.
const REST_IF_STALE: u32 = 4;
/// A forecast is stale once the sweep's version, or a task's overrun, has lasted this many times as long as it had then.
const AGED: f64 = 1.5;
/// A doubt that rests on a guess of another sweep's length is no news until that guess has stood for this long, or for
/// this share of the time until the deadline. A rival's first results often come sooner.
const LONGEST_GUESS: Seconds = Seconds(60.0);
const SHARE_FOR_GUESS: f64 = 1.0 / 3.0;
/// Effort for each second that the sweep has left, as one that is over in seconds is not worth the whole effort.
const EFFORT_A_SECOND: f64 = 2000.0;
/// A forecast is not shown once this share of its slots or tasks has changed. Hosts of a large pool come and go all the
/// time, so that would never have a forecast if any change counted.
const OUTDATING_SHARE: f64 = 0.05;

#[derive(Default)]
pub(crate) struct Forecaster {
    is_busy: bool,
    /// Tells its own forecasts from those that were begun for an earlier revision of the sweep.
    token: Arc<()>,
    latest: Option<NewForecast>,
    first_made: Option<Moment>,
    /// The earliest p90 of the forecasts since a task last ended, or anything else that they assume changed.
    promised_end: Option<Moment>,
    /// Since when the forecasts have rested on a guess of another sweep's length.
    guessing_since: Option<Moment>,
}

/// A forecast, with what it was made from.
pub(crate) struct NewForecast {
    token: Arc<()>,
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
    /// How many tasks are known, and how many of those are deferred.
    pub(super) known: (usize, usize),
    /// How often share policies, accounts and reservations have changed.
    pub(super) sharing_changes: u64,
    /// The other sweeps that are at work, each with whether its demand has been forecast.
    pub(super) others: Vec<(SweepId, bool)>,
    pub(super) scope: Scope,
    /// For how long the attempt that is furthest beyond its siblings has been at it.
    pub(super) overrun: Seconds,
    pub(super) is_held: bool,
}

impl Assumptions {
    fn has_same_sharing(&self, other: &Self) -> bool {
        (self.sharing_changes, &self.others) == (other.sharing_changes, &other.others)
    }

    /// Whether the sweep has gone on as it was, with no task ended.
    fn is_unchanged_in(&self, later: &Self) -> bool {
        self.has_same_sharing(later) && self.scope == later.scope && !self.is_held && !later.is_held
    }
}

/// The hosts and tasks that a forecast is for.
#[derive(PartialEq)]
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

    /// When the sweep should have been over by its recent forecasts, unless it has changed since.
    pub(super) fn promised_end(&self, present: &Scope) -> Option<Moment> {
        self.latest.as_ref().filter(|latest| latest.assumptions.scope == *present).and(self.promised_end)
    }

    /// Whether the forecast rests on a guess of another sweep's length that is too new for an alarm `at` that moment.
    pub(super) fn is_guess_new(&self, at: Moment, deadline: Moment) -> bool {
        self.guessing_since.is_some_and(|since| at - since < LONGEST_GUESS.min((deadline - since) * SHARE_FOR_GUESS))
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
        let Assumptions { scope, overrun, .. } = &latest.assumptions;
        let is_sharing_new = !latest.assumptions.has_same_sharing(assumptions);
        let has_grown = latest.assumptions.known != assumptions.known;
        let has_aged = self.first_made.is_some_and(|first| now() - first > (latest.made - first) * AGED);
        let is_further_overrun = assumptions.overrun > *overrun * AGED;
        let knows_more =
            tasks_done > if latest.tasks_done < FEW_TASKS { latest.tasks_done } else { 2 * latest.tasks_done };
        let rest = if scope.is_outdated_by(&assumptions.scope) {
            // Users see no forecast until the next is made.
            Duration::ZERO
        } else if scope.slots != assumptions.scope.slots {
            latest.took
        } else if knows_more || has_grown || is_overtaken || is_sharing_new || has_aged || is_further_overrun {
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
        growing: Option<GrowingForecaster>,
        loads: Vec<Option<LoadForecast>>,
        seed: u64,
        tasks_done: usize,
        assumptions: Assumptions,
    ) -> impl Future<Output = NewForecast> + use<> {
        self.is_busy = true;
        let made = now();
        let began = Instant::now();
        let token = self.token.clone();
        blocking(move || {
            let options = ForecastOptions::live(seed);
            let worthwhile = (model.engine.horizon().0 * EFFORT_A_SECOND) as usize;
            let effort = worthwhile.clamp(options.effort / 12, options.effort);
            // Users compare this forecast with the one that `gleaner forecast` makes.
            let options = ForecastOptions { effort, method_effort: EFFORT_IF_UNDER_WAY, ..options };
            let loads = PoolForecast::new(loads);
            let (result, demand) = match growing {
                Some(growing) => growing.forecast(model, &loads, options),
                None => model.forecast(&loads, options),
            };
            let result = result.map(Arc::new);
            NewForecast {
                token,
                result,
                demand,
                made,
                tasks_done,
                assumptions,
                ready: Instant::now(),
                took: began.elapsed(),
            }
        })
    }

    pub(super) fn has_begun(&self, forecast: &NewForecast) -> bool {
        Arc::ptr_eq(&self.token, &forecast.token)
    }

    pub(super) fn accept(&mut self, new: NewForecast) {
        self.is_busy = false;
        self.first_made.get_or_insert(new.made);
        let forecast = new.result.as_ref().ok();
        let is_unchanged = self.latest.as_ref().is_some_and(|it| it.assumptions.is_unchanged_in(&new.assumptions));
        let earlier = self.promised_end.filter(|_| is_unchanged);
        let end = forecast
            .filter(|_| !new.assumptions.is_held)
            .map(|it| new.made + it.distribution.quantile(Probability::P90));
        self.promised_end = end.map(|end| earlier.filter(|&earlier| earlier < end).unwrap_or(end));
        self.guessing_since = forecast.filter(|it| it.rests_on_guess).map(|_| self.guessing_since.unwrap_or(new.made));
        self.latest = Some(new);
    }
}

#[cfg(test)]
mod tests {
    use gleaner_predict::Distribution;
    use gleaner_scheduler::forecast::Method;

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
        Assumptions {
            known: (100, 0),
            sharing_changes: 0,
            others: Vec::new(),
            scope: scope(slots, 0),
            overrun: Seconds::ZERO,
            is_held: false,
        }
    }

    /// A forecaster that has rested for so many times as long as its forecast took.
    fn after_forecast(tasks_done: usize, rest: u32) -> Forecaster {
        let took = Duration::from_secs(20);
        let mut forecaster = Forecaster { first_made: Some(now() - Seconds::DAY), ..Forecaster::default() };
        let ready = Instant::now().checked_sub(took * rest).unwrap();
        forecaster.accept(NewForecast { made: now(), tasks_done, ready, took, ..forecast(0.0, 1e6, false) });
        forecaster
    }

    fn forecast(made: f64, left: f64, rests_on_guess: bool) -> NewForecast {
        let forecast = Forecast {
            distribution: Distribution::certain(Seconds(left)),
            method: Method::Formula,
            loads: Vec::new(),
            costs: Vec::new(),
            running: 0,
            cost_share: None,
            failures: None,
            moved: gleaner_model::Bytes(0),
            paces: None,
            rests_on_guess,
            coverage: Default::default(),
        };
        NewForecast {
            token: Arc::default(),
            result: Ok(forecast.into()),
            demand: SlotDemand { futures: Vec::new(), slots: 1.0, computing: 1.0, is_guess: true },
            made: Moment(made),
            tasks_done: 0,
            assumptions: assuming([1, 1]),
            ready: Instant::now(),
            took: Duration::ZERO,
        }
    }

    #[test]
    fn a_forecast_is_stale_once_a_young_sweep_is_older_or_a_task_overruns() {
        let mut forecaster = after_forecast(50, REST_IF_STALE);
        assert!(!forecaster.is_due(50, &assuming([1, 1])));
        assert!(forecaster.is_due(50, &Assumptions { overrun: Seconds(3.0), ..assuming([1, 1]) }));
        forecaster.first_made = Some(now() - Seconds(200.0));
        forecaster.latest.as_mut().unwrap().made = now() - Seconds(100.0);
        assert!(forecaster.is_due(50, &assuming([1, 1])));
    }

    #[test]
    fn an_end_that_keeps_being_put_off_is_remembered_until_the_sweep_changes() {
        let mut forecaster = Forecaster::default();
        [0.0, 1.0, 30.0].into_iter().for_each(|made| forecaster.accept(forecast(made, 2.0, false)));
        assert_eq!(forecaster.promised_end(&scope([1, 1], 0)), Some(Moment(2.0)));
        assert_eq!(forecaster.promised_end(&scope([1, 1], 1)), None);
        let paused = Assumptions { is_held: true, ..assuming([1, 1]) };
        forecaster.accept(NewForecast { assumptions: paused, ..forecast(31.0, 2.0, false) });
        forecaster.accept(forecast(90.0, 2.0, false));
        assert_eq!(forecaster.promised_end(&scope([1, 1], 0)), Some(Moment(92.0)));
    }

    #[test]
    fn a_guess_of_a_rivals_length_has_to_last_before_it_is_cause_for_alarm() {
        let mut forecaster = Forecaster::default();
        [100.0, 110.0].into_iter().for_each(|made| forecaster.accept(forecast(made, 1e4, true)));
        let is_new = |(at, deadline)| forecaster.is_guess_new(Moment(at), Moment(deadline));
        assert_eq!(
            [(159.0, 9e3), (161.0, 9e3), (114.0, 145.0), (116.0, 145.0)].map(is_new),
            [true, false, true, false]
        );
        forecaster.accept(forecast(111.0, 1e4, false));
        assert!(!forecaster.is_guess_new(Moment(112.0), Moment(9e3)));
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
