//! The files on the submitter that words of tasks' commands name. They are inputs without being declared.
//!
//! They are looked for once, when a sweep is read, and are stored with it. So a file that comes or goes later changes
//! no task.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};

use gleaner_model::{FileRef, Task, normalize};
use serde::{Deserialize, Serialize};

use super::relative_paths;
use crate::tasks::TaskSet;
use crate::tasks::array::TaskArray;

/// Stands for every value of a parameter that has only numbers, so that a range of millions is looked at once.
const ANY_NUMBER: &str = "90817263545";
/// A folder with one of these in it holds installed packages or a repository's history, which nobody means as data.
const MARKS_OF_TOOLS: [&str; 3] = ["pyvenv.cfg", "conda-meta", "objects/pack"];

/// What was found for each array of tasks. This is a stored format.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct NamedFiles {
    /// How many of the sweep's arrays have been looked at. Those that depend on findings do not count.
    surveyed: usize,
    /// The arrays whose commands name some file, by their index among those.
    by_array: BTreeMap<usize, FoundFiles>,
    /// The arrays that depend on findings and have been looked at, by their keys.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    grown: BTreeMap<String, FoundFiles>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
struct FoundFiles {
    /// Each file, folder and glob, by its path from the tasks' folder.
    files: BTreeSet<FileRef>,
    /// The array's tasks do not all name the same files, so each one's command has to be read.
    varies: bool,
}

impl NamedFiles {
    /// Looks at the arrays that are new. A file that `is_left_out` for an array, by its absolute path, is no input of it.
    pub(crate) fn survey(&mut self, tasks: &TaskSet, is_left_out: impl Fn(&TaskArray, &FileRef) -> bool) {
        let may_grow = tasks.may_grow();
        let mut search = Search { is_left_out, listings: BTreeMap::new() };
        let (grown, fixed): (Vec<_>, Vec<_>) = tasks.arrays().iter().partition(|array| array.lineage().is_grown);
        for (index, array) in fixed.iter().enumerate().skip(self.surveyed) {
            let found = search.of_array(array);
            if !found.files.is_empty() {
                self.by_array.insert(index, found);
            }
        }
        self.surveyed = fixed.len();
        // A file may turn out to be a task's output only once that task is known.
        let keep_inputs = |array: &TaskArray, found: &mut FoundFiles, search: &Search<_>| {
            found.files.retain(|file| !search.leaves_out(array, &file.under(array.form().base())));
        };
        for (&index, found) in self.by_array.iter_mut().filter(|_| may_grow) {
            keep_inputs(fixed[index], found, &search);
        }
        for array in grown.into_iter().filter(|array| !array.indexes().is_empty()) {
            let found = self.grown.entry(array.key()).or_insert_with(|| search.of_array(array));
            keep_inputs(array, found, &search);
        }
    }

    /// The same with every array under its index among all of the `tasks`' arrays, as the methods below need it.
    pub(crate) fn by_index(&self, tasks: &TaskSet) -> Self {
        let mut fixed = 0..;
        let mut found_for = |array: &TaskArray| match array.lineage().is_grown {
            true => self.grown.get(&array.key()),
            false => self.by_array.get(&fixed.next()?),
        };
        let found = tasks.arrays().iter().enumerate().filter_map(|(index, array)| Some((index, found_for(array)?)));
        let by_array = found.filter(|(_, found)| !found.files.is_empty()).map(|(index, found)| (index, found.clone()));
        Self { surveyed: tasks.arrays().len(), by_array: by_array.collect(), grown: BTreeMap::new() }
    }

    pub(crate) fn forget_grown(&mut self) {
        self.grown.clear();
    }

    pub(crate) fn has_any(&self, array: usize) -> bool {
        self.by_array.contains_key(&array)
    }

    /// Whether the array's tasks name different files.
    pub(crate) fn varies(&self, array: usize) -> bool {
        self.by_array.get(&array).is_some_and(|found| found.varies)
    }

    /// The files that any task of the array names.
    pub(crate) fn of_array(&self, array: usize) -> impl Iterator<Item = &FileRef> {
        self.by_array.get(&array).into_iter().flat_map(|found| &found.files)
    }

    /// The files that this task of the array names.
    pub(crate) fn of_task(&self, array: usize, task: &Task) -> Vec<FileRef> {
        match self.by_array.get(&array) {
            None => Vec::new(),
            Some(FoundFiles { files, varies: false }) => files.iter().cloned().collect(),
            Some(FoundFiles { files, varies: true }) => {
                let paths = relative_paths(task);
                let named = paths.files.into_iter().chain(paths.folders.into_iter().map(FileRef::literal));
                named.filter(|file| files.contains(file)).collect()
            }
        }
    }
}

struct Search<F> {
    is_left_out: F,
    /// The names in each folder that has been looked into. Most words name nothing, which this tells without a system
    /// call.
    listings: BTreeMap<PathBuf, BTreeSet<String>>,
}

impl<F: Fn(&TaskArray, &FileRef) -> bool> Search<F> {
    fn leaves_out(&self, array: &TaskArray, file: &FileRef) -> bool {
        (self.is_left_out)(array, file)
    }

    fn of_array(&mut self, array: &TaskArray) -> FoundFiles {
        if array.is_foreign() {
            return FoundFiles::default();
        }
        let mut numbers_matter = false;
        let found = self.of_tasks(array, array.tasks_with_numbers_as(ANY_NUMBER), &mut numbers_matter);
        if !numbers_matter {
            return found;
        }
        self.of_tasks(array, array.indexes().map(|index| array.task(index)), &mut false)
    }

    /// This stops early, and sets `numbers_matter`, if some value in the place of `ANY_NUMBER` could name a file.
    fn of_tasks(
        &mut self,
        array: &TaskArray,
        tasks: impl Iterator<Item = Task>,
        numbers_matter: &mut bool,
    ) -> FoundFiles {
        let mut found = FoundFiles::default();
        let mut first = None;
        // With a `wd`, a relative path is one on the host.
        for task in tasks.filter(|task| task.wd.is_none()) {
            let paths = relative_paths(&task);
            let files = paths.files.into_iter().map(|file| (file, false));
            let mut own = BTreeSet::new();
            for (file, is_folder) in files.chain(paths.folders.into_iter().map(|path| (FileRef::literal(path), true))) {
                if file.path.contains(ANY_NUMBER) {
                    *numbers_matter |= self.may_exist_for_a_number(&file, &task);
                } else if found.files.contains(&file)
                    || self.exists(&file, is_folder, &task.base) && !self.leaves_out(array, &file.under(&task.base))
                {
                    own.insert(file);
                }
            }
            found.varies |= *first.get_or_insert_with(|| own.clone()) != own;
            found.files.append(&mut own);
            if *numbers_matter {
                break;
            }
        }
        found
    }

    fn exists(&mut self, file: &FileRef, is_folder: bool, base: &Path) -> bool {
        let whole = file.under(base);
        let path = Path::new(&whole.path);
        if file.is_glob {
            glob::glob_with(&whole.path, FileRef::GLOBBING).is_ok_and(|mut matches| matches.next().is_some())
        } else if !self.is_listed(path) {
            false
        } else if is_folder {
            path.is_dir() && !base.starts_with(path) && !MARKS_OF_TOOLS.iter().any(|mark| path.join(mark).exists())
        } else {
            path.is_file()
        }
    }

    fn is_listed(&mut self, path: &Path) -> bool {
        match (path.parent(), path.file_name().and_then(|name| name.to_str())) {
            (Some(folder), Some(name)) => self.listing(folder).contains(name),
            _ => false,
        }
    }

    fn listing(&mut self, folder: &Path) -> &BTreeSet<String> {
        self.listings.entry(folder.into()).or_insert_with(|| {
            let entries = fs::read_dir(folder).into_iter().flatten().flatten();
            entries.filter_map(|entry| entry.file_name().into_string().ok()).collect()
        })
    }

    /// False only if the path names nothing, whatever numbers take the place of `ANY_NUMBER`.
    fn may_exist_for_a_number(&mut self, file: &FileRef, task: &Task) -> bool {
        let Some((before, after)) = file.path.split_once(ANY_NUMBER) else { return false };
        if file.is_glob && before.contains(['*', '?', '[']) {
            return true;
        }
        let (folder, start) = before.rsplit_once('/').unwrap_or((".", before));
        let end = after.split('/').next().unwrap_or_default();
        let is_end_known = !file.is_glob && !end.contains(ANY_NUMBER);
        let could_be_it = |name: &String| match name.strip_prefix(start) {
            Some(rest) if is_end_known => rest.strip_suffix(end).is_some_and(|number| number.parse::<f64>().is_ok()),
            Some(rest) => rest.trim_start_matches(['+', '-', '.']).starts_with(|first: char| first.is_ascii_digit()),
            None => false,
        };
        self.listing(&normalize(&task.base.join(folder))).iter().any(could_be_it)
    }
}

#[cfg(test)]
mod tests {
    use gleaner_model::Environment;

    use super::*;
    use crate::{SourcePart, Sweep, SweepSource};

    const FILES: [&str; 10] = [
        "p/train.py",
        "p/data.csv",
        "p/log.txt",
        "p/in_2.dat",
        "p/tables/a.csv",
        "p/tables/b.csv",
        "p/out/1.txt",
        "p/env/pyvenv.cfg",
        "p/sim",
        "shared.cfg",
    ];

    fn source(folder: &Path, tasks: &str) -> SweepSource {
        for name in FILES {
            fs::create_dir_all(folder.join(name).parent().unwrap()).unwrap();
            fs::write(folder.join(name), "text").unwrap();
        }
        fs::write(folder.join("p/s.xml"), format!("<apst><tasks>{tasks}</tasks></apst>")).unwrap();
        SweepSource::of(SourcePart { folder: folder.join("p"), files: vec!["s.xml".into()], ..SourcePart::default() })
    }

    /// Each task's inputs, with `|` between tasks.
    fn inputs_of(sweep: &Sweep) -> String {
        let of_task = |id| {
            let inputs = sweep.task(id).inputs;
            assert!(inputs.is_empty() || sweep.has_inputs(id) && sweep.names_files(id));
            Vec::from_iter(inputs.into_iter().map(|input| input.path)).join(" ")
        };
        Vec::from_iter(sweep.workload.tasks().map(of_task)).join("|")
    }

    fn inputs(tasks: &str) -> String {
        let folder = tempfile::tempdir().unwrap();
        inputs_of(&source(folder.path(), tasks).load(&Environment::new()).unwrap())
    }

    #[test]
    fn a_word_that_names_a_file_here_is_an_input() {
        for (attributes, expected) in [
            ("executable='python' arguments='train.py --data=data.csv absent.csv'", "data.csv train.py"),
            ("executable='python' arguments='-m train ./tables/../data.csv,in_2.dat'", "data.csv in_2.dat train.py"),
            ("executable='sim' arguments='tables/ ../shared.cfg . .. env /etc/passwd'", "../shared.cfg tables"),
            ("shell='./sim &lt; data.csv | cat - tables/*.csv absent/*'", "data.csv sim tables/*.csv"),
            ("shell='cd tables; wc a.csv \"$PWD/b.csv\" data.csv'", "tables tables/a.csv tables/b.csv"),
            ("shell='sed -i s/a/b/ data.csv; sim data.csv'", "data.csv"),
            ("executable='wc' arguments='tables/a.csv' input='tables'", "tables"),
            ("executable='wc' arguments='tables' input='tables/a.csv'", "tables/a.csv"),
            ("shell='cat tables/*.csv data.csv' input='tables/a*'", "data.csv tables/a*"),
            ("executable='wc' arguments='data.csv' wd='/elsewhere'", ""),
        ] {
            assert_eq!(inputs(&format!("<task {attributes}/>")), expected, "{attributes}");
        }
    }

    #[test]
    fn what_a_task_writes_is_no_input() {
        for tasks in [
            "<task shell='sim > log.txt; cat log.txt; echo data.csv'/>",
            "<task shell='mkdir tables; cd tables; sim | tee ../log.txt; wc ../log.txt'/>",
            "<task shell='sim tables l*' output='t*/*.csv *g.txt'/>",
            "<task executable='sim' arguments='-o log.txt --out-dir tables'/>",
            "<task executable='sim' arguments='out out/1.txt log.txt' output='out/1.txt' stdout='log.txt'/>",
            "<task shell='true' output='out/1.txt'/><task shell='cat out out/1.txt out/*'/>",
        ] {
            assert_eq!(inputs(tasks).trim_matches('|'), "", "{tasks}");
        }
    }

    #[test]
    fn a_parameter_can_make_a_name() {
        let sweep =
            |param: &str, task: &str| inputs(&format!("<sweep><param name='x' {param}/><task {task}/></sweep>"));
        assert_eq!(sweep("range='1..3'", "shell='wc in_{x}.dat'"), "|in_2.dat|");
        assert_eq!(sweep("values='1 2'", "shell='wc in_{x}.* sim'"), "sim|in_2.* sim");
        assert_eq!(sweep("values='data.csv no'", "executable='wc' arguments='--in={x}'"), "data.csv|");
        assert_eq!(sweep("glob='tables/*'", "shell='wc {x}'"), "tables/a.csv|tables/b.csv");
    }

    #[test]
    fn a_range_of_millions_is_looked_at_once() {
        let folder = tempfile::tempdir().unwrap();
        let tasks = "<sweep><param name='m' values='a b'/><param name='x' range='1..2000000'/>
            <task executable='python' arguments='train.py {m} {x} r_{x}.txt'/></sweep>";
        let (description, _) = source(folder.path(), tasks).describe(&Environment::new()).unwrap();
        let array = &description.tasks.arrays()[0];
        let mut search = Search { is_left_out: |_: &TaskArray, _: &FileRef| false, listings: BTreeMap::new() };
        let mut numbers_matter = false;
        let found = search.of_tasks(array, array.tasks_with_numbers_as(ANY_NUMBER), &mut numbers_matter);
        assert_eq!(array.tasks_with_numbers_as(ANY_NUMBER).count(), 2);
        assert_eq!((found.files.len(), found.varies, numbers_matter), (1, false, false));
    }

    #[test]
    fn a_stored_sweep_keeps_its_inputs_and_an_older_one_gains_none() {
        let folder = tempfile::tempdir().unwrap();
        let mut source = source(folder.path(), "<task shell='cat data.csv later.csv'/>");
        source.load(&Environment::new()).unwrap();
        fs::rename(folder.path().join("p/data.csv"), folder.path().join("p/later.csv")).unwrap();
        let mut stored = serde_json::to_value(&source).unwrap();
        let load = |stored: &serde_json::Value| {
            inputs_of(&SweepSource::deserialize(stored).unwrap().load(&Environment::new()).unwrap())
        };
        assert_eq!(load(&stored), "data.csv");
        stored["papers"].as_object_mut().unwrap().remove("named_files").unwrap();
        assert_eq!(load(&stored), "");
        source.forget_files();
        assert_eq!(inputs_of(&source.load(&Environment::new()).unwrap()), "later.csv");
    }
}
