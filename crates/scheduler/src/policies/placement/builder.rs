//! A plan that grows task by task, and the hosts that are worth trying for the next task.

use std::collections::BTreeSet;

use gleaner_model::{Bar, HostId, Seconds, TaskId};

use super::timeline::Timeline;
use crate::policies::{PlanningInput, RunEstimate};

/// The length of a shortlist: this many of the hosts that are free soonest.
const SOONEST_FREE: usize = 4;
/// A list of allowed hosts this short is quicker to try whole than to look for among those free soonest.
const FEW_HOSTS: usize = 32;

pub(crate) struct PlanBuilder<'a> {
    input: PlanningInput<'a>,
    /// The hosts that the plan may use, sorted.
    hosts: &'a [HostId],
    /// How many tasks at each end of the plan try every host. Those decide the makespan.
    in_full: usize,
    /// The hosts by when each is next free. `None` if every task tries every host.
    by_free: Option<BTreeSet<(Seconds, HostId)>>,
    timeline: Timeline<'a>,
    bars: Vec<Bar>,
}

impl<'a> PlanBuilder<'a> {
    /// An empty plan. With more than `most_pairs` of task and host, most tasks try only a shortlist.
    pub(crate) fn new(input: &PlanningInput<'a>, hosts: &'a [HostId], most_pairs: usize) -> Self {
        let timeline = Timeline::new(input);
        let tasks = input.workload.len();
        let is_large = tasks * hosts.len() > most_pairs && hosts.len() > SOONEST_FREE;
        let by_free = is_large.then(|| hosts.iter().map(|&host| (timeline.free(host), host)).collect());
        let in_full = most_pairs / hosts.len().max(1) / 2;
        Self { input: *input, hosts, in_full, by_free, timeline, bars: Vec::with_capacity(tasks) }
    }

    pub(crate) fn timeline(&self) -> &Timeline<'a> {
        &self.timeline
    }

    /// Lets later tasks be inserted into idle gaps. See [`Timeline::keep_gaps`].
    pub(crate) fn keep_gaps(&mut self) {
        self.timeline.keep_gaps();
    }

    /// The bars in the order of placing, and the timeline that they fill.
    pub(crate) fn finish(self) -> (Vec<Bar>, Timeline<'a>) {
        (self.bars, self.timeline)
    }

    /// Whether most tasks try only a shortlist of hosts.
    pub(crate) fn shortlists(&self) -> bool {
        self.by_free.is_some()
    }

    /// How the task would run on each host that is worth trying now. Empty only if it fits none.
    pub(crate) fn runs(&self, task: TaskId) -> Vec<(HostId, RunEstimate)> {
        let run = |host: HostId| Some((host, self.input.run(task, host)?));
        let in_set = |host: &HostId| self.hosts.binary_search(host).is_ok();
        let workload = self.input.workload;
        let placed = self.bars.len();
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

    pub(crate) fn book(&mut self, bar: Bar) {
        let before = self.timeline.free(bar.host);
        self.timeline.book(&bar);
        if let Some(by_free) = &mut self.by_free {
            by_free.remove(&(before, bar.host));
            by_free.insert((self.timeline.free(bar.host), bar.host));
        }
        self.bars.push(bar);
    }
}
