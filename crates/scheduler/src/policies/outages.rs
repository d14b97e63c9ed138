//! Fits any policy's plan round the times in which hosts are expected to be off.
//!
//! A policy spreads a host's outages evenly over its plan, as if they were load. That divides the work well, but a task
//! that is running when its host goes off is lost. So the plan is laid out again on the clock, and each task that would
//! be at risk goes where it ends first: to another host, or to the same one once that is back. A host that
//! looked too slow for the policy to use is tried in the same way.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use gleaner_model::{Bar, HostId, HostSelection, Plan, Seconds, TaskId, Workload};
use gleaner_predict::{Capacity, CheckpointedRun, OutageOutlook, Pool};

use super::bound::Bound;
use super::placement::{PlanBuilder, PlanningContext, Timeline};
use super::{PlanningInput, RunEstimate, SearchBudget, makespan};
use crate::leases;

/// With more tasks, the engine alone keeps long ones from hosts that are about to go off.
const MOST_TASKS: usize = 100_000;
const MOST_PAIRS: usize = 2_000_000;
/// A host that the policy has left out is taken up if the plan then takes no more than this share of the time.
const WORTH_TAKING_UP: f64 = 0.97;

/// The plan with no task that its host is likely to cut short, where that can be helped.
pub(crate) fn round_outages(input: &PlanningInput, plan: Plan) -> Plan {
    let workload = input.workload;
    let goes_off = |host: HostId| input.pool.get(host).is_some_and(|capacity| capacity.outlook().is_some());
    if !input.pool.usable().any(|(host, _)| goes_off(host)) || workload.len() > MOST_TASKS {
        return plan;
    }
    let used = BTreeSet::from_iter(plan.bars.iter().map(|bar| bar.host));
    let is_left_out = |host: HostId| goes_off(host) && !used.contains(&host);
    let is_long = |bar: &&Bar| bar.end - bar.start > OutageOutlook::SHORT_TASK;
    let has_exposed = plan.bars.iter().filter(is_long).any(|bar| goes_off(bar.host));
    let may_take_up =
        input.pool.usable().any(|(host, _)| is_left_out(host)) && plan.bars.iter().any(|bar| is_long(&bar));
    if !(has_exposed || may_take_up) || !input.costs.are_timed_for(workload) {
        return plan;
    }
    let context = PlanningContext::of(input);
    let mut best = if has_exposed { with_exposed_moved(&context, &plan) } else { None };
    if may_take_up {
        let hosts = Vec::from_iter(context.suitable().iter().copied().filter(|it| used.contains(it) || goes_off(*it)));
        let anew = all_placed_anew(&context, &plan, &hosts);
        let is_sooner = makespan(&anew) <= makespan(best.as_ref().unwrap_or(&plan.bars)) * WORTH_TAKING_UP;
        if is_sooner && anew.iter().any(|bar| is_left_out(bar.host)) {
            best = Some(anew);
        }
    }
    let Some(bars) = best else { return plan };
    let bound = Bound { time: plan.lower_bound, relaxed: plan.lower_bound, prices: Vec::new(), steps: 0 };
    let mut laid_out = context.plan(bars, &bound);
    // The policy's reasons for a host still hold, unless the host has gained its first task or lost its last.
    for (now, before) in laid_out.selections.iter_mut().zip(plan.selections) {
        match (*now, before) {
            (HostSelection::Used, HostSelection::Helps { .. })
            | (HostSelection::Unused | HostSelection::Outrun, HostSelection::Hinders { .. }) => *now = before,
            _ => {}
        }
    }
    Plan { is_on_the_clock: true, ..laid_out }
}

/// The plan's longest task on a host that goes off, if it has too little chance on every host. The plan then has no
/// likely end, whatever its bars say.
pub fn too_long_for_every_host(input: &PlanningInput, plan: &Plan) -> Option<TaskId> {
    let goes_off = |bar: &&Bar| input.pool.get(bar.host).is_some_and(|capacity| capacity.outlook().is_some());
    let exposed = plan.bars.iter().filter(goes_off).filter(|bar| !input.workload.demand(bar.task).needs.may_move);
    let longest =
        exposed.max_by_key(|bar| bar.end - bar.start).filter(|bar| bar.end - bar.start > OutageOutlook::SHORT_TASK)?;
    let context = PlanningContext::of(input);
    let on_the_clock = ClockedPlan::new(input, context.suitable());
    let mut runs = on_the_clock.builder.runs(longest.task).into_iter();
    let has_a_chance = runs
        .any(|(host, run)| on_the_clock.on_the_clock(Bar { host, start: Seconds::ZERO, ..*longest }, run).is_some());
    (!has_a_chance && input.costs.are_timed_for(input.workload)).then_some(longest.task)
}

/// A lower bound that holds where hosts close or go off: that for hosts which never do. A policy's own bound spreads
/// such times evenly, so a plan that uses the stretches between them can beat it.
pub(crate) fn bound_if_always_open(input: &PlanningInput, plan: &Plan, budget: SearchBudget) -> Seconds {
    if !input.pool.has_hours() {
        return plan.lower_bound;
    }
    let pool = Pool(input.pool.0.iter().map(|host| host.map(|it| it.while_open(plan.makespan()))).collect());
    Bound::quick(&PlanningContext::of(&PlanningInput { pool: &pool, ..*input }), budget).time.min(plan.lower_bound)
}

/// Whether tasks have to be placed in the plan's order, for their dependencies or their priorities.
fn keeps_order(workload: &Workload, plan: &Plan) -> bool {
    let priority = |bar: &Bar| workload.demand(bar.task).needs.priority;
    workload.has_waits() || plan.bars.windows(2).any(|pair| priority(&pair[0]) != priority(&pair[1]))
}

/// The plan's bars on the clock, with those that are at risk placed anew. `None` if none has had to move.
fn with_exposed_moved(context: &PlanningContext, plan: &Plan) -> Option<Vec<Bar>> {
    let workload = context.input().workload;
    let mut on_the_clock = ClockedPlan::new(context.input(), context.suitable());
    // Tasks that are free to go in any order make way for those that can stay where they are.
    let keeps_order = keeps_order(workload, plan);
    let end = if keeps_order { Seconds(f64::INFINITY) } else { plan.makespan() };
    let mut displaced = Vec::new();
    for bar in in_order_of_placing(plan, workload.id_count()) {
        if on_the_clock.keep(&bar, end) {
            continue;
        }
        if keeps_order { on_the_clock.place_anew(&bar) } else { displaced.push(bar) }
    }
    displaced.sort_by_key(|bar| Reverse(context.work(bar.task)));
    for bar in &displaced {
        on_the_clock.place_anew(bar);
    }
    on_the_clock.has_moved.then(|| on_the_clock.builder.finish().0)
}

/// The plan's tasks, each where it ends first among those hosts.
fn all_placed_anew(context: &PlanningContext, plan: &Plan, hosts: &[HostId]) -> Vec<Bar> {
    let workload = context.input().workload;
    let mut bars = in_order_of_placing(plan, workload.id_count());
    if !keeps_order(workload, plan) {
        bars.sort_by_key(|bar| Reverse(context.work(bar.task)));
    }
    let mut on_the_clock = ClockedPlan::new(context.input(), hosts);
    for bar in &bars {
        on_the_clock.place_anew(bar);
    }
    on_the_clock.builder.finish().0
}

/// The plan's bars, each after all that it waits for.
fn in_order_of_placing(plan: &Plan, id_count: usize) -> Vec<Bar> {
    let mut turns = vec![0; id_count];
    for (turn, task) in plan.placement_order.iter().enumerate() {
        turns[task.index()] = turn;
    }
    let mut bars = plan.bars.clone();
    bars.sort_by_key(|bar| (turns[bar.task.index()], bar.start));
    bars
}

/// A plan that is being laid out on the clock.
struct ClockedPlan<'a> {
    input: &'a PlanningInput<'a>,
    builder: PlanBuilder<'a>,
    /// Whether some task has had to wait for its host, or to go to another.
    has_moved: bool,
    /// Whether some host has no breaks, and so can take up the tasks of those that are shut down.
    has_steady_host: bool,
}

impl<'a> ClockedPlan<'a> {
    fn new(input: &'a PlanningInput<'a>, hosts: &'a [HostId]) -> Self {
        let is_steady = |capacity: &Capacity| capacity.outlook().is_none_or(|it| it.breaks().next().is_none());
        let has_steady_host = hosts.iter().any(|&host| input.pool.get(host).is_some_and(is_steady));
        Self { input, builder: PlanBuilder::new(input, hosts, MOST_PAIRS), has_moved: false, has_steady_host }
    }

    /// Books the task on its planned host if it is safe there at once, and a host that goes off is through by `end`.
    fn keep(&mut self, planned: &Bar, end: Seconds) -> bool {
        let Bar { task, host, .. } = *planned;
        let Some((capacity, run)) = self.input.pool.get(host).zip(self.input.run(task, host)) else { return false };
        let earliest = earliest_bar(self.builder.timeline(), task, host, run);
        let is_kept = |bar: &Bar| match capacity.outlook() {
            Some(outlook) => {
                let length = self.unbroken_time(task, capacity, run);
                let is_safe = match self.with_checkpoints(task, capacity, bar.start, length) {
                    Some(run) => !run.is_at_risk(),
                    None => outlook.safe_time(bar.start) >= length,
                };
                is_safe && bar.start == earliest.start && bar.end <= end
            }
            None => true,
        };
        let kept = self.on_the_clock(earliest, run).filter(is_kept);
        kept.map(|bar| self.builder.book(bar)).is_some()
    }

    /// Books the task where it ends first. If it is at risk everywhere, it takes its chance where it was planned.
    fn place_anew(&mut self, planned: &Bar) {
        let timeline = self.builder.timeline();
        let runs = self.builder.runs(planned.task).into_iter();
        let bars =
            runs.filter_map(|(host, run)| self.on_the_clock(earliest_bar(timeline, planned.task, host, run), run));
        let best = bars.min_by_key(|bar| (bar.end, bar.host != planned.host));
        let ready = timeline.ready(planned.task);
        let as_planned =
            timeline.earliest_bar(planned.task, ready, planned.host, planned.width, planned.end - planned.start);
        self.has_moved |= best.is_some_and(|best| (best.host, best.start) != (as_planned.host, as_planned.start));
        // A task with checkpoints waits for its host in the middle of its bar, and not before it.
        let rests = self.input.workload.demand(planned.task).needs.may_move;
        self.has_moved |= rests && best.is_some_and(|best| best.end > as_planned.end);
        self.builder.book(best.unwrap_or(as_planned));
    }

    /// The bar with the times that it would really have. `None` if the task has too little chance on its host.
    fn on_the_clock(&self, bar: Bar, run: RunEstimate) -> Option<Bar> {
        let capacity = self.input.pool.get(bar.host)?;
        let Some(outlook) = capacity.outlook() else {
            let end = if capacity.has_hours() { capacity.end_from(bar.start, run.idle) } else { bar.end };
            return Some(Bar { end, ..bar });
        };
        let length = self.unbroken_time(bar.task, capacity, run);
        let back = outlook.first_start(bar.start, Seconds::ZERO)?;
        let (start, end) = if let Some(run) = self.with_checkpoints(bar.task, capacity, back, length) {
            (back, run.end)
        } else if let Some(start) = outlook.first_start(bar.start, length) {
            (start, start + length)
        } else {
            // The tries that fail last half as long on average.
            let chance =
                Some(outlook.chance_to_last(back, length)).filter(|&chance| chance >= OutageOutlook::SLIM_CHANCE)?;
            (back, back + length * ((1.0 + chance) / (2.0 * chance)))
        };
        // Beyond the breaks that are known, outages are spread evenly again.
        let end = if outlook.knows_of(start) { end } else { end.max(start + run.mean) };
        Some(Bar { start, end, ..bar })
    }

    fn unbroken_time(&self, task: TaskId, capacity: &Capacity, run: RunEstimate) -> Seconds {
        capacity.unbroken_time(run.idle, self.input.costs.waiting(&self.input.workload.demand(task).needs, capacity))
    }

    /// `None` unless the task can go on from a checkpoint, and its host goes off.
    fn with_checkpoints(
        &self,
        task: TaskId,
        capacity: &Capacity,
        start: Seconds,
        length: Seconds,
    ) -> Option<CheckpointedRun> {
        let needs = &self.input.workload.demand(task).needs;
        let outlook = capacity.outlook().filter(|_| needs.may_move)?;
        let wait =
            if self.has_steady_host { leases::longest_shutdown(needs, capacity.lease) } else { Seconds(f64::INFINITY) };
        Some(outlook.with_checkpoints(start, length, wait))
    }
}

fn earliest_bar(timeline: &Timeline, task: TaskId, host: HostId, run: RunEstimate) -> Bar {
    timeline.earliest_bar(task, timeline.ready(task), host, run.width, run.mean)
}
