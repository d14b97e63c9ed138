//! Programs' costs, on their way from one sweep through the store to the next.

use std::collections::BTreeMap;

use super::now;
use crate::domain::{Certainty, HostId, Moment, ProgramId, TaskId, Took, Workload};
use crate::predict::{Costs, Placed, Record};
use crate::spec::{Program, Sweep};
use crate::store::Store;

/// After this many of a program's tasks, which were spread over its parameters, ever fewer are recorded.
const RECORDED_IN_FULL: usize = 100;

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
        let records = store.costs(&sweep.program(original(example)), now).unwrap_or_default();
        records.into_iter().map(|(record, host)| Record { host: hosts.get(host.as_str()).copied(), ..record }).collect()
    })
}

/// Gathers records, to store many at once.
#[derive(Default)]
pub(super) struct Recorder(BTreeMap<ProgramId, Notes>);

struct Notes {
    program: Program,
    finished: usize,
    unsaved: Vec<(Record, String)>,
}

impl Recorder {
    pub(super) fn note(&mut self, sweep: &Sweep, task: TaskId, placed: Placed, took: Took) {
        let needs = &placed.demand.needs;
        let notes = self.0.entry(needs.program).or_insert_with(|| Notes {
            program: sweep.program(task),
            finished: 0,
            unsaved: Vec::new(),
        });
        notes.finished += 1;
        if notes.finished.is_multiple_of(notes.finished.div_ceil(RECORDED_IN_FULL).pow(2)) {
            let ((stated, speed), had_unit) = (placed.stated(), needs.certainty != Certainty::Relative);
            let record =
                Record { params: sweep.task(task).params, host: None, stated, had_unit, speed, took, is_same: true };
            notes.unsaved.push((record, sweep.hosts[placed.host.index()].name.clone()));
        }
    }

    /// Losing a profile is no reason to stop work.
    pub(super) fn save(&mut self, store: &Store) {
        for notes in self.0.values_mut().filter(|notes| !notes.unsaved.is_empty()) {
            store.add_costs(&notes.program, &std::mem::take(&mut notes.unsaved), now()).ok();
        }
    }
}
