//! Scheduling policies: each turns a workload and a pool of hosts into a static plan at mean load.
//!
//! Start with [`Policy`], and then with any file of `catalogue`, which has one for each name that `--policy` takes. The
//! other modules are what the policies are made of:
//!
//! | Module | Job |
//! |---|---|
//! | `placement` | A plan under construction: when slots, GPUs and links are free, and where a task fits |
//! | `greedy` | The loop of min-min, max-min and sufferage |
//! | `queue` | The plan that self-scheduling from one queue would follow |
//! | `graph` | List scheduling for dependencies and transfers, and local search over its priority lists |
//! | `host_set` | Mean-time partition, and the search for the set of hosts with the shortest expected makespan |
//! | `optimizer` | The annealer of `auto` for independent tasks, guided by the prices of `bound` |
//! | `mapping` | The search space of `genetic` and `annealing` for independent tasks |
//! | `outages` | Fits any policy's plan round the times in which hosts are expected to be off |
//! | `bound` | A lower bound on the makespan |
//! | `progress` | When a search stops |
//!
//! A *bar* is one task on neighbouring slots of one host, from its start to its end, as in a Gantt chart. To *book* a
//! bar is to add it to a plan. A *family* is a set of tasks that differ only in work. A *step* is the unit of search
//! effort, counted so that a plan does not depend on the speed of the machine that makes it.

mod bound;
mod catalogue;
mod graph;
mod greedy;
mod host_set;
mod mapping;
mod optimizer;
mod outages;
mod placement;
mod progress;
mod queue;

pub use catalogue::POLICIES;
use gleaner_model::{Bar, HostId, Plan, Seconds, TaskId, Workload};
use gleaner_predict::{Costs, Pool};
pub(crate) use graph::{revise, steps_to_revise};
pub use outages::too_long_for_every_host;
pub(crate) use outages::{bound_if_always_open, round_outages};

/// A way to make a plan, and what the engine does with that plan during a run.
#[derive(Clone, Copy, Debug)]
pub struct Policy {
    /// What `--policy` takes.
    pub name: &'static str,
    /// One line for `--help`.
    pub summary: &'static str,
    pub mode: ExecutionMode,
    /// Makes the plan. Tasks that fit no usable host are left out of it.
    pub plan: fn(&PlanningInput, SearchBudget) -> Result<Plan, TooManyHosts>,
}

/// What the engine does with a plan once tasks are running.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ExecutionMode {
    /// Each slot follows the plan to the letter.
    Fixed,
    /// A free slot takes the next task in the plan's order, whichever host it was meant for. When none
    /// waits, it joins a running task, up to this many attempts side by side.
    Queue { copies: u32 },
    /// What has not started is planned again this often, from each host's load just then, guests included.
    Replanned { every: Seconds },
    /// Work follows the forecast: waiting tasks move, and running ones are copied where that should pay.
    Adaptive,
}

impl ExecutionMode {
    /// Whether a host that joins during a run soon gets work.
    pub fn uses_late_hosts(self) -> bool {
        matches!(self, Self::Adaptive | Self::Queue { .. })
    }
}

/// How long a search may go on. Steps, unlike seconds, give the same plan on every machine.
#[derive(Clone, Copy, Debug)]
pub struct Steps(pub u64);

/// How long a policy may search, and the seed of its random draws.
#[derive(Clone, Copy, Debug)]
pub struct SearchBudget {
    pub steps: Steps,
    pub seed: u64,
}

#[derive(Debug, thiserror::Error)]
#[error(
    "`ghs-optimal` tries every set of hosts, so it takes at most {most} hosts, and there are {found}; use `--policy ghs`, or fewer hosts"
)]
pub struct TooManyHosts {
    most: usize,
    found: usize,
}

/// All that a policy knows.
#[derive(Clone, Copy)]
pub struct PlanningInput<'a> {
    pub workload: &'a Workload,
    pub pool: &'a Pool,
    pub costs: &'a Costs,
    /// Slots that are taken, each until its bar ends. Their tasks are not in the workload.
    pub running: &'a [Bar],
}

/// How a task would run on a host.
#[derive(Clone, Copy, Debug)]
pub struct RunEstimate {
    /// How many slots the task takes.
    pub width: u32,
    /// The task's time if the host had no other load.
    pub idle: Seconds,
    /// The task's expected time under the host's owner load.
    pub mean: Seconds,
}

impl PlanningInput<'_> {
    /// How `task` would run on `host`, or `None` if it may not or cannot run there.
    pub fn run(&self, task: TaskId, host: HostId) -> Option<RunEstimate> {
        let demand = self.workload.demand(task);
        let capacity = self.pool.get(host).filter(|_| self.workload.allows(&demand.needs, host))?;
        let idle = self.costs.idle_time(demand, host, capacity);
        let waiting = idle * self.costs.waiting(&demand.needs, capacity);
        Some(RunEstimate {
            width: capacity.width(&demand.needs)?,
            idle,
            mean: waiting + capacity.mean_time(idle - waiting),
        })
    }

    /// The search steps that one call of `run` is charged.
    fn steps_per_run(&self, task: TaskId) -> u64 {
        if self.workload.demand(task).needs.host_costs.is_empty() { 1 } else { 3 }
    }

    /// Whether any usable host can run the task.
    pub fn has_host_for(&self, task: TaskId) -> bool {
        self.pool.usable().any(|(host, _)| self.run(task, host).is_some())
    }
}

fn makespan(bars: &[Bar]) -> Seconds {
    bars.iter().map(|bar| bar.end).max().unwrap_or_default()
}

#[cfg(test)]
mod tests;
