//! Dependencies: which tasks become ready when one is done, and which are blocked when one fails.

use gleaner_model::{Seconds, TaskId};

use super::{Engine, State};

/// Of a gate's earlier tasks.
#[derive(Clone, Copy, Debug)]
pub(super) struct Latch {
    pub(super) undone: u32,
    /// Those of them that have failed or are blocked.
    pub(super) given_up: u32,
}

impl Engine {
    /// The gates that are shut to the task.
    pub(super) fn waits_of(&self, task: TaskId) -> u32 {
        self.latches_of(task).filter(|latch| latch.undone > 0).count() as u32
    }

    pub(super) fn is_doomed(&self, task: TaskId) -> bool {
        self.latches_of(task).any(|latch| latch.given_up > 0)
    }

    fn latches_of(&self, task: TaskId) -> impl Iterator<Item = Latch> {
        self.workload.graph.awaited_by(task).iter().map(|gate| self.latches[gate.index()])
    }

    /// Changes each gate that the task holds, and gives the tasks at those for which `change` returns true.
    pub(super) fn turn(&mut self, task: TaskId, change: fn(&mut Latch) -> bool) -> Vec<TaskId> {
        let turned = self.workload.graph.held_by(task).iter().filter(|gate| change(&mut self.latches[gate.index()]));
        turned.flat_map(|&gate| &self.workload.graph.gate(gate).later).copied().collect()
    }

    /// Gives the tasks that waited only for this one.
    pub(super) fn finish(&mut self, task: TaskId) -> Vec<TaskId> {
        self.settle(task, State::Done);
        let mut freed = self.turn(task, |latch| {
            latch.undone -= 1;
            latch.undone == 0
        });
        freed.retain(|later| {
            let State::Waiting(count) = &mut self.tasks[later.index()].state else { return false };
            *count -= 1;
            *count == 0
        });
        freed
    }

    /// The task is failed or blocked, and all that wait for it are blocked.
    pub(super) fn give_up(&mut self, task: TaskId, state: State) {
        self.settle(task, state);
        let mut given_up = vec![task];
        while let Some(task) = given_up.pop() {
            let doomed = self.turn(task, |latch| {
                latch.given_up += 1;
                latch.given_up == 1
            });
            for later in doomed {
                if matches!(self.tasks[later.index()].state, State::Waiting(_)) {
                    self.held.remove(&later);
                    self.settle(later, State::Blocked);
                    given_up.push(later);
                }
            }
        }
        self.drop_duplicates();
        self.supply_all(self.attention.now);
        self.timetable.stray();
    }

    /// A task that has failed or was blocked gets another chance. Nothing that it waits for may be left given up.
    pub fn handle_retry(&mut self, task: TaskId, now: Seconds) {
        match self.tasks[task.index()].state {
            State::Failed => self.tally.failed -= 1,
            State::Blocked => self.tally.blocked -= 1,
            _ => return,
        }
        self.tally.left += 1;
        self.workload.graph.held_by(task).iter().for_each(|gate| self.latches[gate.index()].given_up -= 1);
        self.tasks[task.index()].state = State::Waiting(self.waits_of(task));
        if self.waits_of(task) == 0 {
            self.seat_anew(vec![task], now);
        }
    }

    fn settle(&mut self, task: TaskId, state: State) {
        self.tasks[task.index()].state = state;
        self.cancel_appointment(task);
        self.failed_on.remove(&task);
        self.copied.remove(&task);
        self.saved.remove(&task);
        self.tally.left -= 1;
        *match state {
            State::Done => &mut self.tally.done,
            State::Failed => &mut self.tally.failed,
            _ => &mut self.tally.blocked,
        } += 1;
    }
}
