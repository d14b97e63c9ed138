//! Programs' costs, on their way from one sweep through the store to the next.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use gleaner_collectors::Machine;
use gleaner_model::{
    Access, Certainty, Host, HostId, Moment, ProgramId, ResourceUsage, Speed, TaskDemand, TaskId, Workload, scatter,
};
use gleaner_predict::{Costs, PastRun, PlacedTask, RunOutcome};
use gleaner_spec::{Program, Sweep};
use gleaner_store::Store;
use tracing::warn;

use crate::now;

/// About this many of a program's tasks are recorded. They are chosen beforehand, as the first to finish are the short
/// ones.
const RECORDED: f64 = 200.0;

/// A sweep's programs as they were when its inputs were taken. A script may be edited while its old version runs on.
#[derive(Clone, Default)]
pub(crate) struct ProgramVersions(BTreeMap<ProgramId, Program>);

impl ProgramVersions {
    /// The programs as they are now, but for those that are `kept` with an earlier version's inputs.
    pub(crate) fn of(sweep: &Sweep, kept: &Self) -> Self {
        let kept = BTreeMap::from_iter(kept.0.values().map(|it| ((&it.command, &it.script), &it.version)));
        let mut programs = BTreeMap::new();
        for (task, demand) in sweep.workload.tasks().zip(sweep.workload.demands()) {
            programs.entry(demand.needs.program).or_insert_with(|| {
                let present = sweep.program(task);
                let version = kept.get(&(&present.command, &present.script)).map_or(&present.version, |it| it).clone();
                Program { version, ..present }
            });
        }
        Self(programs)
    }

    /// The program of one of the sweep's tasks.
    pub(crate) fn of_task(&self, task: TaskId, sweep: &Sweep) -> Option<&Program> {
        sweep.workload.has(task).then(|| self.0.get(&sweep.workload.demand(task).needs.program))?
    }
}

/// What earlier sweeps have shown of the workload's programs. `program` gives that of each task of the
/// workload, and `is_contacted` says which hosts get measured. A store that cannot be read gives no profile.
pub(crate) fn past_costs(
    sweep: &Sweep,
    workload: &Workload,
    program: impl Fn(TaskId) -> Option<Program>,
    is_contacted: fn(&Host) -> bool,
    store: &Store,
    submitted: Option<Moment>,
    now: Moment,
) -> Costs {
    let hosts: BTreeMap<&str, HostId> =
        sweep.hosts.iter().enumerate().map(|(index, host)| (host.name.as_str(), HostId::new(index))).collect();
    Costs::from_past_runs(workload, submitter_speed(sweep, workload, is_contacted, store), |example| {
        let Some(program) = program(example) else { return Vec::new() };
        let records = store.costs().past_runs(&program, submitted, now).unwrap_or_else(|error| {
            warn!(%error, "cannot read what a program has cost before");
            Vec::new()
        });
        records
            .into_iter()
            .map(|(record, host)| PastRun { host: hosts.get(host.as_str()).copied(), ..record })
            .collect()
    })
}

/// The speed of this machine, on which the user has timed the tasks. `None` if no time is stated, or if no host's
/// speed is measured, so that times are for speed 1.
fn submitter_speed(
    sweep: &Sweep,
    workload: &Workload,
    is_contacted: fn(&Host) -> bool,
    store: &Store,
) -> Option<Speed> {
    static BENCHMARK: LazyLock<f64> = LazyLock::new(|| Machine::measure().speed);
    let is_measured = |host: &Host| host.speed.is_none() && is_contacted(host);
    let is_timed = |demand: &TaskDemand| demand.needs.certainty != Certainty::Relative;
    if !sweep.hosts.iter().any(is_measured) || !workload.demands().iter().any(is_timed) {
        return None;
    }
    // If this machine is a host too, both must have one figure, or its tasks would not take the time that was stated.
    let local = sweep.hosts.iter().find(|host| host.access == Access::Local && host.batch.is_none());
    let known = local.and_then(|host| {
        store.hosts().known_speed(host).inspect_err(|error| warn!(%error, "cannot read this machine's speed")).ok()?
    });
    Some(Speed(known.unwrap_or_else(|| *BENCHMARK)))
}

/// Gathers what a sample of a sweep's tasks took, to store many records at once.
pub(crate) struct CostRecorder {
    /// How many tasks each program has.
    sizes: BTreeMap<ProgramId, f64>,
    /// Each run comes with its host's name.
    unsaved: BTreeMap<ProgramId, Vec<(PastRun, String)>>,
}

impl CostRecorder {
    pub(crate) fn new(workload: &Workload) -> Self {
        let mut sizes = BTreeMap::new();
        for demand in workload.demands() {
            *sizes.entry(demand.needs.program).or_default() += 1.0;
        }
        Self { sizes, unsaved: BTreeMap::new() }
    }

    /// Notes what the task took, if it is in the sample.
    pub(crate) fn note(
        &mut self,
        sweep: &Sweep,
        task: TaskId,
        placed: PlacedTask,
        took: ResourceUsage,
        outcome: RunOutcome,
    ) {
        let needs = &placed.demand.needs;
        let number = if needs.grid.is_some() { placed.demand.point } else { task.index() as u32 };
        let draw = f64::from(scatter(number)) / f64::from(u32::MAX);
        if !self.sizes.get(&needs.program).is_some_and(|size| draw * size <= RECORDED) {
            return;
        }
        let (stated, speed) = placed.stated();
        let had_unit = needs.certainty != Certainty::Relative;
        let run = PastRun {
            params: needs.grid.as_ref().map(|grid| grid.texts(placed.demand.point)).unwrap_or_default(),
            host: None,
            stated,
            had_unit,
            speed,
            usage: took,
            is_same: true,
            is_of_this_sweep: true,
            outcome,
        };
        let unsaved = self.unsaved.entry(needs.program).or_default();
        unsaved.push((run, sweep.hosts[placed.host.index()].name.clone()));
    }

    /// Stores what has been noted. Losing a profile is no reason to stop work.
    pub(crate) fn save(&mut self, programs: &ProgramVersions, store: &Store) {
        for (program, runs) in std::mem::take(&mut self.unsaved) {
            if let Some(program) = programs.0.get(&program)
                && let Err(error) = store.costs().add(program, &runs, now())
            {
                warn!(%error, "cannot store what a program has cost");
            }
        }
    }
}
