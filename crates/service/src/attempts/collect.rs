//! Collecting an attempt that has exited: its outputs if it succeeded, and otherwise its checkpoint.

use std::sync::Arc;

use gleaner_model::{AttemptId, Bytes, EndReason, Subject};
use gleaner_scheduler::dispatch::{Assignment, Collected};
use gleaner_store::NewResult;
use gleaner_transport::RequestError;

use super::checkpoints::Checkpoints;
use super::{Attempts, log_step};
use crate::context::Context;
use crate::data::fetch::{FetchError, FetchedResult, Fetcher};
use crate::data::inputs::InputEntry;
use crate::events::{AttemptEvent, Event};
use crate::now;
use crate::sweeps::LiveSweeps;
use crate::sweeps::folders::FolderState;
use crate::sweeps::live::LiveSweep;
use crate::workers::Workers;

impl Attempts {
    pub(crate) fn collect(
        &mut self,
        id: AttemptId,
        sweeps: &mut LiveSweeps,
        workers: &Workers,
        checkpoints: &mut Checkpoints,
        cx: &mut Context,
    ) {
        let Some(&assignment) = cx.dispatcher.assignment(id) else { return };
        log_step(id, &assignment, sweeps, "being collected");
        let Some(fetch) = self.prepare_fetch(id, assignment, sweeps, workers, cx) else {
            return cx.dispatcher.handle_collected(id, Collected::Later, cx.clock());
        };
        let has_succeeded = fetch.report.end_reason() == EndReason::Succeeded;
        if let Some(chunk) = assignment.chunk.filter(|_| has_succeeded) {
            return Self::collect_chunk(fetch, chunk, sweeps, cx);
        }
        // A result with no files is stored within this turn of the loop.
        if has_succeeded && !fetch.order.may_have_outputs() && !fetch.report.stdout.is_partial {
            return self.outputs_fetched(&fetch, Ok(FetchedResult::default()), sweeps, checkpoints, cx);
        }
        let service = cx.service.clone();
        tokio::spawn(async move {
            let event = if has_succeeded {
                let result = fetch.outputs().await;
                AttemptEvent::OutputsFetched(fetch, result)
            } else {
                let result = fetch.checkpoint().await.map_err(FetchError::from);
                AttemptEvent::CheckpointFetched(fetch, result)
            };
            service.post(Event::attempt(id, event));
        });
    }

    /// `None` if the attempt's host is not connected, or has yet to report on it.
    fn prepare_fetch(
        &self,
        id: AttemptId,
        assignment: Assignment,
        sweeps: &LiveSweeps,
        workers: &Workers,
        cx: &Context,
    ) -> Option<Fetcher> {
        let live = sweeps.get(assignment.sweep)?;
        let attempt = self.get(id)?;
        Some(Fetcher {
            order: attempt.order.clone()?,
            report: attempt.report.clone()?,
            connection: workers.connection(assignment.worker)?.clone(),
            version: live.version().clone(),
            store: cx.store().clone(),
            assignment,
            publisher: sweeps.publisher(assignment.sweep, cx)?.with_clashes(live.version().clashes.clone()),
            forced: live.record().settings.forced,
            disk: live.hosts().get(assignment.host).and_then(|host| Some(host.workspace()?.disk.clone())),
        })
    }

    pub(crate) fn outputs_fetched(
        &mut self,
        fetch: &Fetcher,
        result: Result<FetchedResult, FetchError>,
        sweeps: &mut LiveSweeps,
        checkpoints: &mut Checkpoints,
        cx: &mut Context,
    ) {
        let id = fetch.order.attempt;
        let Some(&assignment) = cx.dispatcher.assignment(id) else { return };
        let collected = match (result, sweeps.get_mut(assignment.sweep)) {
            (Ok(fetched), Some(live)) if !has_folder_moved(fetch, live) => {
                self.store_result(fetch, fetched, live, checkpoints, cx)
            }
            (Err(error), Some(live)) => self.fetch_failed(id, &assignment, error, live, cx),
            _ => Collected::Later,
        };
        cx.dispatcher.handle_collected(id, collected, cx.clock());
        // A task that has clashed loses its result, and then fails as soon as it is staged.
        let has_result = |task| cx.dispatcher.tasks(assignment.sweep).is_some_and(|it| it.of(task).has_result());
        for (identity, task) in fetch.version.clashes.finished(has_result) {
            if cx.dispatcher.handle_missing_output(assignment.sweep, task, cx.clock()) {
                cx.journal.writes().results().withdraw(vec![identity]);
            }
        }
    }

    pub(crate) fn checkpoint_fetched(
        &mut self,
        fetch: &Fetcher,
        result: Result<Vec<InputEntry>, FetchError>,
        sweeps: &mut LiveSweeps,
        checkpoints: &mut Checkpoints,
        cx: &mut Context,
    ) {
        let id = fetch.order.attempt;
        let Some(&assignment) = cx.dispatcher.assignment(id) else { return };
        let collected = match (result, sweeps.get_mut(assignment.sweep)) {
            (Ok(items), _) => Collected::Saved(checkpoints.save(fetch, items, cx)),
            (Err(error), Some(live)) => self.fetch_failed(id, &assignment, error, live, cx),
            (Err(_), None) => Collected::Later,
        };
        cx.dispatcher.handle_collected(id, collected, cx.clock());
    }

    /// Decides whether the files wait on their host for another try, or the attempt has failed.
    fn fetch_failed(
        &mut self,
        id: AttemptId,
        assignment: &Assignment,
        error: FetchError,
        live: &mut LiveSweep,
        cx: &mut Context,
    ) -> Collected {
        let is_open = cx.dispatcher.tasks(live.id()).is_some_and(|it| it.is_open(assignment.task));
        match error {
            FetchError::Request(RequestError::Lost) => {}
            FetchError::Request(RequestError::DiskFull(reason)) => {
                live.block_outputs(id, format!("there is no room for its outputs ({reason})"), cx);
            }
            FetchError::InTheWay(reason) if is_open => live.block_outputs(id, reason, cx),
            FetchError::FolderMoved(folder_state) => live.look_for_folder(folder_state, cx),
            FetchError::Request(RequestError::Failed(reason)) | FetchError::InTheWay(reason) => {
                if let Some(attempt) = self.active.get_mut(&id) {
                    attempt.failure = Some(reason);
                }
                return Collected::Failed;
            }
        }
        Collected::Later
    }

    /// Journals a result whose files are in place or parked.
    fn store_result(
        &mut self,
        fetch: &Fetcher,
        fetched: FetchedResult,
        live: &mut LiveSweep,
        checkpoints: &mut Checkpoints,
        cx: &mut Context,
    ) -> Collected {
        let Fetcher { version, assignment, order, report, .. } = fetch;
        let sweep = &version.sweep;
        let task = version.identities.of(assignment.task);
        let has_no_outputs = order.outputs.iter().all(|output| Some(&output.path) == order.stderr.as_ref());
        let only_product = order.kept_folder().filter(|_| has_no_outputs && !report.produced.strays.is_empty());
        let mut provenance = checkpoints.provenance_of(&task, order, report);
        if let (Some(provenance), Some(reads)) = (&mut provenance, fetched.reads) {
            provenance.0.retain(|part| part.subject != Subject::ProjectReads);
            provenance.0.push(reads);
        }
        if let [(path, kept), others @ ..] = &fetched.originals[..] {
            let more = if others.is_empty() { String::new() } else { format!(" and {} more", others.len()) };
            let label = sweep.task(assignment.task).label();
            let place = match gleaner_model::mirror::root_of(&sweep.task(assignment.task).base) {
                Some(_) => "on the server, and here when the new one is fetched".into(),
                None => format!("as {}", kept.display()),
            };
            let note = format!("{label} has rewritten `{path}`{more}; the file as it was is kept {place}");
            cx.journal.note(assignment.sweep, note);
        }
        cx.journal.writes().results().finish(NewResult {
            task,
            bare_task: version.identities.bare(assignment.task),
            name: sweep.name(assignment.task),
            sweep: assignment.sweep,
            attempt: order.attempt,
            inputs: blake3::Hash::from_hex(&order.digest).map_or([0; 32], Into::into),
            provenance,
            commit: order.commit.clone(),
            host: sweep.hosts[assignment.host.index()].name.clone(),
            at: now() - report.age,
            report: report.clone(),
            values: fetched.values,
            step: fetched.step,
            only_product: only_product.map(|folder| format!("{folder}/{}", order.attempt.0)),
        });
        let is_present_version = Arc::ptr_eq(live.version(), version);
        if is_present_version && fetched.parked.is_none() {
            let files = fetched.files.iter().filter(|file| file.stamp.is_local());
            let sizes = files.map(|file| Bytes(file.stamp.size.cast_unsigned()));
            let printed = Bytes(if report.stdout.is_partial { report.stdout.length } else { 0 });
            live.note_outputs(assignment.task, sizes.chain([printed]).sum());
        }
        match fetched.parked {
            Some((delivery, reason)) => {
                cx.journal.writes().outputs().park(task, &delivery);
                live.note_parked(assignment.task, &reason, cx);
            }
            None if !order.may_have_outputs() => {}
            None => cx.journal.writes().outputs().put(task, fetched.files),
        }
        let Some(attempt) = self.active.get_mut(&order.attempt) else { return Collected::Later };
        attempt.is_published = true;
        attempt.has_log = report.stdout.is_partial;
        live.note_published(assignment.task);

        // The assignment's ids are those of the version that the fetch began with.
        let host =
            live.hosts().get(assignment.host).filter(|_| is_present_version && !live.runs_old_script(order.attempt));
        let usage =
            host.and_then(|host| Some(report.resource_usage(order.cpus, host.estimate()?.capacity.spare_now())));
        // An attempt that went on from a checkpoint does not show what the whole task costs.
        if let (Some(usage), None) = (usage, checkpoints.get(&task)) {
            live.record_cost(assignment.task, assignment.host, usage);
        }
        checkpoints.discard(&task, cx);
        Collected::Published { usage, elapsed: report.elapsed }
    }
}

/// A task has another identity in a folder that has been moved, so its result has to be collected again.
pub(super) fn has_folder_moved(fetch: &Fetcher, live: &LiveSweep) -> bool {
    let has_followed = !Arc::ptr_eq(live.version(), &fetch.version)
        && live
            .version()
            .folders
            .paths()
            .all(|folder| *folder != *fetch.version.sweep.task(fetch.assignment.task).base);
    has_followed || matches!(live.folder_state(), FolderState::Moved { .. })
}
