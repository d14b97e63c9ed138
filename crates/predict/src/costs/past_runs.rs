//! What earlier sweeps of a program have to say about this one.

use std::collections::BTreeSet;

use gleaner_model::{Certainty, HostId, Parameter, ResourceUsage, Speed, TaskDemand, Work};

use super::features::Features;
use super::profile::{Observation, Profile};

/// Deviations of the log cost from one sweep to the next: of the same command, and of one that is only alike.
pub(super) const DRIFT: f64 = 0.06;
const DRIFT_IF_ALIKE: f64 = 0.6;

/// A task that ended in an earlier sweep, or in this one before it was taken up again.
#[derive(Clone, Debug)]
pub struct PastRun {
    pub params: Vec<(String, String)>,
    /// The id in this sweep of the host that it ran on, if that host is in this sweep.
    pub host: Option<HostId>,
    pub stated: Work,
    pub had_unit: bool,
    pub speed: Speed,
    pub usage: ResourceUsage,
    /// Whether the task ran this very command in this folder, and not just one like it.
    pub is_same: bool,
    pub is_of_this_sweep: bool,
    pub outcome: RunOutcome,
}

/// How a past run ended, which decides what its time says about its task.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum RunOutcome {
    Finished,
    /// The task needs more than the time that it had.
    TimedOut,
    /// The time says nothing.
    Failed,
}

/// The number of the command's past runs, if all of them have failed.
pub(super) fn only_failures(past_runs: &[PastRun]) -> usize {
    let same = || past_runs.iter().filter(|run| run.is_same);
    if same().all(|run| run.outcome == RunOutcome::Failed) { same().count() } else { 0 }
}

/// The runs that make a fair sample of the program's tasks, and how far this sweep's costs may be from theirs. Runs of
/// commands that are only alike are used for want of others, unless the user has stated a time.
fn fair_sample(past_runs: Vec<PastRun>, has_unit: bool) -> (Vec<PastRun>, f64) {
    let (finished, unfinished): (Vec<_>, Vec<_>) =
        past_runs.into_iter().partition(|run| run.outcome == RunOutcome::Finished);
    let finished_tasks = BTreeSet::from_iter(finished.iter().map(|run| run.params.clone()));
    let left_by_others = BTreeSet::from_iter(unfinished.iter().filter(|run| !run.is_same).map(|run| &run.params));
    let same = || finished.iter().filter(|run| run.is_same);
    // The tasks that were run again after an edit are often the longest. They are a fair sample only with the rest.
    let are_retries = 2 * same().filter(|run| left_by_others.contains(&run.params)).count() > same().count();

    let is_cut_off = |run: &PastRun| run.outcome == RunOutcome::TimedOut && !finished_tasks.contains(&run.params);
    let mut runs = finished;
    runs.extend(unfinished.into_iter().filter(is_cut_off));
    if !are_retries && (has_unit || runs.iter().any(|run| run.is_same)) {
        runs.retain(|run| run.is_same);
    }
    let share_alike = runs.iter().filter(|run| !run.is_same).count() as f64 / runs.len().max(1) as f64;
    (runs, DRIFT.max(DRIFT_IF_ALIKE * share_alike))
}

/// A program's profile from its past runs, or `None` if none applies. `demands` are the program's tasks in this sweep,
/// or one of each cost.
pub(super) fn profile(demands: &[&TaskDemand], past_runs: Vec<PastRun>) -> Option<Profile> {
    let needs = &demands.first()?.needs;
    let mut costs: Vec<Work> = demands.iter().map(|demand| demand.cost).collect();
    costs.sort();
    costs.dedup();
    let has_unit = needs.certainty != Certainty::Relative;
    let (mut past_runs, drift) = fair_sample(past_runs, has_unit);
    match (needs.certainty, &costs[..]) {
        // A time that the user has changed since is a new claim, which nothing has contradicted yet.
        (Certainty::Exact, _) => past_runs.retain(|run| run.had_unit && costs.binary_search(&run.stated).is_ok()),
        (_, &[only]) => {
            for run in &mut past_runs {
                run.stated = only;
            }
        }
        // Proportions carry over only from a sweep that also gave some.
        _ if past_runs.iter().all(|run| run.stated == past_runs[0].stated) => return None,
        _ => past_runs.retain(|run| run.had_unit == has_unit),
    }
    past_runs.retain(|run| run.stated.0 > 0.0);

    let value = |run: &PastRun, parameter: &Parameter| {
        parameter.read(&run.params.iter().find(|(name, _)| *name == parameter.name)?.1)
    };
    let values = |parameter: &Parameter| past_runs.iter().filter_map(|run| value(run, parameter)).collect();
    let features = Features::new(needs.grid.clone(), values);
    let observations = past_runs.iter().map(|run| {
        let values = features.values(|parameter| value(run, parameter));
        let PastRun { is_of_this_sweep, is_same, host, stated, speed, usage: ResourceUsage { idle, waiting }, .. } =
            *run;
        let is_censored = run.outcome == RunOutcome::TimedOut;
        Observation { values, is_of_this_sweep, is_same, host, stated, speed, idle, waiting, is_censored }
    });
    let observations: Vec<Observation> = observations.collect();
    (!observations.is_empty()).then(|| Profile::new(features, needs.certainty, observations, drift))
}
