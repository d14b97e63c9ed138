//! A sweep's schedule at one moment: its tasks, hosts, attempts, queues and files.
//!
//! Each part keeps its own state behind private fields, and knows nothing of the others. [`Schedule`] holds them side by
//! side, and answers the questions that need several: here, where a task may run; in `estimates.rs`, how long things
//! will take; in `outages.rs`, whether a host would last that long; and in `chunk_times.rs`, the same for splits.
//! Only the [`Engine`](super::Engine) changes a schedule.

mod attempts;
mod chunk_times;
mod estimates;
mod hosts;
mod lost_outputs;
mod outages;
mod queues;
mod resources;
mod slots;
mod splits;
mod timetable;
mod transfers;

use std::sync::Arc;

pub use attempts::Attempt;
pub(super) use attempts::Attempts;
pub(crate) use chunk_times::CHUNKS_A_SLOT;
pub(super) use estimates::{CHANCE_OF_LONG, Estimate, Length};
use gleaner_model::{HostId, Needs, Seconds, TaskId, Workload};
use gleaner_predict::Costs;
pub(super) use hosts::{Hosts, slots_of};
pub(super) use lost_outputs::{LostOutputs, reads_lost_output};
pub(super) use queues::{ReadyQueues, TaskQueue};
pub(super) use resources::ConsumableResources;
pub(super) use slots::{Slot, Slots};
pub use splits::SplitSetup;
pub(super) use splits::{SplitState, Splits};
pub(super) use timetable::{Duplicate, Duplicates, PlannedTimes, Timetable};
pub(super) use transfers::{TransferScheduler, Turn};

use super::{EngineSetup, SchedulerConfig};
use crate::policies::{ExecutionMode, PlanningInput};
use crate::tasks::{TaskStates, TaskTable};

/// The endgame begins with this many open tasks to a slot.
const ENDGAME_TASKS_A_SLOT: usize = 8;
/// So many tasks of a slot's queue are tried, of which the first may all be waiting for a GPU or a resource.
const LOOK_AHEAD: usize = 16;

#[derive(Clone, Debug)]
pub(super) struct Schedule {
    pub config: SchedulerConfig,
    /// The declared workload, with what has been seen since of hosts' attributes and of programs' memory.
    pub workload: Arc<Workload>,
    pub costs: Costs,
    pub tasks: TaskTable,
    pub hosts: Hosts,
    pub attempts: Attempts,
    pub slots: Slots,
    pub queues: ReadyQueues,
    pub timetable: Timetable,
    pub duplicates: Duplicates,
    pub transfers: TransferScheduler,
    pub resources: ConsumableResources,
    pub lost_outputs: LostOutputs,
    pub splits: Splits,
    /// When the engine was last polled.
    pub polled: Seconds,
}

impl Schedule {
    /// A schedule with no usable host, no attempt and no plan.
    pub fn new(EngineSetup { workload, hosts, costs, config }: EngineSetup, states: TaskStates, now: Seconds) -> Self {
        Self {
            config,
            costs,
            tasks: TaskTable::new(workload.clone(), states),
            hosts: Hosts::new(hosts),
            attempts: Attempts::default(),
            slots: Slots::new(hosts),
            queues: ReadyQueues::new(workload.id_count(), hosts),
            timetable: Timetable::default(),
            duplicates: Duplicates::default(),
            transfers: TransferScheduler::new(&workload.file_graph),
            resources: ConsumableResources::new(&workload.matches),
            lost_outputs: LostOutputs::default(),
            splits: Splits::new(&workload),
            polled: now,
            workload,
        }
    }

    pub fn planning_input(&self) -> PlanningInput<'_> {
        PlanningInput { workload: &self.workload, pool: self.hosts.pool(), costs: &self.costs, running: &[] }
    }

    pub fn needs(&self, task: TaskId) -> &Needs {
        &self.workload.demand(task).needs
    }

    pub fn mode(&self) -> ExecutionMode {
        self.config.policy.mode
    }

    pub(crate) fn is_adaptive(&self) -> bool {
        self.mode() == ExecutionMode::Adaptive
    }

    /// Whether ready tasks wait in the shared queue, and not for particular slots.
    pub(crate) fn has_one_queue(&self) -> bool {
        matches!(self.mode(), ExecutionMode::Queue { .. })
    }

    pub(crate) fn open_tasks(&self) -> impl Iterator<Item = TaskId> {
        self.tasks.states().open()
    }

    pub fn open_count(&self) -> usize {
        self.tasks.states().open_count()
    }

    /// Whether so few tasks are left that their order decides when the sweep ends.
    pub(crate) fn has_few_left(&self) -> bool {
        self.open_count() <= ENDGAME_TASKS_A_SLOT * self.hosts.slots_in_use()
    }

    /// Whether the task's cost has a scale: one was stated, or learned from tasks like it.
    pub(crate) fn knows_cost(&self, task: TaskId) -> bool {
        self.cost_source(task).is_some()
    }

    pub(crate) fn knows_all_costs(&self) -> bool {
        self.open_tasks().all(|task| self.knows_cost(task))
    }

    /// The number of slots that the task takes on the host.
    pub fn width(&self, task: TaskId, host: HostId) -> u32 {
        self.hosts.width(host, self.needs(task))
    }

    /// Whether the host has refused the task.
    pub(crate) fn was_refused(&self, task: TaskId, host: HostId) -> bool {
        self.tasks.states().setbacks(task).is_some_and(|setbacks| setbacks.refused_by.contains(&host))
    }

    /// Whether the task fits the host, and was not refused there.
    pub(crate) fn can_run(&self, task: TaskId, host: HostId) -> bool {
        self.whole_run(task, host).is_some()
    }

    /// Whether the task can run on the host, and the sweep is using that host.
    pub(crate) fn may_use(&self, task: TaskId, host: HostId) -> bool {
        !self.hosts.is_spared(host) && self.can_run(task, host)
    }

    /// Whether some host that fits the task may have refused it, or may be avoided.
    pub(crate) fn has_met_trouble(&self, task: TaskId) -> bool {
        self.tasks.states().setbacks(task).is_some()
            || self.hosts.is_any_program_missing()
            || self.hosts.does_any_go_off()
    }

    /// Whether the host is suspect for the task or should go off before its end, and some other host will do.
    pub(crate) fn avoids(&self, task: TaskId, host: HostId) -> bool {
        let will_do = |other| !self.is_suspect(task, other) && self.may_use(task, other);
        self.is_suspect(task, host) && self.hosts.usable().any(will_do) || self.is_safer_elsewhere(task, host)
    }

    /// Whether the task has just failed on the host, lacks its program there or is too long for its batch jobs.
    fn is_suspect(&self, task: TaskId, host: HostId) -> bool {
        let avoided = self.tasks.states().setbacks(task).and_then(|setbacks| setbacks.avoided_host);
        avoided == Some(host) || self.hosts.lacks(host, self.needs(task).program) || self.outlasts(task, host)
    }

    /// Whether the task should take longer than one of the host's batch jobs, and cannot go on in the next.
    pub fn outlasts(&self, task: TaskId, host: HostId) -> bool {
        let limit = self.hosts.capacity(host).and_then(|capacity| capacity.longest);
        limit.is_some_and(|limit| self.known_time(task, host) > Some(limit)) && !self.needs(task).may_move
    }

    /// Whether the GPUs and counted resources that the task takes on the host are free.
    pub(crate) fn has_resources(&self, task: TaskId, host: HostId) -> bool {
        self.resources.cover(&self.workload, task, host)
    }

    /// Whether all that the task takes on the host is free, and it would be over before its slots are needed or the
    /// host goes off.
    pub(crate) fn has_room_for(&self, task: TaskId, host: HostId) -> bool {
        let available = self.slots.available_on(host);
        self.width(task, host) <= self.slots.free_on(host)
            && self.has_resources(task, host)
            && (!available.is_conditional() || available.admits(self.backfill_job(task, host, self.polled)))
            && !self.is_put_off(task, host, Seconds::ZERO)
    }

    /// Whether another attempt of the running task could still get its inputs.
    pub fn has_all_inputs(&self, task: TaskId) -> bool {
        self.tasks.has_dependencies_met(task) && self.makers_to_redo(task).next().is_none()
    }

    /// The finished tasks that have to run again before this one can, as their outputs are gone.
    pub(crate) fn makers_to_redo(&self, task: TaskId) -> impl Iterator<Item = TaskId> {
        self.lost_outputs.needed_by(&self.workload, self.transfers.storage(), task)
    }

    /// The best-ranked task that waits for one of the host's empty slots.
    pub(crate) fn next_in_line(&self, host: HostId) -> Option<TaskId> {
        let mut empty = self.slots.empty_on(host).peekable();
        let heads = if empty.peek().is_some() && self.has_one_queue() {
            let fits = |task| self.planning_input().run(task, host).is_some() && self.has_resources(task, host);
            let is_welcome = |&(_, task): &(u32, TaskId)| {
                self.may_use(task, host) && !self.avoids(task, host) && !self.is_put_off(task, host, Seconds::ZERO)
            };
            let lines = self.queues.shared_lines(|task| fits(task) && !self.hosts.is_spared(host));
            lines.filter_map(|line| line.ranked().find(is_welcome)).min()
        } else {
            let open = empty.filter(|(_, usage)| !usage.awaits_copy);
            open.filter_map(|(slot, _)| {
                self.head_of(slot).filter(|&(rank, _)| !self.timetable.is_booked_before(slot, rank))
            })
            .min()
        };
        heads.map(|(_, task)| task)
    }

    /// The first task in the slot's queue that has its GPUs and counted resources and is not put off, with its rank.
    fn head_of(&self, slot: Slot) -> Option<(u32, TaskId)> {
        let mut queued = self.queues.of(slot).ranked();
        if self.hosts.capacity(slot.host).is_some_and(|capacity| capacity.outlook().is_some()) {
            let can_begin = |&(_, task): &(u32, TaskId)| {
                self.has_resources(task, slot.host) && !self.is_put_off(task, slot.host, Seconds::ZERO)
            };
            // Plans put the shortest tasks last.
            queued.by_ref().take(LOOK_AHEAD).find(can_begin).or_else(|| queued.rev().take(LOOK_AHEAD).find(can_begin))
        } else if self.workload.matches.uses_consumables() {
            queued.take(LOOK_AHEAD).find(|&(_, task)| self.has_resources(task, slot.host))
        } else {
            queued.next()
        }
    }

    /// Whether the host has a free slot that no task waits for. While a wide task waits for room there, it is not idle,
    /// so that no other host's task fills it.
    pub fn is_idle(&self, host: HostId) -> bool {
        self.slots.free_on(host) > 0 && self.next_in_line(host).is_none() && !self.hosts.is_spared(host)
    }

    pub(crate) fn idle_hosts(&self) -> Vec<HostId> {
        self.hosts.usable().filter(|&host| self.is_idle(host)).collect()
    }
}
