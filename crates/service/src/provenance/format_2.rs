//! Bringing results of store format 2 up to date. Of a provenance they have only a hash of their inputs, and their
//! values are only in their files. Neither can be migrated without the tasks.

use std::path::Path;

use gleaner_model::{FileRef, Observation, ProvenanceEntry, Subject, Task, is_cache};
use gleaner_protocol::EntryKind;
use gleaner_store::{Digest, Fingerprint, ResultVersion, Store, StoreError};
use tracing::warn;

use super::causes::some_of;
use crate::ServiceError;
use crate::data::gather::{InputError, TaskInputs};
use crate::data::inputs::{InputEntry, SweepInputs, not_outputs, sendable};
use crate::queries::results::read_in_place;
use crate::submit::version::LoadedSweep;
use crate::sweeps::recovery::reload;

/// What format 2 gave a task for an input: all that was on the disk, and the hashes of what tasks left on hosts.
fn found(task_inputs: &TaskInputs, input: &FileRef) -> Result<(Vec<InputEntry>, Vec<Fingerprint>), InputError> {
    let TaskInputs { loaded: LoadedSweep { sweep, .. }, task, store, .. } = *task_inputs;
    if !sweep.is_product(task, input) {
        return Ok((task_inputs.gather(input)?.items.to_vec(), Vec::new()));
    }
    let mut items = SweepInputs::hashed().take_from(input, &task.base, |_| true)?;
    items.retain(|item| sweep.placement(task, &FileRef::literal(&item.path)).is_none_or(|file| file.download));
    let (whole, root) = (input.under(&task.base), FileRef::literal(input.root()).under(&task.base).path);
    let is_read = |path: &str| {
        (whole.covers(path) || whole.reaches_into(path) || Path::new(&root).starts_with(path))
            && !task.outputs.iter().any(|output| output.under(&task.base).covers(path))
    };
    let mut fingerprints =
        if sweep.keeps_files_remote() { store.intermediates().fingerprints_at(&root)? } else { Vec::new() };
    fingerprints.retain(|fingerprint| is_read(&fingerprint.path));
    Ok((items, fingerprints))
}

/// The hash that format 2 had of the task's inputs, over the files that `counts` holds of.
fn digest(task_inputs: &TaskInputs, counts: impl Fn(&InputEntry) -> bool) -> Result<Digest, InputError> {
    let TaskInputs { loaded: LoadedSweep { sweep, .. }, task, .. } = *task_inputs;
    let mut hasher = blake3::Hasher::new();
    for input in task.inputs.iter().filter(|input| sweep.placement(task, input).is_none_or(|file| file.transfer)) {
        let (items, fingerprints) = found(task_inputs, input)?;
        for item in not_outputs(&items, task).filter(|item| item.kind != EntryKind::Folder && counts(item)) {
            hasher.update(item.path.as_bytes()).update(b"\0").update(item.hash.as_bytes());
        }
        for Fingerprint { path, hash, .. } in fingerprints {
            hasher.update(path.as_bytes()).update(b"\0").update(&hash);
        }
    }
    Ok(hasher.finalize().into())
}

/// Whether `is_it` holds of the hash that format 2 would have for the task's inputs, with or without caches, which may
/// have come since. Inputs that cannot be read have no hash.
pub(crate) fn has_format_2_digest(task_inputs: &TaskInputs, is_it: impl Fn(Digest) -> bool) -> bool {
    digest(task_inputs, |_| true).is_ok_and(&is_it)
        || digest(task_inputs, |item| !is_cache(item.path.as_ref())).is_ok_and(is_it)
}

/// The parts for the inputs that a result with that hash had, if those are still here.
pub(super) fn inputs_as_they_were(task_inputs: &TaskInputs, hash: &Digest) -> Option<Vec<ProvenanceEntry>> {
    if !has_format_2_digest(task_inputs, |own| own == *hash) {
        return None;
    }
    let part = |input: &FileRef| {
        let (items, fingerprints) = found(task_inputs, input)?;
        // What other sweeps had left was among them, so the result is out of date if there is any such.
        let state =
            if fingerprints.is_empty() { task_inputs.state_of(input, &items, &[]) } else { task_inputs.state(input) };
        state.map(|state| ProvenanceEntry { subject: Subject::Input(input.path.clone()), seen: Observation::of(state) })
    };
    // An input that can no longer be read is not as it was.
    sendable(&task_inputs.loaded.sweep, task_inputs.task).map(part).collect::<Result<_, _>>().ok()
}

/// A clause that says that the task's inputs have changed. Their one hash does not tell which of them has.
pub(super) fn changed_inputs(task: &Task) -> String {
    match &task.inputs[..] {
        [] => "its inputs have changed".into(),
        [only] => format!("the input `{}` has changed", only.path),
        several => format!("one of the inputs {} has changed", some_of(several.iter().map(|input| input.path.clone()))),
    }
}

/// Stores the values of the results that sweeps of format 2 show, before anything can replace their files.
pub(crate) fn store_old_values(store: &Store) -> Result<(), ServiceError> {
    for id in store.results().unread_sweeps()? {
        if let Some(record) = store.sweeps().find(Some(&id.0.to_string()))? {
            match reload(id, store) {
                Ok(reloaded) => store_values_of(&LoadedSweep::of(reloaded.sweep), store)?,
                // A sweep that cannot be read has no table to show either.
                Err(error) => warn!(sweep = record.name, %error, "cannot read an old sweep to store its values"),
            }
        }
        store.results().mark_read(id)?;
    }
    Ok(())
}

fn store_values_of(LoadedSweep { sweep, identities }: &LoadedSweep, store: &Store) -> Result<(), StoreError> {
    for id in sweep.workload.tasks() {
        let identity = identities.of(id);
        let Some(result) = store.runs().past_result(&identity, ResultVersion::AsOf(0))? else { continue };
        if result.values.is_none() && (sweep.has_outputs(id) || result.run.log.is_some()) {
            let values = read_in_place(&sweep.task(id), &identity, &result.run, store)?;
            store.results().set_values(result.id, &values.into_json())?;
        }
    }
    Ok(())
}
