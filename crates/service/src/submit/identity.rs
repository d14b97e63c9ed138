//! The identities of a sweep's tasks. This is a stored format: changing it would forget every result.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, OnceLock};

use gleaner_model::{Task, TaskId};
use gleaner_spec::Sweep;
use gleaner_store::Digest;

/// Each is worked out when it is wanted, until all are.
pub(crate) struct Identities {
    sweep: Arc<Sweep>,
    all: OnceLock<Vec<Digest>>,
    set: OnceLock<BTreeSet<Digest>>,
}

impl Identities {
    pub(crate) fn new(sweep: Arc<Sweep>) -> Self {
        let identities = Self { sweep, all: OnceLock::new(), set: OnceLock::new() };
        if identities.sweep.may_repeat_a_task() {
            identities.all();
        }
        identities
    }

    pub(crate) fn of(&self, task: TaskId) -> Digest {
        self.all.get().map_or_else(|| counted(&self.sweep.task(task), |_| 0), |all| all[task.index()])
    }

    /// The identity that the task would have without the columns that it does not use, if it has any such.
    pub(crate) fn bare(&self, id: TaskId) -> Option<Digest> {
        let unused = Some(self.sweep.unused_columns(id)).filter(|unused| !unused.is_empty())?;
        let mut task = self.sweep.task(id);
        task.params.retain(|(name, _)| !unused.contains(name));
        Some(counted(&task, |_| 0))
    }

    pub(crate) fn contains(&self, identity: &Digest) -> bool {
        self.set.get_or_init(|| self.all().iter().copied().collect()).contains(identity)
    }

    pub(crate) fn all(&self) -> &[Digest] {
        self.all.get_or_init(|| self.altered(|task| task))
    }

    /// Those that the tasks would have if each were changed in that way.
    pub(crate) fn altered(&self, alter: impl Fn(Task) -> Task) -> Vec<Digest> {
        let (mut repeats, may_repeat) = (BTreeMap::new(), self.sweep.may_repeat_a_task());
        let mut earlier = |identity| match may_repeat {
            true => *repeats.entry(identity).and_modify(|count| *count += 1).or_default(),
            false => 0,
        };
        self.sweep.workload.tasks().map(|task| counted(&alter(self.sweep.task(task)), &mut earlier)).collect()
    }
}

/// The same command given twice is meant to run twice.
fn counted(task: &Task, earlier: impl FnOnce(Digest) -> u64) -> Digest {
    let identity = task.identity();
    match task.is_named || !task.outputs.is_empty() {
        true => identity,
        false => blake3::keyed_hash(&identity, &earlier(identity).to_le_bytes()).into(),
    }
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
