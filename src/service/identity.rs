//! What makes a task the same task in another sweep. This is a stored format: changing it would forget every result.

use std::collections::{BTreeMap, BTreeSet};
use std::os::unix::ffi::OsStrExt;
use std::sync::{Arc, OnceLock};

use crate::domain::{Task, TaskId};
use crate::spec::Sweep;
use crate::store::Digest;

/// Those of a sweep's tasks. Each is worked out when it is wanted, until all are.
pub(super) struct Identities {
    sweep: Arc<Sweep>,
    all: OnceLock<Vec<Digest>>,
    set: OnceLock<BTreeSet<Digest>>,
}

impl Identities {
    pub(super) fn new(sweep: Arc<Sweep>) -> Self {
        let identities = Self { sweep, all: OnceLock::new(), set: OnceLock::new() };
        if identities.sweep.may_repeat_a_task() {
            identities.all();
        }
        identities
    }

    pub(super) fn of(&self, task: TaskId) -> Digest {
        self.all.get().map_or_else(|| counted(&self.sweep.task(task), |_| 0), |all| all[task.index()])
    }

    pub(super) fn contains(&self, identity: &Digest) -> bool {
        self.set.get_or_init(|| self.all().iter().copied().collect()).contains(identity)
    }

    pub(super) fn all(&self) -> &[Digest] {
        self.all.get_or_init(|| {
            let (mut repeats, may_repeat) = (BTreeMap::new(), self.sweep.may_repeat_a_task());
            let mut earlier = |identity| match may_repeat {
                true => *repeats.entry(identity).and_modify(|count| *count += 1).or_default(),
                false => 0,
            };
            self.sweep.workload.tasks().map(|task| counted(&self.sweep.task(task), &mut earlier)).collect()
        })
    }
}

/// The same command given twice is meant to run twice.
fn counted(task: &Task, earlier: impl FnOnce(Digest) -> u64) -> Digest {
    let identity = identity(task);
    match task.is_named || !task.outputs.is_empty() {
        true => identity,
        false => blake3::keyed_hash(&identity, &earlier(identity).to_le_bytes()).into(),
    }
}

fn identity(task: &Task) -> Digest {
    let mut hasher = blake3::Hasher::new();
    hasher.update(task.base.as_os_str().as_bytes());
    let mut add = |field: &str, text: &str| {
        hasher.update(b"\0").update(field.as_bytes()).update(b"\0").update(text.as_bytes());
    };
    add("id", if task.is_named { &task.name } else { "" });
    task.argv.iter().for_each(|word| add("argument", word));
    for (field, pairs) in [("parameter", &task.params), ("variable", &task.env)] {
        let by_name: BTreeMap<&String, &String> = pairs.iter().map(|(name, value)| (name, value)).collect();
        by_name.into_iter().for_each(|(name, value)| add(field, &format!("{name}={value}")));
    }
    task.outputs.iter().for_each(|output| add("output", &output.path));
    for (field, path) in [("stdin", &task.stdin), ("stdout", &task.stdout), ("stderr", &task.stderr), ("wd", &task.wd)]
    {
        path.iter().for_each(|path| add(field, path));
    }
    hasher.finalize().into()
}

#[cfg(test)]
mod tests {
    use std::path::Path;

    use super::*;
    use crate::scenario::sweep;

    fn of(params: &str, task: &str) -> Vec<Digest> {
        let sweep = sweep(&format!("<tasks><sweep>{params}<task executable='sim' {task}/></sweep></tasks>"));
        sweep.workload.tasks().map(|id| identity(&Task { base: Path::new("/runs").into(), ..sweep.task(id) })).collect()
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
