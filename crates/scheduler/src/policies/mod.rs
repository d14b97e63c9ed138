//! Planning: one file for each policy, and the parts that they share.

mod annealing;
mod apples;
mod auto;
mod board;
mod bound;
mod calendar;
mod choice;
mod dsc;
mod genetic;
mod ghs;
mod ghs_optimal;
mod graph;
mod greedy;
mod heft;
mod max_min;
mod mcp;
mod min_min;
mod optimizer;
mod order;
mod partition;
mod progress;
mod queue;
mod rations;
mod refine;
mod score;
mod search;
mod sufferage;
mod survey;
mod table;
mod timeline;
mod traffic;
mod trials;
mod verdicts;
mod workqueue;
mod workqueue_replicated;
mod xsufferage;

use gleaner_model::{Bar, HostId, Plan, Seconds, TaskId, Workload};
use gleaner_predict::{Costs, Pool};
pub use graph::{revise, steps_to_revise};

/// The first is the default.
pub const POLICIES: [Policy; 15] = [
    auto::POLICY,
    ghs::POLICY,
    ghs_optimal::POLICY,
    min_min::POLICY,
    max_min::POLICY,
    sufferage::POLICY,
    xsufferage::POLICY,
    workqueue::POLICY,
    workqueue_replicated::POLICY,
    apples::POLICY,
    genetic::POLICY,
    annealing::POLICY,
    heft::POLICY,
    mcp::POLICY,
    dsc::POLICY,
];

#[derive(Clone, Copy, Debug)]
pub struct Policy {
    pub name: &'static str,
    pub summary: &'static str,
    pub mode: ExecutionMode,
    /// Tasks that fit no usable host are left out of the plan.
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
    /// Whether a host that joins late soon gets work.
    pub fn takes_latecomers(self) -> bool {
        matches!(self, Self::Adaptive | Self::Queue { .. })
    }
}

/// How long a search may go on. Steps, unlike seconds, give the same plan on every machine.
#[derive(Clone, Copy, Debug)]
pub struct Steps(pub u64);

#[derive(Clone, Copy, Debug)]
pub struct SearchBudget {
    pub steps: Steps,
    pub seed: u64,
}

#[derive(Debug, thiserror::Error)]
#[error("`ghs-optimal` tries every set of hosts, so it takes at most {most} hosts, and there are {found}")]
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
    pub width: u32,
    pub idle: Seconds,
    pub mean: Seconds,
}

impl PlanningInput<'_> {
    /// `None` if the task may not or cannot run there.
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

    /// What one call of `run` costs.
    fn steps_a_run(&self, task: TaskId) -> u64 {
        if self.workload.demand(task).needs.host_costs.is_empty() { 1 } else { 3 }
    }

    pub fn has_host_for(&self, task: TaskId) -> bool {
        self.pool.usable().any(|(host, _)| self.run(task, host).is_some())
    }
}

fn makespan(bars: &[Bar]) -> Seconds {
    bars.iter().map(|bar| bar.end).max().unwrap_or_default()
}

#[cfg(test)]
mod tests;
