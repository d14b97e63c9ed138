//! Users revise virtual sweeps. As in the service, a revision is prepared from a copy of the tasks' states, and applied a
//! little later.

use gleaner_model::{HostId, Numbering, Seconds, TaskId};

use super::driver::{Notice, sweep_id};
use super::faults::CrashPoint;
use super::sweep::{Sweep, Task};
use super::world::World;
use crate::tasks::{Reopening, TaskRevision, TaskState};

const TIME_TO_PREPARE: Seconds = Seconds(0.3);

/// Tasks are given by their numbers.
#[derive(Clone, Debug)]
pub(super) enum Edit {
    /// Tasks after the others.
    Append(Vec<Task>),
    /// Tasks before the others, so that ids are no longer in order.
    Prepend(Vec<Task>),
    Remove(Vec<usize>),
    /// New tries for those of the tasks that have failed or were cancelled.
    Retry(Vec<usize>),
    /// The agent joins the sweep's hosts, or leaves them if it is one. Agent 0 always stays.
    ToggleHost(usize),
    /// These tasks have their results, and expand.
    Grow(Vec<usize>),
}

pub(super) struct Prepared {
    edit: Edit,
    retried: Vec<usize>,
    revision: TaskRevision,
}

impl Sweep {
    fn edit(&mut self, edit: &Edit) {
        let old = self.clone();
        match edit {
            Edit::Append(tasks) | Edit::Prepend(tasks) => {
                let at = if matches!(edit, Edit::Append(_)) { self.order.len() } else { 0 };
                self.order.splice(at..at, self.tasks.len()..self.tasks.len() + tasks.len());
                self.tasks.extend(tasks.iter().cloned());
            }
            Edit::Remove(numbers) => self.order.retain(|number| !numbers.contains(number)),
            Edit::Grow(numbers) => self.grow(numbers),
            Edit::Retry(_) | Edit::ToggleHost(0) => {}
            &Edit::ToggleHost(agent) => {
                if self.agents.contains(&agent) {
                    self.agents.retain(|&other| other != agent);
                } else {
                    self.agents.push(agent);
                }
                if let Some(unknown) = self.matches.hosts.first().cloned() {
                    self.matches.hosts = vec![unknown; self.agents.len()];
                }
            }
        }
        let order = &self.order;
        self.numbering = Numbering::next(order.iter().map(|&number| old.id(number)), old.workload.id_count());
        for task in &mut self.tasks {
            task.after.retain(|first| order.contains(first));
        }
        self.expand();
    }
}

impl World {
    pub(super) fn prepare(&mut self, index: usize, edit: Edit) {
        let live = self.dispatcher().tasks(sweep_id(index)).cloned();
        let old = &self.sweeps[index];
        let before = live.unwrap_or_else(|| old.states.clone());
        let mut new = old.clone();
        new.edit(&edit);

        let found = new.first_states();
        let may_retry = |&task: &TaskId| matches!(before.of(task), TaskState::Failed | TaskState::Cancelled);
        let mut chosen = match &edit {
            Edit::Retry(numbers) => {
                Vec::from_iter(numbers.iter().filter_map(|&number| old.id(number)).filter(may_retry))
            }
            _ => Vec::new(),
        };
        chosen.sort();
        let retried = chosen.iter().map(|&task| old.number(task)).collect();
        let revision = TaskRevision::carrying_over(before, found, Reopening::Chosen(&chosen), |_| None, &new.workload);
        self.service().revising.insert(index, Prepared { edit, retried, revision });
        self.remind(TIME_TO_PREPARE, Notice::Prepared(index));
    }

    pub(super) fn apply_revision(&mut self, index: usize) {
        self.carry_out();
        let Some(service) = &mut self.service else { return };
        let Prepared { edit, retried, revision } = service.revising.remove(&index).unwrap();
        // The sweep's new description is in one transaction with all that follows from it.
        if let Some((point, _)) = &mut service.doom {
            *point = CrashPoint::BeforeSending;
        }
        let (id, now) = (sweep_id(index), self.now);
        let was_over = service.dispatcher.tasks(id).is_none();
        let sweep = &mut self.sweeps[index];
        sweep.edit(&edit);
        service.dispatcher.handle_share_policy(id, sweep.terms.clone(), Seconds::ZERO, now);
        service.dispatcher.handle_revision(id, sweep.definition(), revision, now);
        service.dispatcher.handle_pause(id, sweep.is_paused, now);
        // A task that was pardoned meanwhile is open already, and keeps its count.
        let tasks = service.dispatcher.tasks(id).unwrap();
        for number in retried {
            if sweep.id(number).is_some_and(|task| tasks.failures(task) == 0) {
                sweep.tasks[number].failures = 0;
            }
        }
        for (host, agent) in sweep.agents.clone().into_iter().enumerate() {
            if was_over || matches!(edit, Edit::ToggleHost(_)) {
                self.measure(index, agent);
            } else {
                let attributes = self.attributes(agent);
                self.dispatcher().handle_attributes(id, HostId::new(host), &attributes, now);
            }
        }
        self.carry_out();
    }
}
