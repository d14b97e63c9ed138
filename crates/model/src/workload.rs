//! Tasks as a scheduler sees them: costs, constraints and dependencies, in a few bytes each.

use std::sync::Arc;

use super::{
    Bytes, Division, FileGraph, GpuSet, Gpus, Graph, Grid, HostId, MatchTable, Neighbours, Numbering, ProgramId,
    Requirements, RequirementsId, Seconds, TaskId, Work,
};

/// A sweep's tasks, in the order of its files.
///
/// A policy is always given a workload whose numbering is plain, so its ids run from 0 to `len`. Any other code keeps
/// a list by id at the length `id_count`.
#[derive(Clone, Debug, Default)]
pub struct Workload {
    /// Each task's demand, by its ordinal.
    demands: Vec<TaskDemand>,
    numbering: Numbering,
    pub graph: Graph,
    pub file_graph: FileGraph,
    pub matches: MatchTable,
    /// The time before which each task cannot start, as it waits for a task that is running. Empty if there is none.
    pub releases: Vec<Seconds>,
}

#[derive(Clone, Debug)]
pub struct TaskDemand {
    /// The mean cost. When that is relative, only its ratio to other tasks' means anything.
    pub cost: Work,
    /// The task's number in its grid of parameters.
    pub point: u32,
    /// Neighbours share their needs, as a sweep's tasks seldom differ in them.
    pub needs: Arc<Needs>,
}

/// All that the scheduler has to know of a task besides its cost.
#[derive(Clone, Debug, PartialEq)]
pub struct Needs {
    pub program: ProgramId,
    /// The parameters that the task is one point of. All tasks of a program have the same grid.
    pub grid: Option<Arc<Grid>>,
    pub certainty: Certainty,
    /// The idle time after which an attempt is ended, if that is a fixed one.
    pub timeout: Option<Seconds>,
    pub cpus: u32,
    pub memory: Bytes,
    /// The allowed hosts, sorted; `None` allows all.
    pub hosts: Option<Vec<HostId>>,
    /// What else the task asks of a host.
    pub requirements: Option<RequirementsId>,
    /// Idle time on particular hosts, whatever their speed; sorted by host.
    pub host_costs: Vec<(HostId, Seconds)>,
    /// A task with a higher priority runs first.
    pub priority: i32,
    pub retries: u32,
    /// Whether two attempts may run side by side.
    pub may_copy: bool,
    /// Whether a starved attempt may be stopped, so that the task begins again on another host.
    pub may_restart: bool,
    /// Whether the task can go on from a checkpoint on another host.
    pub may_move: bool,
    /// How long the task may take to save a checkpoint, if it saves one.
    pub checkpoint_grace: Option<Seconds>,
    /// Present if the task is a split, whose work is cut into chunks.
    pub division: Option<Division>,
}

/// How much a task's stated cost says.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Certainty {
    Exact,
    /// Lognormal, with this deviation of its logarithm.
    Guess(f64),
    /// The cost is only a proportion, whose scale has to be learned.
    Relative,
}

impl Default for Needs {
    fn default() -> Self {
        Self {
            program: ProgramId::default(),
            grid: None,
            certainty: Certainty::Exact,
            timeout: None,
            cpus: 1,
            memory: Bytes(0),
            hosts: None,
            requirements: None,
            host_costs: Vec::new(),
            priority: 0,
            retries: 0,
            may_copy: false,
            may_restart: false,
            may_move: false,
            checkpoint_grace: None,
            division: None,
        }
    }
}

impl Needs {
    pub fn allows(&self, host: HostId) -> bool {
        self.hosts.as_ref().is_none_or(|hosts| hosts.binary_search(&host).is_ok())
    }

    pub fn cost_on(&self, host: HostId) -> Option<Seconds> {
        let found = self.host_costs.binary_search_by_key(&host, |&(host, _)| host).ok()?;
        Some(self.host_costs[found].1)
    }

    /// Whether the task can get away from a host whose owners starve it, by a copy or by a restart.
    pub fn can_escape(&self) -> bool {
        self.may_copy || self.may_restart
    }

    /// Any one slot of any host will do, and only its speed matters.
    pub fn is_plain(&self) -> bool {
        self.cpus == 1
            && self.memory.0 == 0
            && self.hosts.is_none()
            && self.requirements.is_none()
            && self.host_costs.is_empty()
    }
}

impl Workload {
    #[cfg(any(test, feature = "testing"))]
    pub fn push(&mut self, cost: Work, needs: Needs) -> TaskId {
        self.push_at(0, cost, needs)
    }

    pub fn push_at(&mut self, point: u32, cost: Work, needs: Needs) -> TaskId {
        let shared = self.demands.last().map(|last| &last.needs).filter(|last| ***last == needs).cloned();
        self.demands.push(TaskDemand { cost, point, needs: shared.unwrap_or_else(|| Arc::new(needs)) });
        TaskId::new(self.demands.len() - 1)
    }

    pub fn push_like(&mut self, model: TaskId, point: u32) {
        self.demands.push(TaskDemand { point, ..self.demand(model).clone() });
    }

    /// The number of tasks.
    pub fn len(&self) -> usize {
        self.demands.len()
    }

    pub fn is_empty(&self) -> bool {
        self.demands.is_empty()
    }

    /// The number of ids that have been given out, which includes those of dropped tasks.
    pub fn id_count(&self) -> usize {
        self.len() + self.numbering.dropped()
    }

    pub fn numbering(&self) -> &Numbering {
        &self.numbering
    }

    /// The tasks, in the order of the sweep's files.
    pub fn tasks(&self) -> impl DoubleEndedIterator<Item = TaskId> + ExactSizeIterator + use<> {
        let numbering = self.numbering.clone();
        (0..self.len()).map(move |ordinal| numbering.id(ordinal))
    }

    pub fn task_at(&self, ordinal: usize) -> Option<TaskId> {
        (ordinal < self.len()).then(|| self.numbering.id(ordinal))
    }

    /// False for a task that was dropped, or that only a later version of the sweep has.
    pub fn has(&self, task: TaskId) -> bool {
        self.ordinal(task) < self.len()
    }

    /// The task's index in the order of the sweep's files. That of a task which the workload lacks is past the end.
    #[inline]
    pub fn ordinal(&self, task: TaskId) -> usize {
        self.numbering.ordinal(task).unwrap_or(usize::MAX)
    }

    /// Those tasks, in the order of the sweep's files.
    pub fn sorted(&self, tasks: impl IntoIterator<Item = TaskId>) -> Vec<TaskId> {
        let mut tasks = Vec::from_iter(tasks);
        tasks.sort_by_key(|&task| self.ordinal(task));
        tasks
    }

    /// Where the task is among `tasks`, which are [`sorted`](Self::sorted).
    pub fn index_among(&self, tasks: &[TaskId], task: TaskId) -> Option<usize> {
        tasks.binary_search_by_key(&self.ordinal(task), |&other| self.ordinal(other)).ok()
    }

    #[inline]
    pub fn demand(&self, task: TaskId) -> &TaskDemand {
        &self.demands[self.ordinal(task)]
    }

    /// The demand of each of the [`tasks`](Self::tasks).
    pub fn demands(&self) -> &[TaskDemand] {
        &self.demands
    }

    /// Makes those tasks, in that order, the points of the grid.
    pub fn set_grid(&mut self, tasks: &[TaskId], grid: &Arc<Grid>) {
        let mut shared: Option<(Arc<Needs>, Arc<Needs>)> = None;
        for (point, &task) in (0..).zip(tasks) {
            let ordinal = self.ordinal(task);
            let demand = &mut self.demands[ordinal];
            shared.take_if(|(old, _)| !Arc::ptr_eq(old, &demand.needs));
            let with_grid = || Arc::new(Needs { grid: Some(grid.clone()), ..Needs::clone(&demand.needs) });
            demand.needs = shared.get_or_insert_with(|| (demand.needs.clone(), with_grid())).1.clone();
            demand.point = point;
        }
    }

    pub fn set_needs(&mut self, task: TaskId, needs: Arc<Needs>) {
        let ordinal = self.ordinal(task);
        self.demands[ordinal].needs = needs;
    }

    pub fn requirements(&self, task: TaskId) -> Option<&Requirements> {
        self.demand(task).needs.requirements.map(|requirements| &self.matches.requirements[requirements.index()])
    }

    pub fn gpus(&self, task: TaskId) -> Gpus {
        self.requirements(task).map_or(Gpus::NONE, |requirements| requirements.gpus)
    }

    /// The GPUs of the host that the task may be granted.
    pub fn allowed_gpus(&self, task: TaskId, host: HostId) -> GpuSet {
        self.demand(task)
            .needs
            .requirements
            .map_or(GpuSet::default(), |requirements| self.matches.allowed_gpus(requirements, host))
    }

    pub fn uses_resources(&self, task: TaskId) -> bool {
        self.requirements(task).is_some_and(|requirements| !requirements.uses.is_empty())
    }

    pub fn uses_consumables(&self, task: TaskId) -> bool {
        self.requirements(task).is_some_and(Requirements::uses_consumables)
    }

    /// The host is among those allowed, and meets the task's requirements.
    pub fn allows(&self, needs: &Needs, host: HostId) -> bool {
        needs.allows(host)
            && needs.requirements.is_none_or(|requirements| self.matches.rank(requirements, host).is_some())
    }

    /// How many such tasks the host's GPUs can take at once.
    pub fn tasks_that_fit_gpus(&self, needs: &Needs, host: HostId) -> u32 {
        let gpus = |requirements: RequirementsId| self.matches.requirements[requirements.index()].gpus;
        needs.requirements.map_or(u32::MAX, |requirements| {
            gpus(requirements).tasks_that_fit(self.matches.allowed_gpus(requirements, host).count())
        })
    }

    /// The tasks that this one waits for. To ask this of every task can take quadratic time. The walks in `walks.rs` do not.
    pub fn before(&self, task: TaskId) -> Neighbours<'_> {
        self.graph.before(task)
    }

    pub fn after(&self, task: TaskId) -> Neighbours<'_> {
        self.graph.after(task)
    }

    pub fn has_dependencies(&self) -> bool {
        !self.graph.gates().is_empty()
    }

    /// Whether a task may have to wait for anything but a slot.
    pub fn has_waits(&self) -> bool {
        self.has_dependencies()
            || !self.releases.is_empty()
            || self.file_graph.takes_time()
            || self.matches.uses_consumables()
    }

    /// The workload with every dependency turned round, and no files.
    pub fn reversed(&self) -> Self {
        Self {
            demands: self.demands.clone(),
            numbering: self.numbering.clone(),
            graph: self.graph.reversed(),
            matches: self.matches.clone(),
            ..Self::default()
        }
    }

    /// Has the program's tasks need at least this much memory.
    pub fn raise_memory(&mut self, program: ProgramId, memory: Bytes) {
        for alike in self.demands.chunk_by_mut(|one, next| Arc::ptr_eq(&one.needs, &next.needs)) {
            if alike[0].needs.program == program && alike[0].needs.memory < memory {
                let needs = Arc::new(Needs { memory, ..Needs::clone(&alike[0].needs) });
                for demand in alike {
                    demand.needs = needs.clone();
                }
            }
        }
    }

    /// The workload as if no cost had been stated.
    pub fn without_costs(&self) -> Self {
        let mut blank = Self {
            numbering: self.numbering.clone(),
            graph: self.graph.clone(),
            file_graph: self.file_graph.clone(),
            matches: self.matches.clone(),
            ..Self::default()
        };
        for TaskDemand { point, needs, .. } in &self.demands {
            blank.push_at(
                *point,
                Work(1.0),
                Needs {
                    certainty: Certainty::Relative,
                    host_costs: Vec::new(),
                    division: needs.division.map(|division| Division { startup: None, ..division }),
                    ..Needs::clone(needs)
                },
            );
        }
        blank
    }

    /// The workload of only `tasks`, which are [`sorted`](Self::sorted), with a plain numbering. The others count as done.
    pub fn subset(&self, tasks: &[TaskId]) -> Self {
        let demands = tasks.iter().map(|&task| self.demand(task).clone()).collect();
        self.with_ids(demands, Numbering::default(), |task| self.index_among(tasks, task).map(TaskId::new))
    }

    /// The same tasks with the ids of that numbering, which [`fits`](Numbering::fits) them.
    pub fn numbered(&self, numbering: Numbering) -> Self {
        self.with_ids(self.demands.clone(), numbering.clone(), |task| Some(numbering.id(self.ordinal(task))))
    }

    fn with_ids(
        &self,
        demands: Vec<TaskDemand>,
        numbering: Numbering,
        id_of: impl Fn(TaskId) -> Option<TaskId>,
    ) -> Self {
        Self {
            demands,
            numbering,
            graph: self.graph.with_ids(&id_of),
            file_graph: self.file_graph.with_ids(&id_of),
            matches: self.matches.clone(),
            releases: Vec::new(),
        }
    }
}
