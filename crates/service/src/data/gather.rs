//! What a task gets for an input: the user's own files, and exactly what its suppliers wrote.
//!
//! What tasks wrote is listed from the store and not from the disk. So a file that an earlier sweep left is never
//! among them, and one that has been removed is missed.

use std::collections::{BTreeMap, BTreeSet};
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use gleaner_model::{Bytes, FileRef, Task, TaskId, is_cache, normalize};
use gleaner_protocol::EntryKind;
use gleaner_store::{Digest, PublishStage, Store, StoreError, Written};

use crate::data::inputs::{Found, Inputs, Item, held_path, not_outputs, search};
use crate::provenance::is_in_place;
use crate::submit::version::Loaded;

/// The state of an input that names nothing here.
pub(crate) const ABSENT: &str = "absent";

/// A task, looking at its inputs.
pub(crate) struct Reader<'a> {
    pub(crate) loaded: &'a Loaded,
    pub(crate) store: &'a Store,
    pub(crate) inputs: &'a Inputs,
    pub(crate) id: TaskId,
    pub(crate) task: &'a Task,
}

/// Why a task cannot have an input.
#[derive(Debug, thiserror::Error)]
pub(crate) enum Lack {
    #[error("{0}")]
    Unreadable(String),
    #[error("its input `{path}` has been removed")]
    Removed { path: String, maker: Digest },
    #[error(transparent)]
    Store(#[from] StoreError),
}

#[derive(Default)]
pub(crate) struct Gathered {
    pub(crate) items: Found,
    /// What suppliers wrote and did not download, as far as it waits here and not on a host.
    pub(crate) held: Vec<Item>,
    /// The hash of each output that is not downloaded, by its path from the task's folder.
    fingerprints: Vec<(String, String)>,
    /// Files that the input covers, and that tasks of other sweeps wrote.
    pub(crate) leftovers: Vec<String>,
}

impl Reader<'_> {
    pub(crate) fn gather(&self, input: &FileRef) -> Result<Arc<Gathered>, Lack> {
        if !self.loaded.sweep.is_product(self.task, input) {
            let items = self.inputs.find(self.task, input, |_| true).map_err(Lack::Unreadable)?;
            return Ok(Gathered { items, ..Gathered::default() }.into());
        }
        let mut known = self.inputs.gathered.lock();
        let key = search(self.task, input);
        if let Some(gathered) = known.get(&key) {
            return Ok(gathered.clone());
        }
        let gathered = Arc::new(self.gather_products(input)?);
        Ok(known.entry(key).or_insert(gathered).clone())
    }

    fn gather_products(&self, input: &FileRef) -> Result<Gathered, Lack> {
        let (task, identities) = (self.task, &self.loaded.identities);
        let whole = input.under(&task.base);
        let root = normalize(&task.base.join(input.root()));
        let name = |path: &str| match Path::new(path).strip_prefix(&root) {
            Ok(inside) => Path::new(input.root()).join(inside).to_string_lossy().trim_end_matches('/').to_owned(),
            Err(_) => input.root().to_owned(),
        };
        let mut written =
            self.store.written().from(&normalize(&task.base.join(input.fixed_start())).to_string_lossy())?;
        written.retain(|file| whole.covers(&file.stamp.path));
        let own = identities.of(self.id);
        let is_supplier = |maker: &Digest| *maker != own && identities.contains(maker);
        let (supplied, others): (Vec<_>, Vec<_>) =
            written.iter().partition(|file| file.stage != PublishStage::Arriving && is_supplier(&file.task));

        let mut remote = Vec::new();
        if self.loaded.sweep.keeps_files_remote() {
            remote = self.store.intermediates().fingerprints_at(&root.to_string_lossy())?;
            remote.retain(|(path, _, maker)| {
                (whole.covers(path) || whole.reaches_into(path) || root.starts_with(path))
                    && maker.as_ref().is_none_or(is_supplier)
                    // Its latest result may have been downloaded, before `<files>` was changed.
                    && !supplied.iter().any(|file| Path::new(&file.stamp.path).starts_with(path))
                    && self.loaded.sweep.custody(task, &FileRef::literal(path)).is_some_and(|file| !file.download)
            });
        }

        // A file of the user's inside a supplier's folder or glob would pass for part of that.
        let mut claims = Claims::default();
        // A leftover that has been edited is still one, as a run from nothing would not have it.
        let is_a_tasks = |file: &&Written| file.task != own || file.stage != PublishStage::Kept && is_in_place(file);
        for file in written.iter().filter(|file| !file.is_folder()).filter(is_a_tasks) {
            claims.paths.insert(PathBuf::from(&file.stamp.path));
        }
        claims.paths.extend(remote.iter().map(|(path, ..)| path.into()));
        supplied.iter().for_each(|file| claims.add_output_of(file));
        let is_the_users = |path: &Path| {
            !claims.covers(path) || !input.is_glob && path == root && written.is_empty() && remote.is_empty()
        };
        let users = self.inputs.find(task, input, is_the_users).map_err(Lack::Unreadable)?;
        let users = users.iter().filter(|item| is_the_users(&normalize(&task.base.join(&item.path))));
        let mut items = BTreeMap::from_iter(users.map(|item| (item.path.clone(), item.clone())));
        for file in &supplied {
            let item = self.supplied(file, name(&file.stamp.path))?;
            items.insert(item.path.clone(), item);
        }
        let is_left_out =
            |file: &&&Written| file.task != own && (file.is_folder() || !items.contains_key(&name(&file.stamp.path)));
        let others = Vec::from_iter(others.iter().filter(|file| !is_supplier(&file.task)).filter(is_left_out));
        for file in others.iter().rev() {
            drop_folders_left_empty(&mut items, &name(&file.stamp.path), input.root());
        }

        let mut held = Vec::new();
        if let Some(folder) = self.inputs.held().filter(|_| !remote.is_empty()) {
            let is_supplied =
                |file: &Path| remote.iter().any(|(path, ..)| file.starts_with(held_path(&folder, path.as_ref())));
            held =
                self.inputs.take_from(input, &held_path(&folder, &task.base), is_supplied).map_err(Lack::Unreadable)?;
        }
        let is_left_over = |file: &&&Written| !file.is_folder() && Path::new(&file.stamp.path).exists();
        Ok(Gathered {
            items: items.into_values().collect(),
            held,
            fingerprints: remote
                .iter()
                .map(|(path, hash, _)| (name(path), blake3::Hash::from(*hash).to_string()))
                .collect(),
            leftovers: others.into_iter().filter(is_left_over).map(|file| name(&file.stamp.path)).collect(),
        })
    }

    /// Where no copy is wanted, the file counts as it was written, whatever has become of it.
    fn supplied(&self, file: &Written, path: String) -> Result<Item, Lack> {
        if file.is_folder() {
            return Ok(Item { path, kind: EntryKind::Folder, hash: String::new() });
        }
        if let (None, Some(hash)) = (self.inputs.held(), &file.content) {
            let kind =
                EntryKind::File { size: Bytes(file.stamp.size.cast_unsigned()), executable: false, modified: None };
            return Ok(Item { path, kind, hash: hash.clone() });
        }
        match self.inputs.take(&path, file.stamp.path.as_ref()) {
            Ok(Some(item)) if file.content.as_ref().is_none_or(|hash| *hash == item.hash) => Ok(item),
            Ok(_) => Err(Lack::Unreadable(format!(
                "its input `{path}` has been changed since it was written; run again with --keep to use it as it is, \
                 or with --force to have it made again"
            ))),
            Err(error) if error.kind() == ErrorKind::NotFound => Err(Lack::Removed { path, maker: file.task }),
            Err(error) => Err(Lack::Unreadable(format!("cannot read the input `{path}`: {error}"))),
        }
    }

    /// The input's part of the task's provenance: the hash of its one file, or of the names and hashes of its files.
    pub(crate) fn state(&self, input: &FileRef) -> Result<String, Lack> {
        let key = search(self.task, input);
        if let Some(state) = self.inputs.states.lock().get(&key) {
            return Ok(state.clone());
        }
        let gathered = self.gather(input)?;
        let state = self.state_of(input, &gathered.items, &gathered.fingerprints)?;
        if gathered.items.len() > 1 {
            self.inputs.states.lock().insert(key, state.clone());
        }
        Ok(state)
    }

    /// The files behind a state that stands for several are stored, so that a change can be told by name.
    pub(crate) fn state_of(&self, input: &FileRef, items: &[Item], more: &[(String, String)]) -> Result<String, Lack> {
        let counts = |item: &&Item| {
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
struct Claims {
    paths: BTreeSet<PathBuf>,
    /// By the folder that each begins in.
    globs: BTreeMap<PathBuf, BTreeSet<FileRef>>,
}

impl Claims {
    fn add_output_of(&mut self, file: &Written) {
        match &file.output {
            Some(output) if !Path::new(&file.stamp.path).starts_with(output) => {
                let glob = FileRef { path: output.clone(), is_glob: true };
                self.globs.entry(glob.root().into()).or_default().insert(glob);
            }
            output => _ = self.paths.insert(output.as_ref().unwrap_or(&file.stamp.path).into()),
        }
    }

    fn covers(&self, path: &Path) -> bool {
        path.ancestors().any(|holder| {
            let mut globs = self.globs.get(holder).into_iter().flatten();
            self.paths.contains(holder) || globs.any(|glob| glob.covers(&path.to_string_lossy()))
        })
    }
}

/// A folder that holds only leftovers is one itself.
fn drop_folders_left_empty(items: &mut BTreeMap<String, Item>, leftover: &str, root: &str) {
    for folder in Path::new(leftover).ancestors().filter_map(Path::to_str).take_while(|&folder| folder != root) {
        let inside = format!("{folder}/");
        let is_empty = items.range(inside.clone()..).next().is_none_or(|(path, _)| !path.starts_with(&inside));
        if is_empty && items.get(folder).is_some_and(|item| item.kind == EntryKind::Folder) {
            items.remove(folder);
        }
    }
}
