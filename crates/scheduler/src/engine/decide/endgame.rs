//! The endgame. The last few tasks of each slot decide the makespan, so they are planned again whenever a slot is free.
//!
//! A running task that would end after all others joins that plan, as a copy or as a restart. `layout.rs` puts the
//! problem into numbers, and `packing.rs` solves it.

use gleaner_model::{Seconds, TaskId};

use super::deadline::Risk;
use super::layout::{Item, Layout, MOST_STRAGGLERS};
use super::packing::{Packing, Shelf};
use super::speculation::{may_copy, price_of_losing};
use crate::engine::agenda::StepBudget;
use crate::engine::schedule::{Schedule, Slot};

/// Tasks are packed only if the deviation of the logarithm of their cost is below this, on average over so many.
const MOST_SPREAD: f64 = 0.7;
const TASKS_SAMPLED: usize = 8;

#[derive(Default)]
pub(in crate::engine) struct EndgamePlan {
    /// Every task that waits for a slot, with its new rank and slot.
    pub waiting: Vec<(TaskId, u32, Slot)>,
    /// Running tasks that are to be copied to an empty slot now.
    pub copies: Vec<(TaskId, Slot)>,
    /// Running tasks that may not be copied, and are to begin again in an empty slot now.
    pub restarts: Vec<(TaskId, Slot)>,
    /// Running tasks that the plan copies or restarts later, as their slot is not free yet.
    pub provided_for: Vec<TaskId>,
}

/// `None` unless it is the endgame, a slot is empty, and the tasks are plain enough to be packed.
pub(in crate::engine) fn plan(
    schedule: &Schedule,
    budget: &mut StepBudget,
    risk: Risk,
    now: Seconds,
) -> Option<EndgamePlan> {
    let workload = &schedule.workload;
    let in_use = || schedule.slots.all().filter(|(slot, _)| !schedule.hosts.is_spared(slot.host));
    let unstarted = schedule.open_count().saturating_sub(schedule.attempts.contender_count());
    let is_due = schedule.has_few_left()
        && !(workload.has_dependencies() || schedule.transfers.take_time() || workload.matches.uses_consumables())
        && in_use().any(|(_, usage)| usage.attempt.is_none());
    if !is_due || !budget.try_spend((unstarted + 2 * MOST_STRAGGLERS) * schedule.hosts.slots_in_use()) {
        return None;
    }
    let slots = Vec::from_iter(in_use().map(|(slot, _)| slot));
    let waiting = Vec::from_iter(slots.iter().flat_map(|&slot| schedule.queues.of(slot).tasks()));
    if !waiting.iter().all(|&task| schedule.knows_cost(task)) || are_costs_too_vague(schedule, &waiting) {
        return None;
    }
    let layout = Layout::new(schedule, &slots, &waiting, risk, now)?;
    let packing = best_packing(schedule, &layout, &slots, risk, now)?;

    let mut plan = EndgamePlan::default();
    for (slot, Shelf { mut tasks, .. }) in slots.into_iter().zip(packing.0) {
        tasks.sort_unstable();
        for (position, rank) in tasks.into_iter().enumerate() {
            let Item { task, straggler, .. } = layout.items[rank];
            if straggler.is_none() {
                plan.waiting.push((task, rank as u32, slot));
            } else if position > 0 || schedule.slots.get(slot).attempt.is_some() {
                plan.provided_for.push(task);
            } else if may_copy(schedule, task) {
                plan.copies.push((task, slot));
            } else {
                plan.restarts.push((task, slot));
            }
        }
    }
    Some(plan)
}

/// A packing trusts each task's mean, and keeps slots empty for its sake. Where a task may well take several times that,
/// it is better to start everything at once, and to copy or restart what turns out long.
fn are_costs_too_vague(schedule: &Schedule, waiting: &[TaskId]) -> bool {
    let running = schedule.attempts.contending().map(|attempt| attempt.task);
    let sampled = waiting.iter().copied().step_by(waiting.len() / TASKS_SAMPLED + 1).chain(running).take(TASKS_SAMPLED);
    let spreads = Vec::from_iter(sampled.map(|task| schedule.costs.spread(schedule.workload.demand(task))));
    spreads.iter().sum::<f64>() > MOST_SPREAD * spreads.len() as f64
}

/// The best of the packings with no straggler, with one, with two and so on. `None` if some task fits nowhere.
fn best_packing(schedule: &Schedule, layout: &Layout, slots: &[Slot], risk: Risk, now: Seconds) -> Option<Packing> {
    let Layout { items, times, empty, ends } = layout;
    let with_stragglers =
        |count| (0..items.len()).filter(move |&item| items[item].straggler.is_none_or(|position| position < count));
    let priority = |item: Option<&Item>| item.map(|item| schedule.needs(item.task).priority);
    // Longest first leaves short tasks to even out surprises, but an old plan may have been searched for longer.
    let improved = |mut old: Packing, stragglers: usize| {
        let mut new = empty.clone();
        for item in with_stragglers(stragglers) {
            new.add(item, times);
        }
        if priority(items.first()) != priority(items.last()) {
            return new;
        }
        old.even_out(times);
        new.even_out(times);
        if new.end() <= old.end() { new } else { old }
    };
    let mut packing = empty.clone();
    for item in with_stragglers(0) {
        let shelf = schedule.queues.slot(items[item].task).and_then(|slot| slots.binary_search(&slot).ok());
        match shelf.filter(|&shelf| times.of(item, empty.0[shelf].host).is_finite()) {
            Some(shelf) => packing.put(item, shelf, times),
            None => packing.add(item, times),
        }
    }
    packing = improved(packing, 0);
    if !packing.end().is_finite() {
        return None;
    }

    // The latest end of the running tasks, once so many of them are in the packing.
    let running_end = |packed: usize| ends.get(packed).map_or(0.0, |(end, _)| end.0);
    let mut best_end = packing.end().max(running_end(0));
    let mut best = packing.clone();
    let mut waste = 0.0;
    for packed in 0..MOST_STRAGGLERS {
        let next = items.iter().position(|item| item.straggler == Some(packed));
        let Some(next) = next.filter(|_| running_end(packed) > packing.end()) else { break };
        packing.add(next, times);
        packing = improved(packing, packed + 1);
        // An attempt that is copied runs on beside its copy, and one that is restarted does not.
        let task = items[next].task;
        let beside = if may_copy(schedule, task) { Seconds(packing.end()) } else { Seconds::ZERO };
        waste += price_of_losing(schedule, task, beside, risk, now).0;
        let end = packing.end().max(running_end(packed + 1)) + waste;
        if end < best_end {
            best_end = end;
            best = packing.clone();
        }
    }
    Some(best)
}
