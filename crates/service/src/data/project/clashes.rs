//! Two tasks that write one file of a project differently. Neither file is the result, so both tasks fail, and what each
//! wrote is kept for the user to see.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::{fs, io};

use gleaner_model::TaskId;
use gleaner_store::{Digest, OutputFile};

use crate::data::publish::{PendingOutputs, place};
use crate::provenance::is_in_place;
use crate::submit::version::SweepVersion;

/// The folder in the project for what those tasks wrote. It is no part of a snapshot.
pub const CLASHES_FOLDER: &str = "gleaner-conflicts";
const LONGEST_NAME: usize = 50;

/// The tasks of a sweep's version that have clashed, by their identities, each with why it fails.
#[derive(Default)]
pub(crate) struct Clashes(Mutex<BTreeMap<Digest, (TaskId, String)>>);

impl Clashes {
    fn lock(&self) -> MutexGuard<'_, BTreeMap<Digest, (TaskId, String)>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(crate) fn has(&self, task: &Digest) -> bool {
        self.lock().contains_key(task)
    }

    /// Why the task fails without running again, if it does.
    pub(crate) fn reason(&self, task: &Digest) -> Option<String> {
        self.lock().get(task).map(|(_, reason)| reason.clone())
    }

    /// Those of the tasks that `has_result` holds for.
    pub(crate) fn finished(&self, has_result: impl Fn(TaskId) -> bool) -> Vec<(Digest, TaskId)> {
        let known = self.lock();
        known.iter().map(|(&identity, &(task, _))| (identity, task)).filter(|&(_, task)| has_result(task)).collect()
    }
}

/// Deals with the result of the task `id`, which cannot be published as another task has written `theirs`. Gives why the
/// task fails.
pub(crate) fn settle(
    version: &SweepVersion,
    id: TaskId,
    pending: &PendingOutputs,
    theirs: &OutputFile,
) -> io::Result<String> {
    let SweepVersion { sweep, identities, clashes, .. } = version;
    let inside = |path: &Path| path.strip_prefix(&pending.base).map(PathBuf::from).ok();
    let folder_of = |task: TaskId| {
        let name = String::from_iter(sweep.name(task).replace('/', "_").chars().take(LONGEST_NAME));
        format!("{CLASHES_FOLDER}/{}/{}-{name}", version.id.0, sweep.workload.ordinal(task) + 1)
    };
    let own_folder = folder_of(id);
    for (name, target) in &pending.pieces {
        let path = inside(target).unwrap_or_else(|| target.file_name().unwrap_or_default().into());
        place(&pending.folder.join(name), &pending.base.join(&own_folder).join(path))?;
    }
    let path = inside(theirs.stamp.path.as_ref()).unwrap_or_default();
    let reason = |other: &str, kept: &str| {
        format!(
            "it and {other} both wrote `{}`, differently; its own is kept in {kept}; give each task a file of its own, \
             as with a parameter in the name",
            path.display()
        )
    };
    let position = identities.all().iter().position(|identity| *identity == theirs.task);
    let Some(other) = position.map(|ordinal| sweep.workload.numbering().id(ordinal)) else {
        return Ok(reason("a task of another sweep", &own_folder));
    };
    let own_reason = reason(&sweep.task(other).label(), &own_folder);
    let mut known = clashes.lock();
    known.insert(pending.task, (id, own_reason.clone()));
    if let Entry::Vacant(unknown) = known.entry(theirs.task) {
        // The other's file stays where it is, but a later run may replace it there.
        let mut kept = "its place".to_owned();
        if is_in_place(theirs) && !theirs.is_folder() {
            kept = folder_of(other);
            let copy = pending.base.join(&kept).join(&path);
            fs::create_dir_all(copy.parent().unwrap_or(&pending.base))?;
            fs::copy(&theirs.stamp.path, copy)?;
        }
        unknown.insert((other, reason(&sweep.task(id).label(), &kept)));
    }
    Ok(own_reason)
}
