//! Which tasks are alike and which hosts can run them, found without trying every pair.

use std::collections::BTreeMap;
use std::sync::Arc;

use gleaner_model::{Certainty, HostId, Needs, TaskId, Work};

use super::PlanningInput;

pub(super) struct Survey<'a> {
    pub(super) situation: PlanningInput<'a>,
    pub(super) families: Vec<Family>,
    /// Hosts that can run at least one task, sorted.
    pub(super) suitable: Vec<HostId>,
    /// Each task's family and work.
    tasks: Vec<(usize, Work)>,
}

/// Tasks that differ only in work. On any one host they have one width, and their time is linear in their work.
pub(super) struct Family {
    pub(super) shortest: TaskId,
    pub(super) longest: TaskId,
    pub(super) count: usize,
    pub(super) work: Work,
    pub(super) homes: Homes,
}

/// The hosts that can run a family.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Homes {
    None,
    Only(HostId),
    Several,
}

impl<'a> Survey<'a> {
    pub(super) fn of(situation: &PlanningInput<'a>) -> Self {
        let PlanningInput { workload, pool, costs, .. } = *situation;
        let (mut families, mut tasks) = (Vec::new(), Vec::<(usize, Work)>::with_capacity(workload.len()));
        let (mut numbers, mut previous) = (BTreeMap::new(), None);
        for (task, demand) in workload.tasks().zip(workload.demands()) {
            let number = match previous {
                Some((needs, number)) if Arc::ptr_eq(needs, &demand.needs) => number,
                _ => *numbers.entry(likeness(&demand.needs)).or_insert(families.len()),
            };
            previous = Some((&demand.needs, number));
            if number == families.len() {
                let homes = homes(situation, task);
                families.push(Family { shortest: task, longest: task, count: 0, work: Work(0.0), homes });
            }
            let (family, work) = (&mut families[number], costs.work(demand));
            tasks.push((number, work));
            family.count += 1;
            family.work += work;
            if work < tasks[family.shortest.index()].1 {
                family.shortest = task;
            } else if work > tasks[family.longest.index()].1 {
                family.longest = task;
            }
        }
        let is_suitable = |&host: &HostId| families.iter().any(|family| situation.run(family.shortest, host).is_some());
        let suitable = pool.usable().map(|(host, _)| host).filter(is_suitable).collect();
        Self { situation: *situation, families, suitable, tasks }
    }

    pub(super) fn family(&self, task: TaskId) -> usize {
        self.tasks[task.index()].0
    }

    pub(super) fn work(&self, task: TaskId) -> Work {
        self.tasks[task.index()].1
    }

    pub(super) fn has_host_for(&self, task: TaskId) -> bool {
        self.families[self.family(task)].homes != Homes::None
    }
}

/// All that `Situation::run` depends on, besides work.
fn likeness(needs: &Needs) -> impl Ord {
    (
        &needs.host_costs,
        (&needs.hosts, needs.wish),
        needs.program,
        needs.cpus,
        needs.memory,
        needs.certainty == Certainty::Relative,
    )
}

fn homes(situation: &PlanningInput, task: TaskId) -> Homes {
    let mut homes = situation.pool.usable().map(|(host, _)| host).filter(|&host| situation.run(task, host).is_some());
    match (homes.next(), homes.next()) {
        (None, _) => Homes::None,
        (Some(host), None) => Homes::Only(host),
        _ => Homes::Several,
    }
}
