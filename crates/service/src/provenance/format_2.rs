//! Bringing results of store format 2 up to date. Of a provenance they have only a hash of their inputs, and their
//! values are only in their files. Neither can be migrated without the tasks.

use std::path::Path;

use gleaner_model::{FileRef, Observation, ProvenanceEntry, Subject, Task, is_cache};
use gleaner_protocol::EntryKind;
use gleaner_store::{Digest, ResultVersion, Store};

use super::causes::some_of;
use crate::ServiceError;
use crate::data::gather::{Lack, Reader};
use crate::data::inputs::{Inputs, Item, not_outputs, sendable};
use crate::queries::results::read_in_place;
use crate::submit::version::Loaded;
use crate::sweeps::recovery::reload;

/// The path of a file that a task left on a host, and the hash of its content.
type Fingerprint = (String, Digest);

/// What format 2 gave a task for an input: all that was on the disk, and the hashes of what tasks left on hosts.
fn found(reader: &Reader, input: &FileRef) -> Result<(Vec<Item>, Vec<Fingerprint>), Lack> {
    let Reader { loaded: Loaded { sweep, .. }, task, store, .. } = *reader;
    if !sweep.is_product(task, input) {
        return Ok((reader.gather(input)?.items.to_vec(), Vec::new()));
    }
    let mut items = Inputs::hashed().take_from(input, &task.base, |_| true).map_err(Lack::Unreadable)?;
    items.retain(|item| sweep.custody(task, &FileRef::literal(&item.path)).is_none_or(|file| file.download));
    let (whole, root) = (input.under(&task.base), FileRef::literal(input.root()).under(&task.base).path);
    let is_read = |path: &str| {
        (whole.covers(path) || whole.reaches_into(path) || Path::new(&root).starts_with(path))
            && !task.outputs.iter().any(|output| output.under(&task.base).covers(path))
    };
    let fingerprints =
        if sweep.keeps_files_remote() { store.intermediates().fingerprints_at(&root)? } else { Vec::new() };
    Ok((
        items,
        fingerprints.into_iter().filter(|(path, ..)| is_read(path)).map(|(path, hash, _)| (path, hash)).collect(),
    ))
}

fn digest(reader: &Reader, counts: impl Fn(&Item) -> bool) -> Result<Digest, Lack> {
    let Reader { loaded: Loaded { sweep, .. }, task, .. } = *reader;
    let mut hasher = blake3::Hasher::new();
    for input in task.inputs.iter().filter(|input| sweep.custody(task, input).is_none_or(|file| file.transfer)) {
        let (items, fingerprints) = found(reader, input)?;
        for item in not_outputs(&items, task).filter(|item| item.kind != EntryKind::Folder && counts(item)) {
            hasher.update(item.path.as_bytes()).update(b"\0").update(item.hash.as_bytes());
        }
        for (path, hash) in fingerprints {
            hasher.update(path.as_bytes()).update(b"\0").update(&hash);
        }
    }
    Ok(hasher.finalize().into())
}

/// Whether this is the hash that format 2 would have for the task's inputs, but for caches that have come since.
pub(crate) fn digest_of_format_2(reader: &Reader, is_it: impl Fn(Digest) -> bool) -> bool {
    digest(reader, |_| true).is_ok_and(&is_it) || digest(reader, |item| !is_cache(item.path.as_ref())).is_ok_and(is_it)
}

/// The parts for the inputs that a result with that hash had, if those are still here.
pub(super) fn inputs_as_they_were(reader: &Reader, hash: &Digest) -> Option<Vec<ProvenanceEntry>> {
    if !digest_of_format_2(reader, |own| own == *hash) {
        return None;
    }
    let part = |input: &FileRef| {
        let (items, fingerprints) = found(reader, input)?;
        // What other sweeps had left was among them, so the result is out of date if there is any such.
        let state = if fingerprints.is_empty() { reader.state_of(input, &items, &[]) } else { reader.state(input) };
        state.map(|state| ProvenanceEntry { subject: Subject::Input(input.path.clone()), seen: Observation::of(state) })
    };
    sendable(&reader.loaded.sweep, reader.task).map(part).collect::<Result<_, _>>().ok()
}

/// The hash does not say which.
pub(super) fn changed_inputs(task: &Task) -> String {
    match &task.inputs[..] {
        [] => "its inputs have changed".into(),
        [only] => format!("the input `{}` has changed", only.path),
        several => format!("one of the inputs {} has changed", some_of(several.iter().map(|input| input.path.clone()))),
    }
}

/// Stores the values of the results that sweeps of format 2 show, before anything can replace their files.
pub(crate) fn store_old_values(store: &Store) -> Result<(), ServiceError> {
    for number in store.results().unread_sweeps()? {
        let record = store.sweeps().find(Some(&number.0.to_string()))?;
        // A sweep that cannot be read has no table to show either.
        if let Some((sweep, _)) = record.and_then(|record| reload(&record, store).ok()) {
            let Loaded { sweep, identities } = Loaded::of(sweep);
            for id in sweep.workload.tasks() {
                let identity = identities.of(id);
                if let Some(result) =
                    store.runs().past_result(&identity, ResultVersion::AsOf(0))?.filter(|it| it.reading.is_none())
                    && (sweep.has_outputs(id) || result.run.log.is_some())
                {
                    store.results().give_reading(
                        result.id,
                        &read_in_place(&sweep.task(id), &identity, &result.run, store)?.into_json(),
                    )?;
                }
            }
        }
        store.results().mark_read(number)?;
    }
    Ok(())
}
