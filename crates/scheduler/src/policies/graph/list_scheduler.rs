//! An insertion-based list scheduler: it takes ready tasks in the order of a priority list, and puts each in the gap
//! where it ends (or starts) first. A task may be duplicated beside its reader to save a transfer.

use std::borrow::Cow;
use std::cmp::Reverse;
use std::collections::BinaryHeap;

use gleaner_model::{Bar, Frontier, HostId, PlannedTransfer, Seconds, TaskId, Workload};

use super::priority_list::{Affinity, PriorityList};
use super::weights::Weights;
use crate::policies::placement::{PlanBuilder, PlanningContext, Timeline, placing_order, priorities};
use crate::policies::{PlanningInput, RunEstimate};

const PAIRS_TRIED_IN_FULL: usize = 5_000_000;
/// With more pairs of a task and a host, their run estimates are not cached, and no search is made.
const MOST_PAIRS_KEPT: usize = 500_000;
/// A duplicate must gain its reader this share of its own length, or it is not worth the work.
const LEAST_GAIN: f64 = 0.1;

pub(crate) struct ListScheduler<'a> {
    context: &'a PlanningContext<'a>,
    /// The hosts that schedules may use, sorted.
    hosts: &'a [HostId],
    weights: Weights,
    /// Each task's priority, with what it inherits from the tasks that wait for it.
    priorities: Vec<i32>,
    /// The task that writes each file, if any does.
    makers: Vec<Option<TaskId>>,
    /// How each task would run on each host. Empty if there would be too many pairs.
    runs: Vec<Vec<(HostId, RunEstimate)>>,
}

/// Where and when each task runs, and the transfers that this takes.
#[derive(Clone)]
pub(crate) struct Schedule {
    /// The bars in the order of placing. A task's second bar is a duplicate.
    pub(crate) bars: Vec<Bar>,
    /// When the last output is back.
    pub(crate) end: Seconds,
    pub(crate) shipments: Vec<PlannedTransfer>,
}

impl Schedule {
    /// A key for comparing schedules, where less is better: the end, and then the number of transfers and bars.
    pub(crate) fn sort_key(&self) -> (Seconds, usize) {
        (self.end, self.shipments.len() + self.bars.len())
    }

    /// The schedule of bars that were placed in some other way.
    pub(crate) fn of(input: &PlanningInput, bars: Vec<Bar>) -> Self {
        let mut timeline = Timeline::new(input);
        for bar in &bars {
            timeline.book(bar);
        }
        Self { bars, end: timeline.end(), shipments: timeline.into_shipments() }
    }
}

impl<'a> ListScheduler<'a> {
    pub(crate) fn new(context: &'a PlanningContext<'a>, hosts: &'a [HostId]) -> Self {
        let input = context.input();
        let makers = input.workload.file_graph.producers();
        let runs = |task| hosts.iter().filter_map(|&host| Some((host, input.run(task, host)?))).collect();
        let is_small = input.workload.len() * hosts.len() <= MOST_PAIRS_KEPT;
        let runs = input.workload.tasks().filter(|_| is_small).map(runs).collect();
        let weights = Weights::of(context, hosts, &makers);
        let priorities = priorities(input.workload);
        Self { context, hosts, weights, priorities, makers, runs }
    }

    pub(super) fn context(&self) -> &'a PlanningContext<'a> {
        self.context
    }

    pub(super) fn hosts(&self) -> &'a [HostId] {
        self.hosts
    }

    pub(crate) fn weights(&self) -> &Weights {
        &self.weights
    }

    pub(crate) fn workload(&self) -> &'a Workload {
        self.context.input().workload
    }

    /// An order with each task after those that it waits for, and with equals spread over the parameters.
    pub(crate) fn order(&self) -> Vec<TaskId> {
        placing_order(self.context.input())
    }

    /// Whether a schedule is quick enough to make for a search to make many.
    pub(super) fn is_quick(&self) -> bool {
        !self.runs.is_empty()
    }

    /// The list's schedule, with duplicates if it then ends sooner. A duplicate helps its reader, but takes a slot from
    /// others, so both ways are tried.
    pub(crate) fn with_duplicates_if_better(&self, list: PriorityList) -> (PriorityList, Schedule) {
        let schedule = self.schedule(&list);
        let has_file_edges = self.workload().file_graph.takes_time()
            && self.weights.incoming.iter().any(|incoming| !incoming.is_empty());
        if has_file_edges {
            let duplicating = PriorityList { duplicates: true, ..list.clone() };
            let other = self.schedule(&duplicating);
            if other.end < schedule.end {
                return (duplicating, other);
            }
        }
        (list, schedule)
    }

    pub(super) fn schedule(&self, list: &PriorityList) -> Schedule {
        let mut builder = PlanBuilder::new(self.context.input(), self.hosts, PAIRS_TRIED_IN_FULL);
        if self.workload().has_waits() {
            builder.keep_gaps();
        }
        let key = |task: TaskId| (self.priorities[task.index()], Reverse((Seconds(list.ranks[task.index()]), task)));
        let (mut frontier, ready) = Frontier::new(self.workload());
        let mut ready = BinaryHeap::from_iter(ready.into_iter().map(key));
        while let Some((_, Reverse((_, task)))) = ready.pop() {
            self.place_task(task, list, &mut builder);
            ready.extend(frontier.pass(task).into_iter().map(key));
        }
        let (bars, timeline) = builder.finish();
        Schedule { end: timeline.end(), bars, shipments: timeline.into_shipments() }
    }

    fn place_task(&self, task: TaskId, list: &PriorityList, builder: &mut PlanBuilder) {
        let file_graph = &self.workload().file_graph;
        let affinity = list.affinities[task.index()];
        let runs = match (self.runs.get(task.index()), affinity) {
            (Some(runs), _) => Cow::Borrowed(runs.as_slice()),
            (None, Affinity::Anywhere) => Cow::Owned(builder.runs(task)),
            (None, _) => {
                let preferred = self.hosts.iter().filter(|&&host| self.is_at(affinity, host));
                let preferred = preferred.filter_map(|&host| Some((host, self.context.input().run(task, host)?)));
                Cow::Owned(preferred.chain(builder.runs(task)).collect())
            }
        };
        let is_banned = |host| {
            !list.bans.is_empty()
                && file_graph
                    .inputs(task)
                    .iter()
                    .any(|&file| list.bans.contains(&(file, file_graph.storage.disk(host))))
        };
        let preferred = || runs.iter().filter(|&&(host, _)| self.is_at(affinity, host) && !is_banned(host));
        let timeline = builder.timeline();
        let ready = timeline.ready(task);
        // Of bars that end together, the one that leaves the least idle time before it wins.
        let try_host = |&(host, run): &(HostId, RunEstimate)| {
            let (bar, idle) = timeline.fit(task, ready, host, run);
            let done =
                bar.end + timeline.transfers().map_or(Seconds::ZERO, |transfers| transfers.return_time(task, host));
            (if list.is_eager { (bar.start.0, done.0) } else { (done.0, idle.0) }, bar)
        };
        let better = |best: ((f64, f64), Bar), next: ((f64, f64), Bar)| if next.0 < best.0 { next } else { best };
        let best = preferred().map(try_host).reduce(better).or_else(|| runs.iter().map(try_host).reduce(better));
        let Some((_, mut bar)) = best else { return };
        let may_duplicate = list.duplicates && !self.workload().file_graph.bars_duplicates;
        let mut hosts = if may_duplicate { Vec::from_iter(preferred().copied()) } else { Vec::new() };
        while let Some((duplicate, run)) = self.best_duplicate(&bar, &hosts, builder.timeline()) {
            builder.book(duplicate);
            hosts = vec![(duplicate.host, run)];
            bar = builder.timeline().fit(task, ready, duplicate.host, run).0;
        }
        builder.book(bar);
    }

    fn is_at(&self, affinity: Affinity, host: HostId) -> bool {
        match affinity {
            Affinity::Anywhere => true,
            Affinity::Disk(disk) => self.workload().file_graph.storage.disk(host) == disk,
            Affinity::Host(preferred) => host == preferred,
        }
    }

    /// A bar that makes the reader's last input again on one of the hosts, if the reader would then end sooner there.
    fn best_duplicate(
        &self,
        reader: &Bar,
        hosts: &[(HostId, RunEstimate)],
        timeline: &Timeline,
    ) -> Option<(Bar, RunEstimate)> {
        let input = self.context.input();
        let transfers = timeline.transfers().filter(|_| !hosts.is_empty())?;
        let ready = timeline.ready(reader.task);
        let candidates = hosts.iter().filter(|(_, run)| ready + run.mean < reader.end).filter_map(|&(host, run)| {
            let maker = self.makers[transfers.arrival(reader.task, host, || ready).last?.index()]?;
            let may_copy = input.workload.demand(maker).needs.may_copy && !input.workload.uses_consumables(maker);
            let again = input.run(maker, host).filter(|again| may_copy && again.width == 1)?;
            let (duplicate, _) = timeline.fit(maker, timeline.ready(maker), host, again);
            if duplicate.end + run.mean >= reader.end {
                return None;
            }
            let others = transfers.arrival_without(reader.task, host, ready, input.workload.file_graph.outputs(maker));
            let (bar, _) = timeline.gap_for(reader.task, ready.max(others.time).max(duplicate.end), host, run);
            Some((bar.end + again.mean * LEAST_GAIN, duplicate, run))
        });
        let best = candidates.min_by_key(|&(end, ..)| end).filter(|&(end, ..)| end < reader.end * (1.0 - 1e-9));
        best.map(|(_, duplicate, run)| (duplicate, run))
    }
}
