//! Which of its own tasks a host starts next, and backfilling round a wide task that slots are being kept for.

use gleaner_model::{FileId, HostId, TaskId};

use crate::engine::schedule::{Attempt, Duplicate, Schedule, TaskQueue};
use crate::policies::ExecutionMode;
use crate::tasks::TaskState;

/// Backfilling looks at this many tasks from the short end of each line of the shared queue.
const BACKFILL_SAMPLE: usize = 8;
/// On a host that goes off, so many of the next tasks are looked at for those that would end in time.
const MOST_LOOKED_AT: usize = 4096;

/// The task of its own that the host is to start now.
pub(in crate::engine) fn next_to_start(schedule: &Schedule, host: HostId) -> Option<TaskId> {
    let head = schedule.slots.backfill_head(host).filter(|&task| lacks_only_slots(schedule, task, host));
    let next = schedule.next_in_line(host);
    if let Some(task) = head.into_iter().chain(next).find(|&task| schedule.has_room_for(task, host)) {
        return Some(task);
    }
    // A task that lacks slots is not passed until it has a reservation. One that is only too long may be.
    let is_too_long = next.is_some_and(|task| schedule.width(task, host) <= schedule.slots.free_on(host));
    let may_pass = schedule.slots.available_on(host).is_reserved() || is_too_long;
    if may_pass && schedule.mode() != ExecutionMode::Fixed { backfill(schedule, host) } else { None }
}

/// The shortest task in sight that has room on the host.
fn backfill(schedule: &Schedule, host: HostId) -> Option<TaskId> {
    let lines = schedule.queues.shared_lines(|task| schedule.width(task, host) <= schedule.slots.free_on(host));
    let shared = lines.flat_map(|line| line.tasks().rev().take(BACKFILL_SAMPLE));
    let waiting = schedule.queues.on(host).iter().flat_map(TaskQueue::sample).chain(shared);
    let fitting = waiting.filter(|&task| schedule.has_room_for(task, host) && !schedule.avoids(task, host));
    fitting.filter_map(|task| Some((schedule.mean_time(task, host)?, task))).min().map(|(_, task)| task)
}

/// The task that is next on the host, if it needs several slots and lacks some.
pub(in crate::engine) fn wide_task_held_up(schedule: &Schedule, host: HostId) -> Option<TaskId> {
    schedule.next_in_line(host).filter(|&task| schedule.width(task, host) > schedule.slots.free_on(host).max(1))
}

/// Whether the task lacks nothing on the host but slots, and is not meant for another host.
pub(in crate::engine) fn lacks_only_slots(schedule: &Schedule, task: TaskId, host: HostId) -> bool {
    schedule.tasks.state(task) == TaskState::Ready
        && schedule.queues.slot(task).is_none_or(|slot| slot.host == host)
        && schedule.may_use(task, host)
        && schedule.has_resources(task, host)
}

/// A duplicate that is next in an empty slot of the host, and can start.
pub(in crate::engine) fn next_duplicate(schedule: &Schedule, host: HostId) -> Option<Duplicate> {
    if schedule.duplicates.is_empty() {
        return None;
    }
    let mut heads = schedule.slots.empty_on(host).filter_map(|(slot, _)| schedule.duplicates.in_slot(slot).next());
    let is_due = |&Duplicate { task, rank, slot }: &Duplicate| {
        schedule.queues.of(slot).ranked().next().is_none_or(|(other, _)| rank < other)
            && !schedule.timetable.is_booked_before(slot, rank)
            && schedule.tasks.has_dependencies_met(task)
    };
    heads.find(is_due).filter(|duplicate| schedule.has_room_for(duplicate.task, host))
}

/// Whether a duplicate will make the file on the reader's disk. An attempt waits only for duplicates that rank before
/// it, so no two can wait for each other.
pub(in crate::engine) fn is_duplicated_for(schedule: &Schedule, reader: &Attempt, file: FileId) -> bool {
    let Some(maker) = schedule.transfers.maker(file) else { return false };
    let storage = schedule.transfers.storage();
    let serves = |rank, host| rank < reader.rank && storage.disk(host) == storage.disk(reader.host);
    let mut running = schedule.attempts.all().filter(|it| it.is_duplicate && !it.is_cancelled && it.task == maker);
    schedule.duplicates.of(maker).any(|duplicate| serves(duplicate.rank, duplicate.slot.host))
        || running.any(|attempt| serves(attempt.rank, attempt.host))
}

/// Ready tasks in about the order in which the host will start them, without those that would then be put off.
pub(in crate::engine) fn next_up(schedule: &Schedule, host: HostId) -> Box<dyn Iterator<Item = TaskId> + '_> {
    let Some(capacity) = schedule.hosts.capacity(host).filter(|capacity| capacity.outlook().is_some()) else {
        return in_line(schedule, host);
    };
    let mut wait = schedule.soonest_free(host, schedule.polled).unwrap_or_default();
    Box::new(in_line(schedule, host).take(MOST_LOOKED_AT).filter(move |&task| {
        let is_put_off = schedule.is_put_off(task, host, wait);
        if let Some(idle) = schedule.known_time(task, host).filter(|_| !is_put_off) {
            let share = f64::from(schedule.width(task, host)) / f64::from(capacity.slots);
            wait += capacity.unbroken_time(idle, 0.0) * share;
        }
        !is_put_off
    }))
}

/// The tasks that wait for the host, in order. The shared queue is dealt to hosts in turn.
fn in_line(schedule: &Schedule, host: HostId) -> Box<dyn Iterator<Item = TaskId> + '_> {
    if schedule.has_one_queue() {
        let fits = move |task| schedule.may_use(task, host) && !schedule.avoids(task, host);
        let turn = schedule.hosts.usable().take_while(|&other| other != host).count();
        let hosts = schedule.hosts.usable().count();
        let waiting = schedule.queues.shared_lines(fits).flat_map(TaskQueue::ranked);
        let dealt = waiting.filter(move |&(rank, _)| rank as usize % hosts == turn);
        return Box::new(dealt.map(|(_, task)| task).filter(move |&task| fits(task)));
    }
    let mut queues = Vec::from_iter(schedule.queues.on(host).iter().map(|queue| queue.ranked().peekable()));
    Box::new(std::iter::from_fn(move || {
        let heads = queues.iter_mut().filter_map(|queue| Some((*queue.peek()?, queue)));
        let (_, first) = heads.min_by_key(|(head, _)| *head)?;
        first.next().map(|(_, task)| task)
    }))
}
