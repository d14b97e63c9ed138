//! Attempts under way: carries out the dispatcher's commands about them, and puts their ends on record.
//!
//! An attempt is staged (`staging`: its order is made by `orders`, and its inputs are sent), sent to its agent, run
//! there, collected (`collect`: its outputs or its checkpoint are fetched), and closed, which is in this file.
//! `chunks` has what differs for a chunk of a split.

pub(crate) mod checkpoints;
mod chunks;
mod collect;
pub(crate) mod orders;
pub(crate) mod staging;
pub(crate) mod unsent;

use std::collections::BTreeMap;
use std::sync::Arc;

use gleaner_api::documents::AttemptState;
use gleaner_model::{AttemptEnd, AttemptId, EndReason, Moment, Phase, ResourceUsage, Seconds, Speed, Timeout, Urgency};
use gleaner_predict::RunOutcome;
use gleaner_protocol::{
    Activity, AttemptProgress, AttemptReport, AttemptUpdate, EntryKind, Exit, HeldAttempt, InputSource, KeptFolder,
    Order, OutputEntry, TimeLimit, Timeouts, ToAgent,
};
use gleaner_scheduler::dispatch::{Assignment, WorkerId};
use gleaner_store::{AssignmentRow, AttemptRow, FileStamp};
use tracing::{debug, info};

use self::staging::Staging;
use crate::context::Context;
use crate::data::intermediates::remove_spent_inputs;
use crate::now;
use crate::splits::collecting::excuse_lack_of_match;
use crate::splits::sending::remove_chunk;
use crate::sweeps::LiveSweeps;
use crate::sweeps::live::LiveSweep;
use crate::sweeps::observations::EndedAttempt;
use crate::sweeps::watch::first_limit;
use crate::workers::Workers;

/// A limit that has changed by less than this share is not worth a message.
const LEAST_CHANGE_OF_LIMIT: f64 = 0.05;

#[derive(Default)]
pub(crate) struct Attempts {
    active: BTreeMap<AttemptId, ActiveAttempt>,
    /// How many attempts have ended in each way since the service started.
    ended: BTreeMap<String, u64>,
}

/// What the service knows of an attempt beyond the dispatcher's assignment.
#[derive(Default)]
pub(crate) struct ActiveAttempt {
    order: Option<Arc<Order>>,
    report: Option<Arc<AttemptReport>>,
    staging: Option<Staging>,
    /// When the attempt was given a slot. It has none while it only stands by.
    assigned: Option<Moment>,
    began: Option<Moment>,
    exited: Option<Moment>,
    progress: Option<AttemptProgress>,
    /// What its host was last told that a timeout such as `5x` comes to.
    time_limit: Option<Seconds>,
    /// Another attempt of the task was running when this one began.
    is_copy: bool,
    /// Why the attempt failed in the service, and not on its host.
    failure: Option<String>,
    is_published: bool,
    /// What the attempt printed was too long for the store, and is in a file.
    has_log: bool,
}

impl ActiveAttempt {
    pub(crate) fn order(&self) -> Option<&Arc<Order>> {
        self.order.as_ref()
    }

    pub(crate) fn began(&self) -> Option<Moment> {
        self.began
    }

    /// When an attempt that `began` then was given its slot.
    pub(crate) fn assigned(&self, began: Moment) -> Moment {
        self.assigned.filter(|&assigned| assigned < began).unwrap_or(began)
    }

    pub(crate) fn is_copy(&self) -> bool {
        self.is_copy
    }

    /// Whether the attempt is stopped just now, to make way for an owner or an urgent sweep.
    pub(crate) fn is_yielding(&self) -> bool {
        self.progress.is_some_and(|progress| progress.is_yielding)
    }

    /// For how long the attempt has been paused or has waited for a CPU, in all.
    pub(crate) fn yielded(&self) -> Option<Seconds> {
        self.progress.map(|progress| progress.yielded)
    }

    /// What the attempt's host has last seen it do.
    pub(crate) fn activity(&self) -> Option<Activity> {
        self.progress.map(|progress| progress.activity)
    }

    fn end(&mut self, report: AttemptReport) {
        let exited = now() - report.age;
        self.began = Some(exited - report.elapsed);
        self.exited = Some(exited);
        self.report = Some(report.into());
    }

    fn message(&self) -> Option<String> {
        self.failure.clone().or_else(|| self.report.as_ref()?.fault())
    }

    /// The files that the task wrote without declaring them, and error output that was too long to show whole.
    fn undeclared(&self) -> Vec<String> {
        let (Some(order), Some(report)) = (&self.order, &self.report) else { return Vec::new() };
        let mut undeclared = report.produced.strays.clone();
        if order.stderr.is_none() && report.stderr.is_partial {
            undeclared.push("its stderr, of which only the end was shown".into());
        }
        undeclared
    }

    /// The attempt's folder stays on its host if it failed or left something, but without inputs and what was fetched.
    fn folder_to_keep(&self, end: AttemptEnd) -> Option<KeptFolder> {
        let order = self.order.as_ref()?;
        let report = self.report.as_ref()?;
        let fetched = match end.reason {
            EndReason::Succeeded | EndReason::ChunkDone if !self.undeclared().is_empty() => {
                &report.produced.outputs[..]
            }
            reason if reason.is_failure() && !matches!(report.exit, Exit::Refused(_)) => &[],
            _ => return None,
        };
        let mut without = Vec::new();
        if !order.is_in_place() {
            let inputs = order.inputs.iter().filter(|input| input.source != InputSource::Folder);
            without.extend(inputs.map(|input| order.locate(&input.path)));
            without.extend(fetched.iter().map(|entry| order.locate(&entry.path)));
        }
        Some(KeptFolder { to: format!("{}/{}", order.kept_folder()?, order.attempt.0), without })
    }

    /// The outputs that a task which runs in place has left without succeeding. They may be in the sweep's own folder,
    /// where they would be in the way of its next attempt.
    fn unfinished_outputs(&self) -> Option<Vec<FileStamp>> {
        let order = self.order.as_ref().filter(|order| order.is_in_place() && !self.is_published)?;
        let stamp = |entry: &OutputEntry| match entry.kind {
            EntryKind::File { size, modified, .. } => {
                Some(FileStamp::of_file(order.locate(&entry.path), size.0, modified?))
            }
            EntryKind::Folder => None,
        };
        Some(self.report.as_ref()?.produced.outputs.iter().filter_map(stamp).collect())
    }

    fn row(&self, assignment: AssignmentRow, end: AttemptEnd, kept: Option<String>) -> AttemptRow {
        let report = self.report.as_deref();
        let closed = now();
        let began = self.began.unwrap_or(closed);
        AttemptRow {
            id: 0,
            assignment,
            end,
            is_copy: self.is_copy,
            wanted: self.assigned(began),
            began,
            exited: self.exited.unwrap_or(closed),
            closed,
            yielded: report.and_then(|report| report.yielded).or(self.yielded()).filter(|&time| time > Seconds::ZERO),
            cpu: report.and_then(|report| report.cpu),
            peak_memory: report.and_then(|report| report.peak_memory),
            exit_code: report.and_then(|report| if let Exit::Code(code) = report.exit { Some(code) } else { None }),
            message: self.message(),
            kept,
            undeclared: if state_of(end) == AttemptState::Done { self.undeclared() } else { Vec::new() },
            stdout: report.map(|report| report.stdout.clone()).unwrap_or_default(),
            stderr: report.map(|report| report.stderr.clone()).unwrap_or_default(),
            has_log: self.has_log,
        }
    }
}

impl Attempts {
    pub(crate) fn get(&self, id: AttemptId) -> Option<&ActiveAttempt> {
        self.active.get(&id)
    }

    pub(crate) fn is_yielding(&self, id: AttemptId) -> bool {
        self.get(id).is_some_and(ActiveAttempt::is_yielding)
    }

    pub(crate) fn ended_counts(&self) -> &BTreeMap<String, u64> {
        &self.ended
    }

    /// Queues a staged attempt on its agent.
    pub(crate) fn send(
        &mut self,
        id: AttemptId,
        urgency: Urgency,
        sweeps: &LiveSweeps,
        workers: &Workers,
        cx: &mut Context,
    ) {
        let Some(&assignment) = cx.dispatcher.assignment(id) else { return };
        let Some(ActiveAttempt { order: Some(order), time_limit, .. }) = self.active.get_mut(&id) else { return };
        log_step(id, &assignment, sweeps, "sent");
        let engine = cx.dispatcher.engine(assignment.sweep);
        let order = Order {
            expected: engine.and_then(|engine| engine.time_of(assignment.task, assignment.chunk, assignment.host)),
            time_limit: engine.and_then(|engine| first_limit(engine, &assignment, order.timeout_factor)),
            lease: Some(assignment.lease()),
            allowed_gpus: Some(cx.dispatcher.allowed_gpus(&assignment)),
            ..Order::clone(order)
        };
        *time_limit = order.time_limit.as_ref().map(|limit| limit.time);
        workers.send(assignment.worker, ToAgent::Queue(order.into(), urgency), cx);
    }

    /// Tells the attempt's worker of a new limit, unless it has much the same already.
    pub(crate) fn set_time_limit(
        &mut self,
        id: AttemptId,
        worker: WorkerId,
        limit: TimeLimit,
        workers: &Workers,
        cx: &mut Context,
    ) {
        let Some(ActiveAttempt { order: Some(order), time_limit, .. }) = self.active.get_mut(&id) else { return };
        if time_limit.is_none_or(|sent| (limit.time / sent - 1.0).abs() >= LEAST_CHANGE_OF_LIMIT) {
            *time_limit = Some(limit.time);
            workers.send(worker, ToAgent::Limit(id, Timeouts { predicted: Some(limit), ..order.timeouts() }), cx);
        }
    }

    /// Gives each of these attempts the timeout that its task has now, if its order has another. What a timeout such as
    /// `5x` comes to follows at the sweep's next review.
    pub(crate) fn renew_timeouts(
        &mut self,
        ids: &[AttemptId],
        sweeps: &LiveSweeps,
        workers: &Workers,
        cx: &mut Context,
    ) {
        for &id in ids {
            let Some(&Assignment { sweep, task, worker, .. }) = cx.dispatcher.assignment(id) else { continue };
            let Some(live) = sweeps.get(sweep).filter(|live| live.sweep().workload.has(task)) else { continue };
            let Some(ActiveAttempt { order: Some(order), time_limit, .. }) = self.active.get_mut(&id) else { continue };
            let timeout = live.sweep().task(task).timeout;
            let fixed = timeout.and_then(Timeout::fixed);
            let factor = timeout.and_then(Timeout::factor);
            if (order.timeout, order.timeout_factor) != (fixed, factor) {
                *time_limit = None;
                Arc::make_mut(order).set_timeouts(Timeouts { fixed, factor, predicted: None });
                workers.send(worker, ToAgent::Limit(id, order.timeouts()), cx);
            }
        }
    }

    /// Learns from an agent that has just connected what a restart has forgotten of an attempt.
    pub(crate) fn adopt(&mut self, held: HeldAttempt, cx: &Context) -> (AttemptId, Phase) {
        let HeldAttempt { order, mut phase, ran, mut report } = held;
        let id = order.attempt;
        if let Some(assignment) = cx.dispatcher.assignment(id) {
            if assignment.chunk.is_some() && report.as_mut().is_some_and(|report| excuse_lack_of_match(&order, report))
            {
                phase = Phase::Ended(EndReason::Succeeded);
            }
            let attempt = self.active.entry(id).or_default();
            attempt.time_limit = order.time_limit.as_ref().map(|limit| limit.time);
            attempt.order = Some(order.into());
            attempt.began = (phase == Phase::Running).then(|| now() - ran);
            if let Some(report) = report {
                attempt.end(report);
            }
        }
        (id, phase)
    }

    pub(crate) fn handle_update(
        &mut self,
        id: AttemptId,
        mut update: AttemptUpdate,
        sweeps: &LiveSweeps,
        cx: &mut Context,
    ) {
        let Some(assignment) = cx.dispatcher.assignment(id) else { return };
        let attempt = self.active.entry(id).or_default();
        if let (AttemptUpdate::Ended(report), Some(order), Some(_)) = (&mut update, &attempt.order, assignment.chunk) {
            excuse_lack_of_match(order, report);
        }
        let phase = update.phase();
        attempt.staging = None;
        match update {
            AttemptUpdate::Began => {
                log_step(id, assignment, sweeps, "began");
                let mut of_task = cx.dispatcher.assignments_for(assignment.sweep, assignment.task);
                attempt.is_copy = assignment.chunk.is_none()
                    && of_task.any(|(other, it)| other != id && it.has_begun() && !it.is_written_off());
                attempt.began = Some(now());
            }
            AttemptUpdate::Ended(report) => {
                log_step(id, assignment, sweeps, "exited");
                attempt.end(*report);
            }
            AttemptUpdate::Dropped => log_step(id, assignment, sweeps, "dropped by its agent"),
        }
        cx.dispatcher.handle_phase(id, phase, cx.clock());
    }

    /// A host with no agent is looked at too rarely for the scheduler to stop or copy a task by that.
    pub(crate) fn handle_progress(&mut self, progress: AttemptProgress, has_agent: bool, cx: &mut Context) {
        if let Some(attempt) = self.active.get_mut(&progress.attempt) {
            attempt.progress = Some(progress);
        }
        if has_agent {
            cx.dispatcher.handle_progress(progress.attempt, progress.ran - progress.yielded, progress.ran, cx.clock());
        }
    }

    /// Journals the end of an attempt, after which its agent may forget it.
    pub(crate) fn close(
        &mut self,
        id: AttemptId,
        assignment: &Assignment,
        end: AttemptEnd,
        sweeps: &mut LiveSweeps,
        workers: &Workers,
        cx: &mut Context,
    ) {
        let attempt = self.active.remove(&id).unwrap_or_default();
        let host_key = workers.get(assignment.worker).and_then(|worker| worker.key());
        let keep = host_key.and_then(|_| attempt.folder_to_keep(end));
        let kept = keep.as_ref().map(|keep| keep.to.clone());
        if let (Some(key), Some(_)) = (host_key, &keep)
            && let Some(folder) = attempt.order().and_then(|order| order.kept_folder())
        {
            cx.journal.writes().hosts().keep(key, folder);
        }
        cx.journal.writes().attempts().close(id);
        workers.store_grant(id, Some(now()), cx);
        workers.send(assignment.worker, ToAgent::Forget(id, keep), cx);
        if end.reason != EndReason::Dropped {
            *self.ended.entry(state_of(end).to_string()).or_default() += 1;
        }

        let Some(live) = sweeps.get_mut(assignment.sweep) else { return };
        live.unblock_outputs(id, cx);
        // A chunk that has failed may be tried again on the same disk.
        if !end.reason.is_failure() {
            remove_chunk(live, assignment, workers, cx);
        }
        learn_from_end(&attempt, assignment, end, live, workers, cx);
        // A dropped attempt never began, and leaves no record.
        if end.reason != EndReason::Dropped {
            record(id, &attempt, assignment, end, kept, live, cx);
        }
    }
}

/// Takes what an attempt's end says of its host's disk and link, and of its task's needs and failures.
fn learn_from_end(
    attempt: &ActiveAttempt,
    assignment: &Assignment,
    end: AttemptEnd,
    live: &mut LiveSweep,
    workers: &Workers,
    cx: &mut Context,
) {
    let Some(host) = live.hosts().get(assignment.host) else { return };
    let report = attempt.report.as_deref();
    if let Some(workspace) = host.workspace()
        && report.is_some_and(|report| matches!(report.exit, Exit::DamagedInput(_)))
    {
        live.version().pins.doubt(&workspace.disk);
    }
    let workload = &live.sweep().workload;
    let Some(needs) = workload.has(assignment.task).then(|| &workload.demand(assignment.task).needs) else { return };
    let ended = EndedAttempt { task: assignment.task, program: needs.program, host: assignment.host };
    let capacity = host.estimate().map(|estimate| estimate.capacity);
    let spare = capacity.map_or(1.0, |capacity| capacity.spare_now());
    let nothing = ResourceUsage { idle: Seconds::ZERO, waiting: Seconds::ZERO };
    let took = report.map_or(nothing, |report| report.resource_usage(needs.cpus, spare));
    let has_timed_out = report.is_some_and(|report| matches!(report.exit, Exit::TimedOut));
    let is_of_old_script = attempt.order().is_some_and(|order| live.runs_old_script(order.attempt));
    if is_of_old_script && end.reason.uses_retry() {
        return;
    }
    if let Some(timeout) = needs.timeout.filter(|_| has_timed_out && end.reason.uses_retry()) {
        // A retry that times out again says nothing new about what tasks cost.
        let is_retry = live.observations_mut().note_timeout(ended, timeout);
        if !is_retry {
            cx.dispatcher.handle_timeout(assignment, cx.clock());
            live.record_in_profile(assignment.task, assignment.host, took, RunOutcome::TimedOut);
        }
    } else if end.reason.uses_retry() {
        live.observations_mut().note_failure(ended, took, capacity.map_or(Speed(1.0), |capacity| capacity.speed));
        if end.was_last_try && assignment.chunk.is_none() {
            live.record_in_profile(assignment.task, assignment.host, took, RunOutcome::Failed);
        }
    } else if state_of(end) == AttemptState::Done {
        live.observations_mut().note_success(ended);
        if let Some(hosts) = live.active_hosts() {
            hosts.report_link(assignment.host, workers, cx);
        }
        if let Some(peak) = report.and_then(|report| report.peak_memory) {
            cx.dispatcher.handle_memory(assignment, peak, cx.clock());
        }
        remove_spent_inputs(live, assignment.task, workers, cx);
    }
}

/// Journals and logs an attempt that has ended. `kept` is the folder that stays on its host.
fn record(
    id: AttemptId,
    attempt: &ActiveAttempt,
    assignment: &Assignment,
    end: AttemptEnd,
    kept: Option<String>,
    live: &mut LiveSweep,
    cx: &mut Context,
) {
    if let Some(files) = attempt.unfinished_outputs() {
        cx.journal.writes().outputs().left_behind(live.version().identities.of(assignment.task), files);
    }
    if attempt.is_published
        && let Some(hosts) = live.active_hosts()
    {
        hosts.count_task_done(assignment.task, assignment.host);
    }
    let Some(assigned) = assignment_row(id, assignment, live) else { return };
    let host = &assigned.host;
    let label = || live.sweep().task(assignment.task).label();
    if let Some(report) = attempt.report.as_ref().filter(|report| !report.notes.is_empty()) {
        cx.journal.note(live.id(), format!("{} on {host}: {}", label(), report.notes.join("; ")));
    }
    let sweep = live.name();
    let how = state_of(end);
    if end.reason.is_failure() || end.reason == EndReason::Lost {
        let task = live.sweep().name(assignment.task);
        info!(%sweep, %task, %host, attempt = id.0, outcome = %how, reason = attempt.message(), "attempt failed");
    } else {
        debug!(%sweep, %host, attempt = id.0, outcome = %how, "attempt closed");
    }
    let mut row = attempt.row(assigned, end, kept);
    if end.reason.is_failure() {
        // A split that could not be set up has one chunk with no edition, which stands for no records.
        if let Some((chunk, message)) = assignment.chunk.filter(|chunk| chunk.edition != 0).zip(row.message.as_mut())
            && let Some(split) = live.sweep().task(assignment.task).split
        {
            *message = format!("{message}, on {}", split.describe(chunk));
            if chunk.records() == 0
                && chunk.start.offset == 0
                && live.splits().progress_of(assignment.task).is_some_and(|it| it.total > 0)
            {
                *message += "; with --output-header-lines, the program always gets records";
            }
        }
        if let (Some(order), Some(report), Some(message)) = (&attempt.order, &attempt.report, &mut row.message)
            && matches!(report.exit, Exit::Code(_))
            && let Some(advice) = unsent::advice(live.version(), assignment.task, order, report, cx.store())
        {
            *message = format!("{message}; {advice}");
        }
        live.note_failure(&row, assignment.host);
    }
    cx.journal.writes().attempts().record(row);
}

fn assignment_row(attempt: AttemptId, assignment: &Assignment, live: &LiveSweep) -> Option<AssignmentRow> {
    let &Assignment { sweep, task, chunk, host, slots, .. } = assignment;
    Some(AssignmentRow { attempt, sweep, task, chunk, host: live.sweep().hosts.get(host.index())?.name.clone(), slots })
}

fn log_step(id: AttemptId, assignment: &Assignment, sweeps: &LiveSweeps, step: &str) {
    debug!(
        sweep = %sweeps.name_of(assignment.sweep),
        host = %sweeps.get(assignment.sweep).map_or("", |live| live.hosts().name(assignment.host)),
        attempt = id.0,
        "attempt {step}"
    );
}

/// What users are shown of an attempt's end.
pub(crate) fn state_of(end: AttemptEnd) -> AttemptState {
    match end.reason {
        _ if end.was_last_try => AttemptState::Failed,
        EndReason::Succeeded | EndReason::ChunkDone => AttemptState::Done,
        EndReason::Failed | EndReason::Refused | EndReason::Unrunnable => AttemptState::Retried,
        EndReason::Superseded => AttemptState::Beaten,
        EndReason::Cancelled => AttemptState::Cancelled,
        EndReason::Evicted | EndReason::Checkpointed => AttemptState::Evicted,
        EndReason::Lost | EndReason::Dropped => AttemptState::Lost,
    }
}
