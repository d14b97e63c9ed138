//! Collecting an attempt that has exited: its outputs if it succeeded, and otherwise its checkpoint.

use std::sync::Arc;

use gleaner_model::{AttemptId, EndReason};
use gleaner_scheduler::dispatch::{Assignment, Collected};
use gleaner_store::Finished;
use gleaner_transport::RequestError;

use super::checkpoints::Checkpoints;
use super::{Attempts, log_step};
use crate::context::Context;
use crate::data::fetch::{Fetch, Fetched, Snag};
use crate::data::inputs::Item;
use crate::events::{AttemptEvent, Event};
use crate::now;
use crate::sweeps::LiveSweeps;
use crate::sweeps::folders::Whereabouts;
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
        let has_succeeded = fetch.report.verdict() == EndReason::Succeeded;
        // A result with no files is stored within this turn of the loop.
        if has_succeeded && fetch.order.outputs.is_empty() && !fetch.report.stdout.is_partial {
            return self.outputs_fetched(&fetch, Ok(Fetched::default()), sweeps, checkpoints, cx);
        }
        let service = cx.service.clone();
        tokio::spawn(async move {
            let event = if has_succeeded {
                let result = fetch.outputs().await;
                AttemptEvent::OutputsFetched(fetch, result)
            } else {
                let result = fetch.checkpoint().await.map_err(Snag::from);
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
    ) -> Option<Fetch> {
        let live = sweeps.get(assignment.sweep)?;
        let attempt = self.get(id)?;
        Some(Fetch {
            order: attempt.order.clone()?,
            report: attempt.report.clone()?,
            connection: workers.connection(assignment.worker)?.clone(),
            edition: live.version().clone(),
            store: cx.store().clone(),
            ticket: assignment,
            publisher: sweeps.publisher(assignment.sweep, cx)?,
            forced: live.record().settings.forced,
            disk: live.hosts().get(assignment.host).and_then(|host| Some(host.workspace()?.disk.clone())),
        })
    }

    pub(crate) fn outputs_fetched(
        &mut self,
        fetch: &Fetch,
        result: Result<Fetched, Snag>,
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
            (Err(snag), Some(live)) => self.fetch_failed(id, &assignment, snag, live, cx),
            _ => Collected::Later,
        };
        cx.dispatcher.handle_collected(id, collected, cx.clock());
    }

    pub(crate) fn checkpoint_fetched(
        &mut self,
        fetch: &Fetch,
        result: Result<Vec<Item>, Snag>,
        sweeps: &mut LiveSweeps,
        checkpoints: &mut Checkpoints,
        cx: &mut Context,
    ) {
        let id = fetch.order.attempt;
        let Some(&assignment) = cx.dispatcher.assignment(id) else { return };
        let collected = match (result, sweeps.get_mut(assignment.sweep)) {
            (Ok(items), _) => Collected::Saved(checkpoints.save(fetch, items, cx)),
            (Err(snag), Some(live)) => self.fetch_failed(id, &assignment, snag, live, cx),
            (Err(_), None) => Collected::Later,
        };
        cx.dispatcher.handle_collected(id, collected, cx.clock());
    }

    /// Decides whether the files wait on their host for another try, or the attempt has failed.
    fn fetch_failed(
        &mut self,
        id: AttemptId,
        assignment: &Assignment,
        snag: Snag,
        live: &mut LiveSweep,
        cx: &mut Context,
    ) -> Collected {
        let is_open = cx.dispatcher.tasks(live.id()).is_some_and(|it| it.is_open(assignment.task));
        match snag {
            Snag::Trouble(RequestError::Lost) => {}
            Snag::Trouble(RequestError::DiskFull(reason)) => {
                live.block_outputs(id, format!("there is no room for its outputs ({reason})"), cx);
            }
            Snag::InTheWay(reason) if is_open => live.block_outputs(id, reason, cx),
            Snag::FolderMoved(whereabouts) => live.look_for_folder(whereabouts, cx),
            Snag::Trouble(RequestError::Failed(reason)) | Snag::InTheWay(reason) => {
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
        fetch: &Fetch,
        fetched: Fetched,
        live: &mut LiveSweep,
        checkpoints: &mut Checkpoints,
        cx: &mut Context,
    ) -> Collected {
        let Fetch { edition: version, ticket: assignment, order, report, .. } = fetch;
        let sweep = &version.sweep;
        let task = version.identities.of(assignment.task);
        let has_no_outputs = order.outputs.iter().all(|output| Some(&output.path) == order.stderr.as_ref());
        let only_product = order.kept_folder().filter(|_| has_no_outputs && !report.harvest.strays.is_empty());
        cx.journal.writes().results().finish(Finished {
            task,
            bare_task: version.identities.bare(assignment.task),
            name: sweep.name(assignment.task),
            sweep: assignment.sweep,
            attempt: order.attempt,
            inputs: blake3::Hash::from_hex(&order.digest).map_or([0; 32], Into::into),
            provenance: checkpoints.provenance_of(&task, order, report),
            commit: order.commit.clone(),
            host: sweep.hosts[assignment.host.index()].name.clone(),
            at: now() - report.age,
            report: report.clone(),
            reading: fetched.reading,
            only_product: only_product.map(|folder| format!("{folder}/{}", order.attempt.0)),
        });
        match fetched.parked {
            Some((delivery, reason)) => {
                cx.journal.writes().written().park(task, &delivery);
                live.note_parked(&sweep.task(assignment.task).label(), &reason, cx);
            }
            None if order.outputs.is_empty() => {}
            None => cx.journal.writes().written().put(task, fetched.files),
        }
        let Some(attempt) = self.active.get_mut(&order.attempt) else { return Collected::Later };
        attempt.is_published = true;
        attempt.has_log = report.stdout.is_partial;
        live.note_published(assignment.task);

        // The assignment's ids are those of the version that the fetch began with.
        let host = live.hosts().get(assignment.host).filter(|_| Arc::ptr_eq(live.version(), version));
        let usage = host.and_then(|host| Some(report.took(order.cpus, host.estimate()?.capacity.spare_now())));
        // An attempt that went on from a checkpoint does not show what the whole task costs.
        if let (Some(usage), None) = (usage, checkpoints.get(&task)) {
            live.record_cost(assignment.task, assignment.host, usage);
        }
        checkpoints.discard(&task, cx);
        Collected::Published { usage, elapsed: report.elapsed }
    }
}

/// A task has another identity in a folder that has been moved, so its result has to be collected again.
fn has_folder_moved(fetch: &Fetch, live: &LiveSweep) -> bool {
    let has_followed = !Arc::ptr_eq(live.version(), &fetch.edition)
        && live.version().folders.paths().all(|folder| *folder != *fetch.edition.sweep.task(fetch.ticket.task).base);
    has_followed || matches!(live.whereabouts(), Whereabouts::Moved { .. })
}
