//! Which slots a task waits for when its plan does not say, and which slots it takes when it starts.

use std::collections::BTreeSet;

use gleaner_model::{HostId, Seconds, TaskId};

use crate::engine::schedule::{Schedule, Slot};

/// Among many tasks and slots, each task tries only the slots that are free soonest: about so many pairs in all, and
/// at least so many slots.
const PAIRS_TRIED: usize = 20_000;
const FEWEST_SLOTS_TRIED: usize = 4;

/// The slot that the plan gave the task, if the task can still wait for it.
pub(in crate::engine) fn planned_slot(schedule: &Schedule, task: TaskId) -> Option<Slot> {
    schedule.queues.slot(task).filter(|slot| {
        !schedule.has_one_queue()
            && (slot.index as usize) < schedule.slots.count_on(slot.host)
            && schedule.may_use(task, slot.host)
            && !schedule.outlasts(task, slot.host)
    })
}

/// Gives each task in turn the slot where it should end first, or `None` if no host can run it.
pub(in crate::engine) fn earliest_finish(
    schedule: &Schedule,
    mut tasks: Vec<TaskId>,
    now: Seconds,
) -> Vec<(TaskId, Option<Slot>)> {
    tasks.sort_by_key(|&task| schedule.queues.rank(task));
    let mut backlogs = BTreeSet::from_iter(schedule.slots.all().map(|(slot, _)| (schedule.backlog(slot, now), slot)));
    let tried = (PAIRS_TRIED / tasks.len().max(1)).max(FEWEST_SLOTS_TRIED);
    let mut placed = Vec::with_capacity(tasks.len());
    for task in tasks {
        let ends = backlogs.iter().filter_map(|&(backlog, slot)| {
            let time = schedule.mean_time(task, slot.host).filter(|_| !schedule.avoids(task, slot.host))?;
            Some((backlog.max(schedule.wait_for_inputs(task, slot.host)) + time, slot, backlog))
        });
        let best = ends.take(tried).min();
        if let Some((end, slot, backlog)) = best {
            backlogs.remove(&(backlog, slot));
            backlogs.insert((end, slot));
        }
        placed.push((task, best.map(|(_, slot, _)| slot)));
    }
    placed
}

/// Up to `width` empty slots of the host for a task that starts there. Those that were planned for it come first, then
/// those that were kept for a copy, and then those with the shortest queues.
pub(in crate::engine) fn slots_to_take(
    schedule: &Schedule,
    host: HostId,
    planned: Option<Slot>,
    width: u32,
) -> Vec<Slot> {
    let is_planned =
        |slot: Slot| planned.is_some_and(|first| first.host == host && slot.index.wrapping_sub(first.index) < width);
    let mut empty = Vec::from_iter(schedule.slots.empty_on(host).map(|(slot, _)| slot));
    empty.sort_by_key(|&slot| {
        (!is_planned(slot), !schedule.slots.get(slot).awaits_copy, schedule.queues.of(slot).len())
    });
    empty.truncate(width as usize);
    empty
}

/// The spared host that a frugal sweep has to use after all, as the task can run on no other.
pub(in crate::engine) fn host_to_call_up(schedule: &Schedule, task: TaskId) -> Option<HostId> {
    if !schedule.hosts.has_chosen() {
        return None;
    }
    let able = || schedule.hosts.usable().filter(|&host| schedule.can_run(task, host));
    able().next().filter(|_| able().all(|host| schedule.hosts.is_spared(host)))
}
