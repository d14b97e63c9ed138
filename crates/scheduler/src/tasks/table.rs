//! Every transition of a task's state.
//!
//! ```text
//!              its dependencies pass            start                finish
//!    Waiting ------------------------> Ready -----------> Running -----------> Done
//!     |   ^                            |  ^  <-----------  |  ^                 |
//!     |   |                       hold |  |    requeue     |  | start           | redo
//!     |   |                            v  | requeue        |  |                 v
//!     |   | the dependency is         Held ----------------|--'           Waiting or Ready
//!     |   | reopened                                       | fail
//!     v   |                                                v         pardon
//!    Blocked <--- a dependency is given up               Failed -------------> Waiting or Ready
//!
//!    cancel: any open state -> Cancelled        finish: any state without a result -> Done
//! ```
//!
//! `Reused`, `Deferred`, `Skipped` and `Dropped` are given only when a table is made, and so is `Postponed` except to a split. Tasks depend on each other
//! through the gates of their workload's graph, and the table counts at each gate, so a transition costs no more than the
//! gates that it flips.

use std::sync::Arc;

use gleaner_model::{EndReason, HostId, TaskId, Workload};

use super::TaskState::{self, Blocked, Cancelled, Deferred, Done, Failed, Held, Postponed, Ready, Running, Waiting};
use super::{Setbacks, TaskStates};

/// The state of each task of a sweep, kept in step with the dependencies between them.
#[derive(Clone, Debug)]
pub struct TaskTable {
    workload: Arc<Workload>,
    states: TaskStates,
    /// For each gate, the earlier tasks that keep it shut.
    gates: Vec<Obstacles>,
    /// For each task, the gates that keep it waiting. Empty if the workload has no dependencies.
    waits: Vec<Obstacles>,
}

/// Counts the earlier tasks of a gate, or the gates of a task.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
struct Obstacles {
    /// Those that have not passed.
    pending: u32,
    /// Those of the pending ones that never will, as they or a task behind them was given up.
    given_up: u32,
}

/// What a transition did to other tasks. Whoever keeps queues of ready tasks has to follow it.
#[derive(Debug, Default)]
#[must_use]
pub(crate) struct Effects {
    /// The tasks that became ready.
    pub(crate) ready: Vec<TaskId>,
    /// The open tasks that have to wait again, as a task that they depend on is redone. One that runs stays `Running`,
    /// as it may have read its inputs already.
    pub(crate) unready: Vec<TaskId>,
    pub(crate) blocked: Vec<TaskId>,
}

impl Obstacles {
    /// The obstacle that a task in this state is to the tasks that depend on it.
    fn of(state: TaskState) -> Self {
        Self { pending: u32::from(!state.is_passed()), given_up: u32::from(state.is_given_up()) }
    }

    /// The obstacle that a gate with these counts is to the tasks that wait at it.
    fn as_one(self) -> Self {
        Self { pending: self.pending.min(1), given_up: self.given_up.min(1) }
    }

    fn exchange(&mut self, old: Self, new: Self) {
        self.pending = self.pending + new.pending - old.pending;
        self.given_up = self.given_up + new.given_up - old.given_up;
    }

    /// The state of a task that has these obstacles, and that nothing else holds.
    fn state(self) -> TaskState {
        match self {
            Self { given_up: 1.., .. } => Blocked,
            Self { pending: 1.., .. } => Waiting,
            _ => Ready,
        }
    }
}

impl TaskTable {
    /// Works out which of the open and blocked tasks are waiting, ready or blocked. None is held or running yet.
    pub fn new(workload: Arc<Workload>, mut states: TaskStates) -> Self {
        if !workload.has_dependencies() {
            states.reset_unfinished(Ready);
            return Self { workload, states, gates: Vec::new(), waits: Vec::new() };
        }
        states.reset_unfinished(Waiting);
        let mut gates = Vec::new();
        let mut waits = vec![Obstacles::default(); workload.id_count()];
        for gate in workload.graph.gates() {
            let mut obstacles = Obstacles::default();
            for &earlier in &gate.earlier {
                obstacles.exchange(Obstacles::default(), Obstacles::of(states.of(earlier)));
            }
            for later in &gate.later {
                waits[later.index()].exchange(Obstacles::default(), obstacles.as_one());
            }
            gates.push(obstacles);
        }
        let mut table = Self { workload, states, gates, waits };
        for task in table.workload.tasks() {
            if table.state(task) == Waiting {
                // Nobody has queued a task yet, so the effects are of no interest.
                let _ = table.change(task, table.obstacles(task).state());
            }
        }
        table
    }

    /// The workload as it was declared.
    pub fn workload(&self) -> &Arc<Workload> {
        &self.workload
    }

    pub fn states(&self) -> &TaskStates {
        &self.states
    }

    pub fn into_states(self) -> TaskStates {
        self.states
    }

    pub fn state(&self, task: TaskId) -> TaskState {
        self.states.of(task)
    }

    /// Whether every task that this one depends on has passed.
    pub(crate) fn has_dependencies_met(&self, task: TaskId) -> bool {
        self.obstacles(task).pending == 0
    }

    /// Whether the open task has failed more often than its `retries` allow.
    pub(crate) fn is_out_of_tries(&self, task: TaskId) -> bool {
        self.states.failures(task) > self.workload.demand(task).needs.retries
    }

    /// `Ready` to `Held`.
    pub(crate) fn hold(&mut self, task: TaskId) {
        debug_assert_eq!(self.state(task), Ready);
        self.states.replace(task, Held);
    }

    /// `Ready` or `Held` to `Running`. A copy of a running task changes nothing.
    pub(crate) fn start(&mut self, task: TaskId) {
        debug_assert!(matches!(self.state(task), Ready | Held | Running));
        self.states.replace(task, Running);
    }

    /// Any open state to `Ready`, or to `Waiting` or `Blocked` if a dependency was redone meanwhile. The task itself is
    /// among the effects only if it is blocked.
    pub(crate) fn requeue(&mut self, task: TaskId) -> Effects {
        if !self.states.is_open(task) {
            return Effects::default();
        }
        let state = self.obstacles(task).state();
        let mut effects = self.change(task, state);
        if state == Blocked {
            effects.blocked.push(task);
        }
        effects
    }

    /// Any state to `Done`. A result counts even if its task was given up while the result was on its way.
    pub(crate) fn finish(&mut self, task: TaskId) -> Effects {
        self.change(task, Done)
    }

    /// `Running` to `Failed`.
    pub(crate) fn fail(&mut self, task: TaskId) -> Effects {
        debug_assert!(self.states.is_open(task));
        self.change(task, Failed)
    }

    /// An open split to `Postponed`, as a pilot has run enough of it. What depends on it was postponed from the start.
    pub(crate) fn postpone(&mut self, task: TaskId) -> Effects {
        debug_assert!(self.states.is_open(task));
        self.change(task, Postponed)
    }

    /// Any open state, `Deferred` or `Blocked` to `Cancelled`.
    pub(crate) fn cancel(&mut self, task: TaskId) -> Effects {
        debug_assert!(self.states.is_open(task) || matches!(self.state(task), Blocked | Cancelled | Deferred));
        self.change(task, Cancelled)
    }

    /// `Failed` to an open state, for one more try, as the fault may have been its host's. The task itself is among the
    /// effects if it is ready.
    pub(crate) fn pardon(&mut self, task: TaskId) -> Effects {
        debug_assert_eq!(self.state(task), Failed);
        let mut effects = self.change(task, self.obstacles(task).state());
        let failures = self.workload.demand(task).needs.retries.max(1);
        self.states.set_setbacks(task, Setbacks { failures, ..Setbacks::default() });
        if self.state(task) == Ready {
            effects.ready.push(task);
        }
        effects
    }

    /// `Done` or `Reused` to `Waiting`, as what the task made is gone. The caller goes on to `requeue` it.
    pub(crate) fn redo(&mut self, task: TaskId) -> Effects {
        debug_assert!(self.state(task).is_passed());
        self.change(task, Waiting)
    }

    /// Counts an attempt that ended on that host without a result against its open task.
    pub(crate) fn count_setback(&mut self, task: TaskId, host: HostId, reason: EndReason) {
        self.states.count_setback(task, Some(host), reason);
    }

    /// Has the open task prefer any other host to this one.
    pub(crate) fn avoid(&mut self, task: TaskId, host: HostId) {
        let setbacks = self.states.setbacks(task).cloned().unwrap_or_default();
        self.states.set_setbacks(task, Setbacks { avoided_host: Some(host), ..setbacks });
    }

    fn obstacles(&self, task: TaskId) -> Obstacles {
        self.waits.get(task.index()).copied().unwrap_or_default()
    }

    /// Changes the task's state, and the state of all that depend on it. Tasks are blocked and unblocked here alone.
    fn change(&mut self, task: TaskId, state: TaskState) -> Effects {
        let mut effects = Effects::default();
        let mut first = Some((task, self.states.replace(task, state), state));
        let mut changed = Vec::new();
        while let Some((task, old, new)) = first.take().or_else(|| changed.pop()) {
            if Obstacles::of(old) == Obstacles::of(new) {
                continue;
            }
            for &gate in self.workload.graph.held_by(task) {
                let counts = &mut self.gates[gate.index()];
                let before = counts.as_one();
                counts.exchange(Obstacles::of(old), Obstacles::of(new));
                let after = counts.as_one();
                if before == after {
                    continue;
                }
                for &later in &self.workload.graph.gate(gate).later {
                    self.waits[later.index()].exchange(before, after);
                    let was = self.states.of(later);
                    if after.pending > before.pending && was.is_open() {
                        effects.unready.push(later);
                    }
                    let due = self.waits[later.index()].state();
                    let follows = matches!(was, Waiting | Blocked) || matches!(was, Ready | Held) && due != Ready;
                    if !follows || due == was {
                        continue;
                    }
                    self.states.replace(later, due);
                    changed.push((later, was, due));
                    match due {
                        Ready => effects.ready.push(later),
                        Blocked => effects.blocked.push(later),
                        _ => {}
                    }
                }
            }
        }
        effects
    }
}
