//! What a policy is asked to plan, when it is asked again, and the times that the engine keeps of its answer.

use std::sync::Arc;

use gleaner_model::{Bar, Direction, HostId, Plan, Seconds, Storage, TaskId, Transfer, Workload};
use gleaner_predict::{Capacity, CostSource, Costs, Pool};

use super::preference::plan_by_rank;
use crate::engine::SchedulerConfig;
use crate::engine::schedule::{Attempt, PlannedTimes, Schedule, Slot, Timetable};
use crate::policies::{
    ExecutionMode, PlanningInput, SearchBudget, Steps, TooManyHosts, bound_if_always_open, round_outages,
};
use crate::tasks::TaskState;

/// With more tasks than this, no one task matters enough to plan again, or to follow a plan by the clock.
const MOST_TASKS_THAT_MATTER: usize = 100_000;
/// About what a plan takes for each task, on a large pool.
const PLANNING_A_TASK: Seconds = Seconds(2e-5);
/// Tasks stay spread over their parameters until this share of them has run, or this many.
const EXPLORED_SHARE: f64 = 0.1;
const MOST_EXPLORED: usize = 200;
/// Far from the end, a timed plan stands for this share of its length.
const LEAST_SHARE_KEPT: f64 = 0.02;

/// The tasks that have not begun, and the slots, links and files as the running ones leave them. Its times count from
/// when it was made. It borrows nothing, so it can be solved on another thread.
#[derive(Clone, Debug)]
pub(in crate::engine) struct PlanningProblem {
    workload: Arc<Workload>,
    /// The sweep's id for each task of that workload, or `None` if it is the sweep's whole workload.
    tasks: Option<Vec<TaskId>>,
    pool: Pool,
    /// The slots that are not free at first.
    taken: Vec<Bar>,
}

impl PlanningProblem {
    /// Saves copying the workload if nothing has happened in the sweep yet.
    pub fn first(schedule: &Schedule, now: Seconds) -> Self {
        let known = schedule.transfers.storage();
        let declared = &schedule.workload.file_graph.storage;
        let is_untouched = schedule.tasks.states().count(TaskState::Waiting)
            + schedule.tasks.states().count(TaskState::Ready)
            == schedule.workload.len()
            && schedule.workload.numbering().is_plain()
            && schedule.attempts.all().next().is_none()
            && known.links == declared.links
            && known.disks == declared.disks;
        if is_untouched {
            Self {
                workload: schedule.workload.clone(),
                tasks: None,
                pool: pool_to_plan_for(schedule),
                taken: Vec::new(),
            }
        } else {
            Self::of_the_rest(schedule, now)
        }
    }

    pub(crate) fn of_the_rest(schedule: &Schedule, now: Seconds) -> Self {
        let tasks = schedule.workload.sorted(schedule.tasks.states().tasks_where(is_to_be_planned));
        let graph = &schedule.workload.graph;
        let mut storage = schedule.transfers.storage_ahead(now);
        let taken = [running_bars(schedule, &storage, now), withheld_bars(schedule, now)].concat();

        let running =
            schedule.attempts.all().filter(|it| !it.is_cancelled && schedule.hosts.capacity(it.host).is_some());
        let mut ends = Vec::from_iter(running.map(|attempt| (attempt, end_of(schedule, attempt, &storage, now))));
        ends.sort_by_key(|&(attempt, end)| (attempt.is_duplicate, attempt.task, end));
        ends.dedup_by_key(|(attempt, _)| (attempt.task, attempt.is_duplicate.then_some(attempt.id)));
        let mut gates_open = vec![Seconds::ZERO; graph.gates().len()];
        for (attempt, end) in ends {
            let done = foresee_outputs(schedule, attempt, end, &mut storage);
            for gate in graph.held_by(attempt.task).iter().filter(|_| !attempt.is_duplicate) {
                gates_open[gate.index()] = gates_open[gate.index()].max(done);
            }
        }

        let mut rest = schedule.workload.subset(&tasks);
        if gates_open.iter().any(|&opens| opens > Seconds::ZERO) {
            let release = |&task: &TaskId| graph.awaited_by(task).iter().map(|gate| gates_open[gate.index()]).max();
            rest.releases = tasks.iter().map(|task| release(task).unwrap_or_default()).collect();
        }
        rest.file_graph.storage = storage;
        Self { workload: rest.into(), tasks: Some(tasks), pool: pool_to_plan_for(schedule), taken }
    }

    /// The policy's plan, with the sweep's own ids for tasks.
    pub fn solve(&self, costs: &Costs, config: &SchedulerConfig, steps: Steps) -> Result<Plan, TooManyHosts> {
        self.solve_with(costs, |input| (config.policy.plan)(input, SearchBudget { steps, seed: config.seed }))
    }

    /// A lower bound for a plan of this problem, to be shown to users. The engine itself has no use for it.
    pub(crate) fn lower_bound(&self, plan: &Plan, costs: &Costs, config: &SchedulerConfig) -> Seconds {
        let input = PlanningInput { workload: &self.workload, pool: &self.pool, costs, running: &self.taken };
        bound_if_always_open(&input, plan, SearchBudget { steps: config.budget, seed: config.seed })
    }

    pub(crate) fn solve_with(
        &self,
        costs: &Costs,
        planner: impl FnOnce(&PlanningInput) -> Result<Plan, TooManyHosts>,
    ) -> Result<Plan, TooManyHosts> {
        let input = PlanningInput { workload: &self.workload, pool: &self.pool, costs, running: &self.taken };
        let mut plan = plan_by_rank(&input, |input| Ok(round_outages(input, planner(input)?)))?;
        if let Some(tasks) = &self.tasks {
            let in_bars = plan.bars.iter_mut().chain(&mut plan.duplicates).map(|bar| &mut bar.task);
            for task in in_bars.chain(&mut plan.placement_order) {
                *task = tasks[task.index()];
            }
        }
        Ok(plan)
    }

    /// The order and the hosts that the problem's tasks have in the present plan, by the problem's own ids.
    pub(crate) fn as_planned(&self, schedule: &Schedule) -> Vec<(TaskId, HostId)> {
        let own_id = |task: TaskId| match &self.tasks {
            Some(tasks) => schedule.workload.index_among(tasks, task).map(TaskId::new),
            None => Some(task),
        };
        let order = schedule.timetable.order().iter();
        order.filter_map(|&task| Some((own_id(task)?, schedule.queues.slot(task)?.host))).collect()
    }
}

pub(in crate::engine) fn is_to_be_planned(state: TaskState) -> bool {
    state.is_open() && state != TaskState::Running
}

/// The hosts that the sweep uses, with their load over the time that matters.
fn pool_to_plan_for(schedule: &Schedule) -> Pool {
    let horizon = schedule.horizon();
    let is_myopic = matches!(schedule.mode(), ExecutionMode::Replanned { .. });
    let capacity = |host| {
        let capacity = schedule.hosts.capacity(host).filter(|_| !schedule.hosts.is_spared(host))?;
        Some(if is_myopic { as_it_looks(schedule, host, capacity) } else { capacity.over(horizon) })
    };
    Pool((0..schedule.hosts.pool().0.len()).map(HostId::new).map(capacity).collect())
}

/// A host as the Network Weather Service sees it: a new process shares a CPU with all that is there, guests included.
fn as_it_looks(schedule: &Schedule, host: HostId, capacity: &Capacity) -> Capacity {
    let guests = 1.0 - f64::from(schedule.slots.free_on(host)) / f64::from(capacity.slots);
    let share = 1.0 / (1.0 + (1.0 - capacity.spare_now()) + guests);
    Capacity { queue: capacity.queue.at_utilization(1.0 - share), ..*capacity }
}

/// A bar for each slot that an attempt holds. `storage` is as [`storage_ahead`] gives it.
///
/// [`storage_ahead`]: crate::engine::schedule::TransferScheduler::storage_ahead
pub(in crate::engine) fn running_bars(schedule: &Schedule, storage: &Storage, now: Seconds) -> Vec<Bar> {
    let bars = schedule.slots.all().filter_map(|(slot, usage)| {
        let attempt = schedule.attempts.get(usage.attempt?)?;
        Some(bar_until(slot, attempt.task, end_of(schedule, attempt, storage, now)))
    });
    bars.collect()
}

/// A bar for each empty slot that a plan cannot count on for now. Only a timed plan has to know, since otherwise other
/// slots take their work.
fn withheld_bars(schedule: &Schedule, now: Seconds) -> Vec<Bar> {
    let empty = schedule.slots.all().filter(|(_, usage)| usage.attempt.is_none() && schedule.timetable.is_timed());
    let bars = empty.filter_map(|(slot, usage)| {
        let is_overdue = usage.taken_until <= now && schedule.slots.available_on(slot.host).slots == 0;
        let end = if is_overdue { schedule.timetable.end() - now } else { schedule.free_after(slot, now) };
        (end > Seconds::ZERO).then(|| bar_until(slot, TaskId::default(), end))
    });
    bars.collect()
}

fn bar_until(slot: Slot, task: TaskId, end: Seconds) -> Bar {
    Bar { task, host: slot.host, slot: slot.index, width: 1, start: Seconds::ZERO, end }
}

/// The time until the attempt's process ends. `storage` knows better than the schedule when its inputs come, as it
/// counts other attempts' transfers on the same link.
fn end_of(schedule: &Schedule, attempt: &Attempt, storage: &Storage, now: Seconds) -> Seconds {
    let is_staging = !attempt.has_begun && !attempt.is_cancelled;
    let inputs = schedule.workload.file_graph.inputs(attempt.task).iter().filter(|_| is_staging);
    let arrival = inputs.filter_map(|&file| storage.since(file, Some(storage.disk(attempt.host)))).max();
    let delay = arrival.map(|arrival| arrival - schedule.wait_for_inputs(attempt.task, attempt.host));
    schedule.time_left(attempt, now).mean + delay.unwrap_or_default().max(Seconds::ZERO)
}

/// Enters in `storage` the outputs of an attempt whose process ends at `end`. Returns when its task is done.
fn foresee_outputs(schedule: &Schedule, attempt: &Attempt, end: Seconds, storage: &mut Storage) -> Seconds {
    let files = &schedule.workload.file_graph;
    let mut sent = end;
    let mut done = end;
    for &file in files.outputs(attempt.task) {
        let disk = storage.disk(attempt.host);
        storage.put(file, Some(disk), end);
        if files.file(file).is_downloaded && !attempt.is_duplicate {
            sent += schedule.transfers.time_for(Transfer { file, direction: Direction::Fetch, disk });
            let arrival = storage.since(file, None).unwrap_or(sent + storage.link(disk).latency);
            storage.put(file, None, arrival);
            done = done.max(arrival);
        }
    }
    done
}

/// The timetable for a plan whose times count from `now`, with no bookings yet.
pub(in crate::engine) fn timetable(schedule: &Schedule, plan: &Plan, now: Seconds) -> Timetable {
    let workload = &schedule.workload;
    let is_in_doubt =
        schedule.timetable.is_in_doubt() || schedule.hosts.pool().usable().any(|(_, it)| !it.is_certain());
    let is_timed = (workload.has_dependencies() || schedule.transfers.take_time())
        && !schedule.has_one_queue()
        && schedule.splits.tasks().is_empty()
        && workload.len() <= MOST_TASKS_THAT_MATTER
        && schedule.knows_all_costs();
    if !is_timed {
        return Timetable::new(Vec::new(), Vec::new(), now, now + plan.makespan(), is_in_doubt);
    }
    let between = |start, end| PlannedTimes { start: now + start, end: now + end, tail: Seconds::ZERO };
    let mut times = vec![between(Seconds::ZERO, Seconds::ZERO); workload.id_count()];
    for bar in &plan.bars {
        times[bar.task.index()] = between(bar.start, bar.end);
    }
    for (left, task) in schedule.running_ends(0.0, now) {
        times[task.index()] = between(left, left);
    }
    workload.backwards(|task, later: Option<Seconds>| {
        let own = &mut times[task.index()];
        own.tail = later.unwrap_or_default();
        own.end - own.start + own.tail
    });
    Timetable::new(times, plan.placement_order.clone(), now, now + plan.makespan(), is_in_doubt)
}

/// The number of finished tasks at which enough of the open ones have run to plan with their learned costs.
pub(in crate::engine) fn end_of_exploration(schedule: &Schedule) -> usize {
    let tally = schedule.tasks.states().tally();
    tally.done + ((tally.left as f64 * EXPLORED_SHARE) as usize).clamp(1, MOST_EXPLORED)
}

/// About how long it takes to plan the open tasks again. `None` if they are too many for that to pay.
pub(in crate::engine) fn time_to_plan_again(schedule: &Schedule) -> Option<Seconds> {
    let open = schedule.open_count();
    (open <= MOST_TASKS_THAT_MATTER).then(|| PLANNING_A_TASK * open as f64)
}

/// Whether it pays to put tasks longest first, which were at first taken to cost the same.
pub(in crate::engine) fn are_learned_costs_worth_a_plan(schedule: &Schedule) -> bool {
    let Some(planning) = time_to_plan_again(schedule) else { return false };
    let is_learned = |task| matches!(schedule.costs.source(schedule.needs(task)), Some(CostSource::Learned { .. }));
    // A better order saves no more than the longest task takes.
    let is_long = |task| Seconds(schedule.costs.work(schedule.workload.demand(task)).0) > planning;
    schedule.open_tasks().any(is_learned) && schedule.open_tasks().any(is_long)
}

/// Whether a timed plan is too young to revise. With many tasks to a slot, idle slots can take waiting work meanwhile.
pub(in crate::engine) fn is_too_soon_to_revise(schedule: &Schedule, now: Seconds) -> bool {
    let (made, end) = (schedule.timetable.made(), schedule.timetable.end());
    !schedule.has_few_left()
        && now > made
        && now - made < (end - made) * LEAST_SHARE_KEPT
        && schedule.queues.has_waiting_work()
}
