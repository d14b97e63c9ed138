//! Stopping a sweep for its failures: at its `max-fails`, or without one, as soon as it is plain that nothing works.

use gleaner_api::documents::count;
use gleaner_model::{EndReason, HostId, Seconds, TaskId};
use gleaner_scheduler::dispatch::Stage;
use gleaner_scheduler::tasks::{TaskState, TaskStates};
use gleaner_store::AttemptRow;
use tracing::info;

use super::LiveSweep;
use crate::attempts::Attempts;
use crate::context::Context;
use crate::failures::early_stop::Circumstances;
use crate::now;
use crate::sweeps::hosts::Patience;
use crate::workers::Workers;

impl LiveSweep {
    /// The number of failed tasks at which the sweep stops, where 0 stands for never. `None` if the user has not said.
    fn max_fails(&self) -> Option<u32> {
        self.record.settings.max_fails.or(self.sweep().max_fails())
    }

    /// Whether the sweep would be stopped with tasks left, if every one of them were to fail.
    pub(crate) fn may_be_stopped_for_failures(&self, states: &TaskStates) -> bool {
        let failed = states.count(TaskState::Failed).saturating_sub(self.record.excused_failures);
        match self.max_fails() {
            Some(most) => most > 0 && failed + states.open_count() > most as usize,
            None => self.early_stop.is_possible(states),
        }
    }

    pub(crate) fn note_failure(&mut self, row: &AttemptRow, host: HostId) {
        if self.max_fails().is_none() {
            self.early_stop.note_failure(row, host, &self.version.sweep);
        }
    }

    /// Cancels the tasks that are left, if too many have failed. Call it before free slots are given out.
    pub(crate) fn stop_if_failing(&mut self, attempts: &Attempts, workers: &Workers, cx: &mut Context) {
        let Some(states) = cx.dispatcher.tasks(self.id()).filter(|it| it.open_count() > 0) else { return };
        let failed = states.count(TaskState::Failed).saturating_sub(self.record.excused_failures);
        let reason = match self.max_fails() {
            // A revision that is under way may be the user's remedy.
            _ if failed == 0 || self.is_being_revised => None,
            Some(most @ 1..) if failed >= most as usize => Some(format!(
                "it was stopped after {}, as --max-fails is {most}; give a larger number, or `none`, to go further",
                count(failed, "failed task")
            )),
            Some(_) => None,
            None => self.tasks_that_show_it_broken(attempts, workers, cx).map(|failed| {
                format!(
                    "it was stopped early, as {failed} tasks from all over it failed alike on every host, and none \
                     succeeded; mend the cause, or add `--max-fails none` to run the others regardless"
                )
            }),
        };
        let Some(reason) = reason else { return };
        info!(sweep = %self.name(), failed, "sweep stopped for its failures");
        self.update_record(cx, |record| record.stopped = Some(reason));
        cx.dispatcher.handle_cancel(self.id(), self.sweep().workload.tasks().collect(), cx.clock());
    }

    /// The number of tasks that have failed alike, if the sweep is to stop early. Until then its witnesses go first.
    fn tasks_that_show_it_broken(&mut self, attempts: &Attempts, workers: &Workers, cx: &mut Context) -> Option<usize> {
        let id = self.id();
        let witnesses = self.early_stop.witnesses(&self.version.sweep, cx.dispatcher.engine(id)?.states()).to_vec();
        if witnesses.is_empty() {
            return None;
        }
        cx.dispatcher.handle_hurry(id, &witnesses, cx.clock());
        let verdict = self.early_stop.verdict(&self.circumstances(&witnesses, attempts, cx)?)?;
        (!self.hosts.awaits_some(Patience::Brief, workers, cx)).then_some(verdict)
    }

    /// `None` while an attempt that has succeeded is being collected.
    fn circumstances(&self, witnesses: &[TaskId], attempts: &Attempts, cx: &Context) -> Option<Circumstances> {
        let engine = cx.dispatcher.engine(self.id())?;
        let mut oldest_attempt = Seconds::ZERO;
        let active = self.hosts.iter().flat_map(|(_, host)| cx.dispatcher.active_at(host.worker()));
        for (id, assignment) in active.filter(|(_, it)| it.sweep == self.id()) {
            if matches!(assignment.stage, Stage::Ended(EndReason::Succeeded) | Stage::Collecting(_)) {
                return None;
            }
            if let Some(began) = attempts.get(id).and_then(|attempt| attempt.began()) {
                oldest_attempt = oldest_attempt.max(now() - began);
            }
        }
        let input = engine.planning_input();
        let can_run = |task, host| input.run(task, host).is_some();
        let hosts = Vec::from_iter(input.pool.usable().map(|(host, _)| host));
        let is_possible = |&task: &TaskId| match engine.states().of(task) {
            TaskState::Cancelled | TaskState::Blocked => false,
            TaskState::Ready => hosts.iter().any(|&host| can_run(task, host)),
            _ => true,
        };
        Some(Circumstances {
            possible_witnesses: witnesses.iter().copied().filter(is_possible).collect(),
            hosts: hosts.iter().copied().filter(|&host| witnesses.iter().any(|&task| can_run(task, host))).collect(),
            oldest_attempt,
            open_tasks: engine.states().open_count(),
        })
    }
}
