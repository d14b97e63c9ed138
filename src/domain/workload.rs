//! Tasks as a scheduler sees them: costs, constraints and dependencies, in a few bytes each.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::{Bytes, Grid, HostId, ProgramId, Seconds, TaskId, Work};

#[derive(Clone, Debug, Default)]
pub(crate) struct Workload {
    demands: Vec<Demand>,
    before: BTreeMap<TaskId, Vec<TaskId>>,
    after: BTreeMap<TaskId, Vec<TaskId>>,
}

#[derive(Clone, Debug)]
pub(crate) struct Demand {
    /// The mean cost. When that is relative, only its ratio to other tasks' means anything.
    pub(crate) cost: Work,
    /// Its number in its grid.
    pub(crate) point: u32,
    /// Shared between neighbours, as a sweep's tasks seldom differ in it.
    pub(crate) needs: Arc<Needs>,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Needs {
    pub(crate) program: ProgramId,
    /// The same for all tasks of a program.
    pub(crate) grid: Option<Arc<Grid>>,
    pub(crate) certainty: Certainty,
    pub(crate) cpus: u32,
    pub(crate) memory: Bytes,
    /// The allowed hosts, sorted; `None` allows all.
    pub(crate) hosts: Option<Vec<HostId>>,
    /// Idle time on particular hosts, whatever their speed; sorted by host.
    pub(crate) host_costs: Vec<(HostId, Seconds)>,
    /// Higher runs first.
    pub(crate) priority: i32,
    pub(crate) retries: u32,
    /// Whether two attempts may run side by side.
    pub(crate) may_copy: bool,
    /// It saves a checkpoint when asked.
    pub(crate) may_move: bool,
}

/// How much a task's stated cost says.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Certainty {
    Exact,
    /// Lognormal, with this deviation of its logarithm.
    Guess(f64),
    /// Its scale has to be learned.
    Relative,
}

impl Default for Needs {
    fn default() -> Self {
        Self {
            program: ProgramId::default(),
            grid: None,
            certainty: Certainty::Exact,
            cpus: 1,
            memory: Bytes(0),
            hosts: None,
            host_costs: Vec::new(),
            priority: 0,
            retries: 0,
            may_copy: false,
            may_move: false,
        }
    }
}

impl Needs {
    pub(crate) fn allows(&self, host: HostId) -> bool {
        self.hosts.as_ref().is_none_or(|hosts| hosts.binary_search(&host).is_ok())
    }

    pub(crate) fn cost_on(&self, host: HostId) -> Option<Seconds> {
        let found = self.host_costs.binary_search_by_key(&host, |&(host, _)| host).ok()?;
        Some(self.host_costs[found].1)
    }

    /// Any one slot of any host will do, and only its speed matters.
    pub(crate) fn is_plain(&self) -> bool {
        self.cpus == 1 && self.memory.0 == 0 && self.hosts.is_none() && self.host_costs.is_empty()
    }
}

impl Workload {
    #[cfg(test)]
    pub(crate) fn push(&mut self, cost: Work, needs: Needs) -> TaskId {
        self.push_at(0, cost, needs)
    }

    pub(crate) fn push_at(&mut self, point: u32, cost: Work, needs: Needs) -> TaskId {
        let shared = self.demands.last().map(|last| &last.needs).filter(|last| ***last == needs).cloned();
        self.demands.push(Demand { cost, point, needs: shared.unwrap_or_else(|| Arc::new(needs)) });
        TaskId::new(self.demands.len() - 1)
    }

    /// Makes `task` wait for `earlier`, which holds no repeats. Called at most once for a task.
    pub(crate) fn wait_for(&mut self, task: TaskId, earlier: Vec<TaskId>) {
        if !earlier.is_empty() {
            earlier.iter().for_each(|&first| self.after.entry(first).or_default().push(task));
            self.before.insert(task, earlier);
        }
    }

    pub(crate) fn len(&self) -> usize {
        self.demands.len()
    }

    pub(crate) fn tasks(&self) -> impl DoubleEndedIterator<Item = TaskId> + ExactSizeIterator + use<> {
        (0..self.len()).map(TaskId::new)
    }

    pub(crate) fn demand(&self, task: TaskId) -> &Demand {
        &self.demands[task.index()]
    }

    pub(crate) fn demands(&self) -> &[Demand] {
        &self.demands
    }

    pub(crate) fn before(&self, task: TaskId) -> &[TaskId] {
        self.before.get(&task).map_or(&[], Vec::as_slice)
    }

    pub(crate) fn after(&self, task: TaskId) -> &[TaskId] {
        self.after.get(&task).map_or(&[], Vec::as_slice)
    }

    pub(crate) fn has_dependencies(&self) -> bool {
        !self.before.is_empty()
    }

    /// The tasks, each after all that it waits for. Those in or behind a cycle are left out.
    pub(crate) fn in_order(&self) -> Vec<TaskId> {
        let mut waits: Vec<usize> = self.tasks().map(|task| self.before(task).len()).collect();
        let mut order: Vec<TaskId> = self.tasks().filter(|task| waits[task.index()] == 0).collect();
        let mut next = 0;
        while let Some(&task) = order.get(next) {
            for &later in self.after(task) {
                waits[later.index()] -= 1;
                if waits[later.index()] == 0 {
                    order.push(later);
                }
            }
            next += 1;
        }
        order
    }

    /// As if no cost had been stated.
    pub(crate) fn without_costs(&self) -> Self {
        let mut blank = Self { demands: Vec::new(), before: self.before.clone(), after: self.after.clone() };
        for Demand { point, needs, .. } in &self.demands {
            blank.push_at(
                *point,
                Work(1.0),
                Needs { certainty: Certainty::Relative, host_costs: Vec::new(), ..Needs::clone(needs) },
            );
        }
        blank
    }

    /// Only `tasks`, which are sorted, numbered anew. The others count as done.
    pub(crate) fn subset(&self, tasks: &[TaskId]) -> Self {
        let demands = tasks.iter().map(|&task| self.demand(task).clone()).collect();
        let mut subset = Self { demands, ..Self::default() };
        for (index, &task) in tasks.iter().enumerate() {
            let earlier = self.before(task).iter().filter_map(|first| tasks.binary_search(first).ok());
            subset.wait_for(TaskId::new(index), earlier.map(TaskId::new).collect());
        }
        subset
    }
}
