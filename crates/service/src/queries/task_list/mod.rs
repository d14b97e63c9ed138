//! A sweep's tasks and attempts at one moment, to be looked through away from the loop.

mod last_ended;
mod listing;
pub(super) mod outline;
mod replay;
pub(super) mod search;
mod selection;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use gleaner_api::documents::charts::{Curve, Layout};
use gleaner_api::documents::{Attempt, AttemptEvent, AttemptState, Head, Selection, TaskPage, TaskState, TaskStatus};
use gleaner_model::{Chunk, EndReason, Moment, SweepId, TaskId, Timeout};
use gleaner_scheduler::forecast::Forecast;
use gleaner_scheduler::tasks::{self, TaskStates};
use gleaner_spec::Sweep;
use gleaner_store::{AttemptFilter, AttemptRow, Store, SweepRecord};
pub(crate) use last_ended::LastEnded;
pub(crate) use listing::{LatestListing, Listing};
pub(crate) use replay::tag_of;
pub(crate) use selection::select_some;

use super::View;
use super::hosts::host_status::cause_of_stop;
use super::snapshot::{Part, Snapshot};
use super::status::find_by_id;
use crate::attempts::state_of;
use crate::failures::FailureCause;
use crate::sweeps::charts::parameters;
use crate::sweeps::live::LiveSweep;
use crate::sweeps::recovery::{Reloaded, reload};
use crate::sweeps::troubles::hanging_task;
use crate::{Service, ServiceError, blocking, now};

pub struct TaskList {
    pub record: SweepRecord,
    pub sweep: Arc<Sweep>,
    pub(crate) states: TaskStates,
    /// The attempts that have begun and are not yet in the store.
    pub running: BTreeMap<TaskId, Vec<Attempt>>,
    /// The failed tasks that will run again if their hosts turn out to be at fault.
    failures_in_doubt: BTreeSet<TaskId>,
    pub store: Arc<Store>,
    pub(crate) listing: LatestListing,
}

/// One live sweep's part of the snapshot.
pub(crate) struct TasksSnapshot {
    record: SweepRecord,
    sweep: Arc<Sweep>,
    states: TaskStates,
    pub(super) running: BTreeMap<TaskId, Vec<Attempt>>,
    failures_in_doubt: BTreeSet<TaskId>,
    /// The latest forecast, and when it was made.
    pub(super) forecast: Option<(Arc<Forecast>, Moment)>,
}

impl TasksSnapshot {
    /// `None` unless the sweep is live.
    pub(super) fn of(view: &View, id: SweepId) -> Option<Self> {
        let live = view.sweeps.get(id)?;
        Some(Self {
            record: live.record().clone(),
            sweep: live.sweep().clone(),
            states: live.states(view.dispatcher)?.clone(),
            running: running_attempts(view, live),
            failures_in_doubt: view.dispatcher.failures_in_doubt(id).collect(),
            forecast: live.current_forecast(view.dispatcher).map(|(forecast, made)| (forecast.clone(), made)),
        })
    }
}

/// The sweep's tasks as they are now or, while the loop is busy, as they were before.
pub async fn task_list(service: &Service, id: SweepId) -> Result<TaskList, ServiceError> {
    list_from(service.recent_snapshot(Part::Tasks(id)).await?, id, service).await
}

/// The sweep's tasks with all that the store has of them by now. This waits for as long as the loop is busy.
pub async fn present_task_list(service: &Service, id: SweepId) -> Result<TaskList, ServiceError> {
    list_from(service.present_snapshot(Part::Tasks(id)).await?, id, service).await
}

async fn list_from(snapshot: Snapshot, id: SweepId, service: &Service) -> Result<TaskList, ServiceError> {
    let store = service.store.clone();
    let listing = service.listing().clone();
    // The store is read after the snapshot, and has the last word on whether the sweep is over.
    let record = find_by_id(service, id)?;
    if let Some(live) = snapshot.tasks(id).filter(|_| record.end.is_none()) {
        return Ok(TaskList {
            record: live.record.clone(),
            sweep: live.sweep.clone(),
            states: live.states.clone(),
            running: live.running.clone(),
            failures_in_doubt: live.failures_in_doubt.clone(),
            store,
            listing,
        });
    }
    let service = service.clone();
    blocking(move || {
        // A retry can give the sweep a new version at any moment, so each record comes with its own tasks.
        let (record, states) = store.sweeps().tasks(id)?.ok_or_else(ServiceError::sweep_is_forgotten)?;
        let (record, sweep, states) = match service.last_ended().get(&record) {
            Some(sweep) => (record, sweep, states),
            None => reload(id, &store).map(|Reloaded { record, sweep, states, .. }| (record, sweep, states))?,
        };
        service.last_ended().keep(&record, sweep.clone());
        Ok(TaskList {
            record,
            sweep,
            states,
            running: BTreeMap::new(),
            failures_in_doubt: BTreeSet::new(),
            store,
            listing,
        })
    })
    .await
}

pub(super) fn running_attempts(view: &View, live: &LiveSweep) -> BTreeMap<TaskId, Vec<Attempt>> {
    let since_submission = |moment: Moment| (moment - live.record().submitted).0;
    let mut running = BTreeMap::<_, Vec<_>>::new();
    let active = live.hosts().iter().flat_map(|(_, host)| view.dispatcher.active_at(host.worker()));
    for (id, assignment) in active.filter(|(_, it)| it.sweep == live.id() && !it.is_written_off()) {
        let Some(attempt) = view.attempts.get(id) else { continue };
        let Some(began) = attempt.began() else { continue };
        let stop = attempt.is_yielding().then(|| cause_of_stop(view, assignment.worker));
        let hanging = live.watch().hang(id).map(|hang| hanging_task(live, hang));
        let hang = hanging.as_ref().map(|it| format!("it may hang: {}; `{}` ends it", it.reason, it.command));
        let first_guess =
            || view.dispatcher.engine(live.id())?.time_of(assignment.task, assignment.chunk, assignment.host);
        let is_wanted = live.sweep().workload.has(assignment.task);
        running.entry(assignment.task).or_default().push(Attempt {
            number: id.0,
            chunk: describe_chunk(live.sweep(), assignment.task, assignment.chunk),
            host: live.hosts().name(assignment.host).into(),
            slots: assignment.slots,
            outcome: AttemptState::Running,
            reason: stop.map(|cause| format!("it is stopped while {cause}")).or(hang),
            exit_code: None,
            copy: attempt.is_copy(),
            assigned: since_submission(attempt.assigned(began)),
            start: since_submission(began),
            end: None,
            collected: None,
            elapsed: (now() - began).0.max(0.0),
            predicted: live.watch().predicted(id).or_else(|| is_wanted.then(first_guess)?).map(|time| time.0),
            may_hang: hanging.is_some(),
            yielded: attempt.yielded().map(|time| time.0),
            cpu: attempt.activity().map(|activity| activity.cpu.0),
            peak_memory: None,
            kept: None,
        });
    }
    running
}

fn describe_chunk(sweep: &Sweep, task: TaskId, chunk: Option<Chunk>) -> Option<String> {
    let chunk = chunk.filter(|chunk| chunk.edition != 0 && sweep.workload.has(task))?;
    Some(sweep.task(task).split?.describe(chunk))
}

impl TaskList {
    pub fn head(&self) -> Head {
        Head::at(self.record.submitted)
    }

    /// The task's state as users are shown it. A task counts as running only once its process has begun.
    pub fn state(&self, task: TaskId) -> TaskState {
        use tasks::TaskState::*;
        match self.states.of(task) {
            Waiting | Ready | Held | Running if self.running.contains_key(&task) => TaskState::Running,
            Waiting | Ready | Held | Running | Deferred => TaskState::Waiting,
            Skipped => TaskState::Skipped,
            Done => TaskState::Done,
            Reused => TaskState::Reused,
            Failed => TaskState::Failed,
            Blocked => TaskState::Blocked,
            Cancelled | Dropped => TaskState::Cancelled,
            Postponed => TaskState::Postponed,
        }
    }

    /// The task with its state, as in "split, which has failed".
    pub(crate) fn described(&self, task: TaskId) -> String {
        let verb = if self.state(task) == TaskState::Failed { "has" } else { "is" };
        format!("{}, which {verb} {}", self.sweep.task(task).label(), self.state(task))
    }

    /// What the sweep's timeline is drawn against.
    pub fn layout(&self) -> Result<Layout, ServiceError> {
        let (revision, _) = self.store.charts().get::<Curve>(self.record.id)?;
        let plan = self.store.charts().first_plan(self.record.id)?;
        let workload = &self.sweep.workload;
        let workflow = workload.has_dependencies();
        Ok(Layout { head: self.head(), revision, plan, parameters: parameters(workload), workflow })
    }

    /// A page of the selected tasks that are in one of `states`, or in any state if none is given.
    pub fn page(
        &self,
        selection: Selection,
        states: &[TaskState],
        offset: usize,
        limit: usize,
    ) -> Result<TaskPage, ServiceError> {
        let mut matches = self.listing.of(self, selection)?.tasks.clone();
        matches.retain(|&task| states.is_empty() || states.contains(&self.state(task)));
        let tasks: Vec<_> =
            matches.iter().skip(offset).take(limit).map(|&task| self.task(task)).collect::<Result<_, _>>()?;
        let next = Some(offset.saturating_add(tasks.len())).filter(|&next| next < matches.len());
        Ok(TaskPage { head: self.head(), total: matches.len(), next, tasks })
    }

    pub fn task(&self, id: TaskId) -> Result<TaskStatus, ServiceError> {
        let task = self.sweep.task(id);
        let ended = self.store.attempts().list(self.record.id, AttemptFilter::Of(id))?;
        let is_still_running = |attempt: &&Attempt| ended.iter().all(|row| row.assignment.attempt.0 != attempt.number);
        let running = self.running.get(&id).into_iter().flatten().filter(is_still_running).cloned();
        let needs = &self.sweep.workload.demand(id).needs;
        Ok(TaskStatus {
            timeout: task.timeout.and_then(Timeout::fixed).map(|time| time.0),
            timeout_factor: task.timeout.and_then(Timeout::factor),
            retries: needs.retries,
            memory: needs.memory.0,
            priority: needs.priority,
            label: task.label(),
            state: self.state(id),
            attempts: ended.iter().map(|row| self.attempt(row)).chain(running).collect(),
            id: task.name,
            params: task.params.into_iter().collect(),
            groups: task.groups,
            argv: task.argv,
            outputs: task.outputs.into_iter().map(|output| output.path).collect(),
        })
    }

    pub fn attempt(&self, row: &AttemptRow) -> Attempt {
        let after = |moment: Moment| (moment - self.record.submitted).0;
        Attempt {
            number: row.assignment.attempt.0,
            chunk: describe_chunk(&self.sweep, row.assignment.task, row.assignment.chunk),
            host: row.assignment.host.clone(),
            slots: row.assignment.slots,
            outcome: state_of(row.end),
            reason: row.message.clone(),
            exit_code: row.exit_code,
            copy: row.is_copy,
            assigned: after(row.wanted),
            start: after(row.began),
            end: Some(after(row.exited)),
            collected: Some(after(row.closed)),
            elapsed: (row.exited - row.began).0,
            predicted: None,
            may_hang: false,
            yielded: row.yielded.map(|time| time.0),
            cpu: row.cpu.map(|time| time.0),
            peak_memory: row.peak_memory.map(|memory| memory.0),
            kept: row.kept.clone(),
        }
    }

    /// `None` if the attempt's task has been dropped, or was added after this list was taken.
    pub fn event(&self, row: AttemptRow) -> Option<AttemptEvent> {
        let task = self.states.has(row.assignment.task).then(|| self.sweep.task(row.assignment.task))?;
        let attempt = self.attempt(&row);
        let cause = row.end.reason.is_failure().then(|| FailureCause::of(&row, &task));
        let is_published = row.end.reason == EndReason::Succeeded && task.stderr.is_some();
        // What the attempt printed is no result any more while the task runs again.
        let is_withdrawn = row.end.reason == EndReason::Succeeded && self.states.is_open(row.assignment.task);
        let stderr = if is_published || is_withdrawn { String::new() } else { row.stderr.text };
        Some(AttemptEvent {
            head: self.head(),
            label: task.label(),
            task_number: row.assignment.task.index(),
            tag: tag_of(&task),
            task: task.name,
            attempt,
            only_prints: task.outputs.is_empty(),
            stdout: if is_withdrawn { String::new() } else { row.stdout.text },
            stderr,
            stdout_cut: row.has_log && !is_withdrawn,
            edition: row.assignment.chunk.map(|chunk| chunk.edition),
            cause: cause.as_ref().map(FailureCause::id),
            error: cause.and_then(FailureCause::into_error),
        })
    }
}
