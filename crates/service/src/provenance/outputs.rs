//! Whether a file here is still as gleaner wrote it.

use std::fs::Metadata;
use std::path::Path;

use gleaner_model::SweepId;
use gleaner_protocol::hash_of;
use gleaner_store::{PublishStage, Stamp, Store, StoreError, Written};

#[derive(PartialEq)]
pub(super) enum Condition {
    Unchanged,
    /// It was touched, copied or moved, and holds the same bytes.
    Same,
    Gone,
    Edited,
}

/// `found` is what is at the file's path now.
pub(super) fn condition(file: &Written, found: Option<&Metadata>) -> Condition {
    let Some(found) = found.filter(|found| if file.is_folder() { found.is_dir() } else { found.is_file() }) else {
        return Condition::Gone;
    };
    let now = file.restamped(found);
    if file.is_folder() || now.stamp == file.stamp && now.changed == file.changed {
        return Condition::Unchanged;
    }
    let is_same = match &file.content {
        Some(hash) => {
            now.stamp.size == file.stamp.size && hash_of(file.stamp.path.as_ref()).is_ok_and(|own| own == *hash)
        }
        None => now.stamp == file.stamp,
    };
    match is_same {
        true => Condition::Same,
        // An empty file holds nothing to lose.
        false if found.len() == 0 => Condition::Gone,
        false => Condition::Edited,
    }
}

pub(crate) fn is_in_place(file: &Written) -> bool {
    matches!(condition(file, std::fs::metadata(&file.stamp.path).ok().as_ref()), Condition::Same | Condition::Unchanged)
}

/// The record of the file as it is now, at that stage.
pub(super) fn as_it_is(file: &Written, found: &Metadata, stage: PublishStage) -> Written {
    let is_known = file.content.is_some() && stage == file.stage && stage != PublishStage::Kept;
    let content = if is_known { file.content.clone() } else { hash_of(file.stamp.path.as_ref()).ok() };
    Written { content, stage, ..file.restamped(found) }
}

/// Whether gleaner wrote this very file, or it was in the sweep's way when that was given --force.
pub(crate) fn may_replace(path: &Path, found: &Metadata, sweep: SweepId, store: &Store) -> Result<bool, StoreError> {
    let stamp = Stamp::new(path.display().to_string(), found);
    let is_ours = |file: &Written| {
        !file.is_folder()
            && found.is_file()
            && file.stage != PublishStage::Kept
            && condition(file, Some(found)) != Condition::Edited
    };
    Ok(store.written().at(&stamp.path)?.iter().any(is_ours) || store.written().may_replace(sweep, &stamp)?)
}
