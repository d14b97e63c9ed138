//! Names with wildcard letters in them, such as `run[12].json`. One that exists is that file, and no pattern.

use std::collections::BTreeSet;
use std::path::Path;

use gleaner_model::{FileRef, Task, normalize};
use glob::Pattern;

/// The pattern with its leading parts escaped for as long as they name something that exists under `base`.
/// It is no glob at all if the whole of it does.
pub(crate) fn resolve(pattern: &str, base: &Path, mut exists: impl FnMut(&Path) -> bool) -> FileRef {
    let mut folder = base.join(if pattern.starts_with('/') { "/" } else { "" });
    let mut names = Vec::new();
    let parts = Vec::from_iter(pattern.split('/'));
    for part in &parts {
        let name = FileRef::unescape(part);
        if !name.is_empty() {
            folder = normalize(&folder.join(&name));
        }
        let has_wildcards = Pattern::escape(&name) != *part;
        if has_wildcards && !exists(&folder) {
            let escaped = names.iter().map(|name: &String| Pattern::escape(name));
            let rest = parts[names.len()..].iter().map(|&part| part.to_owned());
            return FileRef { path: Vec::from_iter(escaped.chain(rest)).join("/"), is_glob: true };
        }
        names.push(name);
    }
    FileRef::literal(names.join("/"))
}

/// Those inputs' names that existed when the sweep was submitted, or that its tasks write, by absolute path. They are
/// stored with it, so that a file which comes or goes later changes no task.
#[derive(Debug, Default)]
pub(crate) struct ExistingNames {
    found: BTreeSet<String>,
    /// Names with brackets that are not there, and may yet turn out to be outputs.
    absent: BTreeSet<String>,
}

impl ExistingNames {
    pub(crate) fn of(found: &[String]) -> Self {
        Self { found: found.iter().cloned().collect(), absent: BTreeSet::new() }
    }

    pub(crate) fn to_vec(&self) -> Vec<String> {
        self.found.iter().cloned().collect()
    }

    /// Notes which of the names that the task's glob inputs spell exist now.
    pub(crate) fn look_for(&mut self, task: &Task) {
        for input in task.inputs.iter().filter(|input| input.is_glob) {
            resolve(&input.path, &task.base, |path| {
                let name = path.display().to_string();
                let exists = path.exists();
                if exists {
                    self.found.insert(name);
                } else if input.path.contains('[') {
                    self.absent.insert(name);
                }
                exists
            });
        }
    }

    /// Counts the absent names that tasks write as existing. Call this once all outputs are known.
    pub(crate) fn add_outputs(&mut self, is_written: impl Fn(&str) -> bool) {
        self.found.extend(std::mem::take(&mut self.absent).into_iter().filter(|name| is_written(name)));
    }

    /// Makes plain names of those of the task's glob inputs that spell an existing name.
    pub(crate) fn apply_to(&self, task: &mut Task) {
        if self.found.is_empty() {
            return;
        }
        for input in task.inputs.iter_mut().filter(|input| input.is_glob) {
            *input = resolve(&input.path, &task.base, |path| self.found.contains(&*path.to_string_lossy()));
        }
        task.inputs.sort();
        task.inputs.dedup();
    }
}
