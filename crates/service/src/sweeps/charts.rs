//! What a timeline is drawn against: the sweep's first plan, and its parameters.

use std::collections::BTreeMap;
use std::sync::Arc;

use gleaner_api::documents::charts::{FirstPlan, ParameterRun};
use gleaner_model::{Parameter, Plan, Seconds, Values, Workload};
use gleaner_spec::Sweep;
use gleaner_store::SweepRecord;
use tracing::warn;

use crate::events::Event;
use crate::queries::timeline::brief;
use crate::{Service, now};

/// A larger plan is not worth its room in the store.
const MOST_BARS: usize = 250_000;

/// Encodes a plan on another thread, and has it stored. The store ignores it if the sweep has had a plan before.
pub(crate) fn store_first_plan(
    record: &SweepRecord,
    sweep: &Arc<Sweep>,
    plan: Plan,
    knows_costs: bool,
    service: &Service,
) {
    if plan.bars.len() > MOST_BARS {
        return;
    }
    let id = record.id;
    let made = now() - record.submitted;
    let sweep = sweep.clone();
    let service = service.clone();
    let presence = service.presence();
    tokio::task::spawn_blocking(move || match serde_json::to_string(&in_columns(&plan, &sweep, made, knows_costs)) {
        Ok(json) => service.post(Event::PlanEncoded { id, sweep, json, presence }),
        Err(error) => warn!(%error, "cannot store a sweep's first plan"),
    });
}

fn in_columns(plan: &Plan, sweep: &Sweep, made: Seconds, knows_costs: bool) -> FirstPlan {
    let bars = || plan.bars.iter();
    let ordinal = |task| sweep.workload.ordinal(task);
    FirstPlan {
        made: made.0,
        relative: !knows_costs,
        critical_path: plan.critical_path(&sweep.workload).into_iter().map(ordinal).collect(),
        hosts: sweep.hosts.iter().map(|host| host.name.clone()).collect(),
        task: bars().map(|bar| ordinal(bar.task)).collect(),
        host: bars().map(|bar| bar.host.index()).collect(),
        slot: bars().map(|bar| bar.slot).collect(),
        slots: bars().map(|bar| bar.width).collect(),
        start: bars().map(|bar| brief(bar.start)).collect(),
        end: bars().map(|bar| brief(bar.end)).collect(),
    }
}

/// The values of each parameter, for each run of consecutive tasks that share a grid.
pub(crate) fn parameters(workload: &Workload) -> Vec<ParameterRun> {
    let mut runs = Vec::new();
    let mut first = 0;
    for alike in workload.demands().chunk_by(|one, next| one.needs.grid == next.needs.grid) {
        let parameters = alike[0].needs.grid.iter().flat_map(|grid| &grid.0);
        runs.extend(parameters.map(|parameter| run(parameter, first, alike.len())));
        first += alike.len();
    }
    runs
}

fn run(parameter: &Parameter, first: usize, count: usize) -> ParameterRun {
    let (length, labels) = match &parameter.values {
        Values::Steps { count, .. } => (*count, None),
        Values::Numbers(numbers) => (numbers.len() as u32, None),
        Values::Labels(numbers, names) => {
            let by_number = BTreeMap::from_iter(names.iter().map(|(name, number)| (number, name.clone())));
            (numbers.len() as u32, Some(by_number.into_values().collect()))
        }
    };
    let values = (0..length).map(|index| parameter.at(index * parameter.stride)).collect();
    ParameterRun { name: parameter.name.clone(), first, count, stride: parameter.stride, values, labels }
}
