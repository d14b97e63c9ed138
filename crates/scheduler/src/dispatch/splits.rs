//! What the dispatcher passes between a driver and an engine about splits. A chunk's attempt is otherwise like any other.

use std::ops::Range;

use gleaner_model::{AttemptId, Cut, EndReason, ResourceUsage, Seconds, SweepId, TaskId, Urgency};

use super::cluster::Binding;
use super::{Assignment, Command, Dispatcher};
use crate::engine::SplitSetup;

impl Dispatcher {
    /// The answer to [`Command::SetUpSplit`].
    pub fn handle_split(&mut self, sweep: SweepId, task: TaskId, setup: SplitSetup, now: Seconds) {
        if let Some(engine) = self.engine_mut(sweep) {
            engine.handle_split(task, setup, now);
        }
    }

    /// These are all the ranges of the split whose output is kept. Say so before each [`Collected::Chunk`], as a range
    /// that is not among them runs again.
    ///
    /// [`Collected::Chunk`]: super::Collected::Chunk
    pub fn handle_finished_ranges(&mut self, sweep: SweepId, task: TaskId, finished: Vec<Range<Cut>>, now: Seconds) {
        if let Some(engine) = self.engine_mut(sweep) {
            engine.handle_finished_ranges(task, finished, now);
        }
    }

    pub(super) fn pass_on_split_requests(&mut self, id: SweepId) {
        let Some(sweep) = self.cluster.sweeps.get_mut(&id).filter(|sweep| !sweep.is_paused()) else { return };
        while let Some(task) = sweep.engine_mut().poll_split() {
            self.commands.push(Command::SetUpSplit(id, task));
        }
        while let Some((task, host, chunk)) = sweep.engine_mut().poll_chunk_to_send() {
            self.commands.push(Command::SendAhead(id, task, host, chunk));
        }
    }

    /// Makes a chunk's assignment one of its engine's attempts. Returns false if it has no chunk, or is of no use.
    pub(super) fn adopt_chunk(&mut self, id: AttemptId, now: Seconds) -> bool {
        let Some(&Assignment { sweep, task, host, chunk: Some(chunk), .. }) = self.assignment(id) else { return false };
        let is_adopted = self.engine_mut(sweep).is_some_and(|it| it.handle_chunk_start(id, (task, chunk), host, now));
        if is_adopted {
            self.update(id, |it| *it = Assignment { binding: Binding::Started, urgency: Urgency::Now, ..*it });
        }
        is_adopted
    }

    /// Closes the attempt of a chunk that was not its split's last.
    pub(super) fn close_chunk(&mut self, id: AttemptId, usage: Option<ResourceUsage>, now: Seconds) {
        let Some(assignment) = self.take(id) else { return };
        self.commands.push(Command::Close(id, assignment, EndReason::ChunkDone.into()));
        if let Some(engine) = self.engine_mut(assignment.sweep) {
            engine.end(id, EndReason::ChunkDone, usage, now);
        }
    }
}
