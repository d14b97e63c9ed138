//! Attempts that their sweep has given up and that may still be running: a cancelled one that is saving its
//! checkpoint, or one that was closed with its host out of reach.
//!
//! Such an attempt leaves a fence, which keeps its task from starting anywhere, in any sweep. A fence is a grant of a
//! resource that is named after the task, so it is stored like any grant, and ends when the attempt is known not to run.

use std::sync::Arc;

use gleaner_model::{AttemptId, Seconds, SweepId, TaskId};

use super::ticket::Grip;
use super::{Assignment, Dispatcher, Grant, Stage, Standing, WorkerId};
use crate::engine::{Attempt, Ending};

/// No user's resource has a space in its name. This is a stored format.
pub(super) const FENCE_PREFIX: &str = "task ";

/// Gives each task of a sweep a name that the same task has in every sweep.
pub type Identify = Arc<dyn Fn(TaskId) -> String + Send + Sync>;

impl Dispatcher {
    /// For a ticket that is being closed without word from its agent. Its sweep must still be as the ticket knows it.
    pub(super) fn fence(&mut self, id: AttemptId, ticket: &Assignment) {
        let may_be_running = matches!(ticket.stage, Stage::Queued | Stage::Running) && !ticket.is_written_off();
        if may_be_running
            && !self.may_copy(ticket)
            && let Some(name) = self.fence_name(ticket.sweep, ticket.task)
        {
            let lease = self.time_alone(ticket);
            self.extend_grant(id, Grant { station: ticket.worker, counts: vec![(name, 1)], lease });
        }
    }

    /// For an open ticket of a cancelled task. Another sweep must wait until it has ended and its checkpoint is kept.
    /// This fence is not stored, as a restarted service makes it again from the ticket.
    pub(super) fn fence_while_open(&mut self, id: AttemptId, ticket: &Assignment) {
        if ticket.is_sent()
            && !self.cancelled.contains_key(&id)
            && let Some(name) = self.fence_name(ticket.sweep, ticket.task)
        {
            self.grants.add(&name, 1);
            self.cancelled.insert(id, name);
        }
    }

    /// `None` for a task that need never wait: it may run twice at once, and saves no checkpoint.
    fn fence_name(&self, sweep: SweepId, task: TaskId) -> Option<String> {
        let tenant = self.tenants.get(&sweep)?;
        let needs = &tenant.workload.demand(task).needs;
        (!needs.may_copy || needs.checkpoint_grace.is_some())
            .then(|| format!("{FENCE_PREFIX}{}", (tenant.identify)(task)))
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

    /// The station of the earlier attempt that the task is waiting for, and when that will have ended if the station
    /// is out of reach and stays so.
    pub fn fenced_by(&self, sweep: SweepId, task: TaskId) -> Option<(WorkerId, Option<Seconds>)> {
        let name = self.fence_on(sweep, task)?;
        if let Some((_, grant)) = self.grants().find(|(_, grant)| grant.counts.iter().any(|(other, _)| *other == name))
        {
            return Some((grant.station, self.lapse(grant)));
        }
        let (&id, _) = self.cancelled.iter().find(|(_, other)| **other == name)?;
        Some((self.assignment(id)?.worker, None))
    }

    /// The sweep's tasks that would have started but for a fence.
    pub fn fenced(&self, sweep: SweepId) -> impl Iterator<Item = TaskId> {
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
        let is_over = |id| self.assignment(id).is_none_or(|ticket| self.standing(ticket) != Standing::Cancelled);
        for id in Vec::from_iter(self.cancelled.keys().copied().filter(|&id| is_over(id))) {
            if let Some(name) = self.cancelled.remove(&id) {
                self.grants.add(&name, -1);
            }
        }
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
