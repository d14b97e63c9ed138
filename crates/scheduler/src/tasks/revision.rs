//! What becomes of each task when its sweep is revised: added to, retried, run again, or given other hosts.
//!
//! A task's id is its position in the sweep's files. Added tasks come after the others, so ids only grow. Only when the
//! user's edits have put tasks in another order, or taken some out, do tasks get other ids.
//!
//! A revision is prepared from a copy of the states, as checking results takes time. Tasks go on ending meanwhile, so
//! the dispatcher brings the revision up to date when it applies it.

use std::sync::Arc;

use gleaner_model::{HostId, TaskId, Workload};

use super::TaskState::{Blocked, Cancelled, Done, Failed, Postponed, Reused};
use super::{Setbacks, TaskState, TaskStates, TaskTable};

/// Which of the tasks that were given up or postponed a revision runs after all.
#[derive(Clone, Copy, Debug)]
pub enum Reopening<'a> {
    /// All of them, as when the user runs the sweep again.
    All,
    /// Those that a pilot run postponed, as when tasks are added.
    Postponed,
    /// These tasks, sorted and by their old ids, as in a retry.
    Chosen(&'a [TaskId]),
    None,
}

/// The states that a sweep's tasks are to have in its next version.
#[derive(Clone, Debug)]
pub struct TaskRevision {
    /// For each task of the old version its id in the new one, if it is still there.
    new_ids: Arc<[Option<TaskId>]>,
    /// The old version's states, as they were when the revision was prepared.
    before: TaskStates,
    after: TaskStates,
    /// Tasks whose result the revision has found out of date, sorted and by their new ids.
    withdrawn: Vec<TaskId>,
}

/// The ids that a sweep's tasks and hosts have in its next version, by their old ids.
pub(crate) struct Renumbering<'a> {
    pub(crate) tasks: &'a [Option<TaskId>],
    pub(crate) hosts: &'a [Option<HostId>],
}

impl Renumbering<'_> {
    pub(crate) fn task(&self, old: TaskId) -> Option<TaskId> {
        self.tasks.get(old.index()).copied().flatten()
    }

    pub(crate) fn host(&self, old: HostId) -> Option<HostId> {
        self.hosts.get(old.index()).copied().flatten()
    }
}

impl TaskRevision {
    /// A revision that gives the tasks just the states in `after`.
    pub fn new(before: TaskStates, new_ids: Arc<[Option<TaskId>]>, after: TaskStates) -> Self {
        Self { new_ids, before, after, withdrawn: Vec::new() }
    }

    /// A revision in which tasks keep what this sweep has made of them, unless they are reopened.
    ///
    /// `found` has the states that a new sweep would begin with: open, reused or postponed. `namesake` gives the new
    /// task that stands for an old one which has no new id, as when its command was corrected.
    pub fn carrying_over(
        before: TaskStates,
        new_ids: Arc<[Option<TaskId>]>,
        mut found: TaskStates,
        reopening: Reopening,
        namesake: impl Fn(TaskId) -> Option<TaskId>,
        workload: &Arc<Workload>,
    ) -> Self {
        for (old, &new) in new_ids.iter().enumerate() {
            let old = TaskId::new(old);
            if let Some(new) = new.or_else(|| namesake(old))
                && keeps_state(old, before.of(old), found.of(new), reopening)
            {
                found.replace(new, before.of(old));
            }
        }
        Self::new(before, new_ids, TaskTable::new(workload.clone(), found).into_states())
    }

    /// Names the tasks whose result is out of date, by their new ids. One of them that finishes before the revision is
    /// applied has that very result, so it stays open.
    pub fn withdraw(&mut self, tasks: impl IntoIterator<Item = TaskId>) {
        self.withdrawn.extend(tasks);
        self.withdrawn.sort_unstable();
    }

    /// The new version's states, as far as they were known when the revision was prepared.
    pub fn states(&self) -> &TaskStates {
        &self.after
    }

    pub fn into_states(self) -> TaskStates {
        self.after
    }

    pub fn new_ids(&self) -> &Arc<[Option<TaskId>]> {
        &self.new_ids
    }

    /// Whether every task keeps its id, so that nothing which is stored by id has to be rewritten.
    pub fn keeps_ids(&self) -> bool {
        self.new_ids.iter().enumerate().all(|(old, &new)| new == Some(TaskId::new(old)))
    }

    /// The new version's states, with all that has happened in the old one until `present`. A task that stays open
    /// keeps its failures, so a revision gives it no new tries.
    pub(crate) fn catch_up(self, present: &TaskStates, ids: &Renumbering) -> TaskStates {
        let Self { before, mut after, withdrawn, .. } = self;
        for old in (0..present.len()).map(TaskId::new) {
            let (Some(new), state) = (ids.task(old), present.of(old).as_stored()) else { continue };
            let is_news = state != before.of(old).as_stored() && state != Blocked;
            if is_news && (state != Done || withdrawn.binary_search(&new).is_err()) {
                after.replace(new, state);
            }
        }
        for (old, setbacks) in present.all_setbacks() {
            let Some(new) = ids.task(old) else { continue };
            let avoided_host = setbacks.avoided_host.and_then(|host| ids.host(host));
            after.set_setbacks(new, Setbacks { failures: setbacks.failures, refused_by: Vec::new(), avoided_host });
        }
        after
    }
}

/// Whether a task keeps the state that it `had`, in place of the one that it was `found` to need.
fn keeps_state(old: TaskId, had: TaskState, found: TaskState, reopening: Reopening) -> bool {
    match reopening {
        // A result of this very sweep does not count as reused.
        _ if had == Done && found == Reused => true,
        Reopening::All => false,
        Reopening::Postponed if had == Postponed => false,
        Reopening::Chosen(tasks) if tasks.binary_search(&old).is_ok() => false,
        _ => found.is_open() && matches!(had, Failed | Cancelled | Postponed),
    }
}
