//! A finished task whose output was lost runs again, if and when an unfinished task needs that output.

use std::collections::BTreeSet;

use gleaner_model::{Seconds, TaskId};

use super::{Engine, State};

impl Engine {
    /// What the finished task left on a disk is gone. Without freight, all that wait for it count as its readers.
    pub fn handle_loss(&mut self, task: TaskId, now: Seconds) {
        if self.tasks[task.index()].state != State::Done {
            return;
        }
        self.note_loss(task);
        // Their own inputs may be what is gone.
        self.drop_duplicates();
        self.supply_all(now);
        let is_to_begin = |reader: TaskId| match self.tasks[reader.index()].state {
            State::Running => self.contenders_of(reader).any(|attempt| !attempt.has_begun),
            _ => self.is_unfinished(reader),
        };
        if self.workload.after(task).iter().any(|&reader| is_to_begin(reader) && self.misses(reader, task)) {
            self.reopen(task);
            self.seat_anew(vec![task], now);
        }
    }

    /// A reader has failed to get what the finished task made, so that runs again whatever is known of its files.
    pub fn handle_lack(&mut self, task: TaskId, now: Seconds) {
        if self.tasks[task.index()].state == State::Done {
            for &file in self.workload.file_graph.outputs(task) {
                let copies = self.carrier.storage.copies(file).to_vec();
                copies.into_iter().for_each(|(spot, _)| self.carrier.note(file, spot, false));
            }
            self.reopen(task);
            self.seat_anew(vec![task], now);
        }
    }

    pub(super) fn note_loss(&mut self, task: TaskId) {
        self.lost.extend(self.workload.graph.held_by(task).iter().map(|&gate| (gate, task)));
    }

    /// Those of the tasks, which are in no queue, that can start. The others wait, and the makers of inputs that they
    /// miss come in their place.
    pub(super) fn admit(&mut self, mut tasks: Vec<TaskId>) -> Vec<TaskId> {
        if !self.workload.has_dependencies() {
            return tasks;
        }
        let mut next = 0;
        while let Some(&task) = tasks.get(next).filter(|_| !self.lost.is_empty()) {
            self.tasks[task.index()].state = State::Waiting(self.waits_of(task));
            let makers = BTreeSet::from_iter(self.lost_makers(task));
            makers.iter().for_each(|&maker| self.reopen(maker));
            tasks.extend(makers);
            next += 1;
        }
        tasks.retain(|&task| {
            let waits = self.waits_of(task);
            if waits > 0 && self.is_unfinished(task) {
                self.tasks[task.index()].state = State::Waiting(waits);
                if self.is_doomed(task) {
                    self.give_up(task, State::Blocked);
                }
            }
            waits == 0
        });
        tasks
    }

    /// Whether another attempt of the running task could still get its inputs.
    pub(super) fn has_all_inputs(&self, task: TaskId) -> bool {
        self.waits_of(task) == 0 && self.lost_makers(task).next().is_none()
    }

    fn lost_makers(&self, task: TaskId) -> impl Iterator<Item = TaskId> {
        let at = |&gate| self.lost.range((gate, TaskId::default())..).take_while(move |(other, _)| *other == gate);
        let makers = self.workload.graph.awaited_by(task).iter().flat_map(at).map(|&(_, maker)| maker);
        makers.filter(move |&maker| self.misses(task, maker))
    }

    fn misses(&self, reader: TaskId, maker: TaskId) -> bool {
        let freight = &self.workload.file_graph;
        let mut gone =
            freight.outputs(maker).iter().filter(|&&file| self.carrier.storage.source(file).is_none()).peekable();
        gone.peek().is_none() || gone.any(|file| freight.inputs(reader).binary_search(file).is_ok())
    }

    /// Those that wait for it and have not begun wait again.
    fn reopen(&mut self, task: TaskId) {
        self.workload.graph.held_by(task).iter().for_each(|&gate| _ = self.lost.remove(&(gate, task)));
        (self.tally.done, self.tally.left) = (self.tally.done - 1, self.tally.left + 1);
        self.tasks[task.index()].state = State::Waiting(self.waits_of(task));
        // Its readers' slots are waiting for it.
        (self.tasks[task.index()].rank, self.tasks[task.index()].seat) = (0, None);
        let shut = self.turn(task, |latch| {
            latch.undone += 1;
            latch.undone == 1
        });
        for later in shut {
            let staging = self.contenders_of(later).filter(|attempt| !attempt.has_begun).map(|attempt| attempt.id);
            Vec::from_iter(staging).into_iter().for_each(|id| self.cancel(id));
            if self.is_unfinished(later) && self.contenders_of(later).next().is_none() {
                self.tasks[later.index()].seat = self.unseat(later).or(self.tasks[later.index()].seat);
                self.held.remove(&later);
                self.tasks[later.index()].state = State::Waiting(self.waits_of(later));
            }
        }
    }
}
