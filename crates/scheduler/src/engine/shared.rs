//! The one queue of a policy that has no lanes.

use std::collections::{BTreeMap, BTreeSet};

use gleaner_model::{Bytes, HostId, Needs, RequirementsId, TaskId};

/// All that decides which hosts a task fits.
type Fit = (u32, Bytes, Option<Vec<HostId>>, Option<RequirementsId>);

/// Tasks by rank, in a line for each way of fitting hosts, so that a host passes over a whole line at a glance.
#[derive(Clone, Debug, Default)]
pub(super) struct Shared(BTreeMap<Fit, BTreeSet<(u32, TaskId)>>);

fn fit(needs: &Needs) -> Fit {
    (needs.cpus, needs.memory, needs.hosts.clone(), needs.wish)
}

impl Shared {
    pub(super) fn insert(&mut self, needs: &Needs, rank: u32, task: TaskId) {
        self.0.entry(fit(needs)).or_default().insert((rank, task));
    }

    pub(super) fn remove(&mut self, needs: &Needs, rank: u32, task: TaskId) -> bool {
        let Some(line) = self.0.get_mut(&fit(needs)) else { return false };
        let was_there = line.remove(&(rank, task));
        if line.is_empty() {
            self.0.remove(&fit(needs));
        }
        was_there
    }

    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The lines of whose first task that holds.
    pub(super) fn lines(&self, holds: impl Fn(TaskId) -> bool) -> impl Iterator<Item = &BTreeSet<(u32, TaskId)>> {
        self.0.values().filter(move |line| line.first().is_some_and(|&(_, task)| holds(task)))
    }
}
