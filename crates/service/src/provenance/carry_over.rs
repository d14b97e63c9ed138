//! Results that a task has under another identity: from before its folder was moved or copied, or before a column that
//! it does not use was edited. Each is copied to the task as it is now, and is then examined like any other.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use gleaner_model::{FileRef, Provenance, ProvenanceEntry, Subject, Task, TaskFolder, TaskId, normalize};
use gleaner_store::{CarryOverTarget, Digest, OutputFile, Store, StoreError};

use super::named_by;
use super::output_state::is_in_place;
use crate::data::publish::PendingOutputs;
use crate::submit::version::LoadedSweep;
use crate::sweeps::folders::mark_of;

/// How many of the folders that were used last are looked for, as one of them may have been copied, or moved to another
/// disk.
const MOST_FOLDERS_TRIED: usize = 50;

/// Gives the sweep's tasks the results that they have under other identities. Says whether any task may have a result.
/// `renamed` is as for `carry_over_from`.
pub(super) fn carry_over(
    loaded: &LoadedSweep,
    store: &Store,
    renamed: &mut Vec<(Digest, Digest)>,
) -> Result<bool, StoreError> {
    let families = loaded.sweep.related_families();
    let known = store.outputs().folders()?;
    let mut has_past = store.results().has_any_family(&families)?;
    let projects = loaded.sweep.folders_of_kind(TaskFolder::Project);
    for folder in loaded.sweep.folders() {
        let mark = mark_of(&folder);
        // The folder was in this place when a sweep last used it.
        let is_settled = known
            .iter()
            .find(|(path, other)| *other == mark && (mark.is_some() || *folder == *Path::new(path)))
            .is_some_and(|(path, _)| *folder == *Path::new(path));
        for (position, (earlier, earlier_mark)) in known.iter().enumerate() {
            let is_the_same_folder = mark.is_some() && mark == *earlier_mark;
            if *folder == *Path::new(earlier) || !is_the_same_folder && position >= MOST_FOLDERS_TRIED {
                continue;
            }
            let here = folder.to_string_lossy();
            let there = families
                .iter()
                .filter_map(|family| Some(format!("{earlier}\n{}", family.strip_prefix(&*here)?.strip_prefix('\n')?)));
            let has_such_tasks = store.results().has_any_family(&there.collect())?;
            // A project is given whole, so whatever any sweep wrote in the folder that it was copied from matters.
            let is_a_new_project = !is_settled && projects.contains(&folder);
            if !is_the_same_folder && !has_such_tasks && !is_a_new_project {
                continue;
            }
            let route = (Path::new(earlier), &*folder);
            let is_a_new_copy = !is_settled && carry_over_files(route, is_the_same_folder, store)?;
            if has_such_tasks && (is_the_same_folder || is_a_new_copy || !Path::new(earlier).exists()) {
                has_past |= carry_over_from(loaded, route, is_the_same_folder, store, renamed)?;
            }
        }
    }
    if has_past && (loaded.sweep.related_families() != loaded.sweep.families() || store.results().has_bare_tasks()?) {
        carry_over_columns(loaded, store)?;
    }
    Ok(has_past)
}

/// Makes all that gleaner wrote in the folder `from` known as its own in `to`, whichever sweep it was of. Otherwise a
/// leftover would pass for a file of the user's there. Unless it is `certain` that this is the same folder, a file has
/// to be as it was written. Says whether any is.
pub(crate) fn carry_over_files((from, to): (&Path, &Path), certain: bool, store: &Store) -> Result<bool, StoreError> {
    let moved = FolderMove { from, to };
    let mut named = BTreeSet::new();
    let mut has_any = false;
    for old in store.outputs().with_prefix(&format!("{}/", from.display()))? {
        // The identity that its task would have there is not known, so it gets one that no task has.
        let file = moved.file(&old, blake3::keyed_hash(&old.task, to.as_os_str().as_encoded_bytes()).into());
        let known = store.outputs().at_path(&file.stamp.path)?;
        let has_come_along = is_in_place(&file);
        has_any |= has_come_along;
        if (has_come_along || certain && known.is_empty()) && !known.iter().any(is_in_place) {
            store.outputs().rewrite(&file)?;
            if named.insert(old.task) {
                store.results().copy_name(&old.task, &file.task)?;
            }
        }
    }
    Ok(has_any)
}

/// Gives the tasks in the folder `to` the results that they had in `from`. Unless it is `certain` that this is the same
/// folder, a task gets one only if its outputs have come along. Says whether there were any. Checkpoints are
/// the running service's to pass on, so their old and new identities are added to `renamed`.
pub(crate) fn carry_over_from(
    loaded: &LoadedSweep,
    (from, to): (&Path, &Path),
    certain: bool,
    store: &Store,
    renamed: &mut Vec<(Digest, Digest)>,
) -> Result<bool, StoreError> {
    let LoadedSweep { sweep, identities } = loaded;
    let saved = if certain && sweep.has_checkpoints() {
        store.sweeps().checkpoints::<serde::de::IgnoredAny>()?
    } else {
        BTreeMap::new()
    };
    let earlier = identities.altered(|task| if *task.base == *to { Task { base: from.into(), ..task } } else { task });
    let moved = FolderMove { from, to };
    let mut has_any = false;
    for (id, &earlier) in sweep.workload.tasks().zip(&*earlier) {
        let identity = identities.of(id);
        if earlier == identity {
            continue;
        }
        if saved.contains_key(&earlier) {
            renamed.push((earlier, identity));
        }
        if certain && sweep.is_split(id) {
            store.splits().move_ledger(&earlier, &identity)?;
        }
        let Some(result) = store.results().current(&earlier)? else { continue };
        // A folder can be moved back, and its tasks then have older results of their own.
        if store.results().latest(&identity)?.is_some_and(|own| own > result.id) {
            continue;
        }
        let files = Vec::from_iter(store.outputs().of_task(&earlier)?.iter().map(|file| moved.file(file, identity)));
        if !have_come_along(&files, certain, store)? {
            continue;
        }
        if !has_any {
            store.results().add_families(sweep.related_families())?;
        }
        has_any = true;
        let task = sweep.task(id);
        let parked = store.outputs().parked_of(&earlier)?.map(|outputs| moved.parked(&outputs, identity, &task));
        store.outputs().carry_over(&earlier, &target(loaded, id), &files, parked.as_ref())?;
        if let Some(hash) = result.provenance {
            let named = named_by(&task, None).on_host;
            let in_new_folder = |hash| store.results().provenance(&hash).map(|old| moved.provenance(old, &named));
            let kept_for = result.kept_for.map(in_new_folder).transpose()?;
            store.results().replace_provenance(&identity, &in_new_folder(hash)?, kept_for.as_ref())?;
            if sweep.is_split(id) {
                let mut contributions = store.splits().contributions(&identity)?;
                for it in &mut contributions {
                    it.provenance = moved.provenance(it.provenance.clone(), &named);
                    it.kept_for = it.kept_for.take().map(|kept| moved.provenance(kept, &named));
                }
                store.splits().set_contributions(&identity, &contributions)?;
            }
        }
        if sweep.keeps_files_remote() {
            for output in &task.outputs {
                let path = output.under(from).path;
                if let Some(old) = store.intermediates().fingerprints_at(&path)?.iter().find(|it| it.path == path) {
                    store.intermediates().set_fingerprint(&output.under(to).path, &old.hash, &identity)?;
                }
            }
        }
    }
    Ok(has_any)
}

/// Whether a result belongs to the new folder, in which it would have these `files`. If it is `certain` that the folder
/// is the same, it does unless another result has taken a file's place. Otherwise it needs files there, all as written.
fn have_come_along(files: &[OutputFile], certain: bool, store: &Store) -> Result<bool, StoreError> {
    let (in_place, missing): (Vec<_>, Vec<_>) =
        files.iter().filter(|file| file.stamp.is_local()).partition(|file| is_in_place(file));
    if !certain {
        return Ok(!in_place.is_empty() && missing.is_empty());
    }
    for file in missing {
        if store.outputs().at_path(&file.stamp.path)?.iter().any(is_in_place) {
            return Ok(false);
        }
    }
    Ok(true)
}

/// Gives each task that has no result one of a task that the sweep no longer has, and that differed from it only in
/// unused columns.
fn carry_over_columns(loaded: &LoadedSweep, store: &Store) -> Result<(), StoreError> {
    let LoadedSweep { sweep, identities } = loaded;
    // Rows that differ only in unused columns take what is there in turn.
    let mut spare = BTreeMap::<Digest, Vec<Digest>>::new();
    let mut taken = BTreeSet::new();
    for id in sweep.workload.tasks() {
        let identity = identities.of(id);
        if store.results().current(&identity)?.is_some() {
            continue;
        }
        let bare = identities.bare(id).unwrap_or(identity);
        let mut candidates = match spare.remove(&bare) {
            Some(rest) => rest,
            None => store.results().done_with_bare_task(&bare)?.into_iter().rev().collect(),
        };
        let had_several = candidates.len() > 1;
        if let Some(earlier) =
            std::iter::from_fn(|| candidates.pop()).find(|it| !identities.contains(it) && taken.insert(*it))
        {
            let task = sweep.task(id);
            let unmoved = FolderMove { from: &task.base, to: &task.base };
            let files = Vec::from_iter(
                store.outputs().of_task(&earlier)?.iter().map(|file| OutputFile { task: identity, ..file.clone() }),
            );
            let parked = store.outputs().parked_of(&earlier)?.map(|outputs| unmoved.parked(&outputs, identity, &task));
            store.outputs().carry_over(&earlier, &target(loaded, id), &files, parked.as_ref())?;
            if sweep.keeps_files_remote() {
                for output in &task.outputs {
                    store.intermediates().pass_on_fingerprints(&earlier, &identity, &output.under(&task.base).path)?;
                }
            }
        }
        if had_several {
            spare.insert(bare, candidates);
        }
    }
    Ok(())
}

fn target(LoadedSweep { sweep, identities }: &LoadedSweep, id: TaskId) -> CarryOverTarget {
    CarryOverTarget { task: identities.of(id), bare_task: identities.bare(id), name: sweep.name(id) }
}

/// Translates paths from a folder's old place to its new one.
struct FolderMove<'a> {
    from: &'a Path,
    to: &'a Path,
}

impl FolderMove<'_> {
    /// Where a path is now that was reached from the old folder, perhaps through `..`.
    fn path(&self, old: &Path) -> PathBuf {
        let inside = |(climbs, holder): (usize, &Path)| {
            Some(Path::new(&"../".repeat(climbs)).join(old.strip_prefix(holder).ok()?))
        };
        self.from.ancestors().enumerate().find_map(inside).map_or(old.into(), |path| normalize(&self.to.join(path)))
    }

    /// The new path, if the text is a path inside the old folder.
    fn inside(&self, text: &str) -> Option<String> {
        Path::new(text)
            .strip_prefix(self.from)
            .ok()
            .map(|inside| normalize(&self.to.join(inside)).display().to_string())
    }

    /// What was found through the task's folder is now found through the new one. `named` is what the task names now,
    /// which still has the old path if its command spells that out.
    fn provenance(&self, mut provenance: Provenance, named: &BTreeSet<Subject>) -> Provenance {
        for ProvenanceEntry { subject, seen } in provenance.0.iter_mut().filter(|part| !named.contains(&part.subject)) {
            let path = match subject {
                Subject::Program { name: path, .. }
                | Subject::File(path)
                | Subject::Folder(path)
                | Subject::Matches(path)
                | Subject::Resident(path) => path,
                Subject::Location(_) => &mut seen.state,
                _ => continue,
            };
            if let Some(new) = self.inside(path) {
                *path = new;
                seen.path = seen.path.take().map(|old| self.inside(&old).unwrap_or(old));
            }
        }
        provenance
    }

    /// The record of an output in the new folder, as a file of `task`.
    fn file(&self, old: &OutputFile, task: Digest) -> OutputFile {
        let mut file = OutputFile { task, ..old.clone() };
        if file.stamp.is_local() {
            file.stamp.path = self.path(old.stamp.path.as_ref()).display().to_string();
        } else if let Some((disk, place)) = old.stamp.path.split_once(':')
            && let Some(place) = self.inside(place).filter(|place| Path::new(place).exists())
        {
            // A disk on this machine can be inside the folder.
            file.stamp.path = format!("{disk}:{place}");
        }
        if let Some(output) = &old.output {
            let is_glob = old.stamp.is_local() && !Path::new(&old.stamp.path).starts_with(output);
            let new = if is_glob {
                // In a glob, the wildcards in a folder's name are escaped.
                let [from, to] =
                    [self.from, self.to].map(|base| FileRef { path: String::new(), is_glob: true }.under(base).path);
                FolderMove { from: from.as_ref(), to: to.as_ref() }.path(output.as_ref())
            } else {
                self.path(output.as_ref())
            };
            file.output = Some(new.display().to_string());
        }
        file
    }

    /// Parked outputs, bound for the new folder.
    fn parked(&self, old: &PendingOutputs, identity: Digest, task: &Task) -> PendingOutputs {
        PendingOutputs {
            pieces: old.pieces.iter().map(|(name, target)| (name.clone(), self.path(target))).collect(),
            files: old.files.iter().map(|file| self.file(file, identity)).collect(),
            overwritten: old.overwritten.clone(),
            ..PendingOutputs::new(identity, task, old.folder.clone())
        }
    }
}
