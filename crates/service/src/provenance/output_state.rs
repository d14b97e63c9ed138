//! Whether a file on the submitter is still as gleaner wrote it.

use std::fs::Metadata;
use std::path::Path;

use gleaner_model::SweepId;
use gleaner_protocol::hash_of;
use gleaner_store::{FileStamp, OutputFile, PublishStage, Store, StoreError};
use tracing::debug;

#[derive(PartialEq)]
pub(super) enum OutputState {
    /// The file has the size and the times that were recorded.
    Unchanged,
    /// The file was touched, copied or moved, and holds the same bytes.
    Touched,
    Gone,
    Edited,
}

/// `found` is what is at the file's path now.
pub(super) fn output_state(file: &OutputFile, found: Option<&Metadata>) -> OutputState {
    let Some(found) = found.filter(|found| if file.is_folder() { found.is_dir() } else { found.is_file() }) else {
        return OutputState::Gone;
    };
    let now = file.restamped(found);
    if file.is_folder() || now.stamp == file.stamp && now.changed == file.changed {
        return OutputState::Unchanged;
    }
    let is_same = match &file.content {
        Some(hash) => {
            now.stamp.size == file.stamp.size && hash_of(file.stamp.path.as_ref()).is_ok_and(|own| own == *hash)
        }
        None => now.stamp == file.stamp,
    };
    if is_same {
        OutputState::Touched
    } else if found.len() == 0 {
        // An empty file holds nothing to lose.
        OutputState::Gone
    } else {
        OutputState::Edited
    }
}

/// Whether the file is at its recorded path, with its recorded contents.
pub(crate) fn is_in_place(file: &OutputFile) -> bool {
    matches!(
        output_state(file, std::fs::metadata(&file.stamp.path).ok().as_ref()),
        OutputState::Touched | OutputState::Unchanged
    )
}

/// The record of the file as it is now, at that stage.
pub(super) fn current_record(file: &OutputFile, found: &Metadata, stage: PublishStage) -> OutputFile {
    let is_known = file.content.is_some() && stage == file.stage && stage != PublishStage::Kept;
    let content = if is_known {
        file.content.clone()
    } else {
        // A record with no hash is compared by size and time.
        hash_of(file.stamp.path.as_ref())
            .inspect_err(|error| debug!(path = file.stamp.path, %error, "cannot hash an output"))
            .ok()
    };
    OutputFile { content, stage, ..file.restamped(found) }
}

/// Whether gleaner wrote this very file, or it was in the sweep's way when that was given --force.
pub(crate) fn may_replace(path: &Path, found: &Metadata, sweep: SweepId, store: &Store) -> Result<bool, StoreError> {
    let stamp = FileStamp::new(path.display().to_string(), found);
    let is_ours = |file: &OutputFile| {
        !file.is_folder()
            && found.is_file()
            && file.stage != PublishStage::Kept
            && output_state(file, Some(found)) != OutputState::Edited
    };
    Ok(store.outputs().at_path(&stamp.path)?.iter().any(is_ours) || store.outputs().may_replace(sweep, &stamp)?)
}
