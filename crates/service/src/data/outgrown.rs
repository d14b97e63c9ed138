//! The files of tasks that a sweep has *outgrown*: an earlier run of its files grew by them, and this one has not. A run
//! from nothing would not have those files, so no task is given them.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use gleaner_model::FileRef;
use gleaner_store::{Digest, Store, StoreError};

use crate::data::inputs::files_of;
use crate::provenance::some_of;
use crate::submit::version::LoadedSweep;

/// Notes the tasks that a version has grown by. Those with an id below `known` have been noted already.
pub(crate) fn remember_grown(
    LoadedSweep { sweep, identities }: &LoadedSweep,
    known: usize,
    store: &Store,
) -> Result<(), StoreError> {
    if !sweep.may_grow() {
        return Ok(());
    }
    let new =
        sweep.workload.tasks().filter(|&task| task.index() >= known && sweep.is_grown(task) && sweep.has_outputs(task));
    let new = Vec::from_iter(new.map(|task| identities.of(task)));
    if new.is_empty() { Ok(()) } else { store.growth().add_grown_tasks(&sweep.files, &new) }
}

/// While the sweep has pending parts, this also holds for the tasks that it will come to have again.
pub(crate) fn is_outgrown(
    LoadedSweep { sweep, identities }: &LoadedSweep,
    task: &Digest,
    store: &Store,
) -> Result<bool, StoreError> {
    Ok(sweep.may_grow() && !identities.contains(task) && store.growth().has_grown_by(&sweep.files, task)?)
}

/// The outgrown files and folders among those that an input, by its absolute path, names.
pub(crate) fn outgrown_in(
    loaded: &LoadedSweep,
    input: &FileRef,
    store: &Store,
) -> Result<BTreeSet<PathBuf>, StoreError> {
    let mut outgrown = BTreeSet::new();
    if loaded.sweep.may_grow() {
        for file in store.outputs().with_prefix(input.fixed_start())? {
            if input.covers(&file.stamp.path) && is_outgrown(loaded, &file.task, store)? {
                outgrown.insert(file.stamp.path.into());
            }
        }
    }
    Ok(outgrown)
}

/// Whether the input would be there in a run from nothing. Folders that hold only outgrown files would not.
pub(crate) fn has_current_file(loaded: &LoadedSweep, input: &FileRef, store: &Store) -> Result<bool, StoreError> {
    let outgrown = outgrown_in(loaded, input, store)?;
    // What cannot be listed is left for staging to report.
    let Ok(files) = files_of(input, Path::new("/")) else { return Ok(true) };
    Ok(files.iter().any(|(_, path)| outgrown.is_empty() || !path.is_dir() && !outgrown.contains(path)))
}

/// A sentence that names the outgrown files that are still there, if there are any.
pub(crate) fn note_on_outgrown(loaded: &LoadedSweep, store: &Store) -> Result<Option<String>, StoreError> {
    let sweep = &loaded.sweep;
    let base = sweep.task(sweep.first_task()).base;
    let mut names = BTreeSet::new();
    for task in store.growth().grown_tasks(&sweep.files)?.iter().filter(|task| !loaded.identities.contains(task)) {
        for file in store.outputs().of_task(task)?.iter().filter(|file| Path::new(&file.stamp.path).is_file()) {
            names.insert(Path::new(&file.stamp.path).to_path_buf());
        }
    }
    let names = Vec::from_iter(sweep.undeclared_among(names));
    let shown = names.iter().map(|path| path.strip_prefix(&base).unwrap_or(path).display().to_string());
    Ok((!names.is_empty())
        .then(|| format!("Tasks that the sweep no longer has wrote {}, which no task here is given", some_of(shown))))
}
