//! Staging: making an attempt's order, and putting its inputs on its host.

use std::sync::Arc;

use futures_util::{StreamExt, TryStreamExt, stream};
use gleaner_model::{AttemptId, EndReason, Task, TaskFolder, Urgency};
use gleaner_protocol::Order;
use gleaner_scheduler::dispatch::Assignment;
use gleaner_store::Digest;
use gleaner_transport::{Connection, RequestError, Workspace};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio_util::sync::{CancellationToken, DropGuard};

use super::checkpoints::{Checkpoints, SavedCheckpoint};
use super::orders::OrderBuilder;
use super::{Attempts, assignment_row, log_step};
use crate::context::Context;
use crate::data::fetch::store_failure;
use crate::data::gather::InputError;
use crate::data::host_cache::{FilesToSend, SendError, send_file};
use crate::data::in_place::check_sharing;
use crate::data::intermediates::{Intermediate, is_latest};
use crate::data::parking;
use crate::data::project::Project;
use crate::data::project::sending::{NEEDS_AN_AGENT, send_project};
use crate::data::publish::Publisher;
use crate::environments::BuiltEnvironments;
use crate::events::{AttemptEvent, Event};
use crate::splits::sending::{read_chunk_from, send_chunk};
use crate::splits::source::SplitFile;
use crate::submit::version::SweepVersion;
use crate::sweeps::LiveSweeps;
use crate::sweeps::folders::FolderState;
use crate::workers::Workers;
use crate::{Service, blocking, now};

/// How many files of one attempt are moved at once.
pub(crate) const TRANSFERS_AT_ONCE: usize = 16;
/// How much of a host's disk may be taken by the inputs of attempts that only stand by.
const PREFETCH_MEGABYTES: u32 = 1024;

/// Limits what one worker is sent for attempts that only stand by, so that they take little from those wanted now.
pub(crate) struct PrefetchBudget {
    /// Such attempts are staged one at a time.
    turn: Semaphore,
    megabytes: Arc<Semaphore>,
}

impl Default for PrefetchBudget {
    fn default() -> Self {
        Self { turn: Semaphore::new(1), megabytes: Semaphore::new(PREFETCH_MEGABYTES as usize).into() }
    }
}

/// An attempt's transfers. Dropping this gives them up, and returns what they took of the prefetch budget.
pub(super) struct Staging {
    /// Cancelled once the attempt has a slot, and so is exempt from the prefetch budget.
    hurry: CancellationToken,
    _stop: DropGuard,
    budget: Option<OwnedSemaphorePermit>,
}

pub(crate) struct Staged {
    order: Order,
    budget: Option<OwnedSemaphorePermit>,
}

pub(crate) type StagingResult = Result<Staged, StagingError>;

pub(crate) enum StagingError {
    /// The order could not be made, which is the task's own failure.
    NoOrder(String),
    /// The host cannot give the task the folder that it runs in, for this reason.
    UnfitHost(String),
    /// A transfer failed.
    Transfer(RequestError),
    /// An input cannot be had from the host where its supplier left it.
    InputUnreachable(Arc<Intermediate>),
    /// What a supplier wrote on this machine has been removed.
    InputRemoved {
        maker: Digest,
        reason: String,
    },
    FolderAway(FolderState),
}

impl StagingError {
    /// For an error in making the order. A full disk is no failure of the task's, so that attempt is taken back.
    fn of_ordering(error: RequestError) -> Self {
        if error.is_full_disk() { Self::Transfer(error) } else { Self::NoOrder(error.to_string()) }
    }
}

impl From<SendError> for StagingError {
    fn from(error: SendError) -> Self {
        match error {
            SendError::Request(error) => Self::Transfer(error),
            SendError::Unreachable(file) => Self::InputUnreachable(file),
        }
    }
}

impl Attempts {
    /// Journals a new assignment, and begins to stage it.
    pub(crate) fn stage(
        &mut self,
        id: AttemptId,
        sweeps: &mut LiveSweeps,
        workers: &mut Workers,
        checkpoints: &Checkpoints,
        cx: &mut Context,
    ) {
        let Some(&assignment) = cx.dispatcher.assignment(id) else { return };
        let Some(live) = sweeps.get(assignment.sweep) else { return };
        let Some(row) = assignment_row(id, &assignment, live) else { return };
        log_step(id, &assignment, sweeps, "assigned");
        cx.journal.writes().attempts().issue(row);
        workers.store_grant(id, None, cx);
        let attempt = self.active.entry(id).or_default();
        attempt.assigned = (assignment.urgency == Urgency::Now).then(now);

        let Some((host, workspace)) = live.hosts().get(assignment.host).and_then(|it| Some((it, it.workspace()?)))
        else {
            return cx.dispatcher.handle_staged(id, Err(EndReason::Lost), cx.clock());
        };
        let version = live.version();
        let task = match assignment.chunk {
            Some(chunk) => version.sweep.chunk(assignment.task, chunk),
            None => version.sweep.task(assignment.task),
        };
        let has_suppliers = !version.sweep.supplier_graph().awaited_by(assignment.task).is_empty();
        let stager = Stager {
            service: cx.service.clone(),
            id,
            assignment,
            host_slots: match version.sweep.hosts[assignment.host.index()].takes_grants {
                // The order may wait on standby until a job has been granted more than the host has now.
                true => u32::MAX,
                false => host.estimate().map_or(assignment.slots, |estimate| estimate.capacity.slots),
            },
            version: version.clone(),
            workspace: workspace.clone(),
            environments: host.environments().clone(),
            checkpoint: checkpoints.get(&version.identities.of(assignment.task)).cloned(),
            split_file: live.splits().file(assignment.task).cloned().unwrap_or(Ok(None)),
            publisher: if has_suppliers { sweeps.publisher(assignment.sweep, cx) } else { None },
        };
        if task.folder == TaskFolder::Project
            && let Some(reason) = version.clashes.reason(&version.identities.of(assignment.task))
        {
            return self.staged(id, Err(StagingError::NoOrder(reason)), sweeps, workers, cx);
        }
        if let Some(fault) = version.sweep.fault_of(assignment.task).map(String::from) {
            return self.staged(id, Err(StagingError::NoOrder(fault)), sweeps, workers, cx);
        }
        // A task with no files to send is staged within this turn of the loop.
        if task.inputs.is_empty() && task.folder == TaskFolder::Own && stager.checkpoint.is_none() {
            let result = stager.order(&task).map(|(order, _)| Staged { order, budget: None });
            return self.staged(id, result, sweeps, workers, cx);
        }

        let Some(worker) = workers.get(assignment.worker) else { return };
        let Some(connection) = worker.connection().cloned() else { return };
        let budget = worker.prefetch_budget().clone();
        let stop = CancellationToken::new();
        let hurry = CancellationToken::new();
        if assignment.urgency != Urgency::IfAlone {
            hurry.cancel();
        }
        attempt.staging = Some(Staging { hurry: hurry.clone(), _stop: stop.clone().drop_guard(), budget: None });
        tokio::spawn(stop.run_until_cancelled_owned(async move {
            let result = stager.send_inputs(task, &connection, &budget, &hurry).await;
            stager.service.post(Event::attempt(id, AttemptEvent::Staged(result)));
        }));
    }

    /// An attempt that stood by has been given a slot.
    pub(crate) fn hurry(&mut self, id: AttemptId) {
        let Some(attempt) = self.active.get_mut(&id) else { return };
        attempt.assigned = Some(now());
        if let Some(staging) = &attempt.staging {
            staging.hurry.cancel();
        }
    }

    /// Tells the dispatcher that an attempt is ready to be sent, or whose fault it is that it is not.
    pub(crate) fn staged(
        &mut self,
        id: AttemptId,
        result: StagingResult,
        sweeps: &mut LiveSweeps,
        workers: &mut Workers,
        cx: &mut Context,
    ) {
        let Some(&assignment) = cx.dispatcher.assignment(id) else { return };
        log_step(id, &assignment, sweeps, if result.is_ok() { "staged" } else { "not staged" });
        let (Some(live), Some(attempt)) = (sweeps.get_mut(assignment.sweep), self.active.get_mut(&id)) else { return };
        if let Some(hosts) = live.active_hosts() {
            hosts.report_link(assignment.host, workers, cx);
        }
        let unless_mended = |is_mended| Err(if is_mended { EndReason::Lost } else { EndReason::Failed });
        let staged = match result {
            Ok(Staged { order, budget }) => {
                attempt.order = Some(order.into());
                if let Some(staging) = &mut attempt.staging {
                    staging.budget = budget;
                }
                Ok(())
            }
            Err(StagingError::NoOrder(reason)) => {
                attempt.failure = Some(reason);
                Err(EndReason::Failed)
            }
            Err(StagingError::UnfitHost(reason)) => {
                attempt.failure = Some(reason);
                Err(EndReason::Refused)
            }
            Err(StagingError::InputUnreachable(file)) => {
                attempt.failure = Some(format!("its input {} cannot be had from {}", file.path, file.host));
                let reason = format!("its output cannot be had from {}", file.host);
                // If the supplier has run again since, the next attempt finds the new file.
                let is_superseded = !is_latest(&file, live.id(), cx.store());
                unless_mended(is_superseded || live.rerun_supplier(assignment.task, &file.maker, &reason, cx))
            }
            Err(StagingError::InputRemoved { maker, reason }) => {
                attempt.failure = Some(reason);
                unless_mended(live.rerun_supplier(assignment.task, &maker, "its output has been removed", cx))
            }
            Err(StagingError::FolderAway(folder_state)) => {
                live.look_for_folder(folder_state, cx);
                Err(EndReason::Lost)
            }
            Err(StagingError::Transfer(RequestError::Failed(reason))) => {
                attempt.failure = Some(format!("cannot send its inputs: {reason}"));
                Err(EndReason::Refused)
            }
            // In these two cases the host goes out of use, and the dispatcher takes its attempts back.
            Err(StagingError::Transfer(RequestError::Lost)) => {
                if let Some(connection) = workers.connection(assignment.worker) {
                    connection.close();
                }
                return;
            }
            Err(StagingError::Transfer(RequestError::DiskFull(reason))) => {
                if let Some(worker) = workers.get_mut(assignment.worker) {
                    worker.rest_for_full_disk(format!("its disk is full (cannot send its inputs: {reason})"));
                }
                return sweeps.refresh_users(assignment.worker, workers, cx);
            }
        };
        cx.dispatcher.handle_staged(id, staged, cx.clock());
    }
}

/// All that it takes to stage one attempt away from the loop.
#[derive(Clone)]
struct Stager {
    service: Service,
    id: AttemptId,
    assignment: Assignment,
    /// The most slots that the sweep may use on the host.
    host_slots: u32,
    version: Arc<SweepVersion>,
    workspace: Arc<Workspace>,
    environments: Arc<BuiltEnvironments>,
    checkpoint: Option<SavedCheckpoint>,
    /// The file that the task divides, if any, or why its split could not be set up.
    split_file: Result<Option<Arc<SplitFile>>, String>,
    /// Puts the parked results of the task's suppliers in place. A task without suppliers has none.
    publisher: Option<Publisher>,
}

impl Stager {
    /// Makes the order, and lists the files that it needs on the host.
    fn order(&self, task: &Task) -> Result<(Order, FilesToSend), StagingError> {
        if let Some(publisher) = &self.publisher {
            self.deliver_parked_inputs(publisher)?;
        }
        let site = OrderBuilder {
            host: &self.version.sweep.hosts[self.assignment.host.index()],
            workspace: &self.workspace,
            store: &self.service.store,
        };
        match site.order(self.id, &self.assignment, task, &self.version, self.checkpoint.as_ref()) {
            Ok((mut order, files)) => {
                self.split_file.clone().map_err(StagingError::NoOrder)?;
                self.environments.enter(&mut order, task, &self.workspace);
                Ok((Order { limit: self.host_slots, ..order }, files))
            }
            Err(ref error @ InputError::Removed { maker, .. }) => {
                Err(StagingError::InputRemoved { maker, reason: error.to_string() })
            }
            Err(error) => Err(StagingError::of_ordering(error.into())),
        }
    }

    fn deliver_parked_inputs(&self, publisher: &Publisher) -> Result<(), StagingError> {
        let folder_state = self.version.folders.state();
        if folder_state != FolderState::InPlace {
            return Err(StagingError::FolderAway(folder_state));
        }
        let suppliers = self.version.sweep.suppliers(self.assignment.task);
        let still_parked = parking::publish_parked(&self.version.loaded(), suppliers.iter().copied(), publisher)
            .map_err(|error| StagingError::of_ordering(store_failure(error)))?;
        let Some((_, error)) = still_parked.first() else { return Ok(()) };
        let message = format!("one of its inputs could not be put in place: {error}");
        Err(if error.is_disk_full() {
            StagingError::Transfer(RequestError::DiskFull(message))
        } else {
            StagingError::NoOrder(message)
        })
    }

    /// If all of a sweep's tasks need the same of a host, that has been checked when the host was admitted.
    async fn check_host(&self, task: &Task, connection: &Connection) -> Result<(), StagingError> {
        match task.folder {
            TaskFolder::Project if !connection.has_agent() => Err(StagingError::UnfitHost(NEEDS_AN_AGENT.into())),
            TaskFolder::InPlace if !self.version.sweep.are_all_folders(TaskFolder::InPlace) => {
                check_sharing(connection, &task.base).await.map_err(|error| match error {
                    RequestError::Failed(reason) => StagingError::UnfitHost(reason),
                    other => StagingError::Transfer(other),
                })
            }
            _ => Ok(()),
        }
    }

    /// Keeps within the prefetch budget until `hurry` is cancelled.
    async fn send_inputs(
        &self,
        task: Task,
        connection: &Connection,
        prefetch: &PrefetchBudget,
        hurry: &CancellationToken,
    ) -> StagingResult {
        let _turn = hurry.run_until_cancelled(prefetch.turn.acquire()).await;
        // The suppliers' files are listed from the store.
        if self.publisher.is_some() {
            self.service.committed().await;
        }
        self.check_host(&task, connection).await?;
        let this = self.clone();
        let base = task.base.clone();
        let (mut order, mut files) = blocking(move || this.order(&task)).await?;
        if let Some(snapshot) = &order.project {
            let SweepVersion { inputs, .. } = &*self.version;
            // The order has taken the project, so this only looks it up.
            let project = Project::of(&base, &self.version.loaded(), inputs, &self.service.store);
            let project = project.map_err(|error| StagingError::of_ordering(error.into()))?;
            let sent = send_project(&self.service, (&project, snapshot), &self.version, connection, &self.workspace);
            sent.await.map_err(StagingError::Transfer)?;
        }
        files.retain(|name, _| !self.version.pins.has(&self.workspace.disk, name));
        let megabytes = files.values().map(|file| file.size.0 >> 20).sum::<u64>().min(PREFETCH_MEGABYTES.into());
        let room = prefetch.megabytes.clone().acquire_many_owned(megabytes as u32);
        let budget = hurry.run_until_cancelled(room).await.and_then(Result::ok);
        let send = |file| send_file(&self.service, file, &self.version, connection, &self.workspace);
        stream::iter(files).map(send).buffer_unordered(TRANSFERS_AT_ONCE).try_collect::<()>().await?;
        if let (Ok(Some(file)), Some(chunk)) = (&self.split_file, self.assignment.chunk) {
            let path = send_chunk(&self.service, (file, chunk), &self.version, connection, &self.workspace).await?;
            read_chunk_from(path, &mut order);
        }
        Ok(Staged { order, budget })
    }
}
