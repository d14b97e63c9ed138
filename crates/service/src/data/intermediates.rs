//! Outputs that stay on the disk where they were made, until their last reader is done.

use std::path::Path;
use std::sync::Arc;

use gleaner_model::{AttemptId, FileRef, SweepId, Task, TaskId};
use gleaner_store::{Digest, Store, StoreError};
use serde::{Deserialize, Serialize};
use tracing::warn;

use crate::context::Context;
use crate::data::inputs::InputEntry;
use crate::submit::version::SweepVersion;
use crate::sweeps::live::LiveSweep;
use crate::workers::Workers;

/// A declared output. Its record outlasts it, so that a late reader knows what to have made again. This is a stored format.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Intermediate {
    /// Where the file would be on the submitter.
    pub(crate) path: String,
    pub(crate) maker: Digest,
    pub(crate) attempt: AttemptId,
    /// The name of the host that made the file, the marker of that host's disk, and the file's path there.
    pub(crate) host: String,
    pub(crate) disk: String,
    pub(crate) place: String,
    /// Only the tasks that read the file have a use for it.
    pub(crate) is_temporary: bool,
    /// The files in it, each with the part of its path that follows `path`. There are none if the submitter holds the files too.
    pub(crate) items: Vec<InputEntry>,
}

/// What the input names of intermediate files: each by its path from the task's folder, and by its path on its disk.
pub(crate) fn find(
    input: &FileRef,
    task: &Task,
    version: &SweepVersion,
    store: &Store,
) -> Result<Vec<(InputEntry, Arc<Intermediate>, String)>, StoreError> {
    if !version.sweep.keeps_files_remote() || !version.sweep.is_product(task, input) {
        return Ok(Vec::new());
    }
    let (root, mut found) = (FileRef::literal(input.root()).under(&task.base).path, Vec::new());
    for whole in store.intermediates().at(version.id, &root)?.into_iter().map(Arc::<Intermediate>::new) {
        found.extend(whole.items.iter().filter_map(|item| {
            let full = format!("{}{}", whole.path, item.path);
            let path = Path::new(input.root()).join(Path::new(&full).strip_prefix(&root).ok()?);
            let path = path.to_str().map(|path| path.trim_end_matches('/')).filter(|path| input.covers(path))?;
            Some((
                InputEntry { path: path.into(), ..item.clone() },
                whole.clone(),
                format!("{}{}", whole.place, item.path),
            ))
        }));
    }
    Ok(found)
}

/// Whether a file is from its maker's latest attempt.
pub(crate) fn is_latest(file: &Intermediate, sweep: SweepId, store: &Store) -> bool {
    made_by(&file.maker, sweep, store).iter().any(|latest| latest.attempt == file.attempt)
}

/// There are none if the store cannot be read. A file then stays until its sweep ends, or its reader is staged again.
fn made_by(maker: &Digest, sweep: SweepId, store: &Store) -> Vec<Intermediate> {
    store.intermediates().of(sweep, maker).unwrap_or_else(|error| {
        warn!(%error, "cannot read the record of intermediate files");
        Vec::new()
    })
}

/// Removes the intermediate files of which `reader`, now done, was the last reader.
pub(crate) fn remove_spent_inputs(live: &LiveSweep, reader: TaskId, workers: &Workers, cx: &mut Context) {
    let version = live.version();
    let Some(states) = cx.dispatcher.tasks(live.id()).filter(|_| version.sweep.keeps_files_remote()) else {
        return;
    };
    let is_done = |task| states.of(task).has_result();
    let mut copied = Vec::new();
    for supplier in version.sweep.spent_suppliers(reader, is_done) {
        for file in made_by(&version.identities.of(supplier), live.id(), cx.store()) {
            if file.is_temporary
                && let Some(holder) = live.hosts().holder_of(&file, workers)
            {
                cx.journal.remove_on_host_after_commit(holder, vec![file.place.clone()]);
            }
            if !file.items.is_empty() {
                copied.push(file.attempt);
                cx.journal.remove_after_commit(version.scratch.relayed(file.attempt));
            }
        }
    }
    live.hosts().remove_copies(&copied, workers, cx);
}
