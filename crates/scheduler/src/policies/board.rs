//! A plan being built task by task, and the hosts that are worth trying for the next one.

use std::collections::BTreeSet;

use gleaner_model::{Bar, HostId, Seconds, TaskId};

use super::timeline::Timeline;
use super::{PlanningInput, RunEstimate};

const SOONEST_FREE: usize = 4;
/// A list of allowed hosts this short is quicker to try whole than to look for among those free soonest.
const FEW_HOSTS: usize = 32;

pub(super) struct Board<'a> {
    situation: PlanningInput<'a>,
    /// Sorted.
    hosts: &'a [HostId],
    /// How many tasks at each end of the plan try every host. Those decide the makespan.
    in_full: usize,
    /// Kept only if some tasks do not.
    by_free: Option<BTreeSet<(Seconds, HostId)>>,
    pub(super) timeline: Timeline<'a>,
    pub(super) bars: Vec<Bar>,
}

impl<'a> Board<'a> {
    /// With more than `most_pairs` of task and host, most tasks try only a shortlist.
    pub(super) fn new(situation: &PlanningInput<'a>, hosts: &'a [HostId], most_pairs: usize) -> Self {
        let (timeline, tasks) = (Timeline::new(situation), situation.workload.len());
        let is_large = tasks * hosts.len() > most_pairs && hosts.len() > SOONEST_FREE;
        let by_free = is_large.then(|| hosts.iter().map(|&host| (timeline.free(host), host)).collect());
        let in_full = most_pairs / hosts.len().max(1) / 2;
        Self { situation: *situation, hosts, in_full, by_free, timeline, bars: Vec::with_capacity(tasks) }
    }

    pub(super) fn shortlists(&self) -> bool {
        self.by_free.is_some()
    }

    /// How the task would run on each host that is worth trying now. Empty only if it fits none.
    pub(super) fn runs(&self, task: TaskId) -> Vec<(HostId, RunEstimate)> {
        let run = |host: HostId| Some((host, self.situation.run(task, host)?));
        let in_set = |host: &HostId| self.hosts.binary_search(host).is_ok();
        let (workload, placed) = (self.situation.workload, self.bars.len());
        let needs = &workload.demand(task).needs;
        let by_free = self.by_free.as_ref().filter(|_| placed.min(workload.len() - placed) >= self.in_full);
        match (by_free, &needs.hosts) {
            (_, Some(allowed)) if allowed.len() <= FEW_HOSTS => {
                allowed.iter().copied().filter(in_set).filter_map(run).collect()
            }
            (Some(by_free), _) => {
                let soonest = by_free.iter().map(|&(_, host)| host).filter(|&host| needs.cost_on(host).is_none());
                let named = needs.host_costs.iter().map(|&(host, _)| host).filter(in_set);
                soonest.filter_map(run).take(SOONEST_FREE).chain(named.filter_map(run)).collect()
            }
            (None, _) => {
                let mut runs = Vec::with_capacity(self.hosts.len());
                runs.extend(self.hosts.iter().copied().filter_map(run));
                runs
            }
        }
    }

    pub(super) fn book(&mut self, bar: Bar) {
        let before = self.timeline.free(bar.host);
        self.timeline.book(&bar);
        if let Some(by_free) = &mut self.by_free {
            by_free.remove(&(before, bar.host));
            by_free.insert((self.timeline.free(bar.host), bar.host));
        }
        self.bars.push(bar);
    }
}
