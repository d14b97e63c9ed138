//! A rough run of the sweep, which is cheap enough to draw hundreds of times where the engine can be replayed only ten.
//!
//! Ten replays say little about a p90. But most of their differences come from what was drawn, and a *sketch* of the
//! same draw shares those. So the replays only have to show how the engine's result follows from a sketch's, and many
//! sketches give the distribution. In simulation, that is a control variate.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use gleaner_model::{HostId, Seconds, TaskId};
use gleaner_predict::{Capacity, LoadPath};

use crate::engine::Engine;
use crate::simulate::Truth;

/// A task that can escape is taken to do so once it has been left alone for this share of its time elsewhere.
const DELAY_OF_ESCAPE: f64 = 0.3;
/// The engine's time is expected to be in proportion to the sketch's, as firmly as this many replays would show it.
const REPLAYS_IN_THE_PRIOR: f64 = 2.0;

/// What is left of a sweep as a list schedule: each free slot takes the next task, whatever that needs or waits for.
pub(super) struct Sketch<'a> {
    engine: &'a Engine,
    slots: Vec<SketchedSlot<'a>>,
    /// The tasks that have not begun, longest first.
    waiting: Vec<TaskId>,
}

#[derive(Clone, Copy)]
struct SketchedSlot<'a> {
    host: HostId,
    capacity: &'a Capacity,
    /// The slot's task, and the idle seconds that this has had.
    running: Option<(TaskId, Seconds)>,
}

impl<'a> Sketch<'a> {
    pub(super) fn of(engine: &'a Engine, now: Seconds) -> Self {
        let input = engine.planning_input();
        let slots = engine.slot_queues().filter(|(host, ..)| !engine.is_spared(*host)).filter_map(|(host, task, _)| {
            let attempt = task.and_then(|task| engine.contenders_of(task).find(|attempt| attempt.host == host));
            let running = attempt.map(|attempt| (attempt.task, engine.progress(attempt, now)));
            Some(SketchedSlot { host, capacity: input.pool.get(host)?, running })
        });
        let mut waiting = Vec::from_iter(engine.unfinished().filter(|&task| engine.contenders_of(task).count() == 0));
        waiting.sort_by_cached_key(|&task| Reverse(input.costs.work(input.workload.demand(task))));
        Self { engine, slots: slots.collect(), waiting }
    }

    /// The time until the last task ends, with those loads and costs.
    pub(super) fn end(&self, paths: &[Option<LoadPath>], mut truth: Truth) -> Seconds {
        let mut end_of = |slot: usize, task: TaskId, start: Seconds, done: Seconds| {
            let SketchedSlot { host, capacity, .. } = self.slots[slot];
            let took = truth.took(task, host, capacity, done);
            let computing = (took.idle - took.waiting - done).max(Seconds::ZERO);
            let end = paths[host.index()].as_ref()?.end(start + capacity.launch, computing);
            Some(end + took.idle - done - computing)
        };
        let mut last_tasks = Vec::from_iter(self.slots.iter().map(|slot| slot.running.map(|(task, _)| task)));
        let mut free = BinaryHeap::new();
        for (slot, &SketchedSlot { running, .. }) in self.slots.iter().enumerate() {
            let end = running.map_or(Some(Seconds::ZERO), |(task, done)| end_of(slot, task, Seconds::ZERO, done));
            free.extend(end.map(|end| Reverse((end, slot))));
        }
        for &task in &self.waiting {
            while let Some(Reverse((start, slot))) = free.pop() {
                if let Some(end) = end_of(slot, task, start, Seconds::ZERO) {
                    last_tasks[slot] = Some(task);
                    free.push(Reverse((end, slot)));
                    break;
                }
            }
        }

        // The slots that are through first take over the tasks that would end last.
        let latest_first = free.into_sorted_vec();
        let mut helpers = latest_first.iter().rev().take(latest_first.len() / 2);
        let workload = self.engine.planning_input().workload;
        let mut end = Seconds::ZERO;
        for &Reverse((own, slot)) in latest_first.iter() {
            if own <= end {
                break;
            }
            let task = last_tasks[slot].filter(|&task| workload.demand(task).needs.can_escape());
            let elsewhere = task.zip(helpers.next()).and_then(|(task, &Reverse((start, helper)))| {
                let end = end_of(helper, task, start, Seconds::ZERO)?;
                Some(end + (end - start) * DELAY_OF_ESCAPE)
            });
            end = end.max(elsewhere.map_or(own, |elsewhere| own.min(elsewhere)));
        }
        end
    }
}

/// The times that replays of the `sketches` would give. Each of `pairs` is a sketch and the replay of the same draw,
/// and there are at least three.
pub(super) fn as_replayed(pairs: &[(Seconds, Seconds)], sketches: &[Seconds]) -> Vec<Seconds> {
    let log = |time: Seconds| time.0.max(1e-9).ln();
    let count = pairs.len() as f64;
    let mean_sketch = pairs.iter().map(|&(sketch, _)| log(sketch)).sum::<f64>() / count;
    let mean_replay = pairs.iter().map(|&(_, replay)| log(replay)).sum::<f64>() / count;
    let centred = || pairs.iter().map(|&(sketch, replay)| (log(sketch) - mean_sketch, log(replay) - mean_replay));
    let variance = sketches.iter().map(|&it| (log(it) - mean_sketch).powi(2)).sum::<f64>() / sketches.len() as f64;
    let prior = REPLAYS_IN_THE_PRIOR * variance + 1e-12;
    let slope = (centred().map(|(sketch, replay)| sketch * replay).sum::<f64>() + prior)
        / (centred().map(|(sketch, _)| sketch * sketch).sum::<f64>() + prior);
    // The line was fitted to these very residuals, so a new replay would lie further from it.
    let widening = ((count + 1.0) / (count - 2.0)).sqrt();
    let residuals = centred().map(|(sketch, replay)| (replay - slope * sketch) * widening).cycle();
    let replayed = |(&sketch, residual): (&Seconds, f64)| mean_replay + slope * (log(sketch) - mean_sketch) + residual;
    sketches.iter().zip(residuals).map(replayed).map(|log| Seconds(log.exp())).collect()
}
