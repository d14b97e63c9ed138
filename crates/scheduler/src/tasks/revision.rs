//! What becomes of each task when its sweep is revised: added to, retried, run again, or given other hosts.
//!
//! Every task keeps its id. Added tasks have new ones, and tasks that the new version lacks are `Dropped` in it.
//!
//! A revision is prepared from a copy of the states, as checking results takes time. Tasks go on ending meanwhile, so
//! the dispatcher brings the revision up to date when it applies it.

use std::sync::Arc;

use gleaner_model::{HostId, TaskId, Workload};

use super::TaskState::{Blocked, Cancelled, Deferred, Done, Dropped, Failed, Postponed, Reused};
use super::{Setbacks, TaskState, TaskStates, TaskTable};

/// Which of the tasks that were given up or postponed a revision runs after all.
#[derive(Clone, Copy, Debug)]
pub enum Reopening<'a> {
    /// All of them, as when the user runs the sweep again.
    All,
    /// Those that a pilot run postponed, as when tasks are added.
    Postponed,
    /// These tasks, sorted by id, as in a retry.
    Chosen(&'a [TaskId]),
    None,
}

/// The states that a sweep's tasks are to have in its next version.
#[derive(Clone, Debug)]
pub struct TaskRevision {
    /// The old version's states, as they were when the revision was prepared.
    before: TaskStates,
    after: TaskStates,
    /// Tasks whose result the revision has found out of date, sorted by id.
    withdrawn: Vec<TaskId>,
    /// The tasks that get all their tries anew, sorted by id.
    renewed: Vec<TaskId>,
}

/// The id that each of a sweep's hosts has in its next version, by its old id. `None` for a host that is gone.
pub(crate) type NewHostIds = [Option<HostId>];

impl TaskRevision {
    /// A revision that gives the tasks just the states in `after`.
    pub fn new(before: TaskStates, after: TaskStates) -> Self {
        Self { before, after, withdrawn: Vec::new(), renewed: Vec::new() }
    }

    /// A revision in which tasks keep what this sweep has made of them, unless they are reopened.
    ///
    /// `found` has the states that a new sweep would begin with: open, reused, postponed, deferred or skipped. `namesake` gives the new
    /// task that stands for a dropped one, as when its command was corrected.
    pub fn carrying_over(
        before: TaskStates,
        mut found: TaskStates,
        reopening: Reopening,
        namesake: impl Fn(TaskId) -> Option<TaskId>,
        workload: &Arc<Workload>,
    ) -> Self {
        for old in before.tasks_where(|state| state != Dropped) {
            if let Some(new) = if found.has(old) { Some(old) } else { namesake(old) }
                && keeps_state(old, before.of(old), found.of(new), reopening)
            {
                found.replace(new, before.of(old));
            }
        }
        let renewed = match reopening {
            Reopening::All => found.open().collect(),
            Reopening::Chosen(tasks) => tasks.to_vec(),
            Reopening::Postponed | Reopening::None => Vec::new(),
        };
        Self { renewed, ..Self::new(before, TaskTable::new(workload.clone(), found).into_states()) }
    }

    /// Names the tasks whose result is out of date. One of them that finishes before the revision is applied has that
    /// very result, so it stays open.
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

    /// The new version's states, with all that has happened in the old one until `present`. A task that stays open
    /// keeps its failures, unless the revision would reopen it had it failed. Then it does not matter whether its last
    /// try came just before the revision was prepared or just after.
    pub(crate) fn catch_up(self, present: &TaskStates, hosts: &NewHostIds) -> TaskStates {
        let Self { before, mut after, withdrawn, renewed } = self;
        let is_renewed = |task| renewed.binary_search(&task).is_ok();
        for task in present.tasks_where(|state| state != Blocked) {
            let state = present.of(task).as_stored();
            let is_news = after.has(task) && state != before.of(task).as_stored();
            let is_void =
                state == Done && withdrawn.binary_search(&task).is_ok() || state == Failed && is_renewed(task);
            if is_news && !is_void {
                after.replace(task, state);
            }
        }
        for (task, setbacks) in present.all_setbacks().filter(|&(task, _)| !is_renewed(task)) {
            let avoided_host = setbacks.avoided_host.and_then(|host| hosts[host.index()]);
            after.set_setbacks(task, Setbacks { failures: setbacks.failures, refused_by: Vec::new(), avoided_host });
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
        _ => (found.is_open() || found == Deferred) && matches!(had, Failed | Cancelled | Postponed),
    }
}
