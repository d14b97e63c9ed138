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
use super::steps::{Inheritance, Mention, Step, Steps};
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
const PATHS_ADVISED: usize = 5;

pub(super) struct Taken {
    /// Folders are among the essential entries.
    pub(super) entries: Vec<(Role, InputEntry)>,
    pub(super) omissions: Vec<String>,
}

/// Hashes the project's files. If there is a folder for `copies`, each is also put there under its hash.
pub(super) fn take(base: &Path, loaded: &LoadedSweep, copies: Option<&Path>, store: &Store) -> io::Result<Taken> {
    let named = loaded.sweep.files_named_in(base);
    let mut selection = Selection::of(base, &named, store.home())?;
    // This comes second, as an output is on record before it is in place.
    let outputs = TaskOutputs::in_project(base, loaded, &selection, store)?;
    for path in &outputs.ignored_but_needed {
        selection.add_output(path);
    }
    let named = PathSet::from_iter(named.into_iter().cloned());
    let originals = Originals::of(store.home(), base);
    let mut archive = Archive::open(store.home(), base, copies)?;
    let mut secrets = selection.secrets.clone();
    let mut entries = Vec::new();
    // What git ignores would be sent to a later step, so the user is told of that too.
    let is_ignored = |path: &&String| !selection.files.contains_key(*path) && base.join(path).is_file();
    let mut withheld = Vec::from_iter(outputs.withheld.keys().filter(is_ignored));
    withheld.retain(|path| outputs.origin(path, &originals) == Origin::Withheld && !selection.is_unwanted(path));
    for (path, found) in &selection.files {
        let (file, found, is_product) = match outputs.origin(path, &originals) {
            Origin::Own => continue,
            Origin::Withheld => {
                withheld.push(path);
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

    let is_given = |path: &&String| !outputs.is_own(path) && !outputs.withheld.contains_key(*path);
    let mut folders = BTreeSet::from_iter(selection.folders.iter().filter(is_given).map(Path::new));
    let paths = Vec::from_iter(folders.iter().copied().chain(entries.iter().map(|(_, entry)| Path::new(&entry.path))));
    folders.extend(paths.into_iter().flat_map(|path| path.ancestors().skip(1)));
    folders.remove(Path::new(""));
    let folder =
        |path: &Path| InputEntry { path: path.display().to_string(), kind: EntryKind::Folder, hash: String::new() };
    let folders = Vec::from_iter(folders.into_iter().map(|path| (Role::Essential, folder(path))));
    entries.extend(folders);
    secrets.retain(|path| !selection.named_only.contains(path) || !named.has(path));
    Ok(Taken { entries, omissions: note_on(&secrets).into_iter().chain(outputs.notes_on(&withheld)?).collect() })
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

/// Names the first of so many files.
fn first_of(first: &str, files: usize) -> String {
    if files > 1 { format!("`{first}` and {} more", files - 1) } else { format!("`{first}`") }
}

/// Where a file in the project's folder has come from.
#[derive(Clone, Copy, PartialEq)]
enum Origin {
    User,
    /// A task that the sweep does not have wrote it.
    OtherSweep,
    /// One of the sweep's tasks wrote it, or is going to.
    Own,
    /// Such a task wrote it, and it is no result for these tasks to build on.
    Withheld,
    /// One of those wrote it in place of a file that it was given, which has been kept.
    Replaced,
}

/// Why tasks are not given a file that another sweep wrote.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Withheld {
    /// An earlier form of their command wrote it, with this program.
    Superseded(String),
    /// The same may be so, and they may also be meant to read it.
    Ambiguous(String),
    /// Its result has been given up, and its task has failed since or has yet to run again.
    OutOfDate,
}

/// What tasks have written in a project, and what the sweep's are seen to write. Paths are from the project's folder.
struct TaskOutputs<'a> {
    loaded: &'a LoadedSweep,
    records: BTreeMap<String, Vec<OutputFile>>,
    declared: PathSet,
    /// What commands name as written, as after `>>`. It is gathered only if other sweeps have left files.
    named_as_written: PathSet,
    withheld: BTreeMap<String, Withheld>,
    /// The files that tasks have asked for, although a correction has replaced others of their kind.
    outlived: BTreeSet<String>,
    /// Other sweeps' files that are ignored, as results mostly are for git, and that these tasks speak of.
    ignored_but_needed: BTreeSet<String>,
    /// Those that they would be given too if they spoke of them.
    ignored: BTreeSet<String>,
}

impl<'a> TaskOutputs<'a> {
    fn in_project(base: &Path, loaded: &'a LoadedSweep, selection: &Selection, store: &Store) -> io::Result<Self> {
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
            withheld: BTreeMap::new(),
            outlived: BTreeSet::new(),
            ignored_but_needed: BTreeSet::new(),
            ignored: BTreeSet::new(),
        };
        let mut steps = Steps::new(base);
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
        outputs.judge_other_sweeps(&mut steps, selection, store).map_err(io::Error::other)?;
        Ok(outputs)
    }

    /// Works out which files and folders of other sweeps tasks are not to find. One that any task may be given is not among them.
    fn judge_other_sweeps(
        &mut self,
        steps: &mut Steps,
        selection: &Selection,
        store: &Store,
    ) -> Result<(), StoreError> {
        let mut paths_of = BTreeMap::<_, Vec<&str>>::new();
        for (path, records) in &self.records {
            for file in records.iter().filter(|file| !self.loaded.identities.contains(&file.task)) {
                paths_of.entry(file.task).or_default().push(path);
            }
        }
        let outlived = if paths_of.is_empty() { BTreeSet::new() } else { store.results().outlived_in_projects()? };
        let mut withheld = BTreeMap::new();
        let mut given = BTreeSet::new();
        for (task, paths) in &paths_of {
            let step: Option<Step> = store.results().step_of(task)?;
            let is_given_up = store.results().is_given_up(task)?;
            let verdicts = step.as_ref().map_or(vec![Inheritance::Given; paths.len()], |step| {
                steps.judge(step, paths, outlived.contains(task))
            });
            let program = step.as_ref().map(|step| step.program.clone()).unwrap_or_default();
            for (&path, verdict) in paths.iter().zip(verdicts) {
                let reason = match verdict {
                    Inheritance::LeftOut => Withheld::Superseded(program.clone()),
                    _ if is_given_up => Withheld::OutOfDate,
                    Inheritance::Ambiguous => Withheld::Ambiguous(program.clone()),
                    Inheritance::Given => {
                        given.insert(path);
                        let is_file = self.records[path].iter().any(|file| !file.is_folder());
                        self.outlived.extend((is_file && outlived.contains(task)).then(|| path.to_owned()));
                        let is_ignored = is_file
                            && !selection.files.contains_key(path)
                            && self.records[path].iter().any(is_in_place);
                        if let Some(step) = step.as_ref().filter(|_| is_ignored) {
                            match steps.request_of(step, path) {
                                Some(Mention::Input) => &mut self.ignored_but_needed,
                                _ if selection.is_unwanted(path) => continue,
                                Some(Mention::Code) => &mut self.ignored_but_needed,
                                None => &mut self.ignored,
                            }
                            .insert(path.to_owned());
                        }
                        continue;
                    }
                };
                withheld.insert(path.to_owned(), reason);
            }
        }
        withheld.retain(|path, _| !given.contains(path.as_str()));
        self.withheld = withheld;
        Ok(())
    }

    /// What the user is to be told of the files that were `left_out`. It is an error if one of them is ambiguous.
    fn notes_on(&self, left_out: &[&String]) -> io::Result<Vec<String>> {
        let mut by_reason = BTreeMap::<_, Vec<_>>::new();
        for &path in left_out {
            by_reason.entry(&self.withheld[path]).or_default().push(path);
        }
        let note = |(reason, paths): (&Withheld, Vec<&String>)| {
            let files = first_of(paths[0], paths.len());
            let advice = "--input gives tasks such a file";
            match reason {
                Withheld::Superseded(program) => {
                    Ok(format!("Tasks begin without {files}, which an earlier command of `{program}` wrote; {advice}"))
                }
                Withheld::OutOfDate => Ok(format!(
                    "Tasks begin without {files}, as those results are out of date and have not been made again; {advice}"
                )),
                Withheld::Ambiguous(program) => {
                    let tops = BTreeSet::from_iter(paths.iter().filter_map(|path| path.split('/').next()));
                    let tops = Vec::from_iter(tops.into_iter().take(PATHS_ADVISED));
                    let (inputs, lines) = (tops.join(" --input "), tops.join("` and `/"));
                    Err(io::Error::other(format!(
                        "an earlier command of `{program}` wrote {files}, and it is not clear whether this command is to \
                         build on those; add --input {inputs} if tasks are to read them, or else move them away or add \
                         `/{lines}` to {IGNORE_FILE}"
                    )))
                }
            }
        };
        let mixture = self.outlived.first().map(|first| {
            let files = first_of(first, self.outlived.len());
            Ok(format!(
                "Tasks are given {files} as asked, though other results of that program have been corrected since"
            ))
        });
        let ignored = self.ignored.first().map(|first| {
            let files = first_of(first, self.ignored.len());
            Ok(format!(
                "Tasks begin without {files}, which other sweeps wrote and git ignores; --input gives tasks such a file"
            ))
        });
        by_reason.into_iter().map(note).chain(mixture).chain(ignored).collect()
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
            true if self.withheld.contains_key(path) && originals.path_of(path).is_file() => Origin::Replaced,
            true if self.withheld.contains_key(path) => Origin::Withheld,
            true => Origin::OtherSweep,
            // An edit does not make it a result of the corrected command. It is safe, as tasks replace no file unseen.
            false
                if matches!(self.withheld.get(path), Some(Withheld::Superseded(_)))
                    && !originals.path_of(path).is_file() =>
            {
                Origin::Withheld
            }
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
