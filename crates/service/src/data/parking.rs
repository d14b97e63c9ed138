//! Results whose outputs cannot be put in place. They wait in the state folder, and their tasks do not run again.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};
use std::{fs, io};

use gleaner_home::private_folder;
use gleaner_model::{AttemptId, TaskId};
use gleaner_store::{Store, StoreError};

use crate::data::flush::flush;
use crate::data::publish::{Delivery, Publisher};
use crate::submit::version::Loaded;

/// Held while parked results are delivered, which several readers can ask for at once.
static DELIVERING: Mutex<()> = Mutex::new(());

fn folder(home: &Path) -> PathBuf {
    home.join("parked")
}

/// Moves what has been fetched to where it outlasts its sweep.
pub(crate) fn park(mut delivery: Delivery, attempt: AttemptId, home: &Path) -> io::Result<Delivery> {
    let parked = folder(home).join(attempt.0.to_string());
    private_folder(&folder(home))?;
    private_folder(&delivery.folder)?;
    // An earlier collection of this attempt may have got this far.
    fs::remove_dir_all(&parked).ok();
    fs::rename(&delivery.folder, &parked)?;
    let files = Vec::from_iter(walkdir::WalkDir::new(&parked).into_iter().flatten().map(walkdir::DirEntry::into_path));
    flush(files.iter().map(PathBuf::as_path), home)?;
    delivery.folder = parked;
    Ok(delivery)
}

/// Puts the parked results of those tasks in place. Gives the tasks whose results have to go on waiting, with why.
pub(crate) fn deliver(
    loaded: &Loaded,
    tasks: impl Iterator<Item = TaskId>,
    publisher: &Publisher,
) -> Result<Vec<(TaskId, String)>, StoreError> {
    let store = &publisher.store;
    let mut waiting = Vec::new();
    if !store.written().has_parked()? {
        return Ok(waiting);
    }
    let _turn = DELIVERING.lock().unwrap_or_else(PoisonError::into_inner);
    for id in tasks.filter(|&id| loaded.sweep.has_outputs(id)) {
        let Some(delivery) = store.written().parked_of::<Delivery>(&loaded.identities.of(id))? else { continue };
        if !delivery.base.is_dir() {
            waiting.push((id, format!("the folder {} is gone", delivery.base.display())));
            continue;
        }
        // Somebody has removed it, and so the review finds the task's outputs missing.
        let published =
            if delivery.folder.is_dir() { publisher.publish(&delivery) } else { Ok(delivery.files.clone()) };
        match published {
            Ok(files) => {
                store.written().delivered(&delivery.task, &files)?;
                fs::remove_dir_all(&delivery.folder).ok();
            }
            Err(error) => waiting.push((id, error.to_string())),
        }
    }
    Ok(waiting)
}

/// Removes the files of parked results that have been given up. No attempt may be being collected.
pub(crate) fn sweep_up(store: &Store) -> Result<(), StoreError> {
    let wanted = BTreeSet::from_iter(
        store
            .written()
            .parked::<Delivery>()?
            .into_iter()
            .map(|delivery| delivery.folder.file_name().map(ToOwned::to_owned)),
    );
    for entry in fs::read_dir(folder(store.home())).into_iter().flatten().flatten() {
        if !wanted.contains(&Some(entry.file_name())) {
            fs::remove_dir_all(entry.path()).ok();
        }
    }
    Ok(())
}
