//! Which tasks wait for which. They wait at gates, so that many can wait for many without an edge for each pair.

use super::{GateId, TaskId};

#[derive(Clone, Debug, Default)]
pub struct Graph {
    gates: Vec<Gate>,
    /// The gates that each task waits at, up to the last task that has any.
    awaited: Vec<Vec<GateId>>,
    /// The gates that each task keeps shut, likewise.
    held: Vec<Vec<GateId>>,
}

/// Each of the later tasks waits for all the earlier ones.
#[derive(Clone, Debug)]
pub struct Gate {
    pub earlier: Vec<TaskId>,
    pub later: Vec<TaskId>,
}

/// The tasks on the far side of a task's gates. One that stands at several of them comes more than once.
#[derive(Clone, Copy)]
pub struct Neighbours<'a> {
    graph: &'a Graph,
    gates: &'a [GateId],
    side: fn(&Gate) -> &[TaskId],
}

impl Graph {
    /// Adds a gate that those tasks keep shut. `earlier` is not empty, and holds no repeats.
    pub fn add_gate(&mut self, earlier: Vec<TaskId>) -> GateId {
        let gate = GateId::new(self.gates.len());
        for &task in &earlier {
            note(&mut self.held, task, gate);
        }
        self.gates.push(Gate { earlier, later: Vec::new() });
        gate
    }

    pub fn wait_at(&mut self, task: TaskId, gate: GateId) {
        if !self.awaited_by(task).contains(&gate) {
            self.gates[gate.index()].later.push(task);
            note(&mut self.awaited, task, gate);
        }
    }

    /// Has the task wait for those, at a gate of its own. `earlier` holds no repeats.
    pub fn wait_for(&mut self, task: TaskId, earlier: Vec<TaskId>) {
        if !earlier.is_empty() {
            let gate = self.add_gate(earlier);
            self.wait_at(task, gate);
        }
    }

    /// All gates, by id.
    pub fn gates(&self) -> &[Gate] {
        &self.gates
    }

    pub fn gate(&self, gate: GateId) -> &Gate {
        &self.gates[gate.index()]
    }

    pub fn awaited_by(&self, task: TaskId) -> &[GateId] {
        self.awaited.get(task.index()).map_or(&[], Vec::as_slice)
    }

    pub fn held_by(&self, task: TaskId) -> &[GateId] {
        self.held.get(task.index()).map_or(&[], Vec::as_slice)
    }

    pub fn before(&self, task: TaskId) -> Neighbours<'_> {
        Neighbours { graph: self, gates: self.awaited_by(task), side: |gate| &gate.earlier }
    }

    pub fn after(&self, task: TaskId) -> Neighbours<'_> {
        Neighbours { graph: self, gates: self.held_by(task), side: |gate| &gate.later }
    }

    /// The tasks of both sides of all gates, which is what a walk through the whole graph costs.
    pub fn size(&self) -> usize {
        self.gates.iter().map(|gate| gate.earlier.len() + gate.later.len()).sum()
    }

    pub fn reversed(&self) -> Self {
        let turned = |gate: &Gate| Gate { earlier: gate.later.clone(), later: gate.earlier.clone() };
        Self { gates: self.gates.iter().map(turned).collect(), awaited: self.held.clone(), held: self.awaited.clone() }
    }

    /// The same dependencies among tasks with other ids. A task that gets no id is left out.
    pub fn with_ids(&self, id_of: impl Fn(TaskId) -> Option<TaskId>) -> Self {
        let among = |side: &[TaskId]| Vec::from_iter(side.iter().filter_map(|&task| id_of(task)));
        let mut graph = Self::default();
        for (earlier, later) in self.gates.iter().map(|gate| (among(&gate.earlier), among(&gate.later))) {
            if !earlier.is_empty() && !later.is_empty() {
                let gate = graph.add_gate(earlier);
                for task in later {
                    graph.wait_at(task, gate);
                }
            }
        }
        graph
    }
}

fn note(lists: &mut Vec<Vec<GateId>>, task: TaskId, gate: GateId) {
    lists.resize_with(lists.len().max(task.index() + 1), Vec::new);
    lists[task.index()].push(gate);
}

impl<'a> Neighbours<'a> {
    pub fn iter(self) -> impl Iterator<Item = &'a TaskId> + Clone {
        self.gates.iter().flat_map(move |&gate| (self.side)(self.graph.gate(gate)))
    }

    pub fn is_empty(self) -> bool {
        self.gates.is_empty()
    }
}

impl<'a> IntoIterator for Neighbours<'a> {
    type Item = &'a TaskId;
    type IntoIter = Box<dyn Iterator<Item = &'a TaskId> + 'a>;

    fn into_iter(self) -> Self::IntoIter {
        Box::new(self.iter())
    }
}
