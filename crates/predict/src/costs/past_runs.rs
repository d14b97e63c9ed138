//! What earlier sweeps of a program have to say about this one.

use gleaner_model::{Certainty, HostId, Parameter, ResourceUsage, Speed, TaskDemand, Work};

use super::features::Features;
use super::profile::{Observation, Profile};

/// Deviations of the log cost from one sweep to the next: of the same command, and of one that is only alike.
pub(super) const DRIFT: f64 = 0.06;
const DRIFT_IF_ALIKE: f64 = 0.6;

/// A task that finished in an earlier sweep.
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
}

/// A program's profile from its past runs, or `None` if none applies. `demands` are the program's tasks in this sweep,
/// or one of each cost.
pub(super) fn profile(demands: &[&TaskDemand], mut past_runs: Vec<PastRun>) -> Option<Profile> {
    let needs = &demands.first()?.needs;
    let mut costs: Vec<Work> = demands.iter().map(|demand| demand.cost).collect();
    costs.sort();
    costs.dedup();
    let has_unit = needs.certainty != Certainty::Relative;
    let is_same = has_unit || past_runs.iter().any(|run| run.is_same);
    past_runs.retain(|run| run.is_same == is_same);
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
        let PastRun { host, stated, speed, usage: ResourceUsage { idle, waiting }, .. } = *run;
        Observation { values, is_of_this_sweep: false, host, stated, speed, idle, waiting, is_censored: false }
    });
    let observations: Vec<Observation> = observations.collect();
    let drift = if is_same { DRIFT } else { DRIFT_IF_ALIKE };
    (!observations.is_empty()).then(|| Profile::new(features, needs.certainty, observations, drift))
}
