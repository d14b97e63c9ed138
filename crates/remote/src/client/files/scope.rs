//! Where a sweep's outputs may go on the client. Nothing is fetched to any other path, whatever a server offers.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use gleaner_model::{FileRef, normalize};
use glob::Pattern;
use serde::{Deserialize, Serialize};

/// Beyond so many outputs, those in one folder are taken together.
const MOST_OUTPUTS: usize = 1000;

/// All paths are absolute. This is a stored format.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct Scope {
    /// The declared outputs, by their roots.
    outputs: BTreeMap<String, BTreeSet<FileRef>>,
    projects: BTreeSet<PathBuf>,
}

impl Scope {
    /// `folder` is the user's working folder. Outputs that are taken together never cover it or what is beside it.
    pub(super) fn of(mut outputs: BTreeSet<FileRef>, projects: BTreeSet<PathBuf>, folder: &Path) -> Self {
        while outputs.len() > MOST_OUTPUTS {
            let wider = BTreeSet::from_iter(outputs.iter().map(|output| widened(output, folder)));
            if wider == outputs {
                break;
            }
            outputs = wider;
        }
        let mut scope = Self { projects, ..Self::default() };
        for output in outputs {
            scope.outputs.entry(root_of(&output)).or_default().insert(output);
        }
        scope
    }

    pub(super) fn add(&mut self, other: &Self) {
        self.projects.extend(other.projects.iter().cloned());
        for (root, outputs) in &other.outputs {
            self.outputs.entry(root.clone()).or_default().extend(outputs.iter().cloned());
        }
    }

    /// Texts of which each path in the scope begins with one.
    pub(super) fn starts(&self) -> Vec<String> {
        let projects = self.projects.iter().map(|project| project.display().to_string());
        self.outputs.keys().cloned().chain(projects).collect()
    }

    pub(super) fn covers(&self, path: &str) -> bool {
        let file = Path::new(path);
        let mut declared = file.ancestors().filter_map(|root| self.outputs.get(root.to_str()?)).flatten();
        let is_in = |project| {
            file.strip_prefix(project).is_ok_and(|inside| inside.iter().all(|name| !name.eq_ignore_ascii_case(".git")))
        };
        normalize(file).as_os_str() == path && (self.projects.iter().any(is_in) || declared.any(|it| it.covers(path)))
    }
}

/// The longest leading part of the output that has no wildcard. The escaped letters in a folder's name are none.
fn root_of(output: &FileRef) -> String {
    if !output.is_glob {
        return output.path.clone();
    }
    let is_plain = |name: &&str| Pattern::escape(&FileRef::unescape(name)) == *name;
    FileRef::unescape(&Vec::from_iter(output.path.split('/').take_while(is_plain)).join("/"))
}

/// A little more than the output, or else the output itself. Among the user's own folders that is at most `*`, which
/// matches no hidden name.
fn widened(output: &FileRef, folder: &Path) -> FileRef {
    let root = PathBuf::from(root_of(output));
    let is_pattern = output.is_glob && Pattern::escape(&root.to_string_lossy()) != output.path;
    let holder = if is_pattern { &*root } else { root.parent().unwrap_or(&root) };
    let everything = FileRef { path: "*".into(), is_glob: true }.under(holder);
    if !folder.starts_with(holder) {
        FileRef::literal(holder.display().to_string())
    } else if holder == folder && !is_pattern && everything.covers(&root.to_string_lossy()) {
        everything
    } else {
        output.clone()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn scope(outputs: impl Iterator<Item = String>, projects: &[&str]) -> Scope {
        let outputs = outputs.map(|path| FileRef { is_glob: path.contains('*'), path }.under("/home/m[e]".as_ref()));
        Scope::of(outputs.collect(), projects.iter().map(PathBuf::from).collect(), "/home/m[e]".as_ref())
    }

    #[test]
    fn only_declared_outputs_and_projects_are_covered() {
        let scope = scope(["out/*.csv", "log"].map(String::from).into_iter(), &["/p"]);
        for path in ["/home/m[e]/out/a.csv", "/home/m[e]/log/a/.b", "/p/.hidden"] {
            assert!(scope.covers(path) && scope.starts().iter().any(|start| path.starts_with(start)), "{path}");
        }
        for path in ["/home/m[e]/out/a.txt", "/home/m[e]/log2", "/p/.git/hooks/x", "/p/../etc/x", "/p2/a", "p/a"] {
            assert!(!scope.covers(path), "{path}");
        }
    }

    #[test]
    fn many_outputs_take_little_room_and_no_hidden_file_comes_into_their_scope() {
        for form in ["N.csv", "runs/N/a.csv", "runs/N/*.csv", "../out/N", ".cache/N/a"] {
            let names = (0..5000).map(|number| form.replace('N', &number.to_string()));
            let scope = scope(names.clone(), &[]);
            assert!(scope.starts().len() < 10, "{form}");
            for name in names.step_by(997) {
                let path = normalize(&Path::new("/home/m[e]").join(name.replace('*', "x"))).display().to_string();
                assert!(scope.covers(&path) && scope.starts().iter().any(|start| path.starts_with(start)), "{path}");
            }
            assert!(!scope.covers("/home/m[e]/.bashrc") && !scope.covers("/home/other/a"), "{form}");
        }
    }
}
