//! Programs' costs, on their way from one sweep through the store to the next.

use std::collections::BTreeMap;

use gleaner_model::{Certainty, HostId, Moment, ProgramId, ResourceUsage, TaskId, Workload, scatter};
use gleaner_predict::{Costs, PastRun, Placed};
use gleaner_spec::Sweep;
use gleaner_store::Store;

use crate::now;

/// About this many of a program's tasks are recorded. They are chosen beforehand, as the first to finish are the short ones.
const RECORDED: f64 = 200.0;

/// `original` gives the sweep's id for each of the workload's. A store that cannot be read gives no profile.
pub(crate) fn recall(
    sweep: &Sweep,
    workload: &Workload,
    original: impl Fn(usize) -> TaskId,
    store: &Store,
    now: Moment,
) -> Costs {
    let hosts: BTreeMap<&str, HostId> =
        sweep.hosts.iter().enumerate().map(|(index, host)| (host.name.as_str(), HostId::new(index))).collect();
    Costs::recall(workload, |example| {
        let records = store.costs().past_runs(&sweep.program(original(example)), now).unwrap_or_default();
        records
            .into_iter()
            .map(|(record, host)| PastRun { host: hosts.get(host.as_str()).copied(), ..record })
            .collect()
    })
}

/// Gathers records, to store many at once.
pub(crate) struct Recorder {
    sizes: BTreeMap<ProgramId, f64>,
    unsaved: BTreeMap<ProgramId, (TaskId, Vec<(PastRun, String)>)>,
}

impl Recorder {
    pub(crate) fn new(workload: &Workload) -> Self {
        let mut sizes = BTreeMap::new();
        workload.demands().iter().for_each(|demand| *sizes.entry(demand.needs.program).or_default() += 1.0);
        Self { sizes, unsaved: BTreeMap::new() }
    }

    pub(crate) fn note(&mut self, sweep: &Sweep, task: TaskId, placed: Placed, took: ResourceUsage) {
        let needs = &placed.demand.needs;
        let number = if needs.grid.is_some() { placed.demand.point } else { task.index() as u32 };
        if self
            .sizes
            .get(&needs.program)
            .is_some_and(|size| f64::from(scatter(number)) / f64::from(u32::MAX) * size <= RECORDED)
        {
            let ((stated, speed), had_unit) = (placed.stated(), needs.certainty != Certainty::Relative);
            let record =
                PastRun { params: sweep.task(task).params, host: None, stated, had_unit, speed, took, is_same: true };
            self.unsaved
                .entry(needs.program)
                .or_insert((task, Vec::new()))
                .1
                .push((record, sweep.hosts[placed.host.index()].name.clone()));
        }
    }

    /// Losing a profile is no reason to stop work.
    pub(crate) fn save(&mut self, sweep: &Sweep, store: &Store) {
        for (example, records) in std::mem::take(&mut self.unsaved).into_values() {
            store.costs().add(&sweep.program(example), &records, now()).ok();
        }
    }
}
