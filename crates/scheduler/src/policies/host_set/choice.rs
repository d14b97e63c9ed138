//! The outcome of the search over sets of hosts, and what it says of each host.

use std::collections::BTreeMap;

use gleaner_model::{Bar, HostId, HostSelection, Plan, Seconds};

use crate::policies::bound::Bound;
use crate::policies::placement::PlanningContext;

/// Sorted host ids.
pub(crate) type HostSet = Vec<HostId>;

/// The best set of hosts, its partition, and what the search learned of the other sets.
pub(crate) struct HostChoice {
    pub(crate) hosts: HostSet,
    pub(crate) bars: Vec<Bar>,
    /// The steps that the search took.
    pub(crate) steps: u64,
    /// The expected makespan of each set that was tried, or `None` if the set leaves a task without a host.
    pub(crate) scores: BTreeMap<HostSet, Option<Seconds>>,
}

impl HostChoice {
    /// The plan of the partition's bars, or of `better` ones on the same hosts. A host's entry in it gives the expected
    /// makespan with and without that host, where both are known.
    pub(crate) fn plan(self, context: &PlanningContext, bound: &Bound, better: Option<Vec<Bar>>) -> Plan {
        let is_partition = better.is_none();
        let mut plan = context.plan(better.unwrap_or(self.bars), bound);
        let score = self.scores.get(&self.hosts).copied().flatten().unwrap_or(plan.makespan());
        for (index, selection) in plan.selections.iter_mut().enumerate() {
            let host = HostId::new(index);
            let other = self.scores.get(&toggled(&self.hosts, host)).copied().flatten();
            *selection = match *selection {
                HostSelection::Used if is_partition || other.is_some() => {
                    HostSelection::Helps { with: score, without: other }
                }
                HostSelection::Unused if other != Some(score) && !self.hosts.contains(&host) => {
                    HostSelection::Hinders { with: other, without: score }
                }
                selection => selection,
            };
        }
        plan
    }
}

/// `set` without `host` if it has it, and otherwise with it.
pub(crate) fn toggled(set: &[HostId], host: HostId) -> HostSet {
    let mut other = set.to_vec();
    match set.binary_search(&host) {
        Ok(position) => {
            other.remove(position);
        }
        Err(position) => other.insert(position, host),
    }
    other
}
