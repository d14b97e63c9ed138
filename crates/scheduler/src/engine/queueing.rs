//! How the engine puts ready tasks in its queues, and takes them out again.

use std::collections::BTreeSet;

use gleaner_model::{Seconds, TaskId};

use super::Engine;
use super::decide::placement;
use super::schedule::{Duplicate, Schedule, Slot};
use crate::tasks::TaskState;

impl Engine {
    /// Queues tasks for their planned slots, or anew if those are gone.
    pub(super) fn queue_as_planned(&mut self, tasks: Vec<TaskId>, now: Seconds) {
        if tasks.is_empty() {
            return;
        }
        let mut without_slot = Vec::new();
        for task in self.admit(tasks, now) {
            match placement::planned_slot(&self.schedule, task) {
                Some(slot) => self.enqueue(task, slot),
                None => without_slot.push(task),
            }
        }
        self.queue_anew(without_slot, now);
    }

    /// Queues each task where it should end first.
    pub(super) fn queue_anew(&mut self, tasks: Vec<TaskId>, now: Seconds) {
        let tasks = self.admit(tasks, now);
        if tasks.is_empty() {
            return;
        }
        self.schedule.timetable.depart();
        for &task in &tasks {
            self.unbook(task);
            self.call_up_host_for(task);
        }
        if self.schedule.has_one_queue() {
            for task in tasks {
                self.prepare_start(task);
                let has_host = self.schedule.hosts.usable().any(|host| self.schedule.may_use(task, host));
                let Schedule { queues, workload, .. } = &mut self.schedule;
                if has_host {
                    queues.push_shared(task, &workload.demand(task).needs)
                } else {
                    queues.push_unplaceable(task)
                }
            }
            return self.wake_all();
        }
        for (task, slot) in placement::earliest_finish(&self.schedule, tasks, now) {
            if let Some(slot) = slot {
                self.enqueue(task, slot);
            } else {
                self.prepare_start(task);
                self.schedule.queues.push_unplaceable(task);
            }
        }
    }

    /// Requeues open tasks that are in no queue, and returns those that are now to be queued. A task that lacks a lost
    /// output has to wait, and the maker of that output comes in its place.
    fn admit(&mut self, mut tasks: Vec<TaskId>, now: Seconds) -> Vec<TaskId> {
        let mut next = 0;
        while next < tasks.len() && !self.schedule.lost_outputs.is_empty() {
            for maker in BTreeSet::from_iter(self.schedule.makers_to_redo(tasks[next])) {
                self.redo(maker, now);
                tasks.push(maker);
            }
            next += 1;
        }
        for &task in &tasks {
            let effects = self.schedule.tasks.requeue(task);
            if !effects.blocked.is_empty() {
                self.follow_giving_up(effects, now);
            }
        }
        tasks.retain(|&task| self.is_planned() && self.tasks().state(task) == TaskState::Ready);
        tasks
    }

    pub(super) fn enqueue(&mut self, task: TaskId, slot: Slot) {
        self.prepare_start(task);
        self.schedule.queues.push(task, slot);
        self.stealing.forget_ranking();
        self.agenda.wake([slot.host]);
        self.agenda.note_news();
    }

    /// The task's inputs exist, so it can start, and so can its duplicates.
    fn prepare_start(&mut self, task: TaskId) {
        let Schedule { workload, transfers, duplicates, .. } = &mut self.schedule;
        transfers.presume_present(workload.file_graph.inputs(task));
        if !duplicates.is_empty() {
            self.agenda.wake(duplicates.of(task).map(|duplicate| duplicate.slot.host));
        }
    }

    /// Takes the task out of its queue, if it is in one, and returns the slot that it waited for.
    pub(super) fn dequeue(&mut self, task: TaskId) -> Option<Slot> {
        let slot = self.schedule.queues.remove(task, &self.schedule.workload.demand(task).needs)?;
        self.schedule.queues.forget_slot(task);
        Some(slot)
    }

    /// Frees the slots that the timetable kept for the task.
    pub(super) fn unbook(&mut self, task: TaskId) {
        self.agenda.wake(self.schedule.timetable.unbook(self.schedule.queues.rank(task)));
    }

    pub(super) fn forget_duplicate(&mut self, duplicate: Duplicate) {
        self.schedule.duplicates.remove(duplicate);
        self.agenda.wake(self.schedule.timetable.unbook(duplicate.rank));
    }

    /// Drops all duplicates that have not begun. Their readers get transfers instead.
    pub(super) fn drop_duplicates(&mut self, now: Seconds) {
        self.cancel_duplicates();
        self.request_all_transfers(now);
    }

    pub(super) fn cancel_duplicates(&mut self) {
        for duplicate in Vec::from_iter(self.schedule.duplicates.all()) {
            self.forget_duplicate(duplicate);
        }
        let staging = self.attempts().filter(|attempt| attempt.is_duplicate && !attempt.has_begun);
        for id in Vec::from_iter(staging.map(|attempt| attempt.id)) {
            self.cancel(id);
        }
    }
}
