//! What a task gets for an input: the user's own files, and exactly what its suppliers wrote.
//!
//! What tasks wrote is listed from the store and not from the disk. So a file that an earlier sweep left is never
//! among them, and one that has been removed is missed.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use gleaner_model::{Bytes, FileRef, Task, TaskFolder, TaskId, is_cache, normalize};
use gleaner_protocol::EntryKind;
use gleaner_store::{Digest, Fingerprint, OutputFile, PublishStage, Store, StoreError};
use gleaner_transport::RequestError;

use crate::data::fetch::store_failure;
use crate::data::inputs::{InputEntries, InputEntry, SweepInputs, input_key, not_outputs, stashed_path, unreadable};
use crate::data::project::Project;
use crate::provenance::is_in_place;
use crate::submit::version::LoadedSweep;

/// The state of an input that names nothing here.
pub(crate) const ABSENT: &str = "absent";

/// The name of the input that stands for all that a task in a project gets from the tasks that it waits for.
pub(crate) const SUPPLIED_IN_PROJECT: &str = ".";

/// Finds the inputs of one task.
pub(crate) struct TaskInputs<'a> {
    pub(crate) loaded: &'a LoadedSweep,
    pub(crate) store: &'a Store,
    pub(crate) inputs: &'a SweepInputs,
    pub(crate) id: TaskId,
    pub(crate) task: &'a Task,
}

/// Why a task cannot have an input.
#[derive(Debug, thiserror::Error)]
pub(crate) enum InputError {
    #[error("the input `{0}` does not exist; create it, or correct its path")]
    Missing(String),
    #[error(
        "its input `{0}` has been changed since it was written; run again with --keep to use it as it is, \
         or with --force to have it made again"
    )]
    Edited(String),
    /// The input cannot be read, or no copy of it can be made. The error names it.
    #[error(transparent)]
    Unreadable(#[from] io::Error),
    /// The file that the task `maker` wrote is gone, so that task has to run again.
    #[error("its input `{path}` has been removed")]
    Removed { path: String, maker: Digest },
    #[error(transparent)]
    Store(#[from] StoreError),
}

impl From<InputError> for RequestError {
    fn from(error: InputError) -> Self {
        match error {
            InputError::Unreadable(error) => error.into(),
            InputError::Store(error) => store_failure(error),
            other => Self::Failed(other.to_string()),
        }
    }
}

/// All that one input stands for.
#[derive(Default)]
pub(crate) struct GatheredInput {
    /// The user's files and the suppliers' published ones, sorted by path.
    pub(crate) items: InputEntries,
    /// What suppliers wrote and did not download, as far as it waits here and not on a host.
    pub(crate) stashed: Vec<InputEntry>,
    /// The hash of each output that is not downloaded, by its path from the task's folder.
    fingerprints: Vec<(String, String)>,
    /// Files that the input covers, and that tasks of other sweeps wrote.
    pub(crate) leftovers: Vec<String>,
}

impl TaskInputs<'_> {
    /// What the input stands for. An input that tasks write is looked for once, until `SweepInputs::forget_products`.
    pub(crate) fn gather(&self, input: &FileRef) -> Result<Arc<GatheredInput>, InputError> {
        if !self.loaded.sweep.is_product(self.task, input) {
            let items = self.inputs.find_given(self.task, input, self.loaded, self.store)?;
            return Ok(GatheredInput { items, ..GatheredInput::default() }.into());
        }
        self.inputs
            .gathered
            .get_or_try_insert(input_key(self.task, input), || self.gather_products(input).map(Arc::new))
    }

    /// The task's project, if it runs in one.
    pub(crate) fn project(&self) -> Result<Option<Arc<Project>>, InputError> {
        let project = || Project::of(&self.task.base, self.loaded, self.inputs, self.store);
        Ok((self.task.folder == TaskFolder::Project).then(project).transpose()?)
    }

    /// What was written in the task's project by the tasks that it waits for, and by those that they wait for. `None` if it
    /// has no project or waits for no task.
    pub(crate) fn supplied_in_project(&self) -> Result<Option<Arc<GatheredInput>>, InputError> {
        let LoadedSweep { sweep, identities } = self.loaded;
        let gates = sweep.supplier_graph().awaited_by(self.id);
        if self.task.folder != TaskFolder::Project || gates.is_empty() {
            return Ok(None);
        }
        let gather = || {
            let mut suppliers = BTreeSet::new();
            let mut readers = vec![self.id];
            while let Some(reader) = readers.pop() {
                readers.extend(sweep.suppliers(reader).iter().filter(|&&supplier| suppliers.insert(supplier)));
            }
            let mut items = BTreeMap::new();
            for supplier in suppliers {
                for file in self.store.outputs().of_task(&identities.of(supplier))? {
                    let inside = Path::new(&file.stamp.path).strip_prefix(&self.task.base).ok();
                    if let Some(path) = inside.and_then(Path::to_str).filter(|_| file.stage != PublishStage::Arriving) {
                        items.insert(path.to_owned(), self.supplied(&file, path.into())?);
                    }
                }
            }
            Ok(GatheredInput { items: items.into_values().collect(), ..GatheredInput::default() }.into())
        };
        // Tasks that wait at the same gates get the same files.
        let key = (self.task.base.clone(), FileRef::literal(format!("\0{gates:?}")), Vec::new());
        self.inputs.gathered.get_or_try_insert(key, gather).map(Some)
    }

    fn gather_products(&self, input: &FileRef) -> Result<GatheredInput, InputError> {
        let task = self.task;
        let identities = &self.loaded.identities;
        let whole = input.under(&task.base);
        let root = normalize(&task.base.join(input.root()));
        // A file's path from the task's folder.
        let name = |path: &str| match Path::new(path).strip_prefix(&root) {
            Ok(inside) => Path::new(input.root()).join(inside).to_string_lossy().trim_end_matches('/').to_owned(),
            Err(_) => input.root().to_owned(),
        };
        let mut written =
            self.store.outputs().with_prefix(&normalize(&task.base.join(input.fixed_start())).to_string_lossy())?;
        written.retain(|file| whole.covers(&file.stamp.path));
        let own = identities.of(self.id);
        let is_supplier = |maker: &Digest| *maker != own && identities.contains(maker);
        let (supplied, others): (Vec<_>, Vec<_>) =
            written.iter().partition(|file| file.stage != PublishStage::Arriving && is_supplier(&file.task));

        let mut remote = Vec::new();
        if self.loaded.sweep.keeps_files_remote() {
            remote = self.store.intermediates().fingerprints_at(&root.to_string_lossy())?;
            remote.retain(|Fingerprint { path, maker, .. }| {
                (whole.covers(path) || whole.reaches_into(path) || root.starts_with(path))
                    && maker.as_ref().is_none_or(is_supplier)
                    // The maker's latest result may have been downloaded, before `<files>` was changed.
                    && !supplied.iter().any(|file| Path::new(&file.stamp.path).starts_with(path))
                    && self.loaded.sweep.placement(task, &FileRef::literal(path)).is_some_and(|file| !file.download)
            });
        }

        // A file of the user's inside a supplier's folder or glob would pass for part of that.
        let mut of_tasks = TaskPaths::default();
        // A leftover that has been edited is still one, as a run from nothing would not have it.
        let is_a_tasks = |file: &&OutputFile| file.task != own || file.stage != PublishStage::Kept && is_in_place(file);
        for file in written.iter().filter(|file| !file.is_folder()).filter(is_a_tasks) {
            of_tasks.paths.insert(PathBuf::from(&file.stamp.path));
        }
        of_tasks.paths.extend(remote.iter().map(|output| PathBuf::from(&output.path)));
        for file in &supplied {
            of_tasks.add_output_of(file);
        }
        let is_the_users = |path: &Path| {
            !of_tasks.covers(path) || !input.is_glob && path == root && written.is_empty() && remote.is_empty()
        };
        let users = self.inputs.find(task, input, is_the_users)?;
        let users = users.iter().filter(|item| is_the_users(&normalize(&task.base.join(&item.path))));
        let mut items = BTreeMap::from_iter(users.map(|item| (item.path.clone(), item.clone())));
        for file in &supplied {
            let item = self.supplied(file, name(&file.stamp.path))?;
            items.insert(item.path.clone(), item);
        }
        let is_left_out = |file: &&&OutputFile| {
            file.task != own && (file.is_folder() || !items.contains_key(&name(&file.stamp.path)))
        };
        let others = Vec::from_iter(others.iter().filter(|file| !is_supplier(&file.task)).filter(is_left_out));
        for file in others.iter().rev() {
            drop_folders_left_empty(&mut items, &name(&file.stamp.path), input.root());
        }

        let is_left_over = |file: &&&OutputFile| !file.is_folder() && Path::new(&file.stamp.path).exists();
        Ok(GatheredInput {
            items: items.into_values().collect(),
            stashed: self.stashed(input, &remote)?,
            fingerprints: remote
                .iter()
                .map(|output| (name(&output.path), blake3::Hash::from(output.hash).to_string()))
                .collect(),
            leftovers: others.into_iter().filter(is_left_over).map(|file| name(&file.stamp.path)).collect(),
        })
    }

    /// The files of the input that are stashed here for those of the suppliers' outputs that are not downloaded.
    fn stashed(&self, input: &FileRef, remote: &[Fingerprint]) -> io::Result<Vec<InputEntry>> {
        let Some(folder) = self.inputs.stash().filter(|_| !remote.is_empty()) else { return Ok(Vec::new()) };
        let is_supplied =
            |file: &Path| remote.iter().any(|it| file.starts_with(stashed_path(&folder, it.path.as_ref())));
        self.inputs.take_from(input, &stashed_path(&folder, &self.task.base), is_supplied)
    }

    /// A supplier's file as an input at `path`. Where no copy is wanted, the file counts as it was written, whatever
    /// has become of it.
    fn supplied(&self, file: &OutputFile, path: String) -> Result<InputEntry, InputError> {
        if file.is_folder() {
            return Ok(InputEntry { path, kind: EntryKind::Folder, hash: String::new() });
        }
        if let (None, Some(hash)) = (self.inputs.stash(), &file.content) {
            let kind =
                EntryKind::File { size: Bytes(file.stamp.size.cast_unsigned()), executable: false, modified: None };
            return Ok(InputEntry { path, kind, hash: hash.clone() });
        }
        match self.inputs.take(&path, file.stamp.path.as_ref()) {
            Ok(Some(item)) if file.content.as_ref().is_none_or(|hash| *hash == item.hash) => Ok(item),
            Ok(_) => Err(InputError::Edited(path)),
            Err(error) if error.kind() == ErrorKind::NotFound => Err(InputError::Removed { path, maker: file.task }),
            Err(error) => Err(unreadable(&path, error).into()),
        }
    }

    /// The input's part of the task's provenance: the hash of its one file, or of the names and hashes of its files.
    pub(crate) fn state(&self, input: &FileRef) -> Result<String, InputError> {
        let key = input_key(self.task, input);
        if let Some(state) = self.inputs.states.get(&key) {
            return Ok(state);
        }
        let gathered = self.gather(input)?;
        let state = self.state_of(input, &gathered.items, &gathered.fingerprints)?;
        if gathered.items.len() > 1 {
            self.inputs.states.insert(key, state.clone());
        }
        Ok(state)
    }

    /// The state of an input that has these items, and `more` files by their paths and hashes. The files behind a state
    /// that stands for several are stored, so that a change can be told by name.
    pub(crate) fn state_of(
        &self,
        input: &FileRef,
        items: &[InputEntry],
        more: &[(String, String)],
    ) -> Result<String, InputError> {
        let counts = |item: &&InputEntry| {
            item.kind != EntryKind::Folder && !Path::new(&item.path).strip_prefix(input.root()).is_ok_and(is_cache)
        };
        let files = not_outputs(items, self.task).filter(counts).map(|item| (&item.path, &item.hash));
        let files = BTreeMap::from_iter(files.chain(more.iter().map(|(path, hash)| (path, hash))));
        match files.get(&input.path) {
            _ if files.is_empty() => Ok(ABSENT.into()),
            Some(&hash) if files.len() == 1 => Ok(hash.clone()),
            _ => {
                let mut hasher = blake3::Hasher::new();
                for (path, hash) in &files {
                    hasher.update(path.as_bytes()).update(b"\0").update(hash.as_bytes());
                }
                let state = hasher.finalize().to_string();
                self.store.results().add_listing(&state, &files)?;
                Ok(state)
            }
        }
    }
}

/// The paths that are tasks' and not the user's.
#[derive(Default)]
struct TaskPaths {
    paths: BTreeSet<PathBuf>,
    /// Suppliers' globs, by the folder that each begins in.
    globs: BTreeMap<PathBuf, BTreeSet<FileRef>>,
}

impl TaskPaths {
    fn add_output_of(&mut self, file: &OutputFile) {
        match &file.output {
            Some(output) if !Path::new(&file.stamp.path).starts_with(output) => {
                let glob = FileRef { path: output.clone(), is_glob: true };
                self.globs.entry(glob.root().into()).or_default().insert(glob);
            }
            output => {
                self.paths.insert(output.as_ref().unwrap_or(&file.stamp.path).into());
            }
        }
    }

    fn covers(&self, path: &Path) -> bool {
        path.ancestors().any(|holder| {
            let matches = |globs: &BTreeSet<FileRef>| globs.iter().any(|glob| glob.covers(&path.to_string_lossy()));
            self.paths.contains(holder) || self.globs.get(holder).is_some_and(matches)
        })
    }
}

/// Removes the folders between `root` and the leftover that hold nothing else, as those are leftovers too.
fn drop_folders_left_empty(items: &mut BTreeMap<String, InputEntry>, leftover: &str, root: &str) {
    for folder in Path::new(leftover).ancestors().filter_map(Path::to_str).take_while(|&folder| folder != root) {
        let inside = format!("{folder}/");
        let is_empty = items.range(inside.clone()..).next().is_none_or(|(path, _)| !path.starts_with(&inside));
        if is_empty && items.get(folder).is_some_and(|item| item.kind == EntryKind::Folder) {
            items.remove(folder);
        }
    }
}
