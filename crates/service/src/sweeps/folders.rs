//! The folders that a sweep's tasks are described in, and what follows when one is moved while the sweep is live.

use std::fs::{self, File};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::Arc;
use std::time::{Duration, UNIX_EPOCH};

use gleaner_model::{SweepId, mirror, normalize};
use gleaner_protocol::nanoseconds;
use gleaner_spec::Sweep;
use gleaner_store::{Digest, FolderMark, Store, StoreError};
use tracing::{debug, warn};

use crate::data::inputs::{InputSnapshot, stashed_path};
use crate::data::intermediates::Intermediate;
use crate::data::scratch::Scratch;
use crate::events::{ClientRequest, Event};
use crate::provenance::{carry_over_files, carry_over_from};
use crate::queries::View;
use crate::submit::reopen::reopen;
use crate::submit::revision::{Intent, SweepCopy};
use crate::submit::version::LoadedSweep;
use crate::sweeps::live::Fault;
use crate::{Service, ServiceError, blocking};

const LOOK_AGAIN_AFTER: Duration = Duration::from_secs(1);

/// A folder's inode and time of birth, which a move leaves as they are.
pub(crate) fn mark_of(folder: &Path) -> Option<FolderMark> {
    let metadata = fs::metadata(folder).ok()?;
    let born = metadata.created().ok()?.duration_since(UNIX_EPOCH).ok()?;
    Some((metadata.ino().cast_signed(), nanoseconds(born.as_secs().cast_signed(), born.subsec_nanos().into())?))
}

/// The commit that the git repository round the folder is at, if there is one.
pub(crate) fn git_commit(folder: &Path) -> Option<String> {
    mirror::ancestors(folder).find(|holder| holder.join(".git").exists())?;
    let mut git = Command::new("git");
    git.args(["rev-parse", "--verify", "--quiet", "HEAD"]).current_dir(folder).stdin(Stdio::null());
    let done =
        git.env_remove("GIT_DIR").env_remove("GIT_WORK_TREE").output().ok().filter(|done| done.status.success())?;
    Some(String::from_utf8_lossy(&done.stdout).trim().into())
}

/// Each of a sweep's folders, held open so that it can be found again.
pub(crate) struct Folders(Vec<(Arc<Path>, Option<File>)>);

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum FolderState {
    InPlace,
    Moved { from: PathBuf, to: PathBuf },
    Gone(PathBuf),
}

impl Folders {
    pub(crate) fn of(sweep: &Sweep) -> Self {
        Self(sweep.folders().into_iter().map(|path| (path.clone(), File::open(path).ok())).collect())
    }

    pub(crate) fn paths(&self) -> impl Iterator<Item = &Path> {
        self.0.iter().map(|(path, _)| &**path)
    }

    /// Where the first folder is that is not in its place.
    pub(crate) fn state(&self) -> FolderState {
        let is_at = |handle: &File, path: &Path| match (handle.metadata(), fs::metadata(path)) {
            (Ok(own), Ok(found)) => (own.dev(), own.ino()) == (found.dev(), found.ino()),
            _ => false,
        };
        for (path, handle) in &self.0 {
            if let Some(handle) = handle.as_ref().filter(|handle| !is_at(handle, path))
                && let Some(to) = path_of(handle).filter(|to| is_at(handle, to))
            {
                return FolderState::Moved { from: path.to_path_buf(), to };
            }
            if !path.is_dir() {
                return FolderState::Gone(path.to_path_buf());
            }
        }
        FolderState::InPlace
    }
}

#[cfg(target_os = "linux")]
fn path_of(handle: &File) -> Option<PathBuf> {
    use std::os::fd::AsRawFd;
    fs::read_link(format!("/proc/self/fd/{}", handle.as_raw_fd())).ok()
}

#[cfg(not(target_os = "linux"))]
fn path_of(_: &File) -> Option<PathBuf> {
    None
}

pub(crate) fn advice_for(gone: &Path) -> String {
    format!("the folder {} is gone; move it back, or run the same command in its new place", gone.display())
}

/// Looks for a sweep's folder until the sweep has followed it, it is back, or the sweep is over.
pub(crate) async fn await_folder(service: Service, id: SweepId) {
    loop {
        match service.exclusively(async move |service| follow_folder(&service, id, Vec::new()).await).await {
            Ok(false) => tokio::time::sleep(LOOK_AGAIN_AFTER).await,
            Ok(true) | Err(ServiceError::Stopping) => return,
            Err(error) => return warn!(%error, "cannot look for a sweep's folder"),
        }
    }
}

/// Lets the live sweeps follow their folders, which may now be among the `candidates`. Hold the revision lock.
pub(crate) async fn follow_folders(service: &Service, candidates: Vec<PathBuf>) -> Result<(), ServiceError> {
    for id in service.query(|view| view.sweeps.ids()).await? {
        follow_folder(service, id, candidates.clone()).await?;
    }
    Ok(())
}

/// Returns false while the sweep is live and its folder is gone. Hold the revision lock.
async fn follow_folder(service: &Service, id: SweepId, candidates: Vec<PathBuf>) -> Result<bool, ServiceError> {
    let look = move |view: &View| {
        let live = view.sweeps.get(id).filter(|live| !live.is_ending())?;
        Some((live.version().clone(), *live.folder_state() != FolderState::InPlace))
    };
    let Some((version, was_away)) = service.query(look).await? else { return Ok(true) };
    let store = service.store.clone();
    let folder_state = blocking(move || search(&version.folders, &candidates, &store)).await?;
    let route = match folder_state.clone() {
        FolderState::InPlace if !was_away => return Ok(true),
        FolderState::Gone(_) => return Ok(false),
        FolderState::InPlace => None,
        FolderState::Moved { from, to } => Some((from, to)),
    };
    // No result may be stored under the old folder once those that are there have been carried over.
    service.request(|reply| ClientRequest::HoldForFolder(id, folder_state, reply)).await?;
    if let Err(error) = reopen(service, id, Intent::Follow(route), None, Vec::new()).await {
        service.post(Event::SweepFailed(
            id,
            Fault::new(format!(
                "it could not follow its folder: {error}; the same command in the new place does what is left"
            )),
        ));
    }
    Ok(true)
}

/// A service that has been restarted holds no moved folder open, but the store knows it by its mark.
fn search(folders: &Folders, candidates: &[PathBuf], store: &Store) -> Result<FolderState, StoreError> {
    let folder_state = folders.state();
    if let FolderState::Gone(from) = &folder_state {
        let known = store.outputs().folders()?;
        let is_it =
            |to: &PathBuf| mark_of(to).is_some_and(|mark| known.contains(&(from.display().to_string(), Some(mark))));
        if let Some(to) = candidates.iter().filter_map(|folder| folder.canonicalize().ok()).find(is_it) {
            return Ok(FolderState::Moved { from: from.clone(), to });
        }
    }
    Ok(folder_state)
}

/// Where a folder of the sweep is, now that `from` has become `to`.
fn moved(folder: &Path, (from, to): (&Path, &Path)) -> Option<PathBuf> {
    folder.strip_prefix(from).ok().map(|inside| normalize(&to.join(inside)))
}

/// Gives the sweep in its new place all that it had in the old one: its results, and its files on hosts. Returns the
/// snapshot of its inputs.
pub(crate) fn move_results(
    former: &SweepCopy,
    loaded: &LoadedSweep,
    route: (&Path, &Path),
    store: &Store,
    renamed: &mut Vec<(Digest, Digest)>,
) -> Result<InputSnapshot, StoreError> {
    let sweep = former.record.id;
    carry_over_files(route, true, store)?;
    store.outputs().move_replaceable(sweep, &route.0.to_string_lossy(), &route.1.to_string_lossy())?;
    for folder in former.loaded.sweep.folders() {
        if let Some(to) = moved(&folder, route) {
            carry_over_from(loaded, (&folder, &to), true, store, renamed)?;
        }
    }
    for id in loaded.sweep.workload.tasks().filter(|_| loaded.sweep.keeps_files_remote()) {
        for mut file in store.intermediates().of::<Intermediate>(sweep, &former.loaded.identities.of(id))? {
            file.maker = loaded.identities.of(id);
            file.path = moved(file.path.as_ref(), route).map_or(file.path, |path| path.display().to_string());
            store.intermediates().add(sweep, &file.path, &file.maker, &file)?;
        }
    }
    // If the intermediate files that are held here cannot be moved, their tasks run again.
    let stash = Scratch::of(store.home(), sweep).stash();
    if let Err(error) =
        gleaner_protocol::move_atomically(&stashed_path(&stash, route.0), &stashed_path(&stash, route.1))
    {
        debug!(sweep = %former.record.name, %error, "no stashed intermediate files were moved");
    }
    let mut snapshot = former.inputs.as_ref().map(|inputs| inputs.snapshot()).unwrap_or_default();
    for ((base, ..), _) in &mut snapshot {
        *base = moved(base, route).map_or(base.clone(), Into::into);
    }
    Ok(snapshot)
}
