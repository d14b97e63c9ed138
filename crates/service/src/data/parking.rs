//! Results whose outputs cannot be put in place. They wait in the state folder, and their tasks do not run again.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};
use std::{fs, io};

use gleaner_home::private_folder;
use gleaner_model::{AttemptId, TaskId};
use gleaner_store::{Store, StoreError};

use crate::data::flush::flush;
use crate::data::publish::{PendingOutputs, PublishError, Publisher};
use crate::data::scratch::{entries_of, remove_folder};
use crate::submit::version::LoadedSweep;

/// Held while parked results are published, which several tasks that read them can ask for at once.
static PUBLISHING: Mutex<()> = Mutex::new(());

fn folder(home: &Path) -> PathBuf {
    home.join("parked")
}

/// Moves what has been fetched to where it outlasts its sweep.
pub(crate) fn park(mut pending: PendingOutputs, attempt: AttemptId, home: &Path) -> io::Result<PendingOutputs> {
    let parked = folder(home).join(attempt.0.to_string());
    private_folder(&folder(home))?;
    private_folder(&pending.folder)?;
    // An earlier collection of this attempt may have got this far.
    remove_folder(&parked);
    fs::rename(&pending.folder, &parked)?;
    let files = Vec::from_iter(walkdir::WalkDir::new(&parked).into_iter().flatten().map(walkdir::DirEntry::into_path));
    flush(files.iter().map(PathBuf::as_path), home)?;
    pending.folder = parked;
    Ok(pending)
}

/// The same as `publish_parked`, with each reason as text for the user.
pub(crate) fn publish_parked_with_reasons(
    loaded: &LoadedSweep,
    tasks: impl Iterator<Item = TaskId>,
    publisher: &Publisher,
) -> Result<Vec<(TaskId, String)>, StoreError> {
    let waiting = publish_parked(loaded, tasks, publisher)?;
    Ok(waiting.into_iter().map(|(task, error)| (task, error.to_string())).collect())
}

/// Puts the parked results of those tasks in place. Gives the tasks whose results have to go on waiting, with why.
pub(crate) fn publish_parked(
    loaded: &LoadedSweep,
    tasks: impl Iterator<Item = TaskId>,
    publisher: &Publisher,
) -> Result<Vec<(TaskId, PublishError)>, StoreError> {
    let store = &publisher.store;
    let mut waiting = Vec::new();
    if !store.outputs().has_parked()? {
        return Ok(waiting);
    }
    let _turn = PUBLISHING.lock().unwrap_or_else(PoisonError::into_inner);
    for id in tasks.filter(|&id| loaded.sweep.has_outputs(id)) {
        let Some(pending) = store.outputs().parked_of::<PendingOutputs>(&loaded.identities.of(id))? else { continue };
        let published = if !pending.base.is_dir() {
            Err(PublishError::FolderGone(pending.base.clone()))
        } else if pending.folder.is_dir() {
            publisher.publish(&pending).map(|published| published.files)
        } else {
            // Somebody has removed the parked files, and so the review finds the task's outputs missing.
            Ok(pending.files.clone())
        };
        match published {
            Ok(files) => {
                store.outputs().mark_published(&pending.task, &files)?;
                remove_folder(&pending.folder);
            }
            Err(error) => waiting.push((id, error)),
        }
    }
    Ok(waiting)
}

/// Removes the files of parked results that have been given up. No attempt may be being collected.
pub(crate) fn remove_abandoned(store: &Store) -> Result<(), StoreError> {
    let parked = store.outputs().parked::<PendingOutputs>()?;
    let wanted = BTreeSet::from_iter(parked.iter().map(|pending| pending.folder.file_name()));
    for path in entries_of(&folder(store.home())) {
        if !wanted.contains(&path.file_name()) {
            remove_folder(&path);
        }
    }
    Ok(())
}
