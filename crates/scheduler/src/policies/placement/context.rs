//! The input as every policy first analyses it: which tasks are alike and which hosts can run them, found without
//! trying every pair. It also finishes a plan, by saying why each host is in it or not.

use std::collections::BTreeMap;
use std::sync::Arc;

use gleaner_model::{Bar, Certainty, HostId, HostSelection, Needs, Plan, TaskId, Work};

use super::timeline::Timeline;
use crate::policies::bound::Bound;
use crate::policies::graph::Schedule;
use crate::policies::{PlanningInput, makespan};

/// With more pairs of a task and an unused host than this, such a host is judged by each family's shortest task.
const MOST_PAIRS: usize = 2_000_000;

/// A [`PlanningInput`] with its tasks sorted into families, which a policy makes once and passes to its parts.
pub(crate) struct PlanningContext<'a> {
    input: PlanningInput<'a>,
    families: Vec<Family>,
    suitable: Vec<HostId>,
    /// Each task's family and work.
    tasks: Vec<(usize, Work)>,
}

/// Tasks that differ only in work. On any one host they have one width, and their time is linear in their work.
pub(crate) struct Family {
    pub(crate) shortest: TaskId,
    pub(crate) longest: TaskId,
    pub(crate) count: usize,
    pub(crate) work: Work,
    pub(crate) eligible_hosts: EligibleHosts,
}

/// The hosts that can run a family.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum EligibleHosts {
    None,
    Only(HostId),
    Several,
}

impl<'a> PlanningContext<'a> {
    pub(crate) fn of(input: &PlanningInput<'a>) -> Self {
        let PlanningInput { workload, pool, costs, .. } = *input;
        let mut families = Vec::new();
        let mut tasks = Vec::<(usize, Work)>::with_capacity(workload.len());
        let mut numbers = BTreeMap::new();
        let mut previous = None;
        for (task, demand) in workload.tasks().zip(workload.demands()) {
            let number = match previous {
                Some((needs, number)) if Arc::ptr_eq(needs, &demand.needs) => number,
                _ => *numbers.entry(family_key(&demand.needs)).or_insert(families.len()),
            };
            previous = Some((&demand.needs, number));
            if number == families.len() {
                let eligible_hosts = eligible_hosts(input, task);
                families.push(Family { shortest: task, longest: task, count: 0, work: Work(0.0), eligible_hosts });
            }
            let family = &mut families[number];
            let work = costs.work(demand);
            tasks.push((number, work));
            family.count += 1;
            family.work += work;
            if work < tasks[family.shortest.index()].1 {
                family.shortest = task;
            } else if work > tasks[family.longest.index()].1 {
                family.longest = task;
            }
        }
        let is_suitable = |&host: &HostId| families.iter().any(|family| input.run(family.shortest, host).is_some());
        let suitable = pool.usable().map(|(host, _)| host).filter(is_suitable).collect();
        Self { input: *input, families, suitable, tasks }
    }

    pub(crate) fn input(&self) -> &PlanningInput<'a> {
        &self.input
    }

    pub(crate) fn families(&self) -> &[Family] {
        &self.families
    }

    /// The hosts that can run at least one task, sorted.
    pub(crate) fn suitable(&self) -> &[HostId] {
        &self.suitable
    }

    /// The position of the task's family in `families`.
    pub(crate) fn family(&self, task: TaskId) -> usize {
        self.tasks[task.index()].0
    }

    pub(crate) fn work(&self, task: TaskId) -> Work {
        self.tasks[task.index()].1
    }

    pub(crate) fn has_host_for(&self, task: TaskId) -> bool {
        self.families[self.family(task)].eligible_hosts != EligibleHosts::None
    }

    /// Makes a plan of `bars`, which are in the order of placing, and says why each host is in it or not.
    pub(crate) fn plan(&self, bars: Vec<Bar>, bound: &Bound) -> Plan {
        let pool = self.input.pool;
        let mut selections = vec![HostSelection::Absent; pool.0.len()];
        for (host, _) in pool.usable() {
            selections[host.index()] = HostSelection::Unsuitable;
        }
        for host in &self.suitable {
            selections[host.index()] = HostSelection::Unused;
        }
        for bar in &bars {
            selections[bar.host.index()] = HostSelection::Used;
        }
        for family in &self.families {
            if let EligibleHosts::Only(host) = family.eligible_hosts {
                selections[host.index()] = HostSelection::Needed;
            }
        }
        let unused = Vec::from_iter(
            self.suitable.iter().copied().filter(|host| selections[host.index()] == HostSelection::Unused),
        );
        if !unused.is_empty() {
            for host in self.outrun(unused, &bars) {
                selections[host.index()] = HostSelection::Outrun;
            }
        }
        let plan = if self.input.workload.has_waits() { self.in_time(bars) } else { Plan { bars, ..Plan::default() } };
        // Sums taken in another order can put a tight bound a rounding error too high.
        Plan { lower_bound: bound.time.min(plan.makespan()), selections, ..plan }
    }

    /// Sorts bars from the order of placing into the order of time, and adds the transfers and duplicates.
    fn in_time(&self, bars: Vec<Bar>) -> Plan {
        let Schedule { bars, mut shipments, .. } = Schedule::of(&self.input, bars);
        let mut is_placed = vec![false; self.input.workload.len()];
        let (mut duplicates, mut bars): (Vec<Bar>, Vec<Bar>) =
            bars.into_iter().partition(|bar| std::mem::replace(&mut is_placed[bar.task.index()], true));
        let turns = bars.iter().map(|bar| bar.task).collect();
        for bars in [&mut bars, &mut duplicates] {
            bars.sort_by_key(|bar| (bar.start, bar.end));
        }
        shipments.sort_by_key(|shipment| shipment.start);
        Plan { bars, duplicates, transfers: shipments, placement_order: turns, ..Plan::default() }
    }

    /// Those of the unused `hosts` on which no task would end sooner than it does.
    fn outrun(&self, mut hosts: Vec<HostId>, bars: &[Bar]) -> Vec<HostId> {
        let empty = Timeline::new(&self.input);
        let mut full = Timeline::new(&self.input);
        for bar in bars {
            full.book(bar);
        }
        let to_beat: Vec<_> = if bars.len() * hosts.len() <= MOST_PAIRS {
            bars.iter().map(|bar| (bar.task, bar.end)).collect()
        } else {
            let end = makespan(bars);
            self.families.iter().map(|family| (family.shortest, end)).collect()
        };
        let is_exact = to_beat.len() == bars.len();
        hosts.retain(|&host| {
            to_beat.iter().all(|&(task, end)| {
                let ready = if is_exact { full.ready(task) } else { empty.ready(task) };
                let run = self.input.run(task, host);
                run.is_none_or(|run| empty.earliest_bar(task, ready, host, run.width, run.mean).end >= end)
            })
        });
        hosts
    }
}

/// All that [`PlanningInput::run`] depends on, besides work.
fn family_key(needs: &Needs) -> impl Ord {
    (
        &needs.host_costs,
        (&needs.hosts, needs.requirements),
        needs.program,
        needs.cpus,
        needs.memory,
        needs.certainty == Certainty::Relative,
    )
}

fn eligible_hosts(input: &PlanningInput, task: TaskId) -> EligibleHosts {
    let mut eligible_hosts = input.pool.usable().map(|(host, _)| host).filter(|&host| input.run(task, host).is_some());
    match (eligible_hosts.next(), eligible_hosts.next()) {
        (None, _) => EligibleHosts::None,
        (Some(host), None) => EligibleHosts::Only(host),
        _ => EligibleHosts::Several,
    }
}
