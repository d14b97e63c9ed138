//! The outcome of the search over sets of hosts, and what it says of each host.

use std::collections::BTreeMap;

use gleaner_model::{Bar, HostId, HostSelection, Plan, Seconds};

use super::bound::Bound;
use super::survey::Survey;

/// Sorted host ids.
pub(super) type Set = Vec<HostId>;

/// The best set, its partition, and what the search learned of the others.
pub(super) struct Choice {
    pub(super) hosts: Set,
    pub(super) bars: Vec<Bar>,
    pub(super) steps: u64,
    pub(super) scores: BTreeMap<Set, Option<Seconds>>,
}

impl Choice {
    /// With the partition's bars, or with `better` ones on the same hosts.
    pub(super) fn plan(self, survey: &Survey, bound: &Bound, better: Option<Vec<Bar>>) -> Plan {
        let is_partition = better.is_none();
        let mut plan = survey.plan(better.unwrap_or(self.bars), bound);
        let score = self.scores.get(&self.hosts).copied().flatten().unwrap_or(plan.makespan());
        for (index, verdict) in plan.selections.iter_mut().enumerate() {
            let host = HostId::new(index);
            let other = self.scores.get(&toggled(&self.hosts, host)).copied().flatten();
            *verdict = match *verdict {
                HostSelection::Used if is_partition || other.is_some() => {
                    HostSelection::Helps { with: score, without: other }
                }
                HostSelection::Unused if other != Some(score) && !self.hosts.contains(&host) => {
                    HostSelection::Hinders { with: other, without: score }
                }
                verdict => verdict,
            };
        }
        plan
    }
}

pub(super) fn toggled(set: &[HostId], host: HostId) -> Set {
    let mut other = set.to_vec();
    match set.binary_search(&host) {
        Ok(position) => drop(other.remove(position)),
        Err(position) => other.insert(position, host),
    }
    other
}
