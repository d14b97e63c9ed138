//! The state machine of a sweep: events in through `handle_*`, and commands out through `poll_*`.
//!
//! Real runs, simulations and forecasts drive the same engine. Time is always an argument.

mod ahead;
mod attempt;
mod backfill;
mod backlog;
mod balance;
mod carrier;
mod copies;
mod deadline;
mod dispatch;
mod duplicates;
mod endgame;
mod events;
mod files;
mod gates;
mod lane;
mod layout;
mod memory;
mod moves;
mod outset;
mod outside;
mod packing;
mod planning;
mod preference;
mod rations;
mod remaking;
mod restarts;
mod review;
mod revision;
mod seating;
mod shared;
mod timetable;
mod view;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

pub use attempt::Attempt;
use balance::Ranking;
use carrier::TransferScheduler;
pub use events::{Ending, Fate};
use gates::Latch;
use gleaner_model::{
    AttemptId, Bytes, GateId, HostId, HostSelection, Plan, ProgramId, Seconds, TaskId, Work, Workload,
};
use gleaner_predict::{Costs, Pool};
use lane::{Slot, SlotQueue};
pub use moves::TIME_TO_MOVE;
use rations::ConsumableResources;
use review::Attention;
use shared::Shared;
use timetable::Timetable;
pub use view::Tally;

use crate::fairshare::AvailableSlots;
use crate::policies::{Policy, Steps, TooManyHosts};

/// How a sweep is to be scheduled.
#[derive(Clone, Copy, Debug)]
pub struct SchedulerConfig {
    pub policy: Policy,
    /// For the first plan.
    pub budget: Steps,
    pub seed: u64,
    /// On the engine's clock.
    pub deadline: Option<Seconds>,
    /// Use as few hosts as the deadline allows.
    pub is_frugal: bool,
}

#[derive(Clone, Debug)]
pub struct Engine {
    workload: Arc<Workload>,
    pool: Pool,
    costs: Costs,
    config: SchedulerConfig,
    tasks: Vec<Progress>,
    /// By gate.
    latches: Vec<Latch>,
    timetable: Timetable,
    carrier: TransferScheduler,
    /// Those that have yet to start, by task and rank.
    duplicates: BTreeMap<(TaskId, u32), Slot>,
    /// Finished tasks whose output is gone, and has not been needed since, under each gate that they hold.
    lost: BTreeSet<(GateId, TaskId)>,
    /// The most memory that each program was seen to use.
    peaks: BTreeMap<ProgramId, Bytes>,
    /// One lane for each slot of each host.
    lanes: Vec<Vec<SlotQueue>>,
    /// Ready tasks that wait for any slot, under a policy with one queue.
    shared: Shared,
    /// Ready tasks that no connected host can run.
    homeless: BTreeSet<TaskId>,
    /// Ready tasks that some host has in hand. They count as waiting.
    held: BTreeSet<TaskId>,
    /// What more it may start on each host, and the widest task that its limits allow.
    rooms: Vec<AvailableSlots>,
    allowance: u32,
    /// Wide tasks that hosts are keeping slots for.
    promised: BTreeMap<HostId, TaskId>,
    rations: ConsumableResources,
    attempts: BTreeMap<AttemptId, Attempt>,
    /// Running attempts that lack some of their lanes.
    unhoused: BTreeSet<(HostId, AttemptId)>,
    /// The work that tasks' checkpoints hold.
    saved: BTreeMap<TaskId, Work>,
    /// The attempts that may still give each running task its result.
    contenders: BTreeSet<(TaskId, AttemptId)>,
    /// Those of the running tasks that have had more than one, with how many more.
    copied: BTreeMap<TaskId, u32>,
    /// How often each task was stopped to begin again elsewhere.
    restarts: BTreeMap<TaskId, u32>,
    next_attempt: u64,
    /// Decisions that have yet to be polled.
    copies: Vec<(TaskId, HostId)>,
    cancels: Vec<AttemptId>,
    evictions: Vec<AttemptId>,
    /// Hosts where something has happened that may let a task start.
    stirred: BTreeSet<HostId>,
    /// Those of them that had no work of their own to start, and have yet to look for others'.
    idle: BTreeSet<HostId>,
    attention: Attention,
    ranking: Option<Ranking>,
    /// Hosts that the plan left out as too unpredictable.
    reserves: BTreeSet<HostId>,
    /// Hosts that a frugal sweep does without, once it has been able to choose.
    spared: Option<BTreeSet<HostId>>,
    /// Hosts that could not run a task.
    refusals: BTreeMap<TaskId, Vec<HostId>>,
    /// Where each task that waits for a retry last failed.
    failed_on: BTreeMap<TaskId, HostId>,
    /// Programs that a host refused and another ran.
    lacking: BTreeSet<(HostId, ProgramId)>,
    tally: Tally,
}

#[derive(Clone, Copy, Debug)]
struct Progress {
    state: State,
    /// Its position in the latest plan.
    rank: u32,
    /// Where it waits, or will once it is ready.
    seat: Option<Slot>,
    failures: u32,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum State {
    /// At this many gates.
    Waiting(u32),
    Ready,
    Running,
    Done,
    Failed,
    /// Something that it waits for has failed.
    Blocked,
}

impl Engine {
    /// Makes the first plan, whose times count from `now`.
    pub fn new(
        workload: Arc<Workload>,
        pool: Pool,
        costs: Costs,
        tactics: SchedulerConfig,
        now: Seconds,
    ) -> Result<(Self, Plan), TooManyHosts> {
        Self::resume(workload, pool, costs, tactics, |_| None, now)
    }

    /// The same for a sweep that is partly over. `success` says how a task ended, if it has.
    pub fn resume(
        workload: Arc<Workload>,
        pool: Pool,
        costs: Costs,
        tactics: SchedulerConfig,
        success: impl Fn(TaskId) -> Option<bool>,
        now: Seconds,
    ) -> Result<(Self, Plan), TooManyHosts> {
        let unplanned = |task| Progress {
            state: State::Waiting(workload.graph.awaited_by(task).len() as u32),
            rank: u32::MAX,
            seat: None,
            failures: 0,
        };
        let mut engine = Self {
            tasks: workload.tasks().map(unplanned).collect(),
            latches: workload
                .graph
                .gates()
                .iter()
                .map(|gate| Latch { undone: gate.earlier.len() as u32, given_up: 0 })
                .collect(),
            timetable: Timetable::default(),
            carrier: TransferScheduler::new(&workload.file_graph),
            duplicates: BTreeMap::new(),
            lost: BTreeSet::new(),
            peaks: BTreeMap::new(),
            lanes: pool.0.iter().map(SlotQueue::for_each_slot).collect(),
            tally: Tally { left: workload.len(), ..Tally::default() },
            attention: Attention::new(&tactics, now),
            shared: Shared::default(),
            homeless: BTreeSet::new(),
            held: BTreeSet::new(),
            rooms: vec![AvailableSlots::of(u32::MAX); pool.0.len()],
            allowance: u32::MAX,
            promised: BTreeMap::new(),
            rations: ConsumableResources::new(&workload.matches),
            attempts: BTreeMap::new(),
            unhoused: BTreeSet::new(),
            saved: BTreeMap::new(),
            contenders: BTreeSet::new(),
            copied: BTreeMap::new(),
            restarts: BTreeMap::new(),
            next_attempt: 0,
            copies: Vec::new(),
            cancels: Vec::new(),
            evictions: Vec::new(),
            stirred: BTreeSet::new(),
            idle: BTreeSet::new(),
            ranking: None,
            reserves: BTreeSet::new(),
            spared: None,
            refusals: BTreeMap::new(),
            failed_on: BTreeMap::new(),
            lacking: BTreeSet::new(),
            workload,
            pool,
            costs,
            config: tactics,
        };
        engine.workload.tasks().filter(|&task| success(task) == Some(true)).for_each(|task| _ = engine.finish(task));
        engine
            .workload
            .tasks()
            .filter(|&task| success(task) == Some(false))
            .for_each(|task| engine.handle_cancel(task));
        let plan = engine.plan_first(now)?;
        let is_reserve = |(host, verdict): (usize, &HostSelection)| {
            matches!(verdict, HostSelection::Hinders { .. }).then(|| HostId::new(host))
        };
        engine.reserves = plan.selections.iter().enumerate().filter_map(is_reserve).collect();
        let ready =
            engine.workload.tasks().filter(|task| engine.tasks[task.index()].state == State::Waiting(0)).collect();
        engine.make_ready(ready, now);
        Ok((engine, plan))
    }
}

#[cfg(test)]
mod tests;
