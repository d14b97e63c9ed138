//! The files that tasks have written in a project, and which of those a sweep's tasks are to find.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::path::Path;

use gleaner_model::{FileRef, TaskFolder};
use gleaner_spec::{Sweep, relative_paths};
use gleaner_store::{OutputFile, PublishStage, Store, StoreError};

use super::originals::Originals;
use super::path_set::PathSet;
use super::selection::{IGNORE_FILE, Selection};
use super::steps::{Inheritance, Mention, Step, Steps};
use crate::data::outgrown::is_outgrown;
use crate::provenance::is_in_place;
use crate::submit::version::LoadedSweep;

const PATHS_ADVISED: usize = 5;

/// Names the first of so many files.
fn first_of(first: &str, files: usize) -> String {
    if files > 1 { format!("`{first}` and {} more", files - 1) } else { format!("`{first}`") }
}

/// Where a file in the project's folder has come from.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Origin {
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
    /// An earlier run of the sweep grew by its task. This one may do so too, and otherwise says what it has outgrown.
    Outgrown,
}

/// What tasks have written in a project, and what the sweep's are seen to write. Paths are from the project's folder.
pub(super) struct TaskOutputs<'a> {
    loaded: &'a LoadedSweep,
    records: BTreeMap<String, Vec<OutputFile>>,
    declared: PathSet,
    /// What commands name as written, as after `>>`. It is gathered only if other sweeps have left files.
    named_as_written: PathSet,
    withheld: BTreeMap<String, Withheld>,
    /// The files that tasks have asked for, although a correction has replaced others of their kind.
    outlived: BTreeSet<String>,
    ignored: IgnoredOutputs,
}

/// Other sweeps' files that tasks may read, but that ignore files name, as `.gitignore` mostly does with results.
#[derive(Default)]
struct IgnoredOutputs {
    /// Those that the tasks speak of, and so are given.
    needed: BTreeSet<String>,
    /// Those that they would be given too if they spoke of them.
    unmentioned: BTreeSet<String>,
}

impl IgnoredOutputs {
    fn note(&mut self, path: &str, mention: Option<Mention>, selection: &Selection) {
        match mention {
            Some(Mention::Input) => self.needed.insert(path.into()),
            _ if selection.is_unwanted(path) => false,
            Some(Mention::Code) => self.needed.insert(path.into()),
            None => self.unmentioned.insert(path.into()),
        };
    }
}

/// Those of these ignored outputs that the sweep's tasks in the project would be given.
pub(super) fn needed_among(outputs: &[String], base: &Path, sweep: &Sweep, selection: &Selection) -> BTreeSet<String> {
    let mut steps = Steps::new(base);
    for id in sweep.workload.tasks().filter(|&id| !outputs.is_empty() && sweep.folder_kind(id) == TaskFolder::Project) {
        let task = sweep.task(id);
        if *task.base == *base {
            steps.add(&task, sweep.files_named_by(id, &task));
        }
    }
    let mut ignored = IgnoredOutputs::default();
    for path in outputs {
        ignored.note(path, steps.mention_of(path), selection);
    }
    ignored.needed
}

impl<'a> TaskOutputs<'a> {
    pub(super) fn in_project(
        base: &Path,
        loaded: &'a LoadedSweep,
        selection: &Selection,
        store: &Store,
    ) -> io::Result<Self> {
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
            ignored: IgnoredOutputs::default(),
        };
        let mut steps = Steps::new(base);
        let known = sweep.workload.tasks().filter(|&id| has_others || sweep.declares_outputs(id));
        let unknown = sweep.stand_ins().iter().map(|stand_in| (None, stand_in.task.clone()));
        for (id, task) in known.map(|id| (Some(id), sweep.task(id))).chain(unknown) {
            for output in task.outputs.iter().map(|output| output.under(&task.base)) {
                let start = FileRef { path: String::new(), ..output }.under(base).path + "/";
                let inside = output.path.strip_prefix(&start).map(String::from);
                outputs.declared.extend(inside.map(|path| FileRef { path, ..output }));
            }
            if has_others && task.folder == TaskFolder::Project && *task.base == *base {
                outputs.named_as_written.extend(relative_paths(&task).written.into_iter().map(FileRef::literal));
                steps.add(&task, id.map(|id| sweep.files_named_by(id, &task)).unwrap_or_default());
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
            if is_outgrown(self.loaded, task, store)? {
                withheld.extend(paths.iter().map(|&path| (path.to_owned(), Withheld::Outgrown)));
                continue;
            }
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
                        let files = || self.records[path].iter().filter(|file| !file.is_folder());
                        if outlived.contains(task) && files().next().is_some() {
                            self.outlived.insert(path.to_owned());
                        }
                        // An output that the user has edited is given as it is now.
                        if !selection.files.contains_key(path) && files().any(|it| Path::new(&it.stamp.path).is_file())
                        {
                            self.ignored.note(path, steps.mention_of(path), selection);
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
    pub(super) fn notes_on(&self, left_out: &[&String]) -> io::Result<Vec<String>> {
        let mut by_reason = BTreeMap::<_, Vec<_>>::new();
        for &path in left_out.iter().filter(|&&path| self.withheld[path] != Withheld::Outgrown) {
            by_reason.entry(&self.withheld[path]).or_default().push(path);
        }
        let note = |(reason, paths): (&Withheld, Vec<&String>)| {
            let files = first_of(paths[0], paths.len());
            let advice = "--input gives tasks such a file";
            match reason {
                Withheld::Superseded(program) => {
                    Ok(format!("Tasks begin without {files}, which an earlier command of `{program}` wrote; {advice}"))
                }
                Withheld::OutOfDate | Withheld::Outgrown => Ok(format!(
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
        let ignored = self.ignored.unmentioned.first().map(|first| {
            let files = first_of(first, self.ignored.unmentioned.len());
            Ok(format!(
                "Tasks begin without {files}, which other sweeps wrote and git ignores; --input gives tasks such a file"
            ))
        });
        by_reason.into_iter().map(note).chain(mixture).chain(ignored).collect()
    }

    pub(super) fn ignored_but_needed(&self) -> &BTreeSet<String> {
        &self.ignored.needed
    }

    pub(super) fn withheld_paths(&self) -> impl Iterator<Item = &String> {
        self.withheld.keys()
    }

    pub(super) fn may_be_given(&self, path: &str) -> bool {
        !self.is_own(path) && !self.withheld.contains_key(path)
    }

    fn of_own_tasks(&self, path: &str) -> impl Iterator<Item = &OutputFile> {
        self.records.get(path).into_iter().flatten().filter(|file| self.loaded.identities.contains(&file.task))
    }

    fn is_own(&self, path: &str) -> bool {
        self.of_own_tasks(path).next().is_some() || self.declared.covers(path)
    }

    pub(super) fn origin(&self, path: &str, originals: &Originals) -> Origin {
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
                if matches!(self.withheld.get(path), Some(Withheld::Superseded(_) | Withheld::Outgrown))
                    && !originals.path_of(path).is_file() =>
            {
                Origin::Withheld
            }
            false => Origin::User,
        }
    }
}
