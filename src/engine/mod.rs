//! The state machine of a sweep: events in through `handle_*`, tasks to start out through `poll_start`.
//!
//! Real runs and simulations drive the same engine. Time is always an argument.

mod balance;
mod dispatch;
mod lane;
mod view;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use crate::domain::{AttemptId, HostId, Plan, ProgramId, Seconds, TaskId, Verdict, Workload};
use crate::predict::{Capacity, Costs, Pool};
use crate::schedule::Policy;
use balance::Ranking;
use lane::{Lane, Seat};
pub(crate) use view::Tally;

#[derive(Clone, Debug)]
pub(crate) struct Engine {
    workload: Arc<Workload>,
    pool: Pool,
    costs: Costs,
    rebalances: bool,
    tasks: Vec<Progress>,
    /// One lane for each slot of each host.
    lanes: Vec<Vec<Lane>>,
    /// Hosts that the plan left out as too unpredictable.
    reserves: BTreeSet<HostId>,
    attempts: BTreeMap<AttemptId, Attempt>,
    next_attempt: u64,
    /// Ready tasks that no connected host can run.
    homeless: BTreeSet<TaskId>,
    /// Hosts where something has happened that may let a task start.
    stirred: BTreeSet<HostId>,
    /// Those of them that had no work of their own to start, and have yet to look for others'.
    idle: BTreeSet<HostId>,
    next_review: Option<Seconds>,
    ranking: Option<Ranking>,
    /// Hosts that could not run a task.
    refusals: BTreeMap<TaskId, Vec<HostId>>,
    /// Programs that a host refused and another ran.
    lacking: BTreeSet<(HostId, ProgramId)>,
    tally: Tally,
}

#[derive(Clone, Copy, Debug)]
struct Progress {
    state: State,
    /// Its position in the plan.
    rank: u32,
    /// Where it waits, or will once it is ready.
    seat: Option<Seat>,
    failures: u32,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum State {
    /// For this many other tasks.
    Waiting(u32),
    Ready,
    Running,
    Done,
    Failed,
    /// Something that it waits for has failed.
    Blocked,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Attempt {
    pub(crate) id: AttemptId,
    pub(crate) task: TaskId,
    pub(crate) host: HostId,
    pub(crate) started: Seconds,
    /// Its process has ended, and only its results are still to come.
    pub(crate) has_exited: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Ending {
    /// With the time that it would have taken on the host if idle, where that was measured.
    Done(Option<Seconds>),
    Failed,
    /// The host cannot run it, as when the program is missing there. Other hosts are tried without using up retries.
    Refused,
    /// Through no fault of the task, so it uses up no retry.
    Lost,
}

/// What became of a task when an attempt ended.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Fate {
    Done,
    Again,
    Failed,
}

impl Engine {
    pub(crate) fn new(workload: Arc<Workload>, pool: Pool, costs: Costs, policy: &Policy, plan: &Plan) -> Self {
        let unplanned = |task| Progress {
            state: State::Waiting(workload.before(task).len() as u32),
            rank: u32::MAX,
            seat: None,
            failures: 0,
        };
        let mut tasks: Vec<Progress> = workload.tasks().map(unplanned).collect();
        for (rank, bar) in plan.bars.iter().enumerate() {
            let task = &mut tasks[bar.task.index()];
            (task.rank, task.seat) = (rank as u32, Some(Seat { host: bar.host, slot: bar.slot }));
        }
        let is_reserve =
            |(host, verdict): (usize, &Verdict)| matches!(verdict, Verdict::Hinders { .. }).then(|| HostId::new(host));
        let mut engine = Self {
            lanes: pool.0.iter().map(Lane::for_each_slot).collect(),
            reserves: plan.verdicts.iter().enumerate().filter_map(is_reserve).collect(),
            tally: Tally { left: workload.len(), ..Tally::default() },
            rebalances: policy.conduct != crate::schedule::Conduct::Fixed,
            attempts: BTreeMap::new(),
            next_attempt: 0,
            homeless: BTreeSet::new(),
            stirred: BTreeSet::new(),
            idle: BTreeSet::new(),
            next_review: None,
            ranking: None,
            refusals: BTreeMap::new(),
            lacking: BTreeSet::new(),
            workload,
            pool,
            costs,
            tasks,
        };
        let ready =
            engine.workload.tasks().filter(|task| engine.tasks[task.index()].state == State::Waiting(0)).collect();
        engine.make_ready(ready, Seconds::ZERO);
        engine
    }

    /// The attempt's slots are free, though its outputs have yet to arrive.
    pub(crate) fn handle_exit(&mut self, id: AttemptId) {
        let Some(attempt) = self.attempts.get_mut(&id) else { return };
        attempt.has_exited = true;
        for lane in self.lanes[attempt.host.index()].iter_mut().filter(|lane| lane.running == Some(id)) {
            lane.running = None;
            self.stirred.insert(attempt.host);
        }
    }

    /// `None` if that attempt has ended already.
    pub(crate) fn handle_end(&mut self, id: AttemptId, ending: Ending, now: Seconds) -> Option<Fate> {
        self.handle_exit(id);
        let Attempt { task, host, .. } = self.attempts.remove(&id)?;
        if ending == Ending::Refused {
            self.refusals.entry(task).or_default().push(host);
        }
        let fate = match ending {
            Ending::Done(_) => Fate::Done,
            Ending::Lost => Fate::Again,
            Ending::Refused if self.pool.usable().any(|(other, _)| self.run(task, other).is_some()) => Fate::Again,
            Ending::Failed | Ending::Refused => {
                self.refusals.remove(&task);
                let failures = &mut self.tasks[task.index()].failures;
                *failures = failures.saturating_add(1);
                if *failures <= self.workload.demand(task).needs.retries { Fate::Again } else { Fate::Failed }
            }
        };
        if let (Ending::Done(Some(idle)), Some(capacity)) = (ending, self.pool.get(host)) {
            self.costs.learn(self.workload.demand(task), host, capacity, idle);
        }
        match fate {
            Fate::Done => self.succeed(task, now),
            Fate::Failed => self.fail(task),
            Fate::Again => self.seat_anew(vec![task], Some(host), now),
        }
        Some(fate)
    }

    /// A host has joined, changed or, with `None`, gone. Its attempts still have to be ended.
    pub(crate) fn handle_host(&mut self, host: HostId, capacity: Option<Capacity>, now: Seconds) {
        self.pool.0[host.index()] = capacity;
        self.ranking = None;
        let lanes = &mut self.lanes[host.index()];
        if lanes.len() != capacity.map_or(0, |capacity| capacity.slots as usize) {
            let old = std::mem::replace(lanes, Lane::for_each_slot(&capacity));
            let displaced = old.iter().flat_map(Lane::waiting).chain(std::mem::take(&mut self.homeless)).collect();
            self.seat_anew(displaced, None, now);
        }
        self.stirred.insert(host);
    }

    fn succeed(&mut self, task: TaskId, now: Seconds) {
        self.settle(task, State::Done);
        let program = self.workload.demand(task).needs.program;
        self.lacking.extend(self.refusals.remove(&task).into_iter().flatten().map(|host| (host, program)));
        let mut ready = Vec::new();
        for &later in self.workload.after(task) {
            if let State::Waiting(count) = &mut self.tasks[later.index()].state {
                *count -= 1;
                ready.extend((*count == 0).then_some(later));
            }
        }
        self.make_ready(ready, now);
    }

    fn fail(&mut self, task: TaskId) {
        self.settle(task, State::Failed);
        let mut behind = self.workload.after(task).to_vec();
        while let Some(later) = behind.pop() {
            if self.tasks[later.index()].state != State::Blocked {
                self.settle(later, State::Blocked);
                behind.extend(self.workload.after(later));
            }
        }
    }

    fn settle(&mut self, task: TaskId, state: State) {
        self.tasks[task.index()].state = state;
        self.tally.left -= 1;
        *match state {
            State::Done => &mut self.tally.done,
            State::Failed => &mut self.tally.failed,
            _ => &mut self.tally.blocked,
        } += 1;
    }
}

#[cfg(test)]
mod tests;
