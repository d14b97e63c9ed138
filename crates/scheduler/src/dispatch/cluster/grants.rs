//! What attempts hold besides slots, across all sweeps: counted resources, and fences.
//!
//! A grant is made with its assignment and stored with it. It lasts until its attempt is known not to run, which can be
//! long after the assignment is closed, and after the sweep is over.
//!
//! A *fence* is the grant of a resource that is named after a task. An attempt leaves one if its sweep has given it up
//! and it may still be running: a cancelled one that is saving its checkpoint, or one that was closed with its host out
//! of reach. The fence keeps that task from starting anywhere, in any sweep.

use std::collections::BTreeMap;

use gleaner_model::{AttemptId, Seconds};

use super::WorkerId;

/// No user's resource has a space in its name. This is a stored format.
const FENCE_PREFIX: &str = "task ";

#[derive(Clone, Debug, PartialEq)]
pub struct Grant {
    pub worker: WorkerId,
    /// How many of each resource the attempt holds, by the resource's name.
    pub counts: Vec<(String, u32)>,
    /// The longest that the agent may have been told to go on alone.
    pub lease: Seconds,
}

#[derive(Default)]
pub(in crate::dispatch) struct Grants {
    by_attempt: BTreeMap<AttemptId, Grant>,
    /// The fence of each open assignment whose task was cancelled. These are not stored, as a restarted service makes
    /// them again from the assignments.
    open_fences: BTreeMap<AttemptId, String>,
    totals: BTreeMap<String, i64>,
    fences: i64,
    /// A grant was made or released since the engines were last told.
    have_changed: bool,
    /// A fence has ended since tasks were last let go.
    has_fence_ended: bool,
}

/// The name of the fence for the task of that identity.
pub(in crate::dispatch) fn fence_name(identity: &str) -> String {
    format!("{FENCE_PREFIX}{identity}")
}

impl Grants {
    pub fn get(&self, id: AttemptId) -> Option<&Grant> {
        self.by_attempt.get(&id)
    }

    pub fn all(&self) -> impl Iterator<Item = (AttemptId, &Grant)> {
        self.by_attempt.iter().map(|(&id, grant)| (id, grant))
    }

    pub fn at(&self, worker: WorkerId) -> Vec<AttemptId> {
        self.all().filter(|(_, grant)| grant.worker == worker).map(|(id, _)| id).collect()
    }

    /// How much of the resource is granted to all sweeps together.
    pub fn total(&self, resource: &str) -> i64 {
        self.totals.get(resource).copied().unwrap_or(0)
    }

    pub(crate) fn has_fences(&self) -> bool {
        self.fences > 0
    }

    pub(crate) fn open_fences(&self) -> impl Iterator<Item = (AttemptId, &str)> {
        self.open_fences.iter().map(|(&id, name)| (id, name.as_str()))
    }

    pub(crate) fn has_open_fence(&self, id: AttemptId) -> bool {
        self.open_fences.contains_key(&id)
    }

    /// Adds to what the attempt holds.
    pub fn add(&mut self, id: AttemptId, mut grant: Grant) {
        self.count_all(&grant, 1);
        if let Some(before) = self.by_attempt.remove(&id) {
            grant.counts.extend(before.counts);
            grant.lease = grant.lease.max(before.lease);
        }
        self.by_attempt.insert(id, grant);
    }

    /// Returns whether the attempt held anything.
    pub fn release(&mut self, id: AttemptId) -> bool {
        let Some(grant) = self.by_attempt.remove(&id) else { return false };
        self.count_all(&grant, -1);
        true
    }

    pub(crate) fn lengthen_lease(&mut self, id: AttemptId, lease: Seconds) {
        if let Some(grant) = self.by_attempt.get_mut(&id) {
            grant.lease = grant.lease.max(lease);
        }
    }

    pub(crate) fn add_open_fence(&mut self, id: AttemptId, name: String) {
        self.count(&name, 1);
        self.open_fences.insert(id, name);
    }

    pub(crate) fn remove_open_fence(&mut self, id: AttemptId) {
        if let Some(name) = self.open_fences.remove(&id) {
            self.count(&name, -1);
        }
    }

    /// Whether a grant was made or released since this was last asked.
    pub(crate) fn take_news(&mut self) -> bool {
        std::mem::take(&mut self.have_changed)
    }

    /// Whether a fence has ended since this was last asked.
    pub(crate) fn take_ended_fence(&mut self) -> bool {
        std::mem::take(&mut self.has_fence_ended)
    }

    fn count_all(&mut self, grant: &Grant, sign: i64) {
        for (name, count) in &grant.counts {
            self.count(name, sign * i64::from(*count));
        }
        self.have_changed = true;
    }

    fn count(&mut self, name: &str, change: i64) {
        let total = self.totals.entry(name.into()).or_default();
        *total += change;
        if *total == 0 {
            self.totals.remove(name);
        }
        if name.starts_with(FENCE_PREFIX) {
            self.fences += change;
            self.has_fence_ended |= change < 0;
        }
    }
}
