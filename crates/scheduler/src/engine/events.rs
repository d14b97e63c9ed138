//! What the engine is told: about attempts, tasks, hosts, files and programs.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use gleaner_model::{
    AttemptEnd, AttemptId, Bytes, Direction, DiskId, EndReason, FileId, GpuAllocator, HostId, HostMatch, Link, Needs,
    ProgramId, ResourceUsage, Seconds, TaskId, Transfer, Work,
};
use gleaner_predict::{Capacity, Evidence, PlacedTask, Purpose};

use super::Engine;
use super::decide::{next_task, placement};
use super::schedule::{Attempt, Schedule, Slot, Turn, reads_lost_output, slots_of};
use crate::fairshare::AvailableSlots;
use crate::tasks::{Effects, TaskState};

/// A host whose spare share has changed by this much is looked at at once, and not at the next review.
const SURPRISE: f64 = 0.15;

/// Attempts.
impl Engine {
    /// The host has begun the task unasked. Returns false if the task is not one that could run now.
    pub(crate) fn handle_start(&mut self, id: AttemptId, task: TaskId, host: HostId, now: Seconds) -> bool {
        let could_run = matches!(self.tasks().state(task), TaskState::Ready | TaskState::Held | TaskState::Running);
        if could_run {
            self.start(id, task, host, now);
            self.handle_begin(id, now);
        }
        could_run
    }

    /// The attempt's inputs are on its host, and its process starts.
    pub(crate) fn handle_begin(&mut self, id: AttemptId, now: Seconds) {
        if let Some(&attempt) = self.schedule.attempts.get(id).filter(|it| it.chunk.is_some() && !it.has_begun) {
            self.note_chunk_begun(attempt, now);
        }
        self.schedule.attempts.note_begin(id, now);
    }

    /// At `at`, the attempt had been running for `ran`, and would have come as far in `done` on an idle host.
    pub fn handle_progress(&mut self, id: AttemptId, done: Seconds, ran: Seconds, at: Seconds) {
        let Some(&Attempt { task, host, .. }) = self.schedule.attempts.get(id) else { return };
        // An attempt that is stopped outside its host's hours has not stalled, as it is known when it will go on.
        let pace = |capacity: &Capacity| if capacity.is_closed() { 0.0 } else { capacity.spare_soon() };
        let predicted_pace = self.schedule.hosts.capacity(host).map_or(1.0, pace);
        let news = self.schedule.attempts.note_progress(id, done, ran, at, predicted_pace);
        if news.has_stall_changed || news.has_become_starved && self.schedule.needs(task).may_restart {
            self.agenda.note_news();
        }
    }

    /// Later attempts of the task go on from a checkpoint that holds this much work.
    pub fn handle_checkpoint(&mut self, task: TaskId, saved: Work) {
        self.schedule.attempts.note_checkpoint(task, saved);
    }

    /// The attempt has succeeded, and its outputs are on its disk. Those that are downloaded will be asked for.
    pub(crate) fn handle_outputs(&mut self, id: AttemptId, now: Seconds) {
        let Some(&attempt) = self.schedule.attempts.get(id).filter(|attempt| attempt.chunk.is_none()) else { return };
        if !attempt.is_duplicate {
            if self.tasks().state(attempt.task) == TaskState::Running {
                self.schedule.timetable.check_end(attempt.task, now);
            }
            self.infer_load(&attempt, now);
        }
        let Schedule { workload, transfers, attempts, .. } = &mut self.schedule;
        if !transfers.has_files() {
            return;
        }
        for &file in workload.file_graph.outputs(attempt.task) {
            transfers.note_present(file, Some(transfers.storage().disk(attempt.host)));
            if !attempt.is_duplicate {
                transfers.find_source(file);
            }
        }
        if let Some(attempt) = attempts.note_outputs(id) {
            self.request_transfers(&attempt, now);
        }
    }

    /// The attempt's slots are free, though its outputs have yet to arrive.
    pub(crate) fn handle_exit(&mut self, id: AttemptId) {
        let Some(Attempt { task, host, destination, .. }) = self.schedule.attempts.note_exit(id) else { return };
        if self.schedule.slots.vacate(host, id) {
            self.agenda.wake([host]);
            self.agenda.note_news();
        }
        if let Some(Slot { host: kept_on, .. }) = destination {
            self.schedule.slots.vacate(kept_on, id);
            self.agenda.wake([kept_on]);
            self.agenda.note_news();
            self.seat_unseated(kept_on);
        }
        if self.schedule.resources.give_back(&self.schedule.workload, id) {
            self.agenda.wake([host]);
            if self.schedule.workload.uses_resources(task) {
                self.wake_all();
            }
        }
        self.seat_unseated(host);
    }

    /// The attempt has ended, as far as its host knows for this reason. Returns its end as it is to be stored, or
    /// `None` if it has ended already.
    pub(crate) fn handle_end(&mut self, id: AttemptId, reason: EndReason, now: Seconds) -> Option<AttemptEnd> {
        self.end(id, reason, None, now)
    }

    /// The same as `handle_end` for a success, with what the task took, from which its program's cost is learned.
    pub(crate) fn handle_success(
        &mut self,
        id: AttemptId,
        usage: Option<ResourceUsage>,
        now: Seconds,
    ) -> Option<AttemptEnd> {
        self.end(id, EndReason::Succeeded, usage, now)
    }

    pub(crate) fn end(
        &mut self,
        id: AttemptId,
        reason: EndReason,
        usage: Option<ResourceUsage>,
        now: Seconds,
    ) -> Option<AttemptEnd> {
        let has_succeeded = reason == EndReason::Succeeded;
        if has_succeeded && !self.schedule.attempts.get(id)?.has_outputs {
            self.handle_outputs(id, now);
        }
        self.handle_exit(id);
        let attempt = self.schedule.attempts.remove(id)?;
        if attempt.is_duplicate {
            self.request_all_transfers(now);
            return Some(EndReason::Superseded.into());
        }
        let stall = if has_succeeded { Seconds::ZERO } else { self.schedule.stall(&attempt, now) };
        self.schedule.slots.note_stall(Slot { host: attempt.host, index: attempt.slot }, now + stall);

        if let Some(chunk) = attempt.chunk {
            return Some(self.end_chunk(&attempt, chunk, (reason, usage), now));
        }

        let is_wanted = matches!(self.tasks().state(attempt.task), TaskState::Running | TaskState::Ready);
        // A failed attempt may have gone astray, but any other shows how much its task needs at least.
        if is_wanted && !has_succeeded && !reason.uses_retry() {
            let needed = self.schedule.least_needed(&attempt, attempt.done, now);
            self.schedule.attempts.note_reached(attempt.task, attempt.host, needed);
        }
        // A result is a result, even from an attempt that was being stopped.
        if !is_wanted || attempt.is_cancelled && !has_succeeded {
            return Some(EndReason::Superseded.into());
        }
        if has_succeeded {
            self.succeed(&attempt, usage, now);
        } else if attempt.destination.is_some() && (reason.is_eviction() || reason == EndReason::Lost) {
            self.begin_again(&attempt, now);
        } else {
            return Some(self.set_back(&attempt, reason, now));
        }
        Some(reason.into())
    }

    pub(super) fn succeed(&mut self, attempt: &Attempt, usage: Option<ResourceUsage>, now: Seconds) {
        let task = attempt.task;
        let Schedule { workload, tasks, hosts, transfers, lost_outputs, .. } = &mut self.schedule;
        for file in workload.file_graph.downloads(task) {
            transfers.note_present(file, None);
        }
        // A file may have gone while the others were on their way back.
        if workload.file_graph.outputs(task).iter().any(|&file| transfers.storage().source(file).is_none()) {
            lost_outputs.add(workload, task);
        }
        for &host in tasks.states().setbacks(task).iter().flat_map(|setbacks| &setbacks.refused_by) {
            // A batch host also refuses a task for being long, or for getting its jobs killed.
            if hosts.capacity(host).is_none_or(|capacity| !matches!(capacity.evidence, Evidence::Queued { .. })) {
                hosts.note_missing(host, workload.demand(task).needs.program);
            }
        }
        self.handle_result(task, now);
        if let Some(usage) = usage {
            self.learn(attempt, ResourceUsage { idle: usage.idle + attempt.head_start, ..usage }, now);
        }
    }

    /// The stopped attempt has ended. Its task goes first in the slot that was kept for it, if that is still there.
    fn begin_again(&mut self, &Attempt { task, host, destination, .. }: &Attempt, now: Seconds) {
        if !self.schedule.attempts.has_contender(task) {
            self.schedule.tasks.avoid(task, host);
            self.schedule.queues.plan(task, 0, destination);
            self.schedule.timetable.depart();
            self.queue_as_planned(vec![task], now);
        }
    }

    /// Counts an attempt that gave no result, and has its task run again unless that was its last try.
    fn set_back(&mut self, &Attempt { task, host, .. }: &Attempt, reason: EndReason, now: Seconds) -> AttemptEnd {
        let schedule = &mut self.schedule;
        let has_copy = schedule.attempts.has_contender(task);
        let has_other_host = || schedule.hosts.usable().any(|other| other != host && schedule.can_run(task, other));
        let is_unrunnable = reason == EndReason::Refused && !has_copy && !has_other_host();
        let reason = if is_unrunnable { EndReason::Unrunnable } else { reason };
        schedule.tasks.count_setback(task, host, reason);
        // The end of a batch job says nothing against the next.
        if reason.is_eviction() && !schedule.hosts.capacity(host).is_some_and(Capacity::is_batch) {
            schedule.tasks.avoid(task, host);
        }
        let was_last_try = reason.uses_retry() && !has_copy && schedule.tasks.is_out_of_tries(task);
        if was_last_try {
            let effects = schedule.tasks.fail(task);
            self.forget_task(task);
            self.follow_giving_up(effects, now);
        } else if !has_copy {
            self.queue_anew(vec![task], now);
        }
        AttemptEnd { reason, was_last_try }
    }

    /// Asks for the attempt to be stopped.
    pub(super) fn cancel(&mut self, id: AttemptId) {
        // An attempt that has exited takes no slot, and may hold the only result that its task will get.
        let is_awaited =
            |attempt: &Attempt| attempt.has_exited && self.tasks().state(attempt.task) == TaskState::Running;
        if !self.schedule.attempts.get(id).is_some_and(is_awaited) {
            self.schedule.attempts.cancel(id);
        }
    }

    fn cancel_contenders(&mut self, task: TaskId, is_unwanted: impl Fn(&Attempt) -> bool) {
        for id in Vec::from_iter(self.contenders_of(task).filter(|it| is_unwanted(it)).map(|attempt| attempt.id)) {
            self.cancel(id);
        }
    }
}

/// Tasks.
impl Engine {
    /// The task's outputs are in place, so it is done, even if it was given up or had to wait again meanwhile.
    pub(crate) fn handle_result(&mut self, task: TaskId, now: Seconds) {
        let effects = self.schedule.tasks.finish(task);
        self.forget_task(task);
        self.follow(effects, now);
    }

    /// Gives up those of the tasks that are open, which blocks all that depend on them.
    pub fn handle_cancel(&mut self, mut tasks: Vec<TaskId>, now: Seconds) {
        tasks.retain(|&task| self.states().is_open(task) || self.states().of(task) == TaskState::Deferred);
        let mut effects = Effects::default();
        for task in tasks {
            effects.blocked.extend(self.schedule.tasks.cancel(task).blocked);
            self.forget_task(task);
        }
        self.follow_giving_up(effects, now);
    }

    /// Gives a failed task one more try, as the fault may have been its host's.
    pub fn handle_pardon(&mut self, task: TaskId, now: Seconds) {
        if self.tasks().state(task) == TaskState::Failed {
            let effects = self.schedule.tasks.pardon(task);
            self.queue_anew(effects.ready, now);
        }
    }

    /// Puts those of the tasks that are ready at the front of their queues, until the next plan.
    pub(crate) fn handle_hurry(&mut self, tasks: &[TaskId], now: Seconds) {
        let is_behind =
            |&task: &TaskId| self.tasks().state(task) == TaskState::Ready && self.schedule.queues.rank(task) > 0;
        let behind = Vec::from_iter(tasks.iter().copied().filter(is_behind));
        for &task in &behind {
            self.unbook(task);
            let slot = self.dequeue(task);
            self.schedule.queues.plan(task, 0, slot);
            self.schedule.timetable.depart();
        }
        self.queue_as_planned(behind, now);
    }

    /// Keeps a ready task from all hosts, until it is released or its start is reported.
    pub(crate) fn handle_hold(&mut self, task: TaskId) {
        if self.tasks().state(task) == TaskState::Running && self.schedule.is_split(task) {
            // A split that is ready again has no effect on other tasks.
            let _ = self.schedule.tasks.requeue(task);
        }
        if self.tasks().state(task) == TaskState::Ready {
            self.schedule.queues.remove(task, &self.schedule.workload.demand(task).needs);
            self.schedule.tasks.hold(task);
            self.unbook(task);
        }
    }

    pub(crate) fn handle_release(&mut self, mut tasks: Vec<TaskId>, now: Seconds) {
        tasks.retain(|&task| self.tasks().state(task) == TaskState::Held);
        self.queue_as_planned(tasks, now);
    }

    /// What the finished task left on a disk is gone. It runs again if and when an open task needs that. Without a
    /// file graph, all tasks that depend on it count as its readers.
    pub(crate) fn handle_loss(&mut self, task: TaskId, now: Seconds) {
        if !self.tasks().state(task).has_result() {
            return;
        }
        self.schedule.lost_outputs.add(&self.schedule.workload, task);
        // The duplicates' own inputs may be what is gone.
        self.drop_duplicates(now);
        let is_to_begin = |reader: TaskId| match self.tasks().state(reader) {
            TaskState::Running => self.contenders_of(reader).any(|attempt| !attempt.has_begun),
            state => state.is_open(),
        };
        let workload = &self.schedule.workload;
        let is_needed =
            |&reader: &TaskId| is_to_begin(reader) && reads_lost_output(workload, self.storage(), reader, task);
        if workload.after(task).iter().any(is_needed) {
            self.redo(task, now);
            self.queue_anew(vec![task], now);
        }
    }

    /// A reader has failed to get what the finished task made, so that runs again whatever is known of its files.
    /// Returns false unless the task was finished.
    pub fn handle_missing_output(&mut self, task: TaskId, now: Seconds) -> bool {
        if !self.tasks().state(task).has_result() {
            return false;
        }
        let Schedule { workload, transfers, .. } = &mut self.schedule;
        for &file in workload.file_graph.outputs(task) {
            for (location, _) in transfers.storage().copies(file).to_vec() {
                transfers.note_absent(file, location);
            }
        }
        self.redo(task, now);
        self.queue_anew(vec![task], now);
        true
    }

    /// Opens a finished task again. The caller has to queue it.
    pub(super) fn redo(&mut self, task: TaskId, now: Seconds) {
        self.schedule.lost_outputs.remove(&self.schedule.workload, task);
        // The task goes first, as its readers' slots are waiting for it.
        self.schedule.queues.plan(task, 0, None);
        let effects = self.schedule.tasks.redo(task);
        self.follow(effects, now);
    }

    /// Drops all that the engine had for a task which is no longer open.
    pub(super) fn forget_task(&mut self, task: TaskId) {
        self.forget_split(task);
        self.dequeue(task);
        self.unbook(task);
        self.schedule.attempts.forget_task(task);
        self.cancel_contenders(task, |_| true);
    }

    /// Brings queues and attempts in step with what a transition has done to other tasks.
    fn follow(&mut self, Effects { ready, unready, blocked }: Effects, now: Seconds) {
        for task in blocked {
            self.forget_task(task);
        }
        for task in unready {
            self.forget_split(task);
            self.schedule.queues.remove(task, &self.schedule.workload.demand(task).needs);
            self.cancel_contenders(task, |attempt| !attempt.has_begun);
            if !self.schedule.attempts.has_contender(task) {
                let effects = self.schedule.tasks.requeue(task);
                self.follow(effects, now);
            }
        }
        self.queue_as_planned(ready, now);
    }

    /// The same after a task was given up, which the plan did not foresee.
    pub(super) fn follow_giving_up(&mut self, effects: Effects, now: Seconds) {
        self.follow(effects, now);
        self.drop_duplicates(now);
        self.schedule.timetable.depart();
    }
}

/// Hosts, and what other sweeps leave of them.
impl Engine {
    /// A host has joined, changed or, with `None`, gone. Its attempts go on until they are ended.
    pub fn handle_host(&mut self, host: HostId, capacity: Option<Capacity>, now: Seconds) {
        let before = self.schedule.hosts.set_capacity(host, capacity);
        let spare = |capacity: Option<Capacity>| capacity.map_or(0.0, |capacity| capacity.spare_soon());
        let stays_on = self.schedule.hosts.note_estimate(host, now);
        if slots_of(before) != slots_of(capacity) {
            self.resize_host(host, slots_of(capacity), now);
        } else if !stays_on && (spare(before) - spare(capacity)).abs() <= SURPRISE {
            return;
        }
        self.schedule.timetable.depart();
        self.stealing.forget_ranking();
        self.agenda.wake([host]);
        self.agenda.note_news();
    }

    fn resize_host(&mut self, host: HostId, slots: usize, now: Seconds) {
        self.drop_duplicates(now);
        let queued_there = self.renew_slots(host, slots);
        self.last_review.forget_copies_to(host);
        self.deadline.check_soon(now);

        // A task in the shared queue stays there, unless this was the last host for it or a host has refused it.
        let Schedule { queues, tasks, .. } = &self.schedule;
        let stranded =
            queues.shared_lines(|task| !self.planning_input().has_host_for(task)).flat_map(|line| line.tasks());
        let refused = tasks.states().all_setbacks().filter(|&(task, setbacks)| {
            self.schedule.has_one_queue() && !setbacks.refused_by.is_empty() && tasks.state(task) == TaskState::Ready
        });
        let displaced = BTreeSet::from_iter(stranded.chain(refused.map(|(task, _)| task)).chain(queues.unplaceable()));
        for &task in &displaced {
            self.dequeue(task);
        }
        self.queue_anew(displaced.into_iter().chain(queued_there).collect(), now);
        // A host that has just joined may have less memory than any so far.
        self.apply_peak_memory(now);
        self.wake_all();
    }

    /// Gives the host so many slots, and seats its running attempts in them. Returns the tasks that waited for the old ones.
    pub(super) fn renew_slots(&mut self, host: HostId, count: usize) -> Vec<TaskId> {
        let Schedule { slots, attempts, timetable, .. } = &mut self.schedule;
        slots.resize(host, count);
        timetable.forget_slots(host);
        for attempt in attempts.all().filter(|attempt| attempt.host == host && !attempt.has_exited) {
            slots.note_unseated(host, attempt.id);
        }
        self.seat_unseated(host);
        self.schedule.queues.resize(host, count)
    }

    fn seat_unseated(&mut self, host: HostId) {
        let Schedule { slots, attempts, hosts, workload, .. } = &mut self.schedule;
        let width = |attempt: &Attempt| hosts.width(host, &workload.demand(attempt.task).needs) as usize;
        slots.seat_unseated(host, |id| attempts.get(id).map_or(0, width));
    }

    /// Contact with the host has shown which of the tasks' requirements it meets.
    pub(crate) fn handle_host_match(&mut self, host: HostId, host_match: &Arc<HostMatch>, now: Seconds) {
        if self.schedule.workload.matches.hosts[host.index()] == *host_match {
            return;
        }
        // Leaving and joining moves away what no longer fits there, and brings in what now does.
        let capacity = self.schedule.hosts.capacity(host).copied().filter(|_| self.is_planned());
        if capacity.is_some() {
            self.handle_host(host, None, now);
        }
        Arc::make_mut(&mut self.schedule.workload).matches.hosts[host.index()] = host_match.clone();
        self.schedule.resources.set_usable_gpus(host, host_match.gpus);
        if capacity.is_some() {
            self.handle_host(host, capacity, now);
        }
    }

    /// The sweep may take only so much more of the host. The slots beyond are not expected before `until`.
    pub(crate) fn handle_available_slots(&mut self, host: HostId, available: AvailableSlots, until: Seconds) {
        let slots = &mut self.schedule.slots;
        let free_before = slots.free_on(host);
        let before = *slots.available_on(host);
        slots.set_available(host, available, until);
        if slots.free_on(host) != free_before {
            self.schedule.timetable.depart();
        }
        if available.slots > before.slots {
            self.agenda.note_news();
        }
        if available.slots > before.slots
            || available.slots > 0 && (before.is_conditional() || available.is_conditional())
        {
            self.agenda.wake([host]);
        }
    }

    /// The sweep may start no task that is wider, on any host.
    pub(crate) fn handle_allowance(&mut self, widest: u32) {
        if widest > self.schedule.slots.set_allowance(widest) {
            self.wake_all();
        }
    }

    /// Slots are being kept for this task, so it goes first on the host as soon as it fits.
    pub(crate) fn handle_backfill_head(&mut self, host: HostId, task: Option<TaskId>) {
        self.schedule.slots.set_backfill_head(host, task);
    }

    /// What is left of the counted resources, and of those hosts' GPUs, with this sweep's attempts taken off too.
    pub(crate) fn handle_supply(&mut self, gpus: Vec<(HostId, GpuAllocator)>, counts: Vec<i64>) {
        let news = self.schedule.resources.set_outside(&self.schedule.workload.matches, gpus, counts);
        self.agenda.wake(news.changed_hosts);
        if news.concerns_all {
            self.agenda.note_news();
            self.wake_all();
        }
    }

    /// Has a frugal sweep use a spared host if the task can run on no other.
    pub(super) fn call_up_host_for(&mut self, task: TaskId) {
        if let Some(host) = placement::host_to_call_up(&self.schedule, task) {
            self.schedule.hosts.stop_sparing(host);
        }
    }

    pub(super) fn wake_all(&mut self) {
        self.agenda.wake(self.schedule.slots.hosts_with_empty_slots());
    }
}

/// Files.
///
/// An attempt holds its slot from `poll_start` on, and begins once no input is missing. Inputs that the plan foresaw
/// are sent ahead, while other tasks run.
impl Engine {
    /// The transfer's last byte is on its way, so its link can take the next. Telling this is optional.
    pub(crate) fn handle_link_free(&mut self, transfer: Transfer) {
        self.schedule.transfers.free_link(transfer);
    }

    /// The transfer is over. One that broke off is asked for again.
    pub(crate) fn handle_transfer(&mut self, transfer: Transfer, has_arrived: bool, now: Seconds) {
        self.schedule.transfers.end(transfer);
        if has_arrived {
            self.schedule.transfers.note_present(transfer.file, transfer.target());
        } else {
            self.request_all_transfers(now);
        }
    }

    /// For a driver that moves files on demand, and polls no transfers: the task's inputs are on the host's disk.
    pub fn handle_staged(&mut self, task: TaskId, host: HostId) {
        let Schedule { workload, transfers, timetable, .. } = &mut self.schedule;
        for file in Vec::from_iter(transfers.missing(workload.file_graph.inputs(task), host)) {
            let send = Transfer { file, direction: Direction::Send, disk: transfers.storage().disk(host) };
            if !transfers.is_wanted(send) {
                timetable.depart();
            }
            transfers.note_present(file, send.source());
            transfers.note_present(file, send.target());
        }
    }

    /// The file is gone from that disk. If that was the last copy of a task's output, it is [lost](Self::handle_loss).
    pub(crate) fn handle_file_gone(&mut self, file: FileId, disk: DiskId, now: Seconds) {
        let transfers = &mut self.schedule.transfers;
        transfers.note_absent(file, Some(disk));
        transfers.find_source(file);
        if let Some(maker) = transfers.maker(file).filter(|_| transfers.storage().source(file).is_none()) {
            self.handle_loss(maker, now);
        }
        self.request_all_transfers(now);
    }

    /// The host turns out to use the other's disk.
    pub fn handle_disk(&mut self, host: HostId, other: HostId, now: Seconds) {
        if self.schedule.transfers.share_disk(host, other) {
            self.schedule.timetable.depart();
            self.request_all_transfers(now);
        }
    }

    /// The link to the host's disk has been measured.
    pub fn handle_link(&mut self, host: HostId, link: Link) {
        self.schedule.splits.set_link(host, link);
        if self.schedule.transfers.set_link(host, link) {
            self.schedule.timetable.depart();
        }
    }

    /// Asks for the transfers that the attempt waits for.
    pub(super) fn request_transfers(&mut self, attempt: &Attempt, now: Seconds) {
        let schedule = &self.schedule;
        let (way, files) = match attempt {
            _ if attempt.is_cancelled || !schedule.transfers.has_files() => return,
            Attempt { has_outputs: true, is_duplicate: false, .. } => {
                (Direction::Fetch, Vec::from_iter(schedule.workload.file_graph.downloads(attempt.task)))
            }
            Attempt { has_begun: false, .. } => {
                let missing =
                    schedule.transfers.missing(schedule.workload.file_graph.inputs(attempt.task), attempt.host);
                (
                    Direction::Send,
                    missing.filter(|&file| !next_task::is_duplicated_for(schedule, attempt, file)).collect(),
                )
            }
            _ => return,
        };
        let disk = self.storage().disk(attempt.host);
        for file in files {
            self.schedule.transfers.want(Transfer { file, direction: way, disk }, Turn::Needed(now));
            self.schedule.transfers.find_source(file);
        }
    }

    pub(super) fn request_all_transfers(&mut self, now: Seconds) {
        if self.schedule.transfers.has_files() {
            for attempt in Vec::from_iter(self.attempts().copied()) {
                self.request_transfers(&attempt, now);
            }
        }
    }
}

/// What attempts teach about programs and hosts.
impl Engine {
    /// One of the program's tasks has held this much memory. More than the largest host has counts as all of that.
    pub fn handle_memory(&mut self, program: ProgramId, peak: Bytes, now: Seconds) {
        let known = self.peak_memory.entry(program).or_default();
        if peak <= *known {
            return;
        }
        let before = std::mem::replace(known, peak);
        let width = |capacity: &Capacity, memory| capacity.width(&Needs { memory, ..Needs::default() });
        // Going through all tasks is worth it only if some host now has room for fewer.
        if self.schedule.hosts.pool().usable().any(|(_, capacity)| width(capacity, before) != width(capacity, peak)) {
            self.raise_memory(program, peak, now);
        }
    }

    pub(super) fn apply_peak_memory(&mut self, now: Seconds) {
        for (program, peak) in self.peak_memory.clone() {
            self.raise_memory(program, peak, now);
        }
    }

    fn raise_memory(&mut self, program: ProgramId, peak: Bytes, now: Seconds) {
        let largest = self.schedule.hosts.pool().usable().map(|(_, it)| it.memory.unwrap_or(Bytes(u64::MAX))).max();
        let memory = peak.min(largest.unwrap_or_default());
        let grows = |task| self.schedule.needs(task).program == program && self.schedule.needs(task).memory < memory;
        if !self.unfinished().any(grows) {
            return;
        }
        let running = Vec::from_iter(self.attempts().filter(|it| !it.has_exited && grows(it.task)).copied());
        let ready = Vec::from_iter(self.states().tasks(TaskState::Ready).filter(|&task| grows(task)));
        for &task in &ready {
            self.dequeue(task);
        }
        Arc::make_mut(&mut self.schedule.workload).raise_memory(program, memory);
        // Attempts that are running take the further slots that their memory stands for, as these come free.
        for attempt in running {
            self.schedule.slots.note_unseated(attempt.host, attempt.id);
            self.seat_unseated(attempt.host);
        }
        self.drop_duplicates(now);
        self.queue_anew(ready, now);
    }

    /// An attempt of the task was ended by its fixed timeout, so the task needs more than that.
    pub(crate) fn handle_timeout(&mut self, task: TaskId, host: HostId, now: Seconds) {
        let Schedule { workload, hosts, costs, .. } = &mut self.schedule;
        let demand = workload.demand(task);
        let Some((capacity, timeout)) = hosts.capacity(host).zip(demand.needs.timeout) else { return };
        if costs.learn_timeout(PlacedTask { demand, host, capacity }, timeout) {
            self.refit(task, Purpose::Plan, now);
        }
    }

    fn learn(&mut self, attempt: &Attempt, usage: ResourceUsage, now: Seconds) {
        let Schedule { workload, hosts, costs, .. } = &mut self.schedule;
        let Some(capacity) = hosts.capacity(attempt.host) else { return };
        if costs.learn(PlacedTask { demand: workload.demand(attempt.task), host: attempt.host, capacity }, usage) {
            self.refit(attempt.task, Purpose::Plan, now);
        }
    }

    /// Fits the cost of each running program again, as its tasks have run for longer since the last fit.
    pub(crate) fn refit_running(&mut self, usage_so_far: &BTreeMap<ProgramId, ResourceUsage>, now: Seconds) {
        let examples = self.contending().map(|attempt| (self.schedule.needs(attempt.task).program, attempt.task));
        let examples = BTreeMap::from_iter(examples);
        let purpose = Purpose::forecast_of(examples.len());
        for example in examples.into_values() {
            self.refit(example, purpose, now);
        }
        self.note_usage_so_far(usage_so_far);
    }

    /// Notes how much of their time running tasks have waited, for the programs of which none has finished.
    pub(crate) fn note_usage_so_far(&mut self, usage_so_far: &BTreeMap<ProgramId, ResourceUsage>) {
        let Schedule { workload, costs, attempts, .. } = &mut self.schedule;
        let demands = attempts.contending().map(|attempt| workload.demand(attempt.task));
        for (program, example) in BTreeMap::from_iter(demands.map(|demand| (demand.needs.program, demand))) {
            if let Some(&usage) = usage_so_far.get(&program) {
                costs.note_running(example, usage);
            }
        }
    }

    /// Fits the cost of the task's program to its finished tasks and to those that still run.
    fn refit(&mut self, example: TaskId, purpose: Purpose, now: Seconds) {
        let program = self.schedule.needs(example).program;
        let alike = self.contending().filter(|it| !it.has_exited && self.schedule.needs(it.task).program == program);
        let needed = |it: &Attempt| self.schedule.least_needed(it, self.progress(it, now), now);
        let mut progress = Vec::from_iter(alike.map(|it| (it.task, it.host, needed(it))));
        // A task with copies is still one task.
        progress.sort();
        progress.dedup_by_key(|(task, ..)| *task);
        let Schedule { workload, hosts, costs, .. } = &mut self.schedule;
        let running = progress.into_iter().filter_map(|(task, host, done)| {
            Some((PlacedTask { demand: workload.demand(task), host, capacity: hosts.capacity(host)? }, done))
        });
        costs.refit(&workload.demand(example).needs, &Vec::from_iter(running), purpose);
    }

    /// Under a timed plan, a task of exact cost that ends between its host's reports tells what pace the host has now.
    fn infer_load(&mut self, attempt: &Attempt, now: Seconds) {
        let Schedule { workload, hosts, costs, timetable, .. } = &self.schedule;
        let elapsed = now - attempt.reported;
        let is_unreported = attempt.done == Seconds::ZERO && !attempt.has_exited && elapsed >= Seconds(1.0);
        if !self.is_adaptive() || !timetable.is_timed() || !is_unreported {
            return;
        }
        let demand = workload.demand(attempt.task);
        let Some(capacity) = hosts.capacity(attempt.host) else { return };
        let Some(trend) = capacity.trend.filter(|_| costs.spread(demand) == 0.0) else { return };
        let present = (1.0 - costs.idle_time(demand, attempt.host, capacity) / elapsed).max(0.0);
        let trend = Some(trend.after_observing(present, capacity.queue.utilization()));
        let capacity = Capacity { trend, present: Some(present), ..*capacity };
        self.schedule.hosts.set_capacity(attempt.host, Some(capacity));
    }
}
