//! What a timeline is drawn against: the sweep's first plan, and its parameters.

use std::collections::BTreeMap;
use std::sync::Arc;

use gleaner_api::documents::charts::{Curve, FirstPlan, Layout, ParameterRun};
use gleaner_model::{Parameter, Plan, Seconds, Values, Workload};
use gleaner_spec::Sweep;

use crate::core::Core;
use crate::queries::timeline::brief;
use crate::submit::version::SweepVersion;
use crate::{ServiceError, TaskList, blocking, now};

/// A larger plan is not worth its room in the store.
const MOST_BARS: usize = 250_000;

impl Core {
    /// The store ignores it if the sweep has had a plan before.
    pub(crate) fn keep_plan(&self, edition: &Arc<SweepVersion>, plan: Plan, knows_costs: bool) -> Option<()> {
        let live = self.sweeps.get(&edition.id).filter(|_| plan.bars.len() <= MOST_BARS)?;
        let (id, sweep, service) = (edition.id, edition.sweep.clone(), self.service.clone());
        let (made, presence) = (now() - live.record.submitted, service.presence());
        tokio::spawn(async move {
            let (json, sweep) =
                blocking(move || (serde_json::to_string(&in_columns(&plan, &sweep, made, knows_costs)), sweep)).await;
            service.post(move |core| {
                let is_current = core.sweeps.get(&id).is_none_or(|live| Arc::ptr_eq(&live.edition.sweep, &sweep));
                json.into_iter().filter(|_| is_current).for_each(|json| core.batch.charts().first_plan(id, json));
                drop(presence);
            });
        });
        Some(())
    }
}

fn in_columns(plan: &Plan, sweep: &Sweep, made: Seconds, knows_costs: bool) -> FirstPlan {
    let bars = || plan.bars.iter();
    FirstPlan {
        made: made.0,
        relative: !knows_costs,
        critical_path: plan.critical_path(&sweep.workload).into_iter().map(|task| task.index()).collect(),
        hosts: sweep.hosts.iter().map(|host| host.name.clone()).collect(),
        task: bars().map(|bar| bar.task.index()).collect(),
        host: bars().map(|bar| bar.host.index()).collect(),
        slot: bars().map(|bar| bar.slot).collect(),
        slots: bars().map(|bar| bar.width).collect(),
        start: bars().map(|bar| brief(bar.start)).collect(),
        end: bars().map(|bar| brief(bar.end)).collect(),
    }
}

impl TaskList {
    pub fn layout(&self) -> Result<Layout, ServiceError> {
        let (revision, _) = self.store.charts().get::<Curve>(self.record.id)?;
        let plan = self.store.charts().first_plan(self.record.id)?;
        Ok(Layout { head: self.head(), revision, plan, parameters: parameters(&self.sweep.workload) })
    }
}

fn parameters(workload: &Workload) -> Vec<ParameterRun> {
    let (mut runs, mut first) = (Vec::new(), 0);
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
