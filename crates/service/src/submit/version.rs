//! One version of a sweep: all that its attempts share, and that stays the same until tasks or hosts are added.

use std::sync::{Arc, OnceLock};

use gleaner_model::{Bytes, Environment, FileId, Numbering, SweepId, TaskId, Workload};
use gleaner_predict::Costs;
use gleaner_scheduler::dispatch::{SweepDefinition, WorkerId};
use gleaner_scheduler::engine::SchedulerConfig;
use gleaner_scheduler::tasks::{TaskState, TaskStates};
use gleaner_spec::{Sweep, TaskOverride};
use gleaner_store::{Store, StoreError, SweepRecord};

use crate::data::cached_inputs::{InputIndex, distinct_size};
use crate::data::host_cache::Pins;
use crate::data::inputs::SweepInputs;
use crate::data::links::MeasuredLinks;
use crate::data::project::clashes::Clashes;
use crate::data::scratch::Scratch;
use crate::now;
use crate::submit::identity::Identities;
use crate::sweeps::folders::Folders;
use crate::sweeps::likely_growth::LikelySweep;
use crate::sweeps::observations::Observations;
use crate::sweeps::profiles::{ProgramVersions, past_costs};
use crate::workers::probe::programs;

pub(crate) struct SweepVersion {
    pub(crate) id: SweepId,
    /// The name of the sweep's folders on hosts.
    pub(crate) folder_name: String,
    pub(crate) sweep: Arc<Sweep>,
    /// The sweep's workload, with its files if moving those takes long enough to plan for.
    workload: Arc<Workload>,
    pub(crate) identities: Arc<Identities>,
    pub(crate) inputs: Arc<SweepInputs>,
    pub(crate) folders: Folders,
    /// The git commit that the inputs were taken at.
    pub(crate) commit: Option<String>,
    pub(crate) scratch: Scratch,
    pub(crate) environment: Arc<Environment>,
    pub(crate) program_versions: Arc<ProgramVersions>,
    /// What earlier sweeps have shown of the tasks' costs.
    pub(crate) costs: Costs,
    /// What they have shown of the hosts' links, and of the tasks' failures and outputs.
    pub(crate) links: MeasuredLinks,
    pub(crate) recalled: Observations,
    /// The workload's inputs, if it has its files.
    input_index: InputIndex,
    /// The size of the inputs, if it does not.
    unplanned_inputs: Bytes,
    /// Programs that hosts should have, and whether those are all that the tasks use.
    pub(crate) programs: (Vec<String>, bool),
    /// How many CPUs the open tasks could keep busy at once.
    pub(crate) most_cpus: u32,
    pub(crate) pins: Pins,
    pub(crate) clashes: Arc<Clashes>,
    /// What it is likely to grow to, once a forecast has asked.
    pub(crate) likely: OnceLock<Option<LikelySweep>>,
}

pub(crate) fn folder_name_on_hosts(identity: &str, sweep: SweepId) -> String {
    format!("{identity}-{}", sweep.0)
}

/// A loaded sweep, with each task's identity.
#[derive(Clone)]
pub(crate) struct LoadedSweep {
    pub(crate) sweep: Arc<Sweep>,
    pub(crate) identities: Arc<Identities>,
}

impl LoadedSweep {
    pub(crate) fn of(sweep: Arc<Sweep>) -> Self {
        Self { identities: Identities::new(sweep.clone()).into(), sweep }
    }

    /// `sweep` has the same tasks, and was loaded again for more hosts.
    pub(crate) fn with_hosts_of(&self, sweep: Sweep) -> Self {
        self.with_sweep(sweep.into())
    }

    /// The same tasks with the ids of that numbering.
    pub(crate) fn numbered(&self, numbering: Numbering) -> Self {
        self.with_sweep(self.sweep.clone().numbered(numbering))
    }

    pub(crate) fn overridden(&self, overrides: &[TaskOverride]) -> Self {
        self.with_sweep(self.sweep.clone().overridden(overrides))
    }

    fn with_sweep(&self, sweep: Arc<Sweep>) -> Self {
        Self { identities: self.identities.for_sweep(sweep.clone()).into(), sweep }
    }
}

impl SweepVersion {
    /// `kept` has the former version's programs, if this one keeps its inputs.
    pub(crate) fn new(
        record: &SweepRecord,
        loaded: LoadedSweep,
        states: &TaskStates,
        inputs: Arc<SweepInputs>,
        kept: &ProgramVersions,
        environment: Environment,
        store: &Store,
    ) -> Result<Self, StoreError> {
        let links = MeasuredLinks::recall(&loaded.sweep, Some(store));
        let done = Vec::from_iter(states.tasks_where(TaskState::has_result));
        let recalled = Observations::recall(&loaded, &done, &links.storage(&loaded.sweep), store);
        let LoadedSweep { sweep, identities } = loaded;
        let workload = links.workload_for_running(&sweep);
        let (input_index, unplanned_inputs) = if workload.file_graph.files.is_empty() {
            (InputIndex::default(), distinct_size(&inputs.snapshot(), &sweep))
        } else {
            (InputIndex::of(&workload.file_graph, &inputs.snapshot()), Bytes(0))
        };
        let open = || states.open();
        let id = record.id;
        let program_versions = Arc::new(ProgramVersions::of(&sweep, kept));
        Ok(Self {
            id,
            folders: Folders::of(&sweep),
            commit: record.commit.clone(),
            folder_name: folder_name_on_hosts(&store.sweeps().identity()?, id),
            scratch: Scratch::of(store.home(), id),
            environment: environment.into(),
            costs: past_costs(
                &sweep,
                &sweep.workload,
                |task| program_versions.of_task(task, &sweep).cloned(),
                |host| host.unusable.is_none(),
                store,
                Some(record.submitted),
                now(),
            ),
            programs: programs(&sweep, open()),
            most_cpus: open().fold(0, |cpus, task| sweep.workload.demand(task).needs.cpus.saturating_add(cpus)),
            pins: Pins::default(),
            clashes: Arc::default(),
            likely: OnceLock::new(),
            program_versions,
            links,
            recalled,
            input_index,
            unplanned_inputs,
            workload,
            sweep,
            identities,
            inputs,
        })
    }

    /// The version as the dispatcher needs it. `workers` has the worker of each host.
    pub(crate) fn definition(&self, config: SchedulerConfig, workers: Vec<WorkerId>) -> SweepDefinition {
        let identities = self.identities.clone();
        SweepDefinition {
            workload: self.workload.clone(),
            costs: self.costs.clone(),
            config,
            workers,
            identify: Arc::new(move |task| blake3::Hash::from(identities.of(task)).to_string()),
        }
    }

    /// Whether the task runs another version of its script here than in the `former` version of the sweep.
    pub(crate) fn has_edited_script(&self, task: TaskId, former: &Self) -> bool {
        let [then, now] = [former, self].map(|it| it.program_versions.of_task(task, &it.sweep));
        then.zip(now).is_some_and(|(then, now)| then.version != now.version)
    }

    /// Whether a plan would change with what hosts' caches hold.
    pub(crate) fn plans_inputs(&self) -> bool {
        !self.input_index.is_empty()
    }

    /// The inputs that a cache with that listing holds.
    pub(crate) fn inputs_among(&self, listing: &[String]) -> Vec<FileId> {
        self.input_index.held(listing, &self.workload.file_graph)
    }

    /// About how much of the inputs that no plan counts is still to be sent for the open tasks.
    pub(crate) fn unplanned_inputs(&self, states: &TaskStates) -> Bytes {
        let unsent = self.unplanned_inputs.0.saturating_sub(self.pins.placed().0);
        let given_up = states.count(TaskState::Cancelled) + states.count(TaskState::Blocked);
        let share = states.open_count() as f64 / (states.open_count() + given_up).max(1) as f64;
        Bytes((unsent as f64 * share) as u64)
    }

    pub(crate) fn loaded(&self) -> LoadedSweep {
        LoadedSweep { sweep: self.sweep.clone(), identities: self.identities.clone() }
    }
}
