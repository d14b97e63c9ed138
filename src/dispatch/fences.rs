//! Attempts that were closed while they may still be running, as when a sweep is cancelled with a host out of reach.
//!
//! Such an attempt leaves a fence, which keeps its task from starting anywhere, in any sweep. A fence is a grant of a
//! resource that is named after the task, so it is stored like any grant, and ends when the attempt is known not to run.

use std::sync::Arc;

use super::ticket::Grip;
use super::{Dispatcher, Grant, Stage, Ticket};
use crate::domain::{AttemptId, Seconds, SweepId, TaskId};
use crate::engine::{Attempt, Ending};

/// No user's resource has a space in its name. This is a stored format.
pub(super) const FENCE_PREFIX: &str = "task ";

/// Gives each task of a sweep a name that the same task has in every sweep.
pub(crate) type Identify = Arc<dyn Fn(TaskId) -> String + Send + Sync>;

impl Dispatcher {
    /// For a ticket that is being closed without word from its agent. Its sweep must still be as the ticket knows it.
    pub(super) fn fence(&mut self, id: AttemptId, ticket: &Ticket) {
        let may_be_running = matches!(ticket.stage, Stage::Queued | Stage::Running) && !ticket.is_written_off();
        if may_be_running && let Some(name) = self.fence_name(ticket.sweep, ticket.task) {
            self.extend_grant(
                id,
                Grant { station: ticket.station, counts: vec![(name, 1)], lease: self.time_alone(ticket) },
            );
        }
    }

    /// `None` for a task that may run twice at once.
    fn fence_name(&self, sweep: SweepId, task: TaskId) -> Option<String> {
        let tenant = self.tenants.get(&sweep).filter(|tenant| !tenant.workload.demand(task).needs.may_copy)?;
        Some(format!("{FENCE_PREFIX}{}", (tenant.identify)(task)))
    }

    /// The name of the fence that holds the task back, if one does. Naming a task is slow, and fences are rare.
    fn fence_on(&self, sweep: SweepId, task: TaskId) -> Option<String> {
        if self.grants.fences == 0 {
            return None;
        }
        self.fence_name(sweep, task).filter(|name| self.granted(name) > 0)
    }

    pub(super) fn is_fenced(&self, sweep: SweepId, task: TaskId) -> bool {
        self.fence_on(sweep, task).is_some()
    }

    /// The grant of the closed attempt that the task is waiting for, if there is one.
    pub(crate) fn fenced_by(&self, sweep: SweepId, task: TaskId) -> Option<&Grant> {
        let name = self.fence_on(sweep, task)?;
        self.grants().map(|(_, grant)| grant).find(|grant| grant.counts.iter().any(|(other, _)| *other == name))
    }

    /// The sweep's tasks that would have started but for a fence.
    pub(crate) fn fenced(&self, sweep: SweepId) -> impl Iterator<Item = TaskId> {
        self.tenants.get(&sweep).into_iter().flat_map(|tenant| tenant.fenced.keys().copied())
    }

    /// Takes back an attempt that the engine has just started, if its task is fenced. Says whether it did.
    pub(super) fn hold_if_fenced(&mut self, sweep: SweepId, attempt: &Attempt, now: Seconds) -> bool {
        let Some(name) = self.fence_on(sweep, attempt.task) else { return false };
        let Some(tenant) = self.tenants.get_mut(&sweep) else { return false };
        if let Some(engine) = &mut tenant.engine {
            engine.handle_end(attempt.id, Ending::Lost, now);
            engine.handle_hold(attempt.task);
        }
        tenant.fenced.insert(attempt.task, name);
        true
    }

    /// Lets the tasks go whose fences have ended.
    pub(super) fn lift_fences(&mut self, now: Seconds) {
        if !std::mem::take(&mut self.grants.has_fence_ended) {
            return;
        }
        for sweep in Vec::from_iter(self.tenants.keys().copied()) {
            let Some(tenant) = self.tenants.get(&sweep) else { continue };
            let ended = tenant.fenced.iter().filter(|(_, name)| self.granted(name) == 0).map(|(&task, _)| task);
            let mut ended = Vec::from_iter(ended);
            if let Some(tenant) = self.tenants.get_mut(&sweep) {
                tenant.fenced.retain(|task, _| ended.binary_search(task).is_err());
            }
            ended.retain(|&task| self.ids_for(sweep, task, |ticket| ticket.grip == Grip::Held).is_empty());
            if let Some(engine) = self.engine_mut(sweep) {
                engine.handle_release(ended, now);
            }
            for id in self.ids_of(sweep) {
                self.send_if_clear(id, now);
            }
        }
    }
}
