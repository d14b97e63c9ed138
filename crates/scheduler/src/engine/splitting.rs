//! How the engine runs a split: one task with many attempts at once, each for a chunk of its work.
//!
//! A split is in no queue. Its chunks take the slots that other tasks leave, and each is cut only when a slot is free for
//! it, or is about to be. Their attempts are no contenders, so nothing that plans, copies or moves tasks sees them. The
//! task is done with its last chunk, and fails once all is tried that can be, if a chunk has used all its tries.

use std::ops::Range;

use gleaner_model::{AttemptEnd, AttemptId, Chunk, Cut, EndReason, HostId, ResourceUsage, Seconds, TaskId};
use gleaner_predict::CostSource;

use super::Engine;
use super::decide::chunks::{ChunkReview, ChunkSizer};
use super::schedule::{Attempt, Schedule, Slot, SplitSetup};
use crate::tasks::TaskState;

/// A slot whose chunk was taken back rests for this part of the time that the chunk had run.
const REST_AFTER_EVICTION: f64 = 0.5;
/// While no slot is idle, no more splits are set up once so many have work waiting.
const SPLITS_AT_HAND: usize = 2;

/// What the driver tells and polls.
impl Engine {
    /// The next split that could start, and whose setup the driver has yet to give with [`Self::handle_split`].
    pub(crate) fn poll_split(&mut self) -> Option<TaskId> {
        let Schedule { splits, .. } = &self.schedule;
        let is_due = |&task: &TaskId| splits.lacks_setup(task) && self.schedule.is_under_way(task);
        let task = splits.tasks().iter().copied().find(is_due).filter(|_| !splits.awaits_setup())?;
        // A setup can take a copy of a large file, so of many splits only the next few have theirs.
        let has_work = |&other: &TaskId| splits.get(other).is_some_and(|split| split.has_waiting_work());
        if splits.tasks().iter().copied().filter(has_work).count() >= SPLITS_AT_HAND
            && self.schedule.idle_hosts().is_empty()
        {
            return None;
        }
        self.schedule.splits.note_requested(task);
        Some(task)
    }

    /// The next chunk to put on a host ahead of its attempt. Poll this after `poll_start`.
    pub(crate) fn poll_chunk_to_send(&mut self) -> Option<(TaskId, HostId, Chunk)> {
        self.schedule.splits.pop_to_send()
    }

    /// Gives an open split its extent and what is finished of it. A revision of the sweep undoes this.
    pub fn handle_split(&mut self, task: TaskId, setup: SplitSetup, now: Seconds) {
        if self.states().is_open(task) && self.schedule.is_split(task) {
            self.schedule.splits.set_up(task, setup);
            self.renew_uncut(task, now);
            self.leave_if_stuck(task, now);
        }
    }

    /// These are all the ranges whose output the driver has kept. It says so before it reports a chunk as done.
    pub(crate) fn handle_finished_ranges(&mut self, task: TaskId, finished: Vec<Range<Cut>>, now: Seconds) {
        if let Some(split) = self.schedule.splits.get_mut(task) {
            split.set_finished(finished);
            self.renew_uncut(task, now);
        }
    }

    /// The host has an attempt for the chunk that the engine did not ask for, as after a restart. Returns false if the
    /// task is not one that could run now.
    pub(crate) fn handle_chunk_start(
        &mut self,
        id: AttemptId,
        (task, chunk): (TaskId, Chunk),
        host: HostId,
        now: Seconds,
    ) -> bool {
        let could_run = self.schedule.is_under_way(task) || self.tasks().state(task) == TaskState::Held;
        if could_run {
            self.add_chunk_attempt(id, (task, chunk), host, now);
            self.renew_uncut(task, now);
        }
        could_run
    }
}

/// Starting chunks.
impl Engine {
    /// Starts a chunk on a host that no other task has a use for.
    pub(super) fn start_chunk(
        &mut self,
        id_for: impl FnOnce(TaskId, HostId) -> AttemptId,
        now: Seconds,
    ) -> Option<Attempt> {
        loop {
            let Some(host) = self.schedule.splits.first_offer() else {
                if self.review_splits(now) {
                    continue;
                }
                return None;
            };
            // Slots that a wide task waits for are not to be filled.
            match self.schedule.is_idle(host).then(|| self.take_chunk_for(host, now)).flatten() {
                Some((task, chunk)) => {
                    return Some(self.add_chunk_attempt(id_for(task, host), (task, chunk), host, now));
                }
                None => self.schedule.splits.decline(host),
            }
        }
    }

    /// A chunk for a free slot of the host, which is then no longer among the split's waiting work.
    fn take_chunk_for(&mut self, host: HostId, now: Seconds) -> Option<(TaskId, Chunk)> {
        for position in 0..self.schedule.splits.tasks().len() {
            let task = self.schedule.splits.tasks()[position];
            let Some(sizer) = ChunkSizer::of(&self.schedule, task, now) else { continue };
            if !self.schedule.has_room_for_chunk(task, host) {
                continue;
            }
            let rest = self.schedule.slots.empty_on(host).map(|(slot, _)| self.schedule.free_after(slot, now)).min();
            let chunk = sizer.waiting_chunk(host).or_else(|| self.cut_chunk(task, host, rest.unwrap_or_default(), now));
            // What another lane is counted on for may have to be done here after all.
            self.schedule.splits.review_by(now + self.time_to_next_look(task, now));
            if let Some((chunk, split)) = chunk.zip(self.schedule.splits.get_mut(task)) {
                split.take(chunk);
                return Some((task, chunk));
            }
        }
        None
    }

    fn cut_chunk(&mut self, task: TaskId, host: HostId, wait: Seconds, now: Seconds) -> Option<Chunk> {
        self.schedule.splits.get(task)?.next_uncut()?;
        let sizer = ChunkSizer::of(&self.schedule, task, now)?;
        let expected = sizer.expected_end();
        let chunk = sizer.new_chunk(host, wait, expected.map(|(end, _)| end));
        self.schedule.splits.get_mut(task)?.set_expected_end(expected);
        self.budget.count_unavoidable(self.schedule.hosts.slots_in_use().min(256) as u64 * 10);
        chunk
    }

    /// The longest that a split which has just been asked for a chunk can go without a review.
    fn time_to_next_look(&self, task: TaskId, now: Seconds) -> Seconds {
        let end = self.schedule.splits.get(task).and_then(|split| split.expected_end());
        end.map_or(Seconds::ZERO, |(end, _)| (end - now) * 0.1).max(Seconds(0.2))
    }

    fn add_chunk_attempt(
        &mut self,
        id: AttemptId,
        (task, chunk): (TaskId, Chunk),
        host: HostId,
        now: Seconds,
    ) -> Attempt {
        let schedule = &mut self.schedule;
        schedule.tasks.start(task);
        let width = schedule.width(task, host) as usize;
        let mut slots = Vec::from_iter(schedule.slots.empty_on(host).map(|(slot, _)| slot));
        slots.sort_by_key(|&slot| schedule.free_after(slot, now));
        slots.truncate(width);
        for &slot in &slots {
            schedule.slots.occupy(slot, id);
        }
        if slots.len() < width {
            schedule.slots.note_unseated(host, id);
        }
        let slot = slots.first().copied().unwrap_or(Slot { host, index: 0 });
        let attempt = Attempt { chunk: Some(chunk), ..Attempt::new(id, task, 0, slot, now) };
        schedule.attempts.add(attempt);
        schedule.resources.take(&schedule.workload, id, task, host);
        schedule.transfers.presume_present(schedule.workload.file_graph.inputs(task));
        self.request_transfers(&attempt, now);
        attempt
    }

    /// A chunk's process has begun, so its link is free for the host's next chunk.
    pub(super) fn note_chunk_begun(&mut self, Attempt { task, host, .. }: Attempt, now: Seconds) {
        if self.schedule.splits.get(task).is_some_and(|split| split.setup().link(host).is_some()) {
            self.schedule.splits.review_by(now);
        }
    }

    /// Sends chunks ahead and takes back stragglers, if that is due. Returns whether free slots should be offered again.
    fn review_splits(&mut self, now: Seconds) -> bool {
        if !self.schedule.splits.take_due_review(now) {
            return false;
        }
        for task in self.schedule.splits.tasks().to_vec() {
            let Some(sizer) = ChunkSizer::of(&self.schedule, task, now) else { continue };
            let ChunkReview { to_evict, to_recall, to_feed, again_after } = sizer.review();
            self.budget.count_unavoidable(self.schedule.hosts.slots_in_use() as u64 * 10);
            if let Some(id) = to_evict {
                self.schedule.attempts.evict(id, None);
            }
            for chunk in to_recall {
                if let Some(split) = self.schedule.splits.get_mut(task) {
                    split.recall(chunk);
                }
                self.renew_uncut(task, now);
            }
            for (host, wait) in to_feed {
                if let Some(chunk) = self.cut_chunk(task, host, wait, now) {
                    self.schedule.splits.send_ahead(task, host, chunk);
                }
            }
            if let Some(wait) = again_after {
                self.schedule.splits.review_by(now + wait);
            }
        }
        for host in Vec::from_iter(self.schedule.slots.hosts_with_empty_slots()) {
            self.schedule.splits.offer(host);
        }
        true
    }
}

/// Ending chunks.
impl Engine {
    /// Closes a chunk's attempt, which has just been removed. A driver that keeps output itself reports `ChunkDone`, and
    /// `Succeeded` only for the whole task. A simulation reports every chunk as `Succeeded`.
    pub(super) fn end_chunk(
        &mut self,
        attempt: &Attempt,
        chunk: Chunk,
        (reason, usage): (EndReason, Option<ResourceUsage>),
        now: Seconds,
    ) -> AttemptEnd {
        let Attempt { task, host, .. } = *attempt;
        let is_wanted = !attempt.is_cancelled && self.states().is_open(task);
        let Schedule { splits, hosts, .. } = &mut self.schedule;
        let split = splits.get_mut(task).filter(|split| split.extent().has(chunk));
        let end = match (reason, split) {
            (EndReason::Succeeded | EndReason::ChunkDone, Some(split)) => {
                if let Some((usage, capacity)) = usage.zip(hosts.capacity(host)) {
                    let units = if chunk.records() == 0 { 0 } else { chunk.size() };
                    split.costs_mut().learn(Some(host), capacity.speed, units, usage);
                }
                split.note_success(host, chunk);
                if reason == EndReason::Succeeded {
                    split.add_finished(chunk);
                }
                if reason == EndReason::Succeeded && split.is_complete() {
                    self.succeed(attempt, None, now);
                    return reason.into();
                }
                if !split.has_finished(chunk) {
                    self.renew_uncut(task, now);
                }
                EndReason::ChunkDone.into()
            }
            (EndReason::Succeeded | EndReason::ChunkDone, None) => EndReason::ChunkDone.into(),
            _ if !is_wanted => {
                self.renew_uncut(task, now);
                EndReason::Superseded.into()
            }
            _ => self.set_chunk_back(attempt, chunk, reason, now),
        };
        self.leave_if_stuck(task, now);
        end
    }

    /// Counts an attempt that gave no output, and has its records run again unless that was their last try.
    fn set_chunk_back(&mut self, attempt: &Attempt, chunk: Chunk, reason: EndReason, now: Seconds) -> AttemptEnd {
        let Attempt { task, host, slot, .. } = *attempt;
        let schedule = &mut self.schedule;
        let has_other_host = schedule.hosts.usable().any(|other| other != host && schedule.may_use(task, other));
        let reason = if reason == EndReason::Refused && !has_other_host { EndReason::Unrunnable } else { reason };
        if reason == EndReason::Refused {
            schedule.tasks.count_setback(task, host, reason);
        }
        if attempt.is_leaving {
            schedule.slots.note_stall(Slot { host, index: slot }, now + (now - attempt.started) * REST_AFTER_EVICTION);
        }
        let retries = schedule.needs(task).retries;
        let split = schedule.splits.get_mut(task).filter(|split| split.extent().has(chunk) && reason.uses_retry());
        let was_last_try = split.is_some_and(|split| split.note_failure(chunk, host, retries, has_other_host));
        self.renew_uncut(task, now);
        AttemptEnd { reason, was_last_try }
    }

    /// Fails a split that has given up a chunk, or postpones one that has had its pilot, once nothing else of it runs or
    /// is to run.
    fn leave_if_stuck(&mut self, task: TaskId, now: Seconds) {
        let Some(split) = self.schedule.splits.get(task).filter(|split| !split.has_waiting_work()) else { return };
        let is_running = self.schedule.chunk_attempts(task).next().is_some();
        let effects = match (split.given_up(), split.has_had_its_pilot() && !split.is_complete()) {
            _ if is_running => return,
            (0, false) => return,
            (0, true) => self.schedule.tasks.postpone(task),
            (1.., _) => self.schedule.tasks.fail(task),
        };
        self.forget_task(task);
        self.follow_giving_up(effects, now);
    }

    /// Works out what is left to cut, and stops the attempts whose output would be of no use.
    fn renew_uncut(&mut self, task: TaskId, now: Seconds) {
        let Some(split) = self.schedule.splits.get(task) else { return };
        let is_needless = |chunk: Chunk| split.setup().finished.iter().any(|span| chunk.overlaps(span));
        let mut out = Vec::new();
        let mut useless = Vec::new();
        for (attempt, chunk) in self.schedule.chunk_attempts(task) {
            if !split.extent().has(chunk) || is_needless(chunk) && !attempt.has_exited {
                useless.push(attempt.id);
            }
            out.extend(Some(chunk).filter(|&chunk| split.extent().has(chunk)));
        }
        for id in useless {
            self.cancel(id);
        }
        if let Some(split) = self.schedule.splits.get_mut(task) {
            split.renew_uncut(&out);
        }
        self.schedule.splits.review_by(now);
        self.wake_all();
    }

    /// Stops a split's chunks and forgets its setup, as it is over or its input is being made again.
    pub(super) fn forget_split(&mut self, task: TaskId) {
        if self.schedule.is_split(task) {
            self.schedule.splits.forget(task);
            for id in Vec::from_iter(self.schedule.chunk_attempts(task).map(|(attempt, _)| attempt.id)) {
                self.cancel(id);
            }
        }
    }
}

/// What others may see.
impl Engine {
    /// The splits that are running or may yet run.
    pub fn open_splits(&self) -> impl Iterator<Item = TaskId> {
        self.schedule.splits.tasks().iter().copied().filter(|&task| self.states().is_open(task))
    }

    /// The split as it stands. `None` until the driver has given its setup.
    pub fn split(&self, task: TaskId) -> Option<&SplitSetup> {
        self.schedule.splits.get(task).map(|split| split.setup())
    }

    /// What the task's cost rests on, which for a split may be its chunks. `None` if nothing gives it a scale.
    pub fn cost_source(&self, task: TaskId) -> Option<CostSource> {
        self.schedule.cost_source(task)
    }

    /// Whether the split's times are those that its chunks have shown, and not those of a cost for the whole task.
    pub fn trusts_chunks(&self, task: TaskId) -> bool {
        self.schedule.trusts_chunks(task)
    }

    /// The idle seconds on the host of the task, or of that chunk of it, if its cost has a scale.
    pub fn time_of(&self, task: TaskId, chunk: Option<Chunk>, host: HostId) -> Option<Seconds> {
        let Some(chunk) = chunk else { return self.known_time(task, host) };
        Some(self.schedule.chunk_time(task, host)?.of(chunk.size()))
    }

    /// The splits that could start chunks, each with whether some host can run it.
    pub(super) fn splits_under_way(&self) -> impl Iterator<Item = (TaskId, bool)> {
        let has_host = |task| self.schedule.hosts.usable().any(|host| self.schedule.can_run(task, host));
        self.open_splits().filter(|&task| self.schedule.is_under_way(task)).map(move |task| (task, has_host(task)))
    }
}
