//! The folders that a sweep's tasks are described in, and what follows when one is moved while the sweep is live.

use std::fs::{self, File};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::Arc;
use std::time::{Duration, UNIX_EPOCH};

use gleaner_model::{SweepId, normalize};
use gleaner_protocol::nanoseconds;
use gleaner_spec::Sweep;
use gleaner_store::{Digest, FolderMark, Store, StoreError};

use crate::core::Core;
use crate::data::inputs::{Snapshot, held_path};
use crate::data::intermediates::Intermediate;
use crate::data::scratch::Scratch;
use crate::provenance::{carry_over_files, carry_over_from};
use crate::submit::revision::{Former, Intent};
use crate::submit::version::Loaded;
use crate::sweeps::ending::Check;
use crate::{Service, ServiceError, blocking};

const LOOK_AGAIN_AFTER: Duration = Duration::from_secs(1);

pub(crate) fn mark_of(folder: &Path) -> Option<FolderMark> {
    let metadata = fs::metadata(folder).ok()?;
    let born = metadata.created().ok()?.duration_since(UNIX_EPOCH).ok()?;
    Some((metadata.ino().cast_signed(), nanoseconds(born.as_secs().cast_signed(), born.subsec_nanos().into())?))
}

/// The commit that the git repository round the folder is at, if there is one.
pub(crate) fn git_commit(folder: &Path) -> Option<String> {
    folder.ancestors().find(|holder| holder.join(".git").exists())?;
    let mut git = Command::new("git");
    git.args(["rev-parse", "--verify", "--quiet", "HEAD"]).current_dir(folder).stdin(Stdio::null());
    let done =
        git.env_remove("GIT_DIR").env_remove("GIT_WORK_TREE").output().ok().filter(|done| done.status.success())?;
    Some(String::from_utf8_lossy(&done.stdout).trim().into())
}

/// Each of a sweep's folders, held open so that it can be found again.
pub(crate) struct Folders(Vec<(Arc<Path>, Option<File>)>);

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Whereabouts {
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

    /// Of the first that is not in its place.
    pub(crate) fn whereabouts(&self) -> Whereabouts {
        let is_at = |handle: &File, path: &Path| match (handle.metadata(), fs::metadata(path)) {
            (Ok(own), Ok(found)) => (own.dev(), own.ino()) == (found.dev(), found.ino()),
            _ => false,
        };
        for (path, handle) in &self.0 {
            if let Some(handle) = handle.as_ref().filter(|handle| !is_at(handle, path))
                && let Some(to) = path_of(handle).filter(|to| is_at(handle, to))
            {
                return Whereabouts::Moved { from: path.to_path_buf(), to };
            }
            if !path.is_dir() {
                return Whereabouts::Gone(path.to_path_buf());
            }
        }
        Whereabouts::InPlace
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

impl Core {
    /// Holds the sweep until it has followed its folder, or that is back.
    pub(crate) fn look_for_folder(&mut self, id: SweepId, whereabouts: Whereabouts) {
        let Some(live) = self.sweeps.get_mut(&id).filter(|live| !live.is_ending) else { return };
        let was_in_place = live.whereabouts == Whereabouts::InPlace;
        if whereabouts == Whereabouts::InPlace || !was_in_place {
            return;
        }
        live.whereabouts = whereabouts.clone();
        self.dispatcher.handle_pause(id, true, self.clock());
        if let Whereabouts::Gone(folder) = whereabouts {
            self.note(id, format!("Paused: {}", advice_for(&folder)));
        }
        let service = self.service.clone();
        tokio::spawn(async move {
            while service
                .in_turn(async move |service| service.follow_folder(id, Vec::new()).await)
                .await
                .is_ok_and(|is_found| !is_found)
            {
                tokio::time::sleep(LOOK_AGAIN_AFTER).await;
            }
        });
    }
}

pub(crate) fn advice_for(gone: &Path) -> String {
    format!("the folder {} is gone; move it back, or run the same command in its new place", gone.display())
}

impl Service {
    /// Lets the live sweeps follow their folders, which may now be among those `here`. It is to be called in turn.
    pub(crate) async fn follow_folders(&self, here: Vec<PathBuf>) -> Result<(), ServiceError> {
        for id in self.call(|core| Ok(Vec::from_iter(core.sweeps.keys().copied()))).await? {
            self.follow_folder(id, here.clone()).await?;
        }
        Ok(())
    }

    /// False while the sweep is live and its folder is gone. It is to be called in turn.
    async fn follow_folder(&self, id: SweepId, here: Vec<PathBuf>) -> Result<bool, ServiceError> {
        let look = move |core: &mut Core| {
            let live = core.sweeps.get(&id).filter(|live| !live.is_ending);
            Ok(live.map(|live| (live.edition.clone(), live.whereabouts != Whereabouts::InPlace)))
        };
        let Some((edition, was_lost)) = self.call(look).await? else { return Ok(true) };
        let store = self.store.clone();
        let whereabouts = blocking(move || -> Result<_, StoreError> {
            let whereabouts = edition.folders.whereabouts();
            // A service that has been restarted holds nothing open, but the store knows the folder by its mark.
            if let Whereabouts::Gone(from) = &whereabouts {
                let known = store.written().folders()?;
                let is_it = |to: &PathBuf| {
                    mark_of(to).is_some_and(|mark| known.contains(&(from.display().to_string(), Some(mark))))
                };
                if let Some(to) = here.iter().filter_map(|folder| folder.canonicalize().ok()).find(is_it) {
                    return Ok(Whereabouts::Moved { from: from.clone(), to });
                }
            }
            Ok(whereabouts)
        })
        .await?;
        let intent = match whereabouts.clone() {
            Whereabouts::InPlace if !was_lost => return Ok(true),
            Whereabouts::Gone(_) => return Ok(false),
            Whereabouts::InPlace => None,
            Whereabouts::Moved { from, to } => Some((from, to)),
        };
        // No result may be stored under the old folder once those that are there have been carried over.
        self.change(move |core| {
            if let Some(live) = core.sweeps.get_mut(&id).filter(|_| whereabouts != Whereabouts::InPlace) {
                live.whereabouts = whereabouts;
            }
            Ok(())
        })
        .await?;
        if let Err(error) = self.reopen(id, || Intent::Follow(intent.clone()), None, Vec::new()).await {
            let fault = format!("it could not follow its folder: {error}");
            self.post(move |core| {
                if let Some(live) = core.sweeps.get_mut(&id) {
                    (live.fault, live.check) = (Some((fault, false)), Check::Due);
                }
            });
        }
        Ok(true)
    }
}

/// Where a folder of the sweep is, now that `from` has become `to`.
fn moved(folder: &Path, (from, to): (&Path, &Path)) -> Option<PathBuf> {
    folder.strip_prefix(from).ok().map(|inside| normalize(&to.join(inside)))
}

/// Gives the sweep in its new place all that it had in the old one: its results, and its files on hosts. Returns the
/// snapshot of its inputs.
pub(crate) fn move_belongings(
    former: &Former,
    loaded: &Loaded,
    route: (&Path, &Path),
    store: &Store,
    renamed: &mut Vec<(Digest, Digest)>,
) -> Result<Snapshot, StoreError> {
    let number = former.record.id;
    carry_over_files(route, true, store)?;
    store.written().move_replaceable(number, &route.0.to_string_lossy(), &route.1.to_string_lossy())?;
    for folder in former.loaded.sweep.folders() {
        if let Some(to) = moved(&folder, route) {
            carry_over_from(loaded, (&folder, &to), true, store, renamed)?;
        }
    }
    for id in loaded.sweep.workload.tasks().filter(|_| loaded.sweep.keeps_files_remote()) {
        for mut file in store.intermediates().of::<Intermediate>(number, &former.loaded.identities.of(id))? {
            file.maker = loaded.identities.of(id);
            file.path = moved(file.path.as_ref(), route).map_or(file.path, |path| path.display().to_string());
            store.intermediates().add(number, &file.path, &file.maker, &file)?;
        }
    }
    // If there are none, or they cannot be moved, their tasks run again.
    let held = Scratch::of(store.home(), number).held();
    gleaner_protocol::bring(&held_path(&held, route.0), &held_path(&held, route.1)).ok();
    let mut snapshot = former.inputs.as_ref().map(|inputs| inputs.snapshot()).unwrap_or_default();
    for ((base, ..), _) in &mut snapshot {
        *base = moved(base, route).map_or(base.clone(), Into::into);
    }
    Ok(snapshot)
}
