//! The attempts that have a slot or are about to give a result, and how far each has come.

use std::collections::{BTreeMap, BTreeSet};

use gleaner_model::{AttemptId, Chunk, HostId, Seconds, TaskId, Work};

use super::Slot;
use crate::tasks::{NewHostIds, TaskStates};

/// An attempt that advances at less than this share of the predicted pace has stalled.
const STALLED_BELOW: f64 = 0.3;
/// An attempt is being starved while it gets less than this share of the CPU time that it wants.
const STARVED_BELOW: f64 = 0.8;
/// A spell of starvation counts once it has cost the attempt this long, and this share of the work that a restart
/// would throw away. So an owner's short burst never ends a long attempt.
const LEAST_LOSS: Seconds = Seconds(3.0);
const LEAST_SHARE_LOST: f64 = 0.05;

/// One run of a task on a host. Work is counted in *idle seconds*: the time that it would take without owners.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Attempt {
    pub id: AttemptId,
    pub task: TaskId,
    pub host: HostId,
    /// The first of the slots that the attempt holds.
    pub slot: u32,
    pub started: Seconds,
    /// The attempt's position in the plan that it was started under.
    pub(in crate::engine) rank: u32,
    /// The attempt runs only to leave its outputs on its disk, and another attempt gives the task its result.
    pub is_duplicate: bool,
    /// The part of its task that the attempt does, if that is a split.
    pub chunk: Option<Chunk>,
    /// The attempt has its inputs, and its process has started.
    pub has_begun: bool,
    pub(in crate::engine) has_outputs: bool,
    /// The attempt's process has ended, and only its results are still to come.
    pub has_exited: bool,
    /// The engine has asked for the attempt to be stopped, and no longer counts on it.
    pub is_cancelled: bool,
    /// The attempt has been asked to end, so that its task can go on from a checkpoint or begin again elsewhere.
    pub is_leaving: bool,
    /// The slot that is kept for the task to begin again in.
    pub(in crate::engine) destination: Option<Slot>,
    /// The idle seconds that a checkpoint spares the attempt.
    pub head_start: Seconds,
    /// The idle seconds that the attempt had done at its latest report, and the time of that report.
    pub(in crate::engine) done: Seconds,
    pub(in crate::engine) reported: Seconds,
    pub(in crate::engine) stalled_since: Option<Seconds>,
    pub(in crate::engine) starvation: Starvation,
}

/// An attempt's present spell of starvation, as its host has measured it. Time in which the task sleeps or waits for
/// a disk is no part of one.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(in crate::engine) struct Starvation {
    length: Seconds,
    /// The part of the spell in which the attempt waited for a CPU.
    lost: Seconds,
    /// For how long the attempt had run at the latest report.
    ran: Seconds,
}

/// What a report of progress has changed.
#[derive(Clone, Copy, Default)]
pub(in crate::engine) struct ProgressNews {
    pub(in crate::engine) has_stall_changed: bool,
    pub(in crate::engine) has_become_starved: bool,
}

#[derive(Clone, Debug, Default)]
pub(in crate::engine) struct Attempts {
    by_id: BTreeMap<AttemptId, Attempt>,
    /// The *contenders* of each running task: its attempts that may still give it its result.
    contenders: BTreeSet<(TaskId, AttemptId)>,
    /// How many copies each open task has had, if any.
    copies: BTreeMap<TaskId, u32>,
    /// How often each task was stopped to begin again elsewhere.
    restarts: BTreeMap<TaskId, u32>,
    /// The work that the latest checkpoint of each open task holds.
    checkpoints: BTreeMap<TaskId, Work>,
    /// For each open task that has lost an attempt, that attempt's host and the idle seconds that it had done there.
    reached: BTreeMap<TaskId, (HostId, Seconds)>,
    started: u64,
    unused_id: u64,
    /// Attempts that are to be stopped or evicted, until the driver polls them.
    to_cancel: Vec<AttemptId>,
    to_evict: Vec<AttemptId>,
}

impl Attempt {
    pub(in crate::engine) fn new(id: AttemptId, task: TaskId, rank: u32, slot: Slot, now: Seconds) -> Self {
        Self {
            id,
            task,
            host: slot.host,
            slot: slot.index,
            started: now,
            rank,
            is_duplicate: false,
            chunk: None,
            has_begun: false,
            has_outputs: false,
            has_exited: false,
            is_cancelled: false,
            is_leaving: false,
            destination: None,
            head_start: Seconds::ZERO,
            done: Seconds::ZERO,
            reported: now,
            stalled_since: None,
            starvation: Starvation::default(),
        }
    }

    /// Whether the attempt alone would give its task a result.
    fn is_whole(&self) -> bool {
        !self.is_duplicate && self.chunk.is_none()
    }

    /// What the present spell of starvation has cost the attempt, once that counts.
    pub fn time_starved(&self) -> Seconds {
        if self.is_starved() { self.starvation.lost } else { Seconds::ZERO }
    }

    pub(in crate::engine) fn is_starved(&self) -> bool {
        self.starvation.lost >= LEAST_LOSS.max(self.done * LEAST_SHARE_LOST)
    }
}

impl Starvation {
    /// Takes in a report that came `interval` after the one before, and shows `advance` more idle seconds done.
    fn note(&mut self, ran: Seconds, interval: Seconds, advance: Seconds) {
        // A report can be read long after it was sent, as when the service was asleep, so the host's clock counts too.
        let span = if ran >= self.ran { interval.min(ran - self.ran) } else { interval };
        if span == Seconds::ZERO {
            return;
        }
        if advance < span * STARVED_BELOW {
            self.length += span;
            self.lost += span - advance.max(Seconds::ZERO);
        } else {
            *self = Self::default();
        }
        self.ran = ran;
    }

    pub(in crate::engine) fn time_lost(&self) -> Seconds {
        self.lost
    }

    /// The idle seconds that the attempt has done in each second of the spell.
    pub(in crate::engine) fn pace(&self) -> f64 {
        (1.0 - self.lost / self.length).max(1e-6)
    }
}

impl Attempts {
    pub fn get(&self, id: AttemptId) -> Option<&Attempt> {
        self.by_id.get(&id)
    }

    pub fn all(&self) -> impl Iterator<Item = &Attempt> {
        self.by_id.values()
    }

    /// The attempts that may still give their task its result.
    pub(crate) fn contending(&self) -> impl Iterator<Item = &Attempt> {
        self.all().filter(|attempt| !attempt.is_cancelled && attempt.is_whole())
    }

    pub(crate) fn contender_count(&self) -> usize {
        self.contenders.len()
    }

    pub(crate) fn contenders_of(&self, task: TaskId) -> impl Iterator<Item = &Attempt> {
        let ids = self.contenders.range((task, AttemptId(0))..=(task, AttemptId(u64::MAX)));
        ids.filter_map(|(_, id)| self.by_id.get(id))
    }

    pub(crate) fn has_contender(&self, task: TaskId) -> bool {
        self.contenders_of(task).next().is_some()
    }

    pub(crate) fn has_contender_on(&self, task: TaskId, host: HostId) -> bool {
        self.contenders_of(task).any(|attempt| attempt.host == host)
    }

    /// The number of attempts that have ever been added.
    pub fn started(&self) -> u64 {
        self.started
    }

    /// An id above all that have been seen, for a driver that has no ids of its own.
    pub(crate) fn unused_id(&self) -> AttemptId {
        AttemptId(self.unused_id)
    }

    pub(crate) fn copies_of(&self, task: TaskId) -> u32 {
        self.copies.get(&task).copied().unwrap_or(0)
    }

    pub(crate) fn copied_tasks(&self) -> impl Iterator<Item = TaskId> {
        self.copies.keys().copied()
    }

    pub(crate) fn restarts_of(&self, task: TaskId) -> u32 {
        self.restarts.get(&task).copied().unwrap_or(0)
    }

    pub(crate) fn checkpoint_of(&self, task: TaskId) -> Option<Work> {
        self.checkpoints.get(&task).copied()
    }

    /// How far an attempt of the task had come before it ended. The task needs more than that.
    pub(crate) fn reached_by(&self, task: TaskId) -> Option<(HostId, Seconds)> {
        self.reached.get(&task).copied()
    }

    pub(crate) fn note_reached(&mut self, task: TaskId, host: HostId, done: Seconds) {
        self.reached.insert(task, (host, done));
    }

    pub fn add(&mut self, attempt: Attempt) {
        if attempt.is_whole() {
            self.contenders.insert((attempt.task, attempt.id));
        }
        self.by_id.insert(attempt.id, attempt);
        self.started += 1;
        self.unused_id = self.unused_id.max(attempt.id.0 + 1);
    }

    pub fn remove(&mut self, id: AttemptId) -> Option<Attempt> {
        let attempt = self.by_id.remove(&id)?;
        self.contenders.remove(&(attempt.task, id));
        Some(attempt)
    }

    pub(crate) fn count_copy(&mut self, task: TaskId) {
        *self.copies.entry(task).or_default() += 1;
    }

    pub(crate) fn note_checkpoint(&mut self, task: TaskId, saved: Work) {
        self.checkpoints.insert(task, saved);
    }

    /// Forgets what matters only while the task is open.
    pub(crate) fn forget_task(&mut self, task: TaskId) {
        self.copies.remove(&task);
        self.checkpoints.remove(&task);
        self.reached.remove(&task);
    }

    pub(crate) fn note_begin(&mut self, id: AttemptId, now: Seconds) {
        if let Some(attempt) = self.by_id.get_mut(&id).filter(|attempt| !attempt.has_begun) {
            attempt.has_begun = true;
            attempt.reported = now;
        }
    }

    pub(crate) fn note_outputs(&mut self, id: AttemptId) -> Option<Attempt> {
        let attempt = self.by_id.get_mut(&id)?;
        attempt.has_outputs = true;
        Some(*attempt)
    }

    pub(crate) fn note_exit(&mut self, id: AttemptId) -> Option<Attempt> {
        let attempt = self.by_id.get_mut(&id)?;
        attempt.has_exited = true;
        Some(*attempt)
    }

    /// At `at`, the attempt had run for `ran` and done `done` idle seconds. Its host should give it `predicted_pace`.
    pub(crate) fn note_progress(
        &mut self,
        id: AttemptId,
        done: Seconds,
        ran: Seconds,
        at: Seconds,
        predicted_pace: f64,
    ) -> ProgressNews {
        let Some(attempt) = self.by_id.get_mut(&id).filter(|attempt| at > attempt.reported && ran > Seconds::ZERO)
        else {
            return ProgressNews::default();
        };
        let interval = (at - attempt.reported).min(ran);
        let done = attempt.head_start + done;
        let is_stalled = (done - attempt.done) / interval < STALLED_BELOW * predicted_pace;
        let was_stalled = attempt.stalled_since.is_some();
        let was_starved = attempt.is_starved();
        attempt.starvation.note(ran, interval, done - attempt.done);
        attempt.stalled_since = is_stalled.then(|| attempt.stalled_since.unwrap_or(at - interval));
        attempt.done = done;
        attempt.reported = at;
        ProgressNews {
            has_stall_changed: is_stalled != was_stalled,
            has_become_starved: attempt.is_starved() && !was_starved,
        }
    }

    pub(crate) fn forget_stall(&mut self, id: AttemptId) {
        if let Some(attempt) = self.by_id.get_mut(&id) {
            attempt.stalled_since = None;
        }
    }

    /// Asks for the attempt to be stopped. It is no contender from now on.
    pub fn cancel(&mut self, id: AttemptId) {
        if let Some(attempt) = self.by_id.get_mut(&id).filter(|attempt| !attempt.is_cancelled) {
            attempt.is_cancelled = true;
            self.contenders.remove(&(attempt.task, id));
            self.to_cancel.push(id);
        }
    }

    /// Makes a cancelled attempt a contender again.
    pub(crate) fn reinstate(&mut self, id: AttemptId) {
        if let Some(attempt) = self.by_id.get_mut(&id) {
            attempt.is_cancelled = false;
            self.contenders.extend(attempt.chunk.is_none().then_some((attempt.task, id)));
        }
    }

    /// Asks for the attempt to end, so that its task can go on from a checkpoint or, with a `destination`, begin again.
    pub fn evict(&mut self, id: AttemptId, destination: Option<Slot>) {
        let Some(attempt) = self.by_id.get_mut(&id) else { return };
        attempt.is_leaving = true;
        attempt.destination = destination;
        if destination.is_some() {
            *self.restarts.entry(attempt.task).or_default() += 1;
        }
        self.to_evict.push(id);
    }

    pub(crate) fn pop_cancelled(&mut self) -> Option<AttemptId> {
        self.to_cancel.pop()
    }

    pub(crate) fn pop_evicted(&mut self) -> Option<AttemptId> {
        self.to_evict.pop()
    }

    /// Ranks the attempts before all tasks of the next plan, with duplicates first, since others may wait for those.
    pub(crate) fn rank_first(&mut self) {
        for attempt in self.by_id.values_mut() {
            attempt.rank = u32::from(!attempt.is_duplicate);
        }
    }

    /// Carries all over to the sweep's next version, but for attempts whose task or host is no longer there.
    pub fn carry_over(&mut self, tasks: &TaskStates, hosts: &NewHostIds) {
        let carried = |attempt: &Attempt| {
            let host = hosts[attempt.host.index()].filter(|_| tasks.has(attempt.task))?;
            Some((attempt.id, Attempt { host, destination: None, ..*attempt }))
        };
        self.by_id = self.all().filter_map(carried).collect();
        self.contenders = self.contending().map(|attempt| (attempt.task, attempt.id)).collect();
        self.copies.retain(|&task, _| tasks.has(task));
        self.restarts.retain(|&task, _| tasks.has(task));
        // The revision may have found checkpoints out of date.
        self.checkpoints.clear();
        self.reached.clear();
    }
}
