//! A virtual sweep: what its tasks really do, and what the store keeps of it.

use std::sync::Arc;

use gleaner_model::{AttemptEnd, EndReason, HostId, MatchTable, Needs, Numbering, Seconds, TaskId, Work, Workload};
use gleaner_predict::Costs;

use super::growth::Expansion;
use crate::dispatch::{SweepDefinition, WorkerId};
use crate::engine::SchedulerConfig;
use crate::fairshare::SharePolicy;
use crate::policies::{POLICIES, Policy, Steps};
use crate::tasks::{TaskSnapshot, TaskState, TaskStates, TaskTable};

/// A task's sweep and its number there, which is what the virtual world knows it by.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Name(pub(super) usize, pub(super) usize);

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) enum Flaw {
    #[default]
    None,
    FailsOnce,
    Fails,
    LacksOutput,
}

#[derive(Clone, Debug, Default)]
pub(super) struct Task {
    pub(super) cost: Work,
    pub(super) takes: Seconds,
    pub(super) needs: Needs,
    /// The numbers of the tasks that it waits for.
    pub(super) after: Vec<usize>,
    pub(super) flaw: Flaw,
    /// What follows from its result, until the sweep has taken that up.
    pub(super) expansion: Option<Expansion>,
    pub(super) is_skipped: bool,
    pub(super) is_recorded: bool,
    pub(super) was_cancelled: bool,
    pub(super) met_broken_host: bool,
    /// The failures that have been stored since the user last gave the task new tries.
    pub(super) failures: u32,
}

impl Task {
    pub(super) fn of(seconds: f64) -> Self {
        Self { cost: Work(seconds), takes: Seconds(seconds), ..Self::default() }
    }

    pub(super) fn eviction(&self) -> EndReason {
        if self.needs.may_move { EndReason::Checkpointed } else { EndReason::Evicted }
    }
}

#[derive(Clone)]
pub(super) struct Sweep {
    /// Every task that the sweep has ever had, by number.
    pub(super) tasks: Vec<Task>,
    /// The number of each task that it has now, in order.
    pub(super) order: Vec<usize>,
    pub(super) numbering: Numbering,
    /// The agent of each host.
    pub(super) agents: Vec<usize>,
    /// How many slots it may have on one host.
    pub(super) limit: u32,
    pub(super) policy: Policy,
    pub(super) terms: SharePolicy,
    pub(super) matches: MatchTable,
    pub(super) workload: Arc<Workload>,
    pub(super) is_paused: bool,
    /// What sets its tasks apart from those of other sweeps.
    pub(super) key: usize,
    pub(super) longest_lease: Option<Seconds>,
    /// The latest snapshot in the store, and the ends that were stored after it.
    pub(super) snapshot: TaskSnapshot,
    pub(super) ends: Vec<(TaskId, AttemptEnd)>,
    /// What a service that started now would make of those.
    pub(super) states: TaskStates,
}

impl Sweep {
    pub(super) fn new(agents: impl IntoIterator<Item = usize>, tasks: Vec<Task>) -> Self {
        let states = TaskStates::from_iter(vec![TaskState::Waiting; tasks.len()]);
        let mut sweep = Self {
            // Ids count from the last task, so that no test can take an id for a number.
            order: (0..tasks.len()).rev().collect(),
            numbering: Numbering::default(),
            tasks,
            agents: agents.into_iter().collect(),
            limit: u32::MAX,
            policy: POLICIES[0],
            terms: SharePolicy::default(),
            matches: MatchTable::default(),
            workload: Arc::default(),
            is_paused: false,
            key: 0,
            longest_lease: None,
            snapshot: states.snapshot(),
            ends: Vec::new(),
            states,
        };
        sweep.expand();
        sweep
    }

    /// `None` for a task that was removed.
    pub(super) fn id(&self, number: usize) -> Option<TaskId> {
        self.ordinal(number).map(|ordinal| self.numbering.id(ordinal))
    }

    fn ordinal(&self, number: usize) -> Option<usize> {
        self.order.iter().position(|&other| other == number)
    }

    pub(super) fn number(&self, task: TaskId) -> usize {
        self.order[self.workload.ordinal(task)]
    }

    pub(super) fn host(&self, agent: usize) -> Option<HostId> {
        self.agents.iter().position(|&other| other == agent).map(HostId::new)
    }

    /// The task's stored state. One that was removed counts as cancelled.
    pub(super) fn state(&self, number: usize) -> TaskState {
        self.id(number).map_or(TaskState::Cancelled, |task| self.states.of(task).as_stored())
    }

    /// Makes the workload from the tasks as they are now.
    pub(super) fn expand(&mut self) {
        let mut workload = Workload::default();
        workload.matches = self.matches.clone();
        for task in self.order.iter().map(|&number| &self.tasks[number]) {
            let id = workload.push(task.cost, task.needs.clone());
            workload
                .graph
                .wait_for(id, task.after.iter().filter_map(|&first| self.ordinal(first)).map(TaskId::new).collect());
        }
        self.workload = Arc::new(workload.numbered(self.numbering.clone()));
    }

    pub(super) fn store_snapshot(&mut self, snapshot: TaskSnapshot) {
        self.snapshot = snapshot;
        self.ends.clear();
        self.recover();
    }

    pub(super) fn store_end(&mut self, task: TaskId, end: AttemptEnd) {
        self.ends.push((task, end));
        self.recover();
    }

    fn recover(&mut self) {
        let states = TaskStates::recover(&self.snapshot, self.workload.id_count(), self.ends.iter().copied()).unwrap();
        self.states = TaskTable::new(self.workload.clone(), states).into_states();
    }

    pub(super) fn definition(&self) -> SweepDefinition {
        let key = self.key;
        let order = self.order.clone();
        let workload = self.workload.clone();
        SweepDefinition {
            workload: self.workload.clone(),
            costs: Costs::default(),
            config: SchedulerConfig {
                policy: self.policy,
                budget: Steps(500),
                seed: 0,
                deadline: None,
                is_frugal: false,
            },
            workers: self.agents.iter().map(|&agent| WorkerId(agent as u32)).collect(),
            identify: Arc::new(move |task: TaskId| format!("{key} {}", order[workload.ordinal(task)])),
        }
    }
}
