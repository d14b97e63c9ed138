//! The sizes of the files that tasks read, which often say more about their cost than any parameter does.
//!
//! Sizes are only hints for a prediction. So they are not recorded with the sweep, and a file that cannot be looked at,
//! or that another task has yet to make, simply has none.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use gleaner_model::{FileRef, Parameter, Task, Values};
use walkdir::WalkDir;

/// So many paths are looked at for one sweep. After that, sizes are unknown.
const MOST_LOOKS: usize = 300_000;
/// A longer word is text, and no path.
const LONGEST_PATH: usize = 1024;

/// Looks sizes up, each only once.
pub(super) struct InputSizes {
    known: BTreeMap<FileRef, Option<u64>>,
    looks_left: usize,
}

/// What each of some tasks reads.
#[derive(Default)]
pub(super) struct SizeColumn {
    totals: Vec<u64>,
    /// The files that all of the tasks read, with their sizes. They do not tell the tasks apart.
    common: Option<BTreeMap<FileRef, u64>>,
}

impl Default for InputSizes {
    fn default() -> Self {
        Self { known: BTreeMap::new(), looks_left: MOST_LOOKS }
    }
}

impl InputSizes {
    /// The task's inputs that are here, and the files that its `words` and parameters name, each with its size.
    pub(super) fn of(&mut self, task: &Task, words: &[String]) -> BTreeMap<FileRef, u64> {
        let values = task.params.iter().map(|(_, value)| value.as_str());
        let named = words.iter().map(|word| word.rsplit('=').next().unwrap_or(word)).chain(values);
        // A word such as `.` or `/data` says where to look, and is not read as a whole.
        let named = named.filter(|word| word.len() <= LONGEST_PATH).map(|word| (FileRef::literal(word), false));
        let outputs = BTreeSet::from_iter(&task.outputs);
        let mut sizes = BTreeMap::new();
        for (file, may_be_folder) in task.inputs.iter().map(|file| (file.clone(), true)).chain(named) {
            if !outputs.contains(&file) {
                let file = file.under(&task.base);
                sizes.extend(self.size(&file, may_be_folder).map(|size| (file, size)));
            }
        }
        sizes
    }

    fn size(&mut self, file: &FileRef, may_be_folder: bool) -> Option<u64> {
        if let Some(&known) = self.known.get(file) {
            return known;
        }
        self.looks_left = self.looks_left.checked_sub(1)?;
        let size = if file.is_glob {
            let found = glob::glob_with(&file.path, FileRef::GLOBBING).ok()?.flatten();
            found.map(|path| self.size_under(&path)).sum::<Option<u64>>().filter(|&size| size > 0)
        } else if may_be_folder {
            self.size_under(Path::new(&file.path))
        } else {
            std::fs::metadata(&file.path).ok().filter(|found| found.is_file()).map(|found| found.len())
        };
        self.known.insert(file.clone(), size);
        size
    }

    fn size_under(&mut self, path: &Path) -> Option<u64> {
        let mut total = 0_u64;
        for entry in WalkDir::new(path).follow_links(true) {
            self.looks_left = self.looks_left.checked_sub(1)?;
            let found = entry.ok()?.metadata().ok()?;
            total = total.saturating_add(if found.is_file() { found.len() } else { 0 });
        }
        Some(total)
    }
}

impl SizeColumn {
    /// Adds a task that reads those files.
    pub(super) fn push(&mut self, files: BTreeMap<FileRef, u64>) {
        self.totals.push(files.values().copied().fold(0, u64::saturating_add));
        match &mut self.common {
            Some(common) => common.retain(|file, _| files.contains_key(file)),
            None => self.common = Some(files),
        }
    }

    /// The sizes as a parameter, whose values `stride` neighbouring tasks share. `None` if all read the same.
    pub(super) fn into_parameter(self, stride: u32) -> Option<Parameter> {
        let common = self.common?.into_values().fold(0, u64::saturating_add);
        let own = |total: &u64| if *total > common { (total - common) as f64 } else { f64::NAN };
        let sizes = Vec::from_iter(self.totals.iter().map(own));
        // No parameter of a user's has a space in its name.
        let name = "size of inputs".into();
        sizes.iter().any(|size| !size.is_nan()).then_some(Parameter { name, stride, values: Values::Numbers(sizes) })
    }
}
