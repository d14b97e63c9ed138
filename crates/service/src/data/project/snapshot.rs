//! Which of a project's files a sweep's tasks are given, and the role of each.
//!
//! A snapshot is the folder as a run from nothing would find it. So what the sweep's own tasks wrote in an earlier run
//! is left out, and a file of the user's that they replaced is there as it was. The same holds for the tasks of an
//! earlier form of their command.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::io::{self, ErrorKind};
use std::path::Path;

use gleaner_model::{FileRef, TaskFolder, code_ending};
use gleaner_protocol::EntryKind;
use gleaner_spec::relative_paths;
use gleaner_store::{OutputFile, PublishStage, Store, StoreError};

use super::Role;
use super::archive::{Archive, Contents};
use super::originals::Originals;
use super::selection::{IGNORE_FILE, Selection, unreadable};
use super::steps::{Step, Steps};
use crate::data::inputs::InputEntry;
use crate::provenance::is_in_place;
use crate::submit::version::LoadedSweep;

/// The endings of files that are mostly written to be read by people.
const PAPERWORK_ENDINGS: [&str; 8] = ["log", "out", "err", "md", "rst", "tex", "pdf", "html"];
/// The same for how names begin, if they do not end as code does.
const PAPERWORK_NAMES: [&str; 9] =
    ["result", "log.", "log_", "log-", "output", "notes", "readme", ".gitignore", IGNORE_FILE];
/// Files with these endings are plots and notebooks in some projects, and what tasks work on in others.
const PLOT_OR_DATA_ENDINGS: [&str; 5] = ["png", "svg", "jpg", "jpeg", "ipynb"];
const SECRETS_NAMED: usize = 3;

pub(super) struct Taken {
    /// Folders are among the essential entries.
    pub(super) entries: Vec<(Role, InputEntry)>,
    pub(super) omissions: Vec<String>,
}

/// Hashes the project's files. If there is a folder for `copies`, each is also put there under its hash.
pub(super) fn take(base: &Path, loaded: &LoadedSweep, copies: Option<&Path>, store: &Store) -> io::Result<Taken> {
    let named = loaded.sweep.files_named_in(base);
    let selection = Selection::of(base, &named, store.home())?;
    // This comes second, as an output is on record before it is in place.
    let outputs = TaskOutputs::in_project(base, loaded, store)?;
    let named = PathSet::from_iter(named.into_iter().cloned());
    let originals = Originals::of(store.home(), base);
    let mut archive = Archive::open(store.home(), base, copies)?;
    let mut secrets = selection.secrets.clone();
    let mut entries = Vec::new();
    let mut superseded = Vec::new();
    for (path, found) in &selection.files {
        let (file, found, is_product) = match outputs.origin(path, &originals) {
            Origin::Own => continue,
            Origin::Superseded => {
                superseded.push(path);
                continue;
            }
            Origin::Replaced => (originals.path_of(path), fs::metadata(originals.path_of(path))?, false),
            origin => (base.join(path), found.clone(), origin == Origin::OtherSweep),
        };
        let (hash, kind, contents) = match archive.take(&file, found) {
            Ok(taken) => taken,
            Err(error) if error.kind() == ErrorKind::NotFound && !file.exists() => continue,
            Err(error) if error.kind() == ErrorKind::PermissionDenied => {
                return Err(unreadable(&format!("{path}: {error}")));
            }
            Err(error) => {
                return Err(io::Error::new(error.kind(), format!("cannot copy `{path}` of the project: {error}")));
            }
        };
        if contents == Contents::PrivateKey && !named.has(path) && !selection.is_asked_for(path) {
            secrets.push(path.clone());
            continue;
        }
        let is_code = code_ending(path.as_ref()).is_some();
        let role = if is_product || selection.named_only.contains(path) {
            Role::Data
        } else if is_code {
            Role::Essential
        } else if loaded.sweep.was_read_from(&base.join(path)) || is_paperwork(path, contents) {
            Role::Paperwork
        } else if named.covers(path) || has_ending(path, &PLOT_OR_DATA_ENDINGS) {
            Role::Data
        } else {
            Role::Essential
        };
        entries.push((role, InputEntry { path: path.clone(), kind, hash }));
    }
    archive.close(selection.files.keys().map(|path| base.join(path)))?;

    let is_given = |path: &&String| !outputs.is_own(path) && !outputs.superseded.contains_key(*path);
    let mut folders = BTreeSet::from_iter(selection.folders.iter().filter(is_given).map(Path::new));
    let paths = Vec::from_iter(folders.iter().copied().chain(entries.iter().map(|(_, entry)| Path::new(&entry.path))));
    folders.extend(paths.into_iter().flat_map(|path| path.ancestors().skip(1)));
    folders.remove(Path::new(""));
    let folder =
        |path: &Path| InputEntry { path: path.display().to_string(), kind: EntryKind::Folder, hash: String::new() };
    let folders = Vec::from_iter(folders.into_iter().map(|path| (Role::Essential, folder(path))));
    entries.extend(folders);
    secrets.retain(|path| !selection.named_only.contains(path) || !named.has(path));
    Ok(Taken { entries, omissions: note_on(&secrets).into_iter().chain(outputs.note_on(&superseded)).collect() })
}

/// An empty file is most often one that a shell has just made for what `gleaner run` is about to print.
fn is_paperwork(path: &str, contents: Contents) -> bool {
    let name = path.rsplit('/').next().unwrap_or(path).to_lowercase();
    matches!(contents, Contents::Empty | Contents::Printed)
        || has_ending(path, &PAPERWORK_ENDINGS)
        || PAPERWORK_NAMES.iter().any(|start| name.starts_with(start))
        || name.ends_with("log.txt")
}

fn has_ending(path: &str, endings: &[&str]) -> bool {
    Path::new(path).extension().is_some_and(|own| endings.iter().any(|ending| own.eq_ignore_ascii_case(ending)))
}

fn note_on(secrets: &[String]) -> Option<String> {
    let first = secrets.first()?;
    let names = secrets[..secrets.len().min(SECRETS_NAMED)].join("`, `");
    let more =
        if secrets.len() > SECRETS_NAMED { format!(" and {} more", secrets.len() - SECRETS_NAMED) } else { "".into() };
    Some(format!(
        "The project is sent without `{names}`{more}, which may hold secrets; the line `!{first}` in {IGNORE_FILE} \
         would send it"
    ))
}

/// Where a file in the project's folder has come from.
#[derive(Clone, Copy, PartialEq)]
enum Origin {
    User,
    /// A task that the sweep does not have wrote it.
    OtherSweep,
    /// One of the sweep's tasks wrote it, or is going to.
    Own,
    /// An earlier form of their command wrote it.
    Superseded,
    /// One of those wrote it in place of a file that it was given, which has been kept.
    Replaced,
}

/// What tasks have written in a project, and what the sweep's are seen to write. Paths are from the project's folder.
struct TaskOutputs<'a> {
    loaded: &'a LoadedSweep,
    records: BTreeMap<String, Vec<OutputFile>>,
    declared: PathSet,
    /// What commands name as written, as after `>>`. It is gathered only if other sweeps have left files.
    named_as_written: PathSet,
    /// What earlier forms of the sweep's commands wrote, each with its program.
    superseded: BTreeMap<String, String>,
}

impl<'a> TaskOutputs<'a> {
    fn in_project(base: &Path, loaded: &'a LoadedSweep, store: &Store) -> io::Result<Self> {
        let LoadedSweep { sweep, identities } = loaded;
        let prefix = format!("{}/", base.display().to_string().trim_end_matches('/'));
        let mut records = BTreeMap::<_, Vec<_>>::new();
        for file in store.outputs().with_prefix(&prefix).map_err(io::Error::other)? {
            records.entry(file.stamp.path[prefix.len()..].to_owned()).or_default().push(file);
        }
        let has_others = records.values().flatten().any(|file| !identities.contains(&file.task));
        let mut outputs = Self {
            loaded,
            records,
            declared: PathSet::default(),
            named_as_written: PathSet::default(),
            superseded: BTreeMap::new(),
        };
        let mut steps = Steps::default();
        for id in sweep.workload.tasks().filter(|&id| has_others || sweep.declares_outputs(id)) {
            let task = sweep.task(id);
            for output in task.outputs.iter().map(|output| output.under(&task.base)) {
                let start = FileRef { path: String::new(), ..output }.under(base).path + "/";
                let inside = output.path.strip_prefix(&start).map(String::from);
                outputs.declared.extend(inside.map(|path| FileRef { path, ..output }));
            }
            if has_others && task.folder == TaskFolder::Project && *task.base == *base {
                outputs.named_as_written.extend(relative_paths(&task).written.into_iter().map(FileRef::literal));
                steps.add(&task, sweep.files_named_by(id, &task));
            }
        }
        outputs.superseded = outputs.superseded_by(&steps, store).map_err(io::Error::other)?;
        Ok(outputs)
    }

    /// A file is superseded only if that holds for every task that wrote it.
    fn superseded_by(&self, steps: &Steps, store: &Store) -> Result<BTreeMap<String, String>, StoreError> {
        let writers = BTreeSet::from_iter(self.records.values().flatten().map(|file| file.task));
        let mut earlier = BTreeMap::<_, Step>::new();
        for task in writers.into_iter().filter(|task| !self.loaded.identities.contains(task)) {
            earlier.extend(store.results().step_of(&task)?.map(|step| (task, step)));
        }
        let superseded = self.records.iter().filter_map(|(path, records)| {
            let step = |file: &OutputFile| earlier.get(&file.task).filter(|step| steps.supersede(step, path));
            let of_each: Vec<_> = records.iter().map(step).collect::<Option<_>>()?;
            Some((path.clone(), of_each.first()?.program.clone()))
        });
        Ok(superseded.collect())
    }

    fn note_on(&self, superseded: &[&String]) -> Option<String> {
        let (first, others) = superseded.split_first()?;
        let more = if others.is_empty() { String::new() } else { format!(" and {} more", others.len()) };
        Some(format!(
            "Tasks begin without `{first}`{more}, which `{}` wrote with other arguments; --input gives tasks such a file",
            self.superseded.get(*first)?
        ))
    }

    fn of_own_tasks(&self, path: &str) -> impl Iterator<Item = &OutputFile> {
        self.records.get(path).into_iter().flatten().filter(|file| self.loaded.identities.contains(&file.task))
    }

    fn is_own(&self, path: &str) -> bool {
        self.of_own_tasks(path).next().is_some() || self.declared.covers(path)
    }

    fn origin(&self, path: &str, originals: &Originals) -> Origin {
        let is_as_written = |file: &OutputFile| file.stage != PublishStage::Kept && is_in_place(file);
        if self.of_own_tasks(path).any(|file| file.output.is_none()) && originals.path_of(path).is_file() {
            // An edit of such a file, as of settings that tasks rewrite, is meant for the tasks to see.
            return if self.of_own_tasks(path).any(is_as_written) { Origin::Replaced } else { Origin::User };
        }
        if self.is_own(path) {
            return Origin::Own;
        }
        match self.records.get(path).is_some_and(|records| records.iter().any(is_as_written)) {
            true if self.named_as_written.has(path) => Origin::Own,
            true if self.superseded.contains_key(path) && originals.path_of(path).is_file() => Origin::Replaced,
            true if self.superseded.contains_key(path) => Origin::Superseded,
            true => Origin::OtherSweep,
            false => Origin::User,
        }
    }
}

/// Files, folders and globs, of which there may be a million.
#[derive(Default)]
struct PathSet {
    plain: BTreeSet<String>,
    /// The globs, by their text before the first wildcard.
    globs: BTreeMap<String, BTreeSet<FileRef>>,
}

impl PathSet {
    /// Whether the set has this very path.
    fn has(&self, path: &str) -> bool {
        self.plain.contains(path)
    }

    fn covers(&self, path: &str) -> bool {
        let starts = (0..=path.len()).filter(|_| !self.globs.is_empty()).filter_map(|length| path.get(..length));
        Path::new(path).ancestors().filter_map(Path::to_str).any(|holder| self.has(holder))
            || starts.filter_map(|start| self.globs.get(start)).flatten().any(|glob| glob.covers(path))
    }
}

impl Extend<FileRef> for PathSet {
    fn extend<T: IntoIterator<Item = FileRef>>(&mut self, files: T) {
        for file in files {
            if file.is_glob {
                self.globs.entry(file.fixed_start().into()).or_default().insert(file);
            } else {
                self.plain.insert(file.path);
            }
        }
    }
}

impl FromIterator<FileRef> for PathSet {
    fn from_iter<T: IntoIterator<Item = FileRef>>(files: T) -> Self {
        let mut set = Self::default();
        set.extend(files);
        set
    }
}
