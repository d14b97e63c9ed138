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
    /// Its host's id in this sweep, if it is in it.
    pub host: Option<HostId>,
    pub stated: Work,
    pub had_unit: bool,
    pub speed: Speed,
    pub took: ResourceUsage,
    /// It ran this very command in this folder, and not just one like it.
    pub is_same: bool,
}

/// `demands` are the program's tasks in this sweep, or one of each cost. `None` if no record applies to them.
pub(super) fn profile(demands: &[&TaskDemand], mut records: Vec<PastRun>) -> Option<Profile> {
    let needs = &demands.first()?.needs;
    let mut costs: Vec<Work> = demands.iter().map(|demand| demand.cost).collect();
    costs.sort();
    costs.dedup();
    let has_unit = needs.certainty != Certainty::Relative;
    let is_same = has_unit || records.iter().any(|record| record.is_same);
    records.retain(|record| record.is_same == is_same);
    match (needs.certainty, &costs[..]) {
        // A time that the user has changed since is a new claim, which nothing has contradicted yet.
        (Certainty::Exact, _) => {
            records.retain(|record| record.had_unit && costs.binary_search(&record.stated).is_ok())
        }
        (_, &[only]) => records.iter_mut().for_each(|record| record.stated = only),
        // Proportions carry over only from a sweep that also gave some.
        _ if records.iter().all(|record| record.stated == records[0].stated) => return None,
        _ => records.retain(|record| record.had_unit == has_unit),
    }
    records.retain(|record| record.stated.0 > 0.0);

    let value = |record: &PastRun, parameter: &Parameter| {
        parameter.read(&record.params.iter().find(|(name, _)| *name == parameter.name)?.1)
    };
    let values = |parameter: &Parameter| records.iter().filter_map(|record| value(record, parameter)).collect();
    let features = Features::new(needs.grid.clone(), values);
    let observations = records.iter().map(|record| {
        let mut terms = features.terms(|parameter| value(record, parameter));
        terms[Features::EARLIER] = 1.0;
        let PastRun { host, stated, speed, took: ResourceUsage { idle, waiting }, .. } = *record;
        Observation { terms, host, stated, speed, idle, waiting }
    });
    let observations: Vec<Observation> = observations.collect();
    let drift = if is_same { DRIFT } else { DRIFT_IF_ALIKE };
    (!observations.is_empty()).then(|| Profile::new(features, needs.certainty, observations, drift))
}
