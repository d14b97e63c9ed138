//! Shortens a plan of independent tasks, guided by the hosts' prices in the relaxation.
//!
//! At those prices, a plan's distance from the bound is the sum of its tasks' reduced costs plus what its slots leave
//! idle. So a good plan puts nearly every task on one of a few hosts, and the search stays there. Start with
//! `optimize`; `annealer` is the search.

mod annealer;
mod energy;
mod options;
mod slots;

use std::cmp::Reverse;

use annealer::Annealer;
use gleaner_model::{Bar, HostId, Seconds, TaskId};
use options::HostOptions;
use slots::SlotLoads;

use crate::policies::bound::Bound;
use crate::policies::placement::{EtcMatrix, PlanningContext, Timeline, placing_order};
use crate::policies::progress::SearchProgress;
use crate::policies::{SearchBudget, Steps, makespan};

/// Steps that may bring no gain, for each pair of a task and a host. A large case gets more, as it has more to find.
const PATIENCE: u64 = 1000;

/// A shorter plan on `hosts` than `bars`, if it finds one.
pub(super) fn optimize(
    context: &PlanningContext,
    hosts: &[HostId],
    bars: &[Bar],
    bound: &Bound,
    budget: SearchBudget,
) -> Option<Vec<Bar>> {
    let progress = |patience| SearchProgress::new(makespan(bars), bound.time, budget.steps, Steps(patience));
    if !progress(0).should_continue() {
        return None;
    }
    let etc = EtcMatrix::of(context, hosts)?;
    let mut order = placing_order(context.input());
    order.retain(|&task| context.has_host_for(task));
    let options = HostOptions::of(&etc, &order, &bound.prices);
    let mut progress = progress(options.count() * (PATIENCE + options.count()));
    progress.spend(3 * etc.steps() + 8 * order.len() as u64);

    let empty = Timeline::new(context.input());
    let priced = by_price(context, &etc, &options, order.clone(), bound.time, empty.clone());
    let better = progress.record(makespan(&priced).0).then_some(priced);
    let start = better.as_deref().unwrap_or(bars);
    if start.iter().any(|bar| bar.width > 1) {
        return better;
    }
    let slots = SlotLoads::of(&etc, &empty, start);
    Annealer::new(slots, &options, bound, progress, budget.seed).run(&order).or(better)
}

/// Puts each task on its cheapest host where it ends within the bound, or else where it ends first.
fn by_price(
    context: &PlanningContext,
    etc: &EtcMatrix,
    options: &HostOptions,
    mut order: Vec<TaskId>,
    bound: Seconds,
    mut timeline: Timeline,
) -> Vec<Bar> {
    order.sort_by_cached_key(|&task| {
        let needs = &context.input().workload.demand(task).needs;
        Reverse((needs.priority, needs.cpus, Seconds(options.cheapest(task))))
    });
    let place = |task| {
        let choices = options.for_task(task).iter().map(|option| etc.earliest_bar(&timeline, task, option.column));
        let bar = choices.clone().find(|bar| bar.end <= bound).or_else(|| choices.min_by_key(|bar| bar.end))?;
        timeline.book(&bar);
        Some(bar)
    };
    order.into_iter().filter_map(place).collect()
}
