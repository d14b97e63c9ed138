//! The identities of a sweep's tasks. This is a stored format: changing it would forget every result.
//!
//! An identity is a hash of what a task does, so the same task has the same one in every sweep.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, OnceLock};

use gleaner_model::{Task, TaskId};
use gleaner_spec::Sweep;
use gleaner_store::Digest;

/// A task's identity is worked out each time that it is wanted, until something needs those of all tasks.
pub(crate) struct Identities {
    sweep: Arc<Sweep>,
    all: OnceLock<Arc<[Digest]>>,
    set: OnceLock<BTreeSet<Digest>>,
}

impl Identities {
    pub(crate) fn new(sweep: Arc<Sweep>) -> Self {
        let identities = Self { sweep, all: OnceLock::new(), set: OnceLock::new() };
        // The identity of a repeated task depends on the tasks before it.
        if identities.sweep.may_repeat_a_task() {
            identities.all();
        }
        identities
    }

    /// The identities of a sweep that has the same tasks in the same order. What has been worked out is kept.
    pub(crate) fn for_sweep(&self, sweep: Arc<Sweep>) -> Self {
        Self { sweep, all: self.all.clone(), set: OnceLock::new() }
    }

    pub(crate) fn of(&self, task: TaskId) -> Digest {
        match self.all.get() {
            Some(all) => all[self.sweep.workload.ordinal(task)],
            None => identity_of(&self.sweep.task(task), |_| 0),
        }
    }

    /// The identity that the task would have without the columns that it does not use, if it has any such.
    pub(crate) fn bare(&self, id: TaskId) -> Option<Digest> {
        let unused = self.sweep.unused_columns(id);
        if unused.is_empty() {
            return None;
        }
        let mut task = self.sweep.task(id);
        task.params.retain(|(name, _)| !unused.contains(name));
        Some(identity_of(&task, |_| 0))
    }

    /// Whether the sweep has that task, and does not skip it. What a skipped task wrote before is like another sweep's.
    pub(crate) fn contains(&self, identity: &Digest) -> bool {
        let unskipped = || {
            let mut set = BTreeSet::from_iter(self.all().iter().copied());
            for task in self.sweep.skipped() {
                set.remove(&self.of(task));
            }
            set
        };
        self.set.get_or_init(unskipped).contains(identity)
    }

    /// The identity of each task, in the order of the sweep's files.
    pub(crate) fn all(&self) -> &[Digest] {
        self.all.get_or_init(|| self.altered(|task| task))
    }

    /// The identities that the tasks would have if each were changed in that way.
    pub(crate) fn altered(&self, alter: impl Fn(Task) -> Task) -> Arc<[Digest]> {
        let may_repeat = self.sweep.may_repeat_a_task();
        let mut repeats = BTreeMap::new();
        let mut earlier = |identity| {
            if may_repeat { *repeats.entry(identity).and_modify(|count| *count += 1).or_default() } else { 0 }
        };
        self.sweep.workload.tasks().map(|task| identity_of(&alter(self.sweep.task(task)), &mut earlier)).collect()
    }
}

/// The same command given twice is meant to run twice. So the identity of a task with no name and no outputs includes
/// how many `earlier` tasks are the same.
fn identity_of(task: &Task, earlier: impl FnOnce(Digest) -> u64) -> Digest {
    let identity = task.identity();
    if task.is_named || !task.outputs.is_empty() {
        return identity;
    }
    blake3::keyed_hash(&identity, &earlier(identity).to_le_bytes()).into()
}

#[cfg(test)]
mod tests {
    use std::path::Path;

    use gleaner_spec::testing::sweep;

    use super::*;

    fn of(params: &str, task: &str) -> Vec<Digest> {
        let sweep = sweep(&format!("<tasks><sweep>{params}<task executable='sim' {task}/></sweep></tasks>"));
        sweep.workload.tasks().map(|id| Task { base: Path::new("/runs").into(), ..sweep.task(id) }.identity()).collect()
    }

    #[test]
    fn identity_ignores_position_and_tuning_but_not_the_command() {
        let (x, y) = ("<param name='x' values='1 2'/>", "<param name='y' values='7'/>");
        let before = of(&format!("{x}{y}"), "arguments='{x}'");
        assert_eq!(
            of(&format!("{y}<param name='x' values='0 1 2'/>"), "arguments='{x}' cost='1h' retries='2'")[1..],
            before
        );
        assert!(of(&format!("{x}{y}"), "arguments='-v {x}'").iter().all(|identity| !before.contains(identity)));
    }

    #[test]
    fn a_repeated_command_is_two_tasks() {
        let both = |tasks: &str| {
            let identities = Identities::new(sweep(&format!("<tasks executable='sim'>{tasks}</tasks>")).into());
            let single = [0, 1].map(|task| identities.of(TaskId::new(task)));
            assert!(single[0] != single[1] && identities.all() == single, "{tasks}");
        };
        both("<task/><task/>");
        both("<sweep><param name='x' values='1 1'/><task/></sweep>");
        both("<sweep><param name='x' values='1 2'/><task/></sweep>");
    }

    #[test]
    fn stored_identities_do_not_change() {
        let identity = of("<param name='x' values='1'/>", "id='t' arguments='{x}' output='o' stdout='s'")[0];
        assert_eq!(&blake3::Hash::from(identity).to_hex()[..16], "bc96c7ac21a1b259");
    }
}
