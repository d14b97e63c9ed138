//! The steps of an attempt that differ for a chunk of a split, as the loop takes them.

use std::sync::Arc;

use gleaner_model::{Chunk, Speed};
use gleaner_protocol::{AttemptReport, Excerpt};
use gleaner_scheduler::dispatch::Collected;

use super::Attempts;
use super::checkpoints::Checkpoints;
use super::collect::has_folder_moved;
use crate::context::Context;
use crate::data::fetch::{FetchError, Fetcher};
use crate::events::{AttemptEvent, Event};
use crate::splits::collecting::CollectedChunk;
use crate::splits::{ledger, setup};
use crate::sweeps::LiveSweeps;

impl Attempts {
    /// Begins to fetch the output of a chunk that has succeeded.
    pub(super) fn collect_chunk(fetch: Fetcher, chunk: Chunk, sweeps: &LiveSweeps, cx: &Context) {
        let host = sweeps.get(fetch.assignment.sweep).and_then(|live| live.hosts().get(fetch.assignment.host));
        let capacity = host.and_then(|host| host.estimate()).map(|estimate| estimate.capacity);
        let usage = fetch.report.resource_usage(fetch.order.cpus, capacity.map_or(1.0, |it| it.spare_now()));
        let service = cx.service.clone();
        tokio::spawn(async move {
            let collected = fetch.chunk(chunk, usage, capacity.map_or(Speed(1.0), |it| it.speed)).await;
            service.post(Event::attempt(fetch.order.attempt, AttemptEvent::ChunkFetched(fetch, usage, collected)));
        });
    }

    pub(crate) fn chunk_fetched(
        &mut self,
        (fetch, usage): (&Fetcher, gleaner_model::ResourceUsage),
        collected: Result<CollectedChunk, FetchError>,
        sweeps: &mut LiveSweeps,
        checkpoints: &mut Checkpoints,
        cx: &mut Context,
    ) {
        let id = fetch.order.attempt;
        let Some(&assignment) = cx.dispatcher.assignment(id) else { return };
        let (task, edition) = (assignment.task, assignment.chunk.map(|chunk| chunk.edition));
        let publisher = sweeps.publisher(assignment.sweep, cx);
        let Some(live) = sweeps.get_mut(assignment.sweep) else { return };
        let present = live.splits().edition(task);
        if let Some((chunk, hosts)) = assignment.chunk.filter(|_| collected.is_ok()).zip(live.active_hosts()) {
            hosts.count_records_done(chunk.records(), assignment.host);
        }
        match collected {
            Err(error) => return self.outputs_fetched(fetch, Err(error), sweeps, checkpoints, cx),
            Ok(CollectedChunk::Joined { whole, result, others }) => {
                let is_stored = !has_folder_moved(&whole, live);
                if is_stored {
                    live.splits_mut().finish(task);
                    self.set_printed(&whole, whole.report.stdout.clone(), whole.report.stderr.clone());
                }
                self.outputs_fetched(&whole, Ok(*result), sweeps, checkpoints, cx);
                if let Some(edition) = edition.filter(|_| is_stored) {
                    cx.journal.writes().splits().finish(whole.version.identities.of(task), edition, others);
                    cx.journal.remove_after_commit(ledger::folder_of(cx.service.store.home(), edition));
                }
                return;
            }
            Ok(CollectedChunk::Entered(state)) if present.is_none() || present == edition => {
                let finished = live.splits_mut().update(task, state).finished.clone();
                cx.dispatcher.handle_finished_ranges(assignment.sweep, task, finished, cx.clock());
                live.note_chunk(task, usage);
            }
            // The ledger that the engine counts on may be gone, and every chunk would then be in vain.
            Ok(CollectedChunk::Void) if present == edition && Arc::ptr_eq(live.version(), &fetch.version) => {
                if let Some(publisher) = publisher {
                    setup::begin(live, task, publisher, cx);
                }
            }
            Ok(CollectedChunk::Entered(_) | CollectedChunk::Void) => {}
        }
        self.set_printed(fetch, Excerpt::default(), Excerpt::default());
        cx.dispatcher.handle_collected(id, Collected::Chunk { usage: Some(usage) }, cx.clock());
    }

    /// All that a split prints is on record as its last attempt's, so that it is shown once and in order.
    fn set_printed(&mut self, fetch: &Fetcher, stdout: Excerpt, stderr: Excerpt) {
        if let Some(report) = self.active.get_mut(&fetch.order.attempt).and_then(|attempt| attempt.report.as_mut()) {
            *report = AttemptReport { stdout, stderr, ..AttemptReport::clone(report) }.into();
        }
    }
}
