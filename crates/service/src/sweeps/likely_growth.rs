//! A growing sweep as it is likely to turn out, so that a forecast can count the tasks that are not known yet.

use std::collections::BTreeSet;
use std::sync::Arc;

use gleaner_api::documents::count;
use gleaner_model::{Environment, Numbering, TaskId};
use gleaner_predict::PoolForecast;
use gleaner_scheduler::fairshare::SlotDemand;
use gleaner_scheduler::forecast::{Coverage, ExpectedGrowth, Forecast, ForecastOptions, NoForecast, RunningForecast};
use gleaner_scheduler::tasks::{TaskState, TaskStates};
use gleaner_spec::{Ground, PartKind, Sweep, SweepSource};
use gleaner_store::{Description, Store, StoreError};
use serde::de::IgnoredAny;
use tracing::debug;

use crate::now;
use crate::submit::revision::TaskIndex;
use crate::submit::version::{LoadedSweep, SweepVersion};
use crate::sweeps::profiles::past_costs;

/// Each guess may bring more pending parts, and the sweep is read again for those.
const MOST_READINGS: usize = 20;

/// A sweep with guesses in place of its missing findings. Known tasks keep their ids.
pub struct LikelySweep {
    pub sweep: Arc<Sweep>,
    pub growth: ExpectedGrowth,
}

/// What a forecast of only the tasks that can run now leaves out.
pub(crate) fn beyond_open_tasks(sweep: &Sweep, states: &TaskStates) -> Option<String> {
    let deferred = Some(states.count(TaskState::Deferred)).filter(|&tasks| tasks > 0);
    let deferred = deferred.map(|tasks| format!("{} waiting for a pending part", count(tasks, "task")));
    [sweep.unknown(), deferred].into_iter().flatten().reduce(|unknown, deferred| format!("{unknown}, and {deferred}"))
}

impl LikelySweep {
    /// `known` is the sweep as the source gives it.
    pub fn of(
        known: Arc<Sweep>,
        mut source: SweepSource,
        environment: &Environment,
        store: Option<&Store>,
    ) -> Result<Self, StoreError> {
        if known.pending_parts().is_empty() {
            return Ok(Self { sweep: known, growth: ExpectedGrowth::default() });
        }
        let past = store.map(|store| store.growth().past_findings(&known.files)).transpose()?.unwrap_or_default();
        let mut sweep = known.clone();
        let mut grounds = BTreeSet::new();
        // A repeat's doubt outweighs that of the parts in its rounds.
        let mut scales = [Vec::new(), Vec::new()];
        for _ in 0..MOST_READINGS {
            let mut guesses = Vec::new();
            for part in sweep.pending_parts() {
                if let Some(guess) = part.guess(source.findings(), &past) {
                    source.record(part.key(), guess.finding);
                    guesses.push((part.kind(), guess.ground, guess.scales));
                }
            }
            // A guess from another run may not fit the sweep's files as they are now.
            let Some(Ok(next)) = (!guesses.is_empty()).then(|| source.load(environment)) else { break };
            sweep = next.into();
            for (kind, ground, own) in guesses.into_iter().filter(|(kind, ..)| *kind != PartKind::Condition) {
                grounds.insert(ground);
                scales[usize::from(kind != PartKind::Rounds)].push(own);
            }
        }
        let known = LoadedSweep::of(known);
        let likely = LoadedSweep::of(sweep.numbered(Numbering::default()));
        let ids = TaskIndex::all_of(&known);
        let id_count = known.sweep.workload.id_count();
        let sweep = likely
            .sweep
            .clone()
            .numbered(Numbering::next(likely.identities.all().iter().map(|it| ids.find(it)), id_count));
        let guessed = Vec::from_iter(sweep.workload.tasks().filter(|task| task.index() >= id_count));
        let scales = scales.into_iter().find(|scales| !scales.is_empty()).unwrap_or_default();
        let mean = |future: usize| scales.iter().map(|own| own[future]).sum::<f64>() / scales.len() as f64;
        let coverage = Coverage { left_out: sweep.unknown(), guessed: in_words(guessed.len(), &grounds) };
        let scales = if scales.is_empty() { Vec::new() } else { (0..scales[0].len()).map(mean).collect() };
        Ok(Self { sweep, growth: ExpectedGrowth { coverage, guessed, scales } })
    }
}

fn in_words(tasks: usize, grounds: &BTreeSet<Ground>) -> Option<String> {
    let grounds = grounds.iter().map(|ground| match ground {
        Ground::Given => "the number of rounds that is given",
        Ground::LastRun => "the last run",
        Ground::Siblings => "the parts that are known",
        Ground::Trend => "the trend of the value in `until`",
        Ground::RoundsSoFar => "the number of rounds so far",
    });
    (tasks > 0)
        .then(|| format!("{} yet to come, going by {}", count(tasks, "task"), Vec::from_iter(grounds).join(" and ")))
}

/// Forecasts one version of a live sweep with what it is likely to grow by.
#[derive(Clone)]
pub(crate) struct GrowingForecaster {
    pub(crate) version: Arc<SweepVersion>,
    pub(crate) store: Arc<Store>,
}

impl GrowingForecaster {
    /// `running` has the tasks that can run now. If the others' costs are not known, the forecast is of those alone.
    pub(crate) fn forecast(
        &self,
        running: RunningForecast,
        loads: &PoolForecast,
        options: ForecastOptions,
    ) -> (Result<Forecast, NoForecast>, SlotDemand) {
        let whole = self.with_likely_growth(&running).map(|whole| whole.forecast(loads, options));
        whole.filter(|(forecast, _)| forecast.is_ok()).unwrap_or_else(|| running.forecast(loads, options))
    }

    fn with_likely_growth(&self, running: &RunningForecast) -> Option<RunningForecast> {
        let Self { version, store } = self;
        if version.sweep.pending_parts().is_empty() {
            return None;
        }
        let guess = || {
            let Description::<IgnoredAny> { source, environment, .. } = store.sweeps().description(version.id)?;
            LikelySweep::of(version.sweep.clone(), source, &environment, Some(store))
        };
        let guessed = || guess().inspect_err(|error| debug!(%error, "cannot guess how a sweep will grow")).ok();
        let LikelySweep { sweep, growth } = version.likely.get_or_init(guessed).as_ref()?;
        let states = TaskStates::of_each(&sweep.workload, |task: TaskId| match running.engine.states().of(task) {
            _ if sweep.skip_reason(task).is_some() => TaskState::Skipped,
            TaskState::Deferred | TaskState::Dropped => TaskState::Waiting,
            state => state,
        });
        let is_contacted = |host: &gleaner_model::Host| host.unusable.is_none();
        let costs =
            past_costs(sweep, &sweep.workload, |task| Some(sweep.program(task)), is_contacted, store, None, now());
        running.with_tasks(sweep.workload.clone(), costs, states, growth.clone())
    }
}
