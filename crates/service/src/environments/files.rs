//! An environment's files as a sweep has them. They are taken once, like inputs, so that every host builds what the
//! provenance records, even after an edit and a restart.

use std::collections::BTreeMap;
use std::io;
use std::path::Path;
use std::sync::Arc;

use gleaner_model::{FileRef, Observation, ProvenanceEntry, Subject, Task, normalize};
use gleaner_spec::{Problem, Recipe, RecipeFile, Sweep};
use gleaner_store::Store;

use crate::data::gather::{InputError, TaskInputs};
use crate::data::inputs::{InputEntries, InputEntry, InputKey, SweepInputs};

/// An environment is kept among the inputs under its file's name with this before it, which no input's name has.
const KEY_MARK: char = '\0';

pub(super) struct EnvironmentFiles {
    /// The environment's own file from the task's folder, or the address of its image.
    pub(super) name: String,
    pub(super) entries: InputEntries,
    /// A hash of the name and the files.
    pub(super) state: String,
    base: Arc<Path>,
}

impl EnvironmentFiles {
    /// The files of the task's environment, as they were when they were first asked for. `None` if it has none.
    pub(super) fn of(task: &Task, inputs: &SweepInputs, store: &Store) -> Result<Option<Self>, InputError> {
        let Some(written) = &task.environment else { return Ok(None) };
        let name = Recipe::main_file(&task.base, written);
        let key = (task.base.clone(), FileRef { path: format!("{KEY_MARK}{name}"), is_glob: false }, Vec::new());
        let entries = inputs.entries_or(key.clone(), || take(task, &name, inputs, store))?;
        let state = inputs.state_or(key, || state_of(&name, &entries, store))?;
        Ok(Some(Self { name, entries, state, base: task.base.clone() }))
    }

    /// The innermost folder that holds the task's folder and all the files. A build has its copy as `source`.
    pub(super) fn root(&self) -> &Path {
        let climbs = |entry: &InputEntry| entry.path.split('/').take_while(|&part| part == "..").count();
        let most = self.entries.iter().map(climbs).max().unwrap_or(0);
        self.base.ancestors().nth(most).unwrap_or(Path::new("/"))
    }

    /// Where a path from the task's folder is in a build. `root` is what `Self::root` gives.
    pub(super) fn place_of(&self, path: &str, root: &Path) -> String {
        let whole = normalize(&self.base.join(path));
        format!("source/{}", whole.strip_prefix(root).unwrap_or(&whole).display())
    }
}

fn take(task: &Task, name: &str, inputs: &SweepInputs, store: &Store) -> Result<InputEntries, InputError> {
    let recipe = Recipe::read(&task.base, name).map_err(|problem| {
        let place = problem.position.map(|position| format!("{position}: ")).unwrap_or_default();
        io::Error::other(format!("{place}{}", problem.message))
    })?;
    let mut entries = Vec::new();
    for (path, file) in recipe.files {
        let whole = normalize(&task.base.join(&path));
        let unreadable = |error: io::Error| {
            io::Error::new(error.kind(), format!("cannot read `{path}` for the environment {name}: {error}"))
        };
        let entry = match file {
            RecipeFile::Text(text) => Some(inputs.take_text(&path, &text)),
            RecipeFile::Withheld => Some(inputs.take_text(&path, "Not sent.\n")),
            // What a task has written inside a package's folder would change the environment at every run.
            RecipeFile::Unchanged
                if is_source(&path) || store.outputs().at_path(&whole.to_string_lossy())?.is_empty() =>
            {
                inputs.take(&path, &whole).transpose()
            }
            RecipeFile::Unchanged => None,
        };
        entries.extend(entry.transpose().map_err(unreadable)?);
    }
    Ok(entries.into())
}

/// Whether the file counts even if a task has made it, as an earlier sweep may make a wheel or an image.
fn is_source(path: &str) -> bool {
    [".py", ".whl", ".tar.gz", ".sif", ".simg", ".lock"].iter().any(|ending| path.ends_with(ending))
}

/// The files behind the state are stored, so that a change can be told by name.
fn state_of(name: &str, entries: &[InputEntry], store: &Store) -> Result<String, InputError> {
    let files = BTreeMap::from_iter(entries.iter().map(|entry| (&entry.path, &entry.hash)));
    let mut hasher = blake3::Hasher::new();
    hasher.update(name.as_bytes());
    for (path, hash) in &files {
        hasher.update(b"\0").update(path.as_bytes()).update(b"\0").update(hash.as_bytes());
    }
    let state = hasher.finalize().to_string();
    store.results().add_listing(&state, &files)?;
    Ok(state)
}

/// The environment's part of the task's provenance, if it has one.
pub(crate) fn environment_part(of: &TaskInputs) -> Result<Option<ProvenanceEntry>, InputError> {
    let part = |EnvironmentFiles { name, state, .. }| ProvenanceEntry {
        subject: Subject::Environment,
        seen: Observation { path: Some(name), ..Observation::of(state) },
    };
    Ok(EnvironmentFiles::of(of.task, of.inputs, of.store)?.map(part))
}

/// Takes the files of all the sweep's environments.
pub(crate) fn take_environments(sweep: &Sweep, inputs: &SweepInputs, store: &Store) -> Result<(), Problem> {
    for id in sweep.tasks_by_environment() {
        EnvironmentFiles::of(&sweep.task(id), inputs, store).map_err(|error| Problem::new(error.to_string()))?;
    }
    Ok(())
}

pub(crate) fn is_environment_key((_, input, _): &InputKey) -> bool {
    input.path.starts_with(KEY_MARK)
}
