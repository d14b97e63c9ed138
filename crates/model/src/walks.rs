//! Walks through a workload's dependencies. Each passes a gate once, and so takes linear time.

use super::{GateId, Graph, TaskId, Workload};

/// Tells which tasks are ready: those that wait for none that is still to be passed.
pub struct Frontier<'a> {
    graph: &'a Graph,
    /// How many tasks each gate still waits for.
    gates: Vec<u32>,
    /// How many gates each task still waits at.
    tasks: Vec<u32>,
}

impl<'a> Frontier<'a> {
    /// A frontier before any task is passed, and the tasks that are ready then.
    pub fn new(workload: &'a Workload) -> (Self, Vec<TaskId>) {
        let graph = &workload.graph;
        let gates = graph.gates().iter().map(|gate| gate.earlier.len() as u32).collect();
        let tasks = Vec::from_iter((0..workload.id_count()).map(|id| graph.awaited_by(TaskId::new(id)).len() as u32));
        let ready = workload.tasks().filter(|task| tasks[task.index()] == 0).collect();
        (Self { graph, gates, tasks }, ready)
    }

    /// Counts the task as done, and returns the tasks that waited only for it.
    pub fn pass(&mut self, task: TaskId) -> Vec<TaskId> {
        let is_last = |count: &mut u32| {
            *count -= 1;
            *count == 0
        };
        let mut freed = Vec::new();
        for &gate in self.graph.held_by(task).iter().filter(|gate| is_last(&mut self.gates[gate.index()])) {
            freed.extend(self.graph.gate(gate).later.iter().filter(|later| is_last(&mut self.tasks[later.index()])));
        }
        freed
    }
}

impl Workload {
    /// The tasks, each after all that it waits for. Those in or behind a cycle are left out.
    pub fn in_order(&self) -> Vec<TaskId> {
        let (mut frontier, mut order) = Frontier::new(self);
        let mut next = 0;
        while let Some(&task) = order.get(next) {
            order.extend(frontier.pass(task));
            next += 1;
        }
        order
    }

    /// Computes a value for each task from the greatest value among the tasks that it waits for.
    pub fn forwards<T: Copy + Ord + Default>(&self, value: impl FnMut(TaskId, Option<T>) -> T) -> Vec<T> {
        self.spread(self.in_order().into_iter(), [Graph::awaited_by, Graph::held_by], value)
    }

    /// Computes a value for each task from the greatest value among the tasks that wait for it.
    pub fn backwards<T: Copy + Ord + Default>(&self, value: impl FnMut(TaskId, Option<T>) -> T) -> Vec<T> {
        self.spread(self.in_order().into_iter().rev(), [Graph::held_by, Graph::awaited_by], value)
    }

    fn spread<T: Copy + Ord + Default>(
        &self,
        order: impl Iterator<Item = TaskId>,
        [from, to]: [fn(&Graph, TaskId) -> &[GateId]; 2],
        mut value: impl FnMut(TaskId, Option<T>) -> T,
    ) -> Vec<T> {
        let mut values = vec![T::default(); self.id_count()];
        let mut gates = vec![None; self.graph.gates().len()];
        for task in order {
            let own = value(task, from(&self.graph, task).iter().filter_map(|gate| gates[gate.index()]).max());
            for gate in to(&self.graph, task) {
                gates[gate.index()] = gates[gate.index()].max(Some(own));
            }
            values[task.index()] = own;
        }
        values
    }
}
